import json
from pathlib import Path

import pytest

from twm_hf.data import load_activitynet_captions, load_charades_sta, load_moment_queries, load_qvhighlights

from .official import write_json

QVHIGHLIGHTS_ROW = {"qid": 7, "query": "A dog.", "duration": 150, "vid": "a_b_60.0_210.0"}


def list_rows(dataset):
    return [(row["id"], Path(row["video"]).name, row["text"], row["spans"]) for row in dataset]


def test_load_charades_sta_with_reversed_span_omits_row_and_keeps_ids(tmp_path, caplog):
    lines = ["AB 1.5 4.0##a person sits.", "AB 9.0 3.0##reversed.", "", "CD 0.0 2.0##no video.", "AB 5 99.9##type ##1."]
    (tmp_path / "charades_sta_train.txt").write_text("\r\n".join(lines))
    (tmp_path / "AB.webm").touch()
    assert list_rows(load_charades_sta(tmp_path, tmp_path, "train")) == [
        ("AB_0", "AB.webm", "a person sits.", [[1.5, 4]]),
        ("CD_0", "CD.mp4", "no video.", [[0, 2]]),
        ("AB_2", "AB.webm", "type ##1.", [[5, 99.9]]),
    ]
    assert "Omitted 1 queries with end <= start. The first: AB_1." in caplog.text


def test_load_charades_sta_with_invalid_line_raises_with_line_number(tmp_path):
    (tmp_path / "charades_sta_test.txt").write_text("AB 1 2##x\nAB 1##y\n")
    with pytest.raises(ValueError, match=r"line 2: expected .* got 'AB 1##y'"):
        load_charades_sta(tmp_path, tmp_path)


def test_load_activitynet_captions_with_mixed_file_names_finds_videos(tmp_path):
    record = {"duration": 9.5, "timestamps": [[2, 2], [0, 9.51]], "sentences": ["Empty span.", " A man rows."]}
    write_json(tmp_path / "captions/val_2.json", dict.fromkeys(["v_-a", "v_b"], record))
    (tmp_path / "v_-a.mkv").touch()
    (tmp_path / "b.mp4").touch()
    assert list_rows(load_activitynet_captions(tmp_path, tmp_path)) == [
        ("v_-a_1", "v_-a.mkv", "A man rows.", [[0, 9.51]]),
        ("v_b_1", "b.mp4", "A man rows.", [[0, 9.51]]),
    ]


def test_load_activitynet_captions_with_unpaired_sentence_raises(tmp_path):
    write_json(tmp_path / "val_1.json", {"v_a": {"timestamps": [[0, 1]], "sentences": ["x", "y"]}})
    with pytest.raises(ValueError, match="v_a has 2 sentences and 1 timestamps"):
        load_activitynet_captions(tmp_path, tmp_path, "validation")


def test_load_qvhighlights_with_several_windows_returns_single_query(tmp_path):
    row = QVHIGHLIGHTS_ROW | {"relevant_windows": [[0, 4], [10, 16]], "relevant_clip_ids": [0, 1, 5, 6, 7]}
    (tmp_path / "highlight_val_release.jsonl").write_text(json.dumps(row) + "\n")
    (tmp_path / "a_b_60.0_210.0.mkv").touch()
    dataset = load_qvhighlights(tmp_path, tmp_path, "validation")
    assert list_rows(dataset) == [("7", "a_b_60.0_210.0.mkv", "A dog.", [[0, 4], [10, 16]])]
    assert [query.spans for query in load_moment_queries(dataset)] == [[(0, 4), (10, 16)]]


def test_load_qvhighlights_without_labels_raises(tmp_path):
    (tmp_path / "highlight_test_with_gt.jsonl").write_text(json.dumps(QVHIGHLIGHTS_ROW))
    with pytest.raises(ValueError, match='it has no "relevant_windows"'):
        load_qvhighlights(tmp_path, tmp_path)
