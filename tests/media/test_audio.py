"""Reading time ranges of a file's audio."""

import numpy as np
import pytest

from twm_hf import FeatureCache
from twm_hf.media.reader import MediaReader

from ..tiers import mark_slow_except
from ..videos import generate_tone, write_video
from .cases import run_ffmpeg
from .test_video_file import READABLE

SAMPLE_RATE = 16_000
SUFFIXES = ["mp4", "mkv", "ts", "mpg", "flv", "avi", "webm", "wav", "mp3", "flac", "ogg"]


def find_onset_seconds(samples):
    """Return the time of the first loud sample as a list of one item, or an empty list if `samples` is silent."""
    loud_indices = np.flatnonzero(np.abs(samples) > 0.1)
    return (loud_indices[:1] / SAMPLE_RATE).tolist()


@pytest.fixture(scope="module")
def late_tone_video(tmp_path_factory):
    """A video of 40 s with a tone from 30 s to 31 s."""
    samples = np.concatenate([np.zeros(30 * SAMPLE_RATE), generate_tone(500, 1), np.zeros(9 * SAMPLE_RATE)])
    return write_video(tmp_path_factory.mktemp("late_tone") / "original.mp4", [(0, 40)], sound=samples)


@pytest.mark.parametrize(
    "name", mark_slow_except([*READABLE, "song.mp3"], "no_audio.mp4", "start_offset.ts", "vfr.mkv", "song.mp3")
)
def test_read_with_overlapping_spans_returns_tone_at_expected_time(cases, name):
    case = cases[name]
    reader = MediaReader(case["path"], FeatureCache(False))
    assert (reader.audio is not None) == case["has_audio"]
    assert (reader.video is not None) == case["has_video"]
    assert reader.duration == pytest.approx(case["duration"], abs=0.1)
    if not reader.audio:
        return

    full_samples, middle_samples, tail_samples = reader.audio.read([(0, 4), (1.7, 3), (3.5, 9)], SAMPLE_RATE)
    assert (len(full_samples), len(middle_samples), len(tail_samples)) == (64_000, 20_800, 88_000)
    expected_onsets = [case["tone_time"]] if case["tone_time"] else []
    assert find_onset_seconds(full_samples) == pytest.approx(expected_onsets, abs=0.05)
    assert [1.7 + onset for onset in find_onset_seconds(middle_samples)] == pytest.approx(expected_onsets, abs=0.05)
    assert np.abs(tail_samples).max() < 0.01


@pytest.mark.parametrize("suffix", mark_slow_except(SUFFIXES, "mp4", "ts"))
def test_read_after_seek_matches_sequential_read(late_tone_video, tmp_path, suffix):
    path = tmp_path / f"copy.{suffix}"
    audio_options = "-ar 44100" if suffix == "flv" else "-ar 48000"
    video_options = "-vn" if suffix in ("flac", "ogg") else "-r 25"
    run_ffmpeg("-i", late_tone_video, audio_options, video_options, path)
    audio = MediaReader(path, FeatureCache(False)).audio

    (sequential_samples,) = audio.read([(0, 35)], SAMPLE_RATE)
    _, samples_after_seek = audio.read([(1, 2), (28, 35)], SAMPLE_RATE)
    (sequential_onset,) = find_onset_seconds(sequential_samples)
    (onset_after_seek,) = find_onset_seconds(samples_after_seek)
    assert sequential_onset == pytest.approx(28 + onset_after_seek, abs=0.03)
    assert np.abs(samples_after_seek).max() > 0.2
