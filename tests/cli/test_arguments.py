"""Parsing and validation of the arguments that several commands share."""

import pytest

from twm_hf.cli import main

from ..unicode_names import NFC_NAME, NFD_NAME


@pytest.mark.parametrize("option", ["--start", "--end", "--evidence", "--audio-track"])
def test_find_with_blank_option_uses_default(twm, scene_video, option):
    assert twm("find", scene_video, "3", option, "") == twm("find", scene_video, "3")


def test_commands_with_other_unicode_normalization_resolve_path(twm, scene_video):
    scene_video.parent.rename(scene_video.parent.with_name(NFD_NAME))
    directory = scene_video.parent.with_name(NFC_NAME)
    assert "1 added" in twm("index", directory).out
    assert "0:18.0 to 0:24.0" in twm("find", directory / scene_video.name, "3").out


def test_find_with_unknown_text_recognizer_is_refused(encoder, scene_video, capsys):
    assert main(["find", str(scene_video), "3", "--model", encoder("siglip"), "--text-recognizer", "runic"]) == 1
    assert "text_recognizer='runic'" in capsys.readouterr().err


@pytest.mark.parametrize("name", ["empty.mp4", "text.mp4", "no_moov.mp4", "partial.mp4"])
def test_select_with_corrupt_file_prints_single_error_line(cases, capfd, name):
    assert main(["select", str(cases[name]["path"]), "a cat"]) == 1
    output = capfd.readouterr()
    assert output.out == ""
    assert output.err.count("\n") == 1
    assert name in output.err


@pytest.mark.parametrize(
    ("arguments", "expected_message"),
    [
        (["find", "a.mp4"], "twm find: error: a QUERY or --image is required"),
        (["search", "library"], "twm search: error: a QUERY or --image is required"),
        (["mcp", "--call-timeout", "-1"], "must be at least 0, got -1"),
        (["mcp", "--call-timeout", "soon"], "must be an integer, got 'soon'"),
    ],
)
def test_main_with_usage_error_exits_with_status_2(capsys, arguments, expected_message):
    with pytest.raises(SystemExit) as exit_info:
        main(arguments)
    assert exit_info.value.code == 2
    assert expected_message in capsys.readouterr().err
