"""Random access to a video stream, decoding as little as the codec allows."""

from collections.abc import Iterator
from contextlib import ExitStack
from dataclasses import dataclass
from itertools import chain, starmap

import av
import numpy as np
from av.container import InputContainer
from av.video.frame import PictureType

from .display_times import Timestamps
from .keyframes import PARSED_CODECS
from .metadata import FileTimeline
from .packet_table import NO_TIMESTAMP, TableReader
from .source import Source
from .tracks import Packet, choose_video_stream, decode, demux, has_whole_frames

# In some containers a seek can end after its target. It is then repeated with the next margin.
_SEEK_MARGINS_SECONDS = (0, 1, 4, 16)
_SKIPPING_CODECS = ("h264", "hevc", "mpeg2video")
# In a longer keyframe interval, the decoder keeps its state between reads.
_LONG_INTERVAL_SECONDS = 30

type TimedFrame = tuple[int, av.VideoFrame]


def can_skip_frames(context: av.VideoCodecContext) -> bool:
    """Return whether the decoder of `context` can drop the frames that no other frame depends on."""
    return context.name in _SKIPPING_CODECS and has_whole_frames(context)


def is_predicted(frame: av.VideoFrame) -> bool:
    """Return whether `frame` depends on other frames."""
    return frame.pict_type in (PictureType.P, PictureType.B, PictureType.S)


def group_by_keyframe(timeline: FileTimeline, timestamps: Timestamps) -> list[tuple[int, Timestamps]]:
    """Split ascending `timestamps` by keyframe interval, so that each group can be decoded independently.

    Args:
        timeline: The video's timeline.
        timestamps: Entries of `timeline.stamps`.

    Returns:
        Each group with the index of its keyframe in `timeline.key_stamps`, which is -1 before the first keyframe.
    """
    keyframe_indices = np.searchsorted(timeline.key_stamps, timestamps, side="right") - 1
    unique_indices, group_starts = np.unique(keyframe_indices, return_index=True)
    return list(zip(unique_indices.tolist(), np.split(timestamps, group_starts)[1:], strict=True))


@dataclass
class _Cursor:
    """A position in the decoder's output.

    Attributes:
        keyframe_index: The index of the keyframe interval that is being read.
        frames: The frames after `current` and `following`.
        current: The frame at the position.
        following: The next frame, if it has been taken from `frames`.
    """

    keyframe_index: int
    frames: Iterator[TimedFrame]
    current: TimedFrame
    following: TimedFrame | None = None

    def advance_to(self, timestamp: int) -> None:
        """Move to the last frame whose timestamp is at most `timestamp`."""
        while self.current[0] < timestamp:
            self.following = self.following or next(self.frames, None)
            if self.following is None or self.following[0] > timestamp:
                return
            self.current = self.following
            self.following = None


