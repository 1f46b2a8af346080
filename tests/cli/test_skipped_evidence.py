"""Every command reports a kind of evidence whose model is unavailable."""

import json
from unittest.mock import Mock

import pytest

from twm_hf.encoders.sentence_matcher import SentenceMatcher

from ..search.stubs import install_speech_stubs, write_subtitles


@pytest.fixture
def unavailable_matcher(scene_video, monkeypatch):
    install_speech_stubs(monkeypatch)
    write_subtitles(scene_video, "violins", 1)
    monkeypatch.setattr(SentenceMatcher, "embed", Mock(side_effect=OSError("offline")))


@pytest.mark.usefixtures("unavailable_matcher")
@pytest.mark.parametrize("command", ["select", pytest.param("find", marks=pytest.mark.slow)])
def test_command_with_unavailable_model_reports_skipped_kind(twm, scene_video, command):
    text = twm(command, scene_video, "violins").out
    assert "inconclusive" in text
    assert "skipped speech" in text
    assert "offline" in text
    assert json.loads(twm(command, scene_video, "violins", "--json").out)["skipped_evidence"] == ["speech"]


@pytest.mark.usefixtures("unavailable_matcher")
def test_index_with_unavailable_model_reports_skipped_kind(twm, scene_video):
    assert "skipped speech" in twm("index", scene_video.parent).out
    assert "speech of 1 video(s) failed" in twm("search", scene_video.parent, "violins").err


@pytest.mark.usefixtures("unavailable_matcher")
@pytest.mark.parametrize("query", ["violins", pytest.param("3", marks=pytest.mark.slow)])
@pytest.mark.parametrize("command", ["export", "find"])
def test_export_with_unavailable_model_records_skipped_kind(twm, scene_video, tmp_path, command, query):
    twm(command, scene_video, query, "--out", tmp_path / "output")
    assert json.loads((tmp_path / "output/export.json").read_text())["skipped_evidence"] == ["speech"]


@pytest.mark.usefixtures("unavailable_matcher")
def test_export_with_earlier_skipped_kind_exports_item_again(twm, scene_video, tmp_path, monkeypatch):
    arguments = "export", scene_video, "violins", "--out", tmp_path / "output"
    assert "0 exported" in twm(*arguments).out
    install_speech_stubs(monkeypatch)
    assert "1 exported" in twm(*arguments).out
