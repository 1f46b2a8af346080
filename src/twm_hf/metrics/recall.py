"""Recall@K."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

CUTOFFS = (1, 5, 10)


def compute_ranks(scores: NDArray[Any], correct_indices: NDArray[Any]) -> NDArray[np.int64]:
    """Compute the rank of the correct candidate of each query.

    Args:
        scores: [queries, candidates]. Higher is better.
        correct_indices: [queries]: the index of the correct candidate.

    Returns:
        Ranks from 1. Candidates with an equal or NaN score rank above the correct candidate.
    """
    correct_scores = scores[np.arange(len(scores)), correct_indices]
    is_lower = scores < correct_scores[:, None]
    return np.asarray((~is_lower).sum(axis=1))


def filter_cutoffs(candidate_count: int, cutoffs: Sequence[int] = CUTOFFS) -> list[int]:
    """Drop the cutoffs at which recall is 100 for every ranking.

    Args:
        candidate_count: The number of candidates that each query ranks.
        cutoffs: The values of K.

    Returns:
        The cutoffs below `candidate_count`.

    Raises:
        ValueError: There are none.
    """
    usable_cutoffs = [cutoff for cutoff in cutoffs if cutoff < candidate_count]
    if not usable_cutoffs:
        cutoff = min(cutoffs)
        raise ValueError(
            f"Recall@{cutoff} is 100 for every ranking of {candidate_count} candidate(s). "
            f"It needs at least {cutoff + 1} distinct videos."
        )
    return usable_cutoffs


def compute_recall_at_k(ranks: NDArray[np.int64], cutoffs: Sequence[int] = CUTOFFS) -> dict[str, float]:
    """Return the percentage of `ranks` at or below each cutoff, under keys such as "recall_at_5"."""
    return {f"recall_at_{cutoff}": 100 * float((ranks <= cutoff).mean()) for cutoff in cutoffs}
