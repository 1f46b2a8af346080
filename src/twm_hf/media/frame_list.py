"""A video that is passed as a list of images or image files."""

import math
import os
from collections.abc import Generator, Sequence
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit
from urllib.request import url2pathname, urlopen

import numpy as np
from numpy.typing import ArrayLike, NDArray
from PIL import Image, ImageOps, UnidentifiedImageError

from .downloads import download, redact_url
from .errors import MediaError
from .timeline import Frame, Timeline

# Without ".gif", which is usually a video.
_IMAGE_SUFFIXES = (".jpg", ".jpeg", ".png", ".bmp", ".webp", ".avif", ".tif", ".tiff", ".ppm")
_DOWNLOAD_SCHEMES = ("http://", "https://", "hf://")


class FrameList:
    """A video that consists of images, each with a time.

    Args:
        frames: PIL images, paths or URLs of images, or uint8 arrays or tensors shaped [height, width, 3] or
            [3, height, width].
        fps: The frame rate. One frame per second if neither this nor `seconds` is given.
        seconds: The time of each frame, ascending.

    Attributes:
        paths: The absolute paths of the local files among `frames`, including those that PIL images were opened from.
        timeline: The frames' times, the duration, and the size of the first frame.

    Raises:
        ValueError: If `frames` is empty, its first item is not an image, or `fps` or `seconds` is invalid.
    """

    name = "<frames>"

    def __init__(
        self, frames: Sequence[Any] | NDArray[Any], *, fps: float | None = None, seconds: ArrayLike | None = None
    ) -> None:
        frame_count = len(frames)
        if not frame_count:
            raise ValueError("`frames` is empty: there are no frames to read.")
        times, duration = _compute_times_and_duration(frame_count, fps, seconds)
        self._frames = frames
        self.paths = _get_local_paths(frames)
        self.frames_decoded = 0
        width, height = as_image(frames[0]).size
        is_keyframe = np.ones(frame_count, bool)
        packet_sizes = np.ones(frame_count, np.int32)
        self.timeline = Timeline(times, is_keyframe, packet_sizes, duration, width, height)

    def read(self, indices: NDArray[np.int64], *, size: tuple[int, int] | None = None) -> Generator[Frame]:
        """Load frames by index.

        Args:
            indices: Indices into `frames`.
            size: The (width, height) to resize to. By default, the size of the first frame.

        Yields:
            The time and the RGB pixels of each frame.

        Raises:
            ValueError: If a frame is not an image.
        """
        size = size or (self.timeline.width, self.timeline.height)
        for index in indices.tolist():
            pixels = resize_image(as_image(self._frames[index]), size)
            yield Frame(float(self.timeline.seconds[index]), pixels)


def resize_image(image: Image.Image, size: tuple[int, int]) -> NDArray[np.uint8]:
    """Return the pixels of `image`, resized bilinearly to `size` (width, height)."""
    return np.array(image.resize(size, Image.Resampling.BILINEAR))


def as_image(frame: Any) -> Image.Image:
    """Convert a frame to a PIL image.

    Args:
        frame: A PIL image, the path or URL of an image, or a uint8 array or tensor with its channels first or last.

    Returns:
        An RGB image.

    Raises:
        MediaError: If a file is not an image, or cannot be downloaded.
        ValueError: If an array has another dtype or shape.
    """
    if isinstance(frame, str | os.PathLike):
        return _load_image(os.fsdecode(frame))
    if isinstance(frame, Image.Image):
        return frame.convert("RGB")
    pixels = np.asarray(frame.cpu() if hasattr(frame, "cpu") else frame)
    if pixels.dtype != np.uint8 or pixels.ndim != 3 or 3 not in (pixels.shape[0], pixels.shape[2]):
        raise ValueError(f"A frame must be a PIL image or uint8 [height, width, 3], got {pixels.dtype} {pixels.shape}.")
    is_channels_last = pixels.shape[2] == 3
    return Image.fromarray(pixels if is_channels_last else pixels.transpose(1, 2, 0))


def is_frame(value: object) -> bool:
    """Distinguish one frame of a video from one video of a batch, without opening a file.

    Args:
        value: An item of a list.

    Returns:
        True for a PIL image, a three-dimensional array or tensor, and the path or URL of a still image.
    """
    if not isinstance(value, str | os.PathLike):
        return isinstance(value, Image.Image) or getattr(value, "ndim", None) == 3
    location = os.fsdecode(value)
    if location.startswith("data:"):
        return location.startswith("data:image/")
    path = urlsplit(location).path if location.startswith(_DOWNLOAD_SCHEMES) else location
    return Path(path).suffix.lower() in _IMAGE_SUFFIXES


def _compute_times_and_duration(
    frame_count: int, fps: float | None, seconds: ArrayLike | None
) -> tuple[NDArray[np.float64], float]:
    """Validate `fps` and `seconds`, and return the frames' times and the video's duration, rounded to microseconds."""
    if fps is not None and (seconds is not None or not 0 < fps < math.inf):
        raise ValueError(f"Pass either `seconds` or a positive `fps`, got fps={fps}.")
    frame_period = 1 / (fps or 1)
    times = np.arange(frame_count) * frame_period if seconds is None else np.asarray(seconds, np.float64)
    is_valid = (
        times.shape == (frame_count,) and np.isfinite(times).all() and times[0] >= 0 and (np.diff(times) > 0).all()
    )
    if not is_valid:
        summary = np.array2string(times, threshold=10)
        raise ValueError(f"`seconds` must contain {frame_count} ascending, non-negative times, got {summary}.")
    if frame_count > 1:
        frame_period = float(np.median(np.diff(times)))
    return np.round(times, 6), round(float(times[-1] + frame_period), 6)


def _load_image(location: str) -> Image.Image:
    """Decode the image at a path or URL to RGB, and apply its EXIF orientation."""
    file: Any
    if location.startswith(_DOWNLOAD_SCHEMES):
        name = redact_url(location)
        file = download(location, None).open("rb")
    elif location.startswith(("data:", "file:///")):
        name = location.partition(",")[0]
        file = urlopen(location)
    else:
        name = location
        file = Path(location).expanduser().open("rb")
    try:
        with file, Image.open(file) as image:
            return ImageOps.exif_transpose(image).convert("RGB")
    except UnidentifiedImageError:
        raise MediaError(name, "it is not an image, and a list is read as the frames of one video") from None


def _get_local_paths(frames: Sequence[Any] | NDArray[Any]) -> tuple[Path, ...]:
    """Return the absolute path of each of `frames` that is a local file, or a PIL image opened from one."""
    # Other sequences may decode a frame on each access.
    if not isinstance(frames, list | tuple):
        return ()
    paths = []
    for frame in frames:
        source = getattr(frame, "filename", None) if isinstance(frame, Image.Image) else frame
        location = os.fsdecode(source) if isinstance(source, str | os.PathLike) else ""
        if location.startswith("file:///"):
            paths.append(Path(url2pathname(location, require_scheme=True)))
        elif location and not location.startswith(("data:", *_DOWNLOAD_SCHEMES)):
            paths.append(Path(location).expanduser().absolute())
    return tuple(paths)
