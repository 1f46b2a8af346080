"""Transcription of speech to timed lines, with voice activity detection and Whisper."""

import re
from functools import cached_property, partial

import numpy as np
import torch

from .._utils.progress import ProgressCallback
from .._utils.time_indexing import build_segment_grid
from ..media.audio import AudioSource
from ..runtime.devices import create_model_lock, map_within_memory
from ..storage.feature_cache import Arrays, FeatureCache
from ..types import Line, Samples, Span
from .checkpoint import Checkpoint
from .speech_regions import SpeechRegions
from .voice_activity import SPEECH_SAMPLE_RATE, find_longest_pause
from .whisper import Segment, Whisper, get_precision_key

# A file is transcribed in blocks of this length, and each block is one cache entry.
BLOCK_SECONDS = 300

# The boundary between two blocks moves forward by up to this much, to a pause.
_MAX_BOUNDARY_SHIFT_SECONDS = 10
# Speech that no segment covers is decoded again if it is at least this long.
_MIN_RETRY_SECONDS = 1
_MAX_DECODING_ROUNDS = 4
# The detector mistakes some barks and sneezes for short speech. Whisper's words for those have low confidence.
_SHORT_PASSAGE_SECONDS = 3
# Whisper can repeat a phrase until its token limit, either as identical segments or inside one segment.
_MIN_REPEATED_SEGMENTS = 4
_REPEATED_PHRASE_PATTERN = re.compile(r"(.{4,100}?)\1{9,}")


class Transcriber:
    """Converts speech to timed lines. The model is loaded when speech that is not cached is first detected.

    Args:
        checkpoint: A Whisper model.
        device: The device to run on.
    """

    def __init__(self, checkpoint: Checkpoint, device: torch.device) -> None:
        self._checkpoint = checkpoint
        self._device = device
        self._lock = create_model_lock(device)

    @cached_property
    def identity(self) -> object:
        """A value that changes with the model. None if the model is unavailable: a video with subtitles needs none."""
        try:
            return self._checkpoint.identity
        except OSError:
            return None

    @cached_property
    def whisper(self) -> Whisper:
        """The model. The first access loads it."""
        return Whisper.load(self._checkpoint, self._device)

    def transcribe(
        self, audio: AudioSource, duration: float, span: Span, cache: FeatureCache, progress: ProgressCallback
    ) -> list[Line]:
        """Transcribe every block of `BLOCK_SECONDS` that may contain part of `span`, or read it from `cache`.

        Args:
            audio: The audio of a whole file.
            duration: The file's length in seconds.
            span: The required (start, end) in seconds.
            cache: Stores the transcript of each block.
            progress: Called with the completed fraction before each block.

        Returns:
            The lines of those blocks in time order, including those outside `span`.

        Raises:
            OSError: The model cannot be found or downloaded.
            ValueError: The model cannot predict timestamps.
        """
        blocks = _find_overlapping_blocks(duration, span)
        lines: list[Line] = []
        for block_index, (start, end) in enumerate(blocks):
            progress(block_index / len(blocks))
            key = "transcript", audio.identity, self._checkpoint.identity, get_precision_key(self._device), start, end
            entry = cache.fetch(key, partial(self._transcribe_block, audio, start, end, duration))
            for line_span, text in zip(entry["times"].tolist(), entry["texts"].tolist(), strict=True):
                lines.append(Line(line_span[0], line_span[1], text))
        return lines

    def transcribe_span(self, audio: AudioSource, start: float, end: float) -> list[Line]:
        """Transcribe `audio` from `start` to `end` seconds, without reading outside that span and without a cache."""
        (samples,) = audio.read([(start, end)], SPEECH_SAMPLE_RATE)
        return [Line(start + line.start, start + line.end, line.text) for line in self.transcribe_samples(samples)]

    def transcribe_samples(self, samples: Samples) -> list[Line]:
        """Transcribe audio in memory.

        The first round decodes the speech packed into few windows. Later rounds decode each passage whose result was
        missing or unreliable in a window of its own.

        Args:
            samples: Mono audio at `SPEECH_SAMPLE_RATE`.

        Returns:
            The lines in time order, with times relative to the first sample.
        """
        regions = SpeechRegions.detect(samples)
        passages = regions.split_into_passages()
        short_spans = [passage.span for passage in passages if passage.speech_seconds < _SHORT_PASSAGE_SECONDS]
        windows = regions.pack_into_windows()
        lines = []
        for _ in range(_MAX_DECODING_ROUNDS):
            segments_by_window = self._decode_windows([window.extract_audio(samples) for window in windows])
            retry_windows = []
            for window, segments in zip(windows, segments_by_window, strict=True):
                window_lines, retry_passages = _convert_segments(window, segments, short_spans)
                lines += window_lines
                retry_windows += retry_passages
            windows = retry_windows
        return sorted(lines)

    def _transcribe_block(self, audio: AudioSource, start: float, end: float, duration: float) -> Arrays:
        """Return the `times` and `texts` of the lines in a block, after moving both of its boundaries to pauses."""
        (samples,) = audio.read([(start, min(end + _MAX_BOUNDARY_SHIFT_SECONDS, duration))], SPEECH_SAMPLE_RATE)
        start_index = _move_to_pause(samples, 0) if start > 0 else 0
        end_index = _move_to_pause(samples, round((end - start) * SPEECH_SAMPLE_RATE))
        lines = self.transcribe_samples(samples[start_index:end_index])
        relative_times = np.array([(line.start, line.end) for line in lines]).reshape(-1, 2)
        times = relative_times + start + start_index / SPEECH_SAMPLE_RATE
        return {"times": times.round(3), "texts": np.array([line.text for line in lines], str)}

    def _decode_windows(self, windows: list[Samples]) -> list[list[Segment]]:
        """Return Whisper's segments for the audio of each window. Without windows, the model is not loaded."""
        if not windows:
            return []
        with self._lock, torch.autocast(self._device.type, enabled=False):
            results = map_within_memory(lambda batch: list(self.whisper.transcribe_windows(batch)), windows)
        return [segments for result in results for segments in result]


