"""Frame sampling and cut times, on synthetic timelines and on encoded files."""

from dataclasses import replace

import numpy as np
import pytest

from twm_hf.indexing.sampling import find_cut_time, sample_frames
from twm_hf.media import Source, Timeline, VideoFile
from twm_hf.search_settings import SamplingConfig

from ..media.cases import run_ffmpeg
from ..videos import write_video

FRAME_INDICES = np.arange(300)
KEYFRAME_BYTES = 1000
SHOT_SECONDS = [2.5, 3.5, 3, 3, 2.25, 3.75, 6, 3.5, 2.5, 6]


def build_timeline(keyframes, packet_bytes):
    """Return 30 seconds at 10 fps. The frames that are not in `keyframes` have the size `packet_bytes`."""
    is_keyframe = np.isin(FRAME_INDICES, keyframes)
    return Timeline(FRAME_INDICES / 10, is_keyframe, np.where(is_keyframe, KEYFRAME_BYTES, packet_bytes), 30, 96, 64)


def get_sampled_times(keyframes, packet_bytes):
    indices, _ = sample_frames(build_timeline(keyframes, packet_bytes), slice(0, 300), 1, SamplingConfig())
    return (np.unique(indices) / 10).tolist()


def get_sparse_sampled_times(bytes_by_time, *, interval=8, fps=30, effort=1):
    """Sample one keyframe interval after `dense_seconds`. `bytes_by_time` overrides some packet sizes."""
    frame_indices = np.arange(2 * interval * fps + 1)
    is_keyframe = frame_indices % (interval * fps) == 0
    packet_bytes = np.where(frame_indices % 4, 10, 100)
    for seconds, size in bytes_by_time.items():
        packet_bytes[round(seconds * fps)] = size
    packet_bytes[is_keyframe] = KEYFRAME_BYTES
    timeline = Timeline(600 + frame_indices / fps, is_keyframe, packet_bytes, 700, 96, 64)
    indices, _ = sample_frames(timeline, slice(0, interval * fps), effort, SamplingConfig())
    return (np.unique(indices) / fps).tolist()


def test_sample_frames_with_static_scene_samples_every_five_seconds():
    assert get_sampled_times(FRAME_INDICES[::50], 2) == [0, 5, 10, 15, 20, 25]
    assert get_sampled_times([0], 1) == [0, 5, 10, 15, 20, 25]


@pytest.mark.parametrize("change_bytes", [900, 40])
def test_sample_frames_with_change_between_keyframes_samples_next_step(change_bytes):
    packet_bytes = np.where(FRAME_INDICES == 115, change_bytes, 2)
    assert get_sampled_times(FRAME_INDICES[::50], packet_bytes) == [0, 5, 10, 12, 15, 20, 25]


@pytest.mark.parametrize("keyframe_interval", [1, 10, 20, 50, 1000])
def test_sample_frames_with_constant_motion_samples_every_second(keyframe_interval):
    assert get_sampled_times(FRAME_INDICES[::keyframe_interval], 300) == list(range(30))


def test_sample_frames_with_keyframe_inside_step_prefers_keyframe():
    assert 10.4 in get_sampled_times([0, 104, 200], 300)


@pytest.mark.parametrize(
    ("bytes_by_time", "options", "expected_last_time"),
    [
        ({}, {}, 0),
        ({2.5: 700}, {}, 3),  # The next keyframe may be a second cut.
        ({2.5: 300}, {}, 0),
        ({6.5: 700}, {}, 0),
        ({2.5: 700, 2.6: 500}, {}, 3),
        ({2.5: 700, 5.5: 700}, {}, 6),
        ({6.5: 700, 7.5: 700}, {}, 6),
        ({4 + frame / 30: 300 for frame in range(20)}, {}, 5),
        ({frame / 30: 600 for frame in range(4, 240, 4)}, {}, 0),  # Fast camera motion.
        ({}, {"interval": 12}, 4),
        ({0.5: 700, 1.5: 700}, {"interval": 2}, 0),
        ({frame / 3: 300 for frame in range(1, 24)}, {"fps": 3}, 6),
        ({}, {"effort": 4}, 6),
    ],
)
def test_sample_frames_after_dense_range_stops_at_last_possible_event(bytes_by_time, options, expected_last_time):
    assert max(get_sparse_sampled_times(bytes_by_time, **options)) == expected_last_time


@pytest.mark.parametrize(("last_keyframe", "expected_last_time"), [(480, 6), (400, 0)], ids=["regular", "irregular"])
def test_sample_frames_with_irregular_keyframes_ignores_possible_cuts(last_keyframe, expected_last_time):
    frame_indices = np.arange(481)
    is_keyframe = np.isin(frame_indices, [0, 240, last_keyframe])
    packet_bytes = np.where(np.isin(frame_indices, [75, 165]), 700, 100)
    packet_bytes[is_keyframe] = KEYFRAME_BYTES
    timeline = Timeline(600 + frame_indices / 30, is_keyframe, packet_bytes, 700, 96, 64)
    indices, _ = sample_frames(timeline, slice(0, 480), 1, SamplingConfig())
    assert indices[indices < 240].max() == 30 * expected_last_time


@pytest.mark.parametrize("fps", [8, pytest.param(24, marks=pytest.mark.slow)])
@pytest.mark.parametrize(
    "codec_options",
    [
        "libx264 -preset veryfast -sc_threshold 0",
        "libx264 -preset ultrafast",
        "libx265 -preset ultrafast -x265-params log-level=error:pools=none:scenecut=0",
        "libvpx-vp9 -deadline realtime -cpu-used 8",
        "mpeg4 -sc_threshold 1000000000",
    ],
)
def test_sample_frames_with_cuts_on_keyframes_samples_every_shot(tmp_path, codec_options, fps):
    original = write_video(tmp_path / "original.mp4", enumerate(SHOT_SECONDS))
    path = tmp_path / "encoded.mkv"
    run_ffmpeg("-i", original, f"-r {fps} -c:v {codec_options} -g {6 * fps}", path)
    timeline = VideoFile(Source(path)).timeline
    late_timeline = replace(timeline, seconds=timeline.seconds + SamplingConfig.dense_seconds)
    indices, _ = sample_frames(late_timeline, slice(0, len(timeline.seconds)), 1, SamplingConfig())
    sampled_shots = np.cumsum(SHOT_SECONDS).searchsorted(timeline.seconds[indices], "right")
    assert set(sampled_shots.tolist()) == set(range(len(SHOT_SECONDS)))


@pytest.mark.parametrize(
    ("keyframes", "outlier_index", "expected_time"),
    [([0, 104], 107, 10.7), ([0, 104], None, 10.4), ([0], 102, 10.2), ([0], 112, 11)],
)
def test_find_cut_time_between_samples_returns_outlier_packet_or_else_keyframe(keyframes, outlier_index, expected_time):
    timeline = build_timeline(keyframes, np.where(outlier_index == FRAME_INDICES, 800, 20))
    assert find_cut_time(timeline, 100, 110, SamplingConfig()) == expected_time
