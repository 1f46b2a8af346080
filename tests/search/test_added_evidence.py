"""A user-defined kind of evidence, in a file, a stream and an index."""

import numpy as np
import pytest

from twm_hf import Evidence, EvidenceKind, StreamingMemory, Track, VideoIndex

from ..videos import render_scene, write_video
from .stubs import open_pipe

SEEDS = range(25)
BRIGHTEST_SEED = max(SEEDS, key=lambda seed: render_scene(seed).mean())


class Brightness(EvidenceKind):
    """Matches a query that contains "bright" with the brightest shot."""

    name = "brightness"

    def track(self, block):
        return Track(block.shots.spans, [[frame.mean()] for frame in block.pictures], block.shots.seconds)

    def score(self, track, query):
        brightness = track.features[:, 0]
        is_match = (brightness > brightness.max() - 1) & ("bright" in query.text)
        return Evidence(self.name, track, np.where(is_match, 8, -10))


def search_file(memory, path):
    return memory.select(path, "bright", 1).moments[0]


def search_stream(memory, path):
    stream = StreamingMemory(memory, "bright", 1)
    with open_pipe(path.read_bytes()) as pipe:
        stream.watch(pipe)
    return stream.selection().moments[0]


def search_index(memory, path):
    VideoIndex(path.with_name("index"), memory).add(path)
    return VideoIndex(path.with_name("index"), memory).search("bright", found_only=False)[0].moments[0]


@pytest.mark.parametrize("find_best_moment", [search_file, search_stream, search_index])
def test_add_evidence_with_custom_kind_changes_best_moment(stubbed_memory, tmp_path, find_best_moment):
    path = write_video(tmp_path / "a.ts", [(seed, 6) for seed in SEEDS])
    brightest_span = 6 * BRIGHTEST_SEED, 6 * BRIGHTEST_SEED + 6
    assert find_best_moment(stubbed_memory, path)[:2] != brightest_span
    stubbed_memory.add_evidence(Brightness())
    moment = find_best_moment(stubbed_memory, path)
    assert moment[:2] == brightest_span
    assert moment.evidence == ("brightness",)
