"""All matches of a query, decoded from the same distribution over spans as its moments."""

import math
from collections.abc import Iterator

import numpy as np

from .span_posterior import SpanPosterior
from .time_grid import TimeGrid

# The cells `start:stop` of a `TimeGrid`.
type CellRun = tuple[int, int]


def decode_matches(grid: TimeGrid, posterior: SpanPosterior) -> list[CellRun]:
    """Return the likeliest span, followed by the other spans that match about as well, by descending peak score.

    One long occurrence is decoded as several adjacent spans, which are joined. The first span is never extended,
    because it is also the first moment of a selection. What adjoins it is omitted if it is both shorter and weaker.

    Args:
        grid: The evidence.
        posterior: Its distribution over spans.

    Returns:
        At least one run of cells. They are disjoint.
    """
    first_run, *other_runs = _iterate_likely_spans(grid, posterior)
    runs = join_adjacent_runs(grid, other_runs, barrier=first_run)

    def is_fringe(run: CellRun) -> bool:
        is_shorter = _get_duration(grid, run) <= _get_duration(grid, first_run)
        is_weaker = _get_mean_score(grid, run) < _get_mean_score(grid, first_run) - grid.head.spans.noise_floor
        return is_shorter and is_weaker and _are_adjacent(grid, run, first_run)

    runs = [run for run in runs if not is_fringe(run)]
    return [first_run, *sorted(runs, key=lambda run: -grid.scores[slice(*run)].max())]


def join_adjacent_runs(grid: TimeGrid, runs: list[CellRun], barrier: CellRun | None = None) -> list[CellRun]:
    """Return the disjoint `runs` in time order, with adjacent ones joined, but never across `barrier`."""
    joined_runs: list[CellRun] = []
    for run in sorted(runs):
        if joined_runs and _are_adjacent(grid, joined_runs[-1], run):
            previous_run = joined_runs[-1]
            if barrier is None or not previous_run < barrier < run:
                joined_runs[-1] = previous_run[0], run[1]
                continue
        joined_runs.append(run)
    return joined_runs


def _iterate_likely_spans(grid: TimeGrid, posterior: SpanPosterior) -> Iterator[CellRun]:
    """Yield the first decoded span, and each later one that has enough probability or nearly the best peak."""
    weights = grid.head.decoding
    is_matching = grid.scores >= weights.min_match_logit
    is_top = is_matching & (grid.scores >= grid.scores.max() - weights.match_peak_margin)
    spans = posterior.decode_spans()
    first_span = next(spans)
    yield first_span.start, first_span.stop

    min_probability = first_span.probability * math.exp(-weights.match_log_probability_margin)
    is_decoded = np.zeros(len(grid), bool)
    is_decoded[first_span.start : first_span.stop] = True
    for span in spans:
        is_candidate = is_matching if span.remaining_probability >= min_probability else is_top
        if not (is_candidate & ~is_decoded).any():
            return
        cells = slice(span.start, span.stop)
        is_decoded[cells] = True
        if is_top[cells].any() or (span.probability >= min_probability and is_matching[cells].any()):
            yield span.start, span.stop


def _are_adjacent(grid: TimeGrid, run: CellRun, other_run: CellRun) -> bool:
    """Return whether the gap between two runs is short, or scores as high as the weaker run, but for noise."""
    earlier_run, later_run = sorted([run, other_run])
    gap = earlier_run[1], later_run[0]
    if _get_duration(grid, gap) < grid.head.decoding.min_match_gap_seconds:
        return True
    weaker_score = min(_get_mean_score(grid, run), _get_mean_score(grid, other_run))
    return bool(grid.scores[slice(*gap)].min() >= max(0, weaker_score - grid.head.decoding.match_peak_margin))


def _get_mean_score(grid: TimeGrid, run: CellRun) -> float:
    return float(grid.scores[slice(*run)].mean())


def _get_duration(grid: TimeGrid, run: CellRun) -> float:
    return float(grid.edges[run[1]] - grid.edges[run[0]])
