"""Opening any supported input, such as a path, a URL, bytes or a list of frames, as video and audio."""

import os
import warnings
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from functools import cached_property
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from .._utils.time_indexing import compute_midpoints, find_frame_indices
from .._utils.timecode import parse_time
from ..storage.feature_cache import FeatureCache
from ..types import Pixels, Seconds, Span, Time
from .audio import AudioFile
from .defects import append_warning
from .downloads import download, redact_url
from .errors import NoVideoError
from .frame_list import FrameList, is_frame
from .metadata import MediaMetadata
from .probe import probe_media
from .source import MediaFile, Source, is_url
from .timeline import Frame, Video
from .tracks import TrackChoice, build_missing_track_error
from .video_file import VideoFile

VideoInput = MediaFile | FrameList | Sequence[Any] | NDArray[np.uint8]
# Takes a video's display width and height, and returns the (width, height) at which to read its frames.
FrameSizeFunction = Callable[[int, int], tuple[int, int]]

# An array or tensor of one video has the axes frames, height, width and channels, in one of two orders.
_VIDEO_AXIS_COUNT = 4


class MediaReader:
    """An opened input that has video, audio or both.

    Args:
        video: A path, a URL, bytes, a binary file, a video from `datasets`, or a sequence or array of frames.
        cache: Stores the file's metadata, and downloads.
        audio_track: The audio track's index or language tag. By default, the track that a player would play.

    Attributes:
        name: The input's name for messages, without the secret parts of a URL.
        source: The file. None for a sequence of frames.
        video: The frames. None for an audio-only file.
        duration: Seconds up to the end of the longest stream.
        warnings: One sentence for each part of the file that is omitted or replaced. Depends only on the file.

    Raises:
        MediaError: If the file cannot be read, or has no track that matches `audio_track`.
        TypeError: If `video` is of an unsupported type.
    """

    def __init__(self, video: VideoInput, cache: FeatureCache, *, audio_track: TrackChoice = None) -> None:
        self.source: Source | None = None
        self.video: Video | None = None
        self.warnings: list[str] = []
        video_input = unwrap_dataset_video(video)
        if isinstance(video_input, FrameList):
            self.video = video_input
        elif _is_media_file(video_input):
            self._open_file(video_input, cache)
        elif isinstance(video_input, Sequence) or getattr(video_input, "ndim", None) == _VIDEO_AXIS_COUNT:
            self.video = FrameList(video_input)
        else:
            type_name = type(video_input).__name__
            raise TypeError(f"`video` must be a path, bytes, a binary file or a sequence of frames, not {type_name}.")

        self.name = self.source.name if self.source else FrameList.name
        self.duration = self._metadata.duration if self.source else self.required_video.timeline.duration
        if audio_track is not None:
            if self.source is None:
                raise build_missing_track_error(self.name, [], audio_track)
            self.audio = AudioFile.open(self.source, self._metadata, audio_track)

    @property
    def required_video(self) -> Video:
        """The same as `video`, but raises `NoVideoError` for an audio-only file."""
        if self.video is None:
            raise NoVideoError(self.name, "it has no video stream")
        return self.video

    @cached_property
    def audio(self) -> AudioFile | None:
        """The audio track, on the video's clock. None if there is none, or with a warning if it has no decoder."""
        if self.source is None:
            return None
        audio = AudioFile.open(self.source, self._metadata)
        if audio is None and any(self._metadata.audio.tracks):
            warnings.warn(f"The audio of {self.name!r} is ignored: its audio codec is not supported.", stacklevel=2)
        return audio

    @property
    def size(self) -> tuple[int, int]:
        """The display (width, height) of the frames."""
        timeline = self.required_video.timeline
        return timeline.width, timeline.height

    def get_frame_times(self, span: Span) -> Seconds:
        """Return the times of the frames that are displayed during `span`. An audio file has none."""
        if self.video is None:
            return np.zeros(0)
        timeline = self.video.timeline
        return timeline.seconds[timeline.find_frames_in(*span)]

    def read_pixels_at(self, seconds: Seconds, size: tuple[int, int]) -> Iterator[Pixels]:
        """Yield the pixels of the frame displayed at each ascending time, at `size` (width, height)."""
        return (frame.pixels for frame in self.read_displayed_frames(seconds, lambda *_: size))

    def read_displayed_frames(self, seconds: Seconds, compute_frame_size: FrameSizeFunction) -> list[Frame]:
        """Decode the frame that is displayed at each of some times.

        Args:
            seconds: Ascending times.
            compute_frame_size: Maps the display width and height to the size of the result.

        Returns:
            One frame for each time.

        Raises:
            MediaError: If the input has no video, or cannot be read.
        """
        indices = find_frame_indices(self.required_video.timeline.seconds, seconds)
        return list(self.required_video.read(indices, size=compute_frame_size(*self.size)))

    def resolve_span(self, start: Time, end: Time) -> tuple[float, float]:
        """Parse a time range, and clip it to the duration.

        Args:
            start: Seconds, or a timecode such as "1:30". None or a blank string means 0.
            end: Likewise. None or a blank string means the end of the input.

        Returns:
            (start, end) in seconds.

        Raises:
            ValueError: If a timecode is invalid, `start` is negative, or the range is empty.
        """
        start_seconds = _parse_optional_time(start)
        end_seconds = _parse_optional_time(end)
        span_start = start_seconds or 0.0
        span_end = self.duration if end_seconds is None else min(end_seconds, self.duration)
        if not 0 <= span_start < span_end:
            raise ValueError(
                f"start={start_seconds} and end={end_seconds} leave nothing of {self.name!r}, "
                f"which lasts {self.duration:g} s."
            )
        return span_start, span_end

    def _open_file(self, file: MediaFile, cache: FeatureCache) -> None:
        """Set `source`, `video` and `warnings` from `file`, after downloading it if it is a URL."""
        if is_url(file):
            self.source = Source(download(file, cache.folder))
            self.source.name = redact_url(file)
        else:
            self.source = Source(file)
        self._metadata = _load_metadata(self.source, cache)
        for defect in self._metadata.defects:
            append_warning(self.warnings, self.source.name, defect)
        if timeline := self._metadata.timeline:
            self.video = VideoFile(self.source, timeline)


