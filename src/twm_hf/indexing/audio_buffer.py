"""The audio of a stream, of which only some segments are retained."""

from collections.abc import Generator, Iterable

import numpy as np

from ..media.audio import resample_audio
from ..types import Samples, Span

# This many of the latest segments are always retained.
_RECENT_SEGMENT_COUNT = 12


class AudioRingBuffer:
    """An `AudioSource` that stores mono samples in segments, which can be evicted. Its length is their number.

    Samples are stored at the sample rate of the first write. Audio that is evicted or was never written is silent.

    Args:
        segment_seconds: The duration of a segment. Segment `index` starts at `index * segment_seconds`.
    """

    identity = "stream"
    origin = 0.0

    def __init__(self, segment_seconds: float) -> None:
        self.segment_seconds = segment_seconds
        self._sample_rate = 0
        self._segments: dict[int, Samples] = {}

    def __len__(self) -> int:
        return len(self._segments)

    @property
    def _samples_per_segment(self) -> int:
        return round(self.segment_seconds * self._sample_rate)

    def write(self, seconds: float, sample_rate: int, samples: Samples) -> None:
        """Store mono `samples` of this `sample_rate`, of which the first has the time `seconds`."""
        self._sample_rate = self._sample_rate or sample_rate
        samples = resample_audio(samples, sample_rate, self._sample_rate)
        for segment_index, segment_slice, samples_slice in self._iterate_overlaps(seconds, len(samples)):
            if segment_index not in self._segments:
                self._segments[segment_index] = np.zeros(self._samples_per_segment, np.float32)
            self._segments[segment_index][segment_slice] = samples[samples_slice]

    def read(self, spans: Iterable[Span], sample_rate: int) -> Generator[Samples]:
        """Yield mono samples at `sample_rate` for each (start, end) in `spans`."""
        for start, end in spans:
            samples = np.zeros(round((end - start) * self._sample_rate), np.float32)
            for segment_index, segment_slice, samples_slice in self._iterate_overlaps(start, len(samples)):
                if segment_index in self._segments:
                    samples[samples_slice] = self._segments[segment_index][segment_slice]
            yield resample_audio(samples, self._sample_rate, sample_rate)

    def has_segment_at(self, seconds: float) -> bool:
        """Return whether the segment that contains the time `seconds` is stored."""
        return int(seconds // self.segment_seconds) in self._segments

    def evict_segments(self, retained_times: Iterable[float], before_seconds: float) -> None:
        """Delete the segments that end by `before_seconds`, except the latest and those with a `retained_times`."""
        retained_indices = {int(time // self.segment_seconds) for time in retained_times}
        retained_indices.update(sorted(self._segments)[-_RECENT_SEGMENT_COUNT:])
        for segment_index in self._segments.keys() - retained_indices:
            if (segment_index + 1) * self.segment_seconds <= before_seconds:
                del self._segments[segment_index]

    def _iterate_overlaps(self, start_seconds: float, sample_count: int) -> Generator[tuple[int, slice, slice]]:
        """Yield each segment's overlap with an array of `sample_count` samples that starts at `start_seconds`.

        An overlap is the segment's index, a slice of the segment, and the corresponding slice of the array.
        """
        segment_length = self._samples_per_segment
        array_start = round(start_seconds * self._sample_rate)
        array_stop = array_start + sample_count
        first_index = max(array_start, 0) // segment_length
        last_index = (array_stop - 1) // segment_length
        for segment_index in range(first_index, last_index + 1):
            segment_start = segment_index * segment_length
            start = max(array_start, segment_start)
            stop = min(array_stop, segment_start + segment_length)
            segment_slice = slice(start - segment_start, stop - segment_start)
            yield segment_index, segment_slice, slice(start - array_start, stop - array_start)
