"""Opening the video that a request uploads, embeds or names."""

import re
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import IO, Any
from urllib.parse import urlsplit
from urllib.request import url2pathname

from ..indexing.indexed_video import IndexedVideo
from ..media import FrameList, MediaError
from ..media.downloads import download, redact_url
from ..search.working_memory import WorkingMemory
from .access import Access, NotAllowedError
from .inline_videos import decode_base64, decode_data_url, is_bare_base64, is_data_url

# A URL, a path or Base64 data as a string, or an uploaded file.
RequestVideo = str | IO[bytes]

_WINDOWS_DRIVE_PATTERN = re.compile(r"[A-Za-z]:[\\/]")


def open_video(
    memory: WorkingMemory,
    access: Access,
    video: RequestVideo,
    audio_track: int | str | None = None,
    frame_metadata: Mapping[str, Any] | None = None,
) -> IndexedVideo:
    """Open a request's video. Nothing derived from an uploaded or embedded video is written to the disk cache.

    Args:
        memory: Opens the video.
        access: The allowed directories and hosts.
        video: An upload, a data URL, bare Base64, a path, a file URL or an HTTP URL.
        audio_track: As for `WorkingMemory.open`.
        frame_metadata: As for `decode_data_url`.

    Returns:
        The video, with a name that reveals no other path or credential.

    Raises:
        NotAllowedError: `access` does not allow the file or the host.
        ValueError: The video cannot be read.
    """
    display_name, content = _fetch_video(memory, access, video, frame_metadata or {})
    try:
        indexed_video = memory.open(content, audio_track=audio_track, disk_cache=isinstance(content, Path))
    except MediaError as error:
        raise MediaError(display_name, error.cause) from None
    if indexed_video.source:
        indexed_video.name = display_name
        indexed_video.source.name = display_name
    return indexed_video


def _fetch_video(
    memory: WorkingMemory, access: Access, video: RequestVideo, frame_metadata: Mapping[str, Any]
) -> tuple[str, Path | bytes | FrameList]:
    """Return the name of `video` for messages, and its path or content. The cache identifies bytes by their hash."""
    if not isinstance(video, str):
        return "the upload", video.read()
    if is_data_url(video):
        return "the data URL", decode_data_url(video, frame_metadata)
    if video[:5].lower() == "file:":
        video = parse_file_url(video, access)
    elif "://" in video:
        access.check_url(video)
        return redact_url(video), download(video, memory.cache.folder, access.check_url)
    elif is_bare_base64(video) and not _is_allowed_file(video, access):
        return "the Base64 data", decode_base64(video)
    return video, access.resolve_video_path(video)


def parse_file_url(url: str, access: Access) -> str:
    """Convert a file URL to a path, which the caller must still check.

    Args:
        url: A standard file URL, or "file://" and an unescaped path: absolute from lmms-eval, relative for llama.cpp.
        access: Decides between those interpretations, by which file exists.

    Returns:
        The path.

    Raises:
        NotAllowedError: `url` names a host.
    """
    literal_path = url[len("file:") :].removeprefix("//")
    if _is_allowed_file(literal_path, access) or _WINDOWS_DRIVE_PATTERN.match(literal_path):
        return literal_path
    if urlsplit(url).netloc.lower() not in ("", "localhost"):
        raise NotAllowedError(f"{url!r} names a host, or a file that is outside the allowed directories.")
    return url2pathname(url, require_scheme=True)


def _is_allowed_file(name: str, access: Access) -> bool:
    with suppress(NotAllowedError):
        return access.resolve_path(name).is_file()
    return False
