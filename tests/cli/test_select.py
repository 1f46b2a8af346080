import inspect
import json

import pytest

from twm_hf import Selection, StreamingMemory
from twm_hf.cli import main
from twm_hf.cli.select import STREAMING_MEMORY_OPTIONS, WATCH_OPTIONS
from twm_hf.search.options import SearchOptions

from ..search.stubs import install_speech_stubs


def test_select_with_json_and_out_matches_python_api(encoder, memory, video, output_directory, capsys):
    arguments = ["select", str(video), "a cat", "-k", "3", "--start", "1:00", "--model", encoder("siglip")]
    assert main([*arguments, "--json", "--out", str(output_directory)]) == 0
    result = json.loads(capsys.readouterr().out)
    assert result == memory.select(video, "a cat", 3, start=60).to_dict()
    assert result == Selection.load(output_directory).to_dict()
    assert (output_directory / "selection.png").exists()

    assert main([*arguments, "--out", str(output_directory)]) == 1
    assert "--overwrite" in capsys.readouterr().err

    assert main(arguments) == 0
    assert capsys.readouterr().out.count("frame ") == 3


@pytest.mark.parametrize(
    "command_line", ["select", "select --live --patience 0", pytest.param("ask", marks=pytest.mark.slow)]
)
def test_selection_output_with_absent_query_reports_not_found(twm, scene_video, request, command_line):
    command, *options = command_line.split()
    options += ["-k", 2]
    if command == "ask":
        options += ["--host", request.getfixturevalue("host"), "--max-new-tokens", 2]

    present_output = twm(command, scene_video, "3", *options).out
    assert "best    0:18.0 to 0:24.0" in present_output
    assert "not found" not in present_output

    absent_output = twm(command, scene_video, "500", *options).out
    assert "not found" in absent_output
    assert "best " not in absent_output
    assert absent_output.count("frame  ") == 2
    assert json.loads(twm(command, scene_video, "500", *options, "--json").out)["found"] is False


def test_select_with_stream_accepts_speech_and_rejects_subtitles(twm, scene_video, monkeypatch):
    install_speech_stubs(monkeypatch)
    arguments = "select", scene_video, "vaccines", "--live", "--patience", 0
    assert "On vaccines." in twm(*arguments, "--speech").out
    assert "--subtitles does not apply" in twm(*arguments, "--subtitles", "a.srt", expected_status=1).err


@pytest.mark.parametrize(
    ("function", "option_names"),
    [(StreamingMemory, STREAMING_MEMORY_OPTIONS), (StreamingMemory.watch, WATCH_OPTIONS)],
)
def test_stream_options_equal_search_options_in_signature(function, option_names):
    parameter_names = inspect.signature(function).parameters.keys()
    assert set(option_names) == parameter_names & inspect.signature(SearchOptions).parameters.keys()
