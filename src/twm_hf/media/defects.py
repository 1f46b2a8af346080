"""Parts of a source that are missing or unreadable, and the warnings that state them."""

from collections.abc import Sequence
from typing import NamedTuple

from .tracks import AudioTrack

MAX_WARNINGS = 20
DAMAGED_PACKETS = "packets are damaged, so frames or audio near that time may be wrong or missing"
# Damaged packets within this interval are reported once.
DAMAGE_INTERVAL_SECONDS = 10

_OVERFLOW_WARNING = f"Warnings after the first {MAX_WARNINGS} are omitted."


class Defect(NamedTuple):
    """A part of a source that was omitted or replaced.

    Attributes:
        description: A clause without a final period.
        seconds: Where it occurs, or None if it applies to the whole source.
    """

    description: str
    seconds: float | None = None

    def shift(self, offset: float) -> Defect:
        """Return a copy with `offset` added to `seconds`."""
        return self if self.seconds is None else Defect(self.description, self.seconds + offset)


def append_warning(warnings: list[str], source_name: str, defect: Defect) -> None:
    """Add a sentence for a defect, unless it is a duplicate or the list has `MAX_WARNINGS` entries.

    Args:
        warnings: The list to extend.
        source_name: The name of the file or stream.
        defect: What to report.
    """
    location = "" if defect.seconds is None else f" at {max(defect.seconds, 0):.1f} s"
    warning = f"In {source_name!r}{location}, {defect.description}."
    if warning not in warnings and len(warnings) <= MAX_WARNINGS:
        warnings.append(warning if len(warnings) < MAX_WARNINGS else _OVERFLOW_WARNING)


def find_unsupported_tracks(tracks: Sequence[AudioTrack]) -> list[Defect]:
    """Report the audio tracks that have no decoder.

    Args:
        tracks: The audio tracks of one part.

    Returns:
        One defect for each such track.
    """
    track_indices = [index for index, track in enumerate(tracks) if track.codec is None]
    return [Defect(f"audio track {index} is omitted because its codec is not supported") for index in track_indices]
