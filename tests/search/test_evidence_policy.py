"""Which recognition models `evidence="auto"` runs, in a file, a stream and an index."""

from unittest.mock import Mock

import pytest

from twm_hf import Selection, StreamingMemory, Track, VideoIndex
from twm_hf.cli import main
from twm_hf.encoders.ocr_engine import OcrEngine
from twm_hf.encoders.transcriber import Transcriber
from twm_hf.evidence.audio import AudioEvidence
from twm_hf.evidence.visual import VisualEvidence
from twm_hf.indexing import scanner
from twm_hf.indexing.index_store import IndexStore
from twm_hf.types import Line

from ..evidence.stubs import BANK, CUES, create_word_memory, write_subtitles
from ..videos import generate_tone, write_video

# The time range of the cue `BANK`, which is about interest rates.
BANK_SPAN = (23.5, 31.25)


@pytest.fixture
def invoked_kinds(monkeypatch):
    """The names of the kinds whose models have run. The transcript is `CUES`, and every shot's text is "Agenda"."""
    kind_names = set()

    def transcribe(*_):
        kind_names.add("speech")
        return [Line(*cue) for cue in CUES]

    def read_text(_, frames):
        kind_names.add("text")
        return [["Agenda"] for _ in frames]

    def build_audio_track(*_):
        kind_names.add("sound")
        return Track([])

    monkeypatch.setattr(Transcriber, "transcribe", transcribe)
    monkeypatch.setattr(Transcriber, "transcribe_span", transcribe)
    monkeypatch.setattr(OcrEngine, "read", read_text)
    monkeypatch.setattr(AudioEvidence, "track", build_audio_track)
    return kind_names


@pytest.fixture
def word_memory(encoder, monkeypatch):
    return create_word_memory(encoder, monkeypatch)


@pytest.fixture
def film(tmp_path):
    """Ten scenes of six seconds, with audio."""
    return write_video(tmp_path / "film.mp4", [(seed, 6) for seed in range(10)], sound=generate_tone(200, 60))


@pytest.fixture
def slide_video(film, monkeypatch):
    """`film`, classified as a presentation."""
    monkeypatch.setattr(VisualEvidence, "is_mostly_slides", lambda *_: True)
    return film


def list_line_texts(selection):
    return [line.text for line in selection.lines]


@pytest.mark.parametrize(
    ("query", "expected_kinds"),
    [
        ("scene 4", set()),
        ("scene 4 is noisy with a siren", {"sound"}),
        ("when does she talk about interest rates", {"speech"}),
        pytest.param("when does she talk about volcanoes", {"speech"}, marks=pytest.mark.slow),
        ("where is 4,217 shown", {"text"}),
        ("interest rates", {"speech"}),
        ("a giraffe", {"speech", "sound"}),
        ("a man opens the door", set()),
        pytest.param(None, set(), marks=pytest.mark.slow),
        ("summarise this video", set()),
    ],
)
def test_select_in_film_runs_only_models_that_query_needs(word_memory, film, invoked_kinds, query, expected_kinds):
    word_memory.select(film, query)
    assert invoked_kinds == expected_kinds


@pytest.mark.parametrize(
    ("query", "expected_kinds"),
    [
        ("agenda", {"text"}),
        ("interest rates", {"text", "speech"}),
        ("people pay interest rates", {"text", "speech"}),
        ("summarise this video", {"speech"}),
        (None, set()),
    ],
)
def test_select_in_slides_runs_ocr_before_speech(word_memory, slide_video, invoked_kinds, query, expected_kinds):
    selection = word_memory.select(slide_video, query)
    assert invoked_kinds == expected_kinds
    assert selection.found is not False


def test_select_with_picture_evidence_or_uniform_strategy_runs_no_other_model(word_memory, film, invoked_kinds):
    assert word_memory.select(film, "when does she talk about interest rates", evidence="picture").lines == []
    word_memory.select(film, "where is 4,217 shown", strategy="uniform")
    assert invoked_kinds == set()


def test_find_in_video_without_audio_runs_no_audio_model(word_memory, video, invoked_kinds, caplog):
    assert word_memory.find(video, "when does she talk about a siren") == []
    assert word_memory.find(video, "a siren") == []
    assert invoked_kinds == set()
    assert not caplog.records


def test_select_with_subtitles_uses_them_without_transcribing(word_memory, film, invoked_kinds, caplog):
    write_subtitles(film.with_suffix(".srt"))
    selection = word_memory.select(film, "When does she talk about interest rates?", 1)
    assert selection.found is True
    assert selection.moments[0][:2] == BANK_SPAN
    assert list_line_texts(selection) == [BANK]
    assert len(word_memory.select(film, "What does she say?").lines) == 3
    assert len(word_memory.select(film).lines) == 3
    assert invoked_kinds == set()
    assert not caplog.records


def test_select_with_unrequested_speech_match_ranks_visual_match_first(word_memory, film):
    write_subtitles(film.with_suffix(".srt"), [(50, 55, "Remember scene 4")])
    assert word_memory.select(film, "remember scene 4").moments[0].evidence == ("picture",)
    assert word_memory.select(film, "remember scene 4", speech=True).moments[0].evidence[0] == "speech"


def test_select_with_question_about_speech_during_scene_returns_its_lines(word_memory, film):
    write_subtitles(film.with_suffix(".srt"))
    selection = word_memory.select(film, "What does he say during scene 4?")
    assert selection.moments[0][:2] == (24, 30)
    assert list_line_texts(selection) == [BANK]


