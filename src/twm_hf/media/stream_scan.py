"""Collect the packet table of a file in one of `STREAM_FORMATS`, and repair its missing or damaged timestamps."""

from array import array
from collections.abc import Iterable
from itertools import starmap
from typing import NamedTuple

import av
import numpy as np
from av.container import InputContainer
from numpy.typing import NDArray

from .display_times import (
    MAX_REORDER_SECONDS,
    ONE_FRAME_DELAY_CODECS,
    Timestamps,
    fill_by_decoding,
    fill_from_decoding_times,
    has_misordered_timestamps,
)
from .keyframes import PacketParser
from .metadata import AudioMetadata
from .packet_scan import COLUMN_COUNT, IS_HIDDEN, IS_KEYFRAME, TIMESTAMP, PacketScan
from .packet_table import NO_TIMESTAMP, TICK_SECONDS, TableReader
from .source import Source
from .timestamp_normalizer import MAX_REORDER_PACKETS, TimestampNormalizer
from .tracks import Packet, choose_video_stream, has_whole_frames

# During the scan, the table has two more columns: the decoding timestamp and the byte offset.
_DTS = COLUMN_COUNT
_POSITION = COLUMN_COUNT + 1
_SCAN_COLUMN_COUNT = COLUMN_COUNT + 2


class _VideoPart(NamedTuple):
    """The rows of one part's video packets, and the properties of its codec."""

    first_row: int
    end_row: int
    codec: str
    has_whole_frames: bool
    has_b_frames: bool


class StreamScan(PacketScan):
    """Scans a format without an index. Records each packet's byte offset, and its time on one clock for all parts.

    Args:
        source: The file.
        parts: The byte offset and the opened container of each part, in order.
    """

    def __init__(self, source: Source, parts: Iterable[tuple[int, InputContainer]]) -> None:
        super().__init__(source)
        self._normalizer = TimestampNormalizer()
        self._video_rows = array("q")
        self._audio_rows = array("q")
        part_starts, video_parts = self._read_parts(parts)

        part_spans = np.array([part_starts, [*part_starts[1:], source.size]], np.int64).T
        audio_packets = np.frombuffer(self._audio_rows, np.int64).reshape(-1, 3)
        self.audio = AudioMetadata(self.audio.tracks, part_spans, audio_packets)
        audio_timestamps = audio_packets[audio_packets[:, 2] != NO_TIMESTAMP, 2]
        if len(audio_timestamps):
            self.audio_start = float(audio_timestamps[0] * TICK_SECONDS)

        table = np.frombuffer(self._video_rows, np.int64).reshape(-1, _SCAN_COLUMN_COUNT)
        self.packet_table = table[:, :COLUMN_COUNT]
        self.positions = table[:, _POSITION].copy()
        with TableReader(source, part_spans, self.positions, self._choose_video_stream) as reader:
            for part in video_parts:
                _repair_timestamps(table[part.first_row : part.end_row], part, reader)

        self.defects += self._normalizer.pop_defects(is_final=True)
        is_omitted = (table[:, IS_HIDDEN] == 1) & (table[:, TIMESTAMP] != NO_TIMESTAMP)
        self.report_undecodable_start(int(is_omitted.sum()))
        if self.first_frame is not None and self.first_frame.pts is not None:
            self.first_frame_timestamp = int(table[self.first_frame.pts, TIMESTAMP])

    @property
    def _row_count(self) -> int:
        return len(self._video_rows) // _SCAN_COLUMN_COUNT

    def _choose_video_stream(self, container: InputContainer, _part_index: int) -> av.VideoStream:
        return choose_video_stream(container, self.source.name)

    def _read_parts(self, parts: Iterable[tuple[int, InputContainer]]) -> tuple[list[int], list[_VideoPart]]:
        """Read all `parts`. Return their byte offsets, and a description of those that have video packets."""
        part_starts = []
        video_parts = []
        for start, container in parts:
            part_starts.append(start)
            first_row = self._row_count
            video = self._read_part(start, container)
            if video and self._row_count > first_row:
                context = video.codec_context
                video_parts.append(
                    _VideoPart(
                        first_row, self._row_count, context.name, has_whole_frames(context), context.has_b_frames
                    )
                )
        return part_starts, video_parts

    def _read_part(self, start: int, container: InputContainer) -> av.VideoStream | None:
        """Append a row for each packet of the part at byte offset `start`, and return its video stream."""
        video, audio_streams = self._register_streams(container)
        streams = [video, *audio_streams] if video else [*audio_streams]
        audio_track_indices = {stream.index: track_index for track_index, stream in enumerate(audio_streams)}
        # A packet without an offset gets the latest offset of its stream.
        positions = {stream.index: start for stream in streams}
        main_audio = None if video else self._choose_default_audio(audio_streams)
        parser = PacketParser(video.codec_context) if video else None
        for packet, pts_seconds, dts_seconds, duration_seconds in self._normalizer.iterate_packets(container, streams):
            index = packet.stream_index
            pts = NO_TIMESTAMP if pts_seconds is None else round(pts_seconds / TICK_SECONDS)
            offset = packet.pos
            if offset is not None and start + offset > positions[index]:
                positions[index] = start + offset
            if index in audio_track_indices:
                self._audio_rows.extend((audio_track_indices[index], positions[index], pts))
                if main_audio and self.first_sample_time is None and index == main_audio.index:
                    self._try_decode_first_sample(main_audio, packet)
                continue
            if parser:
                parser.update_keyframe_flag(packet)
            if self.first_frame is None and video:
                # The decoder copies `pts` to the frame, which then identifies its row.
                packet.pts = self._row_count
                self._try_decode_first_frame(video, packet)
            dts = NO_TIMESTAMP if dts_seconds is None else round(dts_seconds / TICK_SECONDS)
            duration = round(duration_seconds / TICK_SECONDS)
            self._video_rows.extend((pts, duration, packet.size, packet.is_keyframe, 0, dts, positions[index]))
        if self.first_frame is None and video:
            self._try_decode_first_frame(video, None)
        self.audio_end = self._normalizer.get_end("audio")
        return video


