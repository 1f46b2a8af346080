"""Input above a limit, and headers with inflated values, in a process with limited memory and time."""

import json
import struct
from fractions import Fraction
from typing import NamedTuple

import av
import numpy as np
import pytest

from twm_hf import SAMPLE_VIDEO
from twm_hf.storage.wav import to_wav

from .videos import generate_tone, render_scene, write_video

# Allows 600 MiB beyond the loaded model, and 60 seconds per case. Prints each case's duration or error message.
LIMITED_SCRIPT = """
import json, resource, signal, sys
from twm_hf import WorkingMemory
memory = WorkingMemory.from_pretrained(sys.argv[1], device="cpu")
used_bytes = int(open("/proc/self/statm").read().split()[5]) * resource.getpagesize()
max_bytes = used_bytes + 600 * 2**20
resource.setrlimit(resource.RLIMIT_DATA, (max_bytes, max_bytes))
outcomes = {}
for name, (video, options) in json.loads(sys.argv[2]).items():
    signal.alarm(60)
    try:
        outcomes[name] = f"{memory.select(video, **{'query': 'a cat', **options}).duration:.0f} s"
    except ValueError as error:
        outcomes[name] = str(error)
print(json.dumps(outcomes))
"""
MAX_INT32 = 2**31 - 1
DAY_SECONDS = 86_400


class LimitCase(NamedTuple):
    video: object
    options: dict
    expected_text: str


def write_patched_copy(path, copy_name, *patches):
    """Copy `path`. A patch is (marker, offset from its last occurrence, `struct` format, *values to write there)."""
    data = bytearray(path.read_bytes())
    for marker, offset, struct_format, *values in patches:
        struct.pack_into(struct_format, data, data.rindex(marker) + offset, *values)
    copy_path = path.with_name(copy_name)
    copy_path.write_bytes(data)
    return copy_path


def write_frames_at(path, times, codec="libx264"):
    """Write a video with one frame at each of `times`, in whole seconds."""
    with av.open(str(path), "w") as container:
        stream = container.add_stream(codec, 1, width=96, height=64, pix_fmt="rgb8" if codec == "gif" else "yuv420p")
        for index, time in enumerate(times):
            frame = av.VideoFrame.from_ndarray(render_scene(index % 3), "rgb24")
            frame.pts = time
            frame.time_base = Fraction(1)
            container.mux(stream.encode(frame))
        container.mux(stream.encode())
    return path


def build_inflated_header_cases(directory):
    mp4 = write_video(directory / "clip.mp4", [(0, 2), (1, 2)])
    mkv = write_video(directory / "clip.mkv", [(0, 2), (1, 2)])
    gif = write_frames_at(directory / "clip.gif", [0, 1], "gif")
    wav = directory / "clip.wav"
    wav.write_bytes(to_wav(generate_tone(440, 4)))
    duration_patches = (b"mvhd", 20, ">I", MAX_INT32), (b"mdhd", 20, ">I", MAX_INT32)
    return {
        "MP4 duration": LimitCase(write_patched_copy(mp4, "a.mp4", *duration_patches), {}, "4 s"),
        "MP4 frame count": LimitCase(
            write_patched_copy(mp4, "b.mp4", (b"stsz", 12, ">I", MAX_INT32 // 64)), {}, "Cannot read"
        ),
        "MP4 packet size": LimitCase(write_patched_copy(mp4, "c.mp4", (b"stsz", 16, ">I", 10**9)), {}, "truncated"),
        "MP4 frame size": LimitCase(write_patched_copy(mp4, "d.mp4", (b"avc1", 28, ">HH", 60_000, 60_000)), {}, "4 s"),
        "Matroska duration": LimitCase(write_patched_copy(mkv, "a.mkv", (b"\x44\x89\x88", 3, ">d", 1e15)), {}, "4 s"),
        "WAV duration": LimitCase(
            write_patched_copy(wav, "a.wav", (b"data", 4, "<I", MAX_INT32)), {"query": None}, "4 s"
        ),
        "GIF frame size": LimitCase(
            write_patched_copy(gif, "a.gif", (b"GIF8", 6, "<HH", 16_000, 16_000)), {}, "above the limit of 8192x8192"
        ),
    }


def build_oversized_input_cases(directory):
    year_video = write_frames_at(directory / "year.mkv", [0, 365 * DAY_SECONDS])
    six_day_video = write_frames_at(directory / "days.mkv", [0, 6 * DAY_SECONDS])
    many_frames_video = write_frames_at(directory / "long.mkv", range(10_001))
    return {
        "too long": LimitCase(year_video, {}, "above the limit of 168"),
        "long with two frames": LimitCase(six_day_video, {}, "518401 s"),
        "too many frames": LimitCase(many_frames_video, {"num_frames": 10**9}, "Ask for at most 10,000"),
        "too many audio segments": LimitCase(six_day_video, {"num_audio_segments": 10**9}, "Ask for at most 10,000"),
        "query too long": LimitCase(SAMPLE_VIDEO, {"query": "cat " * 2501}, "above the limit of 10,000"),
    }


@pytest.mark.slow
@pytest.mark.skipif("sys.platform != 'linux'")
def test_select_with_oversized_input_stays_within_memory_and_time_limits(fork, encoder, tmp_path):
    cases = build_inflated_header_cases(tmp_path) | build_oversized_input_cases(tmp_path)
    requests = {name: (str(case.video), case.options) for name, case in cases.items()}
    outcomes = json.loads(fork("-c", LIMITED_SCRIPT, encoder("siglip"), json.dumps(requests)))
    unexpected = {name: outcomes[name] for name, case in cases.items() if case.expected_text not in outcomes[name]}
    assert unexpected == {}


def test_select_with_too_many_pixels_raises(memory):
    with pytest.raises(ValueError, match="at most 345"):
        memory.select([np.zeros((2160, 3840, 3), np.uint8)] * 400, num_frames=400)
