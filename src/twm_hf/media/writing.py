"""Encoding of video clips and slideshows as H.264, with AAC audio."""

import math
from collections.abc import Iterable, Iterator
from fractions import Fraction
from pathlib import Path

import av
import numpy as np
from av.container import OutputContainer
from av.video.reformatter import Colorspace
from numpy.typing import NDArray

from .audio import AudioFile
from .frame_converter import PlaneConverter
from .timeline import Frame, Video
from .tracks import Packet
from .video_file import VideoFile

# FFmpeg's default coder, "nmr", can loop forever where audio follows digital silence.
AAC_OPTIONS = {"aac_coder": "twoloop"}
# Frames of this size or larger stay in YUV and use the fastest preset. Conversion to RGB and the usual preset would
# each take longer than decoding.
MIN_FAST_ENCODING_PIXELS = 3 * 1920 * 1080

_TIME_BASE = Fraction(1, 90_000)
_SAMPLE_RATE = 48_000
_BT709_COLORSPACE = 1
# NTSC frame rates, such as 30000/1001, have this denominator.
_MAX_FRAME_RATE_DENOMINATOR = 1001


def write_slideshow(frames: NDArray[np.uint8], path: Path) -> None:
    """Encode one frame per second. Each is a keyframe, so that any decoder can seek to it exactly.

    Args:
        frames: RGB pixels, [frames, height, width, 3].
        path: The output file, whose suffix selects the container.
    """
    height, width = frames.shape[1:3]
    timed_frames = (Frame(index, pixels) for index, pixels in enumerate(frames))
    with av.open(f"file:{path.absolute()}", "w") as container:
        stream = _add_video_stream(container, (width, height), Fraction(1), {"g": "1"})
        for packet in _encode_frames(stream, timed_frames):
            container.mux(packet)


def write_clip(video: Video, audio: AudioFile | None, start: float, end: float, path: Path) -> None:
    """Encode a time range as H.264 in display orientation, with mono AAC audio.

    The frames are re-encoded, not copied, so that the clip need not start at a keyframe.

    Args:
        video: The source frames.
        audio: The source track, or None for a clip without audio.
        start: The start of the range in seconds.
        end: The end of the range in seconds.
        path: The output file, whose suffix selects the container.

    Raises:
        MediaError: If the source cannot be read.
    """
    timeline = video.timeline
    indices = np.r_[timeline.find_frames_in(start, end)]
    frame_rate = Fraction(len(indices) / (end - start)).limit_denominator(_MAX_FRAME_RATE_DENOMINATOR)
    size = _round_up_to_even(timeline.width, timeline.height)
    if isinstance(video, VideoFile) and math.prod(size) >= MIN_FAST_ENCODING_PIXELS:
        source_frames = video.read(indices, size=size, converter_class=PlaneConverter)
        encoder_options = {"preset": "ultrafast"}
    else:
        source_frames = video.read(indices)
        encoder_options = {}
    clip_frames = (Frame(max(frame.seconds - start, 0), frame.pixels) for frame in source_frames)

    with av.open(f"file:{path.absolute()}", "w", options={"movflags": "faststart"}) as container:
        stream = _add_video_stream(container, size, frame_rate or Fraction(1), encoder_options)
        if audio:
            mux_audio(container, audio, start, end)
        for packet in _encode_frames(stream, clip_frames):
            container.mux(packet)


def mux_audio(container: OutputContainer, audio: AudioFile, start: float, end: float) -> None:
    """Add a mono AAC stream to `container`, and write `audio` from `start` to `end` seconds to it.

    This writes the container's header, so all other streams must be added first.
    """
    (samples,) = audio.read([(start, end)], _SAMPLE_RATE)
    frame = av.AudioFrame.from_ndarray(samples[None], "fltp", "mono")
    frame.sample_rate = _SAMPLE_RATE
    frame.pts = 0
    stream = container.add_stream("aac", _SAMPLE_RATE, AAC_OPTIONS, layout="mono")
    container.mux([*stream.encode(frame), *stream.encode()])


def _add_video_stream(
    container: OutputContainer, size: tuple[int, int], frame_rate: Fraction, encoder_options: dict[str, str]
) -> av.VideoStream:
    """Add an H.264 stream of `size` (width, height) to `container`. `encoder_options` override the defaults."""
    stream = container.add_stream("libx264", frame_rate, {"crf": "18", "preset": "veryfast", **encoder_options})
    context = stream.codec_context
    context.width, context.height = _round_up_to_even(*size)
    context.time_base = _TIME_BASE
    context.colorspace = _BT709_COLORSPACE
    return stream


def _round_up_to_even(width: int, height: int) -> tuple[int, int]:
    """Return the next even `width` and `height`, as H.264 requires."""
    return width + width % 2, height + height % 2


def _encode_frames(stream: av.VideoStream, frames: Iterable[Frame]) -> Iterator[Packet]:
    """Yield the packets of RGB or planar YUV `frames`. A frame that is not later than the previous one is skipped."""
    context = stream.codec_context
    previous_pts = -1
    for seconds, pixels in frames:
        pts = round(seconds / _TIME_BASE)
        if pts <= previous_pts:
            continue
        if pixels.ndim == 3:
            rgb_frame = av.VideoFrame.from_ndarray(pixels, "rgb24")
            frame = rgb_frame.reformat(context.width, context.height, "yuv420p", dst_colorspace=Colorspace.ITU709)
        else:
            frame = av.VideoFrame.from_ndarray(pixels, "yuv420p")
        frame.pts = pts
        frame.time_base = _TIME_BASE
        previous_pts = pts
        yield from stream.encode(frame)
    yield from stream.encode()
