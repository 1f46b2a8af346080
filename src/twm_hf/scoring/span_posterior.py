"""The softmax of the span head's logits, from which frames, moments and matches are all decoded."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from ..types import Seconds
from .time_grid import TimeGrid

# Relative to the highest weight. Spans of several cells with no more weight than this are dropped.
_MIN_RELATIVE_WEIGHT = 1e-9
# A cumulative sum of probabilities at or below this is dominated by rounding error.
_MIN_RELIABLE_PROBABILITY = _MIN_RELATIVE_WEIGHT**1.5
# The number of evenly spaced quantiles that approximate the posterior for the expected IoU.
_QUANTILE_COUNT = 250
# The number of edges in an edge distribution.
_MAX_EDGE_COUNT = 250


class DecodedSpan(NamedTuple):
    """One result of `SpanPosterior.decode_spans`.

    Attributes:
        start: The index of its first cell.
        stop: The index after its last cell.
        probability: That the moment overlaps this span, and none that was decoded earlier.
        remaining_probability: That the moment overlaps none that was decoded earlier.
    """

    start: int
    stop: int
    probability: float
    remaining_probability: float


class SpanPosterior:
    """The distribution over spans, and the part of it that the selected frames do not cover yet.

    Args:
        grid: The evidence.
        score_scale: Multiplies the scores, as an inverse temperature. At 0 the scores have no effect.
    """

    def __init__(self, grid: TimeGrid, score_scale: float = 1) -> None:
        self._grid = grid
        starts, stops, log_weights = (tensor.detach().numpy() for tensor in grid.compute_span_logits(score_scale))
        weights = np.exp(log_weights - log_weights.max())
        is_retained = (weights > _MIN_RELATIVE_WEIGHT) | (stops - starts == 1)
        self._starts = starts[is_retained]
        self._stops = stops[is_retained]
        self._probabilities = weights[is_retained] / weights.sum()
        self._uncovered_probabilities = self._probabilities.copy()

    def compute_uncovered_probabilities(self) -> Seconds:
        """Return, for each cell, the probability that the moment contains that cell and no selected frame."""
        edge_count = len(self._grid.edges)
        start_probabilities = np.bincount(self._starts, self._uncovered_probabilities, edge_count)
        stop_probabilities = np.bincount(self._stops, self._uncovered_probabilities, edge_count)
        cell_probabilities = np.cumsum(start_probabilities - stop_probabilities)[:-1]
        # The least likely cells are ordered by the probability of their single-cell span, which has no such error.
        single_cell_probabilities = self._uncovered_probabilities[self._stops - self._starts == 1]
        return np.where(cell_probabilities > _MIN_RELIABLE_PROBABILITY, cell_probabilities, single_cell_probabilities)

    def mark_covered(self, frame_time: float, retained_fraction: float) -> None:
        """Multiply the uncovered probability of every span that contains `frame_time` by `retained_fraction`."""
        cell_index = self._grid.find_cell_indices(frame_time)
        self._uncovered_probabilities[(self._starts <= cell_index) & (cell_index < self._stops)] *= retained_fraction

    def compute_edge_distribution(self, direction: int) -> tuple[Seconds, Seconds]:
        """Return the likeliest times of the moment's end (`direction` 1) or start (-1), and their probabilities."""
        edge_indices = self._stops if direction > 0 else self._starts
        probabilities = np.bincount(edge_indices, self._probabilities, len(self._grid.edges))
        top_indices = np.argsort(-probabilities)[:_MAX_EDGE_COUNT]
        return self._grid.edges[top_indices], probabilities[top_indices]

    def decode_spans(self) -> Iterator[DecodedSpan]:
        """Repeatedly yield the span with the highest expected IoU, and remove all spans that overlap it."""
        probabilities = self._probabilities.copy()
        is_free = np.ones(len(self._grid), bool)
        cumulative = probabilities.cumsum()
        while cumulative[-1] > 0:
            span_index = self._find_max_expected_iou(cumulative)
            start = int(self._starts[span_index])
            stop = int(self._stops[span_index])
            start, stop = _extend_over_plateau(self._grid, start, stop, is_free)
            is_overlapping = (self._starts < stop) & (start < self._stops)
            yield DecodedSpan(start, stop, float(probabilities[is_overlapping].sum()), float(cumulative[-1]))
            probabilities[is_overlapping] = 0
            is_free[start:stop] = False
            cumulative = probabilities.cumsum()

    def _find_max_expected_iou(self, cumulative: Seconds) -> int:
        """Sample spans at even quantiles of `cumulative`, and return the index of the one with the highest mean IoU."""
        quantiles = (np.arange(_QUANTILE_COUNT) + 0.5) / _QUANTILE_COUNT * cumulative[-1]
        span_indices, sample_counts = np.unique(cumulative.searchsorted(quantiles), return_counts=True)
        start_times = self._grid.edges[self._starts[span_indices]]
        end_times = self._grid.edges[self._stops[span_indices]]
        intersections = (np.minimum.outer(end_times, end_times) - np.maximum.outer(start_times, start_times)).clip(0)
        unions = np.maximum.outer(end_times, end_times) - np.minimum.outer(start_times, start_times)
        iou_sums = (intersections / unions) @ sample_counts
        return int(span_indices[iou_sums.argmax()])


def _extend_over_plateau(grid: TimeGrid, start: int, stop: int, is_free: NDArray[np.bool_]) -> tuple[int, int]:
    """Extend a run of cells over its plateau: the cells within half a `dip_threshold` of its mean score.

    Weaker cells inside the plateau do not end it, if they are still a match.

    Args:
        grid: The evidence.
        start: The index of the run's first cell.
        stop: The index after its last cell.
        is_free: [cells]: whether each cell may be added.

    Returns:
        The plateau's start and stop indices, if it is bounded by a cell on at least one side, and each bounding cell
        is more than `dip_threshold` below the run's mean. The whole grid, if that is one constant match.
        Otherwise `start` and `stop`.
    """
    if grid.scores.min() >= 0 and np.ptp(grid.scores) <= grid.head.spans.noise_floor:
        return 0, len(grid)
    drops = grid.scores[start:stop].mean() - grid.scores
    is_level = is_free & (np.abs(drops) <= grid.dip_threshold / 2)
    is_level[start:stop] = True
    is_weaker_match = is_free & (grid.scores >= 0) & (drops > 0) & (drops <= grid.head.decoding.max_plateau_drop)
    region_labels = np.cumsum(~(is_level | is_weaker_match))
    level_indices = np.flatnonzero(is_level & (region_labels == region_labels[start]))
    plateau_start = int(level_indices[0])
    plateau_stop = int(level_indices[-1]) + 1
    bounds = [index for index in (plateau_start - 1, plateau_stop) if 0 <= index < len(grid)]
    if bounds and drops[bounds].min() > grid.dip_threshold:
        return plateau_start, plateau_stop
    return start, stop
