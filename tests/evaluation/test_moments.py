import json
import shutil

import pytest
import torch

from twm_hf import WorkingMemory
from twm_hf.evaluation.experiment import Arm, EvaluationDataConfig, Experiment, SelectionConfig
from twm_hf.evaluation.items import Item
from twm_hf.evaluation.moments import MomentTask
from twm_hf.evaluation.run import evaluate_experiment

from ..videos import write_video
from .helpers import CONFIG_DIRECTORY, get_metrics_by_arm, patch_selection_fields, read_prediction_rows

SPAN_METRICS = ["R1@0.5", "R1@0.7", "mIoU", "mAP"]
# For `stubbed_memory`, the query "scene n" matches seconds 4n to 4n + 4.
ROWS = [
    {"id": "first", "video": "scenes.mp4", "text": "scene 1", "spans": [[4, 8]]},
    {"id": "second", "video": "scenes.mp4", "text": "scene 7", "spans": [[28, 32]]},
    {"id": "absent", "video": "scenes.mp4", "text": "scene 40", "spans": []},
]


@pytest.fixture(scope="module")
def video(tmp_path_factory):
    return write_video(tmp_path_factory.mktemp("moments") / "scenes.mp4", [(index, 4) for index in range(10)], fps=2)


@pytest.fixture
def moment_runner(video, stubbed_memory, tmp_path, monkeypatch):
    """A function that evaluates `arms` on `rows` with `stubbed_memory`, and returns the results."""
    shutil.copy(video, tmp_path)
    monkeypatch.setattr(WorkingMemory, "from_pretrained", lambda *_arguments, **_options: stubbed_memory)

    def run_moments(arms, rows=ROWS):
        manifest = write_json_lines(tmp_path / "spans.jsonl", rows)
        data_config = EvaluationDataConfig(manifest)
        experiment = Experiment("moments", str(tmp_path / "out"), data_config, arms, SelectionConfig(num_frames=1))
        return evaluate_experiment(experiment)

    return run_moments


def write_json_lines(path, rows):
    path.write_text("".join(json.dumps(row) + "\n" for row in rows))
    return str(path)


def get_means(results, arm_name):
    return {name: metric["mean"] for name, metric in results["arms"][arm_name]["metrics"].items()}


def test_evaluate_moments_with_absent_query_reports_metrics_that_apply_to_each_arm(moment_runner, tmp_path):
    results = moment_runner({"uniform": Arm("uniform"), "auto": Arm(), "find": Arm(find=True)})
    metrics = get_metrics_by_arm(results)
    assert list(metrics["uniform"]) == [*SPAN_METRICS, "Hit rate"]
    assert list(metrics["find"]) == [*SPAN_METRICS, "Found", "Rejected"]
    assert [metrics["auto"][name]["items"] for name in ("mIoU", "Found", "Rejected")] == [2, 2, 1]
    assert [get_means(results, "auto")[name] for name in ("R1@0.5", "Hit rate", "Found", "Rejected")] == [100] * 4
    assert metrics["auto"]["Hit rate"]["gain"]["mean"] == 100
    assert "gain" not in metrics["auto"]["Found"]
    assert results["arms"]["find"]["unanswered"] == 0
    report = (tmp_path / "out/results.md").read_text()
    find_row = next(line for line in report.splitlines() if line.startswith("| find"))
    assert find_row.split(" | ")[5:8] == ["", "100.0", "100.0"]
    assert "spans" not in (tmp_path / "out/items.jsonl").read_text()


def test_evaluate_moments_predictions_equal_those_of_select_and_find(moment_runner, stubbed_memory, video, tmp_path):
    moment_runner({"auto": Arm(), "find": Arm(find=True)})
    texts = [row["text"] for row in ROWS]
    expected_moments = {
        "auto": [selection.moments for selection in stubbed_memory.select(video, texts, 1)],
        "find": stubbed_memory.find(video, texts),
    }
    for arm_name, query_moments in expected_moments.items():
        predictions = [row["prediction"] for row in read_prediction_rows(tmp_path / "out", arm_name)]
        assert predictions == [list(map(list, moments)) for moments in query_moments]