@pytest.mark.usefixtures("invoked_kinds")
def test_select_after_another_query_ran_ocr_gives_same_result(word_memory, film):
    expected = word_memory.select(film, "agenda")
    assert expected.found is False
    assert word_memory.select(film, "agenda", evidence="text").found
    assert word_memory.select(film, "agenda").to_dict() == expected.to_dict()


@pytest.mark.parametrize("query", ["when does she talk about interest rates", "a giraffe"])
def test_search_when_transcriber_fails_to_load_reports_skipped_evidence(
    word_memory, film, monkeypatch, tmp_path, query
):
    monkeypatch.setattr(Transcriber, "transcribe", Mock(side_effect=OSError("no connection")))
    selection = word_memory.select(film, query)
    assert (selection.found, selection.confidence) == (None, None)
    selection.save(tmp_path / "saved")
    for result in (selection, Selection.load(tmp_path / "saved"), word_memory.find(film, query)):
        assert result.found is None
        assert result.skipped_evidence == ["speech"]
        assert "no connection" in result.warnings[0]


@pytest.mark.usefixtures("invoked_kinds")
def test_find_with_additional_kind_reuses_cached_shots(word_memory, film, monkeypatch):
    word_memory.select(film, "scene 4")
    monkeypatch.setattr(scanner, "find_shots", Mock(side_effect=AssertionError))
    assert word_memory.find(film, "agenda", evidence="text")[0][:2] == (0, 60)


def test_select_with_invalid_subtitles_raises_only_if_speech_is_required(word_memory, film):
    film.with_suffix(".srt").write_bytes("1\n00:00:01,000 --> 00:00:02,000\nCafé\n".encode("cp1252"))
    selection = word_memory.select(film, "scene 4")
    assert selection.found
    assert selection.skipped_evidence == ["speech"]
    assert "save it as UTF-8" in selection.warnings[0]
    with pytest.raises(ValueError, match="UTF-8"):
        word_memory.select(film, "scene 4", speech=True)


def test_stream_with_auto_evidence_runs_only_models_that_standing_queries_request(word_memory, film, invoked_kinds):
    StreamingMemory(word_memory, "a giraffe").watch(film, patience=0)
    stream = StreamingMemory(word_memory, ["scene 4", "when does she mention interest rates"])
    stream.watch(film, patience=0)
    assert stream.selection("when does she mention interest rates").moments[0][:2] == BANK_SPAN
    assert stream.selection("scene 4").moments[0].evidence == ("picture",)
    assert invoked_kinds == {"speech"}


def test_index_add_with_slides_runs_ocr_and_transcription(word_memory, slide_video, invoked_kinds, tmp_path):
    index = VideoIndex(tmp_path / "index", word_memory)
    assert index.add(slide_video).added == 1
    assert index.add(slide_video).unchanged == 1
    assert invoked_kinds == {"text", "speech"}
    assert index.search("when does she talk about interest rates")[0].moments[0][:2] == BANK_SPAN
    assert index.search("agenda")[0].moments[0].evidence == ("text",)


def test_index_add_with_new_subtitle_file_indexes_it(word_memory, film, invoked_kinds, tmp_path):
    index = VideoIndex(tmp_path / "index", word_memory)
    index.add(film)
    assert index.search("interest rates") == []
    write_subtitles(film.with_suffix(".srt"))
    assert index.add(film).added == 1
    assert index.add(film).unchanged == 1
    assert index.search("interest rates")[0].moments[0].evidence == ("speech",)
    assert invoked_kinds == set()


def test_index_command_without_effort_keeps_effort_of_entry(encoder, film, capsys):
    def run_index_command(*options):
        """Return whether the video was indexed again, and its number of shots."""
        assert main(["index", str(film.parent), "--model", encoder("siglip"), *options]) == 0
        store = IndexStore(film.parent / "twm_index.sqlite")
        _, newest_id = store.get_revision()
        ((_, entry),) = store.load_entries([newest_id])
        return "1 added" in capsys.readouterr().out, len(entry.tracks["picture"])

    _, default_shot_count = run_index_command()
    is_reindexed, low_effort_shot_count = run_index_command("--effort", "0.01")
    assert is_reindexed
    assert low_effort_shot_count < default_shot_count
    assert run_index_command() == (False, low_effort_shot_count)
    assert run_index_command("--effort", "1") == (True, default_shot_count)
    assert main(["index", str(film.parent), "--effort", "0"]) == 1


@pytest.mark.parametrize(
    ("query", "is_found"),
    [
        ("how the engine of scene 4 works", False),
        ("the slide about scene 4", False),
        ("what does she say about scene 4", False),
        ("a diagram of scene 4", True),
        ("scene 4", True),
    ],
)
@pytest.mark.usefixtures("invoked_kinds")
def test_select_on_slides_finds_only_appearance_by_frames_alone(word_memory, slide_video, query, is_found):
    assert word_memory.select(slide_video, query, evidence="picture").found is True
    assert word_memory.select(slide_video, query).found is is_found


@pytest.mark.parametrize(("query", "searches_sound"), [("a merger", False), ("music", True)])
def test_select_with_continuous_speech_searches_sound_only_for_sound(
    word_memory, film, invoked_kinds, query, searches_sound
):
    write_subtitles(film.with_suffix(".srt"), [(0, 50, BANK)])
    assert word_memory.select(film, query).found is False
    assert ("sound" in invoked_kinds) is searches_sound


@pytest.mark.usefixtures("invoked_kinds")
def test_select_with_named_subtitle_file_gives_same_confidence_as_with_sidecar(word_memory, film):
    subtitle_path = write_subtitles(film.with_suffix(".srt"))
    expected = word_memory.select(film, "central bank").confidence
    assert word_memory.select(film, "central bank", speech=subtitle_path).confidence == pytest.approx(expected)
