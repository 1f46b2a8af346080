"""Conversions between times and indices, and uniform sampling of both."""

import math

import numpy as np

from ..types import Indices, Seconds, Span

# Times are rounded to microseconds.
_TIME_TOLERANCE_SECONDS = 1e-6
_MIN_TAIL_SECONDS = 0.25


def find_frame_indices(frame_times: Seconds, times: Seconds) -> Indices:
    """Return the index of the frame that is displayed at each of `times`, given the ascending `frame_times`."""
    later_indices = np.searchsorted(frame_times, times + _TIME_TOLERANCE_SECONDS, side="right")
    return np.maximum(later_indices - 1, 0)


def compute_midpoints(span: Span, count: int) -> Seconds:
    """Return the midpoints of `count` equal parts of `span`."""
    start, end = span
    return start + (np.arange(count) + 0.5) / count * (end - start)


def sample_uniform_indices(total: int, count: int) -> Indices:
    """Return the middle indices of `count` equal parts of `range(total)`, or all indices if there are fewer."""
    count = min(count, total)
    return ((np.arange(count) + 0.5) * total / max(count, 1)).astype(np.int64)


def sample_uniform_in_time(frame_times: Seconds, end: float, count: int) -> Indices:
    """Return the indices of `count` distinct frames, or all if there are fewer, evenly spaced up to time `end`."""
    count = min(count, len(frame_times))
    offsets = np.arange(count)
    times = frame_times[0] + (offsets + 0.5) * (end - frame_times[0]) / count
    indices = find_frame_indices(frame_times, times)
    # A long still frame is displayed at several of those times. Making the indices strictly increasing, within the
    # valid range, replaces the repeats by its neighbours.
    base_indices = np.minimum(np.maximum.accumulate(indices - offsets), len(frame_times) - count)
    return np.asarray(base_indices + offsets)


def build_segment_grid(start: float, end: float, length: float, hop: float | None = None) -> Seconds:
    """Return (start, end) rows of `length` seconds, `hop` apart or else adjacent, that cover `start` to `end`.

    The last segment may be shorter. A remainder of at most 0.25 seconds gets no segment.
    """
    hop = hop or length
    overlap = length - hop
    count = max(1, math.ceil((end - start - overlap - _MIN_TAIL_SECONDS) / hop))
    starts = start + hop * np.arange(count)
    return np.column_stack([starts, np.minimum(starts + length, end)]).round(6)


def build_spans_around(times: Seconds, span: Span) -> Seconds:
    """Divide `span` into one (start, end) row for each of the ascending `times`, halfway between neighbours."""
    midpoints = (times[1:] + times[:-1]) / 2
    edges = np.concatenate([span[:1], midpoints, span[1:]]).clip(*span).round(6)
    return np.column_stack([edges[:-1], edges[1:]])
