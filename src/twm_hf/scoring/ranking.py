"""`Ranking`: the frames, moments and presence prediction for scored evidence, from a file, a stream or an index.

*Evidence* is one modality's logit for each of its time spans. A *target* is the whole query or one of its clauses. A
`TimeGrid` fuses a target's evidence into *cells*, the intervals between all span edges. *Moments* are alternative
answers to "where is it?", best first. *Matches* are all the separate occurrences. Both are decoded from one
distribution over spans, and the first of each is the same.
"""

import math
from collections.abc import Sequence
from functools import cached_property
from itertools import islice

import numpy as np
from numpy.typing import NDArray

from ..types import Evidence, Moment, Seconds, Span
from .frame_selection import DEFAULT_DIVERSITY, pad_with_uniform_frames, select_covering_frames
from .head import ScoringHead
from .matches import CellRun, decode_matches, join_adjacent_runs
from .span_posterior import SpanPosterior
from .time_grid import TIME_TOLERANCE_SECONDS, TimeGrid


class Ranking:
    """The results that follow from the evidence for one query.

    Args:
        head: The weights, from `ScoringHead.copy_for_search`.
        evidence_by_target: For the whole query, and then for each of its clauses: the evidence of each kind.
        ranges: The time ranges that are searched, in order.
        max_logit: The upper bound of `log_odds`.
        min_logit: The lower bound of `log_odds`.
        unshifted: If the scores are shifted to favour the spans near an event, the ranking without that shift. It
            supplies the matches after the first, so that distant occurrences are found too.

    Attributes:
        evidence: The evidence of each kind for the whole query.
        ranges: As above.
    """

    def __init__(
        self,
        head: ScoringHead,
        evidence_by_target: Sequence[Sequence[Evidence]],
        ranges: list[Span],
        max_logit: float = math.inf,
        min_logit: float = -math.inf,
        unshifted: Ranking | None = None,
    ) -> None:
        self.evidence = evidence_by_target[0]
        self.ranges = ranges
        self._head = head
        self._unshifted = unshifted
        self._max_logit = max_logit
        self._min_logit = min_logit
        span = ranges[0][0], ranges[-1][1]
        self._target_grids = [TimeGrid(head, evidence_list, span) for evidence_list in evidence_by_target]
        self._grid = self._target_grids[0]

    @cached_property
    def log_odds(self) -> float:
        """The presence logit: that the ranges contain a match, by the calibrated evidence."""
        return self._compute_presence_logit(calibrated_only=True)

    @property
    def confidence(self) -> float | None:
        """The presence probability, which is `log_odds` mapped to [0, 1], or None if presence is unknown.

        It is unknown if the calibrated evidence finds nothing, but uncalibrated evidence could contain a match. A
        negative `max_logit` settles that: the query names a time or an event that the video does not have.
        """
        is_calibrated = all(evidence.is_calibrated for evidence in self.evidence)
        if is_calibrated or self.log_odds >= 0 or self._max_logit < 0:
            return self._head.presence.to_confidence(self.log_odds)
        return None

    @property
    def is_absent(self) -> bool:
        """Whether there is a presence prediction, and it is negative."""
        return self.confidence is not None and self.log_odds < 0

    def decode_moments(self) -> list[Moment]:
        """Return the likeliest disjoint moments, best first, even if the presence prediction is negative.

        The logit of each is the presence logit by all evidence, uncalibrated included, plus the logarithm of the
        probability mass that the higher-ranked moments do not cover.
        """
        presence_logit = self._compute_presence_logit(calibrated_only=False)
        weights = self._head.decoding
        decoded_spans = islice(self._posterior.decode_spans(), round(weights.max_moment_count))
        return [
            self._build_moment(span.start, span.stop, presence_logit + math.log(span.remaining_probability))
            for span in decoded_spans
            if span.remaining_probability > weights.min_remaining_probability
        ]

    def find_matches(self) -> list[Moment]:
        """Return every match, best first, or none if the presence prediction is negative.

        The logit of each is that of the first moment, minus the amount by which its peak is below the first one's.
        """
        presence_logit = self._compute_presence_logit(calibrated_only=False)
        peaks = [float(self._grid.scores[start:stop].max()) for start, stop in self._match_runs]
        matches = [
            self._build_moment(start, stop, presence_logit + min(0, peak - peaks[0]))
            for (start, stop), peak in zip(self._match_runs, peaks, strict=True)
        ]
        if self._unshifted is None or not matches:
            return matches
        first = matches[0]
        return [first] + [
            Moment(match.start, match.end, min(match.score, first.score), match.evidence)
            for match in self._unshifted.find_matches()
            if match.end <= first.start or first.end <= match.start
        ]

    def list_occurrences(self) -> list[Span]:
        """Return the spans of the matches in time order, with adjacent ones joined, so that they can be counted."""
        edges = self._grid.edges.tolist()
        return [(edges[start], edges[stop]) for start, stop in join_adjacent_runs(self._grid, self._match_runs)]

    def get_scores_at(self, seconds: Seconds) -> NDArray[np.float64]:
        """Return the fused logit of all evidence at each time in `seconds`."""
        return np.asarray(self._grid.scores[self._grid.find_cell_indices(seconds)])

    def get_edge_distribution(self, direction: int) -> tuple[Seconds, Seconds]:
        """Return the likeliest times of the moment's end (`direction` 1) or start (-1), and their probabilities."""
        return self._posterior.compute_edge_distribution(direction)

    def select_match_frames(self, available_times: Seconds) -> list[float]:
        """Return the best of `available_times` for each of `find_matches`, in its order, if the match has a frame."""
        frame_times = self._grid.find_frame_times(available_times)
        scores = np.where(np.isnan(frame_times), -np.inf, self._grid.scores)
        selected_times = []
        for start, stop in self._match_runs:
            frame_time = float(frame_times[start + scores[start:stop].argmax()])
            if not math.isnan(frame_time):
                selected_times.append(frame_time)
        return selected_times

    def select_frames(
        self, count: int, available_times: Seconds, diversity: float | None = None, *, parts_first: bool = False
    ) -> list[float]:
        """Select frames with `select_covering_frames`, and fill the rest of the budget with uniform ones.

        Args:
            count: The frame budget.
            available_times: The times of the frames that may be selected, ascending.
            diversity: From 0 for relevance alone to 1 for coverage alone. None means `DEFAULT_DIVERSITY`.
            parts_first: Start with the best frame of each clause, instead of a frame for the whole query.

        Returns:
            The times of `count` frames, or of all in the ranges if there are fewer, in order of selection.
        """
        if diversity is None:
            diversity = DEFAULT_DIVERSITY
        available_times = filter_frames_by_range(self.ranges, available_times)
        selected_times = select_covering_frames(
            self._target_grids, count, available_times, diversity, parts_first=parts_first
        )
        return pad_with_uniform_frames(selected_times, count, available_times, self._grid)

    def select_top_frames(self, count_per_target: int, available_times: Seconds) -> list[float]:
        """Return the times of the highest-scoring frames of each target. A stream keeps these, and drops the others.

        Args:
            count_per_target: How many frames to return for the whole query, and again for each clause. There is at most
                one for each cell. A target with no frame in any cell gets one uniform frame.
            available_times: The times of the frames that may be selected, ascending.

        Returns:
            The times for each target in turn, best first. A time repeats if several targets select it.
        """
        selected_times = []
        for grid in self._target_grids:
            ranked_times = grid.find_frame_times(available_times)[np.argsort(-grid.scores, kind="stable")]
            distinct_times = list(dict.fromkeys(ranked_times[~np.isnan(ranked_times)].tolist()))
            selected_times += pad_with_uniform_frames(distinct_times[:count_per_target], 1, available_times, grid)
        return selected_times

    @cached_property
    def _match_runs(self) -> list[CellRun]:
        return [] if self.is_absent else decode_matches(self._grid, self._posterior)

    @cached_property
    def _posterior(self) -> SpanPosterior:
        """The probability of each span that it is the moment, with low-noise scores scaled up."""
        return SpanPosterior(self._grid, self._grid.moment_score_scale)

    def _compute_presence_logit(self, *, calibrated_only: bool) -> float:
        logit = self._grid.compute_presence_logit(calibrated_only=calibrated_only).item()
        return min(max(logit, self._min_logit), self._max_logit)

    def _build_moment(self, start: int, stop: int, logit: float) -> Moment:
        """Convert the cells `start:stop` to a moment in seconds."""
        start_time, end_time = self._grid.edges[[start, stop]].tolist()
        score = self._head.presence.to_confidence(logit)
        return Moment(start_time, end_time, score, self._grid.find_supporting_kinds(start, stop))


def filter_frames_by_range(ranges: Sequence[Span], frame_times: Seconds) -> Seconds:
    """Return the `frame_times` that lie in any of `ranges`.

    Args:
        ranges: Pairs of (start, end). For one in which no frame starts, the preceding frame, which is still displayed,
            is included.
        frame_times: Times in seconds, ascending.

    Returns:
        Distinct times, ascending.
    """
    if not len(frame_times):
        return frame_times
    times_by_range = []
    for start, stop in frame_times.searchsorted(np.array(ranges) - TIME_TOLERANCE_SECONDS).tolist():
        stop = max(stop, 1)
        times_by_range.append(frame_times[min(start, stop - 1) : stop])
    return np.unique(np.concatenate(times_by_range))
