"""Decide which frames to decode and where cuts are, from the packet sizes alone.

A video is scanned in blocks of about a minute. Within a block, time is divided into sampling steps, of one second at
`effort=1`, and at most one frame per step is decoded. A keyframe interval is a keyframe and the frames up to the next.
"""

from itertools import pairwise

import numpy as np
from numpy.typing import NDArray

from ..media import Timeline
from ..media.timeline import compute_step_index
from ..search_settings import BLOCK_SECONDS, SamplingConfig
from ..types import Indices, Seconds

# The start of a block is delayed by up to this time, so that it falls on a keyframe.
_MAX_BLOCK_DELAY_SECONDS = 15
# B-frames can display a new scene this many frames before the packet that contains it.
_MAX_REORDERED_FRAMES = 3
# Large packets within this time of each other belong to the same cut.
_CUT_SECONDS = 0.7
# Below this frame rate every packet is large, so sizes reveal nothing, and there is little to decode.
_MIN_FRAMES_PER_SECOND = 8
# If keyframe intervals differ by more than this, the encoder has put its keyframes on cuts.
_MAX_INTERVAL_VARIATION_SECONDS = 0.5

# These are not among `list_settings`. After a change, increase the visual kind's version in `FEATURE_VERSIONS`.
_MOTION_QUANTILE = 0.8
_LARGE_PACKET_QUANTILE = 0.9
_DECODE_END_TOLERANCE_SECONDS = 0.01
_GAP_TOLERANCE_SECONDS = 1e-3


def list_settings(sampling: SamplingConfig) -> list[float]:
    """Return the thresholds that decide which frames are sampled. They are part of a `VideoIndex` entry's key."""
    return [
        BLOCK_SECONDS,
        sampling.dense_seconds,
        _MAX_BLOCK_DELAY_SECONDS,
        sampling.change_fraction,
        sampling.max_sample_gap_seconds,
        sampling.outlier_ratio,
        _MAX_REORDERED_FRAMES,
        sampling.max_skipped_seconds,
        sampling.min_shot_seconds,
        _CUT_SECONDS,
        sampling.possible_cut_fraction,
        sampling.possible_cut_ratio,
        sampling.distinct_cut_fraction,
        sampling.distinct_cut_ratio,
        sampling.burst_ratio,
        _MIN_FRAMES_PER_SECOND,
        _MAX_INTERVAL_VARIATION_SECONDS,
    ]


def compute_step_seconds(effort: float) -> float:
    """Return the duration of a sampling step at the sampling density `effort`."""
    return float(effort**-0.5)


def compute_block_indices(seconds: Seconds, keyframe_seconds: Seconds, sampling: SamplingConfig) -> Indices:
    """Return the index of each frame's block. After `sampling.dense_seconds`, blocks start on keyframes.

    Args:
        seconds: The time of each frame.
        keyframe_seconds: For each frame, the time of the last keyframe at or before it.
        sampling: The model's sampling settings.
    """
    anchor_seconds = np.maximum(keyframe_seconds, seconds - _MAX_BLOCK_DELAY_SECONDS)
    return compute_step_index(np.where(seconds < sampling.dense_seconds, seconds, anchor_seconds), BLOCK_SECONDS)


def compute_decode_end(
    seconds: Seconds,
    packet_bytes: NDArray[np.int32],
    end: float,
    effort: float,
    sampling: SamplingConfig,
    *,
    has_keyframes_on_cuts: bool = False,
) -> float:
    """Return the time up to which one keyframe interval must be decoded.

    The keyframes at both ends are always sampled, and show any shot that extends to either. The frames between them
    are needed only for a shot between two cuts, or for a burst of motion. The next keyframe may itself be the second
    cut, so the shot after a distinct cut is always decoded.

    Args:
        seconds: The ascending frame times of the interval. The first is its keyframe's.
        packet_bytes: The size of each frame's packet.
        end: The time of the next keyframe.
        effort: The sampling density.
        sampling: The model's sampling settings.
        has_keyframes_on_cuts: Whether the encoder starts an interval at each cut. It then misses only changes to a
            static scene, such as a new slide.

    Returns:
        A time from `seconds[0]`, if the keyframe is sufficient, to `end`.
    """
    start = seconds[0]
    if start < sampling.dense_seconds or len(seconds) < 2:
        return end
    max_decode_end = end - sampling.min_shot_seconds / effort
    if max_decode_end <= start + _DECODE_END_TOLERANCE_SECONDS:
        return float(start)
    if len(seconds) < _MIN_FRAMES_PER_SECOND * (end - start):
        return float(max_decode_end)

    # Delta frames are all but the keyframe.
    delta_seconds = seconds[1:]
    delta_bytes = packet_bytes[1:]
    possible_cut_bytes, distinct_cut_bytes = _compute_cut_thresholds(
        packet_bytes, effort, sampling, has_keyframes_on_cuts
    )
    possible_cuts = delta_seconds[delta_bytes > possible_cut_bytes]
    cuts_before_last = possible_cuts[possible_cuts < possible_cuts.max(initial=0) - _CUT_SECONDS]
    distinct_cuts = delta_seconds[delta_bytes > distinct_cut_bytes]
    distinct_cuts = distinct_cuts[distinct_cuts <= max_decode_end]

    required_times = [start, end - sampling.max_skipped_seconds / effort]
    required_times += cuts_before_last[-1:].tolist()
    required_times += distinct_cuts[-1:].tolist()
    burst_second = _find_burst_second(delta_seconds - start, delta_bytes, sampling)
    if burst_second is not None:
        required_times.append(start + burst_second + 0.5)
    return float(min(max(required_times), max_decode_end))


