import os

from datasets import Dataset

from twm_hf.data import load_cmd, load_manifest
from twm_hf.data.clips import load_clips
from twm_hf.evaluation.external_predictions import add_ranks, read_predictions
from twm_hf.evaluation.items import Item

from .official import write_cmd

COMPOSED = "caf\u00e9"
DECOMPOSED = "cafe\u0301"


def test_load_manifest_with_other_normalization_finds_file(tmp_path):
    (tmp_path / f"{DECOMPOSED}.mp4").touch()
    (tmp_path / "clips.csv").write_text(f"video,text\n{COMPOSED}.mp4,x\n", encoding="utf-8")
    assert os.path.exists(load_manifest(tmp_path / "clips.csv")[0]["video"])


def test_load_clips_with_other_normalization_finds_file(tmp_path):
    (tmp_path / f"{DECOMPOSED}.mp4").touch()
    (clip,) = load_clips(Dataset.from_dict({"video": [str(tmp_path / f"{COMPOSED}.mp4")], "text": ["x"]}))
    assert os.path.exists(clip.file)


def test_load_cmd_with_other_normalization_finds_file(tmp_path):
    (tmp_path / f"{DECOMPOSED}.mkv").touch()
    write_cmd(tmp_path / "data", {"tt1": ("test", [COMPOSED])})
    assert os.path.exists(load_cmd(tmp_path / "data", tmp_path)[0]["video"])


def test_read_predictions_with_other_normalization_matches_id(tmp_path):
    (tmp_path / "predictions.csv").write_text(f"id,prediction\n{COMPOSED},x\n", encoding="utf-8")
    assert read_predictions(tmp_path / "predictions.csv", [Item(DECOMPOSED, "a.mp4")]) == [{"prediction": "x"}]


def test_with_ranks_with_other_normalization_distinguishes_directories():
    items = [Item(name, f"/{name}/{DECOMPOSED}.mp4") for name in "ab"]
    ranking = {"prediction": [f"a/{COMPOSED}.mp4", f"b/{COMPOSED}.mp4"]}
    assert [outcome["rank"] for outcome in add_ranks([ranking, ranking], items, set())] == [1, 2]
