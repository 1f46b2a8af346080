"""Reads the clips that a command has written."""

import json

import numpy as np

from twm_hf import FeatureCache
from twm_hf.media.reader import MediaReader

from ..videos import render_scene

# Six seconds at four frames per second.
_FRAMES_PER_SCENE = 24
_MAX_MEAN_PIXEL_ERROR = 10


def open_clip(path):
    return MediaReader(path, FeatureCache(False))


def assert_clips_contain_scene(directory, *, seed, clip_count):
    """Assert that `directory` has `clip_count` clips, all listed in export.json, of exactly the scene `seed`."""
    (item,) = json.loads((directory / "export.json").read_text())["items"]
    clip_paths = [directory / file for file in item["files"]]
    assert sorted(directory.glob("clips/*")) == clip_paths
    assert len(clip_paths) == clip_count
    for path in clip_paths:
        video = open_clip(path).required_video
        frame_indices = np.arange(len(video.timeline.seconds))
        frames = np.array([frame.pixels for frame in video.read(frame_indices)], int)
        assert len(frames) == _FRAMES_PER_SCENE
        mean_errors = np.abs(frames - render_scene(seed)).mean(axis=(1, 2, 3))
        assert mean_errors.max() < _MAX_MEAN_PIXEL_ERROR
