"""Official annotation files for moment retrieval: Charades-STA, ActivityNet Captions and QVHighlights."""

import logging
import re
from collections import Counter

from datasets import Dataset, Features, List, Value

from .annotation_files import Directory, build_dataset, find_file, lookup_split, open_annotation_json
from .tables import Row, convert_cell_to_string, read_table, read_utf8, require_cells
from .time_columns import TimeColumns, is_time_column

logger = logging.getLogger(__name__)

MOMENT_FEATURES = Features(
    {"video": Value("string"), "text": Value("string"), "spans": List(List(Value("float64"))), "id": Value("string")}
)

_CHARADES_FILES = {"train": "charades_sta_train.txt", "test": "charades_sta_test.txt"}
_ACTIVITYNET_FILES = {"train": "train.json", "validation": "val_1.json", "test": "val_2.json"}
_QVHIGHLIGHTS_FILES = {
    "train": "highlight_train_release.jsonl",
    "validation": "highlight_val_release.jsonl",
    "test": "highlight_test_with_gt.jsonl",
}
_CHARADES_LINE = re.compile(r"(?P<video>\S+)\s+(?P<start>\d+(?:\.\d*)?)\s+(?P<end>\d+(?:\.\d*)?)\s*##\s*(?P<text>.+)")
_ACTIVITYNET_PREFIX = "v_"


def load_charades_sta(annotations: Directory, videos: Directory, split: str = "test") -> Dataset:
    """Load Charades-STA (Gao et al., 2017). Rows whose span does not end after its start are omitted, with a warning.

    Args:
        annotations: The directory that contains the official annotation files, at any depth.
        videos: The directory that contains the videos, at any depth.
        split: "train" or "test".

    Returns:
        A data set with the columns of `MOMENT_FEATURES`. An id is the video's id and the query's index in that video.

    Raises:
        FileNotFoundError: The annotation file is missing.
        ValueError: `split` is unknown or empty, or the file is not in the official format.
    """
    path = find_file(annotations, lookup_split(_CHARADES_FILES, split))
    query_counts = Counter[str]()
    rows = []
    for line_number, line in enumerate(read_utf8(path).splitlines(), 1):
        if not line.strip():
            continue
        match = _CHARADES_LINE.fullmatch(line.strip())
        if match is None:
            raise ValueError(f'{path}, line {line_number}: expected "VIDEO START END##TEXT", got {line[:80]!r}.')
        video = match["video"]
        rows.append(_build_row(video, query_counts[video], match["text"], match["start"], match["end"]))
        query_counts[video] += 1
    return build_dataset(_drop_invalid_spans(rows), videos, MOMENT_FEATURES)


def load_activitynet_captions(annotations: Directory, videos: Directory, split: str = "test") -> Dataset:
    """Load ActivityNet Captions (Krishna et al., 2017), with one query for each sentence.

    Rows whose span does not end after its start are omitted, with a warning.

    Args:
        annotations: The directory that contains the official annotation files, at any depth.
        videos: The directory that contains the videos, at any depth. Their names may lack the prefix "v_".
        split: "train", "validation" (val_1) or "test" (val_2). The official test set has no public labels.

    Returns:
        A data set with the columns of `MOMENT_FEATURES`. An id is the video's id and the query's index in that video.

    Raises:
        FileNotFoundError: The annotation file is missing.
        ValueError: `split` is unknown or empty, or the file is not in the official format.
    """
    rows = []
    with open_annotation_json(annotations, lookup_split(_ACTIVITYNET_FILES, split)) as document:
        for video, record in document.items():
            sentences = record["sentences"]
            timestamps = record["timestamps"]
            if len(sentences) != len(timestamps):
                raise ValueError(f"{video} has {len(sentences)} sentences and {len(timestamps)} timestamps")
            for index, (sentence, (start, end)) in enumerate(zip(sentences, timestamps, strict=True)):
                rows.append(_build_row(video, index, sentence, start, end))
    return build_dataset(_drop_invalid_spans(rows), videos, MOMENT_FEATURES, optional_prefix=_ACTIVITYNET_PREFIX)


def load_qvhighlights(annotations: Directory, videos: Directory, split: str = "test") -> Dataset:
    """Load the moments of QVHighlights (Lei et al., 2021), without its saliency scores.

    Args:
        annotations: The directory that contains the official annotation files, at any depth.
        videos: The directory that contains the official clips, such as NUsG9BgSes0_210.0_360.0.mp4, at any depth.
        split: "train", "validation" or "test". The labels of "test" are in highlight_test_with_gt.jsonl.

    Returns:
        A data set with the columns of `MOMENT_FEATURES`. An id is the official `qid`.

    Raises:
        FileNotFoundError: The annotation file is missing.
        ValueError: `split` is unknown or empty, or the file is not in the official format.
    """
    path = find_file(annotations, lookup_split(_QVHIGHLIGHTS_FILES, split))
    columns = ("qid", "vid", "query", "relevant_windows")
    table = read_table(path, columns[:1], columns[1:], is_list_column=is_time_column)
    time_columns = TimeColumns(table.rows.values())

    def parse_row(row: Row) -> Row:
        require_cells(row, columns)
        return {
            "video": convert_cell_to_string(row["vid"]),
            "text": convert_cell_to_string(row["query"]),
            "spans": time_columns.parse_spans(row),
            "id": convert_cell_to_string(row["qid"]),
        }

    return build_dataset(table.parse(parse_row), videos, MOMENT_FEATURES)


def _build_row(video: str, query_index: int, text: str, start: float | str, end: float | str) -> Row:
    return {"video": video, "text": text.strip(), "spans": [(float(start), float(end))], "id": f"{video}_{query_index}"}


def _drop_invalid_spans(rows: list[Row]) -> list[Row]:
    """Return the rows whose spans end after they start, and log the others. The official training sets have a few."""
    valid_rows = []
    invalid_ids = []
    for row in rows:
        if all(start < end for start, end in row["spans"]):
            valid_rows.append(row)
        else:
            invalid_ids.append(row["id"])
    if invalid_ids:
        logger.warning("Omitted %d queries with end <= start. The first: %s.", len(invalid_ids), invalid_ids[0])
    return valid_rows
