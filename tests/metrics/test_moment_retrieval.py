import evaluate
import numpy as np
import pytest

from twm_hf.metrics import metric_path
from twm_hf.metrics.moment_retrieval import METRIC_NAMES, compute_moment_retrieval, is_hit, score_query


def test_score_query_with_several_references_uses_highest_iou_of_first_prediction():
    scores = score_query([[20, 26], [0, 10]], [[0, 10], [20, 30]])
    assert (scores["mIoU"], scores["R1@0.5"], scores["R1@0.7"]) == (0.6, 1, 0)


def test_score_query_with_iou_equal_to_threshold_counts_a_match():
    scores = score_query([[0, 7]], [[0, 10]])
    assert scores["R1@0.7"] == 1
    assert scores["mAP"] == 0.5


@pytest.mark.parametrize(
    ("predicted_spans", "expected"),
    [
        ([[0, 10], [20, 30]], 1),
        ([[0, 10]], 1 / 2),
        # A duplicate is a false positive.
        ([[0, 10], [0, 10], [20, 30]], (1 + 2 / 3) / 2),
        # Interpolation raises the precision at rank 2 from 1/2 to 2/3.
        ([[50, 60], [0, 10], [20, 30]], 2 / 3),
        # Scores determine the order.
        ([[50, 60, 0.1], [0, 10, 0.9], [20, 30, 0.8]], 1),
        # Only the first ten spans count.
        ([[50, 60]] * 10 + [[0, 10]], 0),
    ],
)
def test_score_query_with_ranked_spans_returns_interpolated_average_precision(predicted_spans, expected):
    assert score_query(predicted_spans, [[0, 10], [20, 30]])["mAP"] == pytest.approx(expected)


def test_score_query_with_zero_length_spans_returns_zero():
    assert score_query([[5, 5]], [[5, 5]]) == dict.fromkeys(METRIC_NAMES, 0)


def test_compute_moment_retrieval_with_arrays_returns_percentages():
    spans = np.array([[[0, 10]], [[5, 6]]])
    assert compute_moment_retrieval(spans, spans) == dict.fromkeys(METRIC_NAMES, 100)


@pytest.mark.parametrize(
    ("predictions", "references", "message"),
    [
        ([[], []], [[[0, 1]]], "predictions has 2 queries, but references has 1"),
        ([[0, 1]], [[[0, 1]]], r"predictions\[0\] must be a list of"),
        ([[[0, 1], [0, 1, 0.5]]], [[[0, 1]]], r"predictions\[0\] must be a list of"),
        ([[[0, 1]]], [[[0, 1, 2]]], r"references\[0\] must be a list of"),
        ([[[0, 1]]], [[[3, 2]]], r"references\[0\] has the span \[3.0, 2.0\]"),
        ([[[0, np.nan]]], [[[0, 1]]], "must be finite"),
        ([[[0, 1]]], [[]], "None of the 1 queries"),
    ],
)
def test_compute_moment_retrieval_with_invalid_input_raises(predictions, references, message):
    with pytest.raises(ValueError, match=message):
        compute_moment_retrieval(predictions, references)


def test_moment_retrieval_module_with_empty_lists_scores_predictions_zero_and_excludes_references():
    metric = evaluate.load(metric_path("moment_retrieval"))
    scores = metric.compute(predictions=[[], [[0, 9]], [[2, 4, 0.5]]], references=[[[0, 1]], [], [[2, 4]]])
    assert scores == dict.fromkeys(METRIC_NAMES, 50)


@pytest.mark.parametrize(("frame_times", "expected"), [([0, 5], True), ([1.99999], True), ([3, 7], False), ([], False)])
def test_is_hit_includes_start_and_excludes_end(frame_times, expected):
    assert is_hit(frame_times, [[2, 3], [5, 6]]) == expected
