"""Escaping of untrusted text, such as file names and subtitles, for a terminal."""

import re

# C0 and C1 controls, line and paragraph separators, bidirectional overrides and isolates, and lone surrogates.
_UNSAFE_CHARACTERS = re.compile(r"[\x00-\x08\x0a-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff]")


def escape_for_terminal(text: object, *, multiline: bool = False) -> str:
    """Replace the characters that control a terminal, or that UTF-8 cannot encode, by Python escape sequences.

    Args:
        text: Any value. It is converted with `str`.
        multiline: Keep line feeds. By default they are escaped, so that `text` cannot add a line to the output.

    Returns:
        The text, with tabs and all printable characters unchanged.
    """
    lines = str(text).replace("\r\n", "\n").split("\n") if multiline else [str(text)]
    return "\n".join(_UNSAFE_CHARACTERS.sub(_escape_match, line) for line in lines)


def _escape_match(match: re.Match[str]) -> str:
    return match[0].encode("unicode_escape").decode("ascii")
