"""Conversion of subtitle cues to transcript lines, without the repetition of roll-up captions and animations."""

from collections.abc import Iterable
from itertools import accumulate, pairwise

from ..types import Line
from .cues import Cue

# Two cues are consecutive if the second starts within this long of the end of the first.
_MAX_GAP_SECONDS = 0.1
# A cue shorter than this, which only repeats the previous rows, is a transition between two roll-up captions.
_MAX_TRANSITION_SECONDS = 0.1
_MAX_SPOKEN_CHARACTERS_PER_SECOND = 40
# The duration of a line whose end is not after its start.
_DEFAULT_DURATION_SECONDS = 1
_MAX_ROLL_UP_ROWS = 16
# Captions are roll-up if at least this many cues, and this fraction of all cues, extend the previous cue's rows.
_MIN_ROLL_UP_CUES = 2
_MIN_ROLL_UP_FRACTION = 0.25


def merge_cues(cues: Iterable[Cue]) -> list[Line]:
    """Convert cues to transcript lines, in which text that was spoken once occurs once.

    Args:
        cues: Cues in any order. Those without text are ignored.

    Returns:
        The lines, sorted by start. Each has a positive duration.
    """
    sorted_cues = sorted((cue for cue in cues if cue.rows), key=lambda cue: cue.start)
    lines: list[Line] = []
    # The last cue with each text, and the index of its line.
    last_occurrences: dict[str, tuple[int, Cue]] = {}
    for cue in _remove_roll_up_overlap(sorted_cues):
        line_index, previous_cue = last_occurrences.get(cue.text, (0, None))
        if previous_cue and _is_duplicate(previous_cue, cue):
            line = lines[line_index]
            lines[line_index] = line._replace(end=max(line.end, cue.end))
        else:
            line_index = len(lines)
            lines.append(Line(cue.start, cue.end, cue.text))
        last_occurrences[cue.text] = line_index, cue
    return [_ensure_positive_duration(line) for line in lines]


def _ensure_positive_duration(line: Line) -> Line:
    return line if line.end > line.start else line._replace(end=line.start + _DEFAULT_DURATION_SECONDS)


def _is_too_short_to_speak(cue: Cue) -> bool:
    """Return whether `cue` is displayed for less time than its text takes to say."""
    return cue.end - cue.start < len(cue.text) / _MAX_SPOKEN_CHARACTERS_PER_SECOND


def _is_duplicate(previous_cue: Cue, cue: Cue) -> bool:
    """Return whether `cue` is another layer or animation step of `previous_cue`, not the same words spoken again."""
    previous_midpoint = (previous_cue.start + previous_cue.end) / 2
    if cue.start <= previous_midpoint or cue.end <= previous_cue.end:
        return True
    is_consecutive = cue.start < previous_cue.end + _MAX_GAP_SECONDS
    return is_consecutive and (_is_too_short_to_speak(previous_cue) or _is_too_short_to_speak(cue))


def _remove_roll_up_overlap(cues: list[Cue]) -> list[Cue]:
    """Remove from each of the sorted `cues` the text that it carries over from the previous one.

    In roll-up captions, each cue repeats the last rows of the previous cue and adds new text. Ordinary dialogue may
    repeat a row too, so the overlap is removed only if many cues have one, or directly after a transition cue.
    """
    if not cues:
        return []
    overlap_lengths = [0, *(_measure_overlap(previous_cue, cue) for previous_cue, cue in pairwise(cues))]
    cues_with_overlaps = list(zip(cues, overlap_lengths, strict=True))
    extending_cues = [cue for cue, overlap_length in cues_with_overlaps if 0 < overlap_length < len(cue.text)]
    is_roll_up = len(extending_cues) >= max(_MIN_ROLL_UP_CUES, len(cues) * _MIN_ROLL_UP_FRACTION)

    trimmed_cues: list[Cue] = []
    follows_transition = False
    for cue, overlap_length in cues_with_overlaps:
        has_new_text = overlap_length < len(cue.text)
        if not has_new_text:
            previous_cue = trimmed_cues[-1]
            trimmed_cues[-1] = previous_cue._replace(end=max(previous_cue.end, cue.end))
        elif overlap_length and (is_roll_up or follows_transition):
            new_text = cue.text[overlap_length + 1 :]
            if _is_row_end(cue, overlap_length):
                trimmed_cues.append(cue._replace(rows=[new_text]))
            else:  # Words were appended to the previous cue's last row.
                previous_cue = trimmed_cues[-1]
                trimmed_cues[-1] = Cue(previous_cue.start, cue.end, [*previous_cue.rows, new_text])
        else:
            trimmed_cues.append(cue)
        follows_transition = not has_new_text and cue.end - cue.start < _MAX_TRANSITION_SECONDS
    return trimmed_cues


def _is_row_end(cue: Cue, offset: int) -> bool:
    """Return whether a row of `cue` ends at `offset` in its text, where each row is followed by one space."""
    row_starts = accumulate(len(row) + 1 for row in cue.rows)
    return offset + 1 in row_starts


def _measure_overlap(previous_cue: Cue, cue: Cue) -> int:
    """Return the number of characters at the start of `cue` that repeat the last rows of `previous_cue`.

    The result is 0 unless the cues are consecutive. It is the whole text only if `cue` is too short to be speech.
    """
    if abs(cue.start - previous_cue.end) >= _MAX_GAP_SECONDS:
        return 0
    rows = previous_cue.rows[-_MAX_ROLL_UP_ROWS:]
    for first_row in range(len(rows)):
        suffix = " ".join(rows[first_row:])
        if cue.text.startswith(f"{suffix} ") or (cue.text == suffix and _is_too_short_to_speak(cue)):
            return len(suffix)
    return 0
