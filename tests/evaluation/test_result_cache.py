"""Resuming an evaluation, invalidating its cached batches, and dividing them among processes."""

import json

import pytest

from twm_hf import Host
from twm_hf.evaluation import result_cache
from twm_hf.evaluation.experiment import Arm, EvaluationDataConfig, Experiment, SelectionConfig
from twm_hf.evaluation.generation import GenerationTask
from twm_hf.evaluation.run import evaluate_experiment
from twm_hf.hosts.answers import Answer

from ..evidence.stubs import get_speech_model_options, install_word_encoder, write_subtitles
from ..videos import write_video
from .helpers import CONFIG_DIRECTORY, get_metrics_by_arm, patch_selection_fields, read_prediction_rows


@pytest.mark.slow
def test_evaluate_command_after_interruption_computes_only_new_batches(
    evaluate_command, captioning_arguments, tmp_path, monkeypatch
):
    process_batch = GenerationTask.process_batch
    calls = []

    def raise_on_fifth_call(task, arm, batch):
        if len(calls) == 4:
            calls.append("interrupted")
            raise KeyboardInterrupt
        calls.append((arm.strategy, batch[0].id))
        return process_batch(task, arm, batch)

    monkeypatch.setattr(GenerationTask, "process_batch", raise_on_fifth_call)
    with pytest.raises(ValueError):
        evaluate_command(*captioning_arguments)
    results = evaluate_command(*captioning_arguments)
    assert len(calls) == 10  # Three batches for each of three arms, and the interrupted call.
    assert len(set(calls)) == 10

    assert evaluate_command(*captioning_arguments) == results
    assert len(calls) == 10

    evaluate_command(*captioning_arguments, "arms.auto.num_frames=1")
    assert len(calls) == 13
    assert len(read_prediction_rows(tmp_path / "out", "auto")[0]["seconds"]) == 1


@pytest.mark.slow
def test_evaluate_after_change_of_subtitles_or_code_predicts_again(encoder, host, tmp_path, monkeypatch):
    host_calls = []

    def answer_with_first_line(_host, batch, *_arguments, **_options):
        host_calls.append(batch)
        return [Answer(batch[0].lines[0].text)]

    install_word_encoder(monkeypatch)
    monkeypatch.setattr(Host, "answer", answer_with_first_line)
    write_video(tmp_path / "talk.mp4", [(0, 10)])
    manifest_path = tmp_path / "questions.csv"
    manifest_path.write_text("video,question,answer\ntalk.mp4,Which interest rates?,high interest rates\n")
    experiment = Experiment(
        "questions",
        output_dir=str(tmp_path / "out"),
        data=EvaluationDataConfig(str(manifest_path)),
        arms={"auto": Arm()},
        select=SelectionConfig(num_frames=1, speech=True),
        model=encoder("siglip"),
        host=host,
    )

    def measure_accuracy_and_call_count():
        results = evaluate_experiment(experiment, **get_speech_model_options(encoder))
        return get_metrics_by_arm(results)["auto"]["Accuracy"]["mean"], len(host_calls)

    write_subtitles(tmp_path / "talk.srt", [(1, 4, "Rising interest rates")])
    assert measure_accuracy_and_call_count() == (0, 1)
    assert measure_accuracy_and_call_count() == (0, 1)
    write_subtitles(tmp_path / "talk.srt", [(1, 4, "High interest rates")])
    assert measure_accuracy_and_call_count() == (100, 2)
    monkeypatch.setattr(result_cache, "compute_code_digest", lambda: "the digest of another release")
    assert measure_accuracy_and_call_count() == (100, 3)


def test_evaluate_with_skipped_evidence_predicts_once_in_each_run(task_runner, host_selections, monkeypatch):
    patch_selection_fields(monkeypatch, skipped_evidence=["speech"])
    for _ in range(2):
        task_runner("questions", {"auto": Arm()})
    assert len(host_selections) == 2


@pytest.mark.slow
def test_evaluate_command_in_two_processes_matches_single_process(
    evaluate_command, launch, captioning_arguments, encoder, tmp_path
):
    def read_predictions(directory_name, arm_name):
        rows = read_prediction_rows(tmp_path / directory_name, arm_name)
        return [(row["id"], row.get("prediction"), row.get("seconds")) for row in rows]

    expected_results = evaluate_command(*captioning_arguments)
    config_name, *overrides = captioning_arguments
    overrides += [f"model={encoder('siglip')}", f"output_dir={tmp_path / 'distributed'}"]
    config_path = CONFIG_DIRECTORY / f"{config_name}.yaml"
    results = json.loads(launch("-m", "twm_hf", "evaluate", config_path, *overrides, "--no-cache", "--json"))

    assert get_metrics_by_arm(results) == get_metrics_by_arm(expected_results)
    assert results["scored"] == 5
    for arm_name in expected_results["arms"]:
        predictions = read_predictions("distributed", arm_name)
        assert predictions == read_predictions("out", arm_name)
        assert len(predictions) == 6
