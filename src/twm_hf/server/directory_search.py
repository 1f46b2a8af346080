"""Listing and searching the videos in allowed directories, for the MCP tools."""

from pathlib import Path
from tempfile import TemporaryDirectory
from typing import TYPE_CHECKING, Any

from .._utils.progress import ProgressCallback
from ..selection import serialize_moments
from ..storage.file_discovery import list_video_files
from ..storage.fingerprint import hash_key
from .access import Access, NotAllowedError
from .client_messages import truncate_text
from .path_encoding import encode_path

if TYPE_CHECKING:
    from ..search.working_memory import WorkingMemory


def resolve_directories(access: Access, name: str | None) -> list[Path]:
    """Return the directory `name` in a list, or all allowed directories if `name` is empty.

    Raises:
        NotAllowedError: `access` does not allow `name`, or allows no directory.
        NotADirectoryError: `name` is not a directory.
    """
    if not name and access.directories:
        return access.directories
    directory = access.resolve_path(name or ".")
    if not directory.is_dir():
        raise NotADirectoryError(f"`folder` must be a directory, got {name!r}.")
    return [directory.resolve()]


def list_allowed_videos(access: Access, directories: list[Path]) -> tuple[list[Path], dict[str, str]]:
    """Return the sorted, allowed videos under `directories`, and the cause for each directory that cannot be listed."""
    errors: list[OSError] = []
    paths: set[Path] = set()
    for directory in directories:
        paths.update(list_video_files(directory, errors.append, enters=access.is_allowed))
    unreadable_directories = {encode_path(error.filename): str(error.strerror).lower() for error in errors}
    return sorted(filter(access.is_allowed, paths)), unreadable_directories


def resolve_video_paths(access: Access, paths: list[Path]) -> tuple[list[Path], dict[str, str]]:
    """Return those of `paths` that `access` allows with their subtitles, resolved, and the cause for each other one."""
    allowed_paths = []
    denied_paths = {}
    for path in paths:
        try:
            allowed_paths.append(access.resolve_video_path(path))
        except NotAllowedError as error:
            denied_paths[str(path)] = str(error)
    return allowed_paths, denied_paths


def update_and_search_index(
    memory: WorkingMemory,
    directories: list[Path],
    videos: list[Path],
    query: str,
    *,
    num_videos: int,
    skipped_paths: dict[str, str],
    progress: ProgressCallback,
) -> dict[str, Any]:
    """Update the index of `directories` so that it holds `videos`, and search it. Calls must not overlap.

    Args:
        memory: Provides the encoder and the cache directory. Without a cache directory, the index is temporary.
        directories: Identify the index, together with the encoder.
        videos: The files to index.
        query: What to search for.
        num_videos: The maximum number of matches.
        skipped_paths: The cause for each path that the caller left out of `videos`.
        progress: The progress callback for indexing.

    Returns:
        A JSON document with `query`, `matches`, `skipped`, `skipped_evidence` and `warnings`.
    """
    # The search modules are imported on first use, so that they do not delay the start of the MCP server.
    from ..search.video_index import Matches, VideoIndex  # noqa: PLC0415

    with TemporaryDirectory() as temporary_directory:
        cache_directory = memory.cache.folder or Path(temporary_directory)
        cache_directory.mkdir(mode=0o700, parents=True, exist_ok=True)
        index_key = hash_key((directories, memory.encoder.digest))
        index = VideoIndex(cache_directory / "indexes" / f"{index_key}.sqlite", memory)
        report = index.add(videos, progress=progress)
        missing_count = index.retain(videos).missing
        matches = index.search(query, num_videos) if len(index) else Matches()
    rows = [
        {
            "video": encode_path(match.video),
            "moments": serialize_moments(query, match.moments)["moments"],
            "reachable": match.reachable,
        }
        for match in matches
    ]
    skipped_paths = skipped_paths | report.skipped
    skipped_evidence = set(matches.skipped_evidence).union(*report.skipped_evidence.values())
    warnings = [*matches.warnings, *report.warnings]
    if missing_count:
        warnings.insert(0, f"{missing_count} indexed videos are unreachable. Their entries were kept and searched.")
    return {
        "query": query,
        "matches": rows,
        "skipped": {encode_path(path): truncate_text(cause) for path, cause in skipped_paths.items()},
        "skipped_evidence": sorted(skipped_evidence),
        "warnings": list(dict.fromkeys(warnings)),
    }
