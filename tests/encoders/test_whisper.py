import numpy as np
import pytest
import torch

from twm_hf.encoders import whisper
from twm_hf.encoders.checkpoint import Checkpoint
from twm_hf.encoders.voice_activity import SPEECH_SAMPLE_RATE
from twm_hf.encoders.whisper import GeneratedTokens, Segment, Whisper
from twm_hf.encoders.whisper_decoder import BatchDecoder
from twm_hf.runtime.int8 import supports_int8

from ..tiny import TOKENS
from .tiny_whisper import (
    END,
    ENGLISH,
    FIRST_TIMESTAMP,
    GERMAN,
    MULTILINGUAL_SETTINGS,
    NO_SPEECH,
    NO_TIMESTAMPS,
    START,
    TIMESTAMPS_PER_SECOND,
    TRANSCRIBE,
    TRANSLATE,
    VOCABULARY_SIZE,
    build_whisper,
)

CPU = torch.device("cpu")
WINDOWS = [
    np.sin(np.arange(SPEECH_SAMPLE_RATE, dtype=np.float32) * frequency) * frequency
    for frequency in (0.01, 0.03, 0.1, 0.2, 0.5, 0.9)
]


def to_token_ids(*items):
    """Convert each string to its letter token, and each number of seconds to its timestamp token."""
    return [
        TOKENS.index(item) if isinstance(item, str) else FIRST_TIMESTAMP + round(TIMESTAMPS_PER_SECOND * item)
        for item in items
    ]


def remove_prompt_and_padding(token_ids):
    start = next(index for index, token_id in enumerate(token_ids) if token_id >= FIRST_TIMESTAMP)
    generated_ids = token_ids[start:]
    return generated_ids[: generated_ids.index(END) + 1] if END in generated_ids else generated_ids


@pytest.mark.parametrize(
    "settings",
    [
        MULTILINGUAL_SETTINGS,
        pytest.param(MULTILINGUAL_SETTINGS | {"language": "german", "task": "translate"}, marks=pytest.mark.slow),
        pytest.param(
            MULTILINGUAL_SETTINGS | {"forced_decoder_ids": [[1, ENGLISH], [2, TRANSCRIBE]]}, marks=pytest.mark.slow
        ),
        {"is_multilingual": False, "forced_decoder_ids": [[1, NO_TIMESTAMPS]]},
    ],
    ids=["detected language", "language and task", "forced language", "English only"],
)
def test_generate_tokens_with_generation_settings_equals_transformers(settings, monkeypatch):
    monkeypatch.setattr(whisper, "MAX_GENERATED_TOKENS", 40)
    model, processor = build_whisper(**settings)
    token_ids = [output.token_ids for output in Whisper(model, processor).generate_tokens(WINDOWS)]
    inputs = processor(WINDOWS, sampling_rate=SPEECH_SAMPLE_RATE, return_tensors="pt")
    sequences = model.generate(**inputs, return_timestamps=True, force_unique_generate_call=True, max_new_tokens=40)
    assert token_ids == [remove_prompt_and_padding(sequence) for sequence in sequences.tolist()]
    assert len(set(map(len, token_ids))) > 1


@pytest.mark.skipif(not supports_int8(), reason="needs an x86 processor")
@pytest.mark.parametrize("native_dtype", [torch.float32, torch.bfloat16])
def test_load_with_quantization_stays_close_to_float32(native_dtype, tmp_path, monkeypatch):
    model, processor = build_whisper(init_std=0.15, **MULTILINGUAL_SETTINGS)
    model.save_pretrained(tmp_path)
    processor.save_pretrained(tmp_path)
    monkeypatch.setattr(whisper, "choose_native_dtype", lambda device: native_dtype)
    quantized_model = Whisper.load(Checkpoint(str(tmp_path), {}), CPU).model
    token_ids = START, GERMAN, 30

    @torch.inference_mode()
    def compute_log_probabilities(model):
        decoder = BatchDecoder(model, len(WINDOWS), len(token_ids))
        for row, samples in enumerate(WINDOWS):
            inputs = processor(samples, sampling_rate=SPEECH_SAMPLE_RATE, return_tensors="pt")
            decoder.encode_audio(row, inputs["input_features"])
        return torch.stack([decoder.decode_step(torch.full((len(WINDOWS),), token_id)) for token_id in token_ids])

    expected = compute_log_probabilities(model)
    error = (compute_log_probabilities(quantized_model) - expected).std()
    variation_between_windows = (expected - expected.mean(dim=1, keepdim=True)).std()
    assert 0 < error < 0.3 * variation_between_windows


