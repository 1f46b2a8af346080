import shutil
from types import SimpleNamespace

import numpy as np
import pytest
import torch

from twm_hf import SAMPLE_VIDEO, FeatureCache
from twm_hf.encoders.checkpoint import Checkpoint
from twm_hf.encoders.suite import DEFAULT_AUXILIARY_MODELS
from twm_hf.encoders.transcriber import Transcriber
from twm_hf.encoders.voice_activity import SPEECH_SAMPLE_RATE
from twm_hf.encoders.whisper import Segment
from twm_hf.media.reader import MediaReader

from ..videos import generate_tone
from .signals import (
    generate_fake_speech,
    generate_music,
    generate_noise,
    install_level_detector,
    synthesize_speech,
    write_wav,
)
from .tiny_whisper import save_whisper

requires_espeak = pytest.mark.skipif(not shutil.which("espeak-ng"), reason="needs espeak-ng")

TRANSCRIBE_AND_LIST_IMPORTS = """
import sys, torch
from twm_hf.encoders.checkpoint import Checkpoint
from twm_hf.encoders.transcriber import Transcriber
from twm_hf.media.reader import MediaReader
from twm_hf.storage.feature_cache import FeatureCache

transcriber = Transcriber(Checkpoint(sys.argv[1], {}), torch.device("cpu"))
transcriber.transcribe_span(MediaReader(sys.argv[2], FeatureCache(False)).audio, 0, 9)
assert "whisper" in vars(transcriber), "No speech was decoded."
print([name for name in ("ctranslate2", "faster_whisper", "onnxruntime") if name in sys.modules])
"""


def create_transcriber(name):
    return Transcriber(Checkpoint(str(name), {}), torch.device("cpu"))


def transcribe_file(transcriber, path, cache=None):
    cache = cache or FeatureCache(False)
    reader = MediaReader(path, cache)
    return transcriber.transcribe(reader.audio, reader.duration, (0, reader.duration), cache, lambda _: None)


@pytest.fixture
def transcriber_factory(monkeypatch, tmp_path):
    """Creates a transcriber for fake speech, whose model is a function from a window's samples to its segments."""
    install_level_detector(monkeypatch)
    directory = tmp_path / "whisper"
    directory.mkdir()

    def create_stubbed_transcriber(decode_window):
        transcriber = create_transcriber(directory)
        transcriber.whisper = SimpleNamespace(transcribe_windows=lambda windows: map(decode_window, windows))
        return transcriber

    return create_stubbed_transcriber


def decode_span_numbers(samples, has_low_confidence=False):
    """Return one segment for the whole window, whose text lists the spans of `generate_fake_speech` in it."""
    numbers = np.unique(np.round(100 * samples[samples > 0]).astype(int))
    return [Segment(0, 30, " ".join(map(str, numbers)), has_low_confidence)]


def assert_lines_equal(lines, expected):
    assert [line.text for line in lines] == [text for _, _, text in expected]
    expected_times = np.array([(start, end) for start, end, _ in expected])
    assert np.array([(line.start, line.end) for line in lines]) == pytest.approx(expected_times, abs=0.15)


def test_transcribe_without_speech_returns_no_lines_and_loads_no_model(tmp_path):
    signals = (
        np.zeros(SPEECH_SAMPLE_RATE),
        generate_noise(8, 0.002),
        generate_noise(8, 0.1),
        generate_noise(8, 0.2, smoothing_samples=200),
        generate_tone(50, 8),
        generate_music(12),
    )
    path = write_wav(tmp_path / "a.wav", np.concatenate(signals))
    thread_count = torch.get_num_threads()
    assert transcribe_file(create_transcriber(tmp_path), path) == []
    assert torch.get_num_threads() == thread_count


@pytest.mark.slow
def test_transcribe_span_with_speech_imports_neither_faster_whisper_nor_ctranslate2(python, tmp_path):
    model_path = save_whisper(tmp_path / "whisper")
    video_path = SAMPLE_VIDEO.with_name("lecture.mp4")
    assert python("-c", TRANSCRIBE_AND_LIST_IMPORTS, model_path, video_path) == "['onnxruntime']"


def test_transcribe_samples_with_long_pauses_splits_lines_at_speech_times(transcriber_factory):
    samples = generate_fake_speech(90, (10, 14), (40, 44), (45, 47), (80, 81))
    lines = transcriber_factory(decode_span_numbers).transcribe_samples(samples)
    assert_lines_equal(lines, [(10, 14, "1"), (40, 47, "2 3"), (80, 81, "4")])


