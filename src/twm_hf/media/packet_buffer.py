"""Buffering of live video packets, so that large frames which no sampled frame depends on are never decoded."""

import math
from collections.abc import Callable, Iterator
from typing import NamedTuple

import av
import numpy as np
from numpy.typing import NDArray

from .decoder import can_skip_frames
from .timeline import compute_step_index
from .tracks import Packet

# Takes the frame times and packet sizes of one group of pictures (GOP), and its end time. Returns the time up to which
# the GOP must be decoded.
DecodeEndFunction = Callable[[NDArray[np.float64], NDArray[np.int32], float], float]

# Smaller frames are cheap to decode, so their packets are not buffered.
MIN_BUFFERED_PIXELS = 1920 * 1080

_MAX_BUFFERED_SECONDS = 9
# A sampled frame this long before the decode end counts as being at it.
_DECODE_END_TOLERANCE_SECONDS = 0.01


class _TimedPacket(NamedTuple):
    seconds: float
    packet: Packet


class PacketBuffer:
    """Buffers each GOP until the next keyframe, and then releases only the packets up to its last sampled frame.

    Args:
        context: The decoder that will receive the packets.
        step: The sampling interval in seconds.
        compute_decode_end: Limits how much of each GOP is sampled.
    """

    def __init__(self, context: av.VideoCodecContext, step: float, compute_decode_end: DecodeEndFunction) -> None:
        self._context = context
        self._step = step
        self._compute_decode_end = compute_decode_end
        # The time and the packet size of the buffered GOP's keyframe. None while packets pass through unbuffered.
        self._keyframe: tuple[float, int] | None = None
        self._buffered_packets: list[_TimedPacket] = []
        # In an open GOP, the frames displayed before the keyframe depend on the previous GOP. If packets of that one
        # were dropped, this is the keyframe's time, and earlier frames are dropped too.
        self._min_decodable_seconds = -math.inf

    def add_packet(self, packet: Packet, seconds: float | None) -> Iterator[Packet | None]:
        """Buffer the next packet in decode order.

        Args:
            packet: A video packet.
            seconds: Its presentation time. None if that is unknown, which releases the buffer.

        Yields:
            The packets to decode now. None marks where packets were dropped: drain and reset the decoder there.
        """
        context = self._context
        should_buffer = context.width * context.height >= MIN_BUFFERED_PIXELS and can_skip_frames(context)
        if seconds is None or not should_buffer:
            yield from self.release_packets()
            yield packet
        elif packet.is_keyframe:
            yield from self._finish_gop(seconds)
            yield packet
            self._keyframe = seconds, packet.size
        elif self._keyframe is None:
            yield packet
        elif seconds >= self._min_decodable_seconds:
            self._buffered_packets.append(_TimedPacket(seconds, packet))
            keyframe_seconds, _ = self._keyframe
            if seconds > keyframe_seconds + _MAX_BUFFERED_SECONDS:
                yield from self.release_packets()

    def release_packets(self) -> list[Packet]:
        """Remove and return all buffered packets. Buffering resumes at the next keyframe."""
        packets = [packet for _, packet in self._buffered_packets]
        self._buffered_packets = []
        self._keyframe = None
        return packets

    def _finish_gop(self, end: float) -> Iterator[Packet | None]:
        """Yield the required packets of the GOP that ends at `end`, and then None if any others were dropped."""
        required_count = self._count_required_packets(end)
        packets = self.release_packets()
        has_dropped_packets = required_count < len(packets)
        self._min_decodable_seconds = end if has_dropped_packets else -math.inf
        yield from packets[:required_count]
        if has_dropped_packets:
            yield None

    def _count_required_packets(self, end: float) -> int:
        """Return how many buffered packets must be decoded to reach the last sampled frame before `end`."""
        if self._keyframe is None or not self._buffered_packets:
            return len(self._buffered_packets)
        rows = [self._keyframe, *((seconds, packet.size) for seconds, packet in self._buffered_packets)]
        frame_times, packet_sizes = map(np.array, zip(*sorted(rows), strict=True))

        # The first frame of each step is sampled. In the step that contains `end`, the next keyframe replaces it.
        step_indices, first_rows = np.unique(compute_step_index(frame_times, self._step), return_index=True)
        sampled_times = frame_times[first_rows[step_indices < compute_step_index(end, self._step)]]

        decode_end = self._compute_decode_end(frame_times, packet_sizes, end)
        sampled_count = sampled_times.searchsorted(decode_end - _DECODE_END_TOLERANCE_SECONDS) + 1
        last_sampled_time = sampled_times[:sampled_count].max(initial=-np.inf)

        required_count = 0
        for count, (seconds, _) in enumerate(self._buffered_packets, 1):
            if seconds <= last_sampled_time:
                required_count = count
        return required_count
