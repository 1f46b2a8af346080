"""Manifests: tables of videos with their texts, as CSV, JSON or JSON Lines."""

import os
import re
from collections.abc import Callable, Sequence
from functools import cache, partial
from itertools import chain
from pathlib import Path
from string import ascii_uppercase
from typing import Any

from datasets import Dataset, Features, List, Value

from ..storage.file_discovery import resolve_unicode_path
from .tables import Row, Table, convert_cell_to_string, normalize_column_name, parse_structured_cell, read_table
from .time_columns import TimeColumns, is_time_column, pair_texts_with_ranges

FEATURES = Features(
    {
        "video": Value("string"),
        "text": Value("string"),
        "start": Value("float64"),
        "end": Value("float64"),
        "id": Value("string"),
        "answer": Value("string"),
        "choices": List(Value("string")),
        "type": Value("string"),
        "split": Value("string"),
    }
)
TEXT_COLUMNS = ("text", "caption", "captions", "query", "question")


def load_manifest(
    path: str | os.PathLike[str], *, needs_text: bool = True, text_column: str | Sequence[str] | None = None
) -> Dataset:
    """Load a manifest.

    Args:
        path: A CSV, TSV, JSON or JSON Lines file. Video paths are relative to its directory.
        needs_text: Whether every row must have a text.
        text_column: The name of the text column, or several names in order of priority. By default, `TEXT_COLUMNS`.

    Returns:
        A data set with the columns of `FEATURES`. A list of texts or of time ranges results in a row for each entry.

    Raises:
        ValueError: The file is empty or invalid. The message names the row.
    """
    path = Path(path)
    candidate_columns = list_candidate_columns(text_column)
    table = read_table(path, ["video"], (*FEATURES, *candidate_columns), is_list_column=is_time_column)
    try:
        time_columns = TimeColumns(table.rows.values())
    except ValueError as error:
        raise ValueError(f"{path}: {error}") from error
    parse_row = partial(
        _parse_row,
        resolve_video=cache(partial(resolve_video_path, path.parent)),
        needs_text=needs_text,
        text_columns=select_text_columns(table, candidate_columns),
        id_column=_select_id_column(table),
        time_columns=time_columns,
    )
    examples = list(chain.from_iterable(table.parse(parse_row)))
    if not examples:
        raise ValueError(f"{path} lists no videos.")
    _restore_integer_ids(examples)
    return Dataset.from_list(examples, FEATURES)


def list_candidate_columns(text_column: str | Sequence[str] | None) -> list[str]:
    """Return the distinct normalized names in `text_column`, or `TEXT_COLUMNS` if it is None."""
    names = text_column or TEXT_COLUMNS
    if isinstance(names, str):
        names = [names]
    return list(dict.fromkeys(map(normalize_column_name, names)))


def select_text_columns(table: Table, candidate_columns: list[str]) -> list[str]:
    """Return the columns from which a row's text is read, in order of priority."""
    text_columns = [name for name in candidate_columns if name in table.columns] or candidate_columns
    # Columns that occur in the same row have different meanings, so neither is a fallback for the other.
    if any(len(row.keys() & text_columns) > 1 for row in table.rows.values()):
        return text_columns[:1]
    return text_columns


def _select_id_column(table: Table) -> str:
    """Return "question_id" if it is unique and there is no "id" column. Some data sets restart it for each video."""
    is_unique = len({str(row.get("question_id")) for row in table.rows.values()}) == len(table.rows)
    return "question_id" if is_unique and "id" not in table.columns else "id"


def _restore_integer_ids(examples: list[Row]) -> None:
    """Remove ".0" from the ids, in place, if all have it. pandas writes integers so in a column with empty cells."""
    examples_with_id = [example for example in examples if example["id"]]
    if all(re.fullmatch(r"\d+\.0", example["id"]) for example in examples_with_id):
        for example in examples_with_id:
            example["id"] = example["id"].removesuffix(".0")


def resolve_video_path(directory: Path, name: str) -> str:
    """Return the absolute path of `name`, which is relative to `directory` and may have Windows separators."""
    video = resolve_unicode_path(directory / os.path.expanduser(name))
    if not os.path.exists(video):
        video = resolve_unicode_path(directory / name.replace("\\", "/"))
    return os.path.abspath(video)


def _parse_row(
    row: Row,
    resolve_video: Callable[[str], str],
    needs_text: bool,
    text_columns: list[str],
    id_column: str,
    time_columns: TimeColumns,
) -> list[Row]:
    """Return an example with the keys of `FEATURES` for each pair of text and time range in `row`."""
    if not isinstance(row.get("video"), str):
        raise ValueError('it has no "video" path.')
    texts = parse_texts(row, text_columns, needs_text)
    range_columns = [name for name in time_columns.range_columns if name in row]
    if range_columns and "answer" in row:
        raise ValueError(
            f'its "{range_columns[0]}" may be the range to search or the location of the answer. '
            'Give "start" and "end" to restrict the search, or remove the column to search the whole video.'
        )
    pairs = pair_texts_with_ranges(texts, time_columns.parse_ranges(row))
    common_fields = {
        "video": resolve_video(row["video"]),
        "id": convert_cell_to_string(row[id_column]) if id_column in row else None,
        "answer": _parse_answer(row.get("answer")),
        "choices": _parse_choices(row.get("choices")),
        "type": "/".join(_parse_string_list(row.get("type"))) or None,
        "split": convert_cell_to_string(row["split"]) if "split" in row else None,
    }
    return [common_fields | {"text": text, "start": start, "end": end} for text, (start, end) in pairs]


def parse_texts(row: Row, text_columns: list[str], needs_text: bool) -> list[str | None]:
    """Return the stripped texts of `row`, or [None] if it has none and `needs_text` is false."""
    cell = next((row[name] for name in text_columns if name in row), None)
    if cell is None and not needs_text:
        return [None]
    texts = [cell]
    value = parse_structured_cell(cell)
    # A string such as "[1, 2]" is a single text. Only a serialized list of strings is several.
    if isinstance(value, list) and value and all(isinstance(entry, str) for entry in value):
        texts = value
    stripped_texts = [text.strip() if isinstance(text, str) else None for text in texts]
    if not all(stripped_texts):
        raise ValueError(f'it has no "{text_columns[0]}".')
    return stripped_texts


def _parse_string_list(cell: Any) -> list[str]:
    """Return the entries of a list cell as strings. A scalar is one entry, and None is no entry."""
    value = parse_structured_cell(cell)
    if value is None:
        return []
    entries = value if isinstance(value, list) else [value]
    return [convert_cell_to_string(entry) for entry in entries]


def _parse_answer(cell: Any) -> str | None:
    """Return the answer as a string. Only a one-entry list is unwrapped, since "[1, 2]" may be the answer itself."""
    if cell is None:
        return None
    value = parse_structured_cell(cell)
    is_single_entry = isinstance(value, list) and len(value) == 1
    return convert_cell_to_string(value if is_single_entry else cell)


def _parse_choices(cell: Any) -> list[str] | None:
    """Return the choices from a list, a mapping with the keys A, B, C, or a string with "|" separators."""
    value = parse_structured_cell(cell)
    if isinstance(value, dict):
        letters = sorted(str(key).upper() for key in value)
        if letters == list(ascii_uppercase[: len(value)]):
            value = [value[letter] for letter in sorted(value, key=str.upper)]
    elif isinstance(value, str):
        value = value.split("|")
    return _parse_string_list(value) or None
