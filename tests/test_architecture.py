"""The shape of the package. `lint-imports` checks the layers."""

import ast
import graphlib
from importlib.util import resolve_name

from twm_hf.storage.fingerprint import PACKAGE_DIRECTORY

# `model.select` calls up to the search. The top-level module imports lazily, and is imported by nothing below it.
PERMITTED_UPWARD_IMPORT = "twm_hf.model.search_mixin", "twm_hf.search"


def list_modules():
    """Return the path of each module, by name."""
    paths = {}
    for path in PACKAGE_DIRECTORY.rglob("*.py"):
        parts = path.relative_to(PACKAGE_DIRECTORY.parent).with_suffix("").parts
        paths[".".join(parts).removesuffix(".__init__")] = path
    return paths


def list_imported_modules(name, paths):
    """Return the package's modules that the module `name` imports anywhere, even for type checking only."""
    path = paths[name]
    package = name if path.name == "__init__.py" else name.rpartition(".")[0]
    imported_names = set()
    for node in ast.walk(ast.parse(path.read_bytes())):
        if not isinstance(node, ast.ImportFrom):
            continue
        module = resolve_name("." * node.level + (node.module or ""), package)
        for alias in node.names:
            submodule = f"{module}.{alias.name}"
            imported_names.add(submodule if submodule in paths else module)
    return imported_names & paths.keys()


def test_imports_without_model_select_have_no_cycle():
    paths = list_modules()
    graph = {name: list_imported_modules(name, paths) for name in paths}
    importer, imported_package = PERMITTED_UPWARD_IMPORT
    graph[importer] = {name for name in graph[importer] if not name.startswith(imported_package)}
    assert set(graphlib.TopologicalSorter(graph).static_order()) == paths.keys()
