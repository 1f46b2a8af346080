"""Decoding of a live source to sampled frames and mono audio, on one monotonic clock that starts at its first frame."""

import math
from collections import deque
from collections.abc import Callable, Generator, Iterator, Sequence
from contextlib import closing
from functools import partial
from typing import NamedTuple

import av
import numpy as np
from av.container import InputContainer
from numpy.typing import NDArray

from ..types import Samples
from .decoder import can_skip_frames, is_predicted
from .defects import Defect, find_unsupported_tracks
from .errors import MediaError
from .frame_converter import FrameConverter, Orientation, get_orientation
from .keyframes import PacketParser
from .live_input import LiveSource, describe_live_source, describe_timeout, open_live_source
from .mono import MonoChunk, MonoDecoder
from .packet_buffer import DecodeEndFunction, PacketBuffer
from .probe import compute_total_duration
from .timeline import compute_step_index
from .timestamp_normalizer import TimestampNormalizer
from .tracks import (
    AudioTrack,
    Packet,
    TrackChoice,
    build_missing_track_error,
    choose_track,
    choose_video_stream,
    compute_display_size,
    decode,
    list_audio_streams,
    list_video_streams,
)

Size = tuple[int, int]
# A video packet's presentation time in seconds, whether it is a keyframe, and its size in bytes.
PacketRow = tuple[float, bool, int]

# Non-reference frames are skipped only if a sampling step contains more than this many frames.
_MIN_FRAMES_PER_STEP_TO_SKIP = 8
# A frame within this many frame periods after the start of a step may be sampled, so it is never skipped.
_SAMPLING_WINDOW_PERIODS = 1.5
_STEP_TOLERANCE_SECONDS = 1e-4
# Limits on what is buffered until the first frame is decoded, which defines time zero.
_MAX_STARTUP_AUDIO_CHUNKS = 40
_MAX_STARTUP_VIDEO_PACKETS = 64
# A decoder outputs a frame at about its presentation time. One this far ahead of the decode time has a corrupt `pts`.
_MAX_PTS_LEAD_SECONDS = 10
_DEFAULT_FRAME_RATE = 25


class LiveFrame(NamedTuple):
    """A sampled frame, whose pixels are converted on demand.

    Attributes:
        seconds: Its presentation time.
        size: Its display (width, height).
        pixels: Takes a (width, height), and returns the RGB pixels at that size.
        packets: The video packets that were received since the previous sampled frame.
    """

    seconds: float
    size: Size
    pixels: Callable[[Size], NDArray[np.uint8]]
    packets: Sequence[PacketRow] = ()


class AudioChunk(NamedTuple):
    """Contiguous mono samples. `seconds` is the time of the first one."""

    seconds: float
    sample_rate: int
    samples: Samples


class EndOfStream(NamedTuple):
    """The last event of a source. `seconds` is where the longer of its video and its audio ends."""

    seconds: float


def read_live(
    source: LiveSource,
    step: float,
    *,
    input_format: str | None,
    timeout_seconds: float,
    audio_track: TrackChoice = None,
    compute_decode_end: DecodeEndFunction = lambda frame_times, packet_sizes, end: end,
) -> Generator[LiveFrame | AudioChunk | Defect | EndOfStream]:
    """Read a source once, as its data arrives.

    Args:
        source: A binary pipe, a URL, or the path of a device or of a file that may still grow.
        step: The sampling interval in seconds.
        input_format: The name of an FFmpeg demuxer, or None to detect the format.
        timeout_seconds: How long to wait for data from a URL or from a growing file.
        audio_track: The audio track's index or language tag. By default, the track that a player would play.
        compute_decode_end: For large frames, returns the time up to which a group of pictures is sampled.

    Yields:
        The first frame and the first keyframe of each step, all the audio, any defects, and finally `EndOfStream`.

    Raises:
        MediaError: If the source cannot be opened. Also, after `EndOfStream`, if reading failed or no frame could be
            decoded.
    """
    name = describe_live_source(source)
    decoder = _LiveDecoder(name, step, audio_track, compute_decode_end)
    final_defects: list[Defect] = []
    failure = None
    try:
        with closing(open_live_source(source, input_format, timeout_seconds, final_defects.append)) as containers:
            for container in containers:
                yield from decoder.read_part(container)
    except (av.FFmpegError, OSError) as error:
        cause = describe_timeout(timeout_seconds) if isinstance(error, av.ExitError) else error.strerror or error
        failure = MediaError(name, f"the stream broke off ({cause})")
        final_defects.append(Defect(f"the stream broke off ({cause}), so nothing later is read"))

    yield from decoder.pop_defects(is_final=True)
    for defect in final_defects:
        yield Defect(defect.description, decoder.duration)
    yield EndOfStream(decoder.duration)
    if failure:
        raise failure
    if not decoder.has_decoded_frame:
        raise MediaError(name, "none of its frames can be decoded")


