import shutil

import numpy as np
import pytest

from twm_hf.evaluation.experiment import Arm, EvaluationDataConfig, Experiment, SelectionConfig
from twm_hf.evaluation.items import Item
from twm_hf.evaluation.retrieval import RetrievalTask

from ..data.official import write_cmd, write_json
from ..videos import write_video
from .helpers import get_metrics_by_arm, read_prediction_rows

ARMS = {
    "uniform": Arm("uniform"),
    "sampled": Arm("uniform", sampled_frames=20),
    "paper": Arm("paper"),
    "auto": Arm("auto"),
    "index": Arm(index=True),
}
VIDEO_COUNT = 6
SCENES_PER_VIDEO = 20
# For `stubbed_memory`, query n matches one scene of video n.
QUERIES = [str(SCENES_PER_VIDEO * index + 7) for index in range(VIDEO_COUNT)]


@pytest.fixture(scope="module")
def videos(tmp_path_factory):
    """The paths of videos that have no scene in common."""
    directory = tmp_path_factory.mktemp("gallery")
    paths = []
    for index in range(VIDEO_COUNT):
        scenes = [(SCENES_PER_VIDEO * index + offset, 2) for offset in range(SCENES_PER_VIDEO)]
        paths.append(str(write_video(directory / f"{index}.mp4", scenes, fps=1)))
    return paths


def run_retrieval(memory, videos, arm):
    """Return the outcomes of `QUERIES`, with `videos` as their ground truth."""
    items = [Item(query, video, query) for query, video in zip(QUERIES, videos, strict=True)]
    selection_config = SelectionConfig(num_frames=2, preset="msr-vtt")
    experiment = Experiment("retrieval", "out", EvaluationDataConfig("manifest.csv"), {"arm": arm}, selection_config)
    task = RetrievalTask(experiment, items, memory)
    return task.finalize_outcomes("arm", arm, task.process_batch(arm, task.work_items))


@pytest.mark.parametrize("arm_name", ARMS)
def test_retrieval_task_with_shuffled_ground_truth_gives_same_scores(stubbed_memory, videos, arm_name):
    outcomes = run_retrieval(stubbed_memory, videos, ARMS[arm_name])
    shuffled_outcomes = run_retrieval(stubbed_memory, videos[::-1], ARMS[arm_name])
    for outcome, shuffled_outcome in zip(outcomes, shuffled_outcomes, strict=True):
        assert sorted(outcome["prediction"]) == videos
        assert outcome["prediction"] == pytest.approx(shuffled_outcome["prediction"])


def test_retrieval_task_with_sampled_frames_scores_best_of_them(stubbed_memory, videos):
    uniform_outcomes = run_retrieval(stubbed_memory, videos, ARMS["uniform"])
    sampled_outcomes = run_retrieval(stubbed_memory, videos, ARMS["sampled"])
    assert [outcome["frames_encoded"] for outcome in uniform_outcomes] == [2] * VIDEO_COUNT
    assert [outcome["frames_encoded"] for outcome in sampled_outcomes] == [20] * VIDEO_COUNT
    assert {outcome["rank"] for outcome in sampled_outcomes} == {1}
    assert np.mean([outcome["rank"] for outcome in uniform_outcomes]) > 1.5


@pytest.mark.slow
def test_evaluate_command_on_cmd_scores_computed_and_external_rankings(evaluate_command, dataset_overrides, tmp_path):
    def score_external_file(path):
        results = evaluate_command("table3_cmd", *dataset_overrides, f"arms.external.predictions={path}")
        return get_metrics_by_arm(results)

    write_cmd(tmp_path / "data", {"tt1": ("test", [*"abcdefgh", "absent"]), "tt2": ("train", ["i"])})
    results = evaluate_command("table3_cmd", *dataset_overrides)
    assert (results["items"], results["scored"]) == (9, 8)
    assert list(results["arms"]) == ["uniform", "paper", "auto", "index"]
    assert all(list(metrics) == ["R@1", "R@5"] for metrics in get_metrics_by_arm(results).values())

    predictions_path = tmp_path / "out/predictions/auto.jsonl"
    with pytest.raises(ValueError, match="is an input"):
        score_external_file(predictions_path)
    metrics_by_arm = score_external_file(shutil.copy(predictions_path, tmp_path))
    assert metrics_by_arm["external"] == metrics_by_arm["auto"]

    tied_scores = dict.fromkeys([*"abcdef", "absent"], 1)
    write_json(tmp_path / "tied.json", [{"id": video, "prediction": tied_scores} for video in "abcdefgh"])
    tied_metrics = score_external_file(tmp_path / "tied.json")["external"]
    assert [metric["mean"] for metric in tied_metrics.values()] == [0, 0]


def test_evaluate_with_video_unreadable_in_single_arm_drops_candidate_from_all(task_runner, tmp_path, monkeypatch):
    encode_video = RetrievalTask.encode_video

    def fail_for_auto(task, arm, path):
        is_damaged = arm.strategy == "auto" and path.endswith("c.mp4")
        return {"missing": "damaged"} if is_damaged else encode_video(task, arm, path)

    monkeypatch.setattr(RetrievalTask, "encode_video", fail_for_auto)
    results = task_runner("retrieval")
    assert len(read_prediction_rows(tmp_path / "out", "uniform")[0]["prediction"]) == 2
    assert results["unreadable"] == 1
