"""Reading rows and cell values from CSV, JSON and JSON Lines files, in the layouts that common tools write."""

import ast
import csv
import io
import json
import math
import re
from collections import Counter
from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property, lru_cache
from pathlib import Path
from typing import Any

Row = dict[str, Any]
# Each row with its location in the file, such as "row 3".
LocatedRows = Iterator[tuple[str, Any]]

_CSV_SUFFIXES = (".csv", ".tsv", ".txt")
_JSON_SUFFIXES = (".json", ".jsonl")
_CSV_SEPARATORS = ",;\t|"
_MAX_HEADER_LINE = 20
# Keys under which a JSON object stores its rows. "annotations" is excluded: COCO and VQA use it for ground truth.
_WRAPPER_KEYS = ("results", "predictions", "preds", "outputs", "data", "rows", "records", "items", "samples")
_QUOTED_STRING = r"""'(?:[^'\\]|\\.)*'|"(?:[^"\\]|\\.)*\""""
_NUMPY_LIST = re.compile(rf"\[(?:(?:{_QUOTED_STRING}|\d+)(?:\s+|(?=\])))+\]")


@dataclass(frozen=True)
class Table:
    """The rows of a file.

    Attributes:
        source: The file, or a description of data that is in memory.
        rows: The rows by location, such as "row 3". Column names are normalized, and empty cells are None.
    """

    source: Path | str
    rows: dict[str, Row]

    @cached_property
    def columns(self) -> list[str]:
        """Every column that any row has, even if it is empty throughout."""
        return list(dict.fromkeys(name for row in self.rows.values() for name in row))

    def parse[T](self, parse_row: Callable[[Row], T]) -> list[T]:
        """Return `parse_row` of each row, without its empty cells. A ValueError gets the source and the location."""
        results = []
        for location, row in self.rows.items():
            try:
                results.append(parse_row({name: value for name, value in row.items() if value is not None}))
            except ValueError as error:
                raise ValueError(f"{self.source}, {location}: {error}") from error
        return results


@lru_cache(maxsize=1024)
def normalize_column_name(text: str) -> str:
    """Convert `text` to snake case: "Question ID", "question-id" and "questionId" become "question_id"."""
    return re.sub(r"[\s_-]+|(?<=[a-z])(?=[A-Z])", "_", text.strip()).lower()


def read_table(
    path: Path,
    keys: Sequence[str],
    columns: Sequence[str],
    *,
    mapped: str | None = None,
    is_list_column: Callable[[str], bool] = lambda _: False,
) -> Table:
    """Read the non-empty rows of a CSV, TSV, JSON or JSON Lines file.

    Args:
        path: The file.
        keys: The key columns. The header is the first line that contains one of them.
        columns: The other columns that the caller reads. These and `keys` must not be duplicated.
        mapped: Allows a JSON object that maps values of the first of `keys` to rows, or to values of this column.
        is_list_column: Selects further columns that must not be duplicated, and in which an empty list is a value.

    Returns:
        The table.

    Raises:
        ValueError: The suffix, the encoding or the syntax is invalid. The message names the location.
    """
    suffix = path.suffix.lower()
    if suffix not in _CSV_SUFFIXES + _JSON_SUFFIXES:
        raise ValueError(f"{path}: the name must end in one of {', '.join(_CSV_SUFFIXES + _JSON_SUFFIXES)}.")
    content = read_utf8(path)
    rows = {}
    try:
        if suffix in _CSV_SUFFIXES:
            raw_rows = _parse_csv(content, keys, columns, is_list_column)
        else:
            raw_rows = _parse_json(content, keys, columns, mapped)
        for location, raw_row in raw_rows:
            if not isinstance(raw_row, dict):
                raise ValueError(f'{location}: it is not an object with a "{keys[0]}" key.')
            names = list(map(normalize_column_name, raw_row))
            list_columns = list(filter(is_list_column, names))
            _check_unique_columns(location, names, [*keys, *columns, *list_columns])
            cells = zip(names, raw_row.values(), strict=True)
            row = {name: cell if cell == [] and name in list_columns else clean_cell(cell) for name, cell in cells}
            if any(value is not None for value in row.values()):
                rows[location] = row
    except (ValueError, csv.Error) as error:
        raise ValueError(f"{path}, {error}") from error
    return Table(path, rows)


