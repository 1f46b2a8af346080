"""Choosing a video's subtitles among its sidecar files and embedded tracks, and shifting them to the video's clock."""

import json
import os
import re
import unicodedata
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import NamedTuple

import av
import langcodes
from av.container import InputContainer
from av.stream import Disposition

from ..storage.file_discovery import resolve_unicode_path
from ..types import Line
from .audio import choose_default_audio_stream
from .cue_merging import merge_cues
from .cues import Cue, extract_ass_rows, extract_subrip_rows, parse_cues
from .source import Source

_SUBTITLE_SUFFIXES = (".srt", ".vtt", ".ass", ".ssa")
_TEXT_CODECS = ("srt", "subrip", "webvtt", "ass", "ssa", "mov_text", "text")
_FLAGS = r"(?:\.(?:sdh|cc|default|auto))*"
# What may follow the video's name in a sidecar's name: a language with flags on either side, as in ".en-US.sdh".
_SIDECAR_LABELS = re.compile(rf"{_FLAGS}(?:\.(?P<language>english|[a-z]{{2,3}})(?:[-_]\w+)*)?(?:\.hi)?{_FLAGS}")
# The title of a track that is not a full transcript: it covers only foreign-language lines or signs, or a commentary.
_NON_TRANSCRIPT_TITLE = re.compile(r"(?<!non.)(?<!not.)\bforced\b|^signs\b|\bcommentary\b", re.IGNORECASE)
_NON_TRANSCRIPT_DISPOSITIONS = Disposition.forced | Disposition.comment
_MAX_FILE_BYTES = 1 << 28
# An MP4 subtitle packet contains the text's length in this many bytes, the text, and then styles.
_MOV_TEXT_LENGTH_BYTES = 2
# In an ASS packet, this many comma-separated fields precede the text.
_ASS_PACKET_FIELD_COUNT = 8


class _Candidate(NamedTuple):
    """A sidecar file or an embedded track that may contain the subtitles.

    Attributes:
        language: Its normalized language code, or None if it has none.
        is_embedded: True for a track, False for a sidecar file.
        tiebreaker: Orders candidates that are otherwise equal. Lower is better.
        read_lines: Returns its lines on the video's clock.
    """

    language: str | None
    is_embedded: bool
    tiebreaker: tuple[object, ...]
    read_lines: Callable[[], list[Line]]


def find_subtitles(source: Source, origin: float, duration: float) -> list[Line]:
    """Read the preferred sidecar file or embedded track that has any lines within the video.

    The order of preference is: a sidecar without a language in its name; English, the language of most queries;
    sidecars before tracks; and the language of the audio before others.

    Args:
        source: The video or audio file.
        origin: The video's time zero, in seconds on the container's clock.
        duration: The video's duration in seconds.

    Returns:
        The lines on the video's clock. Empty if there are no subtitles.

    Raises:
        MediaError: If a sidecar or track that is tried cannot be parsed.
    """
    with source.open() as container:
        audio_stream = choose_default_audio_stream(container)
        audio_language = _normalize_language(audio_stream.language if audio_stream else None)
        candidates = [
            *_iterate_sidecar_candidates(source.path, _compute_sidecar_offset(container, origin)),
            *_iterate_track_candidates(source, container, origin),
        ]

    def get_sort_key(candidate: _Candidate) -> tuple[object, ...]:
        is_untagged_sidecar = not candidate.is_embedded and candidate.language is None
        is_english = candidate.language == "en"
        is_translation = candidate.language not in (audio_language, None)
        return not is_untagged_sidecar, not is_english, candidate.is_embedded, is_translation, candidate.tiebreaker

    for candidate in sorted(candidates, key=get_sort_key):
        lines = [line for line in candidate.read_lines() if line.start < duration]
        if lines:
            return lines
    return []


def has_subtitles(source: Source) -> bool:
    """Return whether `source` has a sidecar file or an embedded track for `find_subtitles`, without reading them."""
    with source.open() as container:
        return has_subtitle_file(source.path) or any(_iterate_track_candidates(source, container, origin=0))


def has_subtitle_file(video_path: Path | None) -> bool:
    """Return whether the video at `video_path` has a sidecar file for `find_subtitles`, without reading it."""
    return any(_iterate_sidecar_candidates(video_path, offset=0))


