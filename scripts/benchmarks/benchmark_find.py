"""Score `find` on labelled occurrences, and check that its first match is the first moment of `select`.

Recall is the percentage of labelled spans that a match overlaps, and precision that of matches that overlap a labelled
span. Both are pooled over the queries of a set. A query that is not found has no match, which lowers the recall.
"""

import argparse
from collections import Counter, defaultdict
from pathlib import Path
from statistics import harmonic_mean

import numpy as np
from embedding_store import load_memory
from labelled import Label, read_labels

from twm_hf import BASE_CHECKPOINT, WorkingMemory
from twm_hf.evaluation.report import format_markdown_table
from twm_hf.metrics.moment_retrieval import compute_ious


def count_overlaps(memory: WorkingMemory, label: Label) -> Counter[str]:
    """Search for one query, and return the counts from which the metrics are computed."""
    video = memory.open(label.video)
    spans = [match[:2] for match in memory.find(video, label.query, evidence="picture", progress=False)]
    counts = Counter(queries=1, labels=len(label.spans), matches=len(spans))
    if spans:
        is_overlapping = compute_ious(np.array(spans), np.array(label.spans)) > 0
        counts["recalled"] = int(is_overlapping.any(axis=0).sum())
        counts["correct"] = int(is_overlapping.any(axis=1).sum())
        selection = memory.select(video, label.query, 1, evidence="picture", progress=False)
        counts["disagreements"] = int(selection.moments[0][:2] != spans[0])
    return counts


def build_row(name: str, counts: Counter[str]) -> dict[str, str]:
    """Return the table row of the set `name`."""
    recall = 100 * counts["recalled"] / counts["labels"]
    precision = 100 * counts["correct"] / max(1, counts["matches"])
    return {
        "Set": name,
        "Queries": str(counts["queries"]),
        "Recall %": f"{recall:.1f}",
        "Precision %": f"{precision:.1f}",
        "F1": f"{harmonic_mean([recall, precision]):.1f}",
        "First match is not first moment": str(counts["disagreements"]),
    }


def main() -> None:
    """Print one row for each set of queries."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("labels", type=Path, help="a JSON Lines file of queries and spans")
    parser.add_argument("--model", default=BASE_CHECKPOINT)
    parser.add_argument("--store", type=Path, help="a directory in which embeddings are kept for later runs")
    parser.add_argument("--by-video", action="store_true", help="print a row for each set and video")
    arguments = parser.parse_args()

    memory = load_memory(arguments.model, store_directory=arguments.store, cache_dir=None)
    counts_by_set: dict[str, Counter[str]] = defaultdict(Counter)
    for label in read_labels(arguments.labels):
        counts = count_overlaps(memory, label)
        counts_by_set[label.group].update(counts)
        if arguments.by_video:
            counts_by_set[f"{label.group}, {label.video.stem}"].update(counts)
    print(format_markdown_table([build_row(name, counts) for name, counts in sorted(counts_by_set.items())]))


if __name__ == "__main__":
    main()
