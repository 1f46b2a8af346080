"""`TimeGrid`: the fusion of several kinds of evidence on one time axis."""

import math
from collections.abc import Sequence
from functools import cached_property

import numpy as np
import torch
from torch.nn.functional import pad

from ..types import Evidence, Floats, Indices, Seconds, Span
from .head import ScoringHead
from .intervals import find_last_covering_interval
from .span_head import SpanLogits

# Edges are rounded to microseconds, and a time this close to an edge counts as on it.
TIME_TOLERANCE_SECONDS = 1e-6
_TIME_DECIMALS = 6

# Added to the standard deviation of visual change, and to the norm of a feature vector, before a division.
_STD_EPSILON = 1e-3
_NORM_EPSILON = 1e-9
# The noise level is sampled once a second, up to this many times the number of cells.
_MAX_NOISE_SAMPLES_PER_CELL = 8


class TimeGrid:
    """A time range, divided into cells at the edges of the evidence's spans, with one fused score for each cell.

    The fused score is `log(sum over kinds of exp(score))`, so a cell matches if any kind matches. A run of cells is
    given as `start:stop`, like a slice, and lasts from `edges[start]` to `edges[stop]`.

    Args:
        head: The weights.
        evidence_list: The evidence of each kind. The first, normally the visual one, is primary: all its spans are
            used, and it supplies the features for cuts and the default frames.
        span: The time range.
        score_tensors: For training: the scores of each kind again, as tensors that have gradients.

    Attributes:
        head: As above.
        evidence: `evidence_list`.
        span: As above.
        edges: [cells + 1]: the cell boundaries in seconds, ascending.
        track_indices: [kinds, cells]: the index in each kind's track of its best span that covers the cell, or -1.
        scores_by_kind: [kinds, cells]: the logits of those spans, or `-inf`.
        is_covered: [cells]: whether any span covers the cell.
        scores: [cells]: the fused logits.
    """

    def __init__(
        self,
        head: ScoringHead,
        evidence_list: Sequence[Evidence],
        span: Span,
        score_tensors: Sequence[torch.Tensor] | None = None,
    ) -> None:
        self.head = head
        self.evidence = evidence_list
        self.span = span
        indices_by_kind = _select_span_indices(head, evidence_list)
        spans_by_kind = [
            evidence.track.spans[indices].round(_TIME_DECIMALS).clip(*span)
            for evidence, indices in zip(evidence_list, indices_by_kind, strict=True)
        ]
        self.edges: Seconds = np.unique(np.concatenate([span, *(spans.ravel() for spans in spans_by_kind)]))

        cell_count = len(self.edges) - 1
        self.track_indices = np.full((len(evidence_list), cell_count), -1)
        for kind_index, evidence in enumerate(evidence_list):
            # In ascending order of score, the last span that covers a cell is the best.
            order = np.argsort(evidence.scores[indices_by_kind[kind_index]], kind="stable")
            starts, stops = self.edges.searchsorted(spans_by_kind[kind_index][order]).T
            ranks = find_last_covering_interval(starts, stops, cell_count)
            has_span = ranks >= 0
            self.track_indices[kind_index, has_span] = indices_by_kind[kind_index][order][ranks[has_span]]

        if score_tensors is None:
            score_tensors = [torch.tensor(evidence.scores, dtype=torch.float64) for evidence in evidence_list]
        self._logits_by_kind = _gather_cell_logits(score_tensors, self.track_indices)
        self._logits: torch.Tensor = head.fusion(self._logits_by_kind)
        self.scores_by_kind: Seconds = self._logits_by_kind.detach().cpu().double().numpy()
        self.scores: Seconds = self._logits.detach().cpu().double().numpy()
        self.is_covered = (self.track_indices >= 0).any(axis=0)

    def __len__(self) -> int:
        return len(self.scores)

    @cached_property
    def dip_threshold(self) -> float:
        """The smallest drop in score, in logits, that is not noise. See `SpanHead.dip_noise_ratio`."""
        weights = self.head.spans
        start_time, end_time = self.edges[[0, -1]]
        sample_count = min(math.ceil(end_time - start_time), _MAX_NOISE_SAMPLES_PER_CELL * len(self))
        times = np.linspace(start_time, end_time, sample_count, endpoint=False)
        cell_starts = self.edges[:-1]
        current_scores = self.scores[cell_starts.searchsorted(times, "right") - 1]
        later_scores = self.scores[cell_starts.searchsorted(times + weights.noise_lag_seconds, "right") - 1]
        noise_level = float(np.median(np.abs(later_scores - current_scores)))
        return weights.dip_noise_ratio * (noise_level + weights.noise_floor)

    @property
    def moment_score_scale(self) -> float:
        """The factor on the scores for the distribution from which moments are decoded: above 1 if noise is low."""
        return max(1, self.head.spans.reference_dip_threshold / self.dip_threshold)

    def compute_span_logits(self, score_scale: float) -> SpanLogits:
        """Run the span head on the fused logits, multiplied by `score_scale`. At 0 they have no effect."""
        edges = self._logits.new_tensor(self.edges)
        cut_strengths = self._logits.new_tensor(self.cut_strengths)
        dip_threshold = score_scale * self.dip_threshold or 1
        span_logits: SpanLogits = self.head.spans(score_scale * self._logits, edges, cut_strengths, dip_threshold)
        return span_logits

    def compute_presence_logit(self, *, calibrated_only: bool = True) -> torch.Tensor:
        """Run the presence head. `calibrated_only` ignores the kinds whose scores are not comparable between videos."""
        kind_indices = [
            index for index, evidence in enumerate(self.evidence) if evidence.is_calibrated or not calibrated_only
        ]
        durations = self._logits.new_tensor(np.diff(self.edges))
        is_covered = torch.from_numpy(self.is_covered).to(durations.device)
        logit: torch.Tensor = self.head.presence(self._logits_by_kind[kind_indices], durations, is_covered)
        return logit

    def find_cell_indices(self, times: Seconds | float) -> Indices:
        """Return the index of the cell that contains each of `times`, or of the nearest cell if none does."""
        return np.asarray(self.edges.searchsorted(times + TIME_TOLERANCE_SECONDS).clip(1, len(self)) - 1)

    @cached_property
    def cut_strengths(self) -> Seconds:
        """For each edge, the z-score of the change in the primary kind's features across it, or NaN if it has none."""
        strengths = np.full(len(self.edges), np.nan)
        if not self.evidence:
            return strengths
        track = self.evidence[0].track
        if len(track) > 1 and track.features.ndim == 2:
            changes = _compute_feature_changes(track.features)
            edge_indices = self.edges.searchsorted(track.spans[1:, 0].round(_TIME_DECIMALS)).clip(max=len(self))
            strengths[edge_indices] = (changes - changes.mean()) / (changes.std() + _STD_EPSILON)
        return strengths

    def find_frame_times(self, available_times: Seconds) -> Seconds:
        """Choose a representative frame for each cell.

        That is the frame displayed at the representative time of the cell's best span, clamped to the cell. If there
        is none, it is the frame of the primary span that covers the cell, provided that this is available.

        Args:
            available_times: The times of the frames that may be chosen, ascending.

        Returns:
            [cells]: one of `available_times`, or NaN for a cell without a frame.
        """
        target_times = np.full(len(self), np.nan)
        if not len(available_times) or not self.evidence:
            return target_times
        best_kinds = self.scores_by_kind.argmax(axis=0)
        for kind_index, evidence in enumerate(self.evidence):
            cell_indices = np.flatnonzero((best_kinds == kind_index) & (self.track_indices[kind_index] >= 0))
            target_times[cell_indices] = evidence.track.seconds[self.track_indices[kind_index, cell_indices]]

        # Cell i contains the frames `frame_offsets[i] : frame_offsets[i + 1]`.
        frame_offsets = available_times.searchsorted(self.edges - TIME_TOLERANCE_SECONDS)
        frame_indices = available_times.searchsorted(target_times + TIME_TOLERANCE_SECONDS) - 1
        frame_indices = frame_indices.clip(frame_offsets[:-1], frame_offsets[1:] - 1)
        has_frame = (np.diff(frame_offsets) > 0) & ~np.isnan(target_times)
        frame_times = np.where(has_frame, available_times[frame_indices], np.nan)

        # A still image that started before the cell is displayed during it. Index -1 selects the appended NaN.
        primary_times = np.append(self.evidence[0].track.seconds, np.nan)[self.track_indices[0]]
        primary_indices = available_times.searchsorted(primary_times).clip(max=len(available_times) - 1)
        is_primary_available = available_times[primary_indices] == primary_times
        return np.where(np.isnan(frame_times) & is_primary_available, primary_times, frame_times)

    def find_supporting_kinds(self, start: int, stop: int) -> tuple[str, ...]:
        """Return the kinds whose peak in the cells `start:stop` is at least 0 or near the best peak, best first."""
        peaks = self.scores_by_kind[:, start:stop].max(axis=1)
        min_peak = min(peaks.max(initial=-np.inf) - self.head.decoding.support_margin, 0)
        is_supporting = np.isfinite(peaks) & (peaks >= min_peak)
        return tuple(self.evidence[index].source for index in np.argsort(-peaks) if is_supporting[index])