def _repair_timestamps(table: NDArray[np.int64], part: _VideoPart, reader: TableReader) -> None:
    """Give each frame of `part` a presentation timestamp, in place in `table`, which holds the part's rows."""
    pts, durations, _, is_keyframe, _, dts, positions = table.T
    if part.has_b_frames and part.has_whole_frames:
        _clear_misordered_timestamps(table, part.first_row, reader)
    if part.has_whole_frames:
        # Where a start code spans two PES packets, FFmpeg gives the second one's time to the frame before as well.
        is_duplicate = (np.diff(positions) == 0) & (dts[:-1] == dts[1:]) & (dts[1:] != NO_TIMESTAMP)
        pts[:-1][is_duplicate] = NO_TIMESTAMP
    _clear_damaged_timestamps(pts, dts)
    if part.codec in ONE_FRAME_DELAY_CODECS:
        fill_from_decoding_times(pts, dts, durations)
    is_missing = pts == NO_TIMESTAMP
    # The second field of an interlaced frame can be a separate packet, which needs no timestamp.
    if part.has_whole_frames or (is_missing[1:] & is_missing[:-1]).any():
        fill_by_decoding(reader, part.first_row, pts, durations, is_keyframe)
    _hide_undisplayable_packets(table)


def _clear_misordered_timestamps(table: NDArray[np.int64], first_row: int, reader: TableReader) -> None:
    """If the timestamps of one part contradict the display order, clear all but those of keyframes."""
    pts = table[:, TIMESTAMP]
    valid_timestamps = pts[pts != NO_TIMESTAMP]
    is_ascending = (np.diff(valid_timestamps) >= 0).all()
    if not is_ascending and len(np.unique(valid_timestamps)) == len(valid_timestamps):
        return

    def set_timestamp(row: int, packet: Packet) -> Packet:
        timestamp = pts.item(row - first_row)
        packet.pts = None if timestamp == NO_TIMESTAMP else timestamp
        return packet

    packets = starmap(set_timestamp, reader.read_packets_from(first_row))
    if has_misordered_timestamps(reader.stream, packets):
        is_predicted = table[:, IS_KEYFRAME] == 0
        table[is_predicted, TIMESTAMP] = NO_TIMESTAMP
        table[is_predicted, _DTS] = NO_TIMESTAMP


def _clear_damaged_timestamps(pts: Timestamps, dts: Timestamps) -> None:
    """Clear each `pts` that is too far from `dts` to be valid: a frame is displayed soon after it is decoded."""
    tolerance = MAX_REORDER_SECONDS / TICK_SECONDS
    lookahead = 2 * MAX_REORDER_PACKETS
    later_dts = np.maximum.accumulate(dts)[lookahead:]
    checked_pts = pts[: len(later_dts)]
    is_too_late = (checked_pts > later_dts + tolerance) & (dts[lookahead:] != NO_TIMESTAMP)
    checked_pts[is_too_late] = NO_TIMESTAMP
    is_too_early = (dts != NO_TIMESTAMP) & (pts < dts - tolerance)
    pts[is_too_early] = NO_TIMESTAMP


def _hide_undisplayable_packets(table: NDArray[np.int64]) -> None:
    """Hide the packets that have no timestamp or precede the first keyframe, in decoding or in display order."""
    pts = table[:, TIMESTAMP]
    is_keyframe = table[:, IS_KEYFRAME]
    has_timestamp = pts != NO_TIMESTAMP
    is_keyframe &= has_timestamp
    # Without any keyframe, decoding starts at the first packet that has a timestamp.
    start_row = int(np.argmax(is_keyframe if is_keyframe.any() else has_timestamp))
    is_keyframe[start_row] = has_timestamp[start_row]
    table[:, IS_HIDDEN] = ~has_timestamp | (pts < pts[start_row])
    table[:start_row, IS_HIDDEN] = True
