"""Score adjustments that depend on the time of a span: its distance from an event, and its order among clauses."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ..types import Evidence, Seconds, Span, Track
from .temporal_weights import TemporalWeights
from .time_grid import TimeGrid

# Maps rows of (start, end) to the logit that is added to the score of each.
type Shift = Callable[[Seconds], Seconds]

# Added to a probability before its logarithm is taken.
_PROBABILITY_EPSILON = 1e-12
# The number of top cells of a neighbouring clause that are considered.
_MAX_ORDER_CANDIDATES = 64
# A finite substitute for the logit of zero odds, so that a difference of two is defined.
_ZERO_ODDS_LOGIT = -1e9


def shift_scores(evidence_list: Sequence[Evidence], shift: Shift) -> list[Evidence]:
    """Add `shift` to all scores, and then a constant that restores the sum of their odds.

    This reorders the spans, and leaves the presence logit approximately unchanged.

    Args:
        evidence_list: The evidence of each kind.
        shift: Gives the logit to add for each span.

    Returns:
        The shifted evidence, in the same order.
    """
    shifted_scores = [evidence.scores + shift(evidence.track.spans) for evidence in evidence_list]
    original_total = _compute_total_logit([evidence.scores for evidence in evidence_list])
    shifted_total = _compute_total_logit(shifted_scores)
    return [
        replace(evidence, scores=scores + original_total - shifted_total)
        for evidence, scores in zip(evidence_list, shifted_scores, strict=True)
    ]


def clip_track(track: Track, ranges: Sequence[Span]) -> Track:
    """Return the parts of the spans of `track` that lie in `ranges`, which must be in order and not empty."""
    clipped_tracks = [track.clip(start, end) for start, end in ranges]
    if len(clipped_tracks) > 1 and any(map(len, clipped_tracks)):
        return Track.concatenate(clipped_tracks)
    return clipped_tracks[0]


def build_proximity_shift(weights: TemporalWeights, anchor_time: float) -> Shift:
    """Return a shift that penalizes each span by its distance from `anchor_time`, in seconds."""

    def compute_shift(spans: Seconds) -> Seconds:
        distances = np.maximum(spans[:, 0] - anchor_time, anchor_time - spans[:, 1])
        return -weights.compute_distance_penalties(distances)

    return compute_shift


def compute_adjacency_scores(
    weights: TemporalWeights, edge_times: Seconds, probabilities: Seconds, spans: Seconds, direction: int
) -> Seconds:
    """Compute the log probability that each span directly follows or precedes an event whose edge is uncertain.

        score = log(sum over edges of probability * exp(-gap / adjacency_decay_seconds))

    The sum is over the edges for which the span's midpoint is on the side of `direction`.

    Args:
        weights: The weights.
        edge_times: The possible times of the event's end for `direction` 1, or of its start for -1.
        probabilities: The probability of each of `edge_times`.
        spans: Rows of (start, end).
        direction: 1 for spans after the event, -1 for spans before it.

    Returns:
        The score of each span.
    """
    # Times are negated for -1, so that both directions become "after". Arrays broadcast to [spans, edges].
    directed_spans = np.sort(direction * spans, axis=1)
    starts = directed_spans[:, :1]
    ends = directed_spans[:, 1:]
    directed_edges = direction * edge_times
    gaps = (starts - directed_edges).clip(0)
    is_beyond_edge = (starts + ends) / 2 > directed_edges
    adjacency = np.where(is_beyond_edge, np.exp(-gaps / weights.adjacency_decay_seconds), 0)
    return np.asarray(np.log(adjacency @ probabilities + _PROBABILITY_EPSILON))


def build_order_shifts(clause_grids: Sequence[TimeGrid]) -> list[Shift]:
    """Build shifts that favour a span if the previous clause matches before it and the next clause after it.

    Args:
        clause_grids: The evidence for each clause, in the order in which the events must occur.

    Returns:
        The shift for the whole query, followed by the shift for each clause.
    """
    clause_shifts = [partial(_compute_clause_shift, clause_grids, index) for index in range(len(clause_grids))]

    def compute_query_shift(spans: Seconds) -> Seconds:
        """Give each span the shift of the clause that it matches best, relative to that clause's best score."""
        midpoints = spans.mean(axis=1)
        relative_scores = [grid.scores[grid.find_cell_indices(midpoints)] - grid.scores.max() for grid in clause_grids]
        best_clauses = np.argmax(relative_scores, axis=0)
        return np.asarray(np.choose(best_clauses, [shift(spans) for shift in clause_shifts]))

    return [compute_query_shift, *clause_shifts]


def compute_order_logit(clause_grids: Sequence[TimeGrid]) -> float:
    """Compute the logit that all clauses are present and occur in their order.

    A clause's logit at a cell is its presence logit, minus the amount by which the cell scores below its best one. The
    result is the lowest logit along the best sequence of cells. Consecutive clauses can share a cell, such as a shot.

    Args:
        clause_grids: The evidence for each clause over the same range, in the order in which the events must occur.

    Returns:
        The logit, which is at most the presence logit of any clause.
    """
    edges = np.unique(np.concatenate([grid.edges for grid in clause_grids]))
    midpoints = (edges[:-1] + edges[1:]) / 2
    # The logit of the best sequence of the clauses so far that ends at or before each midpoint.
    sequence_logits = np.full(len(midpoints), np.inf)
    for grid in clause_grids:
        deficits = grid.scores.max() - grid.scores[grid.find_cell_indices(midpoints)]
        clause_logits = float(grid.compute_presence_logit()) - deficits
        sequence_logits = np.maximum.accumulate(np.minimum(sequence_logits, clause_logits))
    return float(sequence_logits[-1])


def _compute_clause_shift(clause_grids: Sequence[TimeGrid], clause_index: int, spans: Seconds) -> Seconds:
    """Return, for each span, the sum of the order scores for the clauses before and after `clause_index`."""
    order_scores = [
        _compute_order_scores(clause_grids[clause_index + direction], spans, direction)
        for direction in (-1, 1)
        if 0 <= clause_index + direction < len(clause_grids)
    ]
    return np.asarray(np.sum(order_scores, axis=0))


def _compute_order_scores(grid: TimeGrid, spans: Seconds, direction: int) -> Seconds:
    """Return how well the clause of `grid` matches after each span (`direction` 1) or before it (-1).

    That is the maximum, over the top cells on that side, of `cell score - best score - distance penalty`. It lies
    between `-max_order_penalty` and 0.
    """
    weights = grid.head.temporal
    top_indices = np.argsort(-grid.scores)[:_MAX_ORDER_CANDIDATES]
    cell_midpoints = (grid.edges[top_indices] + grid.edges[top_indices + 1]) / 2
    distances = direction * (cell_midpoints - spans.mean(axis=1, keepdims=True))
    candidate_scores = grid.scores[top_indices] - grid.scores.max() - weights.compute_distance_penalties(distances)
    candidate_scores = np.where(distances >= 0, candidate_scores, -np.inf)
    return np.asarray(candidate_scores.max(axis=1, initial=-weights.max_order_penalty))


def _compute_total_logit(score_arrays: Sequence[NDArray[Any]]) -> np.float64:
    """Return the log-sum-exp of all elements of `score_arrays`."""
    return np.float64(np.logaddexp.reduce(np.concatenate([[_ZERO_ODDS_LOGIT], *score_arrays])))
