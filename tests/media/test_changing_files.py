"""Files that are replaced, overwritten or appended to while they are read."""

import os
from dataclasses import replace

import numpy as np
import pytest

from twm_hf import FeatureCache
from twm_hf.media import MediaError, Source, VideoFile
from twm_hf.media.probe import probe_media
from twm_hf.media.reader import MediaReader

from .cases import Clip, read_time_code, split_boxes
from .joins import TS, encode_to_bytes, find_tone_starts

FRAGMENTED = Clip("a.mp4", "", options="-movflags frag_keyframe+empty_moov", audio_span=(1024 / 48000, 4))


def replace_by_renaming(path, data):
    path.with_suffix(".new").write_bytes(data)
    path.with_suffix(".new").replace(path)


def overwrite_in_place(path, data):
    with path.open("r+b") as file:
        file.write(data)


def overwrite_with_longer_data(path, data):
    path.write_bytes(2 * data)


@pytest.mark.parametrize("modify_file", [replace_by_renaming, overwrite_in_place, overwrite_with_longer_data])
@pytest.mark.parametrize("clip", [Clip("a.mp4", ""), TS], ids=lambda clip: clip.file)
def test_read_after_file_modification_raises(tmp_path, clip, modify_file):
    if modify_file is replace_by_renaming and os.name == "nt":
        pytest.skip("Windows does not replace an open file.")
    path = tmp_path / clip.file
    path.write_bytes(encode_to_bytes(clip))
    os.utime(path, (0, 0))
    reader = MediaReader(path, FeatureCache(False))
    unread_source = Source(path)
    frames = reader.video.read(np.arange(100))
    audio_segments = reader.audio.read([(0, 1), (2, 3)], 16_000)
    next(frames)
    next(audio_segments)
    modify_file(path, encode_to_bytes(replace(clip, first_code=4)))
    for iterator in (frames, audio_segments, reader.video.read(np.array([50])), map(probe_media, [unread_source])):
        with pytest.raises(MediaError, match="changed while it was being read"):
            next(iterator)
    assert unread_source.identity == reader.source.identity
    assert reader.source.identity != Source(path).identity


def test_read_after_file_object_is_overwritten_raises(tmp_path):
    path = tmp_path / "a.ts"
    path.write_bytes(encode_to_bytes(TS))
    os.utime(path, (0, 0))
    with path.open("rb") as file:
        video = VideoFile(Source(file))
        overwrite_in_place(path, encode_to_bytes(replace(TS, first_code=4)))
        with pytest.raises(MediaError, match="changed"):
            next(video.read(np.array([50])))


@pytest.mark.parametrize("clip", [FRAGMENTED, TS], ids=lambda clip: clip.file)
def test_reader_growing_file_stays_readable(tmp_path, clip):
    data = encode_to_bytes(clip)
    path = tmp_path / clip.file
    path.write_bytes(data[: len(data) * 7 // 8])
    cache = FeatureCache(tmp_path / "cache")
    reader = MediaReader(path, cache)
    with path.open("ab") as file:
        file.write(data[len(data) * 7 // 8 :])
    path.chmod(0o600)
    assert 2.9 < reader.duration < 4
    assert [read_time_code(frame.pixels) for frame in reader.video.read(np.array([0, 70]))] == [0, 2.8]
    assert find_tone_starts(*reader.audio.read([(0, 3)], 16_000)) == pytest.approx([2], abs=0.05)
    assert MediaReader(path, cache).duration == pytest.approx(4, abs=0.05)


def test_read_mp4_with_incomplete_fragment_ends_at_last_complete_fragment():
    boxes = split_boxes(encode_to_bytes(FRAGMENTED))
    assert [box[4:8] for box in boxes[6:8]] == [b"moof", b"mdat"]
    complete_data = b"".join(boxes[:6])
    third_fragment = boxes[6] + boxes[7]
    for size in (0, 3, 20, len(boxes[6]) - 9, len(boxes[6]), len(boxes[6]) + 4, len(third_fragment) - 1):
        video = VideoFile(Source(complete_data + third_fragment[:size]))
        assert [read_time_code(frame.pixels) for frame in video.read(np.array([-1]))] == [1.96]


def test_timeline_fragmented_mp4_with_repeated_header_has_all_frames():
    boxes = split_boxes(encode_to_bytes(FRAGMENTED))
    assert len(VideoFile(Source(b"".join(boxes[:4] + boxes[:2] + boxes[4:-1]))).timeline.seconds) == 100


def test_video_file_fragmented_mp4_shorter_than_its_index_raises():
    data = encode_to_bytes(replace(FRAGMENTED, options=f"{FRAGMENTED.options}+global_sidx+default_base_moof"))
    with pytest.raises(MediaError, match="truncated"):
        VideoFile(Source(data[: len(data) * 5 // 8]))
