"""Transcripts in pages of bounded size."""

from bisect import bisect_right
from itertools import accumulate
from typing import TYPE_CHECKING, Any

from .._utils.progress import ProgressCallback
from ..hosts.control_tokens import escape_all_tags
from ..types import Line
from .client_messages import truncate_text

if TYPE_CHECKING:
    from ..indexing.indexed_video import IndexedVideo
    from ..search.working_memory import WorkingMemory

MAX_PAGE_CHARACTERS = 20_000
# Continuous speech fills a page in about 15 minutes.
FIRST_WINDOW_SECONDS = 600

# The JSON keys and timestamps of one line.
_LINE_OVERHEAD_CHARACTERS = 40
_WINDOW_GROWTH_FACTOR = 1.5


def read_transcript_page(
    memory: WorkingMemory, video: IndexedVideo, span: tuple[float, float], progress: ProgressCallback
) -> dict[str, Any]:
    """Transcribe from the start of `span` until one page is full.

    Args:
        memory: Reads the subtitles or runs speech recognition.
        video: An opened video. Its cache must keep transcripts, since the growing windows overlap.
        span: The start and the end in seconds.
        progress: The progress callback.

    Returns:
        `lines`, the `next_start` of the next page or None, and `warnings` if there are any.
    """
    start, end = span
    window_seconds: float = FIRST_WINDOW_SECONDS
    while True:
        window_end = min(start + window_seconds, end)
        lines = memory.transcribe(video, start=start, end=window_end, progress=progress)
        line_count = _count_page_lines(lines)
        # A line that reaches the window's end has been clipped to it.
        is_page_full = line_count < len(lines) and all(line.end < window_end for line in lines[:line_count])
        if is_page_full or window_end == end:
            break
        window_seconds *= _WINDOW_GROWTH_FACTOR
    rows = []
    warnings = list(video.warnings)
    for line in lines[:line_count]:
        if len(line.text) > MAX_PAGE_CHARACTERS:
            warnings.append(f"The line at {line.start:g} s was truncated to {MAX_PAGE_CHARACTERS:,} characters.")
        text = escape_all_tags(truncate_text(line.text, MAX_PAGE_CHARACTERS))
        rows.append({"start": line.start, "end": line.end, "text": text})
    next_start = lines[line_count].start if line_count < len(lines) else None
    page: dict[str, Any] = {"lines": rows, "next_start": next_start}
    if warnings:
        page["warnings"] = warnings
    return page


def _count_page_lines(lines: list[Line]) -> int:
    """Return how many of `lines` fit on a page.

    Lines with the first line's start time are always included, since `next_start` would otherwise not advance.
    """
    cumulative_characters = list(accumulate(len(line.text) + _LINE_OVERHEAD_CHARACTERS for line in lines))
    line_count = bisect_right(cumulative_characters, MAX_PAGE_CHARACTERS)
    while line_count < len(lines) and lines[line_count].start <= lines[0].start:
        line_count += 1
    return line_count
