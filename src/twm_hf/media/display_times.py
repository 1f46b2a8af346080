"""Compute presentation timestamps for the frames that have none. MPEG requires only one every 0.7 s."""

from collections.abc import Iterable, Iterator
from itertools import chain, islice

import av
import numpy as np
from numpy.typing import NDArray

from .packet_table import NO_TIMESTAMP, TableReader
from .tracks import Packet, decode

Timestamps = NDArray[np.int64]

# A larger difference between timestamps cannot be explained by frame reordering.
MAX_REORDER_SECONDS = 5
# These codecs display a B-frame immediately, and any other frame when the next such frame is decoded.
ONE_FRAME_DELAY_CODECS = ("mpeg1video", "mpeg2video", "mpeg4")

_ORDER_CHECK_PACKETS = 48


def has_misordered_timestamps(stream: av.VideoStream, packets: Iterable[Packet]) -> bool:
    """Detect presentation times that were assigned in decoding order, as after remuxing AVI or raw H.264.

    Args:
        stream: The video stream, whose decoder has not been used.
        packets: Its first packets. Only a few are decoded.

    Returns:
        Whether the timestamps of the decoded frames decrease more than once. A single decrease can be damage.
    """
    frames = chain.from_iterable(decode(stream, packet) for packet in islice(packets, _ORDER_CHECK_PACKETS))
    timestamps = [frame.pts for frame in frames if frame.pts is not None]
    return int(np.count_nonzero(np.diff(timestamps) < 0)) > 1


def fill_from_decoding_times(pts: Timestamps, dts: Timestamps, durations: Timestamps) -> None:
    """Fill the missing `pts` of one part in one of `ONE_FRAME_DELAY_CODECS`, without decoding.

    Args:
        pts: Each packet's presentation timestamp or `NO_TIMESTAMP`. Modified in place.
        dts: Each packet's decoding timestamp or `NO_TIMESTAMP`.
        durations: Each packet's duration.
    """
    delayed_rows = np.flatnonzero((pts != dts) & (dts != NO_TIMESTAMP))
    next_delayed_rows = np.append(delayed_rows[1:], len(pts))[: len(delayed_rows)]
    can_fill = (pts[delayed_rows] == NO_TIMESTAMP) & (dts[next_delayed_rows - 1] != NO_TIMESTAMP)
    preceding_rows = next_delayed_rows[can_fill] - 1
    pts[delayed_rows[can_fill]] = dts[preceding_rows] + durations[preceding_rows]


def fill_by_decoding(
    reader: TableReader, first_row: int, pts: Timestamps, durations: Timestamps, is_keyframe: NDArray[np.int64]
) -> None:
    """Fill the missing `pts` of one part by interpolation in display order, which only a decoder can determine.

    Args:
        reader: The reader of the video track.
        first_row: The row of the part's first packet in `reader`.
        pts: Each packet's presentation timestamp or `NO_TIMESTAMP`. Modified in place.
        durations: Each packet's duration, or 0 if unknown.
        is_keyframe: Nonzero for each keyframe.
    """
    for start, end in _find_ranges_to_decode(pts, is_keyframe):
        frame_rows = _decode_display_order(reader, first_row, start, end)
        pts[frame_rows] = _interpolate_timestamps(pts[frame_rows], durations[frame_rows])


def _decode_display_order(reader: TableReader, first_row: int, start: int, end: int) -> list[int]:
    """Return the decodable rows from `start` to `end` in display order. All are relative to `first_row`."""
    frame_rows: list[int] = []

    def record_frames(packet: Packet | None) -> None:
        frame_rows.extend(frame.pts for frame in decode(reader.stream, packet) if frame.pts is not None)

    for row, packet in reader.read_packets_from(first_row + start):
        if row >= first_row + end:
            break
        # The decoder copies `pts` to the frame, which then identifies its row.
        packet.pts = row - first_row
        record_frames(packet)
    record_frames(None)
    return frame_rows


def _find_ranges_to_decode(pts: Timestamps, is_keyframe: NDArray[np.int64]) -> Iterator[tuple[int, int]]:
    """Yield disjoint row ranges of whole keyframe intervals that cover all missing `pts`.

    Each range starts one interval before the last preceding packet that has a timestamp.
    """
    is_missing = pts == NO_TIMESTAMP
    missing_rows = np.flatnonzero(is_missing)
    boundaries = np.r_[0, np.flatnonzero(is_keyframe), len(pts)]
    last_timed_rows = np.maximum.accumulate(np.where(is_missing, 0, np.arange(len(pts))))[missing_rows]
    starts = boundaries[np.maximum(np.searchsorted(boundaries, last_timed_rows, side="right") - 2, 0)]
    ends = boundaries[np.searchsorted(boundaries, missing_rows, side="right")]
    split_indices = np.flatnonzero(starts[1:] > ends[:-1]) + 1
    for group in np.split(np.arange(len(missing_rows)), split_indices):
        if len(group):
            yield int(starts[group[0]]), int(ends[group[-1]])


def _interpolate_timestamps(timestamps: Timestamps, durations: Timestamps) -> Timestamps:
    """Return `timestamps`, which are in display order, with the missing ones after the first valid one filled.

    A frame starts where the previous one ends, or earlier if that would overrun the next valid timestamp.
    """
    valid_indices = np.flatnonzero(timestamps != NO_TIMESTAMP)
    if not len(valid_indices):
        return timestamps
    if not durations.all() and len(valid_indices) > 1:
        median_duration = np.median(np.diff(timestamps[valid_indices]) / np.diff(valid_indices))
        durations = np.full(len(timestamps), median_duration, np.int64)
    elapsed = np.cumsum(durations) - durations
    indices = np.arange(valid_indices[0], len(timestamps))
    anchor_indices = valid_indices[np.searchsorted(valid_indices, indices, side="right") - 1]
    extrapolated = timestamps[anchor_indices] + elapsed[indices] - elapsed[anchor_indices]
    interpolated = np.interp(elapsed[indices], elapsed[valid_indices], timestamps[valid_indices], right=np.inf)
    filled = np.minimum(extrapolated, interpolated).round()
    return np.r_[timestamps[: valid_indices[0]], filled.astype(np.int64)]
