"""Collect a table of a file's packets in one pass. `stream_scan` does so for the formats that have no index."""

from array import array

import av
import numpy as np
from av.container import InputContainer

from .defects import DAMAGE_INTERVAL_SECONDS, DAMAGED_PACKETS, Defect, find_unsupported_tracks
from .display_times import MAX_REORDER_SECONDS, has_misordered_timestamps
from .frame_converter import get_orientation
from .keyframes import PacketParser
from .metadata import AudioMetadata
from .packet_table import TICK_SECONDS
from .source import JOINED_FILES_CAUSE, Source
from .tracks import (
    AudioTrack,
    Packet,
    choose_track,
    choose_video_stream,
    compute_display_size,
    decode,
    demux,
    list_audio_streams,
    list_video_streams,
    select_streams,
)

# The columns of `PacketScan.packet_table`. A hidden packet is not displayed, such as one that an edit list removes.
COLUMN_COUNT = 5
TIMESTAMP, DURATION, SIZE, IS_KEYFRAME, IS_HIDDEN = range(COLUMN_COUNT)

# A valid packet of at most this size can consist of zeros.
_MAX_ZERO_PACKET_BYTES = 8


class PacketScan:
    """The result of a pass over a file's packets. A subclass makes the pass in its constructor.

    Times in seconds, including those of `defects`, are on the container's clock.

    Args:
        source: The file.

    Attributes:
        packet_table: One row for each video packet, in decoding order, [packets, COLUMN_COUNT].
        positions: The byte offset of each row. Empty if the container can seek by time.
        time_base: The unit of the table's timestamps and durations, in seconds.
        uses_decoding_order: Whether the table's timestamps are in decoding order instead of display order.
        first_frame: The first frame that could be decoded. `orientation` and `display_size` are set with it.
        first_frame_timestamp: Its presentation timestamp, if known.
        first_output_timestamp: The timestamp of the packet after which the decoder returned it.
        first_sample_time: For a file without video, the time of the first decodable audio sample.
    """

    def __init__(self, source: Source) -> None:
        self.source = source
        self.defects: list[Defect] = []
        self.has_video = False
        self.packet_table = np.zeros((0, COLUMN_COUNT), np.int64)
        self.positions = np.zeros(0, np.int64)
        self.time_base = TICK_SECONDS
        self.uses_decoding_order = False
        self.first_frame: av.VideoFrame | None = None
        self.first_frame_timestamp: int | None = None
        self.first_output_timestamp: int | None = None
        self.first_sample_time: float | None = None
        self.audio = AudioMetadata([], np.zeros((0, 2), np.int64), np.zeros((0, 3), np.int64))
        self.audio_start = np.inf
        self.audio_end = -np.inf

    def report_undecodable_start(self, frame_count: int) -> None:
        """Add a defect for `frame_count` frames before the first decodable keyframe, unless it is 0."""
        if frame_count:
            self.defects.append(Defect(f"{frame_count} frames before the first decodable keyframe are omitted"))

    def _register_streams(self, container: InputContainer) -> tuple[av.VideoStream | None, list[av.AudioStream]]:
        """Return the video stream and the audio streams of one part, and record its audio tracks."""
        video = choose_video_stream(container, self.source.name) if list_video_streams(container) else None
        audio_streams = list_audio_streams(container, self.source.name)
        self.has_video |= video is not None
        self.audio.tracks.append([AudioTrack.from_stream(stream) for stream in audio_streams])
        self.defects += find_unsupported_tracks(self.audio.tracks[-1])
        return video, audio_streams

    def _choose_default_audio(self, audio_streams: list[av.AudioStream]) -> av.AudioStream | None:
        track_index = choose_track(self.audio.tracks[-1], None)
        return None if track_index is None else audio_streams[track_index]

    def _try_decode_first_frame(self, stream: av.VideoStream, packet: Packet | None) -> None:
        if frames := decode(stream, packet):
            self.first_frame = frames[0]
            self.orientation = get_orientation(frames[0])
            self.display_size = compute_display_size(stream, frames[0], self.orientation, self.source.name)

    def _try_decode_first_sample(self, stream: av.AudioStream, packet: Packet) -> None:
        if frames := decode(stream, packet):
            self.first_sample_time = (frames[0].pts or 0) * float(stream.time_base)


