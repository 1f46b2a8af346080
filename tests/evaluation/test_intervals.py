from math import nan

import pytest

from twm_hf.evaluation.intervals import compute_mean_interval


def test_compute_mean_interval_with_single_group_has_nan_bounds():
    assert compute_mean_interval([1, 3], ["a", "a"]) == pytest.approx((2, nan, nan), nan_ok=True)
