"""Choose the video stream and the audio track of a container, and demux and decode their packets."""

from collections.abc import Collection, Iterator, Sequence
from contextlib import suppress
from typing import Any, NamedTuple

import av
import langcodes
from av.container import InputContainer
from av.container.core import Flags
from av.stream import Discard, Disposition, Stream

from .errors import MediaError, NoVideoError
from .frame_converter import Orientation, orient_size

type Packet = "av.Packet[Any]"
# An audio track's index, its language, or None for the one that a player would play.
TrackChoice = int | str | None

MAX_PIXELS = 8192 * 8192
# Formats that are a plain sequence of packets: they have no index, tolerate damage, and can be joined with `cat`.
STREAM_FORMATS = ("mpegts", "mpeg", "mpegvideo", "ogg", "mp3", "aac")

_MAX_PREFERRED_VARIANT_PIXELS = 1920 * 1080
_MAX_CONSECUTIVE_ERRORS = 10_000
# FFmpeg's codes for unknown and progressive.
_NON_INTERLACED_FIELD_ORDERS = (0, 1)


def list_video_streams(container: InputContainer) -> list[av.VideoStream]:
    """Return the video streams of `container`, excluding cover art."""
    return [stream for stream in container.streams.video if not stream.disposition & Disposition.attached_pic]


def choose_video_stream(container: InputContainer, name: str) -> av.VideoStream:
    """Return the video stream that a player would display.

    Args:
        container: The opened source.
        name: The source's name, for errors.

    Raises:
        NoVideoError: There is no video stream.
        MediaError: Its codec is not supported, or its frames exceed `MAX_PIXELS`.
    """
    streams = list_video_streams(container)
    if not streams:
        raise NoVideoError(name, "it has no video stream")
    if container.format.name == "hls":
        stream = max(streams, key=_rank_variant)
    else:
        stream = max(streams, key=lambda stream: bool(stream.disposition & Disposition.default))
    if stream.codec_context is None or not stream.time_base:
        raise MediaError(name, "its video codec is not supported")
    _check_pixel_count(stream.codec_context.width, stream.codec_context.height, name)
    return stream


def _rank_variant(stream: av.VideoStream) -> tuple[bool, int]:
    """Return a sort key that prefers the largest HLS variant up to full HD, or else the smallest."""
    pixels = stream.codec_context.width * stream.codec_context.height if stream.codec_context else 0
    return pixels > 0, pixels if pixels <= _MAX_PREFERRED_VARIANT_PIXELS else -pixels


def has_whole_frames(context: av.VideoCodecContext) -> bool:
    """Return whether the stream of `context` is not known to be interlaced, so that each packet is a whole frame.

    Each field of an interlaced frame can be a separate packet, and neither can be decoded alone.
    """
    return context.field_order in _NON_INTERLACED_FIELD_ORDERS


def compute_display_size(
    stream: av.VideoStream, frame: av.VideoFrame, orientation: Orientation, name: str
) -> tuple[int, int]:
    """Return the (width, height) at which a player displays `frame`.

    Args:
        stream: The video stream, for its sample aspect ratio.
        frame: One of its frames.
        orientation: The result of `get_orientation` for `frame`.
        name: The source's name, for errors.

    Raises:
        MediaError: The size exceeds `MAX_PIXELS`.
    """
    size = max(1, round(frame.width * (stream.sample_aspect_ratio or 1))), frame.height
    _check_pixel_count(*size, name)
    return orient_size(size, orientation)


def _check_pixel_count(width: int, height: int, name: str) -> None:
    if width * height > MAX_PIXELS:
        raise MediaError(name, f"its frames are {width}x{height}, above the limit of 8192x8192 pixels")


def list_audio_streams(container: InputContainer, name: str) -> list[av.AudioStream]:
    """Return the audio streams of `container`. `name` is for errors.

    With several programs, as in a broadcast or with HLS variants, only those of the chosen video stream count.
    """
    streams = list(container.streams.audio)
    if len(container.programs) > 1 and list_video_streams(container):
        video_index = choose_video_stream(container, name).index
        programs = [{stream.index for stream in program.streams} for program in container.programs]
        return [stream for stream in streams if any({video_index, stream.index} <= program for program in programs)]
    return streams


