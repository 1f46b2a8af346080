"""Which audio segments a selection contains."""

import numpy as np
import pytest
import torch
from transformers import TrainingArguments

from twm_hf import SAMPLE_VIDEO, Selection, SoundPairs, TWMTrainer

from ..evidence.stubs import create_memory_with_audio_encoder
from ..media.test_audio_tracks import write_bilingual_video
from ..tiers import mark_slow_except
from ..videos import generate_tone, write_video


@pytest.mark.parametrize("audio_backbone", mark_slow_except([None, "mel"], None))
def test_select_with_untrained_audio_engine_returns_segment_around_best_frame(encoder, audio_backbone, tmp_path):
    selection = create_memory_with_audio_encoder(encoder, audio_backbone).select(
        SAMPLE_VIDEO, "a cat", 1, num_audio_segments=1
    )
    ((start, end),) = selection.audio_spans
    assert start <= selection.seconds[selection.best] < end
    assert end == start + 5
    assert selection.audio_method == "frames"
    assert selection.audio[0].shape == (80_000,)
    selection.save(tmp_path)
    assert Selection.load(tmp_path).audio[0] == pytest.approx(selection.audio[0], abs=1e-4)


@pytest.mark.slow
def test_select_with_trained_audio_engine_returns_segment_that_matches_frames(encoder, manifest, tmp_path):
    torch.manual_seed(0)
    memory = create_memory_with_audio_encoder(encoder, "mel")
    arguments = TrainingArguments(
        tmp_path, num_train_epochs=30, learning_rate=3e-3, per_device_train_batch_size=24, save_strategy="no"
    )
    dataset = SoundPairs(manifest, memory)
    TWMTrainer(memory.model, arguments, processing_class=memory.processor, train_dataset=dataset).train()
    all_tones = np.concatenate([generate_tone(200 * 1.3**seed, 5) for seed in range(12)])
    correct_count = 0
    for seed in range(0, 12, 2):
        path = write_video(tmp_path / f"{seed}.mp4", [(seed, 60)], sound=all_tones)
        selection = memory.select(path, "x", num_audio_segments=1)
        if selection.audio_method == "engine" and selection.audio_spans == [(5 * seed, 5 * seed + 5)]:
            correct_count += 1
    assert correct_count >= 5


def test_select_with_one_audio_segment_returns_that_of_best_moment(stubbed_memory, tmp_path):
    path = write_video(tmp_path / "a.mp4", [(seed, 5) for seed in range(12)], sound=generate_tone(200, 60))
    assert stubbed_memory.select(path, "scene 7", num_audio_segments=1).audio_spans == [(35, 40)]


@pytest.mark.parametrize(("audio_track", "expected_peak_second"), [(None, 3), (0, 1), ("en", 1)])
def test_select_with_audio_track_returns_audio_of_that_track(memory, tmp_path, audio_track, expected_peak_second):
    path = write_bilingual_video(tmp_path / "two.mkv")
    opened_video = memory.open(path, audio_track=audio_track)
    for selection in (memory.select(path, audio_track=audio_track), memory.select(opened_video)):
        assert int(np.abs(selection.audio[0]).argmax() / selection.sample_rate) == expected_peak_second


@pytest.mark.parametrize(
    ("name", "expected_spans"),
    [
        ("no_audio.mp4", []),
        ("silent.mp4", [(0, 4)]),
        ("surround.mp4", [(0, 4)]),
        ("audio_late.mkv", [(0, 4)]),
        ("audio_short.mp4", [(0, 4)]),
        ("audio_long.mkv", [(0, 5), (5, 6)]),
        ("mono_8k.mp4", [(0, 4)]),
    ],
)
def test_select_with_unusual_audio_track_returns_spans_within_file(encoder, cases, name, expected_spans):
    memory = create_memory_with_audio_encoder(encoder, "mel")
    memory.model.segments_trained += 1
    spans = memory.select(cases[name]["path"], "a cat").audio_spans
    assert np.array(spans) == pytest.approx(np.array(expected_spans), abs=0.03)


def test_select_with_keep_option_returns_only_that_modality(memory):
    both = memory.select(SAMPLE_VIDEO, "a cat", keep="both")
    visual = memory.select(SAMPLE_VIDEO, "a cat", keep="visual")
    auditory = memory.select(SAMPLE_VIDEO, "a cat", keep="auditory")
    assert (visual.seconds, visual.audio_spans) == (both.seconds, [])
    assert (auditory.seconds, auditory.audio_spans) == ([], both.audio_spans)
    assert len(both.audio_spans) == 2


def test_select_with_audio_file_returns_audio_without_frames(memory, cases, tmp_path):
    path = cases["song.mp3"]["path"]
    selection = memory.select(path, "a tone")
    assert len(selection) == 0
    assert selection.best is None
    assert selection.audio_method == "query"
    assert len(selection.audio_spans) == 1
    assert memory.select(path).audio_method == "uniform"
    selection.save(tmp_path)
    assert Selection.load(tmp_path).to_dict() == selection.to_dict()