class Decoder(ExitStack):
    """Decodes the frames of an open file by timestamp. Close it, or use it as a context manager.

    Args:
        source: The file.
        timeline: Its timeline.
        thread_count: The number of codec threads.
    """

    def __init__(self, source: Source, timeline: FileTimeline, thread_count: int) -> None:
        super().__init__()
        self.frames_decoded = 0
        self.thread_count = thread_count
        self._source = source
        self._timeline = timeline
        self._uses_decoding_order = timeline.reorder_delay >= 0
        self._table_reader: TableReader | None = None
        self._cursor: _Cursor | None = None
        self._pending_timestamps: set[int] = set()
        self._last_requested_timestamp = 0
        self._allows_skipping = True
        if len(timeline.parts):
            table = TableReader(
                source, timeline.parts, timeline.positions, lambda part, _: self._configure_stream(part)
            )
            self._table_reader = self.enter_context(table)
        else:
            self._open()

    @property
    def is_suspended(self) -> bool:
        """Whether the last read ended inside a long keyframe interval, where another read can resume."""
        return self._cursor is not None

    def get_resume_distance(self, keyframe_index: int, timestamp: int) -> int | None:
        """Measure how far the decoder is from a frame.

        Args:
            keyframe_index: The index of the frame's keyframe interval.
            timestamp: The frame's timestamp.

        Returns:
            The difference in timestamps, or None if the decoder would have to restart at a keyframe.
        """
        if self._cursor is None or self._cursor.keyframe_index != keyframe_index or self._cursor.current[0] > timestamp:
            return None
        return timestamp - self._cursor.current[0]

    def close(self) -> None:
        """Close the file, and release the frames of a suspended read."""
        self._cursor = None
        super().close()

    def read_frames_at(self, keyframe_index: int, requested: Timestamps) -> Iterator[TimedFrame]:
        """Decode one group of `group_by_keyframe`.

        Args:
            keyframe_index: The index of the group's keyframe.
            requested: The group's ascending timestamps.

        Yields:
            For each timestamp, the frame displayed at that time, preceded by the frame's actual timestamp.

        Raises:
            MediaError: The file has changed, or no frame can be decoded.
        """
        timestamps = requested.tolist()
        is_long_interval = self._get_interval_seconds(keyframe_index) > _LONG_INTERVAL_SECONDS
        cursor = None if self.get_resume_distance(keyframe_index, timestamps[0]) is None else self._cursor
        self._cursor = None
        self._last_requested_timestamp = timestamps[-1]
        self._pending_timestamps = set(timestamps)
        cursor = cursor or self._start_cursor(keyframe_index, timestamps, is_resumable=is_long_interval)
        for index, timestamp in enumerate(timestamps):
            cursor.advance_to(timestamp)
            if cursor.current[0] != timestamp and self._allows_skipping and can_skip_frames(self._stream.codec_context):
                # The substitute for a damaged frame must not depend on which other frames were requested.
                self._allows_skipping = False
                cursor = self._start_cursor(keyframe_index, timestamps[index:], is_resumable=is_long_interval)
                cursor.advance_to(timestamp)
            self._source.check_unchanged()
            if is_long_interval and index == len(timestamps) - 1:
                self._cursor = cursor
            yield cursor.current

    def _get_interval_seconds(self, keyframe_index: int) -> float:
        """Return the duration of the keyframe interval that starts at `keyframe_index`."""
        timeline = self._timeline
        start = timeline.key_stamps[keyframe_index] if keyframe_index >= 0 else timeline.stamps[0]
        is_last_interval = keyframe_index + 1 >= len(timeline.key_stamps)
        end = timeline.stamps[-1] if is_last_interval else timeline.key_stamps[keyframe_index + 1]
        start_index, end_index = timeline.stamps.searchsorted([start, end]).clip(max=len(timeline.stamps) - 1)
        return float(timeline.seconds[end_index] - timeline.seconds[start_index])

    def _start_cursor(self, keyframe_index: int, timestamps: list[int], *, is_resumable: bool) -> _Cursor:
        """Start decoding at `keyframe_index`, or at the latest earlier keyframe that can reach `timestamps`."""
        for start_index in range(keyframe_index, min(keyframe_index, 0) - 1, -1):
            self._pending_timestamps = set(timestamps)
            frames = self._decode_from(start_index, is_resumable=is_resumable)
            first_output = next(frames, None)
            if first_output is None:
                continue
            first_timestamp, first_frame = first_output
            # For codecs that `PacketParser` does not parse, the container's keyframe flag may be wrong.
            is_false_keyframe = self._stream.codec_context.name not in PARSED_CODECS and is_predicted(first_frame)
            if start_index <= 0 or (first_timestamp <= timestamps[0] and not is_false_keyframe):
                return _Cursor(keyframe_index, frames, first_output)
        self._source.check_unchanged()
        raise self._source.build_error("none of its frames can be decoded")

    def _decode_from(self, keyframe_index: int, *, is_resumable: bool) -> Iterator[TimedFrame]:
        """Yield the frames from `keyframe_index` on. Frames that were not requested may be omitted."""
        packets = self._read_packets_from(keyframe_index)
        if self._uses_decoding_order:
            packets = map(self._set_decoding_timestamp, packets)
        else:
            packets = self._filter_required_packets(packets, is_resumable=is_resumable)
        previous_timestamp = None
        for packet in chain(packets, [None]):
            for frame in decode(self._stream, packet):
                self.frames_decoded += 1
                timestamp = self._resolve_frame_timestamp(frame, previous_timestamp, is_from_start=keyframe_index <= 0)
                if timestamp is not None and timestamp >= self._timeline.stamps[0]:
                    previous_timestamp = timestamp
                    yield timestamp, frame

    def _resolve_frame_timestamp(
        self, frame: av.VideoFrame, previous_timestamp: int | None, *, is_from_start: bool
    ) -> int | None:
        """Return the timeline's timestamp for a decoded `frame`, or None if it cannot be determined.

        A frame without a timestamp is taken to follow the frame at `previous_timestamp`.
        """
        timestamps = self._timeline.stamps
        timestamp = frame.dts if self._uses_decoding_order else frame.pts
        if timestamp is None:
            if previous_timestamp is None:
                return int(timestamps[0]) if is_from_start else None
            next_index = int(np.searchsorted(timestamps, previous_timestamp, side="right"))
            return int(timestamps[min(next_index, len(timestamps) - 1)])
        if self._uses_decoding_order:
            index = timestamps.searchsorted(timestamp) - self._timeline.reorder_delay
            return timestamps.item(index) if 0 <= index < len(timestamps) else None
        return int(timestamp)

    def _set_decoding_timestamp(self, packet: Packet) -> Packet:
        packet.dts = self._get_packet_timestamp(packet)
        return packet

    def _get_packet_timestamp(self, packet: Packet) -> int | None:
        return packet.dts if self._container.format.name == "avi" else packet.pts

    def _filter_required_packets(self, packets: Iterator[Packet], *, is_resumable: bool) -> Iterator[Packet]:
        """Yield `packets` up to the last requested one, letting the codec skip unrequested non-reference frames.

        With `is_resumable`, do not stop, since draining discards the reference frames, and drop no later frame.
        """
        context = self._stream.codec_context
        for packet in packets:
            if can_skip_frames(context):
                is_required = packet.pts is None or packet.pts in self._pending_timestamps
                is_required = is_required or (is_resumable and (packet.pts or 0) > self._last_requested_timestamp)
                context.skip_frame = "NONREF" if self._allows_skipping and not is_required else "DEFAULT"
            yield packet
            self._pending_timestamps.discard(packet.pts)
            if is_resumable or self._pending_timestamps:
                continue
            # VP8 gives a hidden reference frame the timestamp of the frame that follows it.
            if has_whole_frames(context) and (packet.is_keyframe or context.name != "vp8"):
                return

    def _read_packets_from(self, keyframe_index: int) -> Iterator[Packet]:
        if self._table_reader:
            packets = self._table_reader.read_packets_from(int(self._timeline.key_rows[max(keyframe_index, 0)]))
            self._stream = self._table_reader.stream
            return starmap(self._set_table_timestamp, packets)
        return self._seek_to_keyframe(keyframe_index)

    def _set_table_timestamp(self, row: int, packet: Packet) -> Packet:
        timestamp = self._timeline.packet_stamps.item(row)
        packet.pts = None if timestamp == NO_TIMESTAMP else timestamp
        return packet

    def _seek_to_keyframe(self, keyframe_index: int) -> Iterator[Packet]:
        """Return the packets from `keyframe_index` on. If every seek misses it, read from the start of the file."""
        if keyframe_index < 0:
            self._open()
            return self._demux()
        timestamp = int(self._timeline.key_stamps[keyframe_index])
        for margin in (*_SEEK_MARGINS_SECONDS, None):
            if margin is None:
                self._open()
            elif not self._try_seek(timestamp - round(margin / self._time_base)):
                continue
            packets = self._demux()
            for packet in packets:
                packet_timestamp = self._get_packet_timestamp(packet)
                if packet.is_keyframe and packet_timestamp is not None and packet_timestamp >= timestamp:
                    if packet_timestamp == timestamp:
                        return chain([packet], packets)
                    break
        self._source.check_unchanged()
        raise self._source.build_error("the file is damaged (a keyframe cannot be found again)")

    def _try_seek(self, timestamp: int) -> bool:
        try:
            self._container.seek(timestamp, stream=self._stream)
        except av.FFmpegError:
            return False
        return True

    def _demux(self) -> Iterator[Packet]:
        return demux(self._container, [self._stream])

    def _open(self) -> None:
        self.close()
        self._container = self.enter_context(self._source.open())
        self._stream = self._configure_stream(self._container)
        self._time_base = float(self._stream.time_base)

    def _configure_stream(self, container: InputContainer) -> av.VideoStream:
        stream = choose_video_stream(container, self._source.name)
        stream.codec_context.thread_type = "AUTO"
        stream.codec_context.thread_count = self.thread_count
        return stream
