"""The time ranges of table rows, under the column names that video data sets use."""

import math
import re
from collections.abc import Iterable, Sequence
from contextlib import suppress
from functools import lru_cache
from typing import Any, Literal, NamedTuple

from .._utils.timecode import parse_time
from ..types import Span
from .tables import Row, normalize_column_name, parse_structured_cell

type TimeRange = tuple[float | None, float | None]

_START_WORDS = {"start", "begin", "onset"}
_END_WORDS = {"end", "stop", "finish", "offset"}
_RANGE_WORDS = {"span", "window", "segment", "moment", "interval", "range"}
_TIME_WORDS = {"time", "timestamp", "timecode", "ts", "t", "tc"}
_SECOND_WORDS = {"s", "sec", "second"}
_MILLISECOND_WORDS = {"ms", "msec", "millisecond"}
# Words that do not change the meaning of a boundary, as in "clip_start_sec".
_NEUTRAL_WORDS = {"clip", "video", "at", "in"} | _RANGE_WORDS | _TIME_WORDS | _SECOND_WORDS | _MILLISECOND_WORDS
_OTHER_UNIT_WORDS = {"frame", "idx", "index", "min", "minute", "sample", "pct", "percent"}
_RECOGNIZED_WORDS = _START_WORDS | _END_WORDS | _NEUTRAL_WORDS | _OTHER_UNIT_WORDS
_RANGE_SEPARATOR = re.compile(r"\s*(?:-->|[-\u2013\u2014]|\bto\b)\s*")
# `Dataset.to_csv` writes a list of pairs as "[array([1., 2.]) array([5., 6.])]".
_NUMPY_ARRAY = r"array\((\[[^\]]*\])(?:,\s+dtype=\w+)?\)"
_NUMPY_ARRAY_LIST = re.compile(rf"\[(?:{_NUMPY_ARRAY},?\s*)+\]")
_INDEX_COLUMN = re.compile(rf"(?:{'|'.join(_RANGE_WORDS)})_(?:idx|index)")
# A number under these names is a time in the video. A number under "segment" or "inference_time" is not.
_POSITION_COLUMN = re.compile(
    r".*time_?(?:stamp|code).*|(?:times?|ts|t|moment)(?:_m?s(?:ec\w*)?)?|spans?|(?:relevant_)?(?:window|interval)s"
)
# Larger values are Unix times.
_MAX_SECONDS = 1e8


class _Column(NamedTuple):
    """The role and unit that a column's name implies.

    The role "unsupported" is a time whose unit or meaning is not known.
    """

    role: Literal["start", "end", "ranges", "unsupported"]
    seconds_per_unit: float = 1.0


@lru_cache(maxsize=1024)
def _classify_column(name: str) -> _Column | None:
    """Return the role and unit that the words of `name` imply, or None if it is not a time column."""
    name = re.sub(r"(?<=[a-z])(?=time|frame|sec)", "_", normalize_column_name(name))
    tokens = re.findall(r"[^\W_]+", name)
    words = {token if token in _RECOGNIZED_WORDS else token.removesuffix("s") for token in tokens}
    seconds_per_unit = 1e-3 if words & _MILLISECOND_WORDS else 1.0
    specific_words = words - _NEUTRAL_WORDS
    if len(specific_words) == 1 and specific_words <= _START_WORDS | {"from"}:
        return _Column("start", seconds_per_unit)
    if len(specific_words) == 1 and specific_words <= (_END_WORDS - {"offset"}) | {"to"}:
        return _Column("end", seconds_per_unit)
    if words & (_START_WORDS | _END_WORDS):
        return _Column("unsupported")
    if words & (_RANGE_WORDS | _TIME_WORDS):
        return _Column("unsupported") if words & _OTHER_UNIT_WORDS else _Column("ranges", seconds_per_unit)
    return None


def is_time_column(name: str) -> bool:
    """Return whether the column `name` can affect the result of `TimeColumns`."""
    return _classify_column(name) is not None or normalize_column_name(name) == "duration"