def read_utf8(path: Path) -> str:
    """Return the text of `path`, without a byte order mark and with its line endings unchanged."""
    try:
        return path.read_bytes().decode("utf-8-sig")
    except UnicodeDecodeError as error:
        line = error.object.count(b"\n", 0, error.start) + 1
        raise ValueError(f'{path}, line {line}: the text is not UTF-8. Save the file as "CSV UTF-8".') from error


def clean_cell(value: Any) -> Any:
    """Return `value` without surrounding whitespace, or None if it is an empty string, an empty list or NaN."""
    value = value.strip() if isinstance(value, str) else value
    return None if value in ("", []) or (isinstance(value, float) and math.isnan(value)) else value


def require_cells(row: Row, columns: Sequence[str]) -> None:
    """Raise ValueError unless `row`, as `Table.parse` provides it, has a value in each of `columns`."""
    for column in columns:
        if column not in row:
            raise ValueError(f'it has no "{column}".')


def _check_unique_columns(location: str, names: list[str], unique_columns: Sequence[str]) -> None:
    """Raise ValueError if one of `unique_columns` occurs more than once in `names`."""
    if len(set(names)) == len(names):
        return
    for name in unique_columns:
        if names.count(name) > 1:
            raise ValueError(f'{location}: there are two "{name}" columns.')


def _parse_csv(
    content: str, keys: Sequence[str], columns: Sequence[str], is_list_column: Callable[[str], bool]
) -> LocatedRows:
    """Detect the header, which may follow title rows, and its separator. Return the rows below the header."""
    lines = io.StringIO(content, newline="").readlines()
    for line_number, line in enumerate(lines[:_MAX_HEADER_LINE], 1):
        for separator in _CSV_SEPARATORS:
            cells = next(csv.reader([line], delimiter=separator, skipinitialspace=True), [])
            header = list(map(normalize_column_name, cells))
            if not set(keys) & set(header):
                continue
            unique_columns = [*keys, *columns, *filter(is_list_column, header)]
            while not header[-1]:
                header.pop()
            _check_unique_columns(f"row {line_number}", header, unique_columns)
            return _iterate_csv_rows(lines[line_number:], header, separator, header_row_number=line_number)
    raise ValueError(f'row 1: there is no header with a "{keys[0]}" column.')


def _iterate_csv_rows(lines: list[str], header: list[str], separator: str, header_row_number: int) -> LocatedRows:
    """Yield the rows in `lines`, except for blank lines and repetitions of `header`."""
    reader = csv.reader(lines, delimiter=separator, skipinitialspace=True, strict=True)
    row_number = header_row_number
    try:
        for row_number, cells in enumerate(reader, header_row_number + 1):
            if any(cell.strip() for cell in cells[len(header) :]):
                raise ValueError(
                    f"row {row_number}: it has more cells than the header. Quote a text that holds {separator!r}."
                )
            is_header = all(normalize_column_name(cell) == name for cell, name in zip(cells, header, strict=False))
            if not is_header:
                yield f"row {row_number}", dict.fromkeys(header) | dict(zip(header, cells, strict=False))
    except csv.Error as error:
        raise ValueError(f"row {row_number + 1}: its quotation marks do not pair up ({error}).") from error


def _parse_json(content: str, keys: Sequence[str], columns: Sequence[str], mapped: str | None) -> LocatedRows:
    """Return the rows of a JSON document or of JSON Lines."""
    try:
        document = json.loads(content, object_pairs_hook=_build_json_object)
    except json.JSONDecodeError as error:
        if error.msg != "Extra data":
            raise ValueError(f"line {error.lineno}: it is not JSON ({error.msg}).") from error
        # The suffix does not determine the format: `Dataset.to_json` writes JSON Lines with any suffix.
        return _iterate_json_lines(content)
    records = _extract_records(document, keys, columns, mapped)
    return ((f"item {number}", record) for number, record in enumerate(records, 1))


