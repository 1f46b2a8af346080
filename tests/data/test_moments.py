import json
from pathlib import Path

import numpy as np
import pytest
from datasets import Dataset, Video

from twm_hf.data import load_manifest, load_moment_queries

ROWS = [
    {"video": "a.mp4", "text": "a dog", "spans": [[1, 2], [5, 6.5]]},
    {"video": "a.mp4", "text": "a cat", "spans": []},
    {"video": "b.mp4", "text": "a dog", "start": 3, "end": 4},
]
EXPECTED_LABELS = [("a.mp4", "a dog", [(1, 2), (5, 6.5)]), ("a.mp4", "a cat", []), ("b.mp4", "a dog", [(3, 4)])]


def load_labels(data, **options):
    return [(Path(query.clip.name).name, query.text, query.spans) for query in load_moment_queries(data, **options)]


def build_dataset(rows):
    return Dataset.from_dict({name: [row.get(name) for row in rows] for name in {key for row in rows for key in row}})


@pytest.mark.parametrize("convert", [list, iter, build_dataset])
def test_load_moment_queries_with_rows_in_memory_returns_labels(convert):
    assert load_labels(convert(ROWS)) == EXPECTED_LABELS


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("rows.jsonl", "\n".join(map(json.dumps, ROWS))),
        ("rows.csv", 'video,query,spans\na.mp4,a dog,"[[1, 2], [5, 6.5]]"\na.mp4,a cat,[]\nb.mp4,a dog,"[3, 4]"'),
        ("rows.csv", "Video;Text;Spans\na.mp4;a dog;0:01-0:02|0:05-0:06.5\na.mp4;a cat;[]\nb.mp4;a dog;3-4"),
        (
            "rows.csv",
            "video,text,start,end,spans\na.mp4,a dog,1,2\na.mp4,a cat,,,[]\nb.mp4,a dog,3,4\na.mp4,a dog,5,6.5",
        ),
    ],
)
def test_load_moment_queries_with_manifest_returns_labels_and_absolute_paths(tmp_path, name, content):
    path = tmp_path / name
    path.write_text(content)
    assert load_labels(path) == EXPECTED_LABELS
    assert load_moment_queries(path)[0].clip.file == str(tmp_path / "a.mp4")


@pytest.mark.parametrize("suffix", ["json", "csv"])
def test_load_moment_queries_with_saved_dataset_returns_labels(tmp_path, suffix):
    path = tmp_path / f"rows.{suffix}"
    getattr(build_dataset(ROWS), f"to_{suffix}")(path)
    assert load_labels(path) == EXPECTED_LABELS


def test_load_moment_queries_with_row_per_span_merges_only_equal_ids(tmp_path):
    path = tmp_path / "rows.jsonl"
    path.write_text(json.dumps(ROWS[0] | {"id": 1}) + "\n" + json.dumps(ROWS[0] | {"id": 2}))
    assert load_labels(load_manifest(path)) == [EXPECTED_LABELS[0]] * 2


def test_load_moment_queries_with_arrays_tuples_and_paths_returns_labels():
    rows = [
        {"file": Path("a.mp4"), "sentence": "a dog", "spans": np.array([[1, 2], [5, 6.5]])},
        {"file": Path("a.mp4"), "sentence": "a cat", "spans": ()},
        {"file": Path("b.mp4"), "sentence": "a dog", "spans": [(np.float32(3), 4)]},
    ]
    assert load_labels(rows, video_column="file", text_column="sentence") == EXPECTED_LABELS


def test_load_moment_queries_with_list_of_texts_pairs_them_with_spans():
    rows = [{"video": "a.mp4", "text": ["x", "y"], "timestamps": [[1, 2], [3, 4]]}]
    assert load_labels(rows) == [("a.mp4", "x", [(1, 2)]), ("a.mp4", "y", [(3, 4)])]


def test_load_moment_queries_with_video_bytes_shares_clip_per_file():
    rows = [row | {"video": {"bytes": row["video"].encode(), "path": None}} for row in ROWS]
    queries = load_moment_queries(build_dataset(rows).cast_column("video", Video(decode=False)))
    assert [query.clip.file for query in queries] == [b"a.mp4", b"a.mp4", b"b.mp4"]
    assert queries[0].clip is queries[1].clip


@pytest.mark.parametrize(
    ("row", "message"),
    [
        ({"video": "a.mp4", "text": "x"}, r"row 1: it has no \"spans\".*Write \[\]"),
        ({"video": "a.mp4", "text": "x", "start": 3}, "row 1: it needs both"),
        ({"video": "a.mp4", "text": "x", "spans": [[4, 3]]}, "row 1: its end, 3 s, is not after"),
        ({"video": "a.mp4", "text": "x", "spans": [], "start": 1, "end": 2}, "row 1: .* give different times"),
        ({"video": "a.mp4", "text": " ", "spans": []}, 'row 1: it has no "text"'),
        ({"text": "x", "spans": []}, 'row 1: it has no "video"'),
        ({"video": 7, "text": "x", "spans": []}, 'row 1: it has no "video"'),
        ({"video": "a.mp4", "text": "a dog", "spans": []}, "row 1: 'a dog' is both present in and absent from"),
        ("a.mp4", "row 1: expected a dictionary"),
    ],
)
def test_load_moment_queries_with_invalid_row_raises_with_its_index(row, message):
    with pytest.raises(ValueError, match=message):
        load_moment_queries([ROWS[0], row])


def test_load_moment_queries_without_rows_raises():
    with pytest.raises(ValueError, match="has no rows"):
        load_moment_queries([])