class TimeColumns:
    """Finds the columns of a table that hold times in the video, and parses them.

    Args:
        rows: All rows of the table. An empty cell is None.

    Attributes:
        range_columns: The columns whose cells hold one or more [start, end] pairs.

    Raises:
        ValueError: The only times are in a column whose unit or meaning is not known.
    """

    def __init__(self, rows: Iterable[Row]) -> None:
        cells: dict[str, list[Any]] = {}
        for row in rows:
            for name, cell in row.items():
                if cell is not None and is_time_column(name):
                    cells.setdefault(name, []).append(cell)
        self._columns: dict[str, _Column] = {}
        unsupported = []
        for name, values in cells.items():
            column = _classify_column(name) or _Column("unsupported")
            if column.role in ("start", "end"):
                # Other names, such as "from", also occur with dates and texts.
                if normalize_column_name(name) == column.role or any(map(_contains_time, values)):
                    self._columns[name] = column
            elif column.role == "ranges" and any(map(_contains_range, values)):
                self._columns[name] = column
            elif any(map(_contains_time, values)):
                unsupported.append(name)
        self.range_columns = [name for name, column in self._columns.items() if column.role == "ranges"]
        self._check_unsupported(unsupported)

    def parse_ranges(self, row: Row) -> list[TimeRange]:
        """Return the time ranges of a row, in seconds.

        Args:
            row: One of the table's rows.

        Returns:
            At least one (start, end). None stands for the start or the end of the video.

        Raises:
            ValueError: A cell is no time, a range is empty, or two columns disagree.
        """
        ranges = self._parse_optional_ranges(row)
        if ranges == []:
            name = next(name for name in self.range_columns if row.get(name) is not None)
            raise ValueError(f'its "{name}" is an empty list. Give a range, or remove the row.')
        return ranges or [(None, None)]

    def parse_spans(self, row: Row) -> list[Span]:
        """Return the labelled spans of a row, in seconds. Unlike a range, a span has no default.

        Args:
            row: One of the table's rows.

        Returns:
            The (start, end) of each span. It is empty only if the row has an empty list.

        Raises:
            ValueError: The row has no times or only one boundary, or `parse_ranges` would reject its times.
        """
        ranges = self._parse_optional_ranges(row)
        if ranges is None:
            raise ValueError('it has no "spans", and no "start" and "end". Write [] for a query that is absent.')
        spans = []
        for start, end in ranges:
            if start is None or end is None:
                raise ValueError(f'it needs both "start" and "end", got start={start} and end={end}.')
            spans.append((start, end))
        return spans

    def _parse_optional_ranges(self, row: Row) -> list[TimeRange] | None:
        """Return the ranges on which the time columns of `row` agree, or None if those columns are all empty."""
        start = self._parse_boundary(row, "start")
        end = self._parse_boundary(row, "end")
        values_by_column: dict[str, list[TimeRange]] = {}
        if start is not None or end is not None:
            values_by_column["start and end"] = [(start, end)]
        for name in self.range_columns:
            if row.get(name) is not None:
                values_by_column[name] = self._parse_range_cell(name, row[name])
        ranges = _get_common_value(values_by_column)
        for start, end in ranges or ():
            if end is not None and end <= (start or 0):
                raise ValueError(f"its end, {end:g} s, is not after its start, {start or 0:g} s.")
        return ranges

    def _parse_boundary(self, row: Row, role: str) -> float | None:
        """Return the time on which the columns with `role`, "start" or "end", agree. None if they are empty."""
        values_by_column = {}
        for name, column in self._columns.items():
            if column.role == role and row.get(name) is not None:
                values_by_column[name] = _parse_seconds(row[name], column.seconds_per_unit)
        return _get_common_value(values_by_column)

    def _parse_range_cell(self, name: str, cell: Any) -> list[TimeRange]:
        unit = self._columns[name].seconds_per_unit
        try:
            pairs = _split_pairs(cell)
            return [(_parse_seconds(start, unit), _parse_seconds(end, unit)) for start, end in pairs]
        except ValueError as error:
            raise ValueError(f'in "{name}", {error}') from error

    def _check_unsupported(self, names: list[str]) -> None:
        """Raise ValueError if one of the unsupported columns `names` has positions that would be ignored.

        With a complete range, other times are redundant, as "start_frame" is with "start" and "end".
        """
        roles = {column.role for column in self._columns.values()}
        if "ranges" in roles or "end" in roles:
            return
        for name in names:
            column = _classify_column(name)
            if column is None:
                is_position = "start" in roles  # A duration alone is that of the whole video.
            elif column.role == "ranges":
                is_position = _POSITION_COLUMN.fullmatch(normalize_column_name(name)) is not None
            else:
                is_position = not _INDEX_COLUMN.fullmatch(normalize_column_name(name))
            if is_position:
                raise ValueError(
                    f'the column "{name}" holds times that cannot be read as ranges in seconds. '
                    'Give the columns "start" and "end", or remove it to use whole videos.'
                )


