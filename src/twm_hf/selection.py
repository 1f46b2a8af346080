"""`Selection`, the result of a search, with its JSON form and its files."""

import json
import os
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from io import BytesIO
from pathlib import Path
from typing import Any, ClassVar

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from ._utils.timecode import format_span, format_time
from .media.contact_sheet import render_contact_sheet
from .storage.file_discovery import resolve_unicode_path
from .storage.migrations import upgrade_selection_document
from .storage.selection_directories import write_selection_directories
from .storage.wav import read_wav, to_wav
from .types import SAMPLE_RATE, Cost, Line, Moment, Moments

FORMAT_VERSION = 2
MAX_SELECTION_ITEMS = 10_000
MAX_SELECTION_BYTES = 8 << 30

# The fields that JSON stores without conversion.
_PLAIN_FIELDS = (
    *("query", "strategy", "duration", "seconds", "scores", "found", "confidence", "frame_indices", "audio_method"),
    *("skipped_evidence", "warnings", "reading"),
)
# If `reading` has no other keys, the query is about a single moment.
_SINGLE_MOMENT_KEYS = {"look_for", "image", "ranges", "without", "options"}
_JPEG_QUALITY = 95


@dataclass(frozen=True, eq=False)
class Selection:
    """The frames and the audio that are relevant to a query. Times are in seconds from the first displayed frame.

    Attributes:
        seconds: The presentation time of each frame, ascending.
        frames: uint8 RGB [frames, height, width, 3], upright and at display size.
        scores: Each frame's cosine to the query. Zero without a query.
        moments: The likeliest intervals, best first, whatever the budget. Without a query, the frames' shots.
        duration: The length of the whole video.
        query: The text that was searched for.
        strategy: The strategy that selected the frames.
        relevance: (start, end, score) of every interval that was scored, in time order.
        audio_spans: (start, end) of the selected audio, in time order.
        audio: The samples of each span: mono float32 at `sample_rate`.
        audio_method: What selected the spans: "frames", "engine", "query", "speech" or "uniform". None without spans.
        lines: The spoken lines that match the query, best first. For an overview, a sample of all lines.
        written: The on-screen texts that match the query, best first.
        found: Whether the video contains what the query asks for. The budget is filled either way. None without a
            query, for a strategy or a model without calibrated scores, and in place of False if a kind was skipped.
        confidence: The presence probability, from 0 to 1. From 0.5 on, `found` is true.
        frame_indices: Each frame's zero-based index in the video. Empty for a stream.
        reading: How the query was parsed: see `Query.describe`.
        log_odds: The fused logit of each frame, for `surest`. It is not saved.
        cost: How many frames were decoded and encoded.
        source: The file that was searched. `save` never replaces it.
        inputs: The other files that were read, such as a query image or subtitles. `save` never replaces them.
        skipped_evidence: The kinds of evidence that were called for and could not be used.
        warnings: What could not be searched or read, and why.
    """

    seconds: list[float]
    frames: NDArray[np.uint8] = field(repr=False)
    scores: list[float]
    moments: list[Moment]
    duration: float
    query: str | None = None
    strategy: str = "auto"
    relevance: NDArray[np.float64] = field(default_factory=lambda: np.zeros((0, 3)), repr=False)
    audio_spans: list[tuple[float, float]] = field(default_factory=list)
    audio: list[NDArray[np.float32]] = field(default_factory=list, repr=False)
    audio_method: str | None = None
    lines: list[Line] = field(default_factory=list)
    cost: Cost = field(default=Cost(), repr=False)
    found: bool | None = None
    confidence: float | None = None
    frame_indices: list[int] = field(default_factory=list, repr=False)
    written: list[Line] = field(default_factory=list)
    reading: dict[str, Any] = field(default_factory=dict)
    log_odds: list[float] = field(default_factory=list, repr=False)
    source: Path | None = field(default=None, repr=False)
    inputs: tuple[Path, ...] = field(default=(), repr=False)
    skipped_evidence: list[str] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)
    sample_rate: ClassVar[int] = SAMPLE_RATE

    def __len__(self) -> int:
        return len(self.seconds)

    @property
    def best(self) -> int | None:
        """The index of the frame that shows the best moment. None without a query, or if nothing was found."""
        has_scored_moment = bool(self.moments and self.moments[0].score)
        if self.found is False or not len(self) or not has_scored_moment:
            return None
        start, end, _ = self.moments[0]
        return max(range(len(self)), key=lambda index: (start <= self.seconds[index] < end, self.scores[index]))

    def surest(self, margin: float = 3) -> Selection:
        """Drop the frames that are far less likely than the best one, because they mislead a small model.

        Args:
            margin: A frame is kept if its `log_odds` is at most this far below the best frame's.

        Returns:
            A selection with the confident frames. All frames stay if nothing was found, or if the query needs several:
            for named times, clauses, an order, or the whole video.
        """
        is_single_moment = self.reading.keys() <= _SINGLE_MOMENT_KEYS
        if not (self.found and self.log_odds and is_single_moment):
            return self
        min_logit = max(self.log_odds) - margin
        rows = [row for row, logit in enumerate(self.log_odds) if logit >= min_logit]

        def filter_rows[Value](values: list[Value]) -> list[Value]:
            return [values[row] for row in rows] if values else []

        return replace(
            self,
            frames=self.frames[rows],
            seconds=filter_rows(self.seconds),
            scores=filter_rows(self.scores),
            frame_indices=filter_rows(self.frame_indices),
            log_odds=filter_rows(self.log_odds),
        )

    def to_dict(self) -> dict[str, Any]:
        """Return the fields other than pixels, samples and `relevance`, ready for `json.dumps`."""
        return {
            "format_version": FORMAT_VERSION,
            **{name: getattr(self, name) for name in _PLAIN_FIELDS},
            "moments": [list(moment) for moment in self.moments],
            "moment_evidence": [list(moment.evidence) for moment in self.moments],
            "audio_spans": [list(span) for span in self.audio_spans],
            "lines": [line._asdict() for line in self.lines],
            "written": [line._asdict() for line in self.written],
        }

    def picture(self) -> Image.Image:
        """Return a contact sheet of the frames, above a timeline of `relevance`."""
        return render_contact_sheet(self)

    def save(self, folder: str | os.PathLike[str], *, overwrite: bool = False) -> None:
        """Write the frames as JPEG, the audio as WAV, `selection.json` and `selection.png`.

        Args:
            folder: The output directory. It is created if necessary.
            overwrite: Whether to replace a selection that the directory holds.

        Raises:
            FileExistsError: The directory holds a selection and `overwrite` is false, or a file that would be replaced
                is an input or was not written by a selection.
        """
        save_selections([self], folder, overwrite=overwrite)

    @classmethod
    def load(cls, folder: str | os.PathLike[str]) -> Selection:
        """Read a selection that `save` wrote, in this or an earlier release.

        Args:
            folder: The directory that holds `selection.json`.

        Returns:
            The selection. Its frames have been through JPEG compression.

        Raises:
            FileNotFoundError: A file of the selection is missing.
            ValueError: A later release wrote the selection in a newer format.
        """
        directory = resolve_unicode_path(folder)
        document = json.loads((directory / "selection.json").read_bytes())
        version = document["format_version"]
        if version > FORMAT_VERSION:
            raise ValueError(f"{directory} has selection format {version}. Upgrade twm_hf to read it.")
        document = upgrade_selection_document(document)

        # Only the last component of each name is used, so that the document cannot name a file elsewhere.
        frames = [np.array(Image.open(directory / Path(name).name)) for name in document["frames"]]
        audio = [read_wav(directory / Path(name).name) for name in document["audio"]]
        moments = zip(document["moments"], document["moment_evidence"], strict=True)
        return cls(
            frames=np.array(frames, np.uint8),
            audio=audio,
            moments=[Moment(start, end, score, evidence) for (start, end, score), evidence in moments],
            relevance=np.array(document["relevance"]).reshape(-1, 3),
            audio_spans=[(start, end) for start, end in document["audio_spans"]],
            lines=[Line(**line) for line in document["lines"]],
            written=[Line(**line) for line in document["written"]],
            **{name: document[name] for name in _PLAIN_FIELDS},
        )

    def _write_files(self, directory: Path) -> None:
        """Write all files of the selection to the empty `directory`."""
        frame_names = [f"frame_{index:04d}.jpg" for index in range(len(self))]
        for name, frame in zip(frame_names, self.frames, strict=True):
            Image.fromarray(frame).save(directory / name, quality=_JPEG_QUALITY)
        audio_names = [f"audio_{index:04d}.wav" for index in range(len(self.audio))]
        for name, samples in zip(audio_names, self.audio, strict=True):
            (directory / name).write_bytes(to_wav(samples))
        self.picture().save(directory / "selection.png")
        document = self.to_dict()
        document |= {"frames": frame_names, "audio": audio_names, "relevance": self.relevance.round(6).tolist()}
        (directory / "selection.json").write_text(json.dumps(document) + "\n", encoding="utf-8")

    def _repr_png_(self) -> bytes:
        """Return the contact sheet as PNG, which notebooks display."""
        buffer = BytesIO()
        self.picture().save(buffer, "PNG")
        return buffer.getvalue()


