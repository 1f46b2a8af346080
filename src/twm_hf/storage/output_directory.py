"""A directory of results, in which only the files that its record lists are ever replaced or deleted."""

import os
import re
import shutil
import uuid
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from filelock import FileLock, Timeout

from .file_discovery import normalize_unicode, resolve_unicode_path
from .file_record import RECORD_FILE_NAME, FileRecord, hash_file

_STAGING_NAME = re.compile(r"\.[0-9a-f]{32}")


class OutputDirectory:
    """Writes results without losing a user's files.

    A file may be replaced only while its bytes match a digest that the `FileRecord` has for its name. One that was
    edited belongs to the user. Each digest is recorded before its file is moved to its final name, so the record is
    correct even after the process is killed.

    Args:
        path: The directory. It is created by the first write.
        inputs: Files that the run reads. They are never replaced or deleted, even if they are recorded.
        list_legacy_files: Names the files of a format 1 result in a directory, which has no record. See `migrations`.

    Raises:
        NotADirectoryError: `path` is a file.
        FileExistsError: The directory has a foreign file with the record's name.
    """

    def __init__(
        self,
        path: str | os.PathLike[str],
        inputs: Iterable[str | os.PathLike[str] | None] = (),
        list_legacy_files: Callable[[Path], Iterable[str]] | None = None,
    ) -> None:
        self.path = resolve_unicode_path(path)
        if self.path.exists() and not self.path.is_dir():
            raise NotADirectoryError(f"The output directory {self.path} is a file.")
        self._input_ids = {file_id for file in inputs if file for file_id in _get_file_ids(file)}
        self._record = FileRecord(self.path)
        self._is_new_directory = not self.path.exists()
        self._is_new_record = not os.path.lexists(self._record.path)
        # These entries are added to the record by the first write.
        self._legacy_entries: set[tuple[str, str]] = set()
        if list_legacy_files and not self._record:
            # Any of these errors means that the result's JSON file is missing, or is a user's file of the same name.
            with suppress(OSError, ValueError, LookupError, TypeError):
                names = list_legacy_files(self.path)
                self._legacy_entries = {(normalize_unicode(name), hash_file(self.path / name)) for name in names}

    def locate_file(self, name: str) -> Path:
        """Return the path for the relative `name`, in the Unicode normalization of an existing file."""
        return resolve_unicode_path(self.path / name)

    def is_recorded(self, name: str) -> bool:
        """Return whether the file `name` exists inside the directory, with the bytes that this package wrote."""
        if Path(name).is_absolute() or ".." in Path(name).parts:
            return False
        digest = hash_file(self.locate_file(name))
        if not digest:
            return False
        return self._record.contains(name, digest) or (normalize_unicode(name), digest) in self._legacy_entries

    def is_input(self, name: str) -> bool:
        """Return whether the file `name` is an input, or the target of a link that is one."""
        return not self._input_ids.isdisjoint(_get_file_ids(self.locate_file(name)))

    def add_label(self, label: str) -> None:
        """Record `label` as a property of the directory."""
        if not self.has_label(label):
            self._record.append([(f"/{label}", "")])

    def has_label(self, label: str) -> bool:
        """Return whether `add_label` has recorded `label`."""
        return self._record.contains(f"/{label}", "")

    def check(self, names: Iterable[str]) -> None:
        """Check that writing the files `names` would lose nothing.

        Raises:
            FileExistsError: One of them exists, and is an input or is not as this package wrote it.
        """
        for name in names:
            path = self.locate_file(name)
            if not os.path.lexists(path):
                continue
            if self.is_input(name):
                raise FileExistsError(f"{path} is an input, and would be replaced. Choose another output directory.")
            if not self.is_recorded(name):
                raise FileExistsError(
                    f"{path} was not written by twm, or was changed since, so it is not replaced. "
                    "Choose another output directory, or move the file."
                )

    @contextmanager
    def stage_files(self, superseded: Iterable[str] = ()) -> Iterator[Path]:
        """Provide an empty directory to write to, and move its files into this directory if the block succeeds.

        Args:
            superseded: The files of the previous result. Those that are recorded and not written again are deleted.

        Yields:
            The staging directory.

        Raises:
            FileExistsError: See `check`. No file has been replaced.
        """
        staging_root = self.path / f".{uuid.uuid4().hex}"
        self._record.append([*sorted(self._legacy_entries), (staging_root.name, "")])
        self._legacy_entries = set()
        self._remove_abandoned_staging_directories()
        try:
            with FileLock(staging_root / "lock"):
                staging_directory = staging_root / "files"
                staging_directory.mkdir()
                yield staging_directory
                new_names = self._commit_files(staging_directory)
            self.remove_files(set(map(normalize_unicode, superseded)) - set(map(normalize_unicode, new_names)))
        except BaseException:
            shutil.rmtree(staging_root, ignore_errors=True)
            self.discard_if_unused()
            raise
        shutil.rmtree(staging_root, ignore_errors=True)

    def write(self, texts: dict[str, str]) -> None:
        """Write UTF-8 text files through `stage_files`. `texts` maps each relative name to its content."""
        with self.stage_files() as staging_directory:
            for name, text in texts.items():
                path = staging_directory / name
                path.parent.mkdir(parents=True, exist_ok=True)
                path.write_bytes(text.encode(errors="backslashreplace"))

    def remove_files(self, names: Iterable[str]) -> None:
        """Delete recorded files, and the subdirectories that this leaves empty.

        Args:
            names: Relative paths. Inputs and files that differ from the record are kept.
        """
        for name in names:
            if not self.is_recorded(name) or self.is_input(name):
                continue
            self.locate_file(name).unlink()
            for parent in Path(name).parents[:-1]:
                with suppress(OSError):
                    self.locate_file(str(parent)).rmdir()

    def remove_if_empty(self) -> None:
        """Delete the directory if it contains nothing but the record."""
        if os.listdir(self.path) == [RECORD_FILE_NAME] and not self.path.is_symlink():
            self._record.delete()
            self.path.rmdir()

    def discard_if_unused(self, metadata_names: Iterable[str] = ()) -> None:
        """Undo a failed first write: delete the record and the directory if this object created them.

        Args:
            metadata_names: Files that are deleted too. Nothing is deleted if the record lists any other file.
        """
        metadata_names = set(metadata_names)
        with suppress(OSError):
            # The record is read again, because another process may have written results meanwhile.
            digests = FileRecord(self.path).get_latest_values()
            has_results = any(digest and name not in metadata_names for name, digest in digests.items())
            has_other_writer = any(_STAGING_NAME.fullmatch(name) for name in os.listdir(self.path))
            if not self._is_new_record or has_results or has_other_writer:
                return
            self.remove_files(metadata_names)
            self._record.delete()
            if self._is_new_directory:
                self.path.rmdir()

    def _commit_files(self, staging_directory: Path) -> list[str]:
        """Move the staged files that differ from the existing ones into this directory. Return all staged names."""
        staged_files = [path for path in staging_directory.rglob("*") if path.is_file()]
        digests = {path.relative_to(staging_directory).as_posix(): hash_file(path) for path in staged_files}
        changed_names = [name for name, digest in digests.items() if hash_file(self.locate_file(name)) != digest]
        self.check(changed_names)
        self._record.append((name, digests[name]) for name in changed_names)
        # JSON files go last: they refer to the others.
        for name in sorted(changed_names, key=lambda name: (name.endswith(".json"), name)):
            destination = self.locate_file(name)
            destination.parent.mkdir(parents=True, exist_ok=True)
            os.replace(staging_directory / name, destination)
        return list(digests)

    def _remove_abandoned_staging_directories(self) -> None:
        """Delete the recorded staging directories that no process has locked, which killed runs leave behind."""
        for directory in self.path.glob(".*"):
            if _STAGING_NAME.fullmatch(directory.name) and self._record.contains(directory.name, ""):
                with suppress(Timeout), FileLock(directory / "lock", blocking=False):
                    shutil.rmtree(directory, ignore_errors=True)


def _get_file_ids(path: str | os.PathLike[str]) -> list[object]:
    """Return the real path, and the device and inode, which also match on a case-insensitive file system."""
    file_ids: list[object] = []
    with suppress(OSError, ValueError):
        resolved_path = resolve_unicode_path(os.path.expanduser(path))
        file_ids.append(os.path.realpath(resolved_path))
        status = resolved_path.stat()
        if status.st_ino:
            file_ids.append((status.st_dev, status.st_ino))
    return file_ids
