"""Time searches in an index of videos with random features."""

import argparse
import tempfile
from collections.abc import Iterator
from functools import partial
from pathlib import Path

import numpy as np
from reporting import measure_seconds

from twm_hf import Track, VideoIndex, WorkingMemory
from twm_hf.indexing.index_store import IndexEntry, IndexStore
from twm_hf.types import VISUAL_KIND

_SHOTS_PER_VIDEO = 8
_QUERIES = ("a cat on a sofa", "a man cooks rice", "a football match")


def generate_entries(video_count: int, embedding_width: int) -> Iterator[IndexEntry]:
    """Yield `video_count` index entries of one-second shots, with random features of about unit length."""
    generator = np.random.default_rng(0)
    spans = np.arange(_SHOTS_PER_VIDEO)[:, None] + [0, 1]
    for number in range(video_count):
        features = generator.standard_normal((_SHOTS_PER_VIDEO, embedding_width), np.float32) / embedding_width**0.5
        yield IndexEntry(b"%d.mp4" % number, "", {VISUAL_KIND: Track(spans, features)})


def main() -> None:
    """Build the index, and print the time of each query."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("video_count", type=int)
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as directory:
        memory = WorkingMemory.from_pretrained()
        index = VideoIndex(Path(directory, "index"), memory)
        # This creates the index file with the model's settings.
        index.add([])
        IndexStore(index.path).put(generate_entries(arguments.video_count, memory.encoder.width))
        for query in _QUERIES:
            seconds = measure_seconds(partial(index.search, query, found_only=False))
            print(f"{len(index):,} videos, {query!r}: {seconds:.2f} s")


if __name__ == "__main__":
    main()