class _LiveDecoder:
    """The state of one call of `read_live`. It spans all parts of a concatenated source, each a container."""

    def __init__(self, name: str, step: float, audio_track: TrackChoice, compute_decode_end: DecodeEndFunction) -> None:
        self._name = name
        self._step = step
        self._audio_track = audio_track
        self._compute_decode_end = compute_decode_end
        self._normalizer = TimestampNormalizer()
        self._is_first_part = True
        self._frame_period = 1 / _DEFAULT_FRAME_RATE
        self._orientation: Orientation | None = None
        self._pending_audio: deque[MonoChunk] = deque()
        self._startup_packets: deque[Packet] = deque(maxlen=_MAX_STARTUP_VIDEO_PACKETS)
        self._pending_packet_rows: list[PacketRow] = []
        # The step index of the last sampled frame, and whether it was a keyframe.
        self._last_sample_key = -1, False
        # On the normalizer's clock: time zero, and the time of the last decoded frame.
        self._origin: float | None = None
        self._frame_time = 0.0
        # In seconds from `_origin`.
        self._video_end = 0.0
        self._audio_end = 0.0

    @property
    def duration(self) -> float:
        """The seconds that have been decoded so far."""
        return compute_total_duration(self._video_end, self._audio_end)

    @property
    def has_decoded_frame(self) -> bool:
        return self._orientation is not None

    def pop_defects(self, *, is_final: bool) -> list[Defect]:
        """Remove and return the normalizer's new defects, with times counted from the first frame."""
        if self._origin is None:
            return []
        return [defect.shift(-self._origin) for defect in self._normalizer.pop_defects(is_final=is_final)]

    def read_part(self, container: InputContainer) -> Iterator[LiveFrame | AudioChunk | Defect]:
        """Yield the events of `container`. After a read error, flush the decoders before raising it."""
        video, audio = self._choose_streams(container)
        audio_tracks = [AudioTrack.from_stream(stream) for stream in list_audio_streams(container, self._name)]
        yield from find_unsupported_tracks(audio_tracks)
        audio_decoder = MonoDecoder(audio) if audio else None
        if video:
            self._prepare_video(video)

        streams = [stream for stream in (video, audio) if stream]
        failure = None
        try:
            for packet, pts, dts, duration in self._normalizer.iterate_packets(container, streams):
                if video and packet.stream_index == video.index:
                    _set_pts(packet, pts)
                    self._frame_period = duration or self._frame_period
                    self._decode_time = math.inf if dts is None else dts
                    yield from self._process_video_packet(video, packet)
                elif audio_decoder:
                    _set_pts(packet, pts)
                    self._pending_audio.extend(audio_decoder.decode_packet(packet))
                    if self._origin is None and len(self._pending_audio) >= _MAX_STARTUP_AUDIO_CHUNKS:
                        yield from self._resolve_origin(video)
                yield from self._pop_audio_chunks()
                yield from self.pop_defects(is_final=False)
        except (av.FFmpegError, OSError) as error:
            failure = error

        if video:
            yield from self._flush_video(video)
        if audio_decoder:
            self._pending_audio.extend(audio_decoder.flush())
        yield from self._pop_audio_chunks()
        if failure:
            raise failure

    def _choose_streams(self, container: InputContainer) -> tuple[av.VideoStream | None, av.AudioStream | None]:
        """Return the video and audio streams to read. Only the first part must have video and the requested track."""
        is_first_part = self._is_first_part
        self._is_first_part = False
        video = None
        if is_first_part or list_video_streams(container):
            video = choose_video_stream(container, self._name)

        audio_streams = list_audio_streams(container, self._name)
        tracks = [AudioTrack.from_stream(stream) for stream in audio_streams]
        track_index = choose_track(tracks, self._audio_track, fall_back_to_default=not is_first_part)
        if track_index is not None:
            return video, audio_streams[track_index]
        if is_first_part and self._audio_track is not None:
            raise build_missing_track_error(self._name, tracks, self._audio_track)
        return video, None

    def _prepare_video(self, video: av.VideoStream) -> None:
        """Reset the state that belongs to the video stream of one part."""
        video.codec_context.thread_type = "AUTO"
        self._frame_period = float(1 / (video.guessed_rate or _DEFAULT_FRAME_RATE))
        # The `dts` of the latest packet in seconds. Infinity if it is unknown, or while the decoder is drained.
        self._decode_time = math.inf
        self._all_packets_have_pts = True
        self._packet_buffer = PacketBuffer(video.codec_context, self._step, self._compute_decode_end)
        self._packet_parser = PacketParser(video.codec_context)

    def _process_video_packet(self, video: av.VideoStream, packet: Packet) -> Iterator[LiveFrame]:
        """Add `packet` to the packet buffer, decode what that releases, and yield the sampled frames."""
        self._packet_parser.update_keyframe_flag(packet)
        if packet.pts is None:
            # A frame without `pts` is timed from the previous frame, so from now on no frame may be skipped.
            self._all_packets_have_pts = False
        else:
            self._pending_packet_rows.append((float(packet.pts * video.time_base), packet.is_keyframe, packet.size))

        for released_packet in self._packet_buffer.add_packet(packet, self._get_packet_seconds(video, packet)):
            if released_packet is None:
                yield from self._sample_frames(video, decode(video, None))
                video.codec_context.flush_buffers()
            else:
                yield from self._sample_frames(video, self._decode_packet(video, released_packet))

    def _flush_video(self, video: av.VideoStream) -> Iterator[LiveFrame]:
        """Decode the buffered packets, drain the decoder, and yield the sampled frames."""
        self._decode_time = math.inf
        for packet in self._packet_buffer.release_packets():
            yield from self._sample_frames(video, self._decode_packet(video, packet))
        yield from self._sample_frames(video, decode(video, None))

    def _get_packet_seconds(self, video: av.VideoStream, packet: Packet) -> float | None:
        """Return the time of `packet` from the first frame, or None if it is unknown or no frame may be skipped."""
        if self._origin is None or packet.pts is None or not self._all_packets_have_pts:
            return None
        return float(packet.pts * video.time_base) - self._origin

    def _decode_packet(self, video: av.VideoStream, packet: Packet) -> list[av.VideoFrame]:
        """Decode `packet`. The decoder may skip it if it will not be sampled and no other frame references it."""
        if self._origin is None:
            self._startup_packets.append(packet)
        elif can_skip_frames(video.codec_context):
            is_skippable = self._is_skippable(self._get_packet_seconds(video, packet))
            video.codec_context.skip_frame = "NONREF" if is_skippable else "DEFAULT"
        return decode(video, packet)

    def _is_skippable(self, seconds: float | None) -> bool:
        """Return whether sampling is sparse, and a frame at `seconds` is too late to be the first of its step."""
        if seconds is None:
            return False
        offset_in_step = (seconds + _STEP_TOLERANCE_SECONDS) % self._step
        may_be_sampled = offset_in_step < _SAMPLING_WINDOW_PERIODS * self._frame_period
        return not may_be_sampled and self._frame_period * _MIN_FRAMES_PER_STEP_TO_SKIP < self._step

    def _resolve_origin(self, video: av.VideoStream | None) -> Iterator[LiveFrame]:
        """Set time zero now: to the first frame if draining the decoder gives one, or else to the first audio chunk.

        A decoder outputs a single still image only once more packets follow, and the audio cannot wait for those.
        """
        if video and self._startup_packets:
            self._decode_time = math.inf
            yield from self._sample_frames(video, decode(video, None))
            # Draining discards the reference frames. Decoding the same packets again restores them.
            video.codec_context.flush_buffers()
            for packet in self._startup_packets:
                decode(video, packet)
        if self._origin is None:
            self._origin = self._pending_audio[0].start

    def _sample_frames(self, video: av.VideoStream, frames: list[av.VideoFrame]) -> Iterator[LiveFrame]:
        """Advance the clock by `frames`, and yield those that are the first frame or first keyframe of their step."""
        for frame in frames:
            self._frame_time = self._compute_frame_time(video, frame)
            if self._origin is None:
                self._origin = self._frame_time
            if self._orientation is None:
                self._orientation = get_orientation(frame)
            seconds = round(max(self._frame_time - self._origin, 0), 6)
            self._video_end = max(self._video_end, seconds + self._frame_period)

            is_keyframe = frame.key_frame and not is_predicted(frame)
            sample_key = int(compute_step_index(seconds, self._step)), is_keyframe
            if sample_key > self._last_sample_key:
                self._last_sample_key = sample_key
                packet_rows = self._pop_packet_rows(self._origin)
                size = compute_display_size(video, frame, self._orientation, self._name)
                yield LiveFrame(seconds, size, partial(_convert_frame, frame, self._orientation), packet_rows)

    def _compute_frame_time(self, video: av.VideoStream, frame: av.VideoFrame) -> float:
        """Return the `pts` of `frame` in seconds. If it is missing or corrupt, add a period to the previous time."""
        # Raw H.264 and HEVC have no timestamps, and MPEG streams may omit some.
        if frame.pts is not None:
            time = frame.pts * float(video.time_base)
            if time < self._decode_time + _MAX_PTS_LEAD_SECONDS:
                return time
        return self._frame_time + self._frame_period

    def _pop_packet_rows(self, origin: float) -> list[PacketRow]:
        """Remove and return the pending packet rows, with times counted from `origin`."""
        rows = [(round(time - origin, 6), is_keyframe, size) for time, is_keyframe, size in self._pending_packet_rows]
        self._pending_packet_rows = []
        return rows

    def _pop_audio_chunks(self) -> Iterator[AudioChunk]:
        """Remove and yield the pending audio, once time zero is known."""
        while self._pending_audio and self._origin is not None:
            start, sample_rate, samples = self._pending_audio.popleft()
            seconds = start - self._origin
            self._audio_end = seconds + len(samples) / sample_rate
            yield AudioChunk(round(seconds, 6), sample_rate, samples)


def _convert_frame(frame: av.VideoFrame, orientation: Orientation, size: Size) -> NDArray[np.uint8]:
    """Return the RGB pixels of `frame` in display orientation, at `size` (width, height)."""
    return FrameConverter(orientation, size)(frame)


def _set_pts(packet: Packet, seconds: float | None) -> None:
    packet.pts = None if seconds is None else round(seconds / float(packet.time_base))
