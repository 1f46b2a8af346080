"""Grouping the rows of a data set or manifest into distinct clips with their texts."""

import os
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import xxhash
from datasets import Dataset, Video

from ..media.reader import unwrap_dataset_video
from ..storage.file_discovery import resolve_unicode_path
from .manifest import load_manifest
from .tables import Row, clean_cell
from .time_columns import TimeColumns, is_time_column, pair_texts_with_ranges

type Data = Dataset | str | os.PathLike[str]


@dataclass
class Clip:
    """A video or a time range of a video, with all its texts.

    Attributes:
        dataset: The rows whose "video" column has the file.
        row_index: The index of the clip's first row in `dataset`.
        name: The path of the file, or a digest of its bytes.
        start: The start in seconds, or None for the start of the video.
        end: The end in seconds, or None for the end of the video.
        texts: The texts of all rows of this clip.
    """

    dataset: Dataset | list[Row]
    row_index: int
    name: str
    start: float | None
    end: float | None
    texts: list[str] = field(default_factory=list)

    @property
    def file(self) -> str | bytes:
        """The path, or the bytes if the data set holds them. The bytes are read on each access."""
        return _resolve_file(self.dataset[self.row_index]["video"])


def _resolve_file(cell: Any) -> str | bytes:
    """Return the bytes or the path in `cell`. A missing path is retried in other Unicode normalization forms."""
    file = unwrap_dataset_video(cell) or b""
    if isinstance(file, bytes) or os.path.exists(file):
        return file
    path = resolve_unicode_path(file)
    return str(path) if os.path.exists(path) else file


def get_file_name(cell: Any) -> str:
    """Return the path in the video `cell`, or a digest if it contains bytes."""
    file = _resolve_file(cell)
    return file if isinstance(file, str) else f"<bytes {xxhash.xxh3_64_hexdigest(file)}>"


def load_clips(data: Data, *, video_column: str = "video", text_column: str | None = "text") -> list[Clip]:
    """Group the rows of a data set or manifest by file and time range.

    Args:
        data: A data set, or the path of a manifest.
        video_column: The column with paths or `Video` cells.
        text_column: The column with a text or a list of texts. None if texts are not needed.

    Returns:
        The clips, in the order of their first rows.

    Raises:
        ValueError: A column is missing, or a row has no text or an invalid time range.
    """
    dataset = data if isinstance(data, Dataset) else load_manifest(data, needs_text=text_column is not None)
    columns = [video_column, text_column] if text_column else [video_column]
    for name in columns:
        if name not in dataset.column_names:
            raise ValueError(f"The data set has no column {name!r}, only {', '.join(dataset.column_names)}.")
    time_rows = _read_time_cells(dataset, excluded_columns=columns)
    try:
        time_columns = TimeColumns(time_rows)
    except ValueError as error:
        raise ValueError(f"In the data set, {error}") from error

    dataset = standardize_video_column(dataset.select_columns(columns), video_column)
    clips: dict[tuple[str, float | None, float | None], Clip] = {}
    for index, row in enumerate(dataset):
        name = get_file_name(row["video"])
        texts: Sequence[str | None] = _parse_texts(row[text_column], index) if text_column else [None]
        try:
            pairs = pair_texts_with_ranges(texts, time_columns.parse_ranges(time_rows[index]))
        except ValueError as error:
            raise ValueError(f"Row {index} of the data set: {error}") from error
        for text, (start, end) in pairs:
            clip = clips.setdefault((name, start, end), Clip(dataset, index, name, start, end))
            if text is not None:
                clip.texts.append(text)
    return list(clips.values())


def _read_time_cells(dataset: Dataset, excluded_columns: Sequence[str]) -> list[Row]:
    """Return each row's cells in the time columns. Empty lists are preserved, so that they can be reported."""
    names = [name for name in dataset.column_names if name not in excluded_columns and is_time_column(name)]
    if not names:
        return [{}] * len(dataset)
    rows = dataset.select_columns(names).with_format(None)
    return [{name: cell if cell == [] else clean_cell(cell) for name, cell in row.items()} for row in rows]


def standardize_video_column(dataset: Dataset, video_column: str) -> Dataset:
    """Return `dataset` with `video_column` renamed to "video", and with decoding and formatting disabled."""
    if video_column != "video":
        dataset = dataset.rename_column(video_column, "video")
    if isinstance(dataset.features["video"], Video):
        dataset = dataset.cast_column("video", Video(decode=False))
    return dataset.with_format(None)


def _parse_texts(cell: Any, row_index: int) -> list[str]:
    """Return the text or texts in `cell`. Raise ValueError if there are none, or if one is blank."""
    texts = cell if isinstance(cell, list) else [cell]
    if not texts or not all(isinstance(text, str) and text.strip() for text in texts):
        raise ValueError(f"Row {row_index} of the data set has no text.")
    return texts


def split_validation_clips(clips: list[Clip], fraction: float, seed: int) -> tuple[list[Clip], list[Clip]]:
    """Split `clips` by file, so that no file is in both splits.

    Args:
        clips: The clips to split.
        fraction: The fraction of the files to use for validation.
        seed: The seed that determines those files.

    Returns:
        The training clips and the validation clips.
    """
    names = list(dict.fromkeys(clip.name for clip in clips))
    # Hash the index instead of the path, so that the split stays the same when the data moves.
    shuffled_indices = sorted(range(len(names)), key=lambda index: xxhash.xxh3_64_intdigest(str(index).encode(), seed))
    validation_count = round(fraction * len(names))
    validation_names = {names[index] for index in shuffled_indices[:validation_count]}
    training_clips = [clip for clip in clips if clip.name not in validation_names]
    validation_clips = [clip for clip in clips if clip.name in validation_names]
    return training_clips, validation_clips
