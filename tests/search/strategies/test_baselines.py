import numpy as np

from twm_hf._utils.time_indexing import sample_uniform_in_time
from twm_hf.search.strategies.baselines import choose_frames


def test_aks_without_peak_selects_one_frame_per_segment():
    scores = np.random.default_rng(0).normal(size=64)
    assert (choose_frames("aks", scores, 8) // 8).tolist() == list(range(8))


def test_aks_with_peak_selects_peak_frames():
    scores = np.zeros(64)
    scores[16:24] = 1
    assert choose_frames("aks", scores, 8).tolist() == list(range(16, 24))


def test_bolt_with_two_equal_peaks_samples_both_equally():
    indices = choose_frames("bolt", np.repeat([0.0, 1, 0, 0, 1, 0], 20), 8)
    assert np.bincount(indices // 20).tolist() == [0, 4, 0, 0, 4]


def test_uniform_with_variable_frame_rate_spaces_frames_by_time():
    frame_times = np.append(np.arange(100) / 100, np.arange(1, 8))
    assert frame_times[sample_uniform_in_time(frame_times, 8, 4)].tolist() == [1, 3, 5, 7]
