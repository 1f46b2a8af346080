"""Parsing of SubRip, WebVTT and ASS to timed plain text, tolerant of hand-edited and exported files."""

import html
import io
import re
from collections.abc import Sequence
from itertools import batched
from typing import NamedTuple

from pysubs2 import SSAFile
from pysubs2.formats.subrip import SubripFormat
from pysubs2.formats.substation import EVENT_FIELDS

# A timestamp has minutes and seconds, plus hours, a fraction, or both.
_TIMESTAMP = r"-?\d+: ?\d+[.,:] ?\d+(?:[.,:] ?\d+)?(?![\w:.,])"
# Whitespace within a line.
_SPACE = r"[^\S\n]"
_DASH = r"[-\u2013\u2014]"
_ARROW = rf"{_SPACE}*(?:(?<!{_DASH}){_DASH}+ ?>|\u2192){_SPACE}*"
_OPTIONAL_INDEX = rf"{_SPACE}*(?:\d+{_SPACE}+)?"
# A timing line, such as "00:01:02,500 --> 00:01:04,000". The cue's index may be on the same line.
_TIMING = rf"{_OPTIONAL_INDEX}{_TIMESTAMP}{_ARROW}{_TIMESTAMP}"
# A line that resembles a timing line, with an invalid or missing timestamp or arrow.
_MALFORMED_TIMING = re.compile(
    rf"(?!{_TIMING}){_OPTIONAL_INDEX}"
    rf"(?:\w+:\w+[:.,][\w:.,]+{_ARROW}|[\d:.,]*{_ARROW}{_TIMESTAMP}|{_TIMESTAMP}\W+{_TIMESTAMP}$)"
)
# A WebVTT block that is not a cue, up to the next blank line or timing line.
_WEBVTT_METADATA_BLOCK = re.compile(
    rf"\n{_SPACE}*\n(?:NOTE|STYLE|REGION|WEBVTT)(?!\S).*(?:\n(?!{_TIMING}){_SPACE}*\S.*)*"
)
# What precedes a timing line: a blank line with an optional identifier, or only an index.
_CUE_SEPARATOR = re.compile(rf"\n{_SPACE}*(?:\n(?:(?!{_TIMING}).*\n)?|\d+{_SPACE}*\n)(?={_TIMING})")
# A blank line and a dummy index, as SubRip has before each timing line.
_CANONICAL_CUE_SEPARATOR = "\n\n0\n"
# The start of a file that has a blank line after every line.
_DOUBLE_SPACED_START = re.compile(rf"\s*\d+{_SPACE}*\n{_SPACE}*\n{_TIMING}")
# A timing line that continues with the cue's text, not with a setting such as "align:start".
_TEXT_AFTER_TIMING = re.compile(rf"^({_TIMING}){_SPACE}+(?!\w+:\S)(?=\S)", re.MULTILINE)
# Only the tags that SubRip and WebVTT have, so that "a<b and c>d" and "{x}" stay text.
_MARKUP = re.compile(
    r"<rt>.{0,200}?</rt>|<\d[\d:.]+>|\{\\[^{}]*\}|\{/?[ibus]\}|\{y:[ibus]\}"
    r"|</? ?(?:[ibusc]|em|strong|ruby)(?:\.[^\s<>]*)? ?>|</?(?:font|span|v|lang)(?:[.\s][^<>]*)?>",
    re.IGNORECASE,
)
_ASS_OVERRIDE_BLOCK = re.compile(r"\{([^{}]*)\}")
# After this tag with a scale above 0, the text of an event is a vector drawing.
_ASS_DRAWING_SCALE = re.compile(r"\\p(\d)")
# These replace escaped braces while override blocks are removed.
_OPENING_BRACE_PLACEHOLDER = "\1"
_CLOSING_BRACE_PLACEHOLDER = "\2"
_INVISIBLE_CHARACTER = re.compile("[\0\x1a\u200b\u200e\u200f\u202a-\u202e\u2060]")


class Cue(NamedTuple):
    """Lines of plain text (`rows`) that are displayed together, from `start` to `end` seconds."""

    start: float
    end: float
    rows: list[str]

    @property
    def text(self) -> str:
        """The rows, joined by spaces."""
        return " ".join(self.rows)


def parse_cues(text: str) -> list[Cue]:
    """Parse a subtitle file.

    Args:
        text: The content of a SubRip, WebVTT, ASS or SSA file.

    Returns:
        The cues in file order, without markup. Empty if `text` has no timing line and no `Dialogue:` line.

    Raises:
        ValueError: If a timestamp is malformed, or an ASS event lacks a required column.
    """
    text = re.sub(r"\r*\n|\r", "\n", text.replace("\ufeff", ""))
    # The SubRip patterns that start with `_SPACE` take quadratic time on a long run of spaces.
    text = re.sub(rf"{_SPACE}{{2,}}", " ", text)
    return _parse_subrip(text) or _parse_ass(text)


def extract_subrip_rows(text: str) -> list[str]:
    """Return the rows of a SubRip or WebVTT cue's `text`, with markup removed and HTML entities decoded."""
    text = _MARKUP.sub("", text)
    text = re.sub(r"\\N|(?i:<br ?/?>)", "\n", text)
    text = re.sub(r"&#?\w+;", lambda entity: html.unescape(entity[0]), text)
    return _split_rows(text)