def unwrap_dataset_video(video: Any) -> Any:
    """Return the bytes or the path of a `video` from `datasets`, decoded or not. Return any other value unchanged."""
    encoded_video = getattr(video, "_hf_encoded", video)
    if isinstance(encoded_video, Mapping) and encoded_video.keys() >= {"bytes", "path"}:
        return encoded_video["bytes"] or encoded_video["path"] or b""
    return encoded_video


def is_single_video(value: Any) -> bool:
    """Distinguish one video from a batch of videos, without opening a file.

    Args:
        value: A video, which may be a list of frames, or a collection of videos.

    Returns:
        False if `value` is a collection whose items are videos. Any array or tensor counts as one video.
    """
    value = unwrap_dataset_video(value)
    if isinstance(value, list | tuple) and value:
        return is_frame(value[0])
    if isinstance(value, str | bytes | bytearray | memoryview | Mapping | np.ndarray | torch.Tensor):
        return True
    is_collection = isinstance(value, Iterable) or hasattr(value, "__getitem__")
    return hasattr(value, "read") or not is_collection


def sample_uniform_times(videos: Any, frame_count: int) -> Iterator[tuple[MediaReader, Seconds]]:
    """Open videos, and choose evenly spaced frames: those at the midpoints of `frame_count` equal intervals.

    Args:
        videos: One video or a batch. A video is a `MediaReader` or any input that it accepts.
        frame_count: The number of frames of each video.

    Yields:
        Each opened video, and the times of its chosen frames.

    Raises:
        MediaError: If a video cannot be read.
        ValueError: If `videos` is empty, or `frame_count` is below 1.
    """
    is_batch = not is_single_video(videos) or getattr(videos, "ndim", _VIDEO_AXIS_COUNT) != _VIDEO_AXIS_COUNT
    videos = list(videos) if is_batch else [videos]
    if frame_count < 1 or not videos:
        raise ValueError(f"Expected at least one video and one frame, got {len(videos)} and {frame_count}.")
    for video in videos:
        reader = video if isinstance(video, MediaReader) else MediaReader(video, FeatureCache(False))
        timeline = reader.required_video.timeline
        midpoints = compute_midpoints((0, timeline.duration), frame_count)
        yield reader, timeline.seconds[find_frame_indices(timeline.seconds, midpoints)]


def _is_media_file(value: object) -> bool:
    return isinstance(value, str | os.PathLike | bytes | bytearray | memoryview) or hasattr(value, "read")


def _parse_optional_time(time: Time) -> float | None:
    """Return `time` in seconds, or None if it is None or a blank string."""
    if not isinstance(time, str):
        return time
    timecode = time.strip()
    return parse_time(timecode) if timecode else None


def _load_metadata(source: Source, cache: FeatureCache) -> MediaMetadata:
    """Return the metadata of `source` from `cache`. On a miss, probe the file and store the result."""
    key = ("contents", source.identity)
    cached_arrays = cache.get(key)
    if cached_arrays is not None:
        return MediaMetadata.from_arrays(cached_arrays)
    metadata = probe_media(source)
    cache.put(key, metadata.to_arrays())
    return metadata
