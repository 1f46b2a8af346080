"""Score and time search methods, on real videos with human-labelled spans, on lectures and on haystacks.

"First s" is the mean over videos of the first query's time, with the model loaded and an empty cache. "Later s" is the
median of the other queries, and "All s" the total. None includes decoding the selected frames. Arms that share the
dense scan are each charged for it.
"""

import argparse
import json
import tempfile
import time
from collections import defaultdict
from itertools import groupby
from operator import attrgetter, itemgetter
from pathlib import Path

import numpy as np
from embedding_store import load_memory
from labelled import Label, read_labels
from reporting import Record, format_metric_interval, format_metric_mean, to_percent
from search_arms import BASELINE, DENSE_SCAN_ARMS, Arm, ArmResult, VideoArms

from twm_hf import BASE_CHECKPOINT, WorkingMemory
from twm_hf.evaluation.report import format_markdown_table

_RECALL_IOU_THRESHOLD = 0.5


def score_result(label: Label, result: ArmResult) -> Record:
    """Return the metrics that apply to `label` and `result`, in percent."""
    record = {"video": str(label.video), "group": label.group, "half": label.half, "scanned": result.scanned_count}
    if result.seconds and label.is_narrow:
        is_inside = [label.contains(seconds) for seconds in result.seconds]
        record["hit"] = to_percent(any(is_inside))
        record["inside"] = 100 * np.mean(is_inside)
    if result.moment:
        iou = label.compute_iou(result.moment)
        record["iou"] = 100 * iou
        record["r1"] = to_percent(iou >= _RECALL_IOU_THRESHOLD)
    return record


def measure_arm(arm: Arm, labels: list[Label]) -> list[Record]:
    """Run `arm` for each of `labels`, and return its metrics with the elapsed time under "seconds"."""
    records = []
    for label in labels:
        start_time = time.perf_counter()
        record = score_result(label, arm(label.query))
        record["seconds"] = time.perf_counter() - start_time
        records.append(record)
    return records


def measure_arms(
    memory: WorkingMemory,
    labels: list[Label],
    *,
    num_frames: int,
    effort: float,
    evidence: list[str],
    arm_names: list[str] | None = None,
) -> dict[str, list[Record]]:
    """Run several arms on every label.

    Args:
        memory: See `VideoArms`.
        labels: The queries and their ground truth.
        num_frames: See `VideoArms`.
        effort: See `VideoArms`.
        evidence: See `VideoArms`.
        arm_names: The arms to run. None runs all but "paper", which encodes frames for each query.

    Returns:
        One record for each label, ordered by video, by arm name.
    """
    records_by_arm = defaultdict(list)
    get_video = attrgetter("video")
    for video_path, label_group in groupby(sorted(labels, key=get_video), get_video):
        video_labels = list(label_group)
        arms = VideoArms(memory, video_path, num_frames, effort, evidence).by_name
        selected_names = arm_names or arms.keys() - {"paper"}
        dense_scan_seconds = None
        for name, arm in arms.items():
            if name not in selected_names:
                continue
            records = measure_arm(arm, video_labels)
            if name in DENSE_SCAN_ARMS:
                if dense_scan_seconds is None:
                    dense_scan_seconds = records[0]["seconds"]
                records[0]["seconds"] = dense_scan_seconds
            records_by_arm[name] += records
    return dict(records_by_arm)


def build_summary_row(
    name: str, records: list[Record], baseline_records: list[Record], *, include_times: bool
) -> dict[str, str]:
    """Return the table row of the arm `name` over all queries. `baseline_records` is empty or parallel to `records`."""
    records_by_video = [list(group) for _, group in groupby(records, itemgetter("video"))]
    first_records = [video_records[0] for video_records in records_by_video]
    hit_differences = [
        record | {"hit": record["hit"] - baseline_record["hit"]}
        for record, baseline_record in zip(records, baseline_records, strict=False)
        if "hit" in record
    ]
    row = {
        "Arm": name,
        "Hit %": format_metric_interval(records, "hit"),
        f"Against {BASELINE}": format_metric_interval(hit_differences, "hit", signed=True),
        "Inside %": format_metric_mean(records, "inside"),
        "mIoU": format_metric_interval(records, "iou"),
        "R1@0.5": format_metric_mean(records, "r1"),
        "Scanned": f"{sum(record['scanned'] for record in first_records):,}",
        "First s": "",
        "Later s": "",
        "All s": "",
    }
    if include_times:
        later_seconds = [record["seconds"] for video_records in records_by_video for record in video_records[1:]]
        row["First s"] = f"{np.mean([record['seconds'] for record in first_records]):.2f}"
        row["Later s"] = f"{np.median(later_seconds):.2f}" if later_seconds else ""
        row["All s"] = f"{sum(record['seconds'] for record in records):.0f}"
    return row


