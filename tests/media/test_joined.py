"""Files that are concatenated from parts, or whose timestamps are discontinuous."""

import io
from dataclasses import replace

import av
import numpy as np
import pytest

from twm_hf import FeatureCache
from twm_hf.media import MediaError, Source, VideoFile
from twm_hf.media.parts import PartReader, choose_join_finder
from twm_hf.media.reader import MediaReader

from ..tiers import mark_slow_except
from .cases import H264_B, PCM, Clip, read_time_code
from .joins import JOINS, TS, concatenate_parts, encode_parts, encode_to_bytes, find_tone_starts


def read_time_codes(video, indices):
    return [read_time_code(frame.pixels) for frame in video.read(np.asarray(indices))]


@pytest.mark.parametrize("name", mark_slow_except(list(JOINS), "ts restarts", "ts wraps", "ps changes streams"))
def test_reader_joined_file_returns_all_parts_at_correct_times(name, tmp_path):
    path = tmp_path / "joined"
    path.write_bytes(concatenate_parts(name))
    cache = FeatureCache(tmp_path / "cache")
    MediaReader(path, cache)  # The second reader then loads the metadata from the cache.
    reader = MediaReader(path, cache)
    part_count = len(JOINS[name])
    seconds = reader.video.timeline.seconds
    assert reader.duration == pytest.approx(4 * part_count, abs=0.15 * part_count)
    seconds_within_parts = seconds.reshape(part_count, 100) - seconds[::100, None]
    assert seconds_within_parts == pytest.approx(np.tile(np.arange(100) / 25, (part_count, 1)))

    all_indices = np.arange(100 * part_count)
    random_indices = np.sort(np.random.default_rng(0).choice(all_indices, (3, 5)))
    last_indices = all_indices[99::100, None]
    for indices in (all_indices, *random_indices, *last_indices):
        assert read_time_codes(reader.video, indices) == pytest.approx(indices / 25)

    tone_times = [seconds[100 * part_index + 50] for part_index, clip in enumerate(JOINS[name]) if clip.audio]
    if tone_times:
        (samples,) = reader.audio.read([(0, reader.duration)], 16_000)
        assert find_tone_starts(samples) == pytest.approx(tone_times, abs=0.04)
    for time in tone_times:
        (samples,) = reader.audio.read([(time - 0.1, time + 1)], 16_000)
        assert find_tone_starts(samples) == pytest.approx([0.1], abs=0.04)


@pytest.mark.parametrize("read_size", [100, 188, 1000, 1 << 20])
@pytest.mark.parametrize("name", ["ts changes ids", "ts changes codecs", "ps changes streams", "ogg is chained"])
def test_parts_any_read_size_finds_part_starts(name, read_size):
    data = concatenate_parts(name)
    pipe = io.BytesIO(data)
    parts = PartReader(lambda size: pipe.read(min(size, read_size)), choose_join_finder(data[:1024]))
    starts = [parts.start for _ in parts.open_containers(av.open)]
    sizes = [len(part) for part in encode_parts(name)]
    assert starts == pytest.approx(np.cumsum([0, *sizes[:-1]]), abs=188)


def test_audio_read_before_timestamp_wrap_finds_tone():
    clip = replace(TS, seconds=20, fps=5, tone_time=8, options="-output_ts_offset 95427")
    audio = MediaReader(encode_to_bytes(clip), FeatureCache(False)).audio
    assert find_tone_starts(*audio.read([(7, 9)], 16_000)) == pytest.approx([1], abs=0.04)


def test_reader_audio_longer_than_video_starts_next_part_after_audio():
    reader = MediaReader(2 * encode_to_bytes(replace(TS, audio_span=(0, 6), tone_time=5)), FeatureCache(False))
    assert reader.video.timeline.seconds[100] == pytest.approx(6, abs=0.1)
    assert find_tone_starts(*reader.audio.read([(0, 13)], 16_000)) == pytest.approx([5, 11], abs=0.1)


def test_read_short_parts_with_restarting_timestamps_returns_all_frames():
    video = VideoFile(Source(12 * encode_to_bytes(replace(TS, seconds=1, tone_time=None))))
    assert video.timeline.duration == pytest.approx(12, abs=0.5)
    assert read_time_codes(video, range(300)) == pytest.approx(np.arange(300) % 25 / 25)


def test_reader_lost_data_leaves_later_times_unchanged():
    data = encode_to_bytes(replace(TS, seconds=8, tone_time=7))
    reader = MediaReader(data[: len(data) // 4] + bytes(200_000) + data[len(data) // 2 + 1 :], FeatureCache(False))
    assert reader.duration == pytest.approx(8, abs=0.05)
    assert read_time_codes(reader.video, np.arange(-25, 0)) == pytest.approx(reader.video.timeline.seconds[-25:])
    assert find_tone_starts(*reader.audio.read([(0, 8)], 16_000)) == pytest.approx([7], abs=0.04)


@pytest.mark.parametrize(("start_code", "byte_offset"), [(b"\0\0\1\xe0", 10), (b"\0\0\1\xe0", 15), (b"\0\0\1\xc0", 10)])
def test_reader_single_damaged_timestamp_leaves_times_unchanged(start_code, byte_offset):
    data = bytearray(encode_to_bytes(replace(TS, seconds=8, tone_time=7)))
    is_video = start_code[3] == 0xE0
    # For video, choose a PES header that has both a pts and a dts.
    header = start_code + b"\0\0\x80\xc0" if is_video else start_code
    data[data.index(header, len(data) // 3) + byte_offset] ^= 0x10
    reader = MediaReader(data, FeatureCache(False))
    assert reader.video.timeline.seconds == pytest.approx(np.arange(200) / 25)
    assert reader.duration == pytest.approx(8, abs=0.05)
    assert find_tone_starts(*reader.audio.read([(0, 8)], 16_000)) == pytest.approx([7], abs=0.04)


def test_timeline_long_still_frame_keeps_gap():
    clip = Clip("a.ts", "", H264_B, None, seconds=30, fps=2, frame_indices=(*range(6), *range(56, 60)))
    assert VideoFile(Source(encode_to_bytes(clip))).timeline.seconds.tolist() == [
        index / 2 for index in clip.frame_indices
    ]


@pytest.mark.parametrize(
    "clip",
    [
        *(Clip(f"a.{suffix}", "") for suffix in ("mp4", "mkv", "flv")),
        Clip("a.wav", "", "-vn", PCM),
        Clip("streamed.mkv", "", seconds=8, options="-f matroska -live 1", piped=True),
    ],
    ids=lambda clip: clip.file,
)
def test_reader_concatenated_unjoinable_format_raises(clip):
    with pytest.raises(MediaError, match="joined files"):
        MediaReader(2 * encode_to_bytes(clip), FeatureCache(False))
