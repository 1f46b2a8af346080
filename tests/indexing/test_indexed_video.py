"""The thread count and an accelerator's batching change how a video is scanned, and not the result."""

from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from unittest.mock import Mock

import numpy as np
import pytest
import torch

from twm_hf import VideoIndex, WorkingMemory, export
from twm_hf._utils.concurrency import map_ahead
from twm_hf.encoders.backend import ModelBackend
from twm_hf.indexing import indexed_video
from twm_hf.indexing.indexed_video import IndexedVideo
from twm_hf.media import Source, VideoFile
from twm_hf.media.decoder import Decoder
from twm_hf.pipelines import FrameSelectionPipeline
from twm_hf.storage.feature_cache import InMemoryCache

from ..stubs import SceneBackend, create_stubbed_memory
from ..videos import write_video

CASE_NAMES = ["long_gop.mp4", "start_offset.ts", "vfr.mkv", "odd_size.webm"]


def set_thread_count(monkeypatch, thread_count):
    for module in ("media.video_file", "search.working_memory"):
        monkeypatch.setattr(f"twm_hf.{module}.get_thread_count", lambda: thread_count)


def build_visual_track(memory, opened_video, span):
    visual = memory.visual_evidence
    return memory.create_source(opened_video, span).get_tracks([visual])[visual]


def assert_frames_equal(frames, expected_frames):
    for frame, expected_frame in zip(frames, expected_frames, strict=True):
        assert frame.seconds == expected_frame.seconds
        assert np.array_equal(frame.pixels, expected_frame.pixels)


@pytest.mark.parametrize("name", CASE_NAMES)
def test_read_with_many_threads_equals_single_thread(cases, monkeypatch, name):
    video_file = VideoFile(Source(cases[name]["path"]))
    indices = np.sort(np.random.default_rng(0).integers(len(video_file.timeline.seconds), size=30))
    set_thread_count(monkeypatch, 1)
    expected_frames = list(video_file.read(indices))
    set_thread_count(monkeypatch, 16)
    assert_frames_equal(video_file.read(indices), expected_frames)


@pytest.mark.parametrize("name", CASE_NAMES)
def test_read_with_shared_decoders_equals_separate_reads(cases, monkeypatch, name):
    set_thread_count(monkeypatch, 4)
    video_file = VideoFile(Source(cases[name]["path"]))
    generator = np.random.default_rng(0)
    frame_count = len(video_file.timeline.seconds)
    index_arrays = [np.sort(generator.integers(frame_count, size=size)) for size in (9, 1, 1, 5, 2, 9, 1)]
    expected_frames = [frame for indices in index_arrays for frame in video_file.read(indices)]
    with video_file.keep_open():
        next(video_file.read(index_arrays[0]))
        frames = [frame for indices in index_arrays for frame in video_file.read(indices)]
    assert_frames_equal(frames, expected_frames)


def test_scan_with_many_threads_decodes_each_keyframe_interval_once_in_small_tasks(encoder, video, monkeypatch):
    memory = WorkingMemory.from_pretrained(encoder("siglip"), cache_dir=False)
    set_thread_count(monkeypatch, 1)
    expected = memory.select(video, "a cat").to_dict()
    set_thread_count(monkeypatch, 16)
    assert memory.select(video, "a cat").to_dict() | {"cost": None} == expected | {"cost": None}

    tasks = []
    read_frames_at = Decoder.read_frames_at

    def record_task(decoder, keyframe, timestamps):
        tasks.append((keyframe, len(timestamps)))
        return read_frames_at(decoder, keyframe, timestamps)

    monkeypatch.setattr(Decoder, "read_frames_at", record_task)
    memory.find(video, "a cat", evidence="picture")
    keyframes, frame_counts = zip(*tasks, strict=True)
    assert len(set(keyframes)) == len(keyframes) == 72
    assert max(frame_counts) <= sum(frame_counts) / 16


def test_scan_in_several_batches_opens_one_container_per_thread_and_closes_all(stubbed_memory, video, monkeypatch):
    set_thread_count(monkeypatch, 2)
    monkeypatch.setattr(indexed_video, "BLOCKS_PER_BATCH", 1)
    opened_video = stubbed_memory.open(video)
    containers = []
    open_source = Source.open

    @contextmanager
    def record_container(source, *args):
        with open_source(source, *args) as container:
            containers.append(container)
            yield container

    monkeypatch.setattr(Source, "open", record_container)
    build_visual_track(stubbed_memory, opened_video, (0, opened_video.duration))
    assert 1 <= len(containers) <= 2
    for container in containers:
        with pytest.raises((AssertionError, ValueError), match=r"open|closed"):
            next(container.demux())


