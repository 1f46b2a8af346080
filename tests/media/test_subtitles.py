"""Parsing subtitle files and tracks, choosing among them, and aligning them with the video."""

import shutil
import time
import unicodedata

import pytest

from twm_hf import Block, FeatureCache, IndexedVideo
from twm_hf.evidence.speech import SpeechEvidence, build_context_passages
from twm_hf.media import MediaError, Source
from twm_hf.media.subtitles import read_subtitle_file
from twm_hf.types import Line

from ..videos import generate_tone, write_video
from .cases import run_ffmpeg

SUBRIP = "1\n00:00:00,500 --> 00:00:01,500\n<i>Café</i> for\ntwo\n\n2\n00:00:02,000 --> 00:00:03,000\nIn\n1984\n"
WEBVTT = "WEBVTT\n\n00:00.500 --> 00:01.500\n<v Ann>Café for\ntwo\n\n00:02.000 --> 00:03.000 align:start\nIn\n1984\n"
ASS = r"""[Script Info]
ScriptType: v4.00+

[V4+ Styles]
Format: Name, Fontname, Fontsize, PrimaryColour
Style: Default,Arial,20,&HFFFFFF&

[Events]
Format: Layer, Start, End, Style, Name, MarginL, MarginR, MarginV, Effect, Text
Dialogue: 0,0:00:00.50,0:00:01.50,Default,,0,0,0,,{\i1}Café{\i0} for\Ntwo
Dialogue: 0,0:00:02.00,0:00:03.00,Default,,0,0,0,,In\h1984
"""
ASS_EVENT_PREFIX = "Dialogue: 1,0:00:02.00,0:00:03.00,Default,,0,0,0,,"
EXPECTED_LINES = [(0.5, 1.5, "Café for two"), (2, 3, "In 1984")]

FORMAT_VARIANTS = {
    "no indices": SUBRIP.replace("1\n0", "0").replace("2\n0", "0"),
    "no indices, digits before the next cue": "0:02,0 --> 0:03,0\nIn\n1984\n\n0:00,5 --> 0:01,5\nCafé for two",
    "no blank lines": SUBRIP.replace("\n\n", "\n"),
    "double spacing": SUBRIP.replace("\n", "\n\n"),
    "a blank line in a cue": SUBRIP.replace("for\n", "for\n\n"),
    "trailing spaces": SUBRIP.replace("\n", " \n"),
    "a title": "My film\n\n" + SUBRIP,
    "no hours": SUBRIP.replace("00:00:0", "00:0"),
    "short fields": SUBRIP.replace("00:00:0", "0:0:").replace(",500", ".5").replace(",000", ""),
    "colons before milliseconds": SUBRIP.replace(",", ":"),
    "short arrows": SUBRIP.replace(" --> ", "->"),
    "an index beside the times": SUBRIP.replace("\n00:", " 00:"),
    "text beside the times": SUBRIP.replace("000\nIn", "000 In"),
    "coordinates": SUBRIP.replace("000\nIn", "000  X1:40 X2:600 Y1:20 Y2:50\nIn"),
    "an empty cue": SUBRIP + "\n3\n00:00:03,000 --> 00:00:04,000\n\n",
    "joined files": "\ufeff" + SUBRIP.replace("\n2\n", "\n\ufeff1\n"),
    "a file twice": SUBRIP + "\n" + SUBRIP,
    "a WebVTT file twice": WEBVTT + "\n" + WEBVTT,
    "no blank line after the header": WEBVTT.replace("\n\n", "\n", 1),
    "spaces between cues": WEBVTT.replace("\n\n", "\n  \n"),
    "a blank line in a WebVTT cue": WEBVTT.replace("for\n", "for\n\n"),
    "cue names": WEBVTT.replace("\n\n", "\n\nscene one\n"),
    "blocks": WEBVTT.replace("\n\n", "\n\nNOTE\nto do\n\nSTYLE\n::cue { color: red }\n\nREGION\nid:a\n\n") + "\nNOTE x",
    "a note right above a cue": WEBVTT.replace("\n\n", "\n\nNOTE check\nthis\n"),
    "two-digit fractions": WEBVTT.replace(".500", ".50"),
    "ASS comments": ASS
    + ASS_EVENT_PREFIX.replace("Dialogue", "Comment")
    + "no\n"
    + ASS_EVENT_PREFIX
    + "{to do}\n;"
    + ASS_EVENT_PREFIX
    + "no",
    "ASS drawings": ASS.replace(",In", r",{\p1}m 0 0 l 9 9{\p0}In") + ASS_EVENT_PREFIX + r"{\an7\p1}m 0 0 l 5 5",
    "ASS layers": ASS + ASS_EVENT_PREFIX + r"{\blur3}In 1984",
    "ASS without a header": ASS[ASS.index("Dialogue") :],
    "ASS with fewer columns": ASS.replace("Name, MarginL, MarginR, MarginV, Effect, ", "").replace(",0,0,0,,", ""),
    "ASS with no-break spaces": ASS.replace(" ", "\u00a0"),
    "SSA": ASS.replace("V4+", "V4").replace("Layer", "Marked").replace(": 0,", ": Marked=0,"),
}


