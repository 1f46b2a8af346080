"""Where selections are saved: one in a directory, or one for each query in its subdirectories 1, 2 and so on."""

import os
from collections.abc import Callable, Sequence
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from .file_discovery import resolve_unicode_path
from .migrations import list_legacy_selection_files
from .output_directory import OutputDirectory

_FILE_PATTERNS = ("selection.json", "selection.png", "frame_[0-9][0-9][0-9][0-9].jpg", "audio_[0-9][0-9][0-9][0-9].wav")
# Labels a numbered subdirectory that holds the selection for one of several queries.
_QUERY_DIRECTORY_LABEL = "query_directory"


class SelectionDirectory(NamedTuple):
    """A directory that may be changed, and the names of the files of the selection that it holds now."""

    output: OutputDirectory
    existing_names: list[str]


def write_selection_directories(
    writers: Sequence[Callable[[Path], None]],
    output_directory: str | os.PathLike[str],
    inputs: Sequence[str | Path | None],
    *,
    overwrite: bool,
) -> None:
    """Write one selection for each query, and delete those of an earlier result that are not replaced.

    Args:
        writers: For each query, a function that writes its selection's files to an empty directory.
        output_directory: The destination.
        inputs: The files that must not be replaced or deleted.
        overwrite: Whether an earlier result may be replaced, whatever its number of queries.

    Raises:
        FileExistsError: See `check_selection_directories`. No file has been written.
    """
    targets, stale_directories = check_selection_directories(
        output_directory, len(writers), inputs, overwrite=overwrite
    )
    has_several_queries = len(writers) > 1
    for write_files, (output, existing_names) in zip(writers, targets, strict=True):
        with output.stage_files(superseded=existing_names) as staging_directory:
            write_files(staging_directory)
            if has_several_queries:
                output.add_label(_QUERY_DIRECTORY_LABEL)
    for output, existing_names in stale_directories:
        output.remove_files(existing_names)
        contains_targets = has_several_queries and output.path == targets[0].output.path.parent
        if not contains_targets:
            output.remove_if_empty()


def check_selection_directories(
    output_directory: str | os.PathLike[str], query_count: int, inputs: Sequence[str | Path | None], *, overwrite: bool
) -> tuple[list[SelectionDirectory], list[SelectionDirectory]]:
    """Check that saving `query_count` selections would lose nothing. No file is changed.

    Args:
        output_directory: The destination.
        query_count: The number of selections to save.
        inputs: The files that must not be replaced or deleted.
        overwrite: Whether an earlier result may be replaced.

    Returns:
        The directories to write, and those whose selections become stale.

    Raises:
        FileExistsError: There is an earlier result and `overwrite` is false, or a file that would be replaced is an
            input or was not written by a selection.
    """
    root = resolve_unicode_path(output_directory)
    target_paths = [root] if query_count == 1 else [root / str(number) for number in range(1, query_count + 1)]
    numbered_paths = sorted(root.glob("[1-9]*/"))
    stale_paths = [path for path in numbered_paths if path not in target_paths and is_query_directory(path)]
    if query_count > 1 and (root / "selection.json").exists():
        stale_paths.append(root)
    targets = [_open_directory(path, inputs, overwrite=overwrite) for path in target_paths]
    stale_directories = [_open_directory(path, inputs, overwrite=overwrite) for path in stale_paths]
    return targets, stale_directories


def is_query_directory(directory: Path) -> bool:
    """Return whether `write_selection_directories` created `directory` for one of several queries."""
    if directory.name.isdecimal() and not directory.is_symlink():
        with suppress(OSError):
            return OutputDirectory(directory).has_label(_QUERY_DIRECTORY_LABEL)
    return False


def _open_directory(path: Path, inputs: Sequence[str | Path | None], *, overwrite: bool) -> SelectionDirectory:
    """Open the directory at `path`, and raise `FileExistsError` unless its selection files may be replaced."""
    output = OutputDirectory(path, inputs, list_legacy_selection_files)
    existing_names = [file.name for pattern in _FILE_PATTERNS for file in sorted(output.path.glob(pattern))]
    output.check(existing_names)
    if existing_names and not overwrite:
        raise FileExistsError(
            f"{path / existing_names[0]} exists. Choose another output directory, or ask to overwrite (--overwrite)."
        )
    return SelectionDirectory(output, existing_names)
