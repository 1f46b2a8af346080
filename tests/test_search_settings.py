import math
from dataclasses import FrozenInstanceError

import numpy as np
import pytest

from twm_hf import StreamingMemory, TWMConfig, VideoIndex, WorkingMemory
from twm_hf.indexing.index_store import IndexStore
from twm_hf.search.index_keys import compute_track_key
from twm_hf.search.options import resolve_search_options
from twm_hf.search_settings import SamplingConfig, SelectionConfig

from .videos import write_video

# Under these, no two shots are separate, and each block has one.
MERGING_SETTINGS = {"noise_cost": 1e6, "cut_cost": 1e6, "min_changed_pixels": 10_000}


@pytest.fixture
def short_video(tmp_path):
    return write_video(tmp_path / "short.mp4", [(seed, 3) for seed in range(5)])


@pytest.mark.parametrize(
    ("field", "values"),
    [
        ("sampling", {"dense_seconds": 90}),
        ("sampling", {"rerank_count": 1.5}),
        ("sampling", {"cut_cost": math.nan}),
        ("sampling", {"cut_cost": "0.5"}),
        ("sampling", {"noise_cost": 1}),
        ("sampling", {"dense_second": 60}),
        ("selection", {"num_frames": 0}),
        ("selection", {"effort": None}),
        ("selection", {"diversity": 2}),
    ],
)
def test_config_with_invalid_setting_raises_with_its_name(field, values):
    (name,) = values
    with pytest.raises(ValueError, match=name):
        TWMConfig(**{field: values})


def test_config_with_assigned_dictionary_updates_only_named_fields():
    config = TWMConfig(selection=SelectionConfig(num_frames=3))
    config.selection = {"effort": 2}
    assert config.selection == SelectionConfig(num_frames=3, effort=2)
    with pytest.raises(FrozenInstanceError):
        config.selection.effort = 0
    with pytest.raises(ValueError, match="must be a SamplingConfig"):
        config.sampling = SelectionConfig()


def test_save_pretrained_with_changed_settings_restores_them(memory, tmp_path):
    memory.model.config.sampling = {"dense_seconds": np.int64(0)}
    memory.model.config.selection = {"num_frames": np.int64(3), "effort": np.float32(2)}
    memory.save_pretrained(tmp_path)
    config = WorkingMemory.from_pretrained(tmp_path, selection={"diversity": 0.5}).model.config
    assert config.sampling == SamplingConfig(dense_seconds=0)
    assert config.selection == SelectionConfig(num_frames=3, effort=2, diversity=0.5)


def test_resolve_search_options_prefers_arguments_and_keeps_preset_diversity():
    defaults = SelectionConfig(num_frames=3, num_audio_segments=1, diversity=0.9)
    options = resolve_search_options(defaults, num_frames=None, num_audio_segments=0)
    assert (options.num_frames, options.num_audio_segments, options.diversity) == (3, 0, 0.9)
    assert resolve_search_options(defaults, strategy="paper").diversity is None


def test_select_without_num_frames_uses_config_selection(memory, short_video):
    memory.model.config.selection = {"num_frames": 3}
    stream = StreamingMemory(memory, "a cat")
    stream.watch(short_video, patience=0)
    selections = memory.select(short_video, "a cat"), memory.model.select(short_video, "a cat"), stream.selection()
    assert [len(selection.seconds) for selection in selections] == [3, 3, 3]
    assert len(memory.select(short_video, "a cat", 5).seconds) == 5


def test_select_after_sampling_change_ignores_cached_shots(memory, short_video):
    assert memory.select(short_video, "a cat").cost.frames_encoded >= 5
    memory.model.config.sampling = MERGING_SETTINGS
    video = memory.open(short_video)
    (track,) = memory.create_source(video, (0, video.duration)).get_tracks([memory.visual_evidence]).values()
    assert len(track) == 1


@pytest.mark.parametrize(("settings", "expected_shot_count"), [({}, 5), (MERGING_SETTINGS, 1)])
def test_stream_and_index_with_sampling_settings_apply_them(
    memory, short_video, tmp_path, settings, expected_shot_count
):
    memory.model.config.sampling = settings
    stream = StreamingMemory(memory, "a cat")
    stream.watch(short_video, patience=0)
    assert len(stream._video.build_current_tracks()[memory.visual_evidence]) == expected_shot_count
    VideoIndex(tmp_path / "index.sqlite", memory).add(short_video, evidence="picture")
    assert len(IndexStore(tmp_path / "index.sqlite").load_picture_track(b"short.mp4")) == expected_shot_count


def test_add_without_effort_uses_config_selection_for_new_entries_only(memory, short_video, tmp_path):
    memory.model.config.selection = {"effort": 2}
    index = VideoIndex(tmp_path / "index.sqlite", memory)
    index.add(short_video, evidence="picture")
    memory.model.config.selection = {"effort": 1}
    assert index.add(short_video, evidence="picture").unchanged == 1
    assert index.add(short_video, evidence="picture", effort=2).unchanged == 1


def test_compute_track_key_changes_with_sampling_but_not_with_rerank_count(memory, short_video):
    def compute_key(**settings):
        memory.model.config.sampling = SamplingConfig(**settings)
        return compute_track_key(memory, memory.visual_evidence, short_video)

    assert compute_key(rerank_count=3, burst_ratio=3.0) == compute_key()
    assert compute_key(dense_shots_per_second=0.1, sparse_shots_per_second=0.3) != compute_key()


def test_select_with_no_dense_period_reranks_configured_number_of_shots(stubbed_memory, short_video):
    encoded_counts = []
    for rerank_count in (0, 2):
        stubbed_memory.model.config.sampling = {"dense_seconds": 0, "rerank_count": rerank_count}
        video = stubbed_memory.open(short_video)
        stubbed_memory.find(video, "scene 2", evidence="picture")
        encoded_counts.append(video.frames_encoded)
    # The second search reads the five shots from the cache.
    assert encoded_counts == [5, 2]