def build_breakdown_row(name: str, records: list[Record]) -> dict[str, str]:
    """Return the hit rate and mean IoU of the arm `name` by set and by half. A trivial split has an empty cell."""
    row = {"Hit % / mIoU": name}
    for key, column_prefix in (("group", ""), ("half", "half ")):
        values = sorted({record[key] for record in records})
        for value in values:
            subset = [record for record in records if record[key] == value]
            hit_rate = format_metric_mean(subset, "hit") or "-"
            mean_iou = format_metric_mean(subset, "iou") or "-"
            row[f"{column_prefix}{value}"] = f"{hit_rate} / {mean_iou}" if len(values) > 1 else ""
    return row


def format_report(records_by_arm: dict[str, list[Record]], *, include_times: bool) -> str:
    """Return a Markdown table over all queries, and one by set and by half if there are several of either."""
    summary_rows = []
    breakdown_rows = []
    for name, records in records_by_arm.items():
        baseline_records = [] if name == BASELINE else records_by_arm.get(BASELINE, [])
        summary_rows.append(build_summary_row(name, records, baseline_records, include_times=include_times))
        breakdown_rows.append(build_breakdown_row(name, records))
    tables = [summary_rows]
    _, *breakdown_cells = breakdown_rows[0].values()
    if any(breakdown_cells):
        tables.append(breakdown_rows)
    return "\n\n".join(format_markdown_table(table) for table in tables)


def parse_arguments() -> argparse.Namespace:
    """Parse the command line."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("labels", nargs="+", type=Path, help="JSON Lines of queries and spans, beside their videos")
    parser.add_argument("--model", default=str(BASE_CHECKPOINT))
    parser.add_argument("--dtype", default="auto", help="the encoder's precision in every arm")
    parser.add_argument("--num-frames", type=int, default=4)
    parser.add_argument("--effort", type=float, default=1, help="for the arm auto")
    parser.add_argument("--evidence", nargs="+", default=["auto"], help="for the arm auto")
    parser.add_argument("--arms", nargs="+", help="by default all but paper, which encodes frames for each query")
    parser.add_argument("--half", type=int, choices=(0, 1), help="only the tuning videos (0), or only the others (1)")
    parser.add_argument("--store", type=Path, help="store embeddings in this directory for reuse, and report no times")
    parser.add_argument("--records", type=Path, help="write every query's metrics to this JSON file")
    return parser.parse_args()


def main() -> None:
    """Print a report for each label file."""
    arguments = parse_arguments()
    results = {}
    with tempfile.TemporaryDirectory() as empty_directory:
        cache_dir = arguments.store or empty_directory
        memory = load_memory(
            arguments.model, store_directory=arguments.store, cache_dir=cache_dir, dtype=arguments.dtype
        )
        memory.select(np.zeros((2, 64, 64, 3), np.uint8), "warm up", 1, progress=False)
        for path in arguments.labels:
            labels = read_labels(path, arguments.half)
            records_by_arm = measure_arms(
                memory,
                labels,
                num_frames=arguments.num_frames,
                effort=arguments.effort,
                evidence=arguments.evidence,
                arm_names=arguments.arms,
            )
            results[path.name] = records_by_arm
            narrow_count = sum(label.is_narrow for label in labels)
            counts = f"{len(labels)} queries, {narrow_count} of them for hits"
            print(f"\n{path.name}: {counts}; {memory.encoder.precision}\n", flush=True)
            print(format_report(records_by_arm, include_times=not arguments.store), flush=True)
    if arguments.records:
        arguments.records.write_text(json.dumps(results), encoding="utf-8")


if __name__ == "__main__":
    main()
