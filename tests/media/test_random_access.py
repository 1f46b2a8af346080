"""A frame that is read by index equals the frame that a sequential decode gives."""

import io
from functools import cache
from itertools import product

import av
import numpy as np
import pytest

from twm_hf.media import Source, VideoFile
from twm_hf.media.frame_converter import FrameConverter
from twm_hf.media.live import LiveFrame, read_live

from ..tiers import mark_slow_except
from .cases import run_ffmpeg

X264 = "-c:v libx264 -preset veryfast -x264-params keyint=24:scenecut=0"
X265 = "-c:v libx265 -preset ultrafast -x265-params log-level=error:pools=none:frame-threads=1:keyint=24:scenecut=0"
ALL_CONTAINERS = ("avi", "mp4", "mkv", "ts")
ENCODINGS = {
    "xvid packed b-frames": ("-c:v libxvid -bf 2 -g 25", ALL_CONTAINERS),
    "mpeg4 b-frames": ("-c:v mpeg4 -bf 2 -g 25", ALL_CONTAINERS),
    "mpeg2 open gop": ("-c:v mpeg2video -bf 2 -g 15", (*ALL_CONTAINERS, "mpg")),
    "h264 intra refresh": (f"{X264}:intra-refresh=1:bframes=0", (*ALL_CONTAINERS, "flv")),
    "h264 intra refresh with b-frames": (f"{X264}:intra-refresh=1:bframes=2:b-adapt=0", ALL_CONTAINERS),
    "h264 open gop": (f"{X264}:open-gop=1:bframes=4:b-adapt=0:ref=4", ALL_CONTAINERS),
    "h264 interlaced open gop": (f"{X264}:open-gop=1:bframes=4:b-adapt=0:interlaced=1", ("mp4", "ts")),
    "hevc cra": (f"{X265}:open-gop=1:bframes=4", ("mp4", "mkv", "ts")),
    "hevc radl": (f"{X265}:open-gop=0:min-keyint=24:radl=2:bframes=4", ("mp4", "mkv", "ts")),
    "hevc temporal layers": (f"{X265}:temporal-layers=4:bframes=7:b-adapt=0:rc-lookahead=10", ("mp4", "ts")),
    "hevc intra refresh": (f"{X265}:intra-refresh=1:bframes=0", ("mp4", "ts")),
}
DEFAULT_TIER_CASES = [("xvid packed b-frames", "avi"), ("h264 open gop", "mp4"), ("hevc cra", "ts")]
CASES = [
    pytest.param(name, suffix, marks=() if (name, suffix) in DEFAULT_TIER_CASES else pytest.mark.slow)
    for name, (_, suffixes) in ENCODINGS.items()
    for suffix in suffixes
]


@pytest.fixture(scope="module")
def encode_video(tmp_path_factory):
    @cache
    def encode(options, suffix, source="r=25:d=6"):
        path = tmp_path_factory.mktemp("video") / f"video.{suffix}"
        run_ffmpeg(f"-f lavfi -i testsrc2=s=160x96:{source} -threads 1 {options}", path)
        return path.read_bytes()

    return encode


def decode_sequentially(data):
    convert = FrameConverter((False, False, False), (160, 96))
    with av.open(io.BytesIO(data)) as container:
        return [convert(frame).tobytes() for frame in container.decode(video=0)]


def find_mismatches(video, expected, reads):
    """Return the indices whose frames differ from `expected`."""
    pairs = (pair for indices in reads for pair in zip(indices, video.read(np.array(indices)), strict=True))
    return [index for index, frame in pairs if frame.pixels.tobytes() != expected[index]]


def remux(data, container_format, edit_packet):
    output = io.BytesIO()
    with av.open(io.BytesIO(data)) as source, av.open(output, "w", container_format) as target:
        stream = target.add_stream_from_template(source.streams.video[0])
        for index, packet in enumerate(source.demux(video=0)):
            if packet.size:
                packet.stream = stream
                edit_packet(index, packet)
                target.mux(packet)
    return output.getvalue()


def flag_as_keyframe(_, packet):
    packet.is_keyframe = True


def set_timestamps_in_decoding_order(index, packet):
    packet.pts = packet.dts = round(index / 25 / packet.time_base)


