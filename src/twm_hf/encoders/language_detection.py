"""Detection of text that is not in English."""

from functools import cache
from threading import Lock
from typing import Any

import xxhash
from cachetools import LRUCache, cached

# A short query gives little evidence of its language, so English needs only this fraction of the top probability.
_MIN_ENGLISH_PROBABILITY_RATIO = 0.05
# The ISO 639 code for text without linguistic content.
_NO_LANGUAGE_CODE = "zxx"
# An index search asks about every transcript for each query.
_CACHE_SIZE = 1 << 15


@cached(LRUCache(_CACHE_SIZE), key=lambda text: xxhash.xxh3_128_digest(text.encode(errors="replace")), lock=Lock())
def is_possibly_english(text: str) -> bool:
    """Return False if `text` is clearly in another language than English. Numbers and source code give True."""
    probabilities = dict(_load_language_identifier().rank(text))
    english_probability = max(probabilities["en"], probabilities[_NO_LANGUAGE_CODE])
    return bool(english_probability >= _MIN_ENGLISH_PROBABILITY_RATIO * max(probabilities.values()))


@cache
def _load_language_identifier() -> Any:
    from py3langid.langid import MODEL_FILE, LanguageIdentifier  # noqa: PLC0415

    return LanguageIdentifier.from_model_file(MODEL_FILE, norm_probs=True)
