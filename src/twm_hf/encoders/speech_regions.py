"""The regions of audio that contain speech, and their packing into Whisper's 30-second windows."""

from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray

from ..types import Samples
from . import voice_activity
from .voice_activity import SPEECH_SAMPLE_RATE, VAD_FRAME_SAMPLES

WINDOW_SECONDS = 30

# The audio that is included on each side of detected speech, for words that the detector misses.
_MARGIN_SECONDS = 1
# A longer pause ends a passage. No transcript line may span such a pause.
_MAX_PAUSE_SECONDS = 3
# Whisper's timestamps may extend this far into a neighbouring region.
_TIMESTAMP_TOLERANCE_SECONDS = 0.5
# A window with more free time than this is filled with the start of the next region.
_MAX_FREE_SECONDS = 7
# When a region is split between two windows, at least this much of its speech goes to the second.
_MIN_REMAINDER_SECONDS = 2

# The columns of `SpeechRegions.boundaries`.
_START, _SPEECH_START, _SPEECH_END, _END = range(4)


@dataclass(frozen=True)
class SpeechRegions:
    """Regions of one recording, each a span of speech with margins. Whisper receives them concatenated.

    Attributes:
        boundaries: One row per region: its start, the start and end of its speech, and its end, in seconds.
        probabilities: The probability of speech for each detector frame of the whole recording.
    """

    boundaries: NDArray[np.float64]
    probabilities: NDArray[np.float64]

    @classmethod
    def detect(cls, samples: Samples) -> SpeechRegions:
        """Find all speech in `samples`, which are mono at `SPEECH_SAMPLE_RATE`. The regions do not overlap."""
        probabilities = voice_activity.compute_speech_probabilities(samples)
        speech_starts, speech_ends = voice_activity.find_speech_spans(probabilities).T
        pause_midpoints = (speech_ends[:-1] + speech_starts[1:]) / 2
        limits = np.array([0, *pause_midpoints, len(samples) / SPEECH_SAMPLE_RATE])
        starts = np.maximum(speech_starts - _MARGIN_SECONDS, limits[:-1])
        ends = np.minimum(speech_ends + _MARGIN_SECONDS, limits[1:])
        return cls(np.column_stack([starts, speech_starts, speech_ends, ends]), probabilities)

    @property
    def span(self) -> tuple[float, float]:
        """The start of the first region's speech and the end of the last region's speech, in seconds."""
        return float(self.boundaries[0, _SPEECH_START]), float(self.boundaries[-1, _SPEECH_END])

    @property
    def speech_seconds(self) -> float:
        """The total duration of speech, without margins and pauses."""
        return float(_compute_speech_durations(self.boundaries).sum())

    def extract_audio(self, samples: Samples) -> Samples:
        """Cut the regions out of the whole recording `samples`, and concatenate them."""
        sample_ranges = [
            slice(round(start * SPEECH_SAMPLE_RATE), round(end * SPEECH_SAMPLE_RATE))
            for start, end in self.boundaries[:, [_START, _END]]
        ]
        return np.concatenate([samples[sample_range] for sample_range in sample_ranges])

    def pack_into_windows(self) -> list[SpeechRegions]:
        """Group the regions, in order, into windows of at most `WINDOW_SECONDS` of audio.

        Every window costs Whisper the same, so a region is split if that fills a window with much free time.
        """
        windows: list[list[tuple[float, ...]]] = []
        free_seconds = 0.0
        for start, speech_start, speech_end, end in self.boundaries:
            while end - start > free_seconds:
                if free_seconds > _MAX_FREE_SECONDS:
                    latest_split_time = min(start + free_seconds, speech_end - _MIN_REMAINDER_SECONDS)
                    split_time = self._find_split_time(speech_start, latest_split_time)
                    windows[-1].append((start, speech_start, split_time, split_time))
                    start = speech_start = split_time
                windows.append([])
                free_seconds = WINDOW_SECONDS
            windows[-1].append((start, speech_start, speech_end, end))
            free_seconds -= end - start
        return [replace(self, boundaries=np.array(rows)) for rows in windows]

    def split_into_passages(self, start: float = 0, end: float = np.inf) -> list[SpeechRegions]:
        """Clip the regions to a time range, and group them into passages, which long pauses separate.

        Args:
            start: The start of the range, in seconds of the concatenated audio from `extract_audio`.
            end: The end of the range, on the same clock.

        Returns:
            The passages, with times in the whole recording. A region that barely overlaps the range is omitted,
            unless all regions are like that.
        """
        durations = self.boundaries[:, _END] - self.boundaries[:, _START]
        # For each region: the time in the recording minus the time in the concatenated audio.
        offsets = (self.boundaries[:, _END] - durations.cumsum())[:, None]
        clipped = np.clip(self.boundaries, start + offsets, end + offsets)
        overlaps = _compute_speech_durations(clipped)
        min_overlaps = np.minimum(_TIMESTAMP_TOLERANCE_SECONDS, _compute_speech_durations(self.boundaries) / 2)
        is_included = overlaps >= min_overlaps
        if not is_included.any():
            is_included = overlaps > 0
        boundaries = clipped[is_included]
        pauses = boundaries[1:, _SPEECH_START] - boundaries[:-1, _SPEECH_END]
        split_rows = np.flatnonzero(pauses > _MAX_PAUSE_SECONDS) + 1
        return [replace(self, boundaries=rows) for rows in np.split(boundaries, split_rows) if len(rows)]

    def _find_split_time(self, start: float, end: float) -> float:
        """Return the time with the lowest speech probability in the last part of the span from `start` to `end`."""
        search_start = max((start + end) / 2, end - _MAX_FREE_SECONDS)
        start_frame = int(search_start * SPEECH_SAMPLE_RATE / VAD_FRAME_SAMPLES)
        end_frame = int(end * SPEECH_SAMPLE_RATE / VAD_FRAME_SAMPLES)
        split_frame = start_frame + int(self.probabilities[start_frame:end_frame].argmin())
        return split_frame * VAD_FRAME_SAMPLES / SPEECH_SAMPLE_RATE


def _compute_speech_durations(boundaries: NDArray[np.float64]) -> NDArray[np.float64]:
    return boundaries[:, _SPEECH_END] - boundaries[:, _SPEECH_START]
