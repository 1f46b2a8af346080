"""Scoring and quoting of texts, shared by speech evidence and OCR evidence."""

from itertools import compress

import numpy as np
import torch
from numpy.typing import NDArray

from ..encoders.sentence_matcher import SentenceMatcher, TextScores
from ..query.parser import Query
from ..scoring.lexical_matching import TokenizedTexts, generate_inflections, list_keywords
from ..scoring.text_calibration import KeywordCoverage, TextCalibration, TextFeatures
from ..storage.feature_cache import FeatureCache
from ..types import OCR_KIND, Evidence, Indices, Line, Span, Track

_MAX_EXCERPT_CHARACTERS = 300
# Limits the encoder's work on a page that is full of text.
_MAX_SYNONYM_CANDIDATES = 128


def score_texts(
    kind_name: str,
    track: Track,
    query: Query,
    matcher: SentenceMatcher,
    cache: FeatureCache,
    calibration: TextCalibration,
    *,
    audio_method: str | None = None,
    context_rows: Indices | None = None,
    finds_synonyms: bool = True,
) -> Evidence:
    """Score the texts of a track by semantic similarity and by lexical matches.

    Args:
        kind_name: The name of the evidence kind. On-screen text uses exact lexical matching.
        track: The texts, with their embeddings from `matcher` as features.
        query: The query. If it names no topic, all texts get the same positive logit.
        matcher: Computes the semantic similarity.
        cache: Stores the multilingual embeddings, if they are needed.
        calibration: Converts the matches to logits.
        audio_method: The value for `Evidence.audio_method`.
        context_rows: [texts, 2]: the start and stop row of the passage around each text. None means the text alone.
        finds_synonyms: False saves an encoder call for each track, and lowers the logits of some paraphrases.

    Returns:
        One logit and one cosine for each row of `track`.
    """
    if not len(track):
        return Evidence(kind_name, track, np.zeros(0), np.zeros(0, np.float32))
    topic = query.hints.topic
    scores = matcher.match(topic or query.text, track.features, track.texts, cache)
    if not topic:
        logits = np.full(len(track), calibration.no_topic_logit)
        return Evidence(kind_name, track, logits, scores.cosines, audio_method=audio_method)
    features = build_text_features(
        query, track.texts.tolist(), scores, matcher, calibration, context_rows, finds_synonyms=finds_synonyms
    )
    logits = calibration(features, is_on_screen=kind_name == OCR_KIND).numpy()
    # With the wrong language's encoder, low scores do not show that the topic is absent.
    is_calibrated = not scores.warnings or bool(logits.max() >= 0)
    return Evidence(kind_name, track, logits, scores.cosines, is_calibrated, audio_method, scores.warnings)


def build_text_features(
    query: Query,
    texts: list[str],
    scores: TextScores,
    matcher: SentenceMatcher,
    calibration: TextCalibration,
    context_rows: Indices | None = None,
    *,
    finds_synonyms: bool = True,
) -> TextFeatures:
    """Match the keywords and literals of `query` with `texts`, and combine that with their semantic `scores`.

    Args:
        query: A query with a topic.
        texts: The texts of a track.
        scores: The result of `matcher.match` for them.
        matcher: Compares keywords with the query and with other words.
        calibration: Has the thresholds for spellings and synonyms.
        context_rows: See `score_texts`.
        finds_synonyms: See `score_texts`.

    Returns:
        The input of `TextCalibration`.

    Raises:
        OSError: The sentence encoder cannot be loaded.
    """
    hints = query.hints
    tokenized_texts = TokenizedTexts(texts, calibration.min_spelling_similarity)
    keywords = list_keywords(hints.topic)
    has_keyword = tokenized_texts.match_words(keywords)

    coverage = None
    # Numbers may be spelled out, and are matched as literals.
    is_word = [keyword.isalpha() for keyword in keywords]
    if any(is_word) and scores.is_english:
        words = list(compress(keywords, is_word))
        has_word = has_keyword[is_word] | tokenized_texts.match_any([*map(generate_inflections, words)])
        if context_rows is None:
            context_rows = np.arange(len(texts))[:, None] + [0, 1]
        best_rows = slice(*context_rows[scores.z_scores.argmax()])
        is_fully_covered = has_word[:, best_rows].any(axis=1).all()
        is_plausible = scores.z_scores.max() >= calibration.min_synonym_z_score
        if finds_synonyms and is_plausible and not is_fully_covered:
            synonyms = _find_synonyms(words, " ".join(texts[best_rows]), matcher, calibration.min_synonym_similarity)
            has_word |= tokenized_texts.match_any(synonyms)
        importances = torch.tensor(matcher.compare_words(words, [hints.topic])[:, 0], dtype=torch.float64)
        coverage = KeywordCoverage(importances, torch.from_numpy(_extend_to_context(has_word, context_rows)))

    row_by_text = {text: row for row, text in enumerate(texts)}
    return TextFeatures(
        z_scores=torch.tensor(scores.z_scores, dtype=torch.float64),
        distinct_rows=torch.tensor(list(row_by_text.values())),
        word_fractions=torch.from_numpy(has_keyword.sum(axis=0) / max(1, len(keywords))),
        coverage=coverage,
        has_literals=torch.from_numpy(tokenized_texts.match_literals(hints.literals)) if hints.literals else None,
    )