@pytest.fixture
def parse_subtitles(tmp_path):
    """A function that reads text or bytes as a subtitle file, and returns the (start, end, text) of each line."""

    def parse_content(content):
        path = tmp_path / "a.srt"
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return [line[:3] for line in read_subtitle_file(Source(path))]

    return parse_content


@pytest.fixture(scope="module")
def video_with_audio(tmp_path_factory):
    return write_video(tmp_path_factory.mktemp("clip") / "clip.mp4", [(0, 6)], sound=generate_tone(200, 6), aac=True)


@pytest.fixture
def silent_video(tmp_path):
    return write_video(tmp_path / "talk [1].mp4", [(0, 6)])


def format_subrip(*cues):
    """Return SubRip text for `cues`, each a (start, end, text)."""
    return "".join(f"0:{start:06.3f} --> 0:{end:06.3f}\n{text}\n\n" for start, end, text in cues)


def read_speech_lines(video_input, subtitle_path=None):
    """Return the (start, end, text) of each line that speech evidence gets from a video's subtitles."""
    video = IndexedVideo(video_input, FeatureCache(False))
    lines = SpeechEvidence(None, None, None, None, subtitle_path).read_lines(Block(video, 0, video.duration))
    return [line[:3] for line in lines]


@pytest.mark.parametrize("content", [SUBRIP, WEBVTT, ASS], ids=["srt", "vtt", "ass"])
def test_read_subtitle_file_with_any_encoding_and_line_ending_returns_same_lines(parse_subtitles, content):
    for encoding in ("utf-8", "utf-8-sig", "utf-16", "utf-16-be"):
        for line_ending in ("\n", "\r\n", "\r", "\r\r\n"):
            assert parse_subtitles(content.replace("\n", line_ending).encode(encoding)) == EXPECTED_LINES


@pytest.mark.parametrize("variant", FORMAT_VARIANTS)
def test_read_subtitle_file_with_format_variant_returns_same_lines(parse_subtitles, variant):
    assert parse_subtitles(FORMAT_VARIANTS[variant]) == EXPECTED_LINES


@pytest.mark.parametrize(
    ("cue_text", "expected_text"),
    [
        *[(text, text) for text in ("a<b and c>d", "I <3 {x, y}", "<Enter>", "42", "a --> b", "this&nothing")],
        *[(text, text) for text in ("from 10:00:00.0 to 11:00:00.0", "10:30 -> 11:00", "NOTE this", "Dialogue: hi")],
        ("&lt;i&gt; R&amp;D&nbsp;&#39;s&lrm;", "<i> R&D 's"),
        (r'{\an8}<FONT color="red">one</FONT><br>two', "one two"),
        ("<c.loud.red>one</c><00:00:01.500> <ruby>漢<rt>kan</rt></ruby>", "one 漢"),
    ],
)
def test_read_subtitle_file_with_markup_removes_only_known_tags(parse_subtitles, cue_text, expected_text):
    for header in ("", "WEBVTT\n\n"):
        content = header + format_subrip((1, 2, cue_text), (3, 4, "end"))
        assert parse_subtitles(content) == [(1, 2, expected_text), (3, 4, "end")]


def test_read_subtitle_file_with_ass_literal_brackets_preserves_text(parse_subtitles):
    assert parse_subtitles(ASS_EVENT_PREFIX + r"well, <i> \{x\} and {") == [(2, 3, "well, <i> {x} and {")]


def test_read_subtitle_file_with_non_positive_duration_uses_default_duration(parse_subtitles):
    assert parse_subtitles(format_subrip((1, 1, "a"), (5, 4, "b"))) == [(1, 2, "a"), (5, 6, "b")]


