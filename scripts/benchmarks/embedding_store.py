"""Store every embedding on disk by its input, so that a benchmark can be repeated without running the encoder."""

import os
import sqlite3
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path

import numpy as np
import xxhash

from twm_hf import BASE_CHECKPOINT, FeatureCache, WorkingMemory
from twm_hf.encoders.backend import EmbeddingBackend, ModelBackend
from twm_hf.model.digests import hash_weights
from twm_hf.runtime.loading import load_model_and_processor
from twm_hf.runtime.precision import normalize_dtype_name
from twm_hf.storage.fingerprint import PACKAGE_DIRECTORY, hash_code, hash_key
from twm_hf.types import Floats, Pixels

# The parts of the package that determine cached features. Query parsing, scoring and search only read them.
FEATURE_SOURCES = ("_utils", "encoders", "evidence", "indexing", "media", "model", "runtime", "storage", "types.py")

# Several benchmark processes can share one store.
_LOCK_TIMEOUT_SECONDS = 600


class StoredBackend:
    """An `EmbeddingBackend` that stores the results of another one in SQLite, and computes only the missing ones.

    Args:
        backend: Computes the frame features and text embeddings that are not stored yet.
        database_path: The SQLite file. It is created if it does not exist.
        weights_digest: Identifies the model's weights, including the text encoder's, which `backend.identity` omits.
    """

    def __init__(self, backend: EmbeddingBackend, database_path: Path, weights_digest: str) -> None:
        self.identity = backend.identity
        self.precision = backend.precision
        self.width = backend.width
        self.batch_size = backend.batch_size
        self.is_accelerated = backend.is_accelerated
        self._backend = backend
        self._model_key = backend.identity, weights_digest
        self._database = sqlite3.connect(database_path, timeout=_LOCK_TIMEOUT_SECONDS)
        self._database.execute("CREATE TABLE IF NOT EXISTS embeddings (key TEXT PRIMARY KEY, value BLOB)")

    def supports_low_resolution(self) -> bool:
        """Delegate to the wrapped backend."""
        return self._backend.supports_low_resolution()

    def project(self, features: Floats) -> Floats:
        """Delegate to the wrapped backend."""
        return self._backend.project(features)

    def hash_token_embeddings(self, texts: Sequence[str]) -> object:
        """Delegate to the wrapped backend."""
        return self._backend.hash_token_embeddings(texts)

    def encode_frames(self, frames: Sequence[Pixels], *, low_resolution: bool) -> Floats:
        """Return the features of `frames`, stored by a hash of their pixels."""
        pixel_digests = [xxhash.xxh3_128_digest(frame.tobytes()) for frame in frames]
        keys = [hash_key((self._model_key, low_resolution, digest)) for digest in pixel_digests]
        return self._fetch_vectors(keys, frames, partial(self._backend.encode_frames, low_resolution=low_resolution))

    def embed_texts(self, texts: Sequence[str]) -> Floats:
        """Return the embeddings of `texts`, stored by text."""
        keys = [hash_key((self._model_key, text)) for text in texts]
        return self._fetch_vectors(keys, texts, self._backend.embed_texts)

    def _fetch_vectors[T](self, keys: list[str], inputs: Sequence[T], encode: Callable[[list[T]], Floats]) -> Floats:
        """Return the vector stored under each of `keys`. Missing ones are computed by one call of `encode`."""
        blobs = {key: self._read_blob(key) for key in keys}
        missing_inputs = {key: item for key, item in zip(keys, inputs, strict=True) if blobs[key] is None}
        if missing_inputs:
            vectors = encode(list(missing_inputs.values()))
            new_blobs = {key: vector.tobytes() for key, vector in zip(missing_inputs, vectors, strict=True)}
            with self._database:
                self._database.executemany("REPLACE INTO embeddings VALUES (?, ?)", new_blobs.items())
            blobs |= new_blobs
        return np.stack([np.frombuffer(blobs[key], np.float32) for key in keys])

    def _read_blob(self, key: str) -> bytes | None:
        row = self._database.execute("SELECT value FROM embeddings WHERE key = ?", [key]).fetchone()
        return row[0] if row else None


def hash_feature_code() -> str:
    """Return a digest of the code in `FEATURE_SOURCES`.

    Raises:
        FileNotFoundError: An entry of `FEATURE_SOURCES` does not exist, so the digest would miss changes.
    """
    source_files = []
    for name in FEATURE_SOURCES:
        path = PACKAGE_DIRECTORY / name
        source_files += sorted(path.rglob("*.py")) if path.is_dir() else [path]
    return hash_code(file.read_bytes() for file in source_files)


def load_memory(
    model_name: str | os.PathLike[str] = BASE_CHECKPOINT,
    *,
    store_directory: Path | None,
    cache_dir: str | Path | bool | None,
    dtype: str | None = None,
) -> WorkingMemory:
    """Load a `WorkingMemory`, optionally with its embeddings stored for later runs.

    Args:
        model_name: A model on the Hub, or a directory.
        store_directory: Where embeddings are stored. With a store, the feature cache also stays valid across changes
            to the ranking code. None gives the same as `WorkingMemory.from_pretrained`.
        cache_dir: See `WorkingMemory`.
        dtype: See `WorkingMemory`.

    Returns:
        The memory.
    """
    if store_directory is None:
        return WorkingMemory.from_pretrained(model_name, cache_dir=cache_dir, dtype=dtype)
    store_directory.mkdir(parents=True, exist_ok=True)
    model, processor = load_model_and_processor(model_name)
    model_backend = ModelBackend(model, processor, normalize_dtype_name(dtype))
    # No embedding depends on the scoring head, so a store stays valid when the head is fitted.
    weights = (weight for name, weight in model.named_parameters() if not name.startswith("scoring_head."))
    backend = StoredBackend(model_backend, store_directory / "embeddings.sqlite", hash_weights(weights))
    cache = FeatureCache(cache_dir)
    cache.code = hash_feature_code()
    return WorkingMemory(model, processor, cache_dir=cache, backend=backend)
