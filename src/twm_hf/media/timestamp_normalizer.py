"""Map packet timestamps to one continuous clock, across restarts and jumps, for files and live sources.

A join is a point where the timestamps are discontinuous, as between concatenated files. All times are in seconds.
"""

import math
from collections import deque
from collections.abc import Generator, Iterator, Sequence
from itertools import chain, islice

from av.container import InputContainer
from av.stream import Stream

from .defects import DAMAGE_INTERVAL_SECONDS, DAMAGED_PACKETS, Defect
from .tracks import Packet, demux

# A packet with its presentation time, its decoding time and its duration. Unknown times are None.
TimedPacket = tuple[Packet, float | None, float | None, float]

# A codec displays a frame at most this many packets after it is decoded.
MAX_REORDER_PACKETS = 16

# A larger decrease of the decoding time is a join or damage.
_MAX_BACKWARD_STEP_SECONDS = 0.5
# In MPEG streams, a longer interval without packets in any stream is a join.
_MAX_GAP_SECONDS = 10
# Without audio, such an interval may be a still image.
_MAX_VIDEO_ONLY_GAP_SECONDS = 60
# MPEG timestamps have 33 bits. FFmpeg adds this period to a backward step, which is then not a gap.
_WRAP_SECONDS = 2**33 / 90_000
_MPEG_FORMATS = ("mpegts", "mpeg", "hls")
# How far one stream may lag behind another in the order of packets.
_MAX_SKEW_SECONDS = 3
# A longer interval without packets, in a stream that should be continuous, is reported.
_MAX_UNREPORTED_GAP_SECONDS = 0.5
_MAX_LOOKAHEAD_PACKETS = 1000
_MAX_PRESENTATION_DELAY_SECONDS = 600
_ADTS_RATES = (96_000, 88_200, 64_000, 48_000, 44_100, 32_000, 24_000, 22_050, 16_000, 12_000, 11_025, 8000, 7350)
_AAC_FRAME_SAMPLES = 1024
_MPEG1_PICTURE_START_CODE = b"\0\0\1\0"
_MPEG1_HEADER_SEARCH_BYTES = 512
_MPEG1_B_FRAME_TYPE = 3