def _find_overlapping_blocks(duration: float, span: Span) -> list[Span]:
    """Return the blocks that can overlap `span` once their boundaries have moved."""
    blocks = build_segment_grid(0, duration, BLOCK_SECONDS).tolist()
    return [(start, end) for start, end in blocks if end + _MAX_BOUNDARY_SHIFT_SECONDS > span[0] and start < span[1]]


def _move_to_pause(samples: Samples, sample_index: int) -> int:
    """Return the index of the longest pause shortly after `sample_index`, or that index if `samples` ends there."""
    following_samples = samples[sample_index : sample_index + _MAX_BOUNDARY_SHIFT_SECONDS * SPEECH_SAMPLE_RATE]
    if not len(following_samples):
        return sample_index
    return sample_index + round(find_longest_pause(following_samples) * SPEECH_SAMPLE_RATE)


def _convert_segments(
    window: SpeechRegions, segments: list[Segment], short_spans: list[Span]
) -> tuple[list[Line], list[SpeechRegions]]:
    """Convert Whisper's segments for one window to lines with times in the recording.

    Args:
        window: The regions that were decoded together.
        segments: Whisper's output, with times in the window's concatenated audio.
        short_spans: The spans of the recording's short passages, which may not be speech at all.

    Returns:
        The accepted lines, and the passages to decode again: those that Whisper skipped, those that it joined across
        a long pause, and the short ones for which it produced words next to other speech.
    """
    passages = window.split_into_passages()
    short_passages = [passage for passage in passages if any(_overlaps(passage.span, span) for span in short_spans)]
    segments = [segment for segment in segments if any(map(str.isalnum, segment.text))]
    segments = _truncate_repeated_segments(segments)
    if short_passages and len(passages) == 1 and segments and _is_unreliable(segments[0]):
        return [], []

    lines = []
    retry_passages = []
    for segment in segments:
        covered_passages = window.split_into_passages(segment.start, segment.end)
        if len(covered_passages) > 1:
            retry_passages += covered_passages
        elif covered_passages:
            text = _REPEATED_PHRASE_PATTERN.sub(r"\1", segment.text)
            lines.append(Line(*covered_passages[0].span, text))
    retry_passages += _find_skipped_passages(window, segments)
    if len(passages) > 1:
        return _retry_short_passages(short_passages, lines, retry_passages)
    return lines, retry_passages


def _truncate_repeated_segments(segments: list[Segment]) -> list[Segment]:
    """Return `segments` up to and including the first of a run of `_MIN_REPEATED_SEGMENTS` identical texts."""
    texts = [segment.text for segment in segments]
    for index, text in enumerate(texts):
        if texts[index : index + _MIN_REPEATED_SEGMENTS] == [text] * _MIN_REPEATED_SEGMENTS:
            return segments[: index + 1]
    return segments


def _is_unreliable(segment: Segment) -> bool:
    return segment.has_low_confidence or _REPEATED_PHRASE_PATTERN.search(segment.text) is not None


def _find_skipped_passages(window: SpeechRegions, segments: list[Segment]) -> list[SpeechRegions]:
    """Return the speech in `window` that no segment covers. A retry of the whole window would give the same result."""
    gap_starts = [0, *(segment.end for segment in segments)]
    gap_ends = [*(segment.start for segment in segments), np.inf]
    return [
        passage
        for start, end in zip(gap_starts, gap_ends, strict=True)
        for passage in window.split_into_passages(start, end)
        if _MIN_RETRY_SECONDS <= passage.speech_seconds < window.speech_seconds
    ]


def _retry_short_passages(
    short_passages: list[SpeechRegions], lines: list[Line], retry_passages: list[SpeechRegions]
) -> tuple[list[Line], list[SpeechRegions]]:
    """Replace the `lines` and `retry_passages` that overlap a short passage with a retry of that whole passage.

    Its confidence is meaningful only in a window of its own: a hallucination that repeats earlier text scores high.
    """
    for short_passage in short_passages:
        other_lines = [line for line in lines if not _overlaps((line.start, line.end), short_passage.span)]
        other_retries = [passage for passage in retry_passages if not _overlaps(passage.span, short_passage.span)]
        if len(other_lines) < len(lines) or len(other_retries) < len(retry_passages):
            lines = other_lines
            retry_passages = [*other_retries, short_passage]
    return lines, retry_passages


def _overlaps(span: Span, other_span: Span) -> bool:
    return span[0] < other_span[1] and other_span[0] < span[1]
