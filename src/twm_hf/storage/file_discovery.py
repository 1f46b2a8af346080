"""Listing directories and resolving paths. Hidden files and system entries, such as "#recycle", are ignored."""

import os
import re
import unicodedata
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

VIDEO_SUFFIXES = frozenset(
    f".{name}"
    for name in "3gp asf avi dv flv gif m2ts m4v mkv mov mp4 mpeg mpg mts mxf ogv ts vob webm wmv".split()  # noqa: SIM905
)

# Recycle bins, snapshots, thumbnails and metadata that operating systems, NAS firmware and archivers create.
_SYSTEM_NAMES = re.compile(
    r"""
    \$recycle\.bin | recycler | system\ volume\ information | found\.\d{3} | thumbs\.db | desktop\.ini  # Windows
    | __macosx | network\ trash\ folder | temporary\ items | backups\.backupdb  # macOS, Netatalk
    | lost\+found | lost\.dir  # Linux, Android
    | \#recycle | \#snapshot | @eadir | @tmp | @sharesnap | @sharebin | @syno.* | @cloudstation  # Synology
    | @recycle | @recently-snapshot | @__thumb | @transcode | network\ recycle\ bin(\ \d+)?  # QNAP
    | ~snapshot | @snapshots | @gmt-[\d.-]+ | \#recycle\ bin | trashbox  # NetApp, Btrfs, Samba, Asustor, Buffalo
    """,
    re.IGNORECASE | re.VERBOSE,
)


def is_system_name(name: str) -> bool:
    """Return whether `name` is that of a recycle bin, a snapshot or other file system metadata."""
    return _SYSTEM_NAMES.fullmatch(name) is not None


def _is_ignored(name: str) -> bool:
    return name.startswith(".") or is_system_name(name)


def list_video_files(
    directory: Path,
    on_error: Callable[[OSError], object] | None = None,
    enters: Callable[[Path], bool] = bool,
) -> list[Path]:
    """List the video files in `directory` and its subdirectories. Each linked directory is followed once.

    Args:
        directory: The root of the search.
        on_error: Receives the error for each directory that cannot be read.
        enters: Returns whether to search a subdirectory. By default all are searched.

    Returns:
        The sorted paths.
    """
    root = directory.resolve()
    visited_directories = set()
    videos = []
    for parent_name, subdirectory_names, file_names in os.walk(directory, onerror=on_error, followlinks=True):
        parent = Path(parent_name)
        real_parent = parent.resolve()
        is_link_within_root = real_parent.is_relative_to(root) and real_parent != root / parent.relative_to(directory)
        if is_link_within_root or real_parent in visited_directories or real_parent in root.parents:
            subdirectory_names.clear()
            continue
        visited_directories.add(real_parent)
        subdirectory_names[:] = sorted(
            name for name in subdirectory_names if not _is_ignored(name) and enters(parent / name)
        )
        for name in file_names:
            if not name.startswith(".") and Path(name).suffix.lower() in VIDEO_SUFFIXES:
                videos.append(parent / name)
    return sorted(videos)


def is_deleted(file: Path) -> bool:
    """Return whether `file` was deleted, as opposed to existing or being unreachable.

    A file is unreachable if its nearest existing directory is unreadable or empty, as an unmounted disk is, or if its
    path has a broken link.
    """
    with suppress(ValueError):
        file = resolve_unicode_path(file)
    existing_path = next(path for path in (file, *file.parents) if os.path.lexists(path) or path == path.parent)
    if existing_path == file:
        return False
    try:
        names = list_entry_names(existing_path)
    except OSError:
        return False
    missing_name = file.relative_to(existing_path).parts[0]
    return bool(names) and missing_name not in names


def is_readable(file: Path) -> bool:
    """Return whether `file` can be read and its directory can be listed."""
    return os.access(file, os.R_OK) and os.access(file.parent, os.R_OK)


def list_entry_names(directory: Path) -> set[str]:
    """Return the names of the files and subdirectories in `directory`, or an empty set if it does not exist."""
    if not directory.exists():
        return set()
    return {path.name for path in directory.iterdir() if not _is_ignored(path.name)}


def normalize_unicode(name: str) -> str:
    """Return the NFC form of `name`, for comparing file names. macOS tools often write NFD, and keyboards NFC."""
    return unicodedata.normalize("NFC", name)


def resolve_unicode_path(path: str | os.PathLike[str]) -> Path:
    """Return the existing path that equals `path` up to Unicode normalization.

    An exact match wins. Symbolic links are not resolved, and a relative path stays relative.

    Args:
        path: A file or directory.

    Returns:
        `path` with each component spelled as in its directory. Components without a match are unchanged.

    Raises:
        ValueError: A component has no exact match and several equivalent ones.
    """
    path = Path(path)
    if os.path.lexists(path):
        return path
    resolved = Path()
    for name in path.parts:
        resolved /= _match_entry_name(resolved, name)
    return resolved


def is_equivalent_path(stored_path: Path, path: Path) -> bool:
    """Return whether `stored_path` is `path` in any Unicode normalization, and does not name a different file."""
    if normalize_unicode(str(stored_path)) != normalize_unicode(str(path)):
        return False
    try:
        return stored_path.samefile(path)
    except OSError:
        return not os.path.lexists(stored_path)


def _match_entry_name(directory: Path, name: str) -> str:
    """Return the entry of `directory` that is equivalent to `name`, or `name` if there is none."""
    if name.isascii() or os.path.lexists(directory / name):
        return name
    try:
        entries = os.listdir(directory)
    except OSError, ValueError:
        return name
    normalized_name = normalize_unicode(name)
    candidates = sorted(entry for entry in entries if normalize_unicode(entry) == normalized_name)
    if len(candidates) > 1:
        raise ValueError(
            f"The path {str(directory / name)!r} is ambiguous: {candidates!a} differ only in Unicode normalization."
        )
    return candidates[0] if candidates else name
