"""Recall@K for `evaluate.load`."""

from collections.abc import Sequence

import numpy as np
from datasets import List, Value

from twm_hf.metrics import base_classes
from twm_hf.metrics.recall import compute_ranks, compute_recall_at_k, filter_cutoffs


class RecallAtK(base_classes.DocumentedMetric):
    """Recall@K in percent. A prediction scores every candidate, and a reference is the correct index.

    A tie ranks the correct candidate last.
    Each `k` must be below the number of candidates. By default, `k` is those of 1, 5 and 10 that are.
    """

    inputs = {"predictions": List(Value("float64")), "references": Value("int64")}  # noqa: RUF012

    def _compute(
        self, predictions: list[list[float]], references: list[int], k: Sequence[int] | None = None
    ) -> dict[str, float]:
        scores = np.array(predictions)
        candidate_count = scores.shape[1]
        if not all(0 <= reference < candidate_count for reference in references):
            raise ValueError(f"Each reference must be an index from 0 to {candidate_count - 1}.")
        cutoffs = filter_cutoffs(candidate_count) if k is None else k
        if not all(1 <= cutoff < candidate_count for cutoff in cutoffs):
            raise ValueError(f"Each k must be at least 1 and below the {candidate_count} candidates, got {k}.")
        return compute_recall_at_k(compute_ranks(scores, np.array(references)), cutoffs)
