"""From tracks and a parsed query to a `Ranking`, with the query's temporal relations applied.

Nothing here reads a video or encodes a frame. `pipeline.refine_ranking` does that between two calls of `rank_tracks`.
"""

import math
from collections.abc import Collection, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from ..encoders.language_detection import is_possibly_english
from ..evidence.visual import VisualEvidence
from ..query.modality_hints import is_about_appearance, is_about_sound
from ..query.parser import Query
from ..scoring.head import ScoringHead
from ..scoring.priors import apply_negation_penalty, apply_priors, limit_sound_presence
from ..scoring.ranking import Ranking
from ..scoring.temporal_constraints import (
    build_order_shifts,
    build_proximity_shift,
    clip_track,
    compute_adjacency_scores,
    compute_order_logit,
    shift_scores,
)
from ..scoring.time_grid import TimeGrid
from ..types import AUDIO_KIND, OCR_KIND, SPEECH_KIND, VISUAL_KIND, Evidence, Span
from .track_sources import Tracks

_MIN_RANGE_SECONDS = 1e-3
_AUDIO_METHODS = {SPEECH_KIND: "speech", AUDIO_KIND: "query"}
_AFTER = 1
_BEFORE = -1


class ScoringStep(NamedTuple):
    """One scoring of the tracks. A query has one for its subject and one for each event that it refers to.

    Attributes:
        tracks: The tracks, clipped to the time ranges of this step, before any refinement.
        targets: The query, followed by its clauses.
    """

    tracks: Tracks
    targets: list[Query]


class RankedTracks(NamedTuple):
    """The result of `rank_tracks`: the ranking, and the steps that led to it, in order."""

    ranking: Ranking
    steps: list[ScoringStep]


def rank_tracks(
    head: ScoringHead,
    tracks: Tracks,
    query: Query,
    span: Span,
    optional_names: Collection[str] = (),
    refined_tracks: Sequence[Tracks] = (),
) -> RankedTracks:
    """Score each track for `query`, and fuse the scores.

    Args:
        head: The weights.
        tracks: The track of each kind of evidence. The visual one, if present, must be first.
        query: The parsed query.
        span: The time range that is searched.
        optional_names: Kinds that get a penalty unless the query or the video requests them.
        refined_tracks: Replacements for the tracks of the first steps, one for each.

    Returns:
        The ranking and its scoring steps.
    """
    ranker = _QueryRanker(head, tracks, optional_names, refined_tracks)
    max_logit = head.temporal.impossible_logit if query.is_outside(span) else math.inf
    ranking = ranker.rank(query, query.get_ranges(span), max_logit)
    return RankedTracks(ranking, ranker.steps)


def get_requested_kinds(query: Query | None, tracks: Tracks) -> set[str]:
    """Return the names of the kinds that the wording of `query` requests, and OCR if `tracks` show slides."""
    names = set(query.requested_kinds) if query else set()
    if query and all(target.hints.exclusive_kind or target.image is not None for target in query.targets):
        return names
    if _has_slides(tracks):
        names.add(OCR_KIND)
    return names


def is_unrelated_to_sound(target: Query) -> bool:
    """Return whether `target` is known not to be about sound. That is unknown for a language other than English."""
    return not is_about_sound(target.text) and is_possibly_english(target.text)


class _ScoredTargets(NamedTuple):
    """The evidence of each kind for a query and for each clause, and the presence logit of an ordered query."""

    evidence_by_target: list[list[Evidence]]
    order_logit: float | None = None


