"""With large frames, `read_live` decodes fewer packets and yields the same frames."""

import io
from typing import NamedTuple
from unittest.mock import patch

import av
import numpy as np
import pytest

from twm_hf.media import live, packet_buffer
from twm_hf.media.live import LiveFrame, read_live

from ..tiers import mark_slow_except
from ..videos import render_scene


class DecodeResult(NamedTuple):
    """The pixels of the last sampled frame of each second, by its time, and the number of decoded packets."""

    pixels_by_time: dict[float, bytes]
    packet_count: int


def encode_stream(codec, encoder_parameters):
    """Return 12 s of a moving image as MPEG-TS."""
    file = io.BytesIO()
    options = {f"{codec.removeprefix('lib')}-params": encoder_parameters}
    with av.open(file, "w", "mpegts") as container:
        stream = container.add_stream(codec, 30, options, width=96, height=64)
        for frame_index in range(360):
            pixels = np.roll(render_scene(1), frame_index, axis=1)
            container.mux(stream.encode(av.VideoFrame.from_ndarray(pixels, "rgb24")))
        container.mux(stream.encode())
    return file.getvalue()


def decode_stream(data, *, is_buffered, **options):
    """Sample one frame per second of `data`, with the packet buffer enabled or disabled."""
    with (
        patch.object(packet_buffer, "MIN_BUFFERED_PIXELS", 1 if is_buffered else 10**9),
        patch.object(live, "decode", wraps=live.decode) as decode_spy,
    ):
        events = list(read_live(io.BytesIO(data), 1, input_format=None, timeout_seconds=0, **options))
    assert events[-1].seconds == pytest.approx(12, abs=0.1)
    frames_by_second = {int(event.seconds + 1e-4): event for event in events if isinstance(event, LiveFrame)}
    pixels_by_time = {frame.seconds: frame.pixels(frame.size).tobytes() for frame in frames_by_second.values()}
    return DecodeResult(pixels_by_time, decode_spy.call_count)


@pytest.mark.parametrize("codec", mark_slow_except(["libx264", "libx265"], "libx264"))
@pytest.mark.parametrize("open_gop", [0, 1])
@pytest.mark.parametrize(
    ("gop_size", "max_decoded_fraction"),
    [(30, 0.35), (25, 0.35), (60, 0.8), (1000, 1.01)],
)
def test_read_live_with_packet_buffer_yields_same_frames_from_fewer_packets(
    codec, open_gop, gop_size, max_decoded_fraction
):
    data = encode_stream(codec, f"keyint={gop_size}:min-keyint={gop_size}:scenecut=0:open-gop={open_gop}")
    unbuffered = decode_stream(data, is_buffered=False)
    buffered = decode_stream(data, is_buffered=True)
    assert buffered.pixels_by_time == unbuffered.pixels_by_time
    assert buffered.packet_count <= max_decoded_fraction * unbuffered.packet_count


def test_read_live_with_decode_end_at_keyframe_skips_rest_of_gop():
    data = encode_stream("libx264", "keyint=90:scenecut=0")
    buffered = decode_stream(data, is_buffered=True, compute_decode_end=lambda frame_times, sizes, end: frame_times[0])
    assert list(buffered.pixels_by_time) == [0, 1, 2, 3, 6, 9, 10, 11]


def test_read_live_with_intra_refresh_yields_same_frames():
    data = encode_stream("libx264", "keyint=30:intra-refresh=1:bframes=0:ref=1")
    unbuffered = decode_stream(data, is_buffered=False)
    buffered = decode_stream(data, is_buffered=True)
    assert buffered.pixels_by_time == unbuffered.pixels_by_time