def _gather_cell_logits(score_tensors: Sequence[torch.Tensor], track_indices: Indices) -> torch.Tensor:
    """Return [kinds, cells]: each kind's score at its row of `track_indices`, or `-inf` where the index is -1."""
    if not score_tensors:
        return torch.empty(track_indices.shape, dtype=torch.float64)
    rows = [
        pad(scores, (0, 1), value=-math.inf)[torch.from_numpy(indices)]
        for scores, indices in zip(score_tensors, track_indices, strict=True)
    ]
    return torch.stack(rows)


def _select_span_indices(head: ScoringHead, evidence_list: Sequence[Evidence]) -> list[Indices]:
    """Return, for each kind, the indices of the spans to use: all for the primary kind, else the strong ones."""
    best_score = max((evidence.scores.max(initial=-np.inf) for evidence in evidence_list), default=0)
    min_score = min(head.fusion.min_secondary_logit, best_score - head.fusion.secondary_margin)
    return [
        np.arange(len(evidence.scores)) if evidence is evidence_list[0] else np.flatnonzero(evidence.scores > min_score)
        for evidence in evidence_list
    ]


def _compute_feature_changes(features: Floats) -> Seconds:
    """Return, for each boundary between rows, the distance between the directions of the two rows on each side."""
    padded = np.pad(features, [(1, 1), (0, 0)])
    pair_sums = padded[:-1] + padded[1:]
    directions = pair_sums / (np.linalg.norm(pair_sums, axis=1, keepdims=True) + _NORM_EPSILON)
    return np.asarray(np.linalg.norm(directions[2:] - directions[:-2], axis=1))
