"""`twm train` with `stage: moments`, and the scoring head in the other stages."""

import json
import shutil
from pathlib import Path

import pytest
import torch
from safetensors.torch import load_file

from twm_hf import TWMModel, WorkingMemory
from twm_hf.cli import main
from twm_hf.data import load_charades_sta
from twm_hf.scoring.head import ScoringHead

pytestmark = pytest.mark.usefixtures("unpatched_visual_evidence")


def load_head_state(directory):
    return TWMModel.from_pretrained(directory).scoring_head.state_dict()


def test_moments_stage_saves_best_checkpoint_and_card(moment_config_path, tmp_path, capsys):
    run_directory = tmp_path / "run"
    assert main(["train", moment_config_path, "loss.presence_weight=2", "--json"]) == 0

    record = json.loads(capsys.readouterr().out)
    state = json.loads((run_directory / "checkpoint-9/trainer_state.json").read_text())
    best_score = max(entry.get("eval_mean_score", 0) for entry in state["log_history"])
    assert record["stage"] == "moments"
    assert record["results"]["mean_score"] == pytest.approx(best_score, abs=0.06)
    assert record["results"]["miou"] > record["before"]["miou"]
    assert record["results"].keys() >= {"hit_rate", "r1_at_iou_50", "found_rate", "rejected_rate", "auroc"}
    assert "presence_weight 2" in record["settings"]["Loss weights"]

    card = (run_directory / "README.md").read_text()
    assert f"| {record['before']['miou']} | {record['results']['miou']} |" in card
    assert str(tmp_path.parent) not in card + (run_directory / "config.json").read_text()


def test_moments_stage_without_improvement_keeps_starting_weights(moment_config_path, encoder, tmp_path, capsys):
    assert main(["train", moment_config_path, "training.learning_rate=1e-7", "--json"]) == 0
    assert "starting weights" in json.loads(capsys.readouterr().out)["settings"]["Weights kept"]
    expected = TWMModel.from_encoders(encoder("siglip")).scoring_head.state_dict()
    torch.testing.assert_close(load_head_state(tmp_path / "run"), expected, atol=0, rtol=0)


def test_moments_stage_without_validation_manifest_splits_by_video(moment_config_path, capsys):
    assert main(["train", moment_config_path, "data.validation=null", "data.validation_share=0.5", "--json"]) == 0
    settings = json.loads(capsys.readouterr().out)["settings"]
    assert settings["Training data"].startswith("6 items from 2 ")
    assert settings["Validation data"].startswith("6 items from 2 ")


def test_moments_stage_resumed_matches_uninterrupted_run(moment_config_path, tmp_path):
    overrides = ["data.validation=null", "data.validation_share=0"]
    assert main(["train", moment_config_path, *overrides]) == 0
    expected = load_head_state(tmp_path / "run")
    shutil.rmtree(tmp_path / "run/checkpoint-9")
    assert main(["train", moment_config_path, *overrides, "--resume"]) == 0
    torch.testing.assert_close(load_head_state(tmp_path / "run"), expected, atol=1e-7, rtol=0)


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        (["model.lora={r: 2}"], "model.lora needs stage: visual"),
        (["model.freeze_encoders=false"], "has no effect with stage: moments"),
        (["loss.presence=1"], "Unknown key loss.presence"),
        (["loss.span_weight=-1"], "`span_weight` must be"),
        (["stage=visual", "loss.span_weight=2"], "loss needs stage: moments"),
        (["stage=visual", "model.lora={}", "model.freeze_encoders=false"], "Remove model.freeze_encoders"),
    ],
)
def test_train_command_with_ineffective_option_fails_before_training(moment_config_path, overrides, message, capsys):
    assert main(["train", moment_config_path, *overrides]) != 0
    assert message in capsys.readouterr().err
    assert not Path(moment_config_path).with_name("run").exists()


def select_frames(directory, video):
    return WorkingMemory.from_pretrained(directory).select(video, "aaaa", evidence="picture")


@pytest.mark.parametrize(
    "overrides", [["stage=visual"], ["stage=visual", "model.text={bert}"], ["stage=audio", "model.audio=mel"]], ids=str
)
def test_other_stage_keeps_head_and_gives_calibrated_model(config_path, encoder, video, tmp_path, overrides):
    overrides = [override.format(bert=encoder("bert")) for override in overrides]
    common_overrides = [f"model.vision={encoder('siglip')}", "model.text=null", "training.weight_decay=0.5"]
    common_overrides += ["training.num_train_epochs=1", "data.validation=null", "data.validation_share=0"]
    assert main(["train", config_path, *common_overrides, *overrides]) == 0
    torch.testing.assert_close(load_head_state(tmp_path / "run"), ScoringHead().state_dict(), atol=0, rtol=0)
    assert isinstance(select_frames(tmp_path / "run", video).found, bool)


def test_lora_with_activation_checkpointing_trains_adapters_and_then_head(moment_config_path, moment_rows, tmp_path):
    overrides = ["data.validation=null", "data.validation_share=0", "training.num_train_epochs=1"]
    lora_overrides = ["stage=visual", "model.lora={r: 2}", "training.gradient_checkpointing=true"]
    lora_overrides += ["data.frames_per_clip=1", f"output_dir={tmp_path / 'lora'}"]
    assert main(["train", moment_config_path, *overrides, *lora_overrides]) == 0
    assert main(["train", moment_config_path, *overrides, f"model.checkpoint={tmp_path / 'lora'}"]) == 0

    lora_weights = load_file(tmp_path / "lora/model.safetensors")
    final_weights = load_file(tmp_path / "run/model.safetensors")
    adapter_weights = [weight for name, weight in lora_weights.items() if "lora_B" in name]
    assert adapter_weights
    assert all(weight.any() and weight.shape[1] == 2 for weight in adapter_weights)
    changed_names = [name for name, weight in final_weights.items() if not weight.equal(lora_weights[name])]
    assert {name.partition(".")[0] for name in changed_names} == {"scoring_head"}
    confidences = [select_frames(tmp_path / name, moment_rows[0]["video"]).confidence for name in ("lora", "run")]
    assert None not in confidences
    assert confidences[0] != confidences[1]
    visual_run, _ = TWMModel.from_pretrained(tmp_path / "run").config.training_runs
    assert visual_run["settings"]["Encoders"] == "frozen, with trained adapters"


def test_moments_stage_reads_official_annotations_written_as_manifest(moment_config_path, moment_rows, tmp_path):
    annotation_path = tmp_path / "charades_sta_train.txt"
    annotation_path.write_text("a 0.0 8.0##a person sits.\nb 4.5 30.0##a person eats.\n")
    load_charades_sta(tmp_path, Path(moment_rows[0]["video"]).parent, "train").to_json(tmp_path / "train.jsonl")
    overrides = [f"data.train={tmp_path / 'train.jsonl'}", "data.validation=null", "data.absent_ratio=0"]
    assert main(["train", moment_config_path, *overrides]) == 0
    (run,) = TWMModel.from_pretrained(tmp_path / "run").config.training_runs
    assert run["settings"]["Training data"].startswith("2 items from 2 ")
