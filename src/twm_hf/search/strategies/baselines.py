"""The published baselines that score one frame per second: top-k, AKS and BOLT."""

import math
from collections.abc import Callable

import numpy as np

from ..._utils.time_indexing import find_frame_indices, sample_uniform_in_time, sample_uniform_indices
from ...scoring.frame_scores import find_top_indices, rescale_to_unit_range
from ...types import Floats, Indices, Seconds

# On scores in [0, 1]: AKS stops splitting a segment whose top scores exceed its mean by more than this.
_AKS_PEAK_THRESHOLD = 0.8
_AKS_MAX_DEPTH = 5
# BOLT raises the scores to this power.
_BOLT_EXPONENT = 3
# A final fraction of a second gets a sample only if it is longer than this.
_MIN_TAIL_SECONDS = 1e-3


def sample_every_second(frame_times: Seconds, end: float, min_count: int) -> Indices:
    """Sample one frame per second, or `min_count` uniform frames if that gives fewer.

    Args:
        frame_times: The times of the frames of a range, ascending.
        end: The end of the range, in seconds.
        min_count: The frame budget.

    Returns:
        Distinct indices into `frame_times`, ascending.
    """
    second_count = max(1, math.ceil(end - frame_times[0] - _MIN_TAIL_SECONDS))
    indices = np.unique(find_frame_indices(frame_times, frame_times[0] + np.arange(second_count)))
    if len(indices) >= min_count:
        return indices
    return sample_uniform_in_time(frame_times, end, min_count)


def choose_frames(strategy: str, scores: Floats, count: int) -> Indices:
    """Select frames with a baseline, or uniformly if all scores are equal or there are at most `count` frames.

    Args:
        strategy: "topk", "aks" or "bolt".
        scores: The relevance of each frame, on any scale.
        count: The frame budget.

    Returns:
        At most `count` indices into `scores`, ascending.
    """
    rescaled_scores = rescale_to_unit_range(scores)
    if rescaled_scores.any() and len(scores) > count:
        return DENSE_STRATEGIES[strategy](rescaled_scores, count)
    return sample_uniform_indices(len(scores), count)


def _select_with_aks(scores: Floats, budget: int) -> Indices:
    """Adaptive Keyframe Sampling (Tang et al., CVPR 2025): halve the video and `budget` until a segment has a peak.

    Halving also stops at a maximum depth. The peak test uses the whole `budget`, not the segment's share of it.
    """
    # At a greater depth, a segment's budget would round down to 0.
    max_depth = min(_AKS_MAX_DEPTH, budget.bit_length() - 1)

    def select_in_segment(indices: Indices, count: int, depth: int) -> Indices:
        segment_scores = scores[indices]
        if depth == max_depth or _has_peak(segment_scores, budget):
            return indices[find_top_indices(segment_scores, count)]
        middle = len(indices) // 2
        left_indices = select_in_segment(indices[:middle], count // 2, depth + 1)
        right_indices = select_in_segment(indices[middle:], count - count // 2, depth + 1)
        return np.concatenate([left_indices, right_indices])

    return select_in_segment(np.arange(len(scores)), budget, 0)


def _has_peak(scores: Floats, top_count: int) -> bool:
    """Return whether the mean of the `top_count` highest `scores` is far enough above the mean of all."""
    return bool(scores[find_top_indices(scores, top_count)].mean() - scores.mean() > _AKS_PEAK_THRESHOLD)


def _select_with_bolt(scores: Floats, budget: int) -> Indices:
    """BOLT (Liu et al., CVPR 2025): take even quantiles of the distribution proportional to a power of `scores`."""
    cumulative = np.cumsum(scores.astype(np.float64) ** _BOLT_EXPONENT)
    # The published quantiles coincide for two frames, and are out of range for one.
    quantiles = np.linspace(1 / budget, 1 - 1 / budget, budget) if budget > 2 else (np.arange(budget) + 0.5) / budget
    sampled_indices = np.unique(np.searchsorted(cumulative / cumulative[-1], quantiles))
    # The published method can repeat a frame. Here the best unselected frames replace the duplicates.
    ranked_indices = np.argsort(-scores, kind="stable")
    unselected_indices = ranked_indices[~np.isin(ranked_indices, sampled_indices)]
    return np.union1d(sampled_indices, unselected_indices[: budget - len(sampled_indices)])


# Each maps scores in [0, 1] and a frame budget to the selected indices.
DENSE_STRATEGIES: dict[str, Callable[[Floats, int], Indices]] = {
    "topk": find_top_indices,
    "aks": _select_with_aks,
    "bolt": _select_with_bolt,
}