class _QueryRanker:
    """The state of one call of `rank_tracks`."""

    def __init__(
        self, head: ScoringHead, tracks: Tracks, optional_names: Collection[str], refined_tracks: Sequence[Tracks]
    ) -> None:
        self._head = head
        self._weights = head.temporal
        self._tracks = tracks
        self._optional_names = optional_names
        self._refined_tracks = refined_tracks
        self.steps: list[ScoringStep] = []

    def rank(self, query: Query, ranges: list[Span], max_logit: float = math.inf) -> Ranking:
        """Locate the events that `query` refers to, narrow `ranges` by each, and rank what is left.

        `max_logit` caps the presence logit. An event's own logit lowers it: what follows an absent event is absent.
        """
        anchor_times = []
        for event, direction in ((query.after, _AFTER), (query.before, _BEFORE)):
            if not event:
                continue
            anchor = self.rank(event, ranges)
            if anchor.confidence is not None:
                max_logit = min(max_logit, anchor.log_odds)
            start, end, _ = anchor.decode_moments()[0]
            anchor_time = (end if direction == _AFTER else start) + direction * query.gap
            anchor_times.append(anchor_time)

            beyond_event = _clip_ranges(ranges, anchor_time, direction * math.inf)
            if query.gap:
                margin = self._weights.gap_margin_seconds
                narrowed = _clip_ranges(ranges, anchor_time - margin, anchor_time + margin)
            elif query.has_subject or not beyond_event:
                # The subject may be in the event's own scene, whose frames all look alike.
                narrowed = _clip_ranges(ranges, (start + end) / 2, direction * math.inf)
            elif query.after and query.before:
                narrowed = beyond_event
            else:
                return Ranking(self._head, [self._score_adjacency(anchor, ranges, direction)], ranges, max_logit)
            if not narrowed:
                return Ranking(self._head, [anchor.evidence], ranges, self._weights.impossible_logit)
            ranges = narrowed

        evidence_by_target, order_logit = self._score_targets(query, ranges)
        min_logit = -math.inf
        if order_logit is not None:
            # No single span shows a whole sequence, so its clauses alone determine its presence.
            min_logit = max_logit = min(max_logit, order_logit)
        ranking = Ranking(self._head, evidence_by_target, ranges, max_logit, min_logit)
        if isinstance(query.occurrence, int):
            return self._rank_occurrence(query, ranking, query.occurrence)
        if len(anchor_times) != 1 or query.occurrence:
            return ranking
        shift = build_proximity_shift(self._weights, anchor_times[0])
        shifted_evidence = [shift_scores(evidence, shift) for evidence in evidence_by_target]
        return Ranking(self._head, shifted_evidence, ranges, max_logit, min_logit, unshifted=ranking)

    def _score_targets(self, query: Query, ranges: list[Span]) -> _ScoredTargets:
        """Score the tracks within `ranges` for the whole query and for each of its clauses."""
        tracks = self._clip_tracks(ranges)
        if not query.has_subject:
            return _ScoredTargets([_score_unconditionally(self._head, tracks)])
        span = ranges[0][0], ranges[-1][1]
        targets = [query, *query.parts]
        unrequested_names = {kind.name for kind in tracks if kind.name in self._optional_names}
        if unrequested_names:
            unrequested_names -= get_requested_kinds(replace(query, after=None, before=None), tracks)
        has_text = any(kind.name == OCR_KIND and len(track) for kind, track in tracks.items())
        has_words = has_text or any(kind.name == SPEECH_KIND and len(track) for kind, track in tracks.items())
        has_slides = has_words and _has_slides(tracks)

        step_index = len(self.steps)
        self.steps.append(ScoringStep(tracks, targets))
        if step_index < len(self._refined_tracks):
            tracks = self._refined_tracks[step_index]

        evidence_by_target = []
        for target in targets:
            evidence = _score_tracks(self._head, tracks, target, query.without)
            evidence = apply_priors(
                self._head,
                evidence,
                query,
                span,
                unrequested_names,
                has_slide_text=has_slides and has_text,
                limits_slides=has_slides and _is_about_subject(target),
            )
            if AUDIO_KIND in self._optional_names and _is_visible_only(target, tracks):
                evidence = limit_sound_presence(self._head, evidence, span)
            evidence_by_target.append(evidence)
        if query.is_ordered:
            return self._apply_order(evidence_by_target, span)
        return _ScoredTargets(evidence_by_target)

    def _apply_order(self, evidence_by_target: list[list[Evidence]], span: Span) -> _ScoredTargets:
        """Favour the spans at which the clauses are in order, and compute the logit that there are any."""
        clause_grids = [TimeGrid(self._head, evidence, span) for evidence in evidence_by_target[1:]]
        shifts = build_order_shifts(clause_grids)
        shifted = [shift_scores(evidence, shift) for evidence, shift in zip(evidence_by_target, shifts, strict=True)]
        if all(evidence.is_calibrated for grid in clause_grids for evidence in grid.evidence):
            return _ScoredTargets(shifted, compute_order_logit(clause_grids))
        return _ScoredTargets(shifted)

    def _rank_occurrence(self, query: Query, ranking: Ranking, occurrence: int) -> Ranking:
        """Restrict `ranking` to its match number `occurrence`, which counts from 1, or is -1 for the last."""
        matches = ranking.list_occurrences()
        if not matches:
            return ranking
        if occurrence > len(matches):
            return Ranking(self._head, [ranking.evidence], ranking.ranges, self._weights.impossible_logit)
        start, end = matches[occurrence - 1] if occurrence > 0 else matches[occurrence]
        # A long match may contain several occurrences, so its start is preferred, or for the last one its end.
        shift = build_proximity_shift(self._weights, end if occurrence < 0 else start)
        ranges = [(start, end)]
        scored_targets = self._score_targets(query, ranges)
        evidence_by_target = [shift_scores(evidence, shift) for evidence in scored_targets.evidence_by_target]
        return Ranking(self._head, evidence_by_target, ranges, max_logit=ranking.log_odds, min_logit=ranking.log_odds)

    def _score_adjacency(self, anchor: Ranking, ranges: list[Span], direction: int) -> list[Evidence]:
        """Score each span by the probability that it directly follows or precedes the event of `anchor`."""
        edges, probabilities = anchor.get_edge_distribution(direction)
        adjacent_evidence = []
        for evidence in _score_unconditionally(self._head, self._clip_tracks(ranges)):
            log_probabilities = compute_adjacency_scores(
                self._weights, edges, probabilities, evidence.track.spans, direction
            )
            adjacent_evidence.append(replace(evidence, scores=evidence.scores + log_probabilities))
        return adjacent_evidence

    def _clip_tracks(self, ranges: Sequence[Span]) -> Tracks:
        return {kind: clip_track(track, ranges) for kind, track in self._tracks.items()}