@pytest.mark.parametrize(("name", "suffix"), CASES)
def test_read_any_index_equals_sequential_decode(encode_video, name, suffix):
    data = encode_video(ENCODINGS[name][0], suffix)
    expected = decode_sequentially(data)
    indices = list(range(len(expected)))
    reads = [indices, indices[::7], *([index] for index in indices[44:80] + indices[-3:])]
    assert find_mismatches(VideoFile(Source(data)), expected, reads) == []


@pytest.mark.parametrize("options", [X264, X265, "-c:v mpeg4 -g 25", "-c:v msmpeg4 -g 25", "-c:v libvpx -g 25"])
def test_read_with_all_packets_flagged_as_keyframes_equals_sequential_decode(encode_video, options):
    data = remux(encode_video(options, "mkv"), "matroska", flag_as_keyframe)
    assert find_mismatches(VideoFile(Source(data)), decode_sequentially(data), [[3, 40, 41, 90], [120]]) == []


@pytest.mark.parametrize(
    ("name", "container_format"),
    [("mpeg4 b-frames", "mp4"), *product(["h264 open gop", "hevc cra"], ["mp4", "matroska", "mpegts"])],
)
def test_read_with_timestamps_in_decoding_order_equals_sequential_decode(encode_video, name, container_format):
    data = remux(encode_video(ENCODINGS[name][0], "mp4"), container_format, set_timestamps_in_decoding_order)
    expected = decode_sequentially(data)
    reads = [list(range(len(expected))), *([index] for index in range(44, 56))]
    assert find_mismatches(VideoFile(Source(data)), expected, reads) == []


@pytest.mark.parametrize("name", ["xvid packed b-frames", "mpeg2 open gop", "h264 open gop", "hevc cra"])
@pytest.mark.parametrize("suffix", ["mp4", "ts"])
def test_read_late_frame_starts_at_nearby_keyframe(encode_video, name, suffix):
    video = VideoFile(Source(encode_video(ENCODINGS[name][0], suffix)))
    list(video.read(np.array([135])))
    assert video.frames_decoded < 30


@pytest.mark.parametrize("name", mark_slow_except(list(ENCODINGS), "h264 open gop", "hevc cra", "xvid packed b-frames"))
def test_read_live_with_dropped_packets_equals_sequential_decode(encode_video, monkeypatch, name):
    monkeypatch.setattr("twm_hf.media.packet_buffer.MIN_BUFFERED_PIXELS", 1)
    data = encode_video(ENCODINGS[name][0], "ts")
    expected = decode_sequentially(data)
    events = read_live(
        io.BytesIO(data), 1, input_format=None, timeout_seconds=0, compute_decode_end=lambda seconds, *_: seconds[0]
    )
    frames = [event for event in events if isinstance(event, LiveFrame)]
    assert len(frames) >= 6
    assert [frame.seconds for frame in frames if frame.pixels(frame.size).tobytes() not in expected] == []


@pytest.mark.parametrize("suffix", mark_slow_except(ALL_CONTAINERS, "mp4"))
@pytest.mark.parametrize("thread_count", [1, 4])
def test_read_alternating_passes_in_long_interval_decode_linearly(encode_video, monkeypatch, suffix, thread_count):
    monkeypatch.setattr("twm_hf.media.video_file.get_thread_count", lambda: thread_count)
    data = encode_video(f"{X264}:keyint=infinite:bframes=3:b-adapt=0", suffix, "r=5:d=60")
    video = VideoFile(Source(data))
    starts = range(0, 300, 15)
    reads = [indices for start in starts for indices in ([start, start + 5, start + 14], [start + 2, start + 3])]
    with video.keep_open():
        assert find_mismatches(video, decode_sequentially(data), reads) == []
    assert video.frames_decoded <= 2 * 300


def test_read_damaged_frame_substitute_is_independent_of_other_indices(encode_video):
    data = bytearray(encode_video(f"{X264}:bframes=3:b-adapt=0:b-pyramid=none", "mp4"))
    with av.open(io.BytesIO(data)) as container:
        packets = sorted((packet.pts, packet.pos, packet.size) for packet in container.demux() if packet.size)
    _, position, size = packets[3]
    data[position : position + size] = bytes(size)
    video = VideoFile(Source(data))
    assert [list(video.read(np.array(indices)))[-1].seconds for indices in ([3], [1, 3], [2, 3])] == [0.08] * 3
