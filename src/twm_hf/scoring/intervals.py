"""Range updates over overlapping intervals."""

import numpy as np

from ..types import Indices


def find_last_covering_interval(starts: Indices, stops: Indices, position_count: int) -> Indices:
    """Find the last interval that contains each position, in O(n log n) time and O(n) memory for any overlap.

    Args:
        starts: The first position of each interval.
        stops: The position after its last.
        position_count: The number of positions, at least `stops.max()`.

    Returns:
        For each position, the highest index of an interval that contains it, or -1.
    """
    # An interval is the union of two blocks of length 2**level. An empty interval has level -1.
    levels = np.frexp(stops - starts)[1] - 1
    # At each level, element i holds the result for the block that starts at position i.
    last_indices = np.full(position_count, -1)
    for level in range(levels.max(initial=-1), -1, -1):
        block_length = 1 << level
        last_indices[block_length:] = np.maximum(last_indices[block_length:], last_indices[:-block_length])
        indices = np.flatnonzero(levels == level)
        np.maximum.at(last_indices, starts[indices], indices)
        np.maximum.at(last_indices, stops[indices] - block_length, indices)
    return last_indices