def test_evaluate_moments_without_absent_query_omits_presence_metrics(moment_runner):
    assert list(get_means(moment_runner({"auto": Arm()}, ROWS[:2]), "auto")) == [*SPAN_METRICS, "Hit rate"]


def test_evaluate_moments_with_missing_video_excludes_its_queries(moment_runner):
    results = moment_runner({"auto": Arm()}, [*ROWS, {"video": "missing.mp4", "text": "x", "spans": [[0, 1]]}])
    assert (results["items"], results["scored"]) == (4, 3)


def test_evaluate_moments_with_changed_labels_reuses_cached_predictions(moment_runner, monkeypatch):
    moment_runner({"auto": Arm()})
    monkeypatch.setattr(MomentTask, "process_batch", lambda *_: pytest.fail("The batch is not cached."))
    results = moment_runner({"auto": Arm()}, [row | {"spans": [[50, 54]]} for row in ROWS])
    assert get_means(results, "auto")["mIoU"] == 0


@pytest.mark.parametrize("changed_part", ["head", "sampling", "selection"])
def test_create_jobs_after_change_of_checkpoint_returns_new_cache_key(encoder, video, changed_part):
    memory = WorkingMemory.from_pretrained(encoder("siglip"))
    experiment = Experiment("moments", "out", EvaluationDataConfig("spans.jsonl"), {"auto": Arm()})

    def get_cache_key():
        (job,) = MomentTask(experiment, [Item("0", str(video), "x")], memory).create_jobs(Arm())
        return repr(job.key)

    original_key = get_cache_key()
    assert get_cache_key() == original_key
    config = memory.model.config
    if changed_part == "head":
        with torch.no_grad():
            next(memory.model.scoring_head.parameters()).add_(1)
    elif changed_part == "sampling":
        config.sampling = config.sampling.merge({"rerank_count": 1})
    else:
        config.selection = config.selection.merge({"effort": 2})
    assert get_cache_key() != original_key


@pytest.mark.slow
@pytest.mark.usefixtures("unpatched_visual_evidence")
def test_evaluate_moments_in_two_processes_matches_single_process(evaluate_command, launch, encoder, video, tmp_path):
    shutil.copy(video, tmp_path)
    overrides = [f"data.manifest={write_json_lines(tmp_path / 'spans.jsonl', ROWS)}", "batch_size=1"]
    expected_results = evaluate_command("moments", *overrides)
    overrides += [f"model={encoder('siglip')}", f"output_dir={tmp_path / 'distributed'}"]
    output = launch("-m", "twm_hf", "evaluate", CONFIG_DIRECTORY / "moments.yaml", *overrides, "--no-cache", "--json")
    assert get_metrics_by_arm(json.loads(output)) == get_metrics_by_arm(expected_results)


def test_evaluate_moments_with_skipped_evidence_counts_it(moment_runner, monkeypatch):
    patch_selection_fields(monkeypatch, skipped_evidence=["speech"])
    assert moment_runner({"auto": Arm()})["arms"]["auto"]["skipped_evidence"] == {"speech": 3}


def test_evaluate_moments_with_find_and_query_without_subject_counts_it_as_unanswered(moment_runner):
    results = moment_runner({"find": Arm(find=True)}, [ROWS[0], ROWS[1] | {"text": "Summarize this video"}])
    assert results["arms"]["find"]["unanswered"] == 1
    assert get_means(results, "find")["R1@0.5"] == 50


