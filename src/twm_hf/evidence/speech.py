"""Speech evidence: transcript lines from subtitles or from Whisper, matched by a sentence encoder."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from .._utils.time_indexing import sample_uniform_indices
from ..encoders.sentence_matcher import SentenceMatcher
from ..encoders.transcriber import Transcriber
from ..indexing.frame_source import Block, FrameSource
from ..media.subtitles import find_subtitles, get_subtitle_file_stats, has_subtitles, read_specified_subtitles
from ..query.parser import Query
from ..scoring.text_calibration import TextCalibration
from ..storage.feature_cache import FeatureCache
from ..types import SPEECH_KIND, Evidence, Indices, Line, Seconds, Track
from .kind import EvidenceKind
from .text_scoring import score_texts

# A line's context passage consists of the lines that start within these margins of it.
_CONTEXT_BEFORE_SECONDS = 10
_CONTEXT_AFTER_SECONDS = 5
# The limit on each side of a line. Only overlapping or oversized cues reach it, and would take quadratic memory.
_MAX_CONTEXT_CHARACTERS = 500
# About as much of a transcript as a small host model can use.
_OVERVIEW_CHARACTERS = 2000


@dataclass(frozen=True, eq=False)
class SpeechEvidence(EvidenceKind):
    """Finds lines of a transcript by their meaning and their words. A track has one row per line.

    Attributes:
        transcriber: Transcribes a video that has no subtitles.
        matcher: Embeds the lines, and compares them with a query.
        cache: Stores the multilingual embeddings that scoring may need.
        calibration: Converts matches to logits.
        subtitles: A subtitle file to use instead of the video's own subtitles.
    """

    transcriber: Transcriber
    matcher: SentenceMatcher
    cache: FeatureCache
    calibration: TextCalibration
    subtitles: Path | None = None

    name = SPEECH_KIND
    needs_pictures = False

    def identity(self, path: Path | None) -> object:
        """Return the versions of the subtitle files and of both models. Stored indexes depend on this exact value."""
        return get_subtitle_file_stats(path, self.subtitles), self.transcriber.identity, self.matcher.identity

    def has_subtitles(self, video: FrameSource) -> bool:
        """Return whether `video` has subtitles of its own, embedded or in a file next to it."""
        return bool(video.source and has_subtitles(video.source))

    def read_lines(self, block: Block) -> list[Line]:
        """Return the transcript of `block`, clipped to its span: from subtitles if there are any, or else from Whisper.

        Raises:
            OSError: Transcription is required, and its model cannot be loaded.
        """
        lines = self._read_subtitles(block.video) or self._transcribe_block(block)
        return [
            Line(max(line.start, block.start), min(line.end, block.end), line.text)
            for line in lines
            if line.end > block.start and line.start < block.end
        ]

    def track(self, block: Block) -> Track:
        """Embed each line of `block`, as the mean for its own text and for the passage around it."""
        lines = self.read_lines(block)
        if not lines:
            return Track([])
        texts = [line.text for line in lines]
        embeddings = self.matcher.embed(texts, build_context_passages(lines), block.video.cache)
        return Track([(line.start, line.end) for line in lines], embeddings, texts=texts)

    def score(self, track: Track, query: Query) -> Evidence:
        """Score each line of `track` for `query`."""
        return self._score_lines(track, query, finds_synonyms=True)

    def estimate_peak_logit(self, track: Track, query: Query) -> float:
        """Return the highest logit of `track`, without the search for synonyms."""
        return float(self._score_lines(track, query, finds_synonyms=False).scores.max())

    def _score_lines(self, track: Track, query: Query, *, finds_synonyms: bool) -> Evidence:
        return score_texts(
            self.name,
            track,
            query,
            self.matcher,
            self.cache,
            self.calibration,
            audio_method="speech",
            context_rows=find_context_rows(track.spans),
            finds_synonyms=finds_synonyms,
        )

    def _read_subtitles(self, video: FrameSource) -> list[Line]:
        if self.subtitles:
            return read_specified_subtitles(self.subtitles, video.source, video.time_origin, video.duration)
        if video.source:
            return find_subtitles(video.source, video.time_origin, video.duration)
        return []

    def _transcribe_block(self, block: Block) -> list[Line]:
        video = block.video
        if not video.audio:
            return []
        if block.is_isolated:
            return self.transcriber.transcribe_span(video.audio, block.start, block.end)
        span = block.start, block.end
        return self.transcriber.transcribe(video.audio, video.duration, span, video.cache, block.progress)


def sample_overview_lines(track: Track) -> list[Line]:
    """Return all lines of a speech `track`, or else evenly spaced lines with about 2,000 characters in total."""
    character_count = max(1, sum(map(len, track.texts)))
    line_count = max(1, len(track) * _OVERVIEW_CHARACTERS // character_count)
    rows = sample_uniform_indices(len(track), line_count)
    return [Line(*track.get_span(row), str(track.texts[row])) for row in rows]


def find_context_rows(spans: Seconds) -> Indices:
    """Return [lines, 2]: the start and stop row of the lines that start near each of `spans`, which are in order."""
    start_times, end_times = spans.T
    start_rows = start_times.searchsorted(start_times - _CONTEXT_BEFORE_SECONDS)
    stop_rows = start_times.searchsorted(end_times + _CONTEXT_AFTER_SECONDS)
    return np.column_stack([start_rows, stop_rows])


def build_context_passages(lines: Sequence[Line]) -> list[str]:
    """Return the context passage of each line: its text and that of its neighbours. `lines` must be in time order."""
    spans = np.array([(line.start, line.end) for line in lines]).reshape(-1, 2)
    start_rows, end_rows = find_context_rows(spans).T
    # The offset of each line in the transcript joined by spaces, followed by the total length.
    offsets = np.cumsum([0, *(len(line.text) + 1 for line in lines)])
    start_rows = np.maximum(start_rows, offsets.searchsorted(offsets[:-1] - _MAX_CONTEXT_CHARACTERS))
    end_rows = np.minimum(end_rows, offsets.searchsorted(offsets[1:] + _MAX_CONTEXT_CHARACTERS, "right") - 1)
    return [" ".join(line.text for line in lines[start:end]) for start, end in zip(start_rows, end_rows, strict=True)]
