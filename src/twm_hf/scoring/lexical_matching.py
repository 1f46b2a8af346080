"""Word-level matching of a query with OCR and transcript lines. Embeddings match topics, but not numbers or names."""

import re
import unicodedata
from collections.abc import Sequence
from difflib import get_close_matches
from functools import lru_cache

import numpy as np
from numpy.typing import ArrayLike, NDArray

from ..query.grammar import is_function_word
from ..query.text_spans import normalize_to_ascii

type _Tokens = tuple[str, ...]

# In characters. From this length on, a word matches despite a misread letter, another suffix or a missing space.
_MIN_FUZZY_WORD_LENGTH = 6
_MAX_FUZZY_SPELLINGS = 8
_AFFIX_LENGTH = 2
# The scripts that are written without spaces begin at this code point.
_FIRST_UNSPACED_CHARACTER = "\u2e80"
_TOKEN_CACHE_SIZE = 1 << 15

# The comma in "4,217".
_THOUSANDS_SEPARATOR = re.compile(r"(?<=\d)[,'\u2019\u202f](?=\d{3}(?!\d))")
# A number or a run of letters: "71.3", "2:15", "errors".
_TOKEN = re.compile(r"\d+(?:[.,:]\d+)*|[^\W\d_]+")
_SINGLE_LETTER = re.compile(r"[a-z]")
# An English inflection after a stem of at least three letters: "moving", "moved", "moves", "move".
_INFLECTION = re.compile(r"(?<=\w{3})(?:ings?|ers?|ed|es|ies|s|e|y)$")
_INFLECTION_SUFFIXES = ("", "ing", "ings", "er", "ers", "ed", "es", "ies", "s", "e", "y")

# Words that phrase a request or refer to the recording, and that a matching text need not contain.
_REQUEST_WORDS_TEXT = """all also any being clip could cover covered covers discuss discussed discusses discussion
doing done episode explain explained explains explanation first get give got happen happened happens here just kind
lecture lecturer made make may mention mentioned mentions might moment more most much must no not now other please
presentation presenter really recording said say says section segment shall should shown shows slide slides talk
talking talks tell than then thing things topic very video were"""
_REQUEST_WORDS = frozenset(_REQUEST_WORDS_TEXT.split())


class TokenizedTexts:
    """Texts that can be searched for words and phrases, regardless of case, accents and thousands separators.

    Args:
        texts: Transcript lines, or the on-screen text of each shot.
        min_spelling_similarity: The lowest `difflib` ratio, from 0 to 1, of two spellings of one word.
    """

    def __init__(self, texts: Sequence[str], min_spelling_similarity: float) -> None:
        self._min_spelling_similarity = min_spelling_similarity
        self._tokens_by_text = [_tokenize(str(text)) for text in texts]
        self._vocabulary = set().union(*self._tokens_by_text)

    def match_literals(self, literals: Sequence[str]) -> NDArray[np.bool_]:
        """Return, for each text, whether it contains all of `literals`, which are numbers or quotations."""
        return np.asarray(np.all([self._match_phrase(_tokenize(literal)) for literal in literals], axis=0))

    def match_words(self, words: Sequence[str]) -> NDArray[np.bool_]:
        """Return [words, texts]: whether a text contains a word of `list_keywords`, or a near-identical spelling."""
        return self._stack_rows([self._match_phrase((word,)) for word in words])

    def match_any(self, word_sets: Sequence[set[str]]) -> NDArray[np.bool_]:
        """Return [sets, texts]: whether a text contains any word of a set, in exactly that spelling."""
        rows = [[not words.isdisjoint(tokens) for tokens in self._tokens_by_text] for words in word_sets]
        return self._stack_rows(rows)

    def _stack_rows(self, rows: Sequence[ArrayLike]) -> NDArray[np.bool_]:
        return np.array(rows, bool).reshape(len(rows), len(self._tokens_by_text))

    def _match_phrase(self, phrase: _Tokens) -> NDArray[np.bool_]:
        """Return, for each text, whether it contains the tokens of `phrase` consecutively."""
        if not phrase:
            return np.ones(len(self._tokens_by_text), bool)
        phrase_spellings = [_find_spellings(token, self._vocabulary, self._min_spelling_similarity) for token in phrase]
        joined_phrase = "".join(phrase)
        ignores_spaces = joined_phrase.isalpha() and (
            len(joined_phrase) >= _MIN_FUZZY_WORD_LENGTH or max(joined_phrase) >= _FIRST_UNSPACED_CHARACTER
        )
        matches = [
            _contains_sequence(tokens, phrase_spellings) or (ignores_spaces and joined_phrase in "".join(tokens))
            for tokens in self._tokens_by_text
        ]
        return np.array(matches, bool)


def generate_inflections(word: str) -> set[str]:
    """Return `word` with every regular English inflection. Some are other words, like "care" for "car"."""
    stem = _INFLECTION.sub("", word)
    return {stem + suffix for suffix in _INFLECTION_SUFFIXES}


def list_keywords(topic: str) -> list[str]:
    """Return the distinct normalized words and numbers of `topic` that say what it is about, in order."""
    content_words = [token for token in dict.fromkeys(_tokenize(topic)) if not is_function_word(token)]
    # A single letter is what remains of a contraction.
    keywords = [word for word in content_words if word not in _REQUEST_WORDS and not _SINGLE_LETTER.fullmatch(word)]
    return keywords or content_words


@lru_cache(_TOKEN_CACHE_SIZE)
def _tokenize(text: str) -> _Tokens:
    """Split `text` into words and numbers, without case, accents or thousands separators."""
    text = _THOUSANDS_SEPARATOR.sub("", normalize_to_ascii(text))
    text = unicodedata.normalize("NFKD", text).casefold()
    text = "".join(character for character in text if not unicodedata.combining(character))
    return tuple(_TOKEN.findall(text))


def _contains_sequence(tokens: _Tokens, phrase_spellings: list[set[str]]) -> bool:
    """Return whether `tokens` has a run whose i-th token is in `phrase_spellings[i]`."""
    if phrase_spellings[0].isdisjoint(tokens):
        return False
    for start in range(len(tokens) - len(phrase_spellings) + 1):
        if tokens[start] in phrase_spellings[0] and all(
            tokens[index] in spellings for index, spellings in enumerate(phrase_spellings, start)
        ):
            return True
    return False


def _find_spellings(token: str, vocabulary: set[str], min_similarity: float) -> set[str]:
    """Return what counts as `token`: itself, its singular and plural, and similar words of `vocabulary`."""
    if not token.isalpha():
        return {token}
    spellings = {token, token + "s", token.removesuffix("s")}
    if len(token) >= _MIN_FUZZY_WORD_LENGTH:
        # `difflib` is slow, and a single error leaves one end of the word intact.
        prefix = token[:_AFFIX_LENGTH]
        suffix = token[-_AFFIX_LENGTH:]
        candidates = [word for word in vocabulary if word.startswith(prefix) or word.endswith(suffix)]
        spellings.update(get_close_matches(token, candidates, _MAX_FUZZY_SPELLINGS, min_similarity))
    return spellings