@pytest.mark.parametrize(
    ("absent_rows", "expected_rejected"), [([{"qid": "absent", "pred_relevant_windows": []}], 100), ([], 0)]
)
def test_evaluate_moments_with_external_predictions_rejects_only_by_empty_list(
    moment_runner, tmp_path, absent_rows, expected_rejected
):
    rows = [
        {"qid": "first", "pred_relevant_windows": [[4, 6, 0.9], [4, 8, 0.5]]},
        {"qid": "second", "pred_relevant_windows": [[28, 32, 0.9]]},
    ]
    path = write_json_lines(tmp_path / "external.jsonl", rows + absent_rows)
    means = get_means(moment_runner({"external": Arm(predictions=path)}), "external")
    expected_means = {"R1@0.5": 100, "R1@0.7": 50, "mIoU": 75, "mAP": 77.5, "Found": 100, "Rejected": expected_rejected}
    assert means == pytest.approx(expected_means)


@pytest.mark.parametrize("prediction", ["early", 4, [4, 8], [[8, 4]], {"start": 4}])
def test_evaluate_moments_with_invalid_external_prediction_raises_with_id(moment_runner, tmp_path, prediction):
    path = write_json_lines(tmp_path / "external.jsonl", [{"id": row["id"], "prediction": prediction} for row in ROWS])
    with pytest.raises(ValueError, match="the prediction for 'first'"):
        moment_runner({"external": Arm(predictions=path)})


def test_evaluate_moments_with_ten_videos_resamples_videos(moment_runner, tmp_path):
    def compute_interval_width(video_count):
        # Queries 0 to 49 are correct, and each video has consecutive queries.
        rows = [{"id": index, "video": f"{index * video_count // 100}.mp4", "text": "x"} for index in range(100)]
        predictions = [{"id": index, "prediction": [[0, 1 if index < 50 else 9]]} for index in range(100)]
        arms = {"external": Arm(predictions=write_json_lines(tmp_path / "external.jsonl", predictions))}
        results = moment_runner(arms, [row | {"spans": [[0, 1]]} for row in rows])
        assert bool(results["warnings"]) == (video_count < 10)
        metric = get_metrics_by_arm(results)["external"]["R1@0.5"]
        return metric["high"] - metric["low"]

    assert compute_interval_width(10) > 2 * compute_interval_width(9)


def test_evaluate_command_on_charades_with_model_per_arm_uses_each_model(
    evaluate_command, dataset_overrides, encoder, tmp_path
):
    (tmp_path / "data").mkdir()
    (tmp_path / "data/charades_sta_test.txt").write_text("a 0 1##a dog\nmissing 0 1##a cat\n")
    results = evaluate_command("moments_charades", *dataset_overrides, f"arms.other.model={encoder('clip')}")
    assert (results["items"], results["scored"]) == (2, 1)
    assert list(results["arms"]) == ["uniform", "auto", "find", "other"]
    predictions = [read_prediction_rows(tmp_path / "out", name)[0]["prediction"] for name in ("auto", "other")]
    assert predictions[0] != predictions[1]


@pytest.mark.parametrize(
    ("task", "arm", "dataset_name", "message"),
    [
        ("moments", Arm("uniform", find=True), "qvhighlights", "find=true requires"),
        ("retrieval", Arm(find=True), "cmd", "find=true requires"),
        ("moments", Arm(surest=True), "qvhighlights", "require a generative host"),
        ("moments", Arm(sound_strategy="paper"), "qvhighlights", "has no effect"),
        ("captioning", Arm(model="other"), "msrvtt", "model is for moments and retrieval"),
        ("moments", Arm(), "cmd", "Choose from: charades-sta"),
        ("retrieval", Arm(), "qvhighlights", "Choose from: msrvtt"),
    ],
)
def test_experiment_with_option_of_other_task_raises(task, arm, dataset_name, message):
    data_config = EvaluationDataConfig(name=dataset_name, annotations="data", videos="data")
    with pytest.raises(ValueError, match=message):
        Experiment(task, "out", data_config, {"arm": arm})
