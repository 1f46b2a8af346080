"""Accuracy by question type for `evaluate.load`."""

from statistics import fmean

import datasets

from twm_hf.metrics import base_classes
from twm_hf.metrics.accuracy import group_by_type, is_correct


class AccuracyByType(base_classes.DocumentedMetric):
    """Accuracy in percent: overall, for each of `types`, such as "Audio/Counting", and for each category ("Audio")."""

    inputs = dict.fromkeys(("predictions", "references", "types"), datasets.Value("string"))

    def _compute(self, predictions: list[str], references: list[str], types: list[str]) -> dict[str, float]:
        correctness = list(map(is_correct, predictions, references, strict=False))
        groups = group_by_type(types)
        return {name: 100 * fmean(correctness[index] for index in indices) for name, indices in groups.items()}
