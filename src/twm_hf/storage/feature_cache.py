"""Caches of arrays, so that a later query skips the work. A failure here costs time and never changes a result."""

import os
import re
import threading
from collections.abc import Callable, Mapping
from contextlib import suppress
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import platformdirs
from cachetools import LRUCache
from numpy.typing import NDArray

from .atomic_write import write_atomically
from .fingerprint import SOURCE_DIGEST, compute_code_digest, hash_key

Arrays = dict[str, NDArray[Any]]

DEFAULT_MAX_BYTES = 2 << 30
DEFAULT_MAX_IN_MEMORY_BYTES = 256 << 20

# A smaller entry counts as this size, which bounds the number of files too.
_MIN_ENTRY_BYTES = 1 << 16
_IN_MEMORY_OVERHEAD_BYTES = 1 << 10
# An eviction frees 1/20 of the limit, so that the directory is seldom listed.
_HEADROOM_DIVISOR = 20
# An entry, or the temporary file of one.
_ENTRY_FILE_NAME = re.compile(r"\.?[0-9a-f]{32}\.twm")


class FeatureCache:
    """A directory of cached arrays, which any number of processes may share. The least recently used are evicted.

    Args:
        folder: The directory. None means `$TWM_CACHE`, or else the user's cache directory. False disables the cache.
        max_bytes: The limit on the total size of the entries.

    Attributes:
        folder: The absolute path of the directory, or None if the cache is disabled.
    """

    def __init__(self, folder: str | os.PathLike[str] | bool | None = None, max_bytes: int = DEFAULT_MAX_BYTES) -> None:
        if folder is None or folder is True:
            folder = os.environ.get("TWM_CACHE") or platformdirs.user_cache_dir("twm_hf")
        self.folder = None if folder is False else Path(folder).expanduser().absolute()
        self._max_bytes = max_bytes
        # How much this process may write before the next eviction.
        self._remaining_bytes = 0

    def __getstate__(self) -> dict[str, Any]:
        """Omit what depends on earlier use, so that the `datasets` fingerprint of a function stays the same."""
        state = vars(self) | {"_remaining_bytes": 0}
        state.pop("code", None)
        return state

    @cached_property
    def code(self) -> str:
        """The digest of the package's code. It is part of every key, so that no entry outlives the code that made it.

        Computing it parses every module, so it is cached too, under the digest of the source files' bytes.
        """
        if self.folder is None:
            return compute_code_digest()
        path = self.folder / f"{SOURCE_DIGEST}.twm"
        entry = _read_entry(path)
        if entry is None:
            entry = {"digest": np.array(compute_code_digest())}
            self._write_entry(path, entry)
        return str(entry["digest"])

    def get(self, key: object) -> Arrays | None:
        """Return the arrays that are stored under `key`, or None if they are missing or corrupt.

        Args:
            key: Any value with a stable `repr`.
        """
        path = self._get_entry_path(key)
        return _read_entry(path) if path else None

    def put(self, key: object, arrays: Mapping[str, Any]) -> None:
        """Store `arrays` under `key`. Nothing happens if the directory is not writable."""
        path = self._get_entry_path(key)
        if path:
            self._write_entry(path, arrays)

    def fetch(self, key: object, compute: Callable[[], Arrays]) -> Arrays:
        """Return the arrays that are stored under `key`. If there are none, call `compute` and store its result."""
        arrays = self.get(key)
        if arrays is None:
            arrays = compute()
            self.put(key, arrays)
        return arrays

    def _get_entry_path(self, key: object) -> Path | None:
        if self.folder is None:
            return None
        return self.folder / f"{hash_key((self.code, key))}.twm"

    def _write_entry(self, path: Path, arrays: Mapping[str, Any]) -> None:
        with suppress(OSError):
            path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
            with write_atomically(path) as temporary_path, temporary_path.open("wb") as file:
                np.savez(file, _names=np.array(sorted(arrays)), **arrays)
            self._remaining_bytes -= max(path.stat().st_size, _MIN_ENTRY_BYTES)
            if self._remaining_bytes < 0:
                self._evict_entries(path.parent)

    def _evict_entries(self, directory: Path) -> None:
        """Delete the least recently used entries until the rest, plus some headroom, fit the limit."""
        self._remaining_bytes = self._max_bytes // _HEADROOM_DIVISOR
        entries = []
        for entry in os.scandir(directory):
            if _ENTRY_FILE_NAME.fullmatch(entry.name):
                with suppress(FileNotFoundError):
                    status = entry.stat()
                    entries.append((status.st_mtime_ns, max(status.st_size, _MIN_ENTRY_BYTES), entry.path))
        total_bytes = self._remaining_bytes
        for _, size, path in sorted(entries, reverse=True):
            total_bytes += size
            if total_bytes > self._max_bytes:
                Path(path).unlink(missing_ok=True)


class InMemoryCache(FeatureCache):
    """A `FeatureCache` that writes nothing to disk. It is safe across threads.

    Args:
        max_bytes: The limit on the total size of the entries. The least recently used are evicted.
    """

    def __init__(self, max_bytes: int = DEFAULT_MAX_IN_MEMORY_BYTES) -> None:
        super().__init__(False, max_bytes)
        self._entries: LRUCache[str, Arrays] = LRUCache(max_bytes, _count_bytes)
        self._lock = threading.Lock()

    def get(self, key: object) -> Arrays | None:
        """Return the arrays that are stored under `key`, or None."""
        with self._lock:
            return self._entries.get(hash_key(key))

    def put(self, key: object, arrays: Mapping[str, Any]) -> None:
        """Store a copy of `arrays` under `key`, unless it exceeds `max_bytes`."""
        entry = {name: np.array(array) for name, array in arrays.items()}
        if _count_bytes(entry) > self._max_bytes:
            return
        with self._lock:
            self._entries[hash_key(key)] = entry


def _read_entry(path: Path) -> Arrays | None:
    """Load the entry at `path` and mark it as recently used. The ZIP checksums and `_names` reveal a corrupt one."""
    try:
        with path.open("rb") as file, np.load(file) as archive:
            arrays = dict(archive)
        if arrays.pop("_names").tolist() != sorted(arrays):
            return None
    except Exception:  # Corruption surfaces as many types of error from zipfile and NumPy.
        return None
    with suppress(OSError):
        os.utime(path)
    return arrays


def _count_bytes(entry: Arrays) -> int:
    return _IN_MEMORY_OVERHEAD_BYTES + sum(array.nbytes for array in entry.values())
