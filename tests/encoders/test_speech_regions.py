import numpy as np
import pytest

from twm_hf.encoders import voice_activity
from twm_hf.encoders.speech_regions import SpeechRegions
from twm_hf.encoders.voice_activity import SPEECH_SAMPLE_RATE, VAD_FRAME_SAMPLES

from .signals import generate_fake_speech, install_level_detector


def to_frame_index(seconds):
    return int(seconds * SPEECH_SAMPLE_RATE / VAD_FRAME_SAMPLES)


def test_pack_into_windows_with_sparse_speech_uses_few_windows(monkeypatch):
    install_level_detector(monkeypatch)
    samples = generate_fake_speech(200, *[(start, start + 3) for start in range(10, 200, 20)])
    assert len(SpeechRegions.detect(samples).pack_into_windows()) == 2


def test_pack_into_windows_with_continuous_speech_preserves_all_samples(monkeypatch):
    install_level_detector(monkeypatch)
    samples = generate_fake_speech(100, (0, 25), (25.5, 100))
    windows = [window.extract_audio(samples) for window in SpeechRegions.detect(samples).pack_into_windows()]
    assert 25 < len(windows[0]) / SPEECH_SAMPLE_RATE < 25.5
    assert max(map(len, windows)) <= 30 * SPEECH_SAMPLE_RATE
    assert np.array_equal(np.concatenate(windows), samples)


def test_pack_into_windows_with_long_region_splits_at_lowest_probability_near_window_end(monkeypatch):
    probabilities = np.ones(to_frame_index(50))
    probabilities[to_frame_index(14.5) : to_frame_index(15) + 9] = 0
    probabilities[to_frame_index(20)] = 0.6
    probabilities[to_frame_index(28)] = 0.7
    monkeypatch.setattr(voice_activity, "compute_speech_probabilities", lambda samples: probabilities)
    regions = SpeechRegions.detect(np.zeros(50 * SPEECH_SAMPLE_RATE, np.float32))
    spans = [window.span for window in regions.pack_into_windows()]
    assert np.array(spans) == pytest.approx(np.array([(0, 28), (28, 50)]), abs=0.05)
