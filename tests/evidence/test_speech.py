import shutil

import numpy as np
import pytest

from twm_hf import WorkingMemory
from twm_hf.encoders.transcriber import Transcriber
from twm_hf.types import Line

from ..encoders.signals import synthesize_speech, write_wav
from ..media.cases import run_ffmpeg
from ..media.test_audio_tracks import write_bilingual_video
from ..videos import generate_tone, write_video
from .stubs import BANK, CUES, GOAL, OVEN, create_word_memory, install_word_encoder, write_subtitles

# The span of the line `BANK` in `CUES`.
BANK_SPAN = (23.5, 31.25)


@pytest.fixture
def stubbed_memory(encoder, monkeypatch):
    return create_word_memory(encoder, monkeypatch)


@pytest.fixture(scope="module")
def video_without_subtitles(tmp_path_factory):
    path = tmp_path_factory.mktemp("talk") / "talk.mp4"
    return write_video(path, [(seed, 6) for seed in range(10)], sound=generate_tone(200, 60))


@pytest.fixture
def talk_video(video_without_subtitles, tmp_path):
    """Scenes 0 to 9, of 6 seconds each, with `CUES` in a subtitle file."""
    write_subtitles(tmp_path / "talk.en.srt")
    return shutil.copy(video_without_subtitles, tmp_path / "talk.mp4")


@pytest.mark.parametrize("options", [{}, {"speech": True}, {"evidence": "speech"}, {"evidence": ["picture", "speech"]}])
def test_select_with_matching_line_returns_its_frame_and_moment(stubbed_memory, talk_video, options):
    assert stubbed_memory.select(talk_video, "interest rates", 1, evidence="picture").found is False
    selection = stubbed_memory.select(talk_video, "interest rates", 1, **options)
    assert selection.found
    assert BANK_SPAN[0] <= selection.seconds[selection.best] < BANK_SPAN[1]
    assert selection.moments[0][:2] == BANK_SPAN
    assert selection.moments[0].evidence == ("speech",)
    assert [line[:3] for line in selection.lines] == [(*BANK_SPAN, BANK)]


def test_select_with_unrelated_speech_keeps_visual_result(stubbed_memory, talk_video):
    expected = stubbed_memory.select(talk_video, "scene 4", 3, evidence="picture", speech=False)
    selection = stubbed_memory.select(talk_video, "scene 4", 3, evidence="picture", speech=True)
    assert selection.moments[0][:2] == (24, 30)
    assert selection.moments[0].evidence == ("picture",)
    assert selection.seconds == expected.seconds
    assert selection.audio_spans == expected.audio_spans
    assert selection.audio_method == "frames"
    assert selection.found is True
    assert selection.lines == []
    assert selection.confidence == pytest.approx(expected.confidence, abs=0.01)


def test_select_with_speech_evidence_only_ignores_visual_match(stubbed_memory, talk_video):
    assert stubbed_memory.select(talk_video, "scene 4", evidence="speech").found is False


def test_find_with_repeated_line_returns_each_occurrence(stubbed_memory, talk_video):
    write_subtitles(talk_video.with_suffix(".en.srt"), [(2, 6, GOAL), (20, 24, OVEN), (45, 49, GOAL)])
    moments = stubbed_memory.find(talk_video, "goalkeeper penalties", speech=True)
    assert sorted((*moment[:2], moment.evidence) for moment in moments) == [(2, 6, ("speech",)), (45, 49, ("speech",))]
    assert stubbed_memory.find(talk_video, "volcanic eruptions", speech=True) == []


def test_select_with_matching_line_returns_audio_of_whole_line(stubbed_memory, talk_video):
    selection = stubbed_memory.select(talk_video, "interest rates", speech=True, num_audio_segments=1)
    assert selection.audio_method == "speech"
    assert selection.audio_spans == [BANK_SPAN]
    assert selection.audio[0].shape == (7.75 * selection.sample_rate,)
    first_span, second_span = stubbed_memory.select(talk_video, "interest rates", speech=True).audio_spans
    assert BANK_SPAN in (first_span, second_span)
    assert first_span[1] <= second_span[0]


def test_select_with_range_after_line_returns_no_lines(stubbed_memory, talk_video):
    assert not stubbed_memory.select(talk_video, "interest rates", speech=True, start=35).lines


def test_select_with_subtitle_path_uses_that_file(stubbed_memory, talk_video, tmp_path):
    subtitle_path = write_subtitles(tmp_path / "other.vtt", [(50, 53, BANK)])
    for video in (talk_video, talk_video.read_bytes()):
        assert stubbed_memory.select(video, "interest rates", speech=subtitle_path).moments[0][:2] == (50, 53)