@pytest.mark.parametrize(
    ("cues", "expected_lines"),
    [
        (  # YouTube
            [
                (0, 2, " \nwe<00:00:01.000><c> bake</c>"),
                (2, 2.01, "we bake\n "),
                (2.01, 4, "we bake\nbread"),
                (4, 4.01, "bread\n "),
                (4.01, 6, "bread\nbread"),
            ],
            [(0, 2.01, "we bake"), (2.01, 4.01, "bread"), (4.01, 6, "bread")],
        ),
        (  # Roll-up
            [(0, 1, "a"), (1, 2, "a\nb"), (2, 3, "a\nb\nc"), (3, 4, "b\nc\nc"), (4, 5, "c\nc\nd")],
            [(0, 1, "a"), (1, 2, "b"), (2, 3, "c"), (3, 4, "c"), (4, 5, "d")],
        ),
        (  # Word by word
            [(0, 1, "we"), (1, 2, "we bake"), (2, 3, "we bake\ngood"), (3, 4, "we bake\ngood bread")],
            [(0, 2, "we bake"), (2, 4, "good bread")],
        ),
        (  # Animated, in two layers
            [(step / 25, (step + 1) / 25, text) for step in range(25) for text in ("Bakery", "Open")],
            [(0, 1, "Bakery"), (0, 1, "Open")],
        ),
    ],
)
def test_read_subtitle_file_with_roll_up_or_animated_cues_deduplicates_text(parse_subtitles, cues, expected_lines):
    assert parse_subtitles("WEBVTT\n\n" + format_subrip(*cues)) == expected_lines


def test_read_subtitle_file_with_repeated_speech_preserves_repetitions(parse_subtitles):
    cues = [(0, 1.02, "No."), (1, 2, "No."), (2, 3, "No.\nNever."), (5, 6, "Never."), (6, 7, "Never.")]
    assert parse_subtitles(format_subrip(*cues)) == [(start, end, text.replace("\n", " ")) for start, end, text in cues]


@pytest.mark.parametrize(
    ("data", "cause"),
    [
        (SUBRIP.encode("cp1252"), "not UTF-8"),
        (b"", "empty"),
        (b"hello there", "no subtitles"),
        (SUBRIP.replace("02,000", "0x,000").encode(), "line 7"),
        (SUBRIP.replace(" 00:00:03,000", "").encode(), "line 7"),
        (ASS.replace("0:00:02.00", "soon").encode(), "soon"),
        (ASS.replace(",0,0,0,,In", "In").encode(), "columns"),
        (SUBRIP.replace("00:00:", "01:00:").encode(), "from 3600.5 to 3603 s, outside the video"),
    ],
)
def test_read_named_subtitles_with_invalid_file_raises_with_cause(video_with_audio, tmp_path, data, cause):
    (tmp_path / "a.srt").write_bytes(data)
    with pytest.raises(MediaError, match=cause):
        read_speech_lines(video_with_audio, tmp_path / "a.srt")


@pytest.mark.parametrize(("name", "codec"), [("a.mkv", "srt"), ("a.mkv", "ass"), ("a.mp4", "mov_text")])
def test_find_subtitles_with_embedded_track_returns_lines(video_with_audio, tmp_path, name, codec):
    (tmp_path / "in.srt").write_text(SUBRIP, encoding="utf-8")
    run_ffmpeg("-i", video_with_audio, "-i", tmp_path / "in.srt", f"-an -c copy -c:s {codec}", tmp_path / name)
    assert read_speech_lines(tmp_path / name) == EXPECTED_LINES


def test_find_subtitles_with_several_sidecars_follows_preference_order(silent_video):
    matching_endings = [".srt", ".mp4.srt", ".en.SRT", ".en-US.vtt", ".en.sdh.srt", ".English.ass", ".es-419.vtt"]
    other_endings = ["0.srt", ".part2.srt", ".forced.srt", ".en.forced.srt", ".old.srt"]
    shutil.copy(silent_video, silent_video.with_suffix(".old.mp4"))
    for ending in matching_endings + other_endings:
        silent_video.with_name(silent_video.stem + ending).write_text(format_subrip((1, 2, ending)))
    for ending in matching_endings:
        assert read_speech_lines(silent_video) == [(1, 2, ending)]
        silent_video.with_name(silent_video.stem + ending).unlink()
    assert read_speech_lines(silent_video) == []


def test_find_subtitles_with_several_languages_prefers_english_then_audio_language(video_with_audio, tmp_path):
    def mux_subtitle_tracks(*tracks):
        """Write a.mkv with German audio, and a subtitle track for each (language, FFmpeg option) in `tracks`."""
        inputs = []
        options = []
        for index, (language, option) in enumerate(tracks):
            path = tmp_path / f"{index}.vtt"
            path.write_text("WEBVTT\n\n" + format_subrip((1, 2, f"{language} {index} <x")))
            inputs += ["-i", path]
            options += [f"-map {index + 1} -metadata:s:s:{index} language={language} {option}"]
        run_ffmpeg(
            "-i", video_with_audio, *inputs, "-map 0 -c copy -metadata:s:a language=deu", *options, tmp_path / "a.mkv"
        )
        return tmp_path / "a.mkv"

    arabic_track = "ara", "-disposition:s:0 default"
    video = mux_subtitle_tracks(
        arabic_track, ("eng", "-disposition:s:1 forced"), ("eng", "-metadata:s:s:2 title=Signs"), ("ger", "")
    )
    assert read_speech_lines(video)[0][2] == "ger 3 <x"
    for language in ("ar", "de"):
        video.with_suffix(f".{language}.srt").write_text(format_subrip((1, 2, language)))
    assert read_speech_lines(video)[0][2] == "de"
    assert read_speech_lines(mux_subtitle_tracks(arabic_track, ("eng", "")))[0][2] == "eng 1 <x"