def _score_tracks(head: ScoringHead, tracks: Tracks, target: Query, negated_targets: Sequence[Query]) -> list[Evidence]:
    """Score each track for `target`. Visual spans that match one of `negated_targets` get a penalty."""
    scored_evidence = []
    for kind, track in tracks.items():
        evidence = kind.score(track, target)
        if kind.name == VISUAL_KIND:
            negated_evidence = [kind.score(track, negated_target) for negated_target in negated_targets]
            evidence = apply_negation_penalty(head.fusion, evidence, negated_evidence)
        scored_evidence.append(evidence)
    return scored_evidence


def _score_unconditionally(head: ScoringHead, tracks: Tracks) -> list[Evidence]:
    """Give every span the same high score."""
    scored_evidence = []
    for kind, track in tracks.items():
        scores = np.full(len(track), head.temporal.unconditional_logit)
        scored_evidence.append(Evidence(kind.name, track, scores, audio_method=_AUDIO_METHODS.get(kind.name)))
    return scored_evidence


def _is_visible_only(target: Query, tracks: Tracks) -> bool:
    """Return whether the search has both frames and sounds, and `target` is an English text that names no sound."""
    searched_names = {kind.name for kind, track in tracks.items() if len(track)}
    if not searched_names >= {VISUAL_KIND, AUDIO_KIND}:
        return False
    return is_unrelated_to_sound(target)


def _is_about_subject(target: Query) -> bool:
    """Return whether `target` is an English text that asks for a subject of speech or text, and not for an image."""
    if not target.hints.topic:
        return False
    is_subject = target.hints.exclusive_kind == SPEECH_KIND or not is_about_appearance(target.text)
    return is_subject and is_possibly_english(target.text)


def _has_slides(tracks: Tracks) -> bool:
    return any(isinstance(kind, VisualEvidence) and kind.is_mostly_slides(track) for kind, track in tracks.items())


def _clip_ranges(ranges: list[Span], first_bound: float, second_bound: float) -> list[Span]:
    """Return the parts of `ranges` that lie between two bounds, which may come in either order."""
    lower_bound, upper_bound = sorted((first_bound, second_bound))
    clipped_ranges = [(max(start, lower_bound), min(end, upper_bound)) for start, end in ranges]
    return [(start, end) for start, end in clipped_ranges if start + _MIN_RANGE_SECONDS < end]
