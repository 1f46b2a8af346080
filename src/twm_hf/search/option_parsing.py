"""Parsers for the search options that arrive as text, from a command line or a form. This module imports nothing.

A blank value, as from an unset shell variable or an empty form field, parses to None, which selects the default.
"""


def parse_evidence(text: str) -> list[str] | None:
    """Return the comma-separated names of evidence kinds in `text`, or None if it has none."""
    names = [name.strip() for name in text.split(",")]
    return [name for name in names if name] or None


def parse_audio_track(text: str) -> int | str | None:
    """Return `text` as a track index if it consists of digits, and otherwise as a language. None if it is blank."""
    if text.isdecimal():
        return int(text)
    return text.strip() or None
