"""Text operations that the parsing rules share: masking quotations before a match, and removing what matched."""

import re
import unicodedata
from collections.abc import Iterable

# The start and stop offsets of a substring.
type TextSpan = tuple[int, int]

# A quotation: "stop", «stop» or 'stop', but not the apostrophes in "the man's and the boy's". A double quote that is
# never closed extends to the end of the text.
_QUOTATION = re.compile(r"""["“„«].*?(?:["”“»]|$)|(?<!\w)['\u2018].*?['\u2019](?!\w)""", re.DOTALL)
# `re.IGNORECASE` matches these with ASCII letters, but `str.lower` does not map all of them to one.
_CASE_VARIANTS = str.maketrans("\u017f\u212a\u0130\u0131", "sKIi")
# A decimal digit of another script: "٣".
_NON_ASCII_DIGIT = re.compile(r"(?![0-9])\d")
# What a removal can leave behind: the empty brackets in "a dog ()", or the space in "a dog ?".
_DANGLING_PUNCTUATION = re.compile(r"\s*(?:\(\s*\)|\[\s*\])|\s+(?=[?.!]+$)")


def compile_pattern(expression: str) -> re.Pattern[str]:
    """Compile `expression` so that it ignores case and `.` also matches a newline."""
    return re.compile(expression, re.IGNORECASE | re.DOTALL)


# The start of a question or a command: "what", "in which", "does", "find".
REQUEST_START = compile_pattern(
    r"\W*(?:what|who|whom|whose|where|when|why|how|which|(?:in|at|on|to|from|with|for) (?:what|which|whom)|is|are|was"
    r"|were|does|do|did|has|have|can|could|find|show|describe|tell|summari[sz]e|explain|list|name|give|locate|count)\b"
)


def normalize_to_ascii(text: str) -> str:
    """Replace the characters that patterns match like ASCII ones, so that a match is valid as a lookup key.

    Args:
        text: Any text.

    Returns:
        A text of the same length, with ASCII for the decimal digits of other scripts and for `_CASE_VARIANTS`.
    """
    text = text.translate(_CASE_VARIANTS)
    return _NON_ASCII_DIGIT.sub(lambda digit: str(unicodedata.decimal(digit[0])), text)


def mask_matches(pattern: re.Pattern[str], text: str) -> str:
    """Replace each match of `pattern` in `text` with as many "x" characters, so that rules read it as one word."""
    return pattern.sub(lambda match: "x" * len(match[0]), text)


def mask_quotations(text: str) -> str:
    """Return `text` as rules match it: normalized to ASCII, with quotations masked. Offsets are valid in both texts."""
    return mask_matches(_QUOTATION, normalize_to_ascii(text))


def get_original_group(text: str, match: re.Match[str], group_name: str) -> str:
    """Return the part of `text` that corresponds to a group of `match`, which was found in a masked copy of `text`."""
    return text[match.start(group_name) : match.end(group_name)]


def remove_spans(text: str, spans: Iterable[TextSpan]) -> str:
    """Return `text` without `spans`, and without the commas and empty brackets that their removal leaves."""
    for start, stop in sorted(spans, reverse=True):
        text = f"{text[:start].rstrip(' ,')} {text[stop:].lstrip(' ,')}"
    return _DANGLING_PUNCTUATION.sub("", text).strip(" ,:;\n")


def has_alphanumeric(text: str) -> bool:
    """Return whether `text` contains a letter or a digit."""
    return any(character.isalnum() for character in text)