def _get_common_value[T](values_by_column: dict[str, T]) -> T | None:
    """Return the value on which all columns agree, or None if there are none."""
    names = list(values_by_column)
    for name in names[1:]:
        if values_by_column[name] != values_by_column[names[0]]:
            raise ValueError(f'"{names[0]}" and "{name}" give different times. Keep one.')
    return values_by_column[names[0]] if names else None


def _split_pairs(cell: Any) -> list[tuple[Any, Any]]:
    """Split [a, b], "a-b", {"start": a, "end": b}, or a list of these, into pairs of unparsed times."""
    value = parse_structured_cell(cell)
    if isinstance(value, str) and _NUMPY_ARRAY_LIST.fullmatch(value):
        value = re.findall(_NUMPY_ARRAY, value)
    if isinstance(value, str):
        return [pair for part in re.split(r"[;|]|(?<=\))\s*,", value) for pair in _split_text_pairs(part)]
    if isinstance(value, dict):
        columns = {key: _classify_column(str(key)) for key in value}
        boundaries = {column: value[key] for key, column in columns.items()}
        if _Column("start") in boundaries and _Column("end") in boundaries:
            start = boundaries[_Column("start")]
            end = boundaries[_Column("end")]
            return list(zip(start, end, strict=True)) if isinstance(start, list) else [(start, end)]
    if isinstance(value, list | tuple):
        if len(value) == 2 and all(map(_is_time, value)):
            return [(value[0], value[1])]
        return [pair for entry in value for pair in _split_pairs(entry)]
    raise ValueError(f"{str(cell)[:80]!r} is not a range. Write [start, end], or a list of such pairs.")


def _split_text_pairs(text: str) -> list[tuple[Any, Any]]:
    """Split a string such as "1-2", "(1, 2)" or "1-2, 5-6" into pairs of unparsed times."""
    text = text.strip(" ()[]")
    times = _RANGE_SEPARATOR.split(text)
    if len(times) == 1:
        times = re.split(r",?\s+", text)
    if len(times) > 2 and "," in text:
        return [pair for part in text.split(",") for pair in _split_text_pairs(part)]
    if len(times) != 2:
        raise ValueError(f"{text[:80]!r} is not a range. Write [start, end], or a list of such pairs.")
    return [(times[0], times[1])]


def _contains_range(cell: Any) -> bool:
    """Return whether `cell` consists of pairs of valid times."""
    with suppress(ValueError):
        return all(_is_time(time) for pair in _split_pairs(cell) for time in pair)
    return False


def _contains_time(cell: Any) -> bool:
    """Return whether `cell` contains a time in a video, even a malformed one. Dates and Unix times do not count."""
    value = parse_structured_cell(cell)
    if isinstance(value, dict):
        value = list(value.values())
    if isinstance(value, list | tuple):
        return any(map(_contains_time, value))
    if _is_time(value):
        return _parse_seconds(value) < _MAX_SECONDS
    # A malformed time such as "12 s" must cause an error, and a date must not.
    return re.match(r"(?!\d{4}-\d\d-|\d+[/.]\d+[/.]\d)[-(\[\s]*\d", str(value)) is not None


def _is_time(value: Any) -> bool:
    with suppress(ValueError):
        _parse_seconds(value)
        return True
    return False


def _parse_seconds(value: Any, seconds_per_unit: float = 1.0) -> float:
    """Convert a number in the column's unit, or a timecode, to seconds. A comma is a decimal separator."""
    if isinstance(value, int | float) and not isinstance(value, bool) and 0 <= value < math.inf:
        return round(value * seconds_per_unit, 9) if seconds_per_unit != 1 else float(value)
    text = str(value)
    if re.fullmatch(r"[1-9]\d{0,2},\d{3}", text):
        raise ValueError(
            f"the comma in {value!r} may mark thousands or decimals. Write it with a point or with neither."
        )
    seconds = parse_time(text if "." in text else text.replace(",", "."))
    return seconds if ":" in text else _parse_seconds(seconds, seconds_per_unit)


def pair_texts_with_ranges[Text, Range](texts: Sequence[Text], ranges: Sequence[Range]) -> list[tuple[Text, Range]]:
    """Pair the texts of a row with its time ranges.

    Args:
        texts: The row's texts.
        ranges: The row's ranges.

    Returns:
        Every combination if there is one text or one range, and otherwise the pairs with equal indices.

    Raises:
        ValueError: There are several of each, and their counts differ.
    """
    if len(texts) == 1 or len(ranges) == 1:
        return [(text, time_range) for text in texts for time_range in ranges]
    if len(texts) != len(ranges):
        raise ValueError(f"it has {len(texts)} texts and {len(ranges)} time ranges. Give one range for each text.")
    return list(zip(texts, ranges, strict=True))
