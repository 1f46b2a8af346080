import numpy as np
import pytest

from twm_hf.scoring.intervals import find_last_covering_interval


@pytest.mark.parametrize("interval_count", [0, 1, 3, 10, 100])
def test_find_last_covering_interval_with_random_intervals_matches_slice_assignment(interval_count):
    for seed in range(50):
        generator = np.random.default_rng(seed)
        position_count = generator.integers(1, 70)
        starts, stops = np.sort(generator.integers(0, position_count + 1, (2, interval_count)), axis=0)
        expected = np.full(position_count, -1)
        for index in range(interval_count):
            expected[starts[index] : stops[index]] = index
        assert find_last_covering_interval(starts, stops, position_count).tolist() == expected.tolist()
