"""Moment retrieval for `evaluate.load`."""

from datasets import List, Value

from twm_hf.metrics import base_classes
from twm_hf.metrics.moment_retrieval import Spans, compute_moment_retrieval


class MomentRetrieval(base_classes.DocumentedMetric):
    """R1@0.5, R1@0.7, mIoU, mAP, mAP@0.5 and mAP@0.75 in percent, by the protocol of QVHighlights.

    A prediction is a query's list of [start, end] or [start, end, score] spans, best first. An empty list scores 0.
    A reference is its list of correct [start, end] spans. A query with an empty reference is excluded.
    """

    inputs = dict.fromkeys(("predictions", "references"), List(List(Value("float64"))))

    def _compute(self, predictions: list[Spans], references: list[Spans]) -> dict[str, float]:
        return compute_moment_retrieval(predictions, references)
