"""The frame selection pipeline, and the input handling that all pipelines share."""

import numpy as np
import pytest
from transformers import pipeline

from twm_hf.data import load_manifest

from ..media.test_audio_tracks import write_bilingual_video
from ..videos import render_scene


@pytest.fixture
def select(encoder):
    return pipeline("twm-frame-selection", model=encoder("siglip"), num_frames=3)


def list_queries_and_frame_counts(selections):
    return [(selection.query, len(selection)) for selection in selections]


def test_frame_selection_with_dual_encoder_equals_memory_select(select, memory, video):
    assert select(video, "A cat").to_dict() == memory.select(video, "A cat", 3).to_dict()


def test_frame_selection_with_many_inputs_applies_options_of_each(select, video):
    items = [{"video": video, "query": "a cat", "id": 1}, {"video": str(video), "num_frames": 5}, video]
    expected = [("a cat", 3), ("a dog", 5), ("a dog", 3)]
    assert list_queries_and_frame_counts(select(items, query="a dog", batch_size=2)) == expected
    assert list_queries_and_frame_counts(select(iter(items), query="a dog")) == expected


def test_frame_selection_with_frame_list_treats_it_as_single_video(select):
    assert select([render_scene(0), render_scene(1)], query="a cat").seconds == [0, 1]


def test_frame_selection_with_indexed_video_treats_it_as_single_video(select, video):
    assert select(select.memory.open(video), "a cat").seconds == select(video, "a cat").seconds


def test_frame_selection_with_unknown_option_names_it(select, video):
    with pytest.raises(TypeError, match="num_frame'"):
        select(video, num_frame=2)


@pytest.mark.parametrize("column", ["text", "query", "question"])
def test_pipelines_with_text_column_use_it_except_for_captioning(encoder, host, select, video, tmp_path, column):
    manifest_path = tmp_path / "rows.csv"
    manifest_path.write_text(f"video,{column},start,end\n{video},a cat,1:00,1:30\n")
    expected = select(video, "a cat", start=60, end=90)
    options = {"model": encoder("siglip"), "host": host, "num_frames": 3, "max_new_tokens": 1}
    ask = pipeline("twm-question-answering", **options)
    caption = pipeline("twm-captioning", **options)
    row = {"video": video, "query": " ", column: "a cat", "start": 60, "end": 90}
    for rows in (load_manifest(manifest_path), [row]):
        (selection_result,) = select(rows)
        (answer_result,) = ask(rows, query=None)
        (caption_result,) = caption(rows)
        assert selection_result.query == answer_result["selection"].query == "a cat"
        assert selection_result.seconds == expected.seconds
        assert answer_result["selection"].seconds == expected.surest().seconds
        assert caption_result["selection"].query is None
        assert all(60 <= seconds < 90 for seconds in caption_result["seconds"])


@pytest.mark.parametrize("task", ["twm-frame-selection", "twm-question-answering", "twm-captioning"])
def test_pipelines_with_audio_track_in_call_or_row_use_that_track(encoder, host, tmp_path, task):
    has_host = task != "twm-frame-selection"
    options = {"host": host, "max_new_tokens": 1} if has_host else {}
    run_pipeline = pipeline(task, model=encoder("siglip"), num_frames=1, **options)
    row = {"video": write_bilingual_video(tmp_path / "two.mkv"), "text": "a cat"}
    results = [*run_pipeline([row, row | {"audio_track": 0}]), run_pipeline(row, audio_track="en")]
    selections = [result["selection"] if has_host else result for result in results]
    peak_seconds = [np.abs(selection.audio[0]).argmax() // selection.sample_rate for selection in selections]
    assert peak_seconds == [3, 1, 1]
