"""Times and time windows that a query names, such as "at 2:15" or "in the last minute".

They can be relative to the *searched range*: the whole video, or its part from `start` to `end`. The parser does not
know that range, so it is passed later, as `span`.
"""

import math
from typing import NamedTuple

from ..types import Span

# A *section* is the length of "the start", "the middle" or "the end" of a range of `duration` seconds:
# min(_SECTION_SCALE * sqrt(duration), duration / _MIN_SECTION_COUNT). That is 120 s for an hour, and 10 s for 30 s.
_SECTION_SCALE = 2
_MIN_SECTION_COUNT = 3


class TimePoint(NamedTuple):
    """An absolute time in the video, or a time relative to the searched range.

    Attributes:
        seconds: The absolute time if `fraction` is None, and otherwise an offset.
        fraction: The position in the range, from 0 at its start to 1 at its end.
        offset_sections: A further offset from that position, in sections.
    """

    seconds: float = 0
    fraction: float | None = None
    offset_sections: float = 0

    def resolve_seconds(self, span: Span) -> float:
        """Return the absolute time in seconds, given that `span` is the searched range."""
        if self.fraction is None:
            return self.seconds
        duration = span[1] - span[0]
        section_seconds = min(_SECTION_SCALE * math.sqrt(duration), duration / _MIN_SECTION_COUNT)
        return span[0] + self.fraction * duration + self.seconds + self.offset_sections * section_seconds

    def add_seconds(self, seconds: float) -> TimePoint:
        """Return the time that is `seconds` later."""
        return self._replace(seconds=self.seconds + seconds)


class TimeWindow(NamedTuple):
    """A part of the video to search. `instant` is the time whose frame is requested, as in "at 2:15", or None."""

    start: TimePoint
    end: TimePoint
    instant: TimePoint | None = None


RANGE_START = TimePoint(fraction=0)
RANGE_END = TimePoint(fraction=1)
