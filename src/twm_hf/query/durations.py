"""Patterns for timecodes and durations in English text, and their conversion to seconds."""

import re

from .._utils.timecode import parse_time
from .grammar import NUMBERS
from .text_spans import compile_pattern

# The value of "a few".
FEW_COUNT = 5

_QUANTITIES = NUMBERS | {"half": 0.5, "few": FEW_COUNT, "couple": 2}
# By the unit's first letter.
_UNIT_SECONDS = {"h": 3600, "m": 60, "s": 1}

# Up to nine digits: "25". A longer number is not a time, and could overflow a float.
INTEGER = r"\d{1,9}"
# A number as a word: "twenty".
_NUMBER_WORD = rf"(?:{'|'.join(NUMBERS)})"
# The quantity of a unit: "1.5", "twenty-five", "half an", "few".
_QUANTITY = rf"(?:{INTEGER}(?:\.\d+)?|{_NUMBER_WORD}(?:[ -]{_NUMBER_WORD})?|half an?|an?|few|couple of)"
# A unit of time: "minutes", "sec", "h". "m" counts only before seconds, as in "2m30s".
UNIT = r"(?:hours?|hrs?|h|minutes?|mins?|m(?= ?\d+ ?s)|seconds?|secs?|s)(?![a-z'])"
# One to three quantities with their units: "a minute and a half", "1 hour, 5 minutes and 3 seconds".
DURATION = (
    rf"(?:{_QUANTITY}(?:[ -]|(?<=\d))(?:and a half )?{UNIT}(?: and a half)?(?:"
    rf"(?:,| and)? ?(?=\d|{_QUANTITY} {UNIT}))?){{1,3}}"
)
# A timecode: "2:15", "1:02:15.5", but not a time of day such as "2:15 pm".
TIMECODE = r"\d{1,3}(?::[0-5]\d){1,2}(?:\.\d+)?(?![\d:]| ?(?:[ap]\.?m\b|o'clock|in the (?:morning|afternoon|evening)))"

# One quantity and unit of a `DURATION`: "two and a half minutes", "a minute and a half".
_DURATION_TERM = compile_pattern(
    rf"(?P<quantity>{_QUANTITY})(?:[ -]|(?<=\d))"
    rf"(?P<half_before>and a half )?(?P<unit>{UNIT})(?P<half_after> and a half)?"
)
# The "2:15" in "the 2:15 mark".
_TIMECODE_DIGITS = re.compile(r"\d+:[\d:.]*\d")
# A unit followed by its number: "minute 3".
_NUMBERED_UNIT = re.compile(r"(?P<unit>minute|second) (?P<number>\d+)")


def parse_seconds(text: str) -> float:
    """Convert a time or a duration to seconds.

    Args:
        text: A phrase such as "the 2:15 mark", "minute 3" or "a minute and a half".

    Returns:
        The number of seconds, or 0 if `text` has none of these forms.
    """
    if timecode := _TIMECODE_DIGITS.search(text):
        return _parse_timecode(timecode[0])
    if numbered_unit := _NUMBERED_UNIT.fullmatch(text.lower()):
        return int(numbered_unit["number"]) * get_unit_seconds(numbered_unit["unit"])
    return sum(_parse_duration_term(term) for term in _DURATION_TERM.finditer(text))


def get_unit_seconds(unit: str) -> int:
    """Return the length in seconds of `unit`, which is a match of `UNIT`."""
    return _UNIT_SECONDS[unit[0].lower()]


def _parse_timecode(timecode: str) -> float:
    """Convert "H:MM:SS" or "M:SS" to seconds. The minutes of the latter may exceed 59."""
    if timecode.count(":") > 1:
        return parse_time(timecode)
    minutes, seconds = timecode.split(":")
    return 60 * int(minutes) + float(seconds)


def _parse_duration_term(term: re.Match[str]) -> float:
    """Convert a match of `_DURATION_TERM` to seconds."""
    extra_half = 0.5 if term["half_before"] or term["half_after"] else 0.0
    return (_parse_quantity(term["quantity"]) + extra_half) * get_unit_seconds(term["unit"])


def _parse_quantity(text: str) -> float:
    """Return the value of a match of `_QUANTITY`. "A" and "an" alone are 1."""
    if text[0].isdecimal():
        return float(text)
    return sum(_QUANTITIES.get(word, 0) for word in text.lower().replace("-", " ").split()) or 1
