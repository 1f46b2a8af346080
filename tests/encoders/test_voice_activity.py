import numpy as np
import pytest

from twm_hf.encoders.voice_activity import SPEECH_SAMPLE_RATE, VAD_FRAME_SAMPLES, compute_speech_probabilities

from .signals import generate_music, generate_noise


@pytest.mark.parametrize("sample_count", [0, VAD_FRAME_SAMPLES - 1, VAD_FRAME_SAMPLES, 7 * SPEECH_SAMPLE_RATE])
def test_compute_speech_probabilities_on_overlapping_chunks_equals_faster_whisper(sample_count):
    from faster_whisper.vad import get_vad_model  # noqa: PLC0415

    samples = (generate_music(7) + generate_noise(7, 0.05)).astype(np.float32)[:sample_count]
    original_samples = samples.copy()
    frame_count = sample_count // VAD_FRAME_SAMPLES
    frames = samples[: frame_count * VAD_FRAME_SAMPLES].reshape(-1, VAD_FRAME_SAMPLES)
    expected = np.zeros(frame_count)
    for start in range(0, frame_count, 64):
        chunk = slice(start, start + 128)
        expected[chunk] = np.maximum(expected[chunk], get_vad_model()(frames[chunk].flatten()).ravel())

    np.testing.assert_array_equal(compute_speech_probabilities(samples), expected)
    np.testing.assert_array_equal(samples, original_samples)
