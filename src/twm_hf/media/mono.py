"""Decoding of audio packets, and downmixing to mono."""

from collections.abc import Iterable, Iterator
from functools import cache
from typing import NamedTuple

import av
import numpy as np
from numpy.typing import ArrayLike

from ..types import Samples
from .tracks import Packet, decode

# Containers round timestamps. A frame that starts this close to the end of the previous one is contiguous with it.
_MAX_JITTER_SECONDS = 0.02
# Channels are correlated over this duration. Over a single frame, ordinary stereo can appear phase-inverted.
_CHUNK_SECONDS = 0.25
# A channel is phase-inverted if its correlation with the sum of the preceding channels is below this value.
_INVERTED_CORRELATION = -0.6
# An audio frame needs a sample rate, though the downmix weights do not depend on it.
_IMPULSE_SAMPLE_RATE = 48_000


class MonoChunk(NamedTuple):
    """Contiguous mono samples. `start` is the time of the first one, in seconds on the container's clock."""

    start: float
    sample_rate: int
    samples: Samples

    @property
    def end(self) -> float:
        """The time after the last sample, in seconds."""
        return self.start + len(self.samples) / self.sample_rate


class _FrameFormat(NamedTuple):
    sample_format: str
    layout: str
    sample_rate: int


_NO_FORMAT = _FrameFormat(sample_format="", layout="", sample_rate=1)


class MonoDecoder:
    """Decodes the packets of one audio stream, in order, to mono chunks of about a quarter of a second.

    Args:
        stream: The stream whose decoder is used.
    """

    def __init__(self, stream: av.AudioStream) -> None:
        self._stream = stream
        self._format = _NO_FORMAT
        # The current chunk: the interleaved samples of each frame, its start time, and its samples per channel.
        self._buffered_frames: list[Samples] = []
        self._chunk_start = 0.0
        self._sample_count = 0

    def decode_all(self, packets: Iterable[Packet]) -> Iterator[MonoChunk]:
        """Yield the chunks of all `packets`, and then flush the decoder."""
        for packet in packets:
            yield from self.decode_packet(packet)
        yield from self.flush()

    def decode_packet(self, packet: Packet | None) -> Iterator[MonoChunk]:
        """Yield the chunks that `packet` completes. A corrupt packet leaves a gap, and None drains the codec."""
        for frame in decode(self._stream, packet):
            expected_time = self._chunk_start + self._sample_count / self._format.sample_rate
            pts = frame.pts
            time = expected_time if pts is None else pts * float(self._stream.time_base)
            is_contiguous = self._format is not _NO_FORMAT and abs(time - expected_time) < _MAX_JITTER_SECONDS
            is_chunk_full = expected_time - self._chunk_start >= _CHUNK_SECONDS
            # Broadcasts switch between stereo and 5.1 within one track.
            frame_format = frame.format.name, frame.layout.name, frame.sample_rate
            if frame_format != self._format or not is_contiguous or is_chunk_full:
                yield from self._finish_chunk()
                self._start_chunk(expected_time if is_contiguous else time, _FrameFormat(*frame_format))

            frame.pts = None
            self._sample_count += frame.samples
            for float_frame in self._float_converter.resample(frame):
                self._buffered_frames.append(float_frame.to_ndarray()[0])

    def flush(self) -> Iterator[MonoChunk]:
        """Drain the codec, and yield the remaining chunks."""
        yield from self.decode_packet(None)
        yield from self._finish_chunk()

    def _start_chunk(self, time: float, frame_format: _FrameFormat) -> None:
        # The start is a whole number of samples. Otherwise later rounding would leave gaps between chunks.
        self._chunk_start = round(time * frame_format.sample_rate) / frame_format.sample_rate
        self._sample_count = 0
        if frame_format != self._format:
            self._format = frame_format
            self._float_converter = av.AudioResampler("flt")

    def _finish_chunk(self) -> Iterator[MonoChunk]:
        """Yield the buffered frames, if there are any, as one mono chunk."""
        if not self._buffered_frames:
            return
        weights = _compute_downmix_weights(self._format.layout)
        channels = np.concatenate(self._buffered_frames).reshape(-1, len(weights)).T
        self._buffered_frames = []
        samples = _downmix_channels(channels.clip(-1, 1), weights)
        yield MonoChunk(self._chunk_start, self._format.sample_rate, samples)


def as_mono(samples: ArrayLike) -> Samples:
    """Convert PCM samples to mono float32.

    Args:
        samples: Floats, or signed integers, which are scaled to the range -1 to 1. With two axes, the shorter one
            indexes the channels.

    Returns:
        The mean of the channels, after negating any that is phase-inverted.

    Raises:
        ValueError: If `samples` has another dtype, or neither one nor two axes.
    """
    array = np.asarray(samples)
    if array.ndim not in (1, 2) or array.dtype.kind not in "fi":
        raise ValueError(
            f"Audio samples must be floats or signed integers in one or two axes, got {array.dtype} {array.shape}."
        )
    full_scale = np.iinfo(array.dtype).max + 1.0 if array.dtype.kind == "i" else 1
    scaled_samples = array.astype(np.float32) / full_scale
    if array.ndim == 1 or not array.size:
        return scaled_samples.ravel()
    channels = scaled_samples if array.shape[0] <= array.shape[1] else scaled_samples.T
    equal_weights = np.full(len(channels), 1 / len(channels), np.float32)
    return _downmix_channels(channels, equal_weights)


@cache
def _compute_downmix_weights(layout: str) -> Samples:
    """Return FFmpeg's weight of each channel of `layout` in mono, by downmixing one impulse per channel."""
    channel_count = av.AudioLayout(layout).nb_channels
    impulses = np.eye(channel_count, dtype=np.float32).reshape(1, -1)
    frame = av.AudioFrame.from_ndarray(impulses, "flt", layout)
    frame.sample_rate = _IMPULSE_SAMPLE_RATE
    try:
        weights = av.AudioResampler("flt", "mono").resample(frame)[0].to_ndarray()[0]
    except av.FFmpegError:  # The layout assigns no speaker positions.
        weights = np.ones(channel_count)
    return np.asarray(weights / weights.sum(), np.float32)


def _downmix_channels(channels: Samples, weights: Samples) -> Samples:
    """Return the weighted sum of `channels`, [channels, samples]. One that would cancel the sum so far is negated."""
    mix = channels[0] * weights[0]
    for samples, weight in zip(channels[1:], weights[1:], strict=True):
        weighted_samples = samples * weight
        inversion_threshold = _INVERTED_CORRELATION * np.linalg.norm(mix) * np.linalg.norm(weighted_samples)
        is_inverted = mix @ weighted_samples < inversion_threshold
        mix += -weighted_samples if is_inverted else weighted_samples
    return np.asarray(mix)