class IndexedScan(PacketScan):
    """Scans a container that can seek by time, such as MP4 or Matroska.

    Without video, `packet_table` lists the packets of the default audio track.

    Args:
        source: The file.
        container: The opened file, from which no packet has been read.
    """

    def __init__(self, source: Source, container: InputContainer) -> None:
        super().__init__(source)
        video, audio_streams = self._register_streams(container)
        default_audio = self._choose_default_audio(audio_streams)
        main_stream = video or default_audio
        if main_stream is None:
            return
        self.time_base = float(main_stream.time_base)
        self.uses_decoding_order = video is not None and container.format.name == "avi"

        other_streams = [stream for stream in audio_streams if stream is not main_stream]
        # An MP4's index lists every packet, so its audio need not be read.
        has_complete_index = container.format.name.startswith("mov")
        last_packet, other_last_packets = self._read_packets(
            container, main_stream, [] if has_complete_index else other_streams
        )
        if self._has_timestamp_restart():
            raise source.build_error(JOINED_FILES_CAUSE)

        audio_ends = [_compute_packet_end(packet) for packet in other_last_packets]
        if has_complete_index:
            audio_ends += [_compute_end_from_index(stream) for stream in other_streams]
        if video is None:
            packet_ends = self.packet_table[:, TIMESTAMP] + self.packet_table[:, DURATION]
            audio_ends.append(float(packet_ends.max(initial=0)) * self.time_base)
        else:
            self._finish_video(video, last_packet)
        self.audio_end = max(audio_ends, default=-np.inf)
        if default_audio and default_audio.start_time is not None:
            self.audio_start = float(default_audio.start_time * default_audio.time_base)

    def _read_packets(
        self,
        container: InputContainer,
        main_stream: av.VideoStream | av.AudioStream,
        other_streams: list[av.AudioStream],
    ) -> tuple[Packet | None, list[Packet]]:
        """Fill `packet_table` from `main_stream`. Return its last packet, and those of `other_streams`."""
        rows = array("q")
        last_packet = None
        other_last_packets = {}
        main_index = main_stream.index
        uses_dts = self.uses_decoding_order
        needs_first_output = True
        parser = PacketParser(main_stream.codec_context) if isinstance(main_stream, av.VideoStream) else None
        for packet in container.demux(select_streams(container, [main_stream, *other_streams])):
            size = packet.size
            if not size:
                continue
            if packet.stream_index != main_index:
                other_last_packets[packet.stream_index] = packet
                continue
            if parser:
                parser.update_keyframe_flag(packet)
                if parser.is_malformed(packet):
                    self._report_damage((packet.pts or 0) * self.time_base)
            timestamp = packet.dts if uses_dts else packet.pts
            if needs_first_output:
                if isinstance(main_stream, av.VideoStream):
                    self._try_decode_first_frame(main_stream, packet)
                    if self.first_frame is not None:
                        self.first_output_timestamp = timestamp
                else:
                    self._try_decode_first_sample(main_stream, packet)
                needs_first_output = self.first_frame is None and self.first_sample_time is None
            if timestamp is not None:
                rows.extend((timestamp, packet.duration or 0, size, packet.is_keyframe, packet.is_discard))
            last_packet = packet
        self.packet_table = np.frombuffer(rows, np.int64).reshape(-1, COLUMN_COUNT)
        return last_packet, list(other_last_packets.values())

    def _report_damage(self, seconds: float) -> None:
        previous_seconds = self.defects[-1].seconds if self.defects else None
        if previous_seconds is None or seconds > previous_seconds + DAMAGE_INTERVAL_SECONDS:
            self.defects.append(Defect(DAMAGED_PACKETS, seconds))

    def _has_timestamp_restart(self) -> bool:
        """Detect joined files: a large decrease in time, together with keyframes that are out of order.

        At a low frame rate, reordering also causes large decreases, but it never changes the order of keyframes.
        """
        visible = self.packet_table[self.packet_table[:, IS_HIDDEN] == 0]
        min_step_seconds = np.diff(visible[:, TIMESTAMP]).min(initial=0) * self.time_base
        keyframe_timestamps = visible[visible[:, IS_KEYFRAME] == 1, TIMESTAMP]
        return bool(min_step_seconds < -MAX_REORDER_SECONDS and (np.diff(keyframe_timestamps) <= 0).any())

    def _finish_video(self, video: av.VideoStream, last_packet: Packet | None) -> None:
        """Reject a zero-filled end, drain the decoder if it returned no frame, and check the timestamp order."""
        if last_packet is not None and _is_zero_filled(last_packet) and video.codec_context.name != "rawvideo":
            raise self.source.build_error("the file is truncated: its end is all zeros, as in an unfinished download")
        if self.first_frame is None:
            self._try_decode_first_frame(video, None)
        if self.uses_decoding_order:
            return
        if self.first_frame is not None:
            self.first_frame_timestamp = self.first_frame.pts
        if video.codec_context.has_b_frames and (np.diff(self.packet_table[:, TIMESTAMP]) >= 0).all():
            with self.source.open() as container:
                stream = choose_video_stream(container, self.source.name)
                self.uses_decoding_order = has_misordered_timestamps(stream, demux(container, [stream]))


def _is_zero_filled(packet: Packet) -> bool:
    return packet.size > _MAX_ZERO_PACKET_BYTES and not any(bytes(packet))


def _compute_packet_end(packet: Packet) -> float:
    return ((packet.pts or 0) + (packet.duration or 0)) * float(packet.time_base)


def _compute_end_from_index(stream: av.AudioStream) -> float:
    """Return the end of `stream` in seconds. The header's value is exact, and is used if the index agrees with it."""
    last_timestamps = [entry.timestamp for entry in stream.index_entries[-2:]]
    if not last_timestamps:
        return -np.inf
    header_end = (stream.start_time or 0) + (stream.duration or 0)
    extrapolated_end = 2 * last_timestamps[-1] - last_timestamps[0]
    end = header_end if last_timestamps[0] < header_end < extrapolated_end else extrapolated_end
    return end * float(stream.time_base)