def sample_frames(timeline: Timeline, block: slice, effort: float, sampling: SamplingConfig) -> tuple[Indices, Indices]:
    """Choose the frames to decode in one block.

    Each sampling step that has frames has one candidate: its first keyframe, which needs no other frame decoded, or
    else its first frame. If the packets show little change, the step repeats the previous sample, at no decoding cost.
    A changed step beyond `compute_decode_end` gets no sample, and counts towards the previous one.

    Args:
        timeline: The frame times and packet sizes of the video.
        block: The range of frame indices to sample.
        effort: The sampling density.
        sampling: The model's sampling settings.

    Returns:
        The sampled frame indices, ascending and with repetitions, and the number of steps that each represents.
    """
    seconds = timeline.seconds[block]
    is_keyframe = timeline.is_keyframe[block]
    packet_bytes = timeline.packet_bytes[block]
    candidates = _find_step_candidates(seconds, is_keyframe, compute_step_seconds(effort))
    decode_ends = _compute_frame_decode_ends(timeline, block, effort, sampling)

    keyframe_bytes = packet_bytes[is_keyframe].min() if is_keyframe.any() else 0
    min_change_bytes = sampling.change_fraction / effort * keyframe_bytes
    delta_bytes = np.where(is_keyframe, 0, packet_bytes)
    # A new title on a static scene takes few bytes, but far more than nearly every other packet. It is a change too.
    is_outlier = delta_bytes > sampling.outlier_ratio * np.quantile(delta_bytes, _LARGE_PACKET_QUANTILE)
    cumulative_bytes = np.cumsum(delta_bytes + np.where(is_outlier, min_change_bytes, 0))
    max_gap_seconds = sampling.max_sample_gap_seconds / effort - _GAP_TOLERANCE_SECONDS

    samples = candidates[:1].tolist()
    step_counts = [1]
    for previous_candidate, candidate in pairwise(candidates.tolist()):
        last_sample = samples[-1]
        has_changed = cumulative_bytes[candidate] - cumulative_bytes[last_sample] >= min_change_bytes
        exceeds_max_gap = seconds[candidate] - seconds[last_sample] > max_gap_seconds
        is_in_decode_range = seconds[previous_candidate] < decode_ends[candidate] - _DECODE_END_TOLERANCE_SECONDS
        if is_keyframe[candidate] or (is_in_decode_range and (has_changed or exceeds_max_gap)):
            samples.append(candidate)
            step_counts.append(1)
        elif not has_changed:
            samples.append(last_sample)
            step_counts.append(1)
        else:
            step_counts[-1] += 1
    return block.start + np.array(samples, np.int64), np.array(step_counts, np.int64)


