"""Formatting evaluation results as Markdown."""

from collections.abc import Sequence
from typing import Any

from .._utils.markdown import escape_markdown

_COST_HEADINGS = {"frames_encoded": "Frames encoded", "select_seconds": "Select s", "host_seconds": "Host s"}


def format_markdown_table(rows: Sequence[dict[str, str]]) -> str:
    """Return a Markdown table of `rows`, which map the same headings to Markdown cells. Empty columns are omitted."""
    header = list(rows[0])
    return _format_table(header, [[row[heading] for heading in header] for row in rows])


def format_report(results: dict[str, Any]) -> str:
    """Format the results of an evaluation.

    Args:
        results: The content of results.json.

    Returns:
        Markdown: a table with a row for each arm and a row of gains below each arm but the first, as in the paper,
        followed by the item counts and by notes on incomplete work.
    """
    # Arms can have different metrics: an arm that selects no frames has no hit rate.
    metric_names = list(dict.fromkeys(name for arm in results["arms"].values() for name in arm["metrics"]))
    rows = []
    notes = []
    for name, arm_summary in results["arms"].items():
        escaped_name = escape_markdown(name)
        rows += _format_arm_rows(escaped_name, arm_summary, metric_names)
        notes += [f"{escaped_name}: {note}" for note in _list_arm_notes(arm_summary)]
    notes += map(escape_markdown, results.get("warnings", ()))
    header = ["Arm", *map(escape_markdown, metric_names), *_COST_HEADINGS.values()]
    caption = (
        f"{results['scored']:,} of {results['items']:,} items scored; missing videos: {len(results['missing']):,}. "
        "Brackets hold 95% bootstrap intervals, paired for gains over the first arm; there are none if all "
        "items score the same. Costs are per item."
    )
    return "\n\n".join([_format_table(header, rows), caption, *notes]) + "\n"


def _format_arm_rows(name: str, arm_summary: dict[str, Any], metric_names: list[str]) -> list[list[str]]:
    """Return the cells of an arm's row, and of its row of gains unless it is the baseline."""
    metrics = [arm_summary["metrics"].get(metric_name, {}) for metric_name in metric_names]
    costs = arm_summary["cost"]
    cost_cells = [f"{costs[key]:.2f}" if key in costs else "" for key in _COST_HEADINGS]
    rows = [[name, *map(_format_estimate, metrics), *cost_cells]]
    gain_cells = [_format_estimate(metric.get("gain", {}), "+.1f") for metric in metrics]
    if any(gain_cells):
        rows.append(["*gain*", *gain_cells, *[""] * len(cost_cells)])
    return rows


def _list_arm_notes(arm_summary: dict[str, Any]) -> list[str]:
    """Return sentences on an arm's incomplete work and training data. Older results lack some of the keys."""
    notes = []
    if arm_summary["unanswered"]:
        notes.append(f"{arm_summary['unanswered']:,} items have no prediction, and score nothing.")
    if arm_summary.get("truncated"):
        notes.append(f"{arm_summary['truncated']:,} answers were truncated at the token limit.")
    for kind, item_count in arm_summary.get("skipped_evidence", {}).items():
        notes.append(f"{item_count:,} selections lack the {escape_markdown(kind)} evidence, which could not be used.")
    if warnings := arm_summary.get("warnings"):
        first_warning = escape_markdown(next(iter(warnings)))
        notes.append(f"results.json lists {len(warnings):,} warnings. The first: {first_warning}")
    if "trained_on" in arm_summary:
        notes.append(
            f"trained on {arm_summary['trained_on']:,} questions; {arm_summary['training_missing']:,} lack a video."
        )
    return notes


def _format_table(header: list[str], rows: list[list[str]]) -> str:
    """Return a Markdown table without the columns whose cells are all empty."""
    columns = [(heading, "---", *cells) for heading, *cells in zip(header, *rows, strict=True) if any(cells)]
    lines = []
    for cells in zip(*columns, strict=True):
        escaped_cells = (cell.replace("|", r"\|") for cell in cells)
        lines.append("| " + " | ".join(escaped_cells) + " |")
    return "\n".join(lines)


def _format_estimate(estimate: dict[str, Any], number_format: str = ".1f") -> str:
    """Return "mean (low, high)", or only the mean if `estimate` has no interval. An empty one gives ""."""
    if not estimate:
        return ""
    mean = format(estimate["mean"], number_format)
    if estimate["low"] is None:
        return mean
    return f"{mean} ({estimate['low']:{number_format}}, {estimate['high']:{number_format}})"
