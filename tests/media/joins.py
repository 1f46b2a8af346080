"""Test streams that are concatenated, or whose timestamps wrap or are sparse.

Each part lasts 4 s and has a tone at 2 s. The time codes continue across the parts.
"""

import tempfile
from dataclasses import replace
from functools import cache
from pathlib import Path

import numpy as np

from .cases import H264_B, HEVC, MP3, MPEG2, Clip, encode_clip

TS = Clip("a.ts", "", H264_B)
PS = Clip("a.mpg", "", MPEG2, "-c:a mp2", "-f vob")
OGG = Clip("a.ogv", "", "-c:v libtheora -q:v 9 -g 25", "-c:a libvorbis")
OTHER_IDS = "-streamid 0:300 -streamid 1:301"
# The 33-bit clock wraps at 95,443.7 s.
NEAR_WRAP = "-output_ts_offset 95440.6"

JOINS = {
    "ts restarts": [TS, TS, TS],
    "ts jumps ahead": [TS, replace(TS, options="-output_ts_offset 3600")],
    "ts jumps back": [replace(TS, options="-output_ts_offset 3600"), TS],
    "ts wraps": [replace(TS, options=NEAR_WRAP)],
    "ts changes ids": [TS, replace(TS, options=f"{OTHER_IDS} -output_ts_offset 4.1"), TS],
    "ts changes program": [TS, replace(TS, options=f"{OTHER_IDS} -mpegts_service_id 7 -mpegts_pmt_start_pid 99")],
    "ts swaps ids": [TS, replace(TS, options="-streamid 0:257 -streamid 1:256")],
    "ts changes codecs": [TS, replace(TS, video=MPEG2, audio="-c:a ac3"), replace(TS, video=HEVC, audio=MP3)],
    "ts changes rate": [TS, replace(TS, sample_rate=16_000, channels=1, size=(240, 144)), TS],
    "ts gains sound": [replace(TS, audio=None), TS, replace(TS, audio=None)],
    "m2ts restarts": 2 * [replace(TS, file="a.m2ts", audio="-c:a ac3")],
    "ps restarts": [PS, PS],
    "ps wraps": [replace(PS, options=f"-f vob {NEAR_WRAP.replace('40.6', '41.6')}")],
    "ps changes streams": [PS, replace(PS, audio="-c:a ac3"), replace(PS, video=H264_B)],
    "dvd changes sound": [replace(PS, audio=audio, options="-f dvd") for audio in ("-c:a ac3", "-c:a mp2")],
    "video cd restarts": 2 * [replace(PS, options="-f vcd")],
    "ps times few mpeg1 frames": [replace(PS, video=f"-c:v mpeg1video -q:v 3 -bf {count}") for count in (0, 2)],
    "ps times few mpeg2 frames": 2 * [replace(PS, video="-c:v mpeg2video -q:v 4 -g 15 -bf 2")],
    "ps times few h264 frames": 2 * [replace(PS, video=H264_B)],
    "ps times few open gop frames": [replace(PS, video=f"{H264_B} -g 24 -x264-params open-gop=1")],
    "bare mpeg2": [Clip("a.m2v", "", MPEG2, None)],
    "ogg is chained": [OGG, replace(OGG, sample_rate=22_050), OGG],
}


@cache
def encode_to_bytes(clip):
    """Return the bytes of the file that `clip` describes."""
    with tempfile.TemporaryDirectory() as directory:
        return encode_clip(clip, Path(directory), Path(directory)).read_bytes()


def encode_parts(name):
    """Return the bytes of each part of `JOINS[name]`."""
    return [encode_to_bytes(replace(clip, first_code=4 * index)) for index, clip in enumerate(JOINS[name])]


def concatenate_parts(name):
    """Return the concatenated parts of `JOINS[name]`."""
    return b"".join(encode_parts(name))


def find_tone_starts(samples, rate=16_000):
    """Return the start of each tone in `samples`, in seconds. Tones are more than 0.5 s apart."""
    loud_indices = np.flatnonzero(np.abs(samples) > 0.15)
    is_start = np.diff(loud_indices, prepend=-rate) > rate / 2
    return (loud_indices[is_start] / rate).tolist()
