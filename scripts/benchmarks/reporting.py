"""Time calls, and format the cells of the benchmarks' tables."""

import time
from collections.abc import Callable, Iterable
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from twm_hf.evaluation.intervals import compute_mean_interval

# The metrics of one query, by name, with the path of its video under "video".
Record = dict[str, Any]

_MIN_BOOTSTRAP_VIDEOS = 5


def measure_seconds(function: Callable[[], object]) -> float:
    """Call `function`, and return the elapsed wall-clock seconds."""
    start_time = time.perf_counter()
    function()
    return time.perf_counter() - start_time


def to_percent(is_success: bool) -> int:
    """Return 100 for a success and 0 for a failure, so that a mean over cases is a percentage."""
    return 100 if is_success else 0


def format_interval(values: ArrayLike, groups: ArrayLike | None = None, *, signed: bool = False) -> str:
    """Format the mean of `values` and its 95% bootstrap interval, as in "33.3 (0.0, 100.0)".

    Args:
        values: One number for each case.
        groups: A key for each case. Cases with the same key are resampled together.
        signed: Whether positive numbers get a plus sign, as differences do.

    Returns:
        The mean, and the bounds in parentheses.
    """
    mean, lower_bound, upper_bound = compute_mean_interval(values, groups)
    number_format = "+.1f" if signed else ".1f"
    return f"{mean:{number_format}} ({lower_bound:{number_format}}, {upper_bound:{number_format}})"


def format_metric_interval(records: Iterable[Record], metric: str, *, signed: bool = False) -> str:
    """Return `format_interval` of `metric` over the `records` that have it, or "" if none does.

    The bootstrap resamples whole videos, or single queries if there are too few videos.
    """
    records = [record for record in records if metric in record]
    if not records:
        return ""
    videos = [record["video"] for record in records]
    groups = videos if len(set(videos)) >= _MIN_BOOTSTRAP_VIDEOS else None
    return format_interval([record[metric] for record in records], groups, signed=signed)


def format_metric_mean(records: Iterable[Record], metric: str) -> str:
    """Format the mean of `metric` over the `records` that have it, or return "" if none does."""
    values = [record[metric] for record in records if metric in record]
    return f"{np.mean(values):.1f}" if values else ""