def find_matching_lines(
    calibration: TextCalibration, evidence: Evidence, query: Query, max_count: int, fallback_span: Span | None = None
) -> list[Line]:
    """Select the texts to quote in a result. A text that persists over adjacent rows is one line.

    Args:
        calibration: Limits how far below the best text a quoted one may score.
        evidence: A scored track with texts.
        query: The query, whose topic determines which part of a long text is quoted.
        max_count: The maximum number of lines.
        fallback_span: If no text matches, quote those that overlap this span instead.

    Returns:
        The lines, best first, each with its cosine to the query.
    """
    track = evidence.track
    scores = evidence.scores
    cosines = np.zeros(len(track), np.float32) if evidence.cosines is None else evidence.cosines
    min_score = max(0, scores.max(initial=0) - calibration.max_quoted_logit_gap)
    is_selected = scores >= min_score
    if fallback_span and not is_selected.any():
        is_selected = (track.spans[:, 1] > fallback_span[0]) & (track.spans[:, 0] < fallback_span[1])
    texts = np.strings.rstrip(track.texts)
    is_selected &= texts != ""

    continues_previous_row = (texts[1:] == texts[:-1]) & (track.spans[1:, 0] <= track.spans[:-1, 1])
    runs: list[Indices] = np.split(np.arange(len(track)), np.flatnonzero(~continues_previous_row) + 1)
    selected_runs = [rows for rows in runs if is_selected[rows].any()]
    selected_runs.sort(key=lambda rows: -scores[rows].max())
    lines = []
    for rows in selected_runs[:max_count]:
        start, _ = track.get_span(rows[0])
        _, end = track.get_span(rows[-1])
        lines.append(Line(start, end, _format_excerpt(calibration, texts[rows[0]], query), float(cosines[rows[0]])))
    return lines


def _find_synonyms(words: list[str], passage: str, matcher: SentenceMatcher, min_similarity: float) -> list[set[str]]:
    """Return, for each of `words`, the keywords of `passage` that have at least `min_similarity` to it."""
    candidates = [word for word in list_keywords(passage) if word.isalpha()][:_MAX_SYNONYM_CANDIDATES]
    if not candidates:
        return [set() for _ in words]
    is_synonym = matcher.compare_words(words, candidates) >= min_similarity
    return [set(compress(candidates, row)) for row in is_synonym]


def _extend_to_context(has_word: NDArray[np.bool_], context_rows: Indices) -> NDArray[np.bool_]:
    """Return [words, texts]: whether `has_word` is True for any text in the range of `context_rows` of each text."""
    cumulative_counts = np.pad(has_word.cumsum(axis=1), [(0, 0), (1, 0)])
    start_rows, stop_rows = context_rows.T
    return np.asarray(cumulative_counts[:, stop_rows] > cumulative_counts[:, start_rows])


def _format_excerpt(calibration: TextCalibration, text: str, query: Query) -> str:
    """Join the lines of `text` with slashes. Of a long text, include only the lines with the most words of `query`."""
    lines = text.splitlines()
    if len(text) > _MAX_EXCERPT_CHARACTERS:
        tokenized_lines = TokenizedTexts(lines, calibration.min_spelling_similarity)
        keyword_counts = tokenized_lines.match_words(list_keywords(query.hints.topic)).sum(axis=0)
        ranked_indices = np.argsort(-keyword_counts, kind="stable")
        cumulative_lengths = np.cumsum([len(lines[index]) for index in ranked_indices])
        line_count = max(1, cumulative_lengths.searchsorted(_MAX_EXCERPT_CHARACTERS))
        lines = [lines[index] for index in sorted(ranked_indices[:line_count])]
    return " / ".join(lines)
