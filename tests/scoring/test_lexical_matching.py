import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from twm_hf import Query
from twm_hf.encoders.sentence_matcher import TextScores
from twm_hf.evidence.text_scoring import build_text_features
from twm_hf.scoring.lexical_matching import TokenizedTexts, list_keywords
from twm_hf.scoring.text_calibration import TextCalibration

SYNONYMS = {("military", "army")}
FILLER_LINES = ["Good morning.", "Please sit down.", "Thank you.", "See you soon."]


class SynonymMatcher:
    """Gives a word the similarity 0.9 to its entry in `SYNONYMS`, and 0.65 to any other text."""

    def compare_words(self, words, others):
        return np.array([[0.9 if (word, other) in SYNONYMS else 0.65 for other in others] for word in words])


def compute_text_logits(query, texts, z_scores, *, is_on_screen=True, is_english=True, context_rows=None):
    scores = TextScores(np.array(z_scores), np.array(z_scores), is_english)
    calibration = TextCalibration()
    features = build_text_features(Query(query), texts, scores, SynonymMatcher(), calibration, context_rows)
    return calibration(features, is_on_screen=is_on_screen).numpy()


def compute_line_logit(query, line, z_score, other_lines=FILLER_LINES, other_z_score=1, **options):
    """Return the logit of the spoken `line`, which precedes `other_lines`."""
    z_scores = [z_score, *[other_z_score] * len(other_lines)]
    return compute_text_logits(query, [line, *other_lines], z_scores, is_on_screen=False, **options)[0]


@pytest.mark.parametrize(
    ("query", "matching_text", "other_text"),
    [
        ("where is 4217 shown", "Test errors: 4,217", "Test errors: 14,217"),
        ("4,217", "errors:4217.", "4.217"),
        ("the slide with 71.3%", "Accuracy 71.3%", "71 of 3"),
        ('"gradient descent"', "GRADIENT\nDESCENT", "the descent of a gradient"),
        ('"gradient descent"', "Stochastic gradientdescent", "gradient"),
        ("Dostoevsky", "F. Dostoevskv", "Tolstoy"),
        ("the cafe", "Le Café", "cafeteria"),
        ("cats", "a cat", "concatenate"),
        ("数据", "大数据分析", "分析"),
    ],
)
def test_compute_text_logits_with_spelling_variant_matches_only_that_text(query, matching_text, other_text):
    scores = compute_text_logits(query, [matching_text, other_text], [0.5, 0.5])
    assert scores[0] > 4
    assert scores[1] < 0


def test_compute_text_logits_with_different_number_rejects_related_text():
    query = "test errors of 4,217"
    scores = compute_text_logits(query, ["Test errors: 1,982", "4,217"], [8, 0.75])
    assert scores[0] < 0
    assert scores[1] > 0


def test_compute_text_logits_with_spelled_out_number_in_speech_matches_line():
    query = "when does she mention the 20 percent tax"
    scores = compute_text_logits(query, ["a tax of twenty percent", "Hello"], [6, 0.75], is_on_screen=False)
    assert scores[0] > 4


@given(st.text(min_size=1), st.lists(st.text(), min_size=1, max_size=3))
def test_compute_text_logits_with_any_texts_returns_finite_score_for_each(query, texts):
    scores = compute_text_logits(query, texts, np.zeros(len(texts)))
    assert scores.shape == (len(texts),)
    assert np.isfinite(scores).all()


def test_match_words_with_non_ascii_digits_matches_number():
    assert TokenizedTexts(["\u0664\u0662", "\u0664\u0663"], 0.85).match_words(["42"]).tolist() == [[True, False]]


@pytest.mark.parametrize(
    ("topic", "expected"),
    [
        ("How much milk was harvested?", ["milk", "harvested"]),
        ("Does this video cover Italy's supply of gas?", ["italy", "supply", "gas"]),
        ("the lecture", ["lecture"]),
    ],
)
def test_list_keywords_omits_function_words_and_request_words(topic, expected):
    assert list_keywords(topic) == expected


def test_text_calibration_with_substituted_keyword_rejects_equally_similar_text():
    texts = ["Harvest\nHoney: 27 kg", "Equipment", "The Colony", "Next Week"]
    z_scores = [8, 2, 2, 1]
    assert compute_text_logits("How much honey was harvested?", texts, z_scores)[0] > 5
    assert compute_text_logits("How much milk was harvested?", texts, z_scores)[0] < 0


def test_text_calibration_with_paraphrase_without_shared_words_matches_line():
    assert compute_line_logit("insects that fertilise crops", "Bees carry pollen.", 5.5) > 5


def test_text_calibration_with_synonym_matches_line_and_rejects_related_word():
    assert compute_line_logit("the military", "He joined the army.", 4.6) > 5
    assert compute_line_logit("the police", "He joined the army.", 4.6) < 1


def test_text_calibration_with_keyword_in_neighbouring_line_counts_it_as_covered():
    lines = ["It moved to China.", *FILLER_LINES]
    context_rows = np.array([(0, 2), (0, 2), (2, 3), (3, 4), (4, 5), (5, 6)])
    arguments = "factories in China", "We closed the factory.", 5, lines
    assert compute_line_logit(*arguments, context_rows=context_rows) > compute_line_logit(*arguments) + 5


def test_text_calibration_with_longer_or_more_related_transcript_lowers_logit():
    arguments = "insects that fertilise crops", "Bees carry pollen.", 5.5
    logit = compute_line_logit(*arguments)
    assert compute_line_logit(*arguments, [f"Line {index}" for index in range(1000)]) < logit - 2
    assert compute_line_logit(*arguments, other_z_score=4) < logit - 1


def test_text_calibration_with_repeated_slide_counts_it_once():
    arguments = "insects that fertilise crops", "Bees carry pollen.", 5.5
    assert compute_line_logit(*arguments, FILLER_LINES * 50) == compute_line_logit(*arguments)


def test_text_calibration_with_query_in_other_language_ignores_missing_keywords():
    assert compute_line_logit("Bienen", "Bees carry pollen.", 5, is_english=False) > 5
