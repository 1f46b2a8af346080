import numpy as np
import pytest

from twm_hf import FeatureCache
from twm_hf.media import writing
from twm_hf.media.reader import MediaReader

from .cases import PATCH_COLORS, read_patch_colors, read_time_code

SAMPLE_RATE = 16_000


@pytest.mark.parametrize("name", ["long_gop.mp4", "rotate_90.mp4", "odd_size.webm", "start_offset.ts", "vfr.mkv"])
@pytest.mark.parametrize("fast_encoding_pixels", [1, 10**9])
def test_write_clip_between_keyframes_keeps_frames_and_audio_in_sync(
    cases, tmp_path, monkeypatch, name, fast_encoding_pixels
):
    monkeypatch.setattr(writing, "MIN_FAST_ENCODING_PIXELS", fast_encoding_pixels)
    source = MediaReader(cases[name]["path"], FeatureCache(False))

    writing.write_clip(source.required_video, source.audio, 1.2, 3.6, tmp_path / "clip.mp4")

    clip = MediaReader(tmp_path / "clip.mp4", FeatureCache(False))
    frame_indices = np.arange(len(clip.required_video.timeline.seconds))
    frames = list(clip.required_video.read(frame_indices))
    offsets = [read_time_code(frame.pixels) - frame.seconds for frame in frames]
    assert offsets == pytest.approx([1.2] * len(frames), abs=0.002)
    assert np.abs(read_patch_colors(frames[0].pixels) - PATCH_COLORS).max() < 10

    # The source's tone starts at 2 seconds.
    (samples,) = clip.audio.read([(0, 2)], SAMPLE_RATE)
    onset_seconds = np.argmax(np.abs(samples) > 0.1) / SAMPLE_RATE
    assert onset_seconds == pytest.approx(0.8, abs=0.05)
