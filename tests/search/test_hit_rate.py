"""The default model's hit rate, on the sample video's photographs inserted into minutes of other frames."""

import numpy as np
import pytest

from twm_hf import SAMPLE_VIDEO, FrameList
from twm_hf.media import Source, VideoFile

# Queries for each target, by the second at which the sample video shows it.
TARGET_QUERIES = {
    15: ("a rocket", "a launch pad at dusk", "a spacecraft before lift-off"),
    24: ("an astronaut", "a smiling woman in an orange suit", "an American flag"),
    33: ("a cup of coffee", "something to drink", "a spoon on a saucer"),
    40: ("a cat", "a pet", "green eyes and whiskers"),
    47: ("a photographer", "a man in a dark coat", "a camera on a tripod"),
}
BACKGROUND_SECONDS = (5, 55)
ABSENT_QUERIES = (
    "a giraffe",
    "a football match",
    "someone slices an onion",
    "a sailing boat",
    "children in a classroom",
)


@pytest.mark.real_weights
@pytest.mark.parametrize("first_target_start", [20, 250], ids=["full resolution", "low resolution"])
def test_select_with_two_second_targets_hits_them_and_rejects_absent_queries(real_memory, first_target_start):
    sample_frames = [frame.pixels for frame in VideoFile(Source(SAMPLE_VIDEO)).read(12 * np.arange(60))]
    frames = [sample_frames[BACKGROUND_SECONDS[second // 20 % 2]] for second in range(first_target_start + 100)]
    starts_by_query = {}
    for target_index, (sample_second, queries) in enumerate(TARGET_QUERIES.items()):
        start = first_target_start + 19 * target_index
        frames[start : start + 2] = [sample_frames[sample_second]] * 2
        starts_by_query |= dict.fromkeys(queries, start)

    video = real_memory.open(FrameList(frames, fps=1))
    results = [(real_memory.select(video, query, 1), start) for query, start in starts_by_query.items()]
    assert sum(start <= selection.seconds[0] < start + 2 for selection, start in results) >= 14
    assert sum(selection.moments[0][:2] == (start, start + 2) for selection, start in results) >= 13
    assert sum(selection.found for selection, _ in results) >= 8
    assert not any(real_memory.select(video, query, 1).found for query in ABSENT_QUERIES)
