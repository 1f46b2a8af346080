"""The paper's frame score (Eq. 1), and the array operations that the strategies share."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from ..types import Floats, Indices

# Values that differ by no more than this count as constant.
_MIN_VALUE_RANGE = 1e-6


def rescale_to_unit_range(values: NDArray[Any]) -> NDArray[Any]:
    """Return `(values - min) / (max - min)`, or zeros if `values` is constant."""
    value_range = np.ptp(values)
    if value_range > _MIN_VALUE_RANGE:
        return (values - values.min()) / value_range
    return np.zeros_like(values)


def mix_scores(distinctiveness: NDArray[Any], relevance: NDArray[Any], diversity: float) -> NDArray[Any]:
    """Compute Eq. 1: `S = diversity * D + (1 - diversity) * R`.

    D and R are first rescaled to [0, 1], because cosines to a text have a far smaller range than those between frames.

    Args:
        distinctiveness: D, for each frame.
        relevance: R, for each frame.
        diversity: The weight of D, from 0 to 1.

    Returns:
        S, for each frame.
    """
    return diversity * rescale_to_unit_range(distinctiveness) + (1 - diversity) * rescale_to_unit_range(relevance)


def find_top_indices(values: Floats, count: int) -> Indices:
    """Return the indices of the `count` highest `values`, in ascending order. A tie goes to the lower index."""
    return np.sort(np.argsort(-values, kind="stable")[:count])
