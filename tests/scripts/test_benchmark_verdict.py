import json

import pytest
from benchmark_verdict import measure_presence
from labelled import read_labels

from ..videos import write_video


@pytest.mark.parametrize(("absent_from", "expected_absent_count"), [("set", 4), ("video", 6)])
def test_measure_presence_with_absent_from_asks_queries_of_other_sets_or_videos(
    stubbed_memory, tmp_path, absent_from, expected_absent_count
):
    rows = []
    for seed, set_name in enumerate(["first", "first", "second"]):
        write_video(tmp_path / f"{seed}.mp4", [(seed, 3)])
        rows.append({"video": f"{seed}.mp4", "set": set_name, "query": f"scene {seed}", "start": 0, "end": 3})
    label_path = tmp_path / "spans.jsonl"
    label_path.write_text("\n".join(map(json.dumps, rows)))

    records = measure_presence(stubbed_memory, read_labels(label_path), [], ["picture"], absent_from)
    assert [record["found"] for record in records if "found" in record] == [100] * 3
    assert [record["refused"] for record in records if "refused" in record] == [100] * expected_absent_count
