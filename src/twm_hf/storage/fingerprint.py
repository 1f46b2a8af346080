"""Digests of the code that computes a result, so that nothing stored outlives a change to it."""

import ast
from collections.abc import Iterable
from functools import cache
from importlib.metadata import distributions
from pathlib import Path

import xxhash

PACKAGE_DIRECTORY = Path(__file__).parents[1]

# The libraries that decode media or compute features.
_LIBRARIES = (
    *("av", "faster-whisper", "numpy", "onnxruntime", "pillow", "pysubs2", "rapidocr", "sentence-transformers"),
    *("tokenizers", "torch", "torchaudio", "torchvision", "transformers"),
)
_DOCUMENTED_NODES = (ast.Module, ast.ClassDef, ast.FunctionDef, ast.AsyncFunctionDef)


def hash_key(key: object) -> str:
    """Return a 128-bit digest of `key`, which may be any value with a stable `repr`."""
    return xxhash.xxh3_128_hexdigest(ascii(key).encode())


def hash_code(sources: Iterable[bytes]) -> str:
    """Hash Python `sources` by their syntax trees, so that docstrings, comments and formatting do not count."""
    return hash_key([_dump_syntax_tree(source) for source in sources])


def _dump_syntax_tree(source: bytes) -> str:
    tree = ast.parse(source)
    for node in ast.walk(tree):
        if isinstance(node, _DOCUMENTED_NODES) and ast.get_docstring(node, clean=False) is not None:
            del node.body[0]
    return ast.dump(tree)


# Read on import: an upgrade under a running process does not change the code that runs.
_SOURCES = [path.read_bytes() for path in sorted(PACKAGE_DIRECTORY.rglob("*.py"))]
_LIBRARY_VERSIONS = [found.version for name in _LIBRARIES for found in distributions(name=name)]

# Changes with every byte of the package, and with the library versions.
SOURCE_DIGEST = hash_key((_LIBRARY_VERSIONS, [xxhash.xxh3_128_hexdigest(source) for source in _SOURCES]))


@cache
def compute_code_digest() -> str:
    """Return `hash_code` of the package, combined with the library versions. The first call parses every module."""
    return hash_key((_LIBRARY_VERSIONS, hash_code(_SOURCES)))
