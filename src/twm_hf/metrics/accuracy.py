"""Accuracy, overall and by question type."""

import re
import unicodedata
from collections.abc import Sequence
from decimal import Decimal
from string import ascii_uppercase

from num2words import num2words

from .captions import tokenize

OVERALL = "Accuracy"

_CANONICAL_WORDS = {"true": "yes", "false": "no"} | {num2words(number): str(number) for number in range(21)}
_NUMBER = re.compile(r"[+-]?(?:\d+(?:\.\d+)?|\.\d+)(?:e[+-]?\d\d?)?")
_NUMBER_WITH_THOUSANDS = re.compile(r"[+-]?[1-9]\d{0,2}(?:,\d{3})+(?:\.\d+)?")
_MARKUP = re.compile(r"</?answer>|\\(?:boxed|text)|[*`$]", re.IGNORECASE)
# A phrase such as "The correct answer is".
_ANSWER_PREFIX = re.compile(
    r"(?:(?:the|my) )?(?:(?:correct|best|right|final) )?(?:answer|option|choice)\b(?: is\b)?[\s:]*(?:option )?",
    re.IGNORECASE,
)
# The groups are a single letter, the delimiter after it, and the remainder.
_LETTER = re.compile(r"\W*([A-Za-z])(?![\w'\u2019]|[-.][a-z])(\W*)(.*)", re.DOTALL)
_SECOND_LETTER = re.compile(r"(?:(?:or|and)\W+)?[A-Za-z]\s*(?:[),:]|\.(?!\w)|$)")


def is_correct(prediction: str | None, answer: str) -> bool:
    """Return whether `prediction` equals `answer`, ignoring case, punctuation and markup.

    Numbers are compared by value, and "true" equals "yes". An empty prediction is never correct.
    """
    if not prediction:
        return False
    return _normalize_answer(prediction) == _normalize_answer(answer)


def parse_choice(text: str, choices: Sequence[str]) -> str | None:
    """Parse the response to a multiple-choice question.

    Args:
        text: The response, which specifies a choice by its text or by its letter.
        choices: The choices, in the order A, B, C.

    Returns:
        The choice, or None if `text` specifies no choice or several.
    """
    response = _MARKUP.sub("", text).strip()
    if prefix := _ANSWER_PREFIX.match(response):
        response = response[prefix.end() :]
    text_choice = _match_choice_text(text, choices) or _match_choice_text(response, choices)
    return text_choice or _match_choice_letter(response, choices)


def group_by_type(types: Sequence[str | None]) -> dict[str, list[int]]:
    """Group questions by type.

    Args:
        types: The type of each question, such as "Audio/Counting", or None.

    Returns:
        The indices of all questions under `OVERALL`, then those of each type and each category, such as "Audio".
    """
    indices_by_group: dict[str, list[int]] = {}
    for index, question_type in enumerate(types):
        if not question_type:
            continue
        category = question_type.partition("/")[0]
        for name in {question_type, category}:
            group = f"{name} (type)" if name == OVERALL else name
            indices_by_group.setdefault(group, []).append(index)
    return {OVERALL: list(range(len(types))), **dict(sorted(indices_by_group.items()))}


def _match_choice_text(text: str, choices: Sequence[str]) -> str | None:
    """Return the choice that equals `text`, exactly or after normalization, if there is only one."""
    matches = {text} if text in choices else {choice for choice in choices if is_correct(text, choice)}
    return matches.pop() if len(matches) == 1 else None


def _match_choice_letter(response: str, choices: Sequence[str]) -> str | None:
    """Return the choice whose letter starts `response`, unless the remainder specifies another choice."""
    match = _LETTER.fullmatch(response)
    if match is None:
        return None
    letter, delimiter, remainder = match.groups()
    choice = dict(zip(ascii_uppercase, choices, strict=False)).get(letter.upper())
    if text_choice := _match_choice_text(remainder, choices):
        return choice if text_choice == choice else None
    if not remainder:
        return choice
    # Without punctuation after it, "A" may be the article.
    has_punctuation = bool(delimiter.strip(" "))
    return choice if has_punctuation and not _SECOND_LETTER.match(remainder) else None


def _normalize_answer(text: str) -> Decimal | list[str]:
    """Return the value of `text` if it is a number, and otherwise its canonical words."""
    plain_text = _MARKUP.sub(" ", unicodedata.normalize("NFKC", text)).replace("_", " ")
    number = plain_text.lower().replace("\u2212", "-").strip(" \n\"'").removesuffix(".")
    number = number.replace(",", "" if _NUMBER_WITH_THOUSANDS.fullmatch(number) else ".")
    if _NUMBER.fullmatch(number):
        return Decimal(number)
    words = [_CANONICAL_WORDS.get(word, word) for word in tokenize(plain_text)] or [text]
    if len(words) == 1 and _NUMBER.fullmatch(words[0]):
        return Decimal(words[0])
    return words