class AudioTrack(NamedTuple):
    """The properties by which an audio track is chosen. `codec` is None if there is no decoder for it."""

    language: str | None
    codec: str | None
    is_default: bool

    @classmethod
    def from_stream(cls, stream: av.AudioStream) -> AudioTrack:
        """Return the properties of `stream`."""
        codec = stream.codec_context.codec.canonical_name if stream.codec_context else None
        return cls(stream.language, codec, bool(stream.disposition & Disposition.default))


def choose_track(
    tracks: Sequence[AudioTrack], choice: TrackChoice, *, fall_back_to_default: bool = False
) -> int | None:
    """Choose among the decodable `tracks`, preferring an exact language tag and then the default track.

    Args:
        tracks: The audio tracks of one part.
        choice: An index, a language tag, or None for any track.
        fall_back_to_default: Whether to ignore `choice` if nothing matches, since a part of a joined source may lack
            the track.

    Returns:
        The index in `tracks`, or None if no decodable track matches.

    Raises:
        TypeError: `choice` is not an integer, a string or None.
    """
    if isinstance(choice, bool) or not isinstance(choice, TrackChoice):
        raise TypeError(f"`audio_track` is a number from 0 or a language tag such as 'en', got {choice!r}.")
    matches = [
        index
        for index, track in enumerate(tracks)
        if track.codec and (choice is None or str(choice) == str(index) or _has_language(track, str(choice)))
    ]
    if fall_back_to_default and not matches:
        return choose_track(tracks, None)
    exact_matches = [index for index in matches if choice and tracks[index].language == choice]
    return max(exact_matches or matches, key=lambda index: tracks[index].is_default, default=None)


def _has_language(track: AudioTrack, tag: str) -> bool:
    """Return whether `track` has the language `tag`. For example, "de" also matches "ger" and "deu"."""
    with suppress(langcodes.LanguageTagError):
        return langcodes.get(track.language or "und").language == langcodes.get(tag).language
    return track.language == tag


def build_missing_track_error(name: str, tracks: Sequence[AudioTrack], choice: TrackChoice) -> MediaError:
    """Return the error for a `choice` that matches none of `tracks`, in the source called `name`."""
    descriptions = ", ".join(
        f"{index} ({track.language or 'no language'}, {track.codec or 'codec not supported'})"
        for index, track in enumerate(tracks)
    )
    cause = f"it has no audio track {choice!r} that can be read; its tracks are {descriptions}"
    return MediaError(name, cause if tracks else f"it has no sound, so no audio track {choice!r}")


def select_streams(container: InputContainer, streams: Collection[Stream]) -> tuple[Stream, ...]:
    """Make `container` discard all but `streams`, and return those. For HLS, the others are not downloaded."""
    selected_indices = {stream.index for stream in streams}
    for stream in container.streams:
        stream.discard = Discard.default if stream.index in selected_indices else Discard.all
    return tuple(streams)


def demux(container: InputContainer, streams: Sequence[Stream]) -> Iterator[Packet]:
    """Yield the non-empty packets of `streams`, skipping damaged data in `STREAM_FORMATS`.

    Args:
        container: The opened source.
        streams: The streams to read. All others are discarded.

    Raises:
        av.FFmpegError: The data is damaged, and either the format is another or the errors do not end.
    """
    is_stream_format = container.format.name in STREAM_FORMATS
    if is_stream_format:
        # FFmpeg's estimates of missing timestamps wait for a later timestamp, which after a join may never come.
        container.flags &= ~Flags.gen_pts.value
    error_count = 0
    while streams:
        try:
            for packet in container.demux(select_streams(container, streams)):
                if packet.size:
                    error_count = 0
                    yield packet
            return
        except av.InvalidDataError, av.BlockingIOError:
            error_count += 1
            if not is_stream_format or error_count > _MAX_CONSECUTIVE_ERRORS:
                raise


def decode(stream: av.VideoStream | av.AudioStream, packet: Packet | None) -> list[Any]:
    """Return the frames decoded from `packet`, or none if it is damaged. A `packet` of None drains the decoder."""
    try:
        return stream.codec_context.decode(packet)
    except av.MemoryError:
        raise
    except av.FFmpegError:  # Each decoder has different error codes for damage.
        return []
