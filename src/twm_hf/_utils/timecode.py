"""Formatting and parsing of times such as 1:23.5."""

import re

_TIMECODE = re.compile(
    r"(?:(?P<hours>\d+):)??(?:(?P<minutes>\d+):)?(?P<seconds>(?:\d+(?:\.\d*)?|\.\d+)(?:[eE][+-]?\d\d?)?)"
)


def format_time(seconds: float, *, decimals: int = 0) -> str:
    """Format `seconds` as M:SS, or from one hour on as H:MM:SS, with `decimals` digits after the point."""
    total_minutes, remaining_seconds = divmod(round(seconds, decimals), 60)
    hours, minutes = divmod(int(total_minutes), 60)
    width = 3 + decimals if decimals else 2
    seconds_text = f"{remaining_seconds:0{width}.{decimals}f}"
    return f"{hours}:{minutes:02d}:{seconds_text}" if hours else f"{minutes}:{seconds_text}"


def format_span(start: float, end: float) -> str:
    """Format an interval as "0:38.0 to 0:42.0"."""
    return f"{format_time(start, decimals=1)} to {format_time(end, decimals=1)}"


def parse_time(text: str) -> float:
    """Return the seconds in `text`, which is a number, M:SS or H:MM:SS.

    Raises:
        ValueError: `text` has another form, or a field after the first is 60 or more.
    """
    match = _TIMECODE.fullmatch(text.strip())
    if match:
        hours, minutes, seconds = (float(field or 0) for field in match.groups())
        has_valid_seconds = seconds < 60 or not match["minutes"]
        has_valid_minutes = minutes < 60 or not match["hours"]
        if has_valid_seconds and has_valid_minutes:
            return 3600 * hours + 60 * minutes + seconds
    raise ValueError(f"{text!r} is not a time. Write seconds (83.5), M:SS (1:23.5) or H:MM:SS.")
