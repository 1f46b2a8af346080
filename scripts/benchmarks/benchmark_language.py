"""Measure how many present queries are found, and how many absent ones are rejected, in lectures and real calls.

The queries in data/language_queries.jsonl are model-written and model-labelled. A query without spans is absent. The
calls are from Earnings-21 (github.com/revdotcom/speech-datasets). Their human transcripts have no times, so the words
are spread evenly over each call and passed as subtitles. The labelled spans use the same times.
"""

import argparse
import csv
import tempfile
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import numpy as np
from embedding_store import load_memory
from json_lines import DATA_DIRECTORY, Row, read_json_lines
from reporting import format_interval, to_percent

from twm_hf import SAMPLE_VIDEO, WorkingMemory

_MAX_CUE_WORDS = 14
_SENTENCE_ENDS = (".", "?", "!")


class Recording(NamedTuple):
    """A media file, its subtitle file if it needs one, and the name of its group in the report."""

    path: Path
    subtitle_path: Path | None
    group: str


def read_words(transcript_path: Path) -> list[str]:
    """Return the words of an Earnings-21 transcript, each with its punctuation."""
    with transcript_path.open(encoding="utf-8") as file:
        rows = csv.DictReader(file, delimiter="|", quoting=csv.QUOTE_NONE)
        return [row["token"] + row["punctuation"] for row in rows]


def split_cues(words: list[str]) -> Iterator[tuple[int, int]]:
    """Yield the (start, stop) word indices of each cue. A cue ends with a sentence or after `_MAX_CUE_WORDS` words."""
    start = 0
    for stop, word in enumerate(words, 1):
        if word.endswith(_SENTENCE_ENDS) or stop - start == _MAX_CUE_WORDS or stop == len(words):
            yield start, stop
            start = stop


def format_timestamp(seconds: float) -> str:
    """Return `seconds` as a WebVTT timestamp."""
    minutes, milliseconds = divmod(round(seconds * 1000), 60_000)
    return f"{minutes // 60:02}:{minutes % 60:02}:{milliseconds / 1000:06.3f}"


def read_call_duration(earnings_directory: Path, call_id: str) -> float:
    """Return the duration of a call in seconds, from the data set's metadata."""
    with (earnings_directory / "earnings21-file-metadata.csv").open(encoding="utf-8") as file:
        return next(float(row["audio_length"]) for row in csv.DictReader(file) if row["file_id"] == call_id)


def write_subtitles(earnings_directory: Path, call_id: str, output_path: Path) -> None:
    """Write the transcript of a call as WebVTT, with the same duration for every word."""
    words = read_words(earnings_directory / "transcripts" / "nlp_references" / f"{call_id}.nlp")
    word_seconds = read_call_duration(earnings_directory, call_id) / len(words)
    cues = ["WEBVTT"]
    for start, stop in split_cues(words):
        timing = f"{format_timestamp(start * word_seconds)} --> {format_timestamp(stop * word_seconds)}"
        cues.append(f"{timing}\n{' '.join(words[start:stop])}")
    output_path.write_text("\n\n".join(cues) + "\n", encoding="utf-8")


def prepare_recording(name: str, arguments: argparse.Namespace, subtitle_directory: Path) -> Recording:
    """Locate the recording `name`. For a call, also write its subtitles, unless Whisper is to transcribe it."""
    if name == "sample":
        return Recording(SAMPLE_VIDEO.with_name("lecture.mp4"), None, "lectures")
    if name.startswith("lecture"):
        return Recording(arguments.lectures / f"{name}.mp4", None, "lectures")
    subtitle_path = None
    if not arguments.transcribe:
        subtitle_path = subtitle_directory / f"{name}.vtt"
        write_subtitles(arguments.earnings, name, subtitle_path)
    return Recording(arguments.earnings / "media" / f"{name}.mp3", subtitle_path, "calls")


def evaluate_query(memory: WorkingMemory, recording: Recording, row: Row) -> dict[str, bool]:
    """Search `recording` for the query of `row`, at default settings. Return the outcome of each measure."""
    selection = memory.select(recording.path, row["query"], speech=recording.subtitle_path, progress=False)
    is_found = bool(selection.found)
    if is_found != bool(row["spans"]):
        print(f"  wrong: {row['recording']}, {row['query']!r}, confidence {selection.confidence}", flush=True)
    if not row["spans"]:
        return {"absent, rejected": not is_found}
    outcomes = {"present, found": is_found}
    is_located = any(
        moment.start < end and moment.end > start for moment in selection.moments[:1] for start, end in row["spans"]
    )
    outcomes["present, found at the labelled span"] = is_found and is_located
    return outcomes


def main() -> None:
    """Print each wrong prediction, and then the rates for lectures, for calls and for both."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--earnings", type=Path, required=True, help="the earnings21 directory of the data set")
    parser.add_argument("--lectures", type=Path, required=True, help="a directory with lecture_5.mp4 and lecture_6.mp4")
    parser.add_argument("--split", choices=["development", "held_out"], default="development")
    parser.add_argument("--transcribe", action="store_true", help="use Whisper instead of the human transcripts")
    parser.add_argument("--store", type=Path, help="a directory that keeps embeddings for later runs")
    arguments = parser.parse_args()
    memory = load_memory(store_directory=arguments.store, cache_dir=None)

    rows_by_recording = defaultdict(list)
    for row in read_json_lines(DATA_DIRECTORY / "language_queries.jsonl"):
        if row["split"] == arguments.split:
            rows_by_recording[row["recording"]].append(row)
    percentages = defaultdict(list)
    with tempfile.TemporaryDirectory() as subtitle_directory:
        for name, rows in rows_by_recording.items():
            recording = prepare_recording(name, arguments, Path(subtitle_directory))
            for row in rows:
                for measure, is_correct in evaluate_query(memory, recording, row).items():
                    percentages[recording.group, measure].append(to_percent(is_correct))
                    percentages["all", measure].append(to_percent(is_correct))
    for (group, measure), values in sorted(percentages.items()):
        print(f"{group}, {measure}, n={len(values)}: {format_interval(np.array(values))}")


if __name__ == "__main__":
    main()
