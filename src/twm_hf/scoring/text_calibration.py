"""The conversion of semantic and lexical matches of speech and on-screen text to logits."""

import math
from typing import NamedTuple

import torch

from .fusion import apply_soft_cap
from .weights import ScalarWeights, Weight


class KeywordCoverage(NamedTuple):
    """Where the keywords of a query occur.

    Attributes:
        importances: [keywords]: how much of the query's meaning each carries, from 0 to 1.
        is_in_context: [keywords, texts]: whether the keyword occurs in the text or in the passage around it.
    """

    importances: torch.Tensor
    is_in_context: torch.Tensor


class TextFeatures(NamedTuple):
    """How the texts of one track relate to a query.

    Attributes:
        z_scores: [texts]: the standardized similarity of each text's embedding to the query's.
        distinct_rows: One row for each distinct text. A slide repeats over several shots.
        word_fractions: [texts]: the fraction of the query's keywords that each text contains.
        coverage: None if words cannot be compared: the query has no keyword, or the search is not in English.
        has_literals: [texts]: whether each contains all the query's literals. None if the query has no literal.
    """

    z_scores: torch.Tensor
    distinct_rows: torch.Tensor
    word_fractions: torch.Tensor
    coverage: KeywordCoverage | None = None
    has_literals: torch.Tensor | None = None


class TextCalibration(ScalarWeights):
    """Gives each line of a transcript, or each text on screen, the logit that it matches the query.

    Embeddings alone rate a related subject as highly as a paraphrase. So a text must also exceed the track's other
    texts, and it loses for each important keyword of the query that is missing.
    """

    z_score_threshold = Weight(3.25)
    logits_per_z_score = Weight(3)
    # Per median z-score of the track. A query on the general subject of a talk is similar to all of its lines.
    background_penalty = Weight(0.9)
    # The median is shrunk towards 0 as if there were this many more texts, since in a short track it may be the match.
    prior_text_count = Weight(4)
    # Per unit of log(1 + texts / reference count). More texts give more chances of a false match.
    length_penalty = Weight(0.8)
    reference_text_count = Weight(64)
    # On-screen text consists of fragments, which have higher z-scores than sentences, and it stays for longer.
    on_screen_penalty = Weight(5.2)

    # A word near the most similar text counts as a keyword from this similarity on: "army" for "military".
    min_synonym_similarity = Weight(0.7)
    # Synonyms take an encoder call, and are looked for only if that text has at least this z-score.
    min_synonym_z_score = Weight(4.5)

    # Per unit of log(keywords), up to the maximum count. A short query has higher z-scores for related texts.
    keyword_count_weight = Weight(5.1)
    max_keyword_count = Weight(4)
    # For a text whose context has all keywords.
    full_coverage_bonus = Weight(6.9)
    # Times the highest importance of a keyword that the context lacks.
    missing_keyword_penalty = Weight(5.3)
    # If the most similar text has only some keywords, it may owe its similarity to those: "Harvest: honey" for "How
    # much milk was harvested?". The first penalty is times the highest importance of a keyword that no text has. The
    # second is per z-score of that text above the threshold, and applies to the texts that lack a keyword.
    substitution_penalty = Weight(5.8)
    partial_match_penalty = Weight(2.5)
    partial_match_z_score_threshold = Weight(6)
    # Replaces the keyword terms if words cannot be compared.
    no_coverage_logit = Weight(2)

    # The logit of every text, for a query that names no topic.
    no_topic_logit = Weight(3)
    # The logit of a shot whose text was not recognized.
    no_text_logit = Weight(-20)
    # Lines whose logit is further below the best one are not quoted.
    max_quoted_logit_gap = Weight(15)
    # If speech is named in the options and no line matches, the best one is quoted from this logit on. A loose
    # paraphrase, such as "football" for a line about a goalkeeper, scores like a related subject.
    min_nearest_line_logit = Weight(-7)

    # The lowest `difflib` similarity ratio, from 0 to 1, of two spellings of one word.
    min_spelling_similarity = Weight(0.85)
    # The logits of a text that contains none of the query's words, and of one that contains all of them.
    no_words_logit = Weight(-30)
    all_words_logit = Weight(6)
    # The lowest logit of a text that contains every literal (number or quotation) of the query.
    literal_match_logit = Weight(8)
    # Divides the logit that the rest of the query adds to such a text.
    literal_match_divisor = Weight(4)
    # The highest logit of a text that lacks a literal.
    missing_literal_logit = Weight(-3)

    def forward(self, features: TextFeatures, *, is_on_screen: bool) -> torch.Tensor:
        """Add the odds of a semantic match and of a verbatim match. Texts with all literals outrank all others.

        Args:
            features: The features of a track with at least one text.
            is_on_screen: False for speech, where a number may be spelled out or misrecognized. If no text then
                contains the literals, all get a penalty instead of a cap, so that one can still match.

        Returns:
            The logits, [texts].
        """
        semantic_logits = self._compute_similarity_logits(features) + self._compute_coverage_logits(features)
        if is_on_screen:
            semantic_logits = semantic_logits - self.on_screen_penalty
        word_logits = self.no_words_logit + (self.all_words_logit - self.no_words_logit) * features.word_fractions
        logits = torch.logaddexp(semantic_logits, word_logits)
        has_literals = features.has_literals
        if has_literals is None:
            return logits
        if not (is_on_screen or has_literals.any()):
            return logits + self.missing_literal_logit
        # Both increase with `logits`, so the rest of the query orders the texts within each group.
        match_logits = self.literal_match_logit + logits.relu() / self.literal_match_divisor
        return torch.where(has_literals, match_logits, apply_soft_cap(logits, self.missing_literal_logit))

    def _compute_similarity_logits(self, features: TextFeatures) -> torch.Tensor:
        """Convert the z-scores to logits, with penalties for the track's median and for its length."""
        distinct_z_scores = features.z_scores[features.distinct_rows]
        text_count = len(distinct_z_scores)
        background = distinct_z_scores.quantile(0.5) * text_count / (text_count + self.prior_text_count)
        log_length = math.log1p(text_count / self.reference_text_count)
        logits = self.logits_per_z_score * (features.z_scores - self.z_score_threshold)
        return logits - self.background_penalty * background - self.length_penalty * log_length

    def _compute_coverage_logits(self, features: TextFeatures) -> torch.Tensor | float:
        """Return the sum of the keyword terms for each text."""
        if features.coverage is None:
            return self.no_coverage_logit
        importances, is_in_context = features.coverage
        is_fully_covered = is_in_context.all(dim=0)
        missing_importances = (importances[:, None] * ~is_in_context).amax(dim=0)
        logits = torch.where(
            is_fully_covered, self.full_coverage_bonus, -self.missing_keyword_penalty * missing_importances
        )
        best_z_score, best_row = features.z_scores.max(dim=0)
        if is_in_context[:, best_row].any() and not is_fully_covered[best_row]:
            absent_importance = (importances * ~is_in_context.any(dim=1)).max()
            excess_z_score = (best_z_score - self.partial_match_z_score_threshold).relu()
            penalty = self.substitution_penalty * absent_importance + self.partial_match_penalty * excess_z_score
            logits = logits - penalty * ~is_fully_covered
        return logits + self.keyword_count_weight * math.log(min(len(importances), self.max_keyword_count))
