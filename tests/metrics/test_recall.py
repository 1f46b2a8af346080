import evaluate
import numpy as np
import pytest

from twm_hf.metrics import metric_path
from twm_hf.metrics.recall import compute_ranks, compute_recall_at_k


def test_compute_ranks_with_ties_or_nan_ranks_correct_candidate_last():
    scores = np.array([[3, 2, 1], [1, 1, 1], [2, 3, 1], [np.nan, 0, 0]])
    assert compute_ranks(scores, np.zeros(4, int)).tolist() == [1, 3, 2, 3]
    assert compute_recall_at_k(np.array([1, 3, 2, 3]), (1, 2)) == {"recall_at_1": 25, "recall_at_2": 50}


def compute_recall(scores, reference=0, **options):
    return evaluate.load(metric_path("recall_at_k")).compute(predictions=[scores], references=[reference], **options)


def test_recall_at_k_with_default_cutoffs_omits_those_that_cover_all_candidates():
    assert compute_recall([5, 4, 3, 2, 1]) == {"recall_at_1": 100}


@pytest.mark.parametrize(
    ("scores", "options", "message"),
    [([1], {}, "at least 2"), ([2, 1], {"k": [1, 2]}, "below the 2"), ([2, 1], {"reference": -1}, "index from 0")],
)
@pytest.mark.slow
def test_recall_at_k_with_degenerate_input_raises(scores, options, message):
    with pytest.raises(ValueError, match=message):
        compute_recall(scores, **options)
