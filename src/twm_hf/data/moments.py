"""Queries with the time spans in which they match their video, for training and evaluating moment retrieval."""

import os
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cache, partial
from pathlib import Path
from typing import Any

from datasets import Dataset

from ..media.reader import unwrap_dataset_video
from ..types import Span
from .clips import Clip, Data, get_file_name, standardize_video_column
from .manifest import list_candidate_columns, parse_texts, resolve_video_path, select_text_columns
from .tables import Row, Table, clean_cell, convert_cell_to_string, normalize_column_name, read_table
from .time_columns import TimeColumns, is_time_column, pair_texts_with_ranges

type MomentData = Data | Iterable[Mapping[str, Any]]

_ID_COLUMNS = ("id", "qid", "query_id")


@dataclass(frozen=True)
class MomentQuery:
    """A text and its ground truth in one video.

    Attributes:
        clip: The whole video. All queries on one file share it.
        text: The query.
        spans: The (start, end) seconds of each match, which may end after the video. Empty for an absent query.
        row_name: The location of the query's first row, for error messages.
        id: The value of the column "id", "qid" or "query_id".
        split: The value of the column "split".
    """

    clip: Clip
    text: str
    spans: list[Span]
    row_name: str
    id: str | None = None
    split: str | None = None


def load_moment_queries(
    data: MomentData, *, video_column: str = "video", text_column: str | Sequence[str] | None = None
) -> list[MomentQuery]:
    """Load rows that have a video, a text, and either `spans` or `start` and `end`.

    An empty list of spans marks a query that is absent from its video. Rows with the same video, text, id and split
    are merged, so a table can have one row for each span.

    Args:
        data: A data set, dictionaries, or the path of a manifest. A manifest's video paths are relative to it.
        video_column: The column with paths, bytes or `Video` cells.
        text_column: The name of the text column, or several names in order of priority. By default, `TEXT_COLUMNS`.

    Returns:
        The queries, in the order of their first rows.

    Raises:
        ValueError: There are no rows, or a row has no video, no text or no valid spans. The message names the row.
    """
    candidate_columns = list_candidate_columns(text_column)
    if isinstance(data, str | os.PathLike):
        table, videos = _read_manifest(Path(data), video_column, candidate_columns)
    elif isinstance(data, Dataset):
        table, videos = _read_dataset(data, video_column)
    else:
        table, videos = _read_dictionaries(list(data), video_column)
    if not table.rows:
        raise ValueError(f"{table.source} has no rows.")
    try:
        time_columns = TimeColumns(table.rows.values())
    except ValueError as error:
        raise ValueError(f"{table.source}: {error}") from error
    parse_row = partial(
        _parse_row, text_columns=select_text_columns(table, candidate_columns), time_columns=time_columns
    )

    clips: dict[str, Clip] = {}
    queries = []
    for index, (location, row_fields) in enumerate(zip(table.rows, table.parse(parse_row), strict=True)):
        row_name = f"{table.source}, {location}"
        file = unwrap_dataset_video(videos[index]["video"])
        if not isinstance(file, str | bytes) or not file:
            raise ValueError(f'{row_name}: it has no "{video_column}" path or bytes, got {str(file)[:80]!r}.')
        name = get_file_name(file)
        clip = clips.setdefault(name, Clip(videos, index, name, None, None))
        queries += [MomentQuery(clip=clip, row_name=row_name, **fields) for fields in row_fields]
    return _merge_queries(queries)


def _read_manifest(path: Path, video_column: str, text_columns: list[str]) -> tuple[Table, list[Row]]:
    """Return the table in `path`, and for each row its absolute "video" path."""
    video_column = normalize_column_name(video_column)
    other_columns = (*text_columns, *_ID_COLUMNS, "split")
    table = read_table(path, [video_column], other_columns, is_list_column=is_time_column)
    resolve_video: Callable[[str], str] = cache(partial(resolve_video_path, path.parent))
    names = [row.get(video_column) for row in table.rows.values()]
    return table, [{"video": resolve_video(name) if isinstance(name, str) else None} for name in names]


def _read_dataset(dataset: Dataset, video_column: str) -> tuple[Table, Dataset]:
    """Return the other columns of `dataset` as a table, and its undecoded "video" column."""
    if video_column not in dataset.column_names:
        raise ValueError(f"The data set has no column {video_column!r}, only {', '.join(dataset.column_names)}.")
    videos = standardize_video_column(dataset.select_columns(video_column), video_column)
    # Unlike iteration, `to_list` decodes no image or audio column.
    other_columns = dataset.remove_columns(video_column)
    rows = other_columns.to_list() if other_columns.column_names else [{}] * len(dataset)
    return _build_table(rows), videos


def _read_dictionaries(rows: list[Mapping[str, Any]], video_column: str) -> tuple[Table, list[Row]]:
    """Return the other columns of `rows` as a table, and for each row its "video" cell."""
    videos = []
    other_columns = []
    for index, row in enumerate(rows):
        if not isinstance(row, Mapping):
            raise ValueError(f"The data set, row {index}: expected a dictionary, got {str(row)[:80]!r}.")
        video = row.get(video_column)
        videos.append({"video": os.fspath(video) if isinstance(video, os.PathLike) else video})
        other_columns.append({name: cell for name, cell in row.items() if name != video_column})
    return _build_table(other_columns), videos


def _build_table(rows: list[Row]) -> Table:
    """Return `rows` with column names and cells normalized as `read_table` does. Rows are numbered from 0."""
    located_rows = {}
    for index, row in enumerate(rows):
        cells = {normalize_column_name(name): _convert_to_lists(cell) for name, cell in row.items()}
        located_rows[f"row {index}"] = {name: cell if cell == [] else clean_cell(cell) for name, cell in cells.items()}
    return Table("The data set", located_rows)


def _convert_to_lists(cell: Any) -> Any:
    """Convert the tuples, arrays and tensors in `cell` to lists."""
    if hasattr(cell, "tolist"):
        cell = cell.tolist()
    if isinstance(cell, list | tuple):
        return [_convert_to_lists(entry) for entry in cell]
    return cell


def _parse_row(row: Row, text_columns: list[str], time_columns: TimeColumns) -> list[Row]:
    """Return the text, spans, id and split of each query in `row`."""
    texts = parse_texts(row, text_columns, needs_text=True)
    spans = time_columns.parse_spans(row)
    if len(texts) == 1 or not spans:
        labels = [(text, spans) for text in texts]
    else:
        labels = [(text, [span]) for text, span in pair_texts_with_ranges(texts, spans)]
    row_id = next((convert_cell_to_string(row[name]) for name in _ID_COLUMNS if name in row), None)
    split = convert_cell_to_string(row["split"]) if "split" in row else None
    return [{"text": text, "spans": list(text_spans), "id": row_id, "split": split} for text, text_spans in labels]


def _merge_queries(queries: list[MomentQuery]) -> list[MomentQuery]:
    """Return one query for each distinct video, text, id and split, with the distinct spans of all its rows."""
    merged_queries: dict[object, MomentQuery] = {}
    for query in queries:
        key = (query.clip.name, query.text, query.id, query.split)
        first_query = merged_queries.get(key, query)
        if bool(first_query.spans) != bool(query.spans):
            raise ValueError(
                f"{query.row_name}: {query.text!r} is both present in and absent from {query.clip.name}. "
                f"It conflicts with: {first_query.row_name}."
            )
        merged_queries[key] = replace(first_query, spans=list(dict.fromkeys(first_query.spans + query.spans)))
    return list(merged_queries.values())