def test_transcribe_samples_when_model_stops_early_retries_remaining_speech(transcriber_factory):
    transcriber = transcriber_factory(lambda samples: [Segment(0, 6, "again", False)])
    lines = transcriber.transcribe_samples(generate_fake_speech(20, (3, 7), (9, 13)))
    assert_lines_equal(lines, [(3, 7, "again"), (9, 13, "again")])


def test_transcribe_samples_with_low_confidence_drops_only_short_speech(transcriber_factory):
    transcriber = transcriber_factory(lambda samples: decode_span_numbers(samples, has_low_confidence=True))
    lines = transcriber.transcribe_samples(generate_fake_speech(40, (5, 6), (20, 30)))
    assert_lines_equal(lines, [(20, 30, "2")])


def test_transcribe_samples_with_repeated_phrase_removes_repetitions(transcriber_factory):
    transcriber = transcriber_factory(lambda samples: [Segment(0, 30, "We begin" + " and so" * 50, False)])
    lines = transcriber.transcribe_samples(generate_fake_speech(40, (5, 6), (20, 30)))
    assert_lines_equal(lines, [(20, 30, "We begin and so")])


def test_transcribe_samples_with_repeated_segments_retries_their_speech(transcriber_factory):
    def decode_window(samples):
        if len(samples) > 18 * SPEECH_SAMPLE_RATE:
            return [Segment(start, start + 5, "same", False) for start in range(0, 20, 5)]
        return decode_span_numbers(samples)

    lines = transcriber_factory(decode_window).transcribe_samples(generate_fake_speech(20, (0, 20)))
    assert_lines_equal(lines, [(0, 5, "same"), (5, 20, "1")])


def test_transcribe_with_speech_across_block_boundary_moves_boundary_to_pause(
    transcriber_factory, tmp_path, monkeypatch
):
    monkeypatch.setattr("twm_hf.encoders.transcriber.BLOCK_SECONDS", 20)
    path = write_wav(tmp_path / "a.wav", generate_fake_speech(42, (17, 23), (30, 38)))
    lines = transcribe_file(transcriber_factory(decode_span_numbers), path)
    assert_lines_equal(lines, [(17, 23, "1"), (30, 38, "2")])


def test_transcribe_with_cache_reuses_transcript_until_checkpoint_changes(transcriber_factory, tmp_path):
    path = write_wav(tmp_path / "a.wav", generate_fake_speech(9, (1, 8)))
    cache = FeatureCache(tmp_path / "cache")
    weights_path = tmp_path / "whisper" / "model.safetensors"
    weights_path.write_text("no weights")
    lines = transcribe_file(transcriber_factory(decode_span_numbers), path, cache)
    assert lines != []
    assert transcribe_file(create_transcriber(weights_path.parent), path, cache) == lines

    weights_path.write_text("other weights")
    assert transcribe_file(transcriber_factory(lambda samples: []), path, cache) == []


@pytest.mark.real_weights
@requires_espeak
def test_transcribe_with_music_finds_quiet_and_overlaid_speech(tmp_path):
    text = "Many people think that the bank is going to ask for more money this year."
    reader = MediaReader(synthesize_speech(tmp_path / "speech.wav", text), FeatureCache(False))
    (speech,) = reader.audio.read([(0, 6)], SPEECH_SAMPLE_RATE)
    signals = (
        generate_music(20),
        0.05 * speech,
        generate_noise(14, 0.01),
        0.8 * speech + 0.1 * generate_music(6),
        0.1 * generate_music(10),
    )
    path = write_wav(tmp_path / "a.wav", np.concatenate(signals))
    lines = transcribe_file(create_transcriber(DEFAULT_AUXILIARY_MODELS["transcriber"]), path)
    assert ["money" in line.text for line in lines] == [True, True]
    expected_times = [20, 20 + reader.duration, 40, 40 + reader.duration]
    assert [time for line in lines for time in (line.start, line.end)] == pytest.approx(expected_times, abs=0.7)


@pytest.mark.real_weights
@requires_espeak
def test_transcribe_with_spanish_speech_returns_spanish_text(tmp_path):
    text = "Muchas personas piensan que el banco va a pedir más dinero este año, porque los precios son muy altos."
    path = synthesize_speech(tmp_path / "speech.wav", text, voice="es")
    lines = transcribe_file(create_transcriber(DEFAULT_AUXILIARY_MODELS["transcriber"]), path)
    assert "dinero" in " ".join(line.text for line in lines)
