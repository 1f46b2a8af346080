"""`WorkingMemory.select` on all kinds of input."""

import io
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import numpy as np
import pytest
from torch.utils.data import DataLoader

from twm_hf import SAMPLE_VIDEO, FrameList, WorkingMemory
from twm_hf.search.options import STRATEGY_NAMES

from ..media.cases import read_time_code
from ..media.test_video_file import READABLE
from ..tiers import mark_slow_except
from ..videos import render_scene, write_video


@pytest.mark.parametrize("name", mark_slow_except(READABLE, "plain.mp4", "long_gop.mp4", "start_offset.ts", "vfr.mkv"))
def test_select_with_any_readable_file_returns_frames_with_correct_times(memory, cases, name):
    selection = memory.select(cases[name]["path"], "a cat", 5)
    assert len(selection) == min(5, len(cases[name]["frame_times"]))
    assert [read_time_code(frame) for frame in selection.frames] == pytest.approx(selection.seconds, abs=0.002)


@pytest.mark.parametrize("strategy", STRATEGY_NAMES)
def test_select_with_budget_above_frame_count_returns_each_frame_once(memory, cases, strategy):
    selection = memory.select(cases["vfr.mkv"]["path"], "a cat", 1000, strategy=strategy)
    assert selection.seconds == pytest.approx(cases["vfr.mkv"]["frame_times"])


@pytest.mark.parametrize("strategy", mark_slow_except(STRATEGY_NAMES, "auto", "paper", "uniform"))
@pytest.mark.parametrize(("start", "end"), [(101.1, 143), (355, 1000), (7.1, 7.2)])
def test_select_with_time_range_returns_times_from_video_start(memory, video, strategy, start, end):
    selection = memory.select(video, "a cat", strategy=strategy, start=start, end=end)
    assert selection.duration == 360
    assert all(start - 0.25 < seconds < end for seconds in selection.seconds)
    assert all(start <= moment.start < moment.end <= min(end, 360) for moment in selection.moments)
    for seconds, frame in zip(selection.seconds, selection.frames, strict=True):
        assert np.abs(frame.astype(int) - render_scene(int(seconds // 6))).mean() < 12


def test_select_without_query_covers_every_scene_and_encodes_few_frames(memory, video):
    selection = memory.select(video, None, 60)
    assert [seconds // 6 for seconds in selection.seconds] == list(range(60))
    min_seconds_per_frame = 3 if memory.encoder.is_accelerated else 4
    assert selection.cost.frames_encoded < 360 / min_seconds_per_frame


def test_select_with_higher_effort_encodes_proportionally_more_frames(memory):
    panning_frames = [np.roll(render_scene(0, (224, 224)), 3 * step, axis=1) for step in range(60)]
    encoded_counts = [memory.select(panning_frames, effort=effort).cost.frames_encoded for effort in (0.5, 1, 2)]
    assert encoded_counts == [9, 18, 36]


def test_select_with_path_bytes_or_file_object_returns_same_result(memory, video):
    expected = memory.select(video, "a cat").to_dict()
    data = video.read_bytes()
    for source in (str(video), data, io.BytesIO(data)):
        assert memory.select(source, "a cat").to_dict() == expected


def test_select_with_frame_list_returns_its_times_and_pixels(memory):
    frames = FrameList([render_scene(seed) for seed in range(4)], seconds=[0, 0.5, 7, 9])
    selection = memory.select(frames, "a cat", 9)
    assert selection.seconds == [0, 0.5, 7, 9]
    assert np.array_equal(selection.frames[2], render_scene(2))


@pytest.mark.parametrize("query", [None, "a cat", "summarise this video"])
def test_select_with_black_intervals_skips_them(memory, tmp_path, query):
    path = write_video(tmp_path / "gaps.mp4", [(None, 20), (1, 10), (None, 10), (2, 10), (None, 20)])
    assert all(frame.std() > 20 for frame in memory.select(path, query, 8).frames)


def test_select_with_entirely_black_video_fills_budget(memory, tmp_path):
    assert len(memory.select(write_video(tmp_path / "black.mp4", [(None, 20)]), "a cat")) == 8


def test_select_with_long_query_depends_on_its_last_word(memory, video):
    cat_selection = memory.select(video, "words " * 40 + "cat", strategy="uniform")
    dog_selection = memory.select(video, "words " * 40 + "dog", strategy="uniform")
    assert cat_selection.scores != dog_selection.scores


def test_select_from_several_threads_equals_sequential_calls(encoder, video):
    memory = WorkingMemory.from_pretrained(encoder("clip"))
    queries = ["a cat", "two dogs", "a bird", "a cat"]
    with ThreadPoolExecutor(4) as executor:
        concurrent_results = list(executor.map(lambda query: memory.select(video, query).to_dict(), queries))
    assert concurrent_results == [memory.select(video, query).to_dict() for query in queries]


def test_select_with_progress_callback_reports_each_block(memory, video):
    fractions = []
    memory.select(video, progress=fractions.append)
    assert fractions == [block_count / 6 for block_count in range(7)]


@pytest.mark.parametrize(
    ("options", "error_type", "message"),
    [
        ({"start": 400}, ValueError, "lasts 360 s"),
        ({"start": 5, "end": 5}, ValueError, "leave nothing"),
        ({"query": "x" * 10_001}, ValueError, "limit of 10,000"),
        ({"query": 7}, TypeError, "string"),
        ({"start": "soon"}, ValueError, "soon"),
        ({"evidence": "smell"}, ValueError, "Choose from: auto, picture, text, speech, sound"),
        ({"video": 3}, TypeError, "not int"),
    ],
)
def test_select_with_invalid_argument_raises(memory, video, options, error_type, message):
    with pytest.raises(error_type, match=message):
        memory.select(**{"video": video} | options)


@pytest.mark.real_weights
@pytest.mark.parametrize(
    ("query", "start", "end"), [("A Cat", 38, 42), ("a rocket", 11, 20), ("something to drink", 28, 38)]
)
def test_select_with_real_weights_finds_scene(real_memory, query, start, end):
    selection = real_memory.select(SAMPLE_VIDEO, query, 1)
    assert start <= selection.seconds[0] < end
    assert selection.moments[0].start > start - 2
    assert selection.moments[0].end < end + 2


@pytest.mark.slow
@pytest.mark.parametrize(("start_method", "worker_count"), [("fork", 2), ("spawn", 1)])
def test_select_in_data_loader_workers_equals_main_process(encoder, video, start_method, worker_count):
    memory = WorkingMemory.from_pretrained(encoder("siglip"), device="cpu")
    queries = ["a cat", "a dog", "a cow"]
    memory.select(video, "a hen", end=30)
    select_query = partial(memory.select, video, progress=False)
    loader = DataLoader(
        queries,
        batch_size=None,
        num_workers=worker_count,
        collate_fn=select_query,
        multiprocessing_context=start_method,
        timeout=200,
    )
    assert [selection.seconds for selection in loader] == [select_query(query).seconds for query in queries]


def test_embed_query_until_weights_change_returns_cached_embedding(memory, video):
    embedding = memory.encoder.embed_query("a cat")
    memory.select(video, "a cat")
    assert memory.encoder.embed_query("a cat") is embedding
    for weight in memory.model.vision_encoder.text_model.parameters():
        weight.detach().neg_()
    assert not np.allclose(memory.encoder.embed_query("a cat"), embedding)
