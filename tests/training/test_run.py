"""The stages of `twm train`, and what they save."""

import json
from pathlib import Path

import pytest
import torch
import transformers
from safetensors.torch import load_file

from twm_hf import Host, TWMModel, WorkingMemory
from twm_hf.cli import main
from twm_hf.training.run import freeze_vision_encoder

from ..videos import generate_tone, write_video


def test_train_command_with_validation_saves_best_checkpoint_and_card(config_path, tmp_path, capsys):
    run_directory = tmp_path / "run"
    overrides = ["training.num_train_epochs=4", "training.bf16=true", "model.preset=cmd"]
    assert main(["train", config_path, *overrides, "--json"]) == 0

    record = json.loads(capsys.readouterr().out)
    initial_recall = record["before"]["recall_at_5"]
    final_recall = record["results"]["recall_at_5"]
    state = json.loads((run_directory / "checkpoint-12/trainer_state.json").read_text())
    best_recall = max(entry.get("eval_recall_at_5", 0) for entry in state["log_history"])
    assert final_recall == pytest.approx(best_recall, abs=0.06)
    assert final_recall > initial_recall

    card = (run_directory / "README.md").read_text()
    assert f"| recall_at_5 | {initial_recall} | {final_recall} |" in card
    assert str(tmp_path.parent) not in card + (run_directory / "config.json").read_text()
    assert WorkingMemory.from_pretrained(run_directory).model.config.preset == "cmd"

    assert main(["train", config_path]) == 1
    assert "--resume" in capsys.readouterr().err


def test_train_command_with_frozen_encoders_stores_them_only_in_final_model(config_path, tmp_path):
    run_directory = tmp_path / "run"
    assert main(["train", config_path]) == 0
    paths_with_encoders = [
        path
        for path in run_directory.rglob("model.safetensors")
        if any("_encoder." in name for name in load_file(path))
    ]
    assert paths_with_encoders == [run_directory / "model.safetensors"]
    assert list(run_directory.glob("checkpoint-*"))
    for name in ("config.json", "README.md"):
        assert str(tmp_path.parent) not in (run_directory / name).read_text()


def test_train_command_with_few_validation_clips_compares_recall_at_1(config_path, capsys):
    main(["train", config_path, "data.validation=null", "data.validation_share=0.5", "--json"])
    assert json.loads(capsys.readouterr().out)["settings"]["Checkpoint metric"] == "recall_at_1"


def test_train_command_from_checkpoint_keeps_auxiliary_models(config_path, encoder, local_hub, tmp_path):
    names = {"transcriber": "org/whisper", "speech_matcher": "org/sentences", "sound_encoder": "org/sounds"}
    WorkingMemory.from_pretrained(encoder("siglip"), **names).save_pretrained(tmp_path / "start")
    main(["train", config_path, f"model.checkpoint={tmp_path / 'start'}", "training.num_train_epochs=1"])
    auxiliary_models = TWMModel.from_pretrained(tmp_path / "run").memory.encoders.auxiliary_models
    assert {role: auxiliary_models[role] for role in names} == names


@pytest.mark.slow
def test_train_command_in_audio_stage_preserves_visual_scores(config_path, manifest, tmp_path):
    visual_directory = tmp_path / "run"
    audio_directory = tmp_path / "audio"
    overrides = ["stage=audio", f"model.checkpoint={visual_directory}", "model.audio=mel"]
    assert main(["train", config_path]) == 0
    assert main(["train", config_path, *overrides, f"output_dir={audio_directory}"]) == 0

    video = manifest.with_name("a.mp4")
    visual_selection = WorkingMemory.from_pretrained(visual_directory).select(video, "aaaa")
    audio_selection = WorkingMemory.from_pretrained(audio_directory).select(video, "aaaa")
    assert visual_selection.audio_method == "frames"
    assert audio_selection.audio_method == "engine"
    assert audio_selection.scores == visual_selection.scores
    card = (audio_directory / "README.md").read_text()
    assert "Training: visual" in card
    assert "own_sound_accuracy" in card


def test_train_command_with_packaged_host_config_trains_from_any_directory(
    encoder, host, manifest, tmp_path, monkeypatch, capsys
):
    monkeypatch.chdir(tmp_path)
    videos = [*sorted(manifest.parent.glob("*.mp4"))[:6], "absent.mp4"]
    Path("questions.csv").write_text("video,question,answer\n" + "".join(f"{video},what?,a cat\n" for video in videos))
    model_overrides = [f"model.host={host}", f"model.vision={encoder('siglip')}"]
    data_overrides = ["data.train=questions.csv", "data.validation_share=0.4"]
    assert main(["train", "configs/finetune_host.yaml", *model_overrides, *data_overrides, "--json"]) == 0

    assert all(loss > 0 for loss in json.loads(capsys.readouterr().out)["results"].values())
    assert len(json.loads(Path("runs/host/_unreadable.json").read_bytes())) == 1
    trained_model = Host.from_pretrained("runs/host", dtype="float32").model
    initial_model = Host.from_pretrained(host, dtype="float32").model
    assert not trained_model.lm_head.weight.equal(initial_model.lm_head.weight)


@pytest.mark.parametrize(
    ("stage", "rows", "has_negatives"),
    [
        ("visual", ["a.mp4,a cat,,", "a.mp4,a dog,,"], False),
        ("visual", ["a.mp4,a cat,,", "absent.mp4,a dog,,"], False),
        ("visual", ["a.mp4,a cat,0,4", "a.mp4,A  cat,4,8"], False),
        ("visual", ["a.mp4,a cat,0,4", "a.mp4,a dog,4,8"], True),
        ("audio", ["a.mp4,a cat,0,7"], False),
        ("audio", ["a.mp4,a cat,,"], True),
    ],
    ids=["single clip", "single readable clip", "single text", "two ranges", "overlapping audio", "disjoint audio"],
)
def test_train_command_refuses_only_data_without_negatives(config_path, tmp_path, capsys, stage, rows, has_negatives):
    write_video(tmp_path / "a.mp4", [(0, 5), (1, 6)], fps=1, sound=generate_tone(440, 11))
    manifest_path = tmp_path / "clips.csv"
    manifest_path.write_text("\n".join(["video,text,start,end", *rows]))
    overrides = [f"stage={stage}", "model.audio=mel", f"data.train={manifest_path}", "data.validation=null"]

    status = main(["train", config_path, *overrides, "training.num_train_epochs=1"])

    if has_negatives:
        assert status == 0
        state = json.loads((tmp_path / "run/checkpoint-1/trainer_state.json").read_text())
        assert state["log_history"][0]["loss"] > 0
    else:
        assert status == 1
        assert "has no negatives" in capsys.readouterr().err
        assert not (tmp_path / "run/model.safetensors").exists()


def list_frozen_modules(model):
    return {name.split(".")[1] for name, weight in model.named_parameters() if not weight.requires_grad}


def test_freeze_vision_encoder_without_encoder_freezes_nothing():
    config = transformers.Gemma4UnifiedConfig(text_config={"vocab_size": 32, "hidden_size": 16, "num_hidden_layers": 2})
    with torch.device("meta"):
        model = transformers.Gemma4UnifiedForConditionalGeneration(config)
    freeze_vision_encoder(model)
    assert list_frozen_modules(model) == set()


def test_freeze_vision_encoder_with_unlisted_attribute_name_freezes_encoder():
    with torch.device("meta"):
        model = transformers.GitForCausalLM(transformers.GitConfig())
    freeze_vision_encoder(model)
    assert list_frozen_modules(model) == {"image_encoder"}
