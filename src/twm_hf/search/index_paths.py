"""Conversions between the paths of video files and their stored form in a `VideoIndex`."""

import os
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from ..storage.file_discovery import resolve_unicode_path


@dataclass(frozen=True)
class IndexPaths:
    """Converts paths to entry keys and back. An entry key is a POSIX path, as bytes, relative to the index's directory.

    Attributes:
        index_path: The absolute path of the index file.
    """

    index_path: Path

    def to_key(self, file: Path) -> bytes:
        """Return the entry key of the absolute path `file`. On another Windows drive, the key is absolute too."""
        file_drive, _ = os.path.splitdrive(file)
        index_drive, _ = os.path.splitdrive(self.index_path)
        if file_drive.lower() == index_drive.lower():
            file = Path(os.path.relpath(file, self.index_path.parent))
        return os.fsencode(file.as_posix())

    def to_path(self, key: bytes) -> Path:
        """Return the absolute path for the entry `key`, without accessing the file system."""
        return Path(os.path.normpath(self.index_path.parent / os.fsdecode(key)))

    def locate_file(self, key: bytes) -> Path:
        """Return `to_path(key)` in the Unicode normalization of the file system, or as stored if that is ambiguous."""
        path = self.to_path(key)
        with suppress(ValueError):
            return resolve_unicode_path(path)
        return path


def to_absolute_path(path: str | os.PathLike[str]) -> Path:
    """Return `path` as an absolute path, in the Unicode normalization of the file system."""
    return resolve_unicode_path(os.path.abspath(path))
