"""Queries with the labelled time spans in which they match their video."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path

from json_lines import read_json_lines

from twm_hf.metrics.moment_retrieval import is_hit, score_query

# A hit says little about a query whose spans cover more than this fraction of its video.
_MAX_COVERAGE = 0.25


@dataclass(frozen=True)
class Label:
    """A query and its ground truth.

    Attributes:
        video: The path of the video.
        query: The text to search for.
        spans: The (start, end) seconds of each match. The end is excluded.
        group: The name of the set that the video belongs to.
        half: 0 for the tuning videos, which are every other video of a set in name order, and 1 for the rest.
        is_narrow: Whether the spans cover so little of the video that the query counts towards the hit rate.
    """

    video: Path
    query: str
    spans: list[tuple[float, float]]
    group: str
    half: int
    is_narrow: bool

    def contains(self, seconds: float) -> bool:
        """Return whether the time `seconds` lies in any span."""
        return self.is_hit([seconds])

    def is_hit(self, frame_times: Iterable[float]) -> bool:
        """Return whether any of `frame_times` lies in a span."""
        return is_hit(frame_times, self.spans)

    def compute_iou(self, moment: Sequence[float]) -> float:
        """Return the highest intersection over union of `moment`, which is (start, end), with any span."""
        return score_query([moment], self.spans)["mIoU"]


def read_labels(path: Path, half: int | None = None) -> list[Label]:
    """Read a JSON Lines file of labels.

    Args:
        path: Each line has a `query`, and either `spans` or `start` and `end`. Optional keys are `video` (relative to
            the file, by default the .mp4 of the same name), `set` (by default `kind`, or else the file's stem) and
            `coverage` (the fraction of the video that the spans cover).
        half: Return only the labels with this `Label.half`. None returns all.

    Returns:
        The labels, in file order.
    """
    rows = []
    videos_by_set = defaultdict(set)
    for stored_row in read_json_lines(path):
        defaults = {"video": f"{path.stem}.mp4", "set": stored_row.get("kind", path.stem)}
        row = defaults | stored_row
        rows.append(row)
        videos_by_set[row["set"]].add(row["video"])

    labels = [
        Label(
            video=path.parent / row["video"],
            query=row["query"],
            spans=row.get("spans") or [(row["start"], row["end"])],
            group=row["set"],
            half=sorted(videos_by_set[row["set"]]).index(row["video"]) % 2,
            is_narrow=row.get("coverage", 0) <= _MAX_COVERAGE,
        )
        for row in rows
    ]
    return [label for label in labels if half in (None, label.half)]
