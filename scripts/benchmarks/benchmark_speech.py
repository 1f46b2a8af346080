"""Score a video's labelled queries (the .jsonl file beside it) with visual evidence alone, and with the defaults.

A query that is not found has no best frame, and so counts as a failure for "best frame".
"""

import argparse
import tempfile
import time
from pathlib import Path

import numpy as np
from labelled import Label, read_labels
from reporting import format_interval, to_percent

from twm_hf import WorkingMemory
from twm_hf.encoders.suite import DEFAULT_AUXILIARY_MODELS


def report_searches(memory: WorkingMemory, video: Path, labels: list[Label], evidence: str) -> list[int]:
    """Search `video` for each of `labels`, and print the rates and times. Return 100 for a hit and 0 for a miss."""
    hits = []
    best_frame_hits = []
    detections = []
    query_seconds = []
    for label in labels:
        start_time = time.perf_counter()
        selection = memory.select(video, label.query, evidence=evidence, progress=False)
        query_seconds.append(time.perf_counter() - start_time)
        is_best_inside = selection.best is not None and label.contains(selection.seconds[selection.best])
        hits.append(to_percent(label.is_hit(selection.seconds)))
        best_frame_hits.append(to_percent(is_best_inside))
        detections.append(to_percent(bool(selection.found)))
    rates = f"hit {np.mean(hits):.1f}%, best frame {np.mean(best_frame_hits):.1f}%, found {np.mean(detections):.1f}%"
    times = f"first {query_seconds[0]:.1f} s, later {np.median(query_seconds):.2f} s"
    print(f"{video.name}, {evidence}, n={len(labels)}: {rates}, {times}")
    return hits


def main() -> None:
    """Print both results for each video, and their paired difference."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("videos", nargs="+", type=Path)
    parser.add_argument("--transcriber", default=DEFAULT_AUXILIARY_MODELS["transcriber"])
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as cache_dir:
        memory = WorkingMemory.from_pretrained(cache_dir=cache_dir, transcriber=arguments.transcriber)
        for video in arguments.videos:
            labels = read_labels(video.with_suffix(".jsonl"))
            visual_hits = report_searches(memory, video, labels, "picture")
            default_hits = report_searches(memory, video, labels, "auto")
            difference = format_interval(np.subtract(default_hits, visual_hits), signed=True)
            print(f"  change in hits: {difference}", flush=True)


if __name__ == "__main__":
    main()
