"""Greedy selection of the frames that cover the most posterior probability."""

from collections.abc import Sequence
from itertools import cycle, islice

import numpy as np

from .._utils.time_indexing import sample_uniform_in_time
from ..types import Seconds
from .span_posterior import SpanPosterior
from .time_grid import TimeGrid

# At this diversity the scores are used unscaled, and a selected frame removes all the weight of the spans it covers.
DEFAULT_DIVERSITY = 0.2


class _TargetCoverage:
    """How far the selected frames cover one target: the whole query, or one of its clauses.

    Attributes:
        grid: The target's evidence.
        posterior: Its distribution over spans.
        frame_times: The time of each cell's frame, or NaN.
        distances: The seconds from each cell's frame to the nearest selected one. 0 if it cannot be selected.
    """

    def __init__(self, grid: TimeGrid, available_times: Seconds, score_scale: float) -> None:
        self.grid = grid
        reliability = max(1, float(grid.scores.std()) / grid.head.decoding.reference_score_std)
        self.posterior = SpanPosterior(grid, score_scale * reliability)
        self.frame_times = grid.find_frame_times(available_times)
        self.distances = np.where(np.isnan(self.frame_times), 0, np.inf)

    def find_best_frame(self, gains: Seconds) -> float | None:
        """Return the time of the selectable frame whose cell has the highest gain, or None if none is left."""
        gains = np.where(self.distances > 0, gains, -1)
        return float(self.frame_times[gains.argmax()]) if gains.max() >= 0 else None

    def add_frame(self, frame_time: float, retained_fraction: float) -> None:
        """Record that the frame at `frame_time` is selected."""
        self.posterior.mark_covered(frame_time, retained_fraction)
        np.fmin(self.distances, np.abs(self.frame_times - frame_time), out=self.distances)


def select_covering_frames(
    grids: Sequence[TimeGrid], count: int, available_times: Seconds, diversity: float, *, parts_first: bool
) -> list[float]:
    """Select frames one at a time, each the likeliest to lie in a moment that the earlier ones miss.

        gain = P(the moment contains the cell and no selected frame) * min(distance / spacing, 1) ** exponent

    `distance` is to the nearest selected frame, and `spacing` is that of `count` uniform frames. This is the paper's
    Eq. 1 with the uncovered probability as D: frames spread out where the scores are flat, and cluster at peaks.

    Args:
        grids: The evidence for the whole query, then for each clause. The selection cycles through them, with the
            whole query both first and last in each cycle.
        count: The number of selection steps.
        available_times: The times of the frames that may be selected, ascending.
        diversity: From 0, which follows the scores and ignores coverage, to 1, which ignores the scores.
        parts_first: Start with the highest-scoring frame of each clause.

    Returns:
        The times of at most `count` frames, in order of selection. Only the cells' own frames are candidates.
    """
    score_scale = (1 - diversity) / (1 - DEFAULT_DIVERSITY)
    retained_fraction = max(0, 1 - diversity / DEFAULT_DIVERSITY)
    proximity_exponent = grids[0].head.decoding.proximity_exponent * (1 - retained_fraction)
    duration = grids[0].span[1] - grids[0].span[0]
    targets = [_TargetCoverage(grid, available_times, score_scale) for grid in grids]
    schedule = enumerate(cycle([*targets, targets[0]]))
    first_step = 1 if parts_first else 0

    selected_times = []
    for step, target in islice(schedule, first_step, first_step + count):
        if parts_first and step < len(targets):
            # Consecutive events are close in time, so their frames get no discount for proximity.
            gains = np.exp(target.grid.scores - target.grid.scores.max())
        else:
            proximity_discounts = np.minimum(target.distances * count / duration, 1) ** proximity_exponent
            gains = target.posterior.compute_uncovered_probabilities() * proximity_discounts
        frame_time = target.find_best_frame(gains)
        if frame_time is None:
            continue
        selected_times.append(frame_time)
        for updated_target in targets:
            updated_target.add_frame(frame_time, retained_fraction)
    return selected_times


def pad_with_uniform_frames(
    selected_times: list[float], count: int, available_times: Seconds, grid: TimeGrid
) -> list[float]:
    """Extend `selected_times` to `count` frames with unselected ones that are uniformly spaced in time.

    Args:
        selected_times: The times of the frames selected so far.
        count: The frame budget.
        available_times: The times of the frames that may be selected, ascending.
        grid: Frames in cells without a representative frame, such as blank shots, are used last.

    Returns:
        `selected_times`, followed by the added times. Fewer than `count` only if no frame is left.
    """
    if len(selected_times) >= count:
        return selected_times
    cell_has_frame = ~np.isnan(grid.find_frame_times(available_times))
    preferred_times = available_times[cell_has_frame[grid.find_cell_indices(available_times)]]
    for candidate_times in (preferred_times, available_times):
        unselected_times = np.setdiff1d(candidate_times, selected_times)
        if len(unselected_times):
            indices = sample_uniform_in_time(unselected_times, grid.edges[-1], count - len(selected_times))
            selected_times = selected_times + unselected_times[indices].tolist()
    return selected_times