def save_selections(
    selections: Sequence[Selection], output_directory: str | os.PathLike[str], *, overwrite: bool = False
) -> None:
    """Save one selection in a directory, or several in its subdirectories 1, 2 and so on.

    Args:
        selections: One for each query. The inputs of all are protected in every subdirectory.
        output_directory: The destination.
        overwrite: Whether to replace an earlier result, whatever its number of queries.

    Raises:
        FileExistsError: See `Selection.save`. No file has been written.
    """
    inputs = [file for selection in selections for file in (selection.source, *selection.inputs)]
    writers = [selection._write_files for selection in selections]
    write_selection_directories(writers, output_directory, inputs, overwrite=overwrite)


def serialize_moments(query: str | None, moments: Moments) -> dict[str, Any]:
    """Return `query` and the `moments` that `WorkingMemory.find` gave for it, ready for `json.dumps`."""
    return {
        "query": query,
        "found": moments.found,
        "moments": [moment._asdict() | {"evidence": moment.evidence} for moment in moments],
        "skipped_evidence": moments.skipped_evidence,
        "warnings": moments.warnings,
    }


def describe_reading(selection: Selection) -> str:
    """Return one line on how the query of `selection` was parsed, or "" if it was searched for literally."""
    phrases = []
    for name, value in selection.reading.items():
        is_literal_query = name == "look_for" and value == selection.query
        repeats_times = name == "ranges" and "times" in selection.reading
        if name == "outside":
            phrases.append("its time lies outside what is searched")
        elif name not in ("parts", "image") and not is_literal_query and not repeats_times:
            phrases.append(f"{name.replace('_', ' ')}: {_format_reading_value(name, value)}")
    return "; ".join(phrases)


def _format_reading_value(name: str, value: Any) -> str:
    if name == "ranges":
        return ", ".join(format_span(*span) for span in value)
    if name == "times":
        return ", ".join(format_time(seconds, decimals=1) for seconds in value)
    if name == "occurrence" and value == -1:
        return "last"
    return " | ".join(value) if isinstance(value, list) else str(value)


def check_selection_size(count: int, width: int = 1, height: int = 1) -> None:
    """Check that one selection can hold `count` audio segments, or `count` frames of `width` by `height` pixels.

    Raises:
        ValueError: `count` exceeds the limit.
    """
    frame_bytes = width * height * 3
    max_count = min(MAX_SELECTION_ITEMS, MAX_SELECTION_BYTES // frame_bytes)
    if count > max_count:
        raise ValueError(
            f"A budget of {count:,} is above the limit for one selection, which is {MAX_SELECTION_ITEMS:,} frames or "
            f"segments of sound, and {MAX_SELECTION_BYTES >> 30} GiB of pixels. Ask for at most {max_count:,}."
        )