def get_subtitle_file_stats(video_path: Path | None, subtitle_path: Path | None = None) -> list[tuple[str, int, int]]:
    """Describe a video's subtitle files for a cache key, which then changes if one is edited.

    Args:
        video_path: The video, whose sidecar files are described. None if it is not a file.
        subtitle_path: A file to describe instead of the sidecars.

    Returns:
        The name, the size in bytes and the modification time in nanoseconds of each file that exists.
    """
    if subtitle_path:
        paths = [subtitle_path]
    elif video_path:
        paths = list_subtitle_files(video_path)
    else:
        paths = []
    return [(path.name, path.stat().st_size, path.stat().st_mtime_ns) for path in paths if path.exists()]


def read_specified_subtitles(path: Path, source: Source | None, origin: float, duration: float) -> list[Line]:
    """Read a subtitle file that the caller specified for a video.

    Args:
        path: The subtitle file.
        source: The video or audio file. None for a sequence of frames.
        origin: The video's time zero, in seconds on the container's clock.
        duration: The video's duration in seconds.

    Returns:
        The lines within the video, on its clock.

    Raises:
        MediaError: If the file cannot be parsed, or has no lines within the video.
    """
    offset = 0.0
    if source:
        with source.open() as container:
            offset = _compute_sidecar_offset(container, origin)
    file = Source(path)
    all_lines = read_subtitle_file(file)
    if not all_lines:
        raise file.build_error("it contains no subtitles in SubRip, WebVTT or ASS")
    lines = [line for line in _subtract_offset(all_lines, offset) if line.start < duration]
    if not lines:
        time_range = f"{all_lines[0].start:g} to {all_lines[-1].end:g} s"
        raise file.build_error(f"its subtitles run from {time_range}, outside the video, which lasts {duration:g} s")
    return lines


def read_subtitle_file(file: Source) -> list[Line]:
    """Read a SubRip, WebVTT or ASS file.

    Args:
        file: A source that has a path.

    Returns:
        The lines, with the times as written in the file.

    Raises:
        MediaError: If the file is too large, is not Unicode text, or is malformed.
    """
    assert file.path
    if file.path.stat().st_size > _MAX_FILE_BYTES:
        raise file.build_error(f"it is too large for a subtitle file, above {_MAX_FILE_BYTES >> 20} MiB")
    try:
        text = _decode_text(file.path.read_bytes())
        return merge_cues(parse_cues(text))
    except UnicodeDecodeError as error:
        raise file.build_error("it is not UTF-8 or UTF-16 text; save it as UTF-8") from error
    except ValueError as error:
        raise file.build_error(str(error)) from error


def list_subtitle_files(video_path: Path) -> list[Path]:
    """Return the subtitle files in the directory of `video_path` whose names start with its stem, sorted."""
    try:
        paths = [path for path in video_path.parent.iterdir() if path.suffix.lower() in _SUBTITLE_SUFFIXES]
    except PermissionError:  # A file can be readable in a directory that cannot be listed.
        return []
    video_stem = _normalize_file_name(video_path.stem)
    return sorted(path for path in paths if _normalize_file_name(path.stem).startswith(video_stem))


def _normalize_file_name(name: str) -> str:
    """Return a key that is equal for file names that differ only in case or in Unicode normalization."""
    return unicodedata.normalize("NFD", unicodedata.normalize("NFD", name).casefold())


def _iterate_sidecar_candidates(video_path: Path | None, offset: float) -> Iterator[_Candidate]:
    """Yield the non-empty sidecar files of `video_path`. `offset` will be subtracted from their times.

    For "talk.mp4" these include "talk.srt", "talk.mp4.srt" and "talk.en.sdh.vtt", but not "talk.part2.srt".
    """
    if video_path is None:
        return
    video_stem = _normalize_file_name(video_path.stem)
    video_suffix = _normalize_file_name(video_path.suffix)
    for path in list_subtitle_files(video_path):
        stem = _normalize_file_name(path.stem)
        labels = _SIDECAR_LABELS.fullmatch(stem.removeprefix(video_stem).removeprefix(video_suffix))
        if not labels or _is_sidecar_of_other_video(path, video_path):
            continue
        if path.is_file() and path.stat().st_size:
            has_exact_prefix = path.name.startswith(video_path.stem)
            is_default = ".default" in labels[0]
            yield _Candidate(
                language=_normalize_language(labels["language"]),
                is_embedded=False,
                tiebreaker=(not has_exact_prefix, not is_default, len(stem), path.name),
                read_lines=partial(_read_sidecar, path, offset),
            )


