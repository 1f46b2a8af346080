"""Base classes for the scripts in modules/.

The scripts import this module instead of its classes, because `evaluate.load` uses the first metric class it finds.
"""

from collections.abc import Callable
from statistics import fmean
from typing import Any

import evaluate
from datasets import Features, List, Value


class DocumentedMetric(evaluate.Metric):
    """A metric whose description is the class docstring, and whose input columns are `inputs`."""

    inputs: dict[str, Any]

    def _info(self) -> Any:
        return evaluate.MetricInfo(description=type(self).__doc__, citation="", features=Features(self.inputs))


class CaptionMetric(DocumentedMetric):
    """Reports the mean of `score` under `result_key`, and each item's score under `<result_key>_per_item`.

    With `tokenized=True`, text is split only at spaces.
    """

    inputs = {"predictions": Value("string"), "references": List(Value("string"))}  # noqa: RUF012
    result_key: str
    score: Callable[..., list[float]]

    def _compute(self, predictions: list[str], references: list[list[str]], tokenized: bool = False) -> dict[str, Any]:
        scores = self.score(predictions, references, tokenized=tokenized)
        return {self.result_key: fmean(scores), f"{self.result_key}_per_item": scores}
