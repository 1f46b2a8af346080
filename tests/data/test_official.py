from pathlib import Path

import pytest

from twm_hf.data import load_cmd, load_manifest, load_msrvtt, load_msrvtt_1ka, load_music_avqa, load_music_avqa_v2

from .official import build_avqa_question, write_cmd, write_json, write_msrvtt


def list_video_stems(data):
    return [Path(video).stem for video in data["video"]]


def test_load_msrvtt_with_split_returns_its_captions(tmp_path):
    write_msrvtt(tmp_path, {"v0": "train", "v1": "validate", "v2": "test", "v3": "test"})
    (tmp_path / "MSRVTT_train.9k.csv").write_text("video_id\nv0\nv2\n")
    (tmp_path / "MSRVTT_JSFUSION_test.csv").write_text("key,vid_key,video_id,sentence\nret0,msr3,v3,a query\n")
    assert list(load_msrvtt(tmp_path, tmp_path, "validation")["text"]) == ["v1 x", "v1 y"]
    assert len(load_msrvtt(tmp_path, tmp_path, "all")) == 8
    assert sorted(list_video_stems(load_msrvtt_1ka(tmp_path, tmp_path, "train"))) == ["v0", "v0", "v2", "v2"]
    assert list(load_msrvtt_1ka(tmp_path, tmp_path)["text"]) == ["a query"]
    with pytest.raises(ValueError, match="Choose from: train"):
        load_msrvtt(tmp_path, tmp_path, "dev")


def test_load_music_avqa_v2_fills_placeholders_in_order(tmp_path):
    text = "Is the <Object> on the <LR> louder than the <Object> on the <LR>?"
    question_with_lists = build_avqa_question("b", "no") | {
        "templ_values": ["erhu", "right"],
        "type": ["Audio", "Counting"],
    }
    questions = [
        build_avqa_question("a", "yes", text, ["acoustic_guitar", "left", "tuba", "right"]),
        question_with_lists,
    ]
    write_json(
        tmp_path / "balance_full_set/test_balance.json", [*questions, question_with_lists | {"question_deleted": 1}]
    )
    data = load_music_avqa_v2(tmp_path, tmp_path)
    assert list(data["text"]) == [
        "Is the acoustic guitar on the left louder than the tuba on the right?",
        "Is the erhu on the right?",
    ]
    assert list(data["answer"]) == ["yes", "no"]
    assert list(data["type"]) == ["Visual/Location", "Audio/Counting"]
    data.to_json(tmp_path / "manifest.jsonl")
    assert load_manifest(tmp_path / "manifest.jsonl").to_list() == data.to_list()


def test_load_music_avqa_v2_with_validation_split_raises(tmp_path):
    with pytest.raises(ValueError, match=r"Choose from: train, test, train-bias, test-bias\."):
        load_music_avqa_v2(tmp_path, tmp_path, "validation")


def test_load_music_avqa_prefers_corrected_file_and_names_invalid_file(tmp_path):
    write_json(tmp_path / "json/avqa-test.json", [build_avqa_question("a", "old")])
    write_json(tmp_path / "json_update/avqa-test.json", [build_avqa_question("a", "new")])
    write_json(tmp_path / "json_update/avqa-val.json", [build_avqa_question("a", "yes", values=["tuba"])])
    assert list(load_music_avqa(tmp_path, tmp_path)["answer"]) == ["new"]
    with pytest.raises(ValueError, match=r"avqa-val.json .* do not fit"):
        load_music_avqa(tmp_path, tmp_path, "validation")
    with pytest.raises(FileNotFoundError, match=r"avqa-train\.json"):
        load_music_avqa(tmp_path, tmp_path, "train")


def test_load_cmd_splits_by_movie_and_retains_rows_of_missing_videos(tmp_path):
    write_cmd(tmp_path / "metadata", {"tt1": ("train", ["a"]), "tt2": ("test", ["-b", "c"]), "tt3": ("test", [])})
    (tmp_path / "videos/2019").mkdir(parents=True)
    (tmp_path / "videos/2019/-b.mkv").touch()
    data = load_cmd(tmp_path, tmp_path / "videos")
    assert list(data["video"]) == [str(tmp_path / "videos/2019/-b.mkv"), str(tmp_path / "videos/c.mp4")]
    assert data[1]["text"] == 'Léa says "c", twice.'
