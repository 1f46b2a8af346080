"""Reading the short clips that a video encoder embeds in place of single frames."""

from collections.abc import Iterator
from typing import Protocol

import numpy as np
from numpy.typing import ArrayLike

from .._utils.time_indexing import compute_midpoints, find_frame_indices
from ..types import Pixels, Seconds, Span


class FrameReader(Protocol):
    """A video whose frames can be read by time. `MediaReader` and every `FrameSource` implement it."""

    @property
    def duration(self) -> float:
        """The length in seconds."""

    @property
    def size(self) -> tuple[int, int]:
        """The display size of a frame, as (width, height)."""

    def get_frame_times(self, span: Span) -> Seconds:
        """Return the times of the readable frames that are displayed during `span`."""

    def read_pixels_at(self, seconds: Seconds, size: tuple[int, int]) -> Iterator[Pixels]:
        """Yield the pixels of the frame displayed at each ascending time, at `size` (width, height)."""


def read_clips(
    video: FrameReader,
    seconds: Seconds,
    spans: ArrayLike | None,
    *,
    frame_count: int,
    clip_seconds: float,
    size: tuple[int, int],
) -> list[Pixels]:
    """Read a clip of evenly spaced frames around each time. A frame that several clips contain is decoded once.

    A clip repeats frames only if `video` has fewer than `frame_count` readable frames in its interval.

    Args:
        video: The video to read.
        seconds: The centre time of each clip.
        spans: The (start, end) that each clip must lie within, such as its shot, or one for all clips. None means the
            whole video. A clip is shifted to fit, and shortened if the span is shorter than `clip_seconds`.
        frame_count: The number of frames of a clip.
        clip_seconds: The duration of a clip.
        size: The (width, height) of the frames in the result.

    Returns:
        For each time, uint8 RGB frames in time order, [frame_count, height, width, 3].
    """
    if len(seconds) == 0:
        return []
    bounds = np.broadcast_to((0, video.duration) if spans is None else spans, (len(seconds), 2))
    clip_times = [
        _choose_frame_times(video, _fit_interval(centre, clip_seconds, (start, end)), frame_count)
        for centre, (start, end) in zip(seconds.tolist(), bounds.tolist(), strict=True)
    ]
    distinct_times = np.unique(clip_times)
    frames = list(video.read_pixels_at(distinct_times, size))
    return [np.stack([frames[index] for index in distinct_times.searchsorted(times)]) for times in clip_times]


def _fit_interval(centre: float, duration: float, bounds: Span) -> Span:
    """Return the interval of at most `duration` within `bounds` whose midpoint is nearest to `centre`."""
    lower_bound, upper_bound = bounds
    start = max(lower_bound, min(centre - duration / 2, upper_bound - duration))
    return start, min(start + duration, upper_bound)


def _choose_frame_times(video: FrameReader, interval: Span, frame_count: int) -> Seconds:
    """Return the times of the frames that are displayed at `frame_count` evenly spaced times in `interval`."""
    target_times = compute_midpoints(interval, frame_count)
    frame_times = video.get_frame_times(interval)
    if len(frame_times) == 0:
        return target_times
    return frame_times[find_frame_indices(frame_times, target_times)]
