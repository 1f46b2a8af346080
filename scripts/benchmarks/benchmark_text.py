"""Time on-screen text recognition against RapidOCR at one frame per second, and measure the recall of RapidOCR's words.

The RapidOCR baselines read evenly spaced frames on all cores. Their time is scaled to one frame per second, and
excludes decoding. The time for twm is everything that `evidence="text"` takes, with loaded models and an empty cache.
"""

import argparse
import re
import tempfile
import time
from pathlib import Path

import numpy as np
from rapidocr import RapidOCR

from twm_hf import SAMPLE_VIDEO, WorkingMemory
from twm_hf.evaluation.report import format_markdown_table

_BASELINE_PARAMETERS = {
    "its defaults": {},
    "640 pixels": {"Det.limit_type": "max", "Det.limit_side_len": 640, "Global.use_cls": False},
}


def extract_words(texts: list[str]) -> set[str]:
    """Return the distinct lower-case words of at least four characters in `texts`."""
    return set(re.findall(r"\w{4,}", " ".join(texts).lower()))


def compute_word_recall(expected_words: list[set[str]], actual_words: list[set[str]]) -> float:
    """Return the fraction of `expected_words` that `actual_words` has for the same frame."""
    pairs = zip(expected_words, actual_words, strict=True)
    matched_count = sum(len(expected & actual) for expected, actual in pairs)
    expected_count = sum(len(words) for words in expected_words)
    return matched_count / max(1, expected_count)


def measure_video(memory: WorkingMemory, path: Path, frame_count: int) -> list[dict[str, str]]:
    """Return a table row for twm, and one for each baseline on `frame_count` frames of the video at `path`."""
    start_time = time.perf_counter()
    video = memory.open(path)
    source = memory.create_source(video, (0, video.duration))
    (track,) = source.get_tracks(memory.plan_evidence("text").required).values()
    twm_seconds = time.perf_counter() - start_time

    frame_times = (np.arange(frame_count) + 0.5) * video.duration / frame_count
    bgr_frames = [frame.pixels[..., ::-1].copy() for frame in video.read_frames_at(frame_times)]
    twm_words = [extract_words(track.clip(seconds, seconds + 1e-3).texts) for seconds in frame_times]
    rows = [("twm", f"{twm_seconds:.1f}", "", "")]
    for name, parameters in _BASELINE_PARAMETERS.items():
        engine = RapidOCR(params=parameters | {"Global.log_level": "error"})
        # The first call loads the models.
        engine(bgr_frames[0])
        start_time = time.perf_counter()
        baseline_words = [extract_words(engine(frame).txts or []) for frame in bgr_frames]
        seconds = (time.perf_counter() - start_time) * video.duration / frame_count
        recall = compute_word_recall(baseline_words, twm_words)
        rows.append((f"RapidOCR, {name}", f"{seconds:.1f}", f"{seconds / twm_seconds:.1f}", f"{100 * recall:.1f}"))
    columns = (path.name, "Seconds", "Times ours", "Its words that we read %")
    return [dict(zip(columns, row, strict=True)) for row in rows]


def main() -> None:
    """Load the models, and print a table for each video."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("videos", nargs="+", type=Path)
    parser.add_argument("--frames", type=int, default=30, help="how many frames the baselines read")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as cache_dir:
        memory = WorkingMemory.from_pretrained(cache_dir=cache_dir)
        memory.find(SAMPLE_VIDEO, "warm up", end=1, evidence="text", progress=False)
        # The sample video has no text, so that search does not load the sentence encoder.
        memory.encoders.sentence_matcher.embed(["warm"], ["up"], memory.cache)
        for path in arguments.videos:
            print(format_markdown_table(measure_video(memory, path, arguments.frames)), end="\n\n", flush=True)


if __name__ == "__main__":
    main()
