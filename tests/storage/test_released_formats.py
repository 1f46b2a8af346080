"""What earlier releases stored must keep opening. Add a directory for each new format; never rewrite an old one."""

import json
import shutil
import sqlite3
from contextlib import closing
from pathlib import Path

import pytest
import torch
from safetensors.torch import load_file

from twm_hf import (
    Selection,
    TWMAnswerModel,
    TWMModel,
    VideoIndex,
    WorkingMemory,
    answer_inputs,
    collate_answers,
    export,
)
from twm_hf.cli import main
from twm_hf.evaluation.report import format_report
from twm_hf.scoring.head import ScoringHead
from twm_hf.search_settings import SamplingConfig, SelectionConfig

from ..search.test_added_evidence import Brightness
from ..videos import write_video

STORED = Path(__file__).parents[1] / "stored"


@pytest.fixture
def memory():
    return WorkingMemory.from_pretrained(STORED / "checkpoint_1", dtype="float32", device="cpu")


def test_from_pretrained_with_checkpoint_1_gives_stored_scores(memory):
    expected = json.loads((STORED / "selection_1/selection.json").read_text())
    selection = memory.select(STORED / "clip.mp4", "cccc", 3, strategy="uniform", num_audio_segments=1)
    assert selection.scores == pytest.approx(expected["scores"], abs=0.01)
    assert (selection.audio_method, selection.to_dict()["audio_spans"]) == ("engine", expected["audio_spans"])
    assert [run["stage"] for run in memory.model.config.training_runs] == ["visual", "audio"]


def test_from_pretrained_with_checkpoint_2_gives_stored_scores(memory, local_hub, tmp_path):
    """It holds a projection alone, and names the encoder of format 1's sample at a commit on the Hub."""
    memory.model.vision_encoder.save_pretrained(tmp_path / "encoder")
    local_hub.repos["org/encoder"] = {}
    local_hub.repos["org/encoder@old"] = {path.name: path.read_bytes() for path in (tmp_path / "encoder").iterdir()}
    local_hub.compute_commit_hash = {"org/encoder": "0" * 40, "org/encoder@old": "1" * 40}.get
    loaded = WorkingMemory.from_pretrained(STORED / "checkpoint_2", dtype="float32", device="cpu")
    expected = json.loads((STORED / "selection_1/selection.json").read_text())
    selection = loaded.select(STORED / "clip.mp4", "cccc", 3, strategy="uniform", keep="visual")
    assert selection.scores == pytest.approx(expected["scores"], abs=0.01)
    assert (loaded.model.config.format_version, loaded.model.pairs_trained) == (2, memory.model.pairs_trained)


def test_from_pretrained_with_checkpoint_3_restores_head_settings_and_references(memory, local_hub, tmp_path):
    """It names the encoder, tokenizer and image processor of format 1's sample at a commit on the Hub."""
    for component in (memory.model.vision_encoder, memory.processor.tokenizer, memory.processor.image_processor):
        component.save_pretrained(tmp_path / "encoder")
    local_hub.add_repository("org/encoder", tmp_path / "encoder")
    local_hub.compute_commit_hash = lambda _: "1" * 40
    _, loading_info = TWMModel.from_pretrained(STORED / "checkpoint_3", output_loading_info=True)
    assert not any(loading_info.values())
    loaded = WorkingMemory.from_pretrained(STORED / "checkpoint_3")
    assert loaded.model.scoring_head.spans.get_values()["mean_weight"] == pytest.approx(0.25)
    assert loaded.model.config.sampling.dense_seconds == 120
    assert loaded.model.config.auxiliary_revisions[loaded.encoders.auxiliary_models["transcriber"]] == "2" * 40
    assert len(loaded.select(STORED / "clip.mp4", "cccc", evidence="picture").seconds) == 3


def test_from_pretrained_with_checkpoint_1_has_initial_head_and_saves_format_3(tmp_path):
    model, loading_info = TWMModel.from_pretrained(STORED / "checkpoint_1", output_loading_info=True)
    assert not any(loading_info.values())
    torch.testing.assert_close(model.scoring_head.state_dict(), ScoringHead().state_dict(), rtol=0, atol=0)
    assert (model.config.sampling, model.config.selection) == (SamplingConfig(), SelectionConfig())
    model.save_pretrained(tmp_path)
    assert json.loads((tmp_path / "config.json").read_bytes())["format_version"] == 3


@pytest.mark.parametrize("is_head_trainable", [True, False])
def test_load_state_dict_with_checkpoint_1_explains_how_to_resume(memory, caplog, is_head_trainable):
    memory.model.scoring_head.requires_grad_(is_head_trainable)
    memory.model.load_state_dict(load_file(STORED / "checkpoint_1/model.safetensors"), strict=False)
    assert ("scoring_head.requires_grad_(False)" in caplog.text) == is_head_trainable


def test_load_with_selection_1_fills_new_fields():
    selection = Selection.load(STORED / "selection_1")
    assert (selection.seconds, selection.frames.shape, selection.audio[0].shape) == (
        [2.5, 7.5, 12.5],
        (3, 64, 96, 3),
        (80_000,),
    )
    assert (selection.found, selection.confidence, selection.frame_indices, selection.moments[0].evidence) == (
        None,
        None,
        [],
        (),
    )


