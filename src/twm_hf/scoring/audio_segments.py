"""Ranking of audio segments against the selected frames."""

import numpy as np

from ..types import Floats, Indices, Seconds
from .frame_scores import rescale_to_unit_range


def sort_segments_by_distance(segments: Seconds, anchor_times: Seconds) -> Indices:
    """Order `segments` by their distance, counted in segments, from the nearest one that contains an anchor.

    Args:
        segments: Rows of (start, end), in time order.
        anchor_times: Times in seconds. Between segments at the same distance, the earlier entry here has priority.

    Returns:
        The indices of all segments: those that contain an anchor, then their neighbours, and so on.
    """
    anchor_indices = np.maximum(np.searchsorted(segments[:, 0], anchor_times, side="right") - 1, 0)
    sort_keys = np.full(len(segments), np.inf)
    for rank, anchor_index in enumerate(anchor_indices.tolist()):
        distances = np.abs(np.arange(len(segments)) - anchor_index)
        tie_breaker = rank / len(anchor_indices)
        sort_keys = np.minimum(sort_keys, distances + tie_breaker)
    return np.argsort(sort_keys, kind="stable")


def compute_weighted_match(cosines: Floats, relevance: Seconds, inverse_temperature: float) -> Floats:
    """Average each segment's cosines over the frames, with a softmax of the rescaled `relevance` as weights.

    Args:
        cosines: [frames, segments]: the similarity of each frame to each audio segment.
        relevance: [frames]: the relevance of each frame to the query, on any scale.
        inverse_temperature: The best frame has `exp(inverse_temperature)` times the weight of the worst.

    Returns:
        [segments]: the weighted mean cosines.
    """
    weights = np.exp(inverse_temperature * rescale_to_unit_range(relevance))
    return np.asarray(weights @ cosines / weights.sum())
