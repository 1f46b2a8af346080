"""Warnings about the parts of a file or stream that cannot be read."""

import io
import re
from dataclasses import replace

import av
import pytest

from twm_hf import StreamingMemory
from twm_hf.media import MediaError
from twm_hf.media.defects import MAX_WARNINGS, Defect, append_warning
from twm_hf.media.live import read_live
from twm_hf.media.reader import MediaReader
from twm_hf.storage.feature_cache import FeatureCache

from ..tiers import mark_slow_except
from ..videos import generate_tone, write_video
from .cases import AAC, H264, MPEG2, OPUS, VP8, run_ffmpeg
from .joins import JOINS, TS, concatenate_parts, encode_to_bytes
from .test_live import no_proxies, serve_directory, write_hls  # noqa: F401
from .test_video_file import READABLE

UNSIZED_FORMATS = {
    "ts": f"{H264} {AAC} -f mpegts",
    "m2ts": f"{H264} -c:a ac3 -f mpegts -mpegts_m2ts_mode 1",
    "ps": f"{MPEG2} -c:a mp2 -f vob",
    "webm": f"{VP8} {OPUS} -f webm",
    "mp4": f"{H264} {AAC} -movflags frag_keyframe+empty_moov -f mp4",
    "flv": f"{H264} {AAC} -f flv",
    "ogg": f"{VP8} {OPUS} -f ogg",
}


def get_warnings(video):
    return MediaReader(video, FeatureCache(False)).warnings


def get_live_defects(source):
    events = read_live(source, 1, input_format=None, timeout_seconds=5)
    return [event for event in events if isinstance(event, Defect)]


def encode_to_pipe(options):
    return run_ffmpeg(f"-f lavfi -i testsrc2=s=160x96:r=25:d=4 -f lavfi -i sine=d=4:r=48000 {options} pipe:1")


@pytest.mark.parametrize("name", READABLE)
def test_warnings_of_intact_file_are_empty(cases, name):
    assert get_warnings(cases[name]["path"]) == []


@pytest.mark.parametrize(
    "name", mark_slow_except(sorted(JOINS.keys() - {"ts jumps ahead"}), "ts restarts", "ts wraps", "ps changes streams")
)
def test_warnings_of_concatenated_files_are_empty(name):
    assert get_warnings(concatenate_parts(name)) == []
    assert get_live_defects(io.BytesIO(concatenate_parts(name))) == []


@pytest.mark.parametrize("name", mark_slow_except(list(UNSIZED_FORMATS), "ts", "mp4", "flv"))
def test_warnings_of_truncated_file_state_truncation(name):
    data = encode_to_pipe(UNSIZED_FORMATS[name])
    assert get_warnings(data) == []
    assert "truncated" in get_warnings(data[: len(data) * 2 // 3 | 1])[0]


def test_warnings_of_closed_gap_state_position_and_length():
    (warning,) = get_warnings(concatenate_parts("ts jumps ahead"))
    assert re.search(r"at 4\.\d s, a timestamp gap of 359\d\.\d s is closed", warning)


def test_warnings_of_lost_ts_packets_state_the_loss():
    data = encode_to_bytes(TS)
    packet_count = len(data) // 188
    warnings = get_warnings(data[: packet_count // 3 * 188] + data[packet_count * 2 // 3 * 188 :])
    assert "s of audio are missing" in " ".join(warnings)


def test_warnings_of_zeroed_mp4_packet_state_its_time(cases):
    data = bytearray(cases["no_audio.mp4"]["path"].read_bytes())
    with av.open(io.BytesIO(data)) as container:
        position, size = next(
            (packet.pos, packet.size) for packet in container.demux() if packet.pts * packet.time_base == 2
        )
    data[position : position + size] = bytes(size)
    assert "at 2.0 s, packets are damaged" in get_warnings(data)[0]


def test_warnings_of_capture_without_initial_keyframe_state_omitted_frames():
    data = encode_to_bytes(replace(TS, audio=None))
    assert "frames before the first decodable keyframe" in get_warnings(data[len(data) // 188 // 3 * 188 :])[0]


@pytest.mark.parametrize("container_format", ["mpegts", "matroska"])
def test_warnings_of_early_audio_state_omitted_audio(container_format):
    data = encode_to_pipe(f"-vf setpts=PTS+2/TB -fps_mode passthrough {H264} {AAC} -f {container_format}")
    assert "2.0 s of audio before the first frame" in get_warnings(data)[0]


def test_warnings_of_unsupported_audio_codec_are_equal_with_any_cache(tmp_path):
    data = (
        write_video(tmp_path / "a.mkv", [(0, 2)], sound=generate_tone(440, 2)).read_bytes().replace(b"A_AAC", b"A_XYZ")
    )
    caches = [False, tmp_path / "cache", tmp_path / "cache"]
    expected = ["In '<bytes>', audio track 0 is omitted because its codec is not supported."]
    assert [MediaReader(data, FeatureCache(cache)).warnings for cache in caches] == [expected] * 3


def test_append_warning_beyond_limit_adds_one_summary():
    warnings = []
    for seconds in range(100):
        append_warning(warnings, "a.ts", Defect("packets are damaged", seconds))
    assert warnings[MAX_WARNINGS:] == [f"Warnings after the first {MAX_WARNINGS} are omitted."]


@pytest.mark.parametrize("options", ["", "-an", "-bsf:a aac_adtstoasc -hls_segment_type fmp4"])
def test_stream_selection_after_lost_segment_has_warning(memory, tmp_path, options):
    write_hls(tmp_path, options)
    stream = StreamingMemory(memory)
    with serve_directory(tmp_path) as server:
        stream.watch(f"{server.address}/list.m3u8")
        assert stream.selection().warnings == []
        next(tmp_path.glob("list1.*")).unlink()
        stream.watch(f"{server.address}/list.m3u8")
    assert re.search(r"at [45]\.\d s, \d\.\d s of \w+ are missing", " ".join(stream.selection().warnings))


def test_stream_selection_after_read_error_has_warning(memory):
    class FailingPipe(io.BytesIO):
        def read1(self, size):
            if data := super().read1(size):
                return data
            raise TimeoutError(None, "timed out")

    stream = StreamingMemory(memory)
    with pytest.raises(MediaError):
        stream.watch(FailingPipe(encode_to_pipe(f"{H264} -an -t 4 -f mpegts") * 3))
    assert "broke off (timed out)" in stream.selection().warnings[-1]


def test_stream_selection_after_growing_file_timeout_has_warning(memory, tmp_path):
    path = tmp_path / "recording.ts"
    path.write_bytes(encode_to_bytes(TS) * 10)
    pending_data = [encode_to_bytes(TS)]

    def append_once(_):
        if pending_data:
            with path.open("ab") as file:
                file.write(pending_data.pop())

    stream = StreamingMemory(memory)
    stream.watch(path, patience=0.2, progress=append_once)
    assert "did not grow for 0.2 seconds" in stream.selection().warnings[-1]
