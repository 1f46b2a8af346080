"""Videos that a request embeds: data URLs, bare Base64, and vLLM's lists of JPEG frames."""

import math
import re
from collections.abc import Mapping, Sequence
from io import BytesIO
from typing import Any
from urllib.parse import unquote

import numpy as np
from PIL import Image
from pybase64 import b64decode

from ..media import FrameList

# A media type's parameters may contain commas, as in a browser's "video/webm;codecs=vp8,opus".
_DATA_URL_HEADER = re.compile(r"data:(?P<media_type>[^;,]{0,255}).{0,1000}?;\s*base64,", re.IGNORECASE)
# A path has a dot, or is shorter than this.
_BASE64_PREFIX = re.compile(r"[\w+/\r\n-]{256}", re.ASCII)
_FRAME_FORMATS = ("JPEG", "PNG", "WEBP")


def is_data_url(url: str) -> bool:
    """Return whether `url` has the scheme "data"."""
    return url[:5].lower() == "data:"


def is_bare_base64(url: str) -> bool:
    """Return whether `url` looks like a Base64-encoded file without a header, which llama.cpp accepts."""
    return bool(_BASE64_PREFIX.match(url)) and "." not in url


def decode_data_url(url: str, frame_metadata: Mapping[str, Any]) -> bytes | FrameList:
    """Decode a Base64 data URL.

    Args:
        url: Holds one file or, with the media type "video/jpeg", comma-separated images.
        frame_metadata: vLLM's `media_io_kwargs.video`. Its `fps` (default 1) and `frames_indices` time the images.

    Returns:
        The file's bytes, or the images with their timestamps.

    Raises:
        ValueError: `url` is not a Base64 data URL, or `frame_metadata` does not describe its images.
    """
    header = _DATA_URL_HEADER.match(url)
    if header is None:
        raise ValueError('A video\'s data URL starts like "data:video/mp4;base64,".')
    payload = url[header.end() :]
    if header["media_type"].lower() != "video/jpeg":
        return decode_base64(payload)
    images = [decode_base64(image) for image in payload.split(",")]
    # A client that samples a short video repeats frames.
    seconds, indices = np.unique(_compute_timestamps(len(images), frame_metadata), return_index=True)
    return FrameList(_EncodedFrames([images[index] for index in indices]), seconds=seconds)


def decode_base64(payload: str) -> bytes:
    """Decode Base64, which may be URL-safe, percent-encoded, wrapped or unpadded.

    Raises:
        ValueError: `payload` is none of those.
    """
    try:
        return b64decode(payload, validate=True)
    except ValueError:
        payload = "".join(unquote(payload).split())
    payload = payload.replace("-", "+").replace("_", "/").rstrip("=")
    try:
        return b64decode(payload + "=" * (-len(payload) % 4), validate=True)
    except ValueError as error:
        raise ValueError(f"The video's data is not valid Base64: {error}.") from None


def _compute_timestamps(frame_count: int, frame_metadata: Mapping[str, Any]) -> list[float]:
    """Return the time in seconds of each frame, from `fps` and `frames_indices` in `frame_metadata`."""
    fps = frame_metadata.get("fps") or 1
    indices = frame_metadata.get("frames_indices") or range(frame_count)
    try:
        frame_rate = float(fps) if 0 < float(fps) < math.inf else 1.0
        seconds = [index / frame_rate for index in indices]
    except TypeError, ValueError, OverflowError:
        raise ValueError("In media_io_kwargs.video, fps must be a number and frames_indices a list of them.") from None
    if len(seconds) != frame_count:
        raise ValueError(f"media_io_kwargs.video.frames_indices has {len(seconds)} entries for {frame_count} frames.")
    return seconds


class _EncodedFrames(Sequence[Image.Image]):
    """Decodes an image on each access, so that memory use stays at the encoded size."""

    def __init__(self, images: list[bytes]) -> None:
        self._images = images

    def __len__(self) -> int:
        return len(self._images)

    def __getitem__(self, index: Any) -> Any:
        try:
            with Image.open(BytesIO(self._images[index]), formats=_FRAME_FORMATS) as image:
                return image.convert("RGB")
        except OSError, Image.DecompressionBombError:
            raise ValueError(f"Frame {index} of the data URL cannot be decoded as JPEG, PNG or WebP.") from None
