"""Resolves and validates the input files that a command line names."""

import argparse
from contextlib import suppress
from pathlib import Path

from ..storage.file_discovery import resolve_unicode_path

# Arguments that are parsed as strings, mostly because they can also be a URL or a model name.
_STRING_PATH_ARGUMENTS = ("video", "subtitles", "model", "host", "cache_dir", "text_recognizer")


def resolve_path_arguments(arguments: argparse.Namespace) -> None:
    """Convert each path argument to the Unicode normalization form of the existing file.

    Args:
        arguments: The parsed arguments, which are modified in place.

    Raises:
        ValueError: A path matches several files.
    """
    for name, value in list(vars(arguments).items()):
        setattr(arguments, name, _resolve_argument(name, value))


def list_input_files(arguments: argparse.Namespace) -> list[str | Path | None]:
    """Return the video, subtitle file and query images that `arguments` name, which no output may replace."""
    values = vars(arguments)
    return [values.get("video"), values.get("subtitles"), *values.get("image", ())]


def check_video(path: str | Path) -> None:
    """Open and close the file at `path`, so that a bad file fails before a model takes seconds to load.

    Args:
        path: A video or audio file. A URL is not checked.

    Raises:
        MediaError: The file cannot be opened.
    """
    from ..media import NoVideoError, Source
    from ..media.source import is_url
    from ..media.tracks import choose_video_stream

    if is_url(path):
        return
    with Source(path).open() as container, suppress(NoVideoError):
        choose_video_stream(container, str(path))


def _resolve_argument(name: str, value: object) -> object:
    """Return `value` with the paths in it resolved. A string that needs no conversion keeps its exact spelling."""
    if isinstance(value, list):
        return [_resolve_argument(name, element) for element in value]
    if isinstance(value, Path):
        return resolve_unicode_path(value)
    if isinstance(value, str) and name in _STRING_PATH_ARGUMENTS:
        resolved_path = resolve_unicode_path(value)
        return value if resolved_path == Path(value) else str(resolved_path)
    return value
