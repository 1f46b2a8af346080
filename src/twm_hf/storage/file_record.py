"""The record of the files that this package wrote in an output directory."""

import hashlib
import json
import os
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

import xxhash

from .file_discovery import normalize_unicode

RECORD_FILE_NAME = "twm_files.jsonl"

_HEADER = b'{"twm_files_version": 1}'


class FileRecord:
    """An append-only log of (name, value) entries: a header line, then one JSON pair to a line.

    A name is a file's relative path, and its value a digest. A name that starts with "/" is a property of the
    directory. Appending never rewrites a line, so the record stays valid if the process is killed.

    Args:
        directory: The output directory. It need not exist yet.

    Attributes:
        path: The record file.

    Raises:
        FileExistsError: A file with the record's name exists, and is not a record.
    """

    def __init__(self, directory: Path) -> None:
        self.path = directory / RECORD_FILE_NAME
        self._entries: set[tuple[str, str]] = set()
        self._latest_values: dict[str, str] = {}
        if os.path.lexists(self.path):
            self._load()

    def __len__(self) -> int:
        return len(self._entries)

    def contains(self, name: str, value: str) -> bool:
        """Return whether `value` was ever recorded for `name`."""
        return (normalize_unicode(name), value) in self._entries

    def get_latest_values(self) -> dict[str, str]:
        """Return the last value that was recorded for each name."""
        return dict(self._latest_values)

    def append(self, entries: Iterable[tuple[str, str]]) -> None:
        """Append (name, value) `entries` to the file, which is created if necessary."""
        entries = list(entries)
        lines = "".join(f"\n{json.dumps(entry)}" for entry in entries)
        self.path.parent.mkdir(parents=True, exist_ok=True)
        with self.path.open("ab") as file:
            # A full disk may have truncated the header.
            missing_header = _HEADER[file.tell() :]
            file.write(missing_header + lines.encode())
        for name, value in entries:
            self._add_entry(name, value)

    def delete(self) -> None:
        """Delete the record file and all entries."""
        self.path.unlink()
        self._entries.clear()
        self._latest_values.clear()

    def _load(self) -> None:
        header, *lines = self.path.read_bytes().split(b"\n")
        is_truncated_header = not lines and _HEADER.startswith(header)
        if header != _HEADER and not is_truncated_header:
            raise FileExistsError(f"{self.path} was not written by twm. Choose another output directory.")
        for line in lines:
            with suppress(ValueError, TypeError):  # A full disk truncates a line.
                name, value = json.loads(line)
                self._add_entry(name, value)

    def _add_entry(self, name: str, value: str) -> None:
        name = normalize_unicode(name)
        self._entries.add((name, value))
        self._latest_values[name] = value


def hash_file(path: Path) -> str:
    """Return the digest of the regular file at `path`, or "" for a link, a directory or a missing file."""
    if path.is_symlink() or not path.is_file():
        return ""
    with path.open("rb") as file:
        return hashlib.file_digest(file, xxhash.xxh3_128).hexdigest()
