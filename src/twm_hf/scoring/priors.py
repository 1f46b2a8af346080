"""Adjustments to the scores of each kind of evidence, according to the wording of the query."""

from collections.abc import Collection, Sequence
from dataclasses import replace

import numpy as np
import torch
from numpy.typing import NDArray

from ..query.parser import Query
from ..types import AUDIO_KIND, OCR_KIND, SPEECH_KIND, Evidence, Span
from .fusion import Fusion, apply_soft_cap
from .head import ScoringHead
from .lexical_matching import list_keywords
from .time_grid import TimeGrid


def compute_prior(
    fusion: Fusion, kind_name: str, query: Query, searched_names: Collection[str], unrequested_names: Collection[str]
) -> float:
    """Compute the logit that is added to every score of one kind of evidence.

    Args:
        fusion: The weights.
        kind_name: The kind.
        query: The parsed query.
        searched_names: All kinds that are searched. If one of them alone can answer `query`, the rest get a penalty.
        unrequested_names: The kinds that `query` does not request, which get a penalty.

    Returns:
        Zero or a negative logit.
    """
    prior = 0.0
    exclusive_kind = query.hints.exclusive_kind
    if exclusive_kind in searched_names and kind_name != exclusive_kind:
        prior -= fusion.excluded_kind_penalty
    # The wording alone decides this for speech, so that naming a subtitle file does not change the presence logit.
    is_unrequested_speech = kind_name == SPEECH_KIND and SPEECH_KIND not in query.hints.requested_kinds
    if kind_name in unrequested_names or is_unrequested_speech:
        prior -= fusion.unrequested_penalty
    return prior


def apply_priors(
    head: ScoringHead,
    evidence_list: Sequence[Evidence],
    query: Query,
    span: Span,
    unrequested_names: Collection[str],
    *,
    has_slide_text: bool,
    limits_slides: bool = False,
) -> list[Evidence]:
    """Add each kind's prior to its scores, and cap the unrequested kinds if a requested kind matches.

    The cap keeps a spoken mention of a dog from outranking a shot of the dog.

    Args:
        head: The weights.
        evidence_list: The evidence of each kind, the visual kind first.
        query: The parsed query.
        span: The time range that is searched.
        unrequested_names: The kinds that `query` does not request.
        has_slide_text: Whether the video shows slides whose text was read. The visual kind then gets a penalty.
        limits_slides: Whether the video shows slides and `query` does not describe their appearance. Slides whose
            words were searched then cannot predict presence by their frames alone.

    Returns:
        The adjusted evidence, in the same order.
    """
    searched_names = [evidence.source for evidence in evidence_list]
    adjusted_list = []
    for evidence in evidence_list:
        prior = compute_prior(head.fusion, evidence.source, query, searched_names, unrequested_names)
        adjusted_list.append(replace(evidence, scores=evidence.scores + prior))
    if has_slide_text:
        adjusted_list[0] = replace(adjusted_list[0], scores=adjusted_list[0].scores - head.fusion.slide_penalty)
    if limits_slides:
        is_limited = _find_shots_decided_by_words(head.fusion, adjusted_list, query)
        adjusted_list[0] = _limit_presence(head, adjusted_list[0], is_limited, span, head.fusion.max_slide_logit)
    return _limit_unrequested_kinds(head, adjusted_list, span, unrequested_names)


def apply_negation_penalty(fusion: Fusion, evidence: Evidence, negated_evidence: Sequence[Evidence]) -> Evidence:
    """Lower the scores of the spans that match a negated phrase, such as "cars" in "a street without cars".

    For each phrase, `penalty = negation_weight * softplus(its score - negation_threshold)`.

    Args:
        fusion: The weights.
        evidence: A track, scored for the query.
        negated_evidence: The same track, scored for each negated phrase.

    Returns:
        `evidence` with the penalties subtracted.
    """
    scores = evidence.scores
    if not len(scores):
        return evidence
    for negated in negated_evidence:
        scores = scores - fusion.negation_weight * np.logaddexp(0, negated.scores - fusion.negation_threshold)
    return replace(evidence, scores=scores)


def limit_sound_presence(head: ScoringHead, evidence_list: Sequence[Evidence], span: Span) -> list[Evidence]:
    """Lower all scores of the audio kind equally, so that it ranks its segments but cannot predict presence alone.

    Args:
        head: The weights.
        evidence_list: The evidence of each kind.
        span: The time range that is searched.

    Returns:
        The adjusted evidence, in the same order.
    """
    limited_list = []
    for evidence in evidence_list:
        if evidence.source == AUDIO_KIND:
            is_limited = np.ones(len(evidence.track), bool)
            evidence = _limit_presence(head, evidence, is_limited, span, head.fusion.max_unrequested_sound_logit)
        limited_list.append(evidence)
    return limited_list


def _limit_presence(
    head: ScoringHead, evidence: Evidence, is_limited: NDArray[np.bool_], span: Span, max_logit: float
) -> Evidence:
    """Lower the scores of the rows in `is_limited` equally, until their presence logit is at most `max_logit`."""
    if not is_limited.any():
        return evidence
    limited_evidence = Evidence(evidence.source, evidence.track[is_limited], evidence.scores[is_limited])
    presence_logit = float(TimeGrid(head, [limited_evidence], span).compute_presence_logit())
    return replace(evidence, scores=evidence.scores - max(0, presence_logit - max_logit) * is_limited)


def _find_shots_decided_by_words(fusion: Fusion, evidence_list: Sequence[Evidence], query: Query) -> NDArray[np.bool_]:
    """Return, for each shot of the first evidence, whether the transcript or its text can decide `query` instead."""
    shot_spans = evidence_list[0].track.spans
    usable = {evidence.source: evidence for evidence in evidence_list if evidence.is_calibrated and len(evidence.track)}
    if query.hints.exclusive_kind == SPEECH_KIND:
        return np.full(len(shot_spans), SPEECH_KIND in usable)
    ocr = usable.get(OCR_KIND)
    if ocr is None or ocr.cosines is None:
        return np.zeros(len(shot_spans), bool)
    is_short = len(list_keywords(query.hints.topic)) <= fusion.max_object_keyword_count
    may_name_object = is_short and ocr.cosines.max() < fusion.min_slide_text_cosine
    if may_name_object and OCR_KIND not in query.hints.requested_kinds:
        return np.zeros(len(shot_spans), bool)
    midpoints = shot_spans.mean(axis=1)
    text_rows = ocr.track.spans[:, 0].searchsorted(midpoints, "right") - 1
    return np.asarray((text_rows >= 0) & (midpoints < ocr.track.spans[text_rows, 1]))


def _limit_unrequested_kinds(
    head: ScoringHead, evidence_list: list[Evidence], span: Span, unrequested_names: Collection[str]
) -> list[Evidence]:
    """Cap the unrequested kinds below the best score of the requested ones, if those predict presence."""
    requested_list = [
        evidence for evidence in evidence_list if evidence.source not in unrequested_names and len(evidence.track)
    ]
    if not requested_list or len(requested_list) == len(evidence_list):
        return evidence_list
    if TimeGrid(head, requested_list, span).compute_presence_logit(calibrated_only=False) < 0:
        return evidence_list
    upper_bound = max(float(evidence.scores.max()) for evidence in requested_list) - head.fusion.unrequested_margin
    capped_list = []
    for evidence in evidence_list:
        if evidence.source in unrequested_names:
            evidence = replace(evidence, scores=apply_soft_cap(torch.tensor(evidence.scores), upper_bound).numpy())
        capped_list.append(evidence)
    return capped_list
