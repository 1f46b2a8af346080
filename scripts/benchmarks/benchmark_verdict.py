"""Measure how often `find` reports a query that is present in a video, and rejects one that is absent.

The absent queries of a video are those of all other sets in the label file. With --absent-from video, they are those of
all other videos. With --absent, they are the queries in that file that the labels do not contain.
"""

import argparse
import tempfile
from pathlib import Path

from embedding_store import load_memory
from json_lines import read_json_lines
from labelled import Label, read_labels
from reporting import Record, format_metric_interval, to_percent

from twm_hf import BASE_CHECKPOINT, WorkingMemory
from twm_hf.evaluation.report import format_markdown_table


def list_absent_queries(labels: list[Label], video_label: Label, absent_from: str) -> list[str]:
    """Return the queries of the `labels` whose "set" or "video" (`absent_from`) differs from that of `video_label`."""
    if absent_from == "video":
        return [label.query for label in labels if label.video != video_label.video]
    return [label.query for label in labels if label.group != video_label.group]


def measure_presence(
    memory: WorkingMemory, labels: list[Label], absent_queries: list[str], evidence: list[str], absent_from: str = "set"
) -> list[Record]:
    """Return a record with "found" for each present query of each video, and one with "refused" for each absent one.

    If `absent_queries` is empty, those of `list_absent_queries` are used.
    """
    records = []
    label_by_video = {label.video: label for label in labels}
    for path, video_label in label_by_video.items():
        video = memory.open(path)
        present_queries = [label.query for label in labels if label.video == path]
        other_queries = absent_queries or list_absent_queries(labels, video_label, absent_from)
        set_names = sorted({label.group for label in labels if label.video == path})
        video_keys = {"video": str(path), "set": ", ".join(set_names), "half": f"half {video_label.half}", "all": "all"}
        for query in present_queries:
            moments = memory.find(video, query, evidence=evidence, progress=False)
            records.append(video_keys | {"found": to_percent(bool(moments))})
        for query in other_queries:
            moments = memory.find(video, query, evidence=evidence, progress=False)
            records.append(video_keys | {"refused": to_percent(not moments)})
    return records


def format_report(records: list[Record]) -> str:
    """Return a Markdown table over all videos, and also by half and by set if there are several videos."""
    video_count = len({record["video"] for record in records})
    split_keys = ("all", "half", "set") if video_count > 1 else ("all",)
    rows = []
    for key in split_keys:
        for value in sorted({record[key] for record in records}):
            subset = [record for record in records if record[key] == value]
            found_rate = format_metric_interval(subset, "found")
            refused_rate = format_metric_interval(subset, "refused")
            rows.append({"Videos": value, "Found %": found_rate, "Refused %": refused_rate})
    return format_markdown_table(rows)


def main() -> None:
    """Print the rates for one label file."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("labels", type=Path, help="JSON Lines of queries and spans, beside their videos")
    parser.add_argument("--absent", type=Path, help="JSON Lines with a `query` each, such as a haystack's clips")
    parser.add_argument("--absent-from", choices=("set", "video"), default="set", help="what absent queries differ in")
    parser.add_argument("--sets", nargs="+", help="only the queries of these sets")
    parser.add_argument("--model", default=BASE_CHECKPOINT, help="a checkpoint or an encoder")
    parser.add_argument("--evidence", nargs="+", default=["auto"])
    parser.add_argument("--half", type=int, choices=(0, 1), help="only the tuning videos (0), or only the others (1)")
    parser.add_argument("--store", type=Path, help="store embeddings in this directory for reuse")
    arguments = parser.parse_args()

    labels = read_labels(arguments.labels, arguments.half)
    if arguments.sets:
        labels = [label for label in labels if label.group in arguments.sets]
    if not labels:
        parser.error(f"{arguments.labels} has no queries for --sets {arguments.sets} and --half {arguments.half}.")
    absent_queries = []
    if arguments.absent:
        listed_queries = {row["query"] for row in read_json_lines(arguments.absent)}
        absent_queries = sorted(listed_queries - {label.query for label in labels})
    with tempfile.TemporaryDirectory() as empty_directory:
        # Even a temporary store saves time, because every video gets the same absent queries.
        directory = arguments.store or Path(empty_directory)
        memory = load_memory(arguments.model, store_directory=directory, cache_dir=directory)
        records = measure_presence(memory, labels, absent_queries, arguments.evidence, arguments.absent_from)
    print(format_report(records))


if __name__ == "__main__":
    main()
