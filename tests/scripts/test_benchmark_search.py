import json

import numpy as np
import pytest
from benchmark_search import format_report, measure_arms
from embedding_store import load_memory
from labelled import read_labels
from search_arms import BASELINE, VideoArms, select_spaced_top_k

from twm_hf.evaluation.intervals import compute_mean_interval

from ..videos import render_scene, write_video

SEARCH_OPTIONS = {"num_frames": 1, "effort": 1, "evidence": ["auto"]}


@pytest.fixture(scope="module")
def labels(tmp_path_factory):
    """Three labels in a video of twelve five-second scenes. Each query is the number of its scene."""
    directory = tmp_path_factory.mktemp("haystack")
    write_video(directory / "haystack.mp4", [(seed, 5) for seed in range(12)])
    rows = [{"query": str(seed), "start": 5 * seed, "end": 5 * seed + 5} for seed in (1, 6, 10)]
    (directory / "haystack.jsonl").write_text("\n".join(map(json.dumps, rows)))
    return read_labels(directory / "haystack.jsonl")


def test_measure_arms_by_default_scores_every_arm_against_the_spans(stubbed_memory, labels):
    records = measure_arms(stubbed_memory, labels, **SEARCH_OPTIONS)

    hits = {name: [record.get("hit") for record in arm_records] for name, arm_records in records.items()}
    assert hits.pop("uniform") == [0, 100, 0]
    assert hits.pop("the whole video") == [None] * 3
    assert len(hits) == 7
    assert hits == dict.fromkeys(hits, [100] * 3)
    assert records[BASELINE][0]["scanned"] == 60
    assert records["auto"][0]["scanned"] == 12
    assert records["spaced top-k at auto's cost"][0]["scanned"] == 12
    assert records["the whole video"][0]["iou"] == pytest.approx(100 / 12)
    assert records["auto"][0]["r1"] == 100
    assert "| uniform | 33.3 (0.0, 100.0) | -66.7 (-100.0, +0.0) |" in format_report(records, include_times=True)


@pytest.mark.parametrize("strategy", ["auto", "paper"])
def test_package_arm_with_text_query_matches_select(stubbed_memory, labels, strategy):
    label = labels[1]
    arm = VideoArms(stubbed_memory, label.video, num_frames=3, effort=1, evidence=["auto"]).by_name[strategy]

    result = arm(label.query)

    selection = stubbed_memory.select(label.video, label.query, 3, strategy=strategy, progress=False)
    assert sorted(result.seconds) == selection.seconds
    assert result.moment == selection.moments[0][:2]


def test_load_memory_with_filled_store_encodes_no_frame_and_gives_same_report(encoder, labels, tmp_path, monkeypatch):
    def run_benchmark():
        memory = load_memory(encoder("siglip"), store_directory=tmp_path / "store", cache_dir=False)
        memory.encoder.encode_frames([render_scene(0)])
        return format_report(measure_arms(memory, labels, **SEARCH_OPTIONS), include_times=False)

    def fail_encoding(*_args, **_kwargs):
        pytest.fail("The vision encoder ran although every frame is stored.")

    first_report = run_benchmark()
    monkeypatch.setattr("twm_hf.runtime.fast_vision.FastVision.__call__", fail_encoding)

    assert run_benchmark() == first_report


def test_select_spaced_top_k_with_too_few_distant_frames_fills_budget_with_best_remaining():
    seconds = np.arange(6.0)
    scores = np.array([5, 6, 4, 1, 3, 2])

    assert select_spaced_top_k(seconds, scores, count=3, gap_seconds=3) == [1, 4, 0]


def test_compute_mean_interval_with_groups_resamples_whole_groups():
    values = [0, 1] * 200

    assert compute_mean_interval(values) == pytest.approx((0.5, 0.451, 0.549), abs=0.006)
    assert compute_mean_interval(values, ["a", "b"] * 200) == (0.5, 0, 1)