@pytest.mark.parametrize("strategy", ["uniform", "paper", "topk"])
def test_select_with_baseline_strategy_returns_matching_lines(stubbed_memory, talk_video, strategy):
    options = {"strategy": strategy, "speech": True, "num_audio_segments": 1}
    selection = stubbed_memory.select(talk_video, "interest rates", 2, **options)
    assert [line.text for line in selection.lines] == [BANK]
    assert selection.audio_spans == [BANK_SPAN]


def test_select_overview_with_short_transcript_returns_all_lines(stubbed_memory, talk_video):
    selection = stubbed_memory.select(talk_video, "What is this video about?", speech=True)
    assert [line[:3] for line in selection.lines] == CUES


def test_select_overview_with_long_transcript_samples_lines_evenly(stubbed_memory, talk_video):
    cues = [(start, start + 1, f"{start} {BANK * 3}") for start in range(60)]
    write_subtitles(talk_video.with_suffix(".en.srt"), cues)
    lines = stubbed_memory.select(talk_video, speech=True).lines
    assert 1500 < sum(len(line.text) for line in lines) <= 2000
    assert lines[0].start < 5
    assert lines[-1].end > 55


def test_select_with_audio_only_file_searches_its_subtitles(stubbed_memory, tmp_path):
    path = write_wav(tmp_path / "radio.wav", generate_tone(200, 60))
    write_subtitles(path.with_suffix(".srt"))
    selection = stubbed_memory.select(path, "goalkeeper penalties", speech=True, num_audio_segments=1)
    assert len(selection) == 0
    assert selection.found is True
    assert selection.moments[0][:2] == (45, 49)
    assert selection.audio_spans == [(45, 49)]
    assert stubbed_memory.select(path, "volcanic eruptions", speech=True).found is False
    assert len(stubbed_memory.select(path, speech=True).lines) == 3


def test_select_with_video_without_speech_returns_frames_and_no_lines(stubbed_memory, video):
    expected_seconds = stubbed_memory.select(video, "scene 4", 2).seconds
    assert stubbed_memory.select(video, "scene 4", 2, speech=True).seconds == expected_seconds
    selection = stubbed_memory.select(video, "scene 4", 2, evidence="speech")
    assert len(selection) == 2
    assert selection.found is False
    assert selection.lines == []


def test_select_with_audio_track_uses_transcript_of_that_track(stubbed_memory, tmp_path, monkeypatch):
    def transcribe_first_beep(_, samples):
        start = round(np.argmax(np.abs(samples) > 0.2) / 16_000)
        return [Line(start, start + 1, BANK)]

    monkeypatch.setattr(Transcriber, "transcribe_samples", transcribe_first_beep)
    path = write_bilingual_video(tmp_path / "two.mkv")
    for audio_track, expected_start in ((None, 3), ("en", 1), (1, 3)):
        selection = stubbed_memory.select(path, "interest rates", speech=True, audio_track=audio_track)
        assert selection.lines[0].start == expected_start


def test_select_with_subtitles_works_without_transcriber(encoder, talk_video, monkeypatch):
    install_word_encoder(monkeypatch)
    options = {"speech_matcher": encoder("bert"), "transcriber": "never/downloaded", "local_files_only": True}
    memory = WorkingMemory.from_pretrained(encoder("siglip"), **options)
    (speech_evidence,) = memory.plan_evidence("speech").required
    assert speech_evidence.compute_digest(talk_video)
    assert memory.select(talk_video, "interest rates", speech=True).lines


@pytest.mark.real_weights
def test_select_with_real_matcher_matches_subtitles_by_meaning(memory, talk_video):
    selection = memory.select(talk_video, "monetary policy", 2, speech=True, num_audio_segments=1)
    assert selection.lines[0].text == BANK
    assert BANK_SPAN[0] <= selection.seconds[selection.best] < BANK_SPAN[1]
    assert selection.moments[0][:2] == BANK_SPAN
    assert selection.audio_spans == [BANK_SPAN]
    assert memory.select(talk_video, "football", speech=True).lines[0].text == GOAL


@pytest.mark.real_weights
@pytest.mark.skipif(not shutil.which("espeak-ng"), reason="needs espeak-ng")
def test_select_with_real_whisper_finds_speech_in_audio_file(memory, tmp_path):
    text = "Many people think that the bank is going to ask for more money this year."
    speech_path = synthesize_speech(tmp_path / "speech.wav", text)
    run_ffmpeg("-i", speech_path, "-af adelay=50000", tmp_path / "talk.flac")
    selection = memory.select(tmp_path / "talk.flac", "wanting more funds", speech=True, num_audio_segments=1)
    assert "money" in selection.lines[0].text.lower()
    assert selection.lines[0].start > 49
    assert selection.audio_method == "speech"
    assert selection.audio_spans == [selection.lines[0][:2]]