def test_find_subtitles_with_empty_sidecars_reads_next_candidate(silent_video):
    silent_video.with_suffix(".srt").touch()
    silent_video.with_suffix(".vtt").write_text("WEBVTT\n\n")
    silent_video.with_suffix(".ass").mkdir()
    silent_video.with_suffix(".fr.srt").write_text(format_subrip((1, 2, "salut")))
    assert read_speech_lines(silent_video) == [(1, 2, "salut")]


@pytest.mark.parametrize(
    ("name", "options", "expected_start"),
    [
        ("late.mkv", "-map 0:v -map 1:a -c copy", 1),
        ("late.mp4", "-map 0:v -map 1:a -c copy", 1),
        ("late.ts", "-map 0:v -map 1:a -c copy -output_ts_offset 500", 1),
        ("even.ts", "-map 1 -c copy -output_ts_offset 500", 3),
        ("sound.ts", "-map 1:a -c copy -output_ts_offset 500", 3),
        ("sound.mp3", "-map 1:a", 3),
    ],
)
def test_find_subtitles_with_stream_offset_shifts_sidecar_to_video_clock(
    video_with_audio, tmp_path, name, options, expected_start
):
    path = tmp_path / name
    run_ffmpeg("-itsoffset 2 -i", video_with_audio, "-i", video_with_audio, options, path)
    path.with_suffix(".srt").write_text(format_subrip((3, 4, "hello")))
    assert read_speech_lines(path) == read_speech_lines(path.read_bytes(), path.with_suffix(".srt"))
    assert read_speech_lines(path)[0][:2] == pytest.approx((expected_start, expected_start + 1), abs=0.1)


@pytest.mark.parametrize(
    ("video_stem", "subtitle_stem"),
    [
        ("Café", unicodedata.normalize("NFD", "Café")),
        (unicodedata.normalize("NFD", "한글"), "한글.en"),
        ("STRASSE É", unicodedata.normalize("NFD", "straße é.mp4")),
    ],
)
def test_find_subtitles_with_equivalent_name_reads_sidecar(video_with_audio, tmp_path, video_stem, subtitle_stem):
    video = shutil.copy(video_with_audio, tmp_path / f"{video_stem}.mp4")
    (tmp_path / f"{subtitle_stem}.srt").write_text(SUBRIP, "utf-8")
    assert read_speech_lines(video) == EXPECTED_LINES


def test_find_subtitles_with_added_accent_ignores_sidecar(silent_video, tmp_path):
    video = shutil.copy(silent_video, tmp_path / "cafe.mp4")
    (tmp_path / "cafe\u0301.srt").write_text(SUBRIP, "utf-8")
    assert read_speech_lines(video) == []


LONG_CUES = {
    "spaces": SUBRIP + " " * 100_000 + "end",
    "dashes": SUBRIP + "-" * 100_000,
    "ruby": SUBRIP + "<rt>" * 50_000,
    "rows": SUBRIP + "row\n" * 50_000 + "\n" + format_subrip((3, 4, "end")),
    "braces": ASS + ASS_EVENT_PREFIX + "{" * 300_000,
    "karaoke": ASS + ASS_EVENT_PREFIX + r"{\i1\k10}la " * 20_000,
}


@pytest.mark.parametrize("name", LONG_CUES)
def test_read_subtitle_file_with_long_cue_takes_linear_time(parse_subtitles, name):
    start_seconds = time.process_time()
    assert parse_subtitles(LONG_CUES[name])[0] == EXPECTED_LINES[0]
    assert time.process_time() - start_seconds < 5


@pytest.mark.parametrize("get_span", [lambda index: (0, 1), lambda index: (index, 9999)])
def test_build_context_passages_with_overlapping_cues_bounds_passages(get_span):
    lines = [Line(*get_span(index), f"line {index}.") for index in range(2000)]
    passages = build_context_passages(lines)
    assert max(map(len, passages)) < 1100
    assert all(line.text in passage for line, passage in zip(lines, passages, strict=True))


def test_build_context_passages_with_oversized_cue_does_not_copy_it():
    lines = [Line(0, 1, "first"), Line(1, 2, "word " * 1000), Line(2, 3, "last")]
    assert build_context_passages(lines)[::2] == ["first", "last"]
