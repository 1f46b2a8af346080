import pytest

from twm_hf import Moment
from twm_hf.training.moment_validation import QueryResult, summarize_results

PRESENT_RESULTS = [
    QueryResult([1, 12], [Moment(10, 16, 0.9)], 2, [(10, 20)]),
    QueryResult([1, 12], [Moment(0, 5, 0.3), Moment(30, 40, 0.1)], -1, [(30, 40)]),
]
ABSENT_RESULTS = [QueryResult([], [], logit, []) for logit in (-3, -2, -1, 0)]


def test_summarize_results_with_present_and_absent_queries_gives_all_metrics():
    expected = {
        "hit_rate": 50,
        "miou": 30,
        "r1_at_iou_50": 50,
        "r1_at_iou_70": 0,
        "found_rate": 50,
        "rejected_rate": 75,
        "auroc": 100 * 6.5 / 8,
        "mean_score": (50 + 30 + 62.5) / 3,
    }
    assert summarize_results(PRESENT_RESULTS + ABSENT_RESULTS) == pytest.approx(expected)


def test_summarize_results_with_one_class_omits_undefined_metrics():
    assert summarize_results(ABSENT_RESULTS) == {"rejected_rate": 75, "mean_score": 75}
    assert summarize_results(PRESENT_RESULTS).keys().isdisjoint({"rejected_rate", "auroc"})