def find_cut_time(timeline: Timeline, index_before: int, index_after: int, sampling: SamplingConfig) -> float:
    """Estimate the time of the cut between two sampled frames that belong to different shots.

    Args:
        timeline: The frame times and packet sizes of the video.
        index_before: The last sampled frame of the earlier shot.
        index_after: The first sampled frame of the later shot.
        sampling: The model's sampling settings.

    Returns:
        The time of the first keyframe between them if no packet there is an outlier, and else of the largest packet.
    """
    gap_length = index_after - index_before
    # The window is the gap between the two frames, and the reordered packets that follow it.
    window = slice(index_before + 1, index_after + 1 + _MAX_REORDERED_FRAMES)
    is_keyframe = timeline.is_keyframe[window]
    packet_bytes = timeline.packet_bytes[window]
    delta_bytes = np.where(is_keyframe, 0, packet_bytes)
    gap_delta_bytes = delta_bytes[:gap_length]
    gap_keyframe_bytes = packet_bytes[:gap_length][is_keyframe[:gap_length]]
    outlier_bytes = max(
        sampling.outlier_ratio * np.median(gap_delta_bytes),
        gap_keyframe_bytes.max(initial=0) * sampling.change_fraction,
    )
    is_outlier = delta_bytes > outlier_bytes

    if not is_outlier[:gap_length].any():
        if len(gap_keyframe_bytes):
            return float(timeline.seconds[window][is_keyframe.argmax()])
        if is_outlier[gap_length:].any():  # A B-frame has displayed the new scene before its packet.
            return float(timeline.seconds[index_after])
    return float(timeline.seconds[window][gap_delta_bytes.argmax()])


def _compute_cut_thresholds(
    packet_bytes: NDArray[np.int32], effort: float, sampling: SamplingConfig, has_keyframes_on_cuts: bool
) -> tuple[float, float]:
    """Return the sizes above which a packet of one keyframe interval is a possible cut, and a distinct cut."""
    keyframe_bytes = packet_bytes[0]
    motion_bytes, large_bytes = np.quantile(packet_bytes[1:], [_MOTION_QUANTILE, _LARGE_PACKET_QUANTILE])
    outlier_bytes = sampling.outlier_ratio * large_bytes
    if has_keyframes_on_cuts:
        return outlier_bytes, outlier_bytes
    possible_cut_bytes = max(
        sampling.possible_cut_fraction / effort * keyframe_bytes, sampling.possible_cut_ratio * motion_bytes
    )
    distinct_cut_bytes = max(sampling.distinct_cut_fraction * keyframe_bytes, sampling.distinct_cut_ratio * large_bytes)
    return min(possible_cut_bytes, sampling.outlier_ratio * motion_bytes), min(distinct_cut_bytes, outlier_bytes)


def _find_burst_second(
    offset_seconds: Seconds, packet_bytes: NDArray[np.int32], sampling: SamplingConfig
) -> int | None:
    """Return the index of the second with the largest mean packet, or None unless it is a burst of motion."""
    second_indices = compute_step_index(offset_seconds, 1)
    packet_counts = np.maximum(np.bincount(second_indices), 1)
    mean_bytes = np.bincount(second_indices, packet_bytes) / packet_counts
    if mean_bytes.max() > sampling.burst_ratio * max(mean_bytes[0], mean_bytes[-1]):
        return int(mean_bytes.argmax())
    return None


def _find_step_candidates(seconds: Seconds, is_keyframe: NDArray[np.bool_], step_seconds: float) -> Indices:
    """Return the index of the first keyframe in each sampling step, or else of the step's first frame."""
    step_indices = compute_step_index(seconds, step_seconds)
    keyframes_first_order = np.lexsort((~is_keyframe, step_indices))
    _, first_positions = np.unique(step_indices[keyframes_first_order], return_index=True)
    return keyframes_first_order[first_positions]


def _compute_frame_decode_ends(timeline: Timeline, block: slice, effort: float, sampling: SamplingConfig) -> Seconds:
    """Return `compute_decode_end` for each delta frame of `block` that is between two keyframes, else infinity."""
    seconds = timeline.seconds[block]
    packet_bytes = timeline.packet_bytes[block]
    # The first frame of the next block may end the last interval.
    keyframe_offsets = np.flatnonzero(timeline.is_keyframe[block.start : block.stop + 1])
    interval_seconds = np.diff(timeline.seconds[block.start + keyframe_offsets])
    has_keyframes_on_cuts = len(interval_seconds) > 1 and bool(
        np.ptp(interval_seconds) > _MAX_INTERVAL_VARIATION_SECONDS
    )
    decode_ends = np.full(len(seconds), np.inf)
    for keyframe, next_keyframe in pairwise(keyframe_offsets.tolist()):
        interval = slice(keyframe, next_keyframe)
        end = float(timeline.seconds[block.start + next_keyframe])
        decode_ends[keyframe + 1 : next_keyframe] = compute_decode_end(
            seconds[interval],
            packet_bytes[interval],
            end,
            effort,
            sampling,
            has_keyframes_on_cuts=has_keyframes_on_cuts,
        )
    return decode_ends
