"""Terminal output escapes the control characters in untrusted text."""

import logging
import warnings

import pytest

from twm_hf.cli import main
from twm_hf.cli.console import escape_diagnostics
from twm_hf.cli.selection_output import format_selection
from twm_hf.types import Line

CLEAR_SCREEN = "\x1b[2J"
ESCAPED_CLEAR_SCREEN = r"\x1b[2J"


def test_format_selection_with_escape_code_in_subtitle_escapes_it(stubbed_memory, scene_video):
    selection = stubbed_memory.select(scene_video, "3", 1)
    selection.lines.append(Line(1, 2, f"{CLEAR_SCREEN}\nsecond"))
    assert rf"{ESCAPED_CLEAR_SCREEN}\nsecond" in format_selection(selection)


def test_commands_with_escape_code_in_file_name_escape_it(twm, scene_video):
    directory = scene_video.parent.rename(scene_video.parent.with_name(CLEAR_SCREEN))
    assert ESCAPED_CLEAR_SCREEN in twm("index", directory).out
    assert ESCAPED_CLEAR_SCREEN in twm("search", directory, "3").out
    assert ESCAPED_CLEAR_SCREEN in twm("export", directory / scene_video.name, "3", "--out", directory / "clips").out
    assert ESCAPED_CLEAR_SCREEN in twm("index", directory / "absent", expected_status=1).err


def test_main_with_escape_code_in_unknown_argument_escapes_it(capsys):
    with pytest.raises(SystemExit):
        main(["index", "library", CLEAR_SCREEN])
    assert ESCAPED_CLEAR_SCREEN in capsys.readouterr().err


def test_escape_diagnostics_with_escape_code_escapes_logs_and_warnings(caplog):
    with escape_diagnostics():
        logging.getLogger("twm_hf.test").warning("%s", CLEAR_SCREEN)
        warning_text = warnings.formatwarning(CLEAR_SCREEN, UserWarning, "a.py", 1)
    assert caplog.messages == [ESCAPED_CLEAR_SCREEN]
    assert ESCAPED_CLEAR_SCREEN in warning_text