class _StreamClock:
    """The timing state of one stream. A raw time is on the container's clock, any other on the normalized clock.

    Attributes:
        kind: "video" or "audio".
        shift: The offset from raw to normalized times.
        last_raw_dts: The latest decoding time that a packet stated, or -inf if none has since the last restart.
        previous_raw_dts: The one before `last_raw_dts`.
        next_dts: The expected decoding time of the next packet.
    """

    def __init__(self, stream: Stream, format_name: str, shift: float) -> None:
        self.kind = stream.type
        self.next_dts = math.nan
        self._time_base = float(stream.time_base or 0)
        self._is_audio = stream.type == "audio"
        # Only the first of the frames that share a PES packet has a timestamp, and ADTS files have none.
        # FFmpeg's estimates for the others can be far off.
        self._has_pes_packets = format_name in ("mpegts", "mpeg")
        self._is_adts_file = format_name == "aac"
        self._has_adts_headers = format_name in ("aac", "mpegts") and stream.name == "aac"
        self._is_mpeg1 = stream.name == "mpeg1video"
        self._adts_seconds = 0.0
        self._last_delay = 0.0
        self._first_delay = 0.0
        self._recent_ends = deque([-math.inf], MAX_REORDER_PACKETS + 1)
        self.restart(shift)

    def restart(self, shift: float) -> None:
        """Discard the raw times seen so far, and apply `shift` to the following packets."""
        self.shift = shift
        self.last_raw_dts = -math.inf
        self.previous_raw_dts = -math.inf

    @property
    def end(self) -> float:
        """The end of the latest frame so far."""
        return max(self._recent_ends)

    def get_raw_dts(self, packet: Packet) -> float | None:
        """Return the decoding time that `packet` states, or None if it has none or only FFmpeg's estimate."""
        if self._has_pes_packets and packet.pos is None:
            return None
        if self._is_adts_file and self.last_raw_dts > -math.inf:
            return None
        dts = packet.dts
        return None if dts is None else dts * self._time_base

    def get_raw_pts(self, packet: Packet, raw_dts: float) -> float:
        """Return the raw presentation time of `packet`, or `raw_dts` if it is unknown."""
        return raw_dts + (self._get_presentation_delay(packet) or 0)

    def assign_times(self, packet: Packet, raw_dts: float | None) -> TimedPacket:
        """Return `packet` with its normalized times, and advance the clock. Without `raw_dts`, extrapolate."""
        if self._has_adts_headers:
            duration = self._read_adts_duration(packet)
        else:
            duration = (packet.duration or 0) * self._time_base
        delay = self._get_presentation_delay(packet)
        dts = None
        if raw_dts is not None:
            if self.last_raw_dts == -math.inf:
                self._first_delay = delay or 0
            dts = raw_dts + self.shift
            self.previous_raw_dts = self.last_raw_dts
            self.last_raw_dts = raw_dts
            self.next_dts = dts
            self._last_delay = duration if delay is None else delay
        elif duration and self.last_raw_dts > -math.inf:
            dts = self.next_dts
            # At first FFmpeg assumes that MPEG-1 has no presentation delay, even if its first frame has one.
            if self._is_mpeg1 and self._first_delay and not _is_mpeg1_b_frame(packet):
                delay = None
        pts = None if dts is None or delay is None else dts + delay
        if packet.dts is None and packet.pts is not None and not self._has_pes_packets:
            pts = packet.pts * self._time_base + self.shift
        self.next_dts += duration
        if pts is not None:
            self._recent_ends.append(pts + duration)
        elif dts is not None:
            self._recent_ends.append(self.next_dts + self._last_delay)
        return packet, pts, dts, duration

    def _get_presentation_delay(self, packet: Packet) -> float | None:
        """Return the presentation time minus the decoding time, or None if that is unknown or damaged."""
        if self._is_audio:
            return 0
        pts, dts = packet.pts, packet.dts
        if pts is None or dts is None:
            return None
        delay = (pts - dts) * self._time_base
        return delay if -_MAX_BACKWARD_STEP_SECONDS < delay < _MAX_PRESENTATION_DELAY_SECONDS else None

    def _read_adts_duration(self, packet: Packet) -> float:
        """Return the duration from the latest ADTS header. FFmpeg's own value ignores changes of the sample rate."""
        if packet.pos is not None:
            header = memoryview(packet)
            if len(header) > 6 and header[0] == 0xFF:
                rate_index = min(header[2] >> 2 & 15, len(_ADTS_RATES) - 1)
                frame_count = 1 + (header[6] & 3)
                self._adts_seconds = _AAC_FRAME_SAMPLES * frame_count / _ADTS_RATES[rate_index]
        return self._adts_seconds


def _is_mpeg1_b_frame(packet: Packet) -> bool:
    """Return whether the picture header in `packet` has the coding type of a B-frame."""
    _, _, header = bytes(memoryview(packet)[:_MPEG1_HEADER_SEARCH_BYTES]).partition(_MPEG1_PICTURE_START_CODE)
    return len(header) > 1 and header[1] >> 3 & 7 == _MPEG1_B_FRAME_TYPE


