import json

import numpy as np
import pytest

from twm_hf import FrameList, Selection, StreamingMemory, VideoIndex, openai_messages
from twm_hf.cli import main
from twm_hf.demo.view import ResultPanel, render_results_html
from twm_hf.media.writing import write_slideshow

from ..encoders.slides import RUSSIAN_TEXT, render_multilingual_slide, render_slide
from .stubs import create_word_memory, install_word_encoder

# The first two differ only in a number, and the last has no text.
SLIDE_LINES = [
    ("Results", "Test errors: 1,982"),
    ("Results", "Test errors: 4,217"),
    ("Volcanic islands", "Basalt cools"),
    (),
]


@pytest.fixture
def stubbed_memory(encoder, monkeypatch):
    return create_word_memory(encoder, monkeypatch)


@pytest.fixture(scope="module")
def lecture_video(tmp_path_factory):
    """Six seconds for each of `SLIDE_LINES`."""
    path = tmp_path_factory.mktemp("lecture") / "lecture.mp4"
    frames = [render_slide(*lines) for lines in SLIDE_LINES for _ in range(6)]
    write_slideshow(np.array(frames), path)
    return path


def test_select_with_number_in_query_finds_on_screen_text_by_default(stubbed_memory, lecture_video, tmp_path):
    selection = stubbed_memory.select(lecture_video, "where is 4217 shown", 1)
    assert selection.found is True
    assert selection.moments[0][:2] == (6, 12)
    assert selection.moments[0].evidence == ("text",)
    assert 6 <= selection.seconds[0] < 12
    assert [line[:3] for line in selection.written] == [(6, 12, "Results / Test errors: 4,217")]
    prompt = openai_messages(selection)[0]["content"][-1]["text"]
    assert "On screen at 6.0 s: Results / Test errors: 4,217\n" in prompt
    selection.save(tmp_path / "selection")
    assert Selection.load(tmp_path / "selection").written == selection.written
    assert stubbed_memory.find(lecture_video, "where is 4,218 shown") == []


def test_render_results_html_with_markup_on_screen_escapes_it(stubbed_memory):
    selection = stubbed_memory.select([render_slide("<b> 4,217")], "4,217")
    assert "</small> &lt;b&gt; 4,217" in render_results_html([ResultPanel("", selection)], "")


def test_search_with_same_text_in_adjacent_shots_returns_one_line_and_moment(stubbed_memory):
    text_frames = [render_slide("Basalt", scene_seed=second // 2) for second in range(6)]
    video = FrameList(text_frames + [render_slide()] * 6, fps=1)
    selection = stubbed_memory.select(video, '"basalt"', evidence="text")
    assert [line[:3] for line in selection.written] == [(0, 6, "Basalt")]
    assert [moment[:2] for moment in stubbed_memory.find(video, '"basalt"', evidence="text")] == [(0, 6)]


def test_streaming_memory_with_text_query_runs_ocr(stubbed_memory, lecture_video):
    stream = StreamingMemory(stubbed_memory, "where is 4,217 shown", 1)
    stream.watch(lecture_video, patience=0)
    selection = stream.selection()
    assert selection.found
    assert 6 <= selection.seconds[0] < 12
    assert "4,217" in selection.written[0].text


def test_index_search_with_text_query_warns_until_text_is_indexed(stubbed_memory, lecture_video, tmp_path, caplog):
    index = VideoIndex(tmp_path / "index", stubbed_memory)
    index.add(lecture_video)
    index.search("where is 4,217 shown")
    assert "holds no text" in caplog.text

    index.add(lecture_video, evidence="text")
    (match,) = index.search("where is 4,217 shown")
    assert match.moments[0][:2] == (6, 12)
    assert match.moments[0].evidence == ("text",)


def test_select_command_with_text_match_prints_recognized_lines(encoder, lecture_video, monkeypatch, capsys):
    install_word_encoder(monkeypatch)
    command = ["select", str(lecture_video), "1,982", "--model", encoder("siglip")]
    assert main(command) == 0
    assert "read    0:00.0 to 0:06.0  Results / Test errors: 1,982" in capsys.readouterr().out
    assert main([*command, "--json", "--evidence", "picture"]) == 0
    assert json.loads(capsys.readouterr().out)["written"] == []


def test_select_with_unsupported_query_script_makes_no_presence_prediction(stubbed_memory):
    selection = stubbed_memory.select([render_multilingual_slide(RUSSIAN_TEXT)], f'"{RUSSIAN_TEXT}"', evidence="text")
    assert selection.found is None
    assert selection.written == []
    assert "text_recognizer='default' cannot read" in selection.warnings[0]


def test_select_with_unrecognized_line_quotes_other_lines_and_warns(stubbed_memory):
    selection = stubbed_memory.select([render_multilingual_slide(RUSSIAN_TEXT, "Basalt")], '"basalt"', evidence="text")
    assert selection.found
    assert [line.text for line in selection.written] == ["Basalt"]
    assert "not recognized in 1 shot" in selection.warnings[0]


def test_select_with_recognized_text_has_no_warnings(stubbed_memory):
    assert stubbed_memory.select([render_multilingual_slide("Basalt")], '"granite"', evidence="text").warnings == []
