"""Escaping of users' text for Markdown."""

import html
import re

# An underscore inside a word is not markup. "1." at the start of a line begins a list, and "://" and "www." a link.
_MARKUP = re.compile(r"[\\`*\[\]~$@#]|(?<![^\W_])_|_(?![^\W_])|(?<=\d)\.(?= )|:(?=//)|(?<=www)\.")


def to_single_line(text: str) -> str:
    """Return `text` with each run of whitespace and control characters replaced by one space."""
    return " ".join("".join(letter if letter.isprintable() else " " for letter in text).split())


def escape_markdown(text: str) -> str:
    """Return `text` on one line, with its Markdown and HTML syntax escaped."""
    return _MARKUP.sub(r"\\\g<0>", html.escape(to_single_line(text), quote=False))
