"""Moment retrieval metrics, by the protocol of QVHighlights (Lei et al., 2021)."""

import reprlib
from collections.abc import Iterable, Sequence
from statistics import fmean

import numpy as np
from numpy.typing import NDArray

type Spans = Sequence[Sequence[float]]

METRIC_NAMES = ("R1@0.5", "R1@0.7", "mIoU", "mAP", "mAP@0.5", "mAP@0.75")
MAX_RANKED_SPANS = 10
AP_THRESHOLDS = (0.5, 0.55, 0.6, 0.65, 0.7, 0.75, 0.8, 0.85, 0.9, 0.95)

# A frame's timestamp can be rounded to just before the start of its span.
_TIME_TOLERANCE_SECONDS = 1e-4


def compute_moment_retrieval(predictions: Sequence[Spans], references: Sequence[Spans]) -> dict[str, float]:
    """Compute the mean of each moment retrieval metric over the queries that have a reference span.

    Args:
        predictions: For each query, `[start, end]` or `[start, end, score]` spans, best first. No span scores 0.
        references: For each query, the correct `[start, end]` spans. A query with none is absent from its video,
            and is excluded from every mean.

    Returns:
        A percentage for each of `METRIC_NAMES`.

    Raises:
        ValueError: The lengths differ, a span is invalid, or no query has a reference span.
    """
    if len(predictions) != len(references):
        raise ValueError(f"predictions has {len(predictions)} queries, but references has {len(references)}.")
    query_scores = []
    for index, (predicted_spans, reference_spans) in enumerate(zip(predictions, references, strict=True)):
        validate_spans(predicted_spans, f"predictions[{index}]", allow_score=True)
        validate_spans(reference_spans, f"references[{index}]", allow_score=False)
        if len(reference_spans) > 0:
            query_scores.append(score_query(predicted_spans, reference_spans))
    if not query_scores:
        raise ValueError(f"None of the {len(references)} queries in references has a span.")
    return {name: 100 * fmean(scores[name] for scores in query_scores) for name in METRIC_NAMES}


def score_query(predicted_spans: Spans, reference_spans: Spans) -> dict[str, float]:
    """Score one query.

    R1 and IoU compare the first predicted span with the reference that it overlaps best. Average precision uses the
    first `MAX_RANKED_SPANS` spans, in the order of their scores if they have any.

    Args:
        predicted_spans: `[start, end]` or `[start, end, score]` spans, best first.
        reference_spans: At least one `[start, end]` span.

    Returns:
        A value from 0 to 1 for each of `METRIC_NAMES`.
    """
    if len(predicted_spans) == 0:
        return dict.fromkeys(METRIC_NAMES, 0.0)
    candidates = np.asarray(predicted_spans[:MAX_RANKED_SPANS], dtype=np.float64)
    ious = compute_ious(candidates[:, :2], np.asarray(reference_spans, dtype=np.float64))
    first_iou = float(ious[0].max())
    has_scores = candidates.shape[1] == 3
    if has_scores:
        ious = ious[np.argsort(-candidates[:, 2], kind="stable")]
    precisions = {threshold: _compute_average_precision(ious, threshold) for threshold in AP_THRESHOLDS}
    return {
        "R1@0.5": float(first_iou >= 0.5),
        "R1@0.7": float(first_iou >= 0.7),
        "mIoU": first_iou,
        "mAP": fmean(precisions.values()),
        "mAP@0.5": precisions[0.5],
        "mAP@0.75": precisions[0.75],
    }


def is_hit(frame_times: Iterable[float], reference_spans: Spans) -> bool:
    """Return whether one of `frame_times` is in one of `reference_spans`. The end of a span is excluded."""
    return any(
        start <= seconds + _TIME_TOLERANCE_SECONDS < end for seconds in frame_times for start, end in reference_spans
    )


def compute_ious(first_spans: NDArray[np.float64], second_spans: NDArray[np.float64]) -> NDArray[np.float64]:
    """Return the temporal IoU [M, N] of `first_spans` [M, 2] and `second_spans` [N, 2]. It is 0 for empty spans."""
    first_starts, first_ends = first_spans[:, :1], first_spans[:, 1:]
    second_starts, second_ends = second_spans[:, 0], second_spans[:, 1]
    intersections = np.minimum(first_ends, second_ends) - np.maximum(first_starts, second_starts)
    unions = np.maximum(first_ends, second_ends) - np.minimum(first_starts, second_starts)
    ious = np.zeros_like(intersections)
    np.divide(intersections, unions, out=ious, where=intersections > 0)
    return ious


def _compute_average_precision(ious: NDArray[np.float64], threshold: float) -> float:
    """Return the interpolated average precision for `ious` [ranked predictions, references].

    Each prediction matches the unmatched reference with the highest IoU, if that IoU is at least `threshold`.
    """
    prediction_count, reference_count = ious.shape
    is_matched = np.zeros(reference_count, dtype=bool)
    is_true_positive = np.zeros(prediction_count, dtype=bool)
    for rank in range(prediction_count):
        unmatched_ious = np.where(is_matched, 0.0, ious[rank])
        reference_index = unmatched_ious.argmax()
        if unmatched_ious[reference_index] >= threshold:
            is_matched[reference_index] = True
            is_true_positive[rank] = True
    precisions = is_true_positive.cumsum() / np.arange(1, prediction_count + 1)
    interpolated_precisions = np.maximum.accumulate(precisions[::-1])[::-1]
    return float(interpolated_precisions[is_true_positive].sum() / reference_count)


def validate_spans(spans: Spans, name: str, allow_score: bool) -> None:
    """Raise a ValueError that specifies `name` unless `spans` is a list of valid spans of equal width."""
    expected_format = "[start, end] or of [start, end, score]" if allow_score else "[start, end]"
    try:
        values = np.asarray(spans, dtype=np.float64)
    except TypeError, ValueError:
        values = None
    if values is not None and values.shape == (0,):
        return
    allowed_widths = (2, 3) if allow_score else (2,)
    if values is None or values.ndim != 2 or values.shape[1] not in allowed_widths:
        raise ValueError(f"{name} must be a list of {expected_format}, got {reprlib.repr(spans)}.")
    for span in values:
        if not np.isfinite(span).all() or span[0] > span[1]:
            raise ValueError(f"{name} has the span {span.tolist()}. Values must be finite, with start <= end.")