def test_load_with_selection_2_restores_fields():
    selection = Selection.load(STORED / "selection_2")
    assert (selection.frame_indices, selection.moments[0].evidence, selection.audio[0].shape) == (
        [4, 7],
        ("picture",),
        (32_000,),
    )


@pytest.mark.parametrize("version", [1, 2])
def test_save_with_released_selection_keeps_every_key(tmp_path, version):
    Selection.load(STORED / f"selection_{version}").save(tmp_path)
    old = json.loads((STORED / f"selection_{version}/selection.json").read_text())
    new = json.loads((tmp_path / "selection.json").read_text())
    assert (old | {"format_version": 2}).items() <= new.items()


@pytest.mark.parametrize("version", [1, 2])
def test_save_over_released_selection_replaces_its_files(memory, tmp_path, version):
    directory = shutil.copytree(STORED / f"selection_{version}", tmp_path / "selection")
    memory.select(STORED / "clip.mp4", None, 1, keep="visual").save(directory, overwrite=True)
    assert [path.name for path in directory.glob("*_0*")] == ["frame_0000.jpg"]


def test_search_with_index_1_leaves_file_unchanged(memory):
    before = (STORED / "index_1.sqlite").read_bytes()
    (match,) = VideoIndex(STORED / "index_1.sqlite", memory).search("cccc")
    assert (match.video, match.moments[0][:2], match.seconds) == (str(STORED / "clip.mp4"), (0, 15), 10)
    assert (STORED / "index_1.sqlite").read_bytes() == before


def test_search_with_index_2_uses_added_evidence(memory):
    """The index has a track of an added kind, which is used only once that kind is registered."""
    index = VideoIndex(STORED / "index_2.sqlite", memory)
    (match,) = index.search("bright")
    assert (match.video, match.moments[0].evidence) == (str(STORED / "clip.mp4"), ("picture",))
    memory.add_evidence(Brightness())
    assert index.search("bright")[0].moments[0].evidence[0] == "brightness"


@pytest.mark.parametrize("version", [1, 2])
def test_add_to_released_index_keeps_entries(memory, tmp_path, version):
    for name in (f"index_{version}.sqlite", "clip.mp4"):
        shutil.copy(STORED / name, tmp_path)
    index = VideoIndex(tmp_path / f"index_{version}.sqlite", memory)
    (before,) = index.search("cccc")
    assert index.add(write_video(tmp_path / "new.mp4", [(9, 3)])).added == 1
    assert before in index.search("cccc", found_only=False)
    assert len(index) == 2
    with closing(sqlite3.connect(index.path)) as database:
        assert database.execute("PRAGMA user_version").fetchone() == (3,)


@pytest.mark.parametrize("version", [1, 2])
def test_export_into_released_export_resumes_it(memory, tmp_path, version):
    directory = shutil.copytree(STORED / f"export_{version}", tmp_path / "export")
    (old,) = json.loads((directory / "export.json").read_text())["items"]
    item = {"video": STORED / "clip.mp4", "id": old["id"], "text": "cccc"}
    (new,) = export(memory, [item], directory, "git", use_text=True, num_frames=2)["items"]
    assert old.keys() <= new.keys()
    assert old["files"] == new["files"]
    assert json.loads((directory / "export.json").read_text())["format_version"] == 2


def test_evaluate_into_results_1_keeps_their_keys(tmp_path, capsys):
    directory = shutil.copytree(STORED / "results_1", tmp_path / "results")
    (directory / "twm_work").mkdir()
    old = json.loads((directory / "results.json").read_text())
    assert "| uniform | 100.0 (100.0, 100.0) |" in format_report(old)
    shutil.copy(STORED / "clip.mp4", tmp_path / "copy.mp4")
    (tmp_path / "clips.csv").write_text(f"video,query\n{STORED / 'clip.mp4'},cccc\ncopy.mp4,dddd\n")
    config = tmp_path / "stored.yaml"
    config.write_text(json.dumps(old["experiment"]))
    paths = f"model={STORED / 'checkpoint_1'}", f"data.manifest={tmp_path / 'clips.csv'}", f"output_dir={directory}"
    assert main(["evaluate", str(config), *paths, "--json"]) == 0
    new = json.loads(capsys.readouterr().out)
    assert old.keys() <= new.keys()
    assert old["arms"].keys() == new["arms"].keys()
    assert old["arms"]["uniform"]["metrics"]["R@1"].keys() == new["arms"]["uniform"]["metrics"]["R@1"].keys()


def test_from_pretrained_with_answer_model_1_gives_stored_logits(memory):
    inputs = answer_inputs(memory, "cccc", STORED / "clip.mp4", Selection.load(STORED / "selection_1"))
    logits = TWMAnswerModel.from_pretrained(STORED / "answer_model_1")(**collate_answers([inputs])).logits
    assert logits[0].tolist() == pytest.approx([0.5836, 0.4930], abs=0.01)