def _is_sidecar_of_other_video(path: Path, video_path: Path) -> bool:
    """Return whether a video other than `video_path` has the stem of `path`, as "talk.old.mp4" for "talk.old.srt"."""
    matching_video = resolve_unicode_path(path.with_suffix(video_path.suffix))
    return matching_video.exists() and not os.path.samefile(matching_video, video_path)


def _read_sidecar(path: Path, offset: float) -> list[Line]:
    return _subtract_offset(read_subtitle_file(Source(path)), offset)


def _iterate_track_candidates(source: Source, container: InputContainer, origin: float) -> Iterator[_Candidate]:
    """Yield the text subtitle tracks of `container`, the opened `source`, that may be full transcripts."""
    for track in container.streams.subtitles:
        title = track.metadata.get("title", "")
        if track.disposition & _NON_TRANSCRIPT_DISPOSITIONS or _NON_TRANSCRIPT_TITLE.search(title):
            continue
        if track.codec_context and track.codec_context.name in _TEXT_CODECS:
            is_default = bool(track.disposition & Disposition.default)
            yield _Candidate(
                language=_normalize_language(track.language),
                is_embedded=True,
                tiebreaker=(not is_default, track.index),
                read_lines=partial(_read_track, source, track.index, track.codec_context.name, origin),
            )


def _read_track(source: Source, stream_index: int, codec: str, origin: float) -> list[Line]:
    """Return the lines of an embedded track, on the video's clock."""
    cues = []
    with source.open() as container:
        for packet in container.demux(container.streams[stream_index]):
            if packet.pts is None or not packet.size:
                continue
            start = float(packet.pts * packet.time_base)
            duration = float((packet.duration or 0) * packet.time_base)
            try:
                rows = _parse_packet_rows(bytes(packet), codec)
            except UnicodeDecodeError as error:
                raise source.build_error(f"its subtitle at {start - origin:g} s is not UTF-8 text") from error
            cues.append(Cue(start, start + duration, rows))
    return _subtract_offset(merge_cues(cues), origin)


def _parse_packet_rows(payload: bytes, codec: str) -> list[str]:
    """Return the rows of text in a subtitle packet. FFmpeg's decoders are not used: they mistake text for markup."""
    if codec == "mov_text":
        text_length = int.from_bytes(payload[:_MOV_TEXT_LENGTH_BYTES])
        payload = payload[_MOV_TEXT_LENGTH_BYTES : _MOV_TEXT_LENGTH_BYTES + text_length]
    text = _decode_text(payload)
    if codec in ("ass", "ssa"):
        return extract_ass_rows(text.split(",", _ASS_PACKET_FIELD_COUNT)[-1])
    return extract_subrip_rows(text)


def _decode_text(data: bytes) -> str:
    """Decode UTF-8, UTF-16 or UTF-32, with or without a byte order mark."""
    return data.decode(json.detect_encoding(data))


def _normalize_language(tag: str | None) -> str | None:
    """Return one code for equivalent tags, such as "de" for "deu" and "ger". None if `tag` is missing or invalid."""
    if tag == "english":
        return "en"
    try:
        return langcodes.Language.get(tag or "und").language
    except ValueError:
        return None


def _compute_sidecar_offset(container: InputContainer, origin: float) -> float:
    """Return the video's time zero on a player's clock, which subtitle files use. It starts at the earliest stream."""
    container_start = max(0, (container.start_time or 0) / av.time_base)
    return max(0, origin - container_start)


def _subtract_offset(lines: list[Line], offset: float) -> list[Line]:
    """Return `lines` moved `offset` seconds earlier and clipped at zero. Lines that end by then are dropped."""
    return [
        Line(round(max(line.start - offset, 0), 3), round(line.end - offset, 3), line.text)
        for line in lines
        if line.end > offset
    ]
