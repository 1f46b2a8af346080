import json

import pytest
from datasets import Dataset

from twm_hf.data import load_manifest
from twm_hf.data.clips import load_clips

ROW = {"video": "a.mp4", "text": "a cat"}


@pytest.fixture(params=["jsonl", "csv", "dataset"])
def load_rows(request, tmp_path):
    """Return a function from rows to (start, end, texts) of each clip, for each input format."""

    def load_rows(*rows):
        data = Dataset.from_list([ROW | row for row in rows])
        if request.param != "dataset":
            path = tmp_path / f"clips.{request.param}"
            if request.param == "csv":
                data.to_pandas().map(_encode_cell).to_csv(path, index=False)
            else:
                path.write_text("\n".join(map(json.dumps, data.to_list())))
            data = path
        return [(clip.start, clip.end, clip.texts) for clip in load_clips(data)]

    return load_rows


def _encode_cell(cell):
    return json.dumps(cell.tolist(), default=lambda array: array.tolist()) if hasattr(cell, "shape") else cell


@pytest.mark.parametrize(
    "times",
    [
        {"spans": [[62, 70]]},
        {"span": [62, 70]},
        {"timestamps": ["1:02", "1:10"]},
        {"relevant_windows": [[62, 70]], "duration": 150},
        {"time_reference": "01:02-01:10"},
        {"segment": "62 to 70"},
        {"moments": [{"start": 62, "end": 70}]},
        {"start_time": 62, "end_time": 70},
        {"Start (s)": 62, "End (s)": 70},
        {"startTime": "1:02", "stoptime": "1:10"},
        {"clip_start_sec": 62, "clip_end_sec": 70},
        {"start_ms": 62_000, "end_ms": 70_000},
        {"from": 62, "to": 70},
        {"start": 62, "end": 70, "start_frame": 1550, "end_frame": 1750},
        {"start": 62, "end": 70, "spans": [[62, 70]]},
    ],
    ids=str,
)
def test_load_clips_with_time_columns_uses_range(load_rows, times):
    assert load_rows(times) == [(62, 70, ["a cat"])]


@pytest.mark.parametrize("spans", [[[1, 2], [5, 6]], "1-2; 5-6", "1-2, 5-6", "(1, 2), (5, 6)"], ids=str)
def test_load_clips_with_several_ranges_gives_clip_for_each(load_rows, spans):
    assert load_rows({"spans": spans}) == [(1, 2, ["a cat"]), (5, 6, ["a cat"])]


def test_load_clips_with_parallel_lists_pairs_by_index(load_rows):
    assert load_rows({"text": ["x", "y"], "timestamps": [[1, 2], [5, 6]]}) == [(1, 2, ["x"]), (5, 6, ["y"])]


def test_load_clips_with_empty_cell_uses_whole_video(load_rows):
    assert load_rows({"spans": [[1, 2]]}, {"spans": None})[1] == (None, None, ["a cat"])


@pytest.mark.parametrize(
    "metadata",
    [
        {"duration": 12},
        {"timestamp": "2024-01-31T10:00:00"},
        {"timestamp": 1_700_000_000},
        {"segment": 3},
        {"segment_index": 3},
        {"inference_time": 0.4},
        {"from": "YouTube"},
        {"time_of_day": "night"},
    ],
    ids=str,
)
def test_load_clips_with_unrelated_column_uses_whole_video(load_rows, metadata):
    assert load_rows(metadata) == [(None, None, ["a cat"])]


@pytest.mark.parametrize(
    ("times", "message"),
    [
        ({"timestamp": 12.5}, '"timestamp"'),
        ({"timestamps": [1, 2, 3]}, '"timestamps"'),
        ({"start_frame": 25, "end_frame": 50}, '"start_frame"'),
        ({"frame_range": [25, 50]}, '"frame_range"'),
        ({"event_start": 1, "event_end": 2}, '"event_start"'),
        ({"start": 1, "duration": 2}, '"duration"'),
        ({"start_time": "12 s"}, "not a time"),
        ({"spans": []}, "empty list"),
        ({"spans": [[5, 2]]}, "not after"),
        ({"start": 1, "start_time": 2}, "different times"),
        ({"start": 1, "end": 2, "spans": [[3, 4]]}, "different times"),
        ({"text": ["x", "y", "z"], "spans": [[1, 2], [3, 4]]}, "3 texts and 2 time ranges"),
    ],
    ids=str,
)
def test_load_clips_with_ambiguous_times_raises(load_rows, times, message):
    with pytest.raises(ValueError, match=message):
        load_rows(times)


def test_load_manifest_with_spans_of_answer_raises(tmp_path):
    (tmp_path / "questions.csv").write_text("video,question,answer,spans\na.mp4,who?,a cat,1-2\n")
    with pytest.raises(ValueError, match="location of the answer"):
        load_manifest(tmp_path / "questions.csv")