def test_select_from_two_threads_scans_video_once(memory, video):
    with ThreadPoolExecutor(2) as executor:
        encoded_counts = list(executor.map(lambda _: memory.select(video).cost.frames_encoded, range(2)))
    assert min(encoded_counts) == 0
    assert max(encoded_counts) >= 60


def test_select_from_two_threads_with_in_memory_cache_scans_video_once(memory, video):
    cache = InMemoryCache()
    with ThreadPoolExecutor(2) as executor:
        selections = executor.map(lambda _: memory.select(IndexedVideo(video, cache)), range(2))
    assert min(selection.cost.frames_encoded for selection in selections) == 0


def test_select_with_accelerator_encodes_large_batches_at_full_resolution(encoder, video):
    backend = SceneBackend(is_accelerated=True)
    backend.encode_frames = Mock(wraps=backend.encode_frames)
    memory = create_stubbed_memory(encoder("siglip"), backend)
    assert memory.select(video, "57", 1).moments[0][:2] == (342, 348)
    calls = backend.encode_frames.call_args_list
    assert {call.kwargs["low_resolution"] for call in calls} == {False}
    (first_batch,) = calls[0].args
    assert len(first_batch) >= 60


def test_tracks_with_partly_cached_blocks_equal_uncached_tracks(memory, video):
    """The hook makes features depend on the batch size, as an accelerator's rounding does."""
    memory.model.vision_encoder.vision_model.post_layernorm.register_forward_hook(
        lambda _, __, states: states + len(states) * torch.linspace(0, 1, states.shape[-1])
    )
    backend = ModelBackend(memory.model, memory.processor, "float32")
    backend.is_accelerated = True
    accelerated_memory = WorkingMemory(memory.model, memory.processor, cache_dir=False, backend=backend)
    expected = build_visual_track(accelerated_memory, accelerated_memory.open(video), (0, 360))

    partly_cached_video = accelerated_memory.open(video)
    build_visual_track(accelerated_memory, partly_cached_video, (70, 130))
    track = build_visual_track(accelerated_memory, partly_cached_video, (0, 360))
    assert np.array_equal(track.features, expected.features)


def test_select_with_second_query_reuses_reranked_shots(stubbed_memory, video):
    stubbed_memory.select(video)
    first = stubbed_memory.select(video, "57", 1)
    second = stubbed_memory.select(video, "show me scene 57", 1)
    assert first.cost.frames_encoded > 0
    assert second.cost.frames_encoded == 0
    assert second.seconds == first.seconds


@pytest.mark.slow
def test_map_videos_with_many_threads_equals_sequential_run(encoder, tmp_path, monkeypatch):
    files = [write_video(tmp_path / f"{seed}.mp4", [(seed, 6), (seed + 9, 6)]) for seed in range(5)]
    invalid_file = tmp_path / "broken.mp4"
    invalid_file.write_text("not a video")
    items = [{"video": file, "text": text} for file in files for text in ("a cat", "the dog")]
    memory = WorkingMemory.from_pretrained(encoder("siglip"), cache_dir=False)
    results = []
    for thread_count in (1, 64):
        set_thread_count(monkeypatch, thread_count)
        index = VideoIndex(tmp_path / f"{thread_count}.twm", memory)
        report = index.add([*files, invalid_file])
        exported = export(memory, [{"video": invalid_file}, *items], tmp_path / f"out{thread_count}")
        with files[0].open("rb") as shared_file:
            selections = FrameSelectionPipeline(memory)([*items, *[{"video": shared_file, "text": "a cat"}] * 4])
        selected_frames = [(selection.seconds, selection.scores) for selection in selections]
        results.append((report, index.search("a cat"), exported, selected_frames))
    assert results[0] == results[1]
    assert (report.added, len(report.skipped)) == (5, 1)
    assert (len(exported["items"]), len(exported["skipped"])) == (10, 1)


def test_map_ahead_with_slow_consumer_limits_prefetched_items():
    consumed_numbers = []

    def generate_items():
        for number in range(100):
            consumed_numbers.append(number)
            yield -number

    results = map_ahead(abs, generate_items(), 2, 3)
    assert [next(results), next(results)] == [0, 1]
    assert len(consumed_numbers) == 6