def _extract_records(document: Any, keys: Sequence[str], columns: Sequence[str], mapped: str | None) -> list[Any]:
    """Return the rows of a JSON document: a list, a wrapped list, a pandas layout, a mapping or a single row."""
    if not isinstance(document, dict):
        return document if isinstance(document, list) else [document]
    containers = {
        normalize_column_name(key): value for key, value in document.items() if isinstance(value, list | dict)
    }
    if isinstance(containers.get("columns"), list) and isinstance(containers.get("data"), list):
        return _convert_split_layout(containers["columns"], containers["data"])
    if containers.keys() & keys:
        return _convert_column_layout(containers)

    has_wrapped_rows = any(isinstance(row, dict) for name in _WRAPPER_KEYS for row in containers.get(name, ()))
    if _has_any_column(document, keys) and not has_wrapped_rows:
        return [document]
    wrapper_keys = [name for name in containers if name in _WRAPPER_KEYS or name == mapped]
    if len(wrapper_keys) > 1:
        raise ValueError(f"both {wrapper_keys[0]!r} and {wrapper_keys[1]!r} may hold its rows. Keep one.")
    if wrapper_keys:
        return _extract_records(containers[wrapper_keys[0]], keys, columns, mapped)
    if not mapped:
        return [document]
    return [{keys[0]: key} | _convert_mapping_value(value, columns, mapped) for key, value in document.items()]


def _convert_split_layout(names: Collection[Any], rows: Collection[Any]) -> list[Row]:
    """Convert the "columns" and "data" of pandas' `orient="split"` to rows."""
    if not all(isinstance(row, list) and len(row) == len(names) for row in rows):
        raise ValueError('its "data" do not fit its "columns".')
    return [dict(zip(map(str, names), row, strict=True)) for row in rows]


def _convert_column_layout(columns: dict[str, Any]) -> list[Row]:
    """Convert `columns`, each a list of cells or a mapping from row index to cell, to rows."""
    if len({len(column) for column in columns.values()}) > 1:
        raise ValueError(f"its columns ({', '.join(columns)}) differ in length.")
    cells = {name: dict(enumerate(column)) if isinstance(column, list) else column for name, column in columns.items()}
    row_indices = next(iter(cells.values()))
    return [{name: column.get(index) for name, column in cells.items()} for index in row_indices]


def _convert_mapping_value(value: Any, columns: Sequence[str], mapped: str) -> Row:
    """Return `value` as a row if it has one of `columns`. Anything else, such as scores, is a cell of `mapped`."""
    row = value[0] if isinstance(value, list) and len(value) == 1 else value
    return row if isinstance(row, dict) and _has_any_column(row, columns) else {mapped: value}


def _has_any_column(row: Row, columns: Sequence[str]) -> bool:
    return any(normalize_column_name(name) in columns for name in row)


def _iterate_json_lines(content: str) -> LocatedRows:
    for number, line in enumerate(io.StringIO(content, newline=None), 1):
        try:
            if line.strip():
                yield f"line {number}", json.loads(line, object_pairs_hook=_build_json_object)
        except json.JSONDecodeError as error:
            raise ValueError(f"line {number}: it is not JSON ({error.msg}).") from error
        except ValueError as error:
            raise ValueError(f"line {number}: {error}") from error


def _build_json_object(pairs: list[tuple[str, Any]]) -> Row:
    """Return `pairs` as a dictionary. Raise ValueError for a duplicate key, which `json` would overwrite."""
    row = dict(pairs)
    if len(row) < len(pairs):
        duplicate_key, _ = Counter(key for key, _ in pairs).most_common(1)[0]
        raise ValueError(f"an object has the key {duplicate_key!r} twice.")
    return row


def parse_structured_cell(cell: Any) -> Any:
    """Parse a string that is a list or mapping in JSON, Python or NumPy syntax. Return any other `cell` unchanged."""
    if not isinstance(cell, str) or cell[:1] + cell[-1:] not in ("[]", "{}"):
        return cell
    with suppress(ValueError):
        return json.loads(cell)
    # NumPy writes no commas, and Python would read ['a' 'b'] as ['ab'].
    source = cell
    if _NUMPY_LIST.fullmatch(cell):
        entries = re.findall(rf"{_QUOTED_STRING}|\d+", cell)
        source = f"[{','.join(entries)}]"
    with suppress(ValueError, SyntaxError, TypeError):
        value = ast.literal_eval(source)
        if isinstance(value, list | dict):
            return value
    return cell


def convert_cell_to_string(value: Any) -> str:
    """Convert a scalar or a one-entry list to a stripped string. An integral float such as 7.0 becomes "7".

    Raises:
        ValueError: `value` is a mapping or any other list.
    """
    if isinstance(value, list) and len(value) == 1:
        return convert_cell_to_string(value[0])
    if isinstance(value, list | dict):
        raise ValueError(f"{str(value)[:80]} is not a single value.")
    if isinstance(value, float) and value.is_integer():
        return str(int(value))
    return str(value).strip()