class TimestampNormalizer:
    """Assigns continuous times to the packets of one source.

    Until the first join, times equal the container's. After a join, all streams continue from the end of the longest.
    """

    def __init__(self) -> None:
        self._defects: list[Defect] = []
        self._ignore_damage_until = -math.inf
        # By stream index, for the current part.
        self._clocks: dict[int, _StreamClock] = {}
        # The stream whose gaps are reported as lost data.
        self._continuous_clock: _StreamClock | None = None
        # By kind of stream.
        self._earlier_part_ends: dict[str, float] = {}
        self._shift = 0.0
        self._max_gap = math.inf

    def iterate_packets(self, container: InputContainer, streams: Sequence[Stream]) -> Iterator[TimedPacket]:
        """Demux one part of the source. Call it for each part in order.

        Args:
            container: The opened part.
            streams: The streams to read.

        Yields:
            Each packet with its normalized presentation time, decoding time and duration.
        """
        self._create_clocks(container.format.name, streams)
        clocks = self._clocks
        unread_packets = demux(container, streams)
        buffered_packets = iter(self._align_part(unread_packets) if self._earlier_part_ends else [])
        while True:
            pending_packets = chain(buffered_packets, unread_packets)
            for packet in pending_packets:
                clock = clocks[packet.stream_index]
                raw_dts = clock.get_raw_dts(packet)
                if raw_dts is not None and self._is_jump(clock, raw_dts):
                    lookahead_packets = yield from self._resolve_jump(packet, raw_dts, pending_packets)
                    buffered_packets = iter([*lookahead_packets, *buffered_packets])
                    break
                self._record_packet_defects(clock, packet, raw_dts)
                yield clock.assign_times(packet, raw_dts)
            else:
                return

    def get_end(self, kind: str) -> float:
        """Return the latest end time so far of the streams of `kind`, "video" or "audio". -inf if there is none."""
        ends = [clock.end for clock in self._clocks.values() if clock.kind == kind]
        return max([self._earlier_part_ends.get(kind, -math.inf), *ends])

    def pop_defects(self, *, is_final: bool) -> list[Defect]:
        """Return the defects that have not been returned yet, with normalized times.

        Args:
            is_final: Whether to include recent damage, which a join may still explain.

        Returns:
            The defects, in the order of detection.
        """
        if not self._defects:
            return []
        defects = self._defects
        self._defects = [] if is_final else [defect for defect in defects if self._is_recent_damage(defect)]
        return [defect for defect in defects if defect not in self._defects]

    def _create_clocks(self, format_name: str, streams: Sequence[Stream]) -> None:
        """Save the end times of the previous part, and set up the state for the `streams` of a new part."""
        self._earlier_part_ends |= {
            clock.kind: self.get_end(clock.kind) for clock in self._clocks.values() if clock.end > -math.inf
        }
        self._clocks = {stream.index: _StreamClock(stream, format_name, self._shift) for stream in streams}
        audio_clocks = [clock for clock in self._clocks.values() if clock.kind == "audio"]
        if format_name in _MPEG_FORMATS:
            self._max_gap = _MAX_GAP_SECONDS if audio_clocks else _MAX_VIDEO_ONLY_GAP_SECONDS
        else:
            self._max_gap = math.inf
        # Video can have a variable frame rate, so its gaps count only in HLS without audio, where segments get lost.
        if audio_clocks:
            self._continuous_clock = audio_clocks[0]
        elif format_name == "hls":
            self._continuous_clock = next(iter(self._clocks.values()), None)
        else:
            self._continuous_clock = None

    def _get_latest_end(self) -> float:
        return max(self.get_end("video"), self.get_end("audio"))

    def _is_recent_damage(self, defect: Defect) -> bool:
        if defect.description != DAMAGED_PACKETS:
            return False
        return (defect.seconds or 0) > self._get_latest_end() - _MAX_SKEW_SECONDS

    def _record_packet_defects(self, clock: _StreamClock, packet: Packet, raw_dts: float | None) -> None:
        """Add a defect if `packet` is corrupt, and one if it follows a gap in the continuous stream."""
        if packet.is_corrupt and clock.next_dts > self._ignore_damage_until:
            self._defects.append(Defect(DAMAGED_PACKETS, clock.next_dts))
            self._ignore_damage_until = clock.next_dts + DAMAGE_INTERVAL_SECONDS
        if clock is not self._continuous_clock or raw_dts is None:
            return
        if clock.last_raw_dts == -math.inf or not packet.duration:
            return
        gap_seconds = raw_dts + clock.shift - clock.next_dts
        if gap_seconds > _MAX_UNREPORTED_GAP_SECONDS:
            description = f"{gap_seconds:.1f} s of {clock.kind} are missing, as after a lost segment or lost packets"
            self._defects.append(Defect(description, clock.next_dts))

    def _record_join(self, shift: float) -> None:
        """Record a join, after which `shift` applies. Demuxers flag the intact packets around a join as corrupt."""
        latest_end = self._get_latest_end()
        self._defects = [defect for defect in self._defects if not self._is_recent_damage(defect)]
        self._ignore_damage_until = latest_end + _MAX_SKEW_SECONDS
        gap_seconds = self._shift - shift
        if self._max_gap < gap_seconds < _WRAP_SECONDS / 2:
            description = f"a timestamp gap of {gap_seconds:.1f} s is closed, so later times are that much earlier"
            self._defects.append(Defect(description, latest_end))
        self._shift = shift

    def _is_jump(self, clock: _StreamClock, raw_dts: float) -> bool:
        """Return whether `raw_dts` steps backward, or forward by more than the maximum gap past all streams."""
        if raw_dts < clock.last_raw_dts - _MAX_BACKWARD_STEP_SECONDS:
            # If it still follows `previous_raw_dts`, then `last_raw_dts` was damaged.
            return raw_dts <= clock.previous_raw_dts or raw_dts < clock.last_raw_dts - _MAX_GAP_SECONDS
        if raw_dts - clock.last_raw_dts > self._max_gap:
            return -math.inf < self._get_latest_end() < raw_dts + clock.shift - self._max_gap
        return False

    def _align_part(self, packets: Iterator[Packet]) -> list[Packet]:
        """Choose the shift for a new part from its first `packets`, and return those that were consumed.

        The shift is unchanged if the times continue, as when a broadcast changes its streams.
        """
        lookahead_packets = []
        raw_starts: dict[_StreamClock, float] = {}
        for packet in islice(packets, _MAX_LOOKAHEAD_PACKETS):
            lookahead_packets.append(packet)
            clock = self._clocks[packet.stream_index]
            raw_dts = clock.get_raw_dts(packet)
            if raw_dts is not None:
                raw_starts.setdefault(clock, clock.get_raw_pts(packet, raw_dts))
                if len(raw_starts) == len(self._clocks) or raw_dts > raw_starts[clock] + _MAX_SKEW_SECONDS:
                    break

        latest_end = self._get_latest_end()
        part_start = min(raw_starts.values(), default=0)
        required_shifts = (
            self._earlier_part_ends.get(clock.kind, latest_end - _MAX_SKEW_SECONDS) - raw_start
            for clock, raw_start in raw_starts.items()
        )
        is_too_early = max(required_shifts, default=0) > self._shift + _MAX_BACKWARD_STEP_SECONDS
        is_too_late = part_start + self._shift > latest_end + self._max_gap
        # Outside MPEG formats, the times of a new part never continue those of the previous one.
        if self._max_gap == math.inf or is_too_early or is_too_late:
            self._record_join(latest_end - part_start)
        for clock in self._clocks.values():
            clock.restart(self._shift)
        return lookahead_packets

    def _resolve_jump(
        self, jump_packet: Packet, jump_dts: float, packets: Iterator[Packet]
    ) -> Generator[TimedPacket, None, list[Packet]]:
        """Read ahead in `packets` to decide whether the jump to `jump_dts` is a join or one damaged timestamp.

        Yield the packets of other streams that belong before the jump. Return the rest, to be processed again.
        """
        jump_clock = self._clocks[jump_packet.stream_index]
        lookahead_packets = [jump_packet]
        raw_starts = {jump_clock: jump_clock.get_raw_pts(jump_packet, jump_dts)}
        continuing_clocks = set()
        is_join_confirmed = False
        for packet in islice(packets, _MAX_LOOKAHEAD_PACKETS):
            clock = self._clocks[packet.stream_index]
            raw_dts = clock.get_raw_dts(packet)
            if clock not in raw_starts and self._is_continuation(clock, packet, raw_dts, jump_clock.next_dts):
                continuing_clocks.add(clock)
                yield clock.assign_times(packet, raw_dts)
                continue
            lookahead_packets.append(packet)
            if raw_dts is None:
                continue
            raw_starts.setdefault(clock, clock.get_raw_pts(packet, raw_dts))
            if clock is jump_clock and not is_join_confirmed:
                follows_old_times = 0 < raw_dts - jump_clock.last_raw_dts < _MAX_GAP_SECONDS
                follows_jump = 0 <= raw_dts - jump_dts < _MAX_SKEW_SECONDS
                if follows_old_times and not follows_jump:
                    jump_packet.pts = jump_packet.dts = None
                    return lookahead_packets
                is_join_confirmed = True
            if is_join_confirmed and (len(raw_starts) == len(self._clocks) or raw_dts > jump_dts + _MAX_SKEW_SECONDS):
                break

        # A stream that has continued well past the jump has independent timestamps, and keeps its shift.
        independent_clocks = {
            clock
            for clock in continuing_clocks
            if clock not in raw_starts and clock.next_dts > jump_clock.end + _MAX_SKEW_SECONDS / 2
        }
        shifted_clocks = [clock for clock in self._clocks.values() if clock not in independent_clocks]
        self._record_join(max(clock.end for clock in shifted_clocks) - min(raw_starts.values()))
        for clock in shifted_clocks:
            clock.restart(self._shift)
        return lookahead_packets

    def _is_continuation(self, clock: _StreamClock, packet: Packet, raw_dts: float | None, jump_time: float) -> bool:
        """Return whether `packet` continues its stream's times, although another stream jumped at `jump_time`."""
        if raw_dts is None:
            return True
        is_recent = clock.get_raw_pts(packet, raw_dts) + clock.shift > jump_time - _MAX_SKEW_SECONDS
        return is_recent and raw_dts > clock.last_raw_dts and not self._is_jump(clock, raw_dts)
