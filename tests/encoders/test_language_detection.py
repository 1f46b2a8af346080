from twm_hf.encoders.language_detection import is_possibly_english

from .sentences import ENGLISH_TEXTS, GERMAN_TEXTS


def test_is_possibly_english_with_short_or_technical_text_returns_true():
    texts = ["", "4,217", "Kubernetes", "mitochondria", "def f(x): return x[0] + 1", *ENGLISH_TEXTS]
    assert [text for text in texts if not is_possibly_english(text)] == []


def test_is_possibly_english_with_other_language_returns_false():
    texts = ["群体免疫", "вакцина", "comment faire du pain", " ".join(GERMAN_TEXTS)]
    assert [text for text in texts if is_possibly_english(text)] == []