def extract_ass_rows(text: str) -> list[str]:
    """Return the rows of an ASS event's `text`, with override tags and drawings removed."""
    # `pysubs2.parse_tags` treats escaped braces as tags, and is quadratic in the number of tags.
    text = text.replace(r"\{", _OPENING_BRACE_PLACEHOLDER).replace(r"\}", _CLOSING_BRACE_PLACEHOLDER)
    first_fragment, *overrides_and_fragments = _ASS_OVERRIDE_BLOCK.split(text)
    fragments = [first_fragment]
    is_drawing = False
    for override, fragment in batched(overrides_and_fragments, 2, strict=True):
        if scales := _ASS_DRAWING_SCALE.findall(override):
            is_drawing = int(scales[-1]) > 0
        if not is_drawing:
            fragments.append(fragment)
    text = re.sub(r"\\[Nn]", "\n", "".join(fragments))
    text = text.replace(_OPENING_BRACE_PLACEHOLDER, "{").replace(_CLOSING_BRACE_PLACEHOLDER, "}")
    return _split_rows(text)


def _split_rows(text: str) -> list[str]:
    """Return the non-blank lines of `text`, with invisible characters removed and whitespace collapsed."""
    # In ASS, "\h" is a non-breaking space.
    text = _INVISIBLE_CHARACTER.sub("", text).replace(r"\h", " ")
    rows = (" ".join(row.split()) for row in text.splitlines())
    return [row for row in rows if row]


class _LenientSubripFormat(SubripFormat):
    """Parses WebVTT too. A timestamp is recognized only next to an arrow, and may omit its hours or its fraction."""

    TIMESTAMP = re.compile(rf"(?:^{_OPTIONAL_INDEX}(?={_TIMESTAMP}{_ARROW})|{_ARROW})({_TIMESTAMP})")

    @staticmethod
    def timestamp_to_ms(groups: Sequence[str]) -> int:
        """Convert a match of `TIMESTAMP` to milliseconds. That pattern has one group, so `groups` is a string."""
        timestamp = str(groups).replace(" ", "")
        fields = re.findall(r"\d+", timestamp)
        has_fraction = not re.fullmatch(r"-?\d+:\d+:\d\d?", timestamp)
        fraction_digits = fields.pop() if has_fraction else "0"
        whole_seconds = sum(int(field) * 60**power for power, field in enumerate(reversed(fields)))
        milliseconds = round((whole_seconds + float(f".{fraction_digits}")) * 1000)
        return -milliseconds if timestamp.startswith("-") else milliseconds


def _parse_subrip(text: str) -> list[Cue]:
    """Parse SubRip or WebVTT.

    pysubs2 treats everything up to the next timing line as a cue's text, except an index after a blank line. So this
    first rejects malformed timing lines, removes WebVTT metadata and cue identifiers, and ends each cue with an index.
    """
    for line_number, line in enumerate(text.split("\n"), 1):
        if _MALFORMED_TIMING.match(line):
            raise ValueError(
                f"the timestamps on line {line_number}, {line!r}, do not have the form '00:01:02,500 --> 00:01:04,000'"
            )
    if text.lstrip().startswith("WEBVTT"):
        text = _WEBVTT_METADATA_BLOCK.sub("", text)
    elif _DOUBLE_SPACED_START.match(text):
        text = re.sub(rf"\n{_SPACE}*\n", "\n", text)
    text = _CUE_SEPARATOR.sub(_CANONICAL_CUE_SEPARATOR, text)
    text = _TEXT_AFTER_TIMING.sub("\\1\n", text) + _CANONICAL_CUE_SEPARATOR

    events = SSAFile()
    _LenientSubripFormat.from_file(events, io.StringIO(text), "srt", keep_html_tags=True)
    return [Cue(event.start / 1000, event.end / 1000, extract_subrip_rows(event.text)) for event in events]


def _parse_ass(text: str) -> list[Cue]:
    """Parse ASS or SSA.

    pysubs2 assumes the standard columns, and fails on `Style:` lines with other fields. So it receives only the
    dialogue events, rewritten in the standard columns.
    """
    columns = EVENT_FIELDS["ass"]
    dialogue_lines = []
    for line in text.split("\n"):
        line_type, _, values = line.strip().partition(":")
        if line_type == "Format" and "start" in values.lower():
            column_names = [name.strip() for name in values.lower().split(",")]
            # The last column is always the text, whatever the file calls it.
            columns = [*column_names[:-1], "text"]
        elif line_type == "Dialogue":
            fields = dict(zip(columns, values.split(",", len(columns) - 1), strict=False))
            if not fields.keys() >= {"start", "end", "text"}:
                raise ValueError(f"{line!r} does not have the columns {', '.join(columns)}")
            dialogue_lines.append("Dialogue: 0,{start},{end},,,0,0,0,,{text}".format_map(fields))
    events = SSAFile.from_string("\n".join(dialogue_lines), "ass")
    return [Cue(event.start / 1000, event.end / 1000, extract_ass_rows(event.text)) for event in events]
