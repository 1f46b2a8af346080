"""Reading clips around given times."""

import numpy as np
import pytest

from twm_hf import FrameList
from twm_hf.media.clip_sampling import read_clips
from twm_hf.media.reader import MediaReader
from twm_hf.storage.feature_cache import FeatureCache


def read_frame_indices(seconds, spans=None, fps=4):
    """Return the index of each frame in clips of 2 seconds and 4 frames, from a video of 10 seconds."""
    frames = [np.full((8, 8, 3), index, np.uint8) for index in range(10 * fps)]
    reader = MediaReader(FrameList(frames, fps=fps), FeatureCache(False))
    clips = read_clips(reader, np.array(seconds, float), spans, frame_count=4, clip_seconds=2, size=(4, 4))
    return [clip[:, 0, 0, 0].tolist() for clip in clips]


@pytest.mark.parametrize(
    ("seconds", "spans", "expected"),
    [
        ([], None, []),
        ([5], None, [[17, 19, 21, 23]]),
        ([5, 5.25], None, [[17, 19, 21, 23], [18, 20, 22, 24]]),
        ([0, 9.75], None, [[1, 3, 5, 7], [33, 35, 37, 39]]),
        ([5], (5, 9), [[21, 23, 25, 27]]),
        ([2, 5], [(0, 2.25), (5, 6)], [[2, 4, 6, 8], [20, 21, 22, 23]]),
    ],
    ids=["empty", "centred", "overlapping", "ends of video", "shifted into span", "shortened to span"],
)
def test_read_clips_returns_evenly_spaced_frames_within_span(seconds, spans, expected):
    assert read_frame_indices(seconds, spans) == expected


def test_read_clips_at_low_frame_rate_repeats_frames_in_order():
    assert read_frame_indices([5], fps=1) == [[4, 4, 5, 5]]