def test_load_without_timestamp_token_names_missing_setting(encoder):
    with pytest.raises(ValueError, match="no_timestamps_token_id"):
        Whisper.load(Checkpoint(encoder("whisper"), {}), CPU)


@pytest.mark.parametrize(("seconds", "expected_texts"), [(1, ["z"]), (5, ["z", "y"])])
def test_transcribe_windows_with_opened_segment_completes_it_if_audio_remains(seconds, expected_texts, monkeypatch):
    preferred_ids = iter(to_token_ids(0, "z", 0.5, 0.5))

    def decode_step(self, token_ids):
        logits = torch.full((1, VOCABULARY_SIZE), -20.0)
        logits[0, next(preferred_ids, END)] = 0
        logits[0, TOKENS.index("y")] = -5
        return logits

    monkeypatch.setattr(BatchDecoder, "decode_step", decode_step)
    (segments,) = Whisper(*build_whisper()).transcribe_windows([np.zeros(seconds * SPEECH_SAMPLE_RATE, np.float32)])
    assert [segment.text for segment in segments] == expected_texts


@pytest.mark.parametrize(
    ("first_ids", "has_low_confidence"), [([GERMAN], False), ([GERMAN, ENGLISH, TRANSLATE], True), ([NO_SPEECH], True)]
)
def test_transcribe_windows_without_speech_or_clear_language_has_low_confidence(
    first_ids, has_low_confidence, monkeypatch
):
    preferred_ids = iter([first_ids, TRANSCRIBE, *to_token_ids(0, "z", 0.5)])

    def decode_step(self, token_ids):
        logits = torch.full((1, VOCABULARY_SIZE), -20.0)
        logits[0, GERMAN] = -10
        logits[0, next(preferred_ids, END)] = 0
        return logits.log_softmax(dim=1)

    monkeypatch.setattr(BatchDecoder, "decode_step", decode_step)
    languages = {"lang_to_id": {"<|en|>": ENGLISH, "<|de|>": GERMAN, "<|fr|>": TRANSLATE}}
    model = Whisper(*build_whisper(**MULTILINGUAL_SETTINGS | languages))
    assert list(model.transcribe_windows(WINDOWS[:1])) == [[Segment(0, 0.5, "z", has_low_confidence)]]


def test_split_into_segments_with_timestamps_returns_times_and_confidence():
    model = Whisper(*build_whisper())
    token_ids = to_token_ids(0, "a", 0.4, 0.5, "b", 0.8, 0.8, "c")
    log_probabilities = [-9, -0.1, -9, -9, -2, -9, -9, -0.1]

    truncated_output = GeneratedTokens(token_ids, log_probabilities, is_speech_uncertain=False)
    assert model.split_into_segments(truncated_output) == [Segment(0, 0.4, "a", False), Segment(0.5, 0.8, "b", True)]
    finished_output = GeneratedTokens([*token_ids, END], [*log_probabilities, -9], is_speech_uncertain=False)
    assert model.split_into_segments(finished_output)[2] == Segment(0.8, 30, "c", False)
    single_segment_output = GeneratedTokens(token_ids[:2], log_probabilities[:2], is_speech_uncertain=True)
    assert model.split_into_segments(single_segment_output) == [Segment(0, 30, "a", True)]
