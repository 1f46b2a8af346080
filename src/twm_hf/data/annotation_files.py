"""Finding and reading the annotation files and the videos of an official data set."""

import json
import os
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from datasets import Dataset, Features

from ..storage.file_discovery import list_video_files, normalize_unicode
from .manifest import FEATURES
from .tables import read_table, require_cells

Directory = str | os.PathLike[str]


def lookup_split[T](splits: Mapping[str, T], split: str) -> T:
    """Return `splits[split]`. Raise ValueError if `split` is unknown."""
    if split not in splits:
        raise ValueError(f"Unknown split {split!r}. Choose from: {', '.join(splits)}.")
    return splits[split]


@contextmanager
def open_annotation_json(directory: Directory, *patterns: str) -> Iterator[Any]:
    """Yield the parsed content of the first file that matches `patterns`. Errors in the block name that file."""
    path = find_file(directory, *patterns)
    try:
        yield json.loads(path.read_bytes())
    except (KeyError, TypeError, AttributeError, ValueError) as error:
        cause = f"it has no {error}" if isinstance(error, KeyError) else error
        raise ValueError(f"{path} is not in the official format: {cause}") from error


def read_annotation_table(directory: Directory, name: str, *columns: str) -> list[tuple[str, ...]]:
    """Return the cells of `columns` for each row of the CSV file `name`."""

    def select_cells(row: dict[str, Any]) -> tuple[str, ...]:
        require_cells(row, columns)
        return tuple(row[column] for column in columns)

    table = read_table(find_file(directory, name), columns[:1], columns[1:])
    return table.parse(select_cells)


def find_file(directory: Directory, *patterns: str) -> Path:
    """Return the first file under `directory` that matches one of `patterns`, which are in order of priority."""
    for pattern in patterns:
        if paths := sorted(Path(directory).expanduser().rglob(pattern, case_sensitive=False)):
            return paths[0]
    raise FileNotFoundError(f"There is no {patterns[-1]} in {directory}.")


def build_dataset(
    rows: Iterable[dict[str, Any]], videos: Directory, features: Features = FEATURES, optional_prefix: str = ""
) -> Dataset:
    """Build a data set from `rows`, with each video id replaced by its path. Rows of missing videos are retained.

    Args:
        rows: The rows, whose "video" is an id: the stem of a file name.
        videos: The directory that contains the videos, at any depth.
        features: The columns of the data set.
        optional_prefix: A prefix of the ids that file names may lack.

    Raises:
        ValueError: `rows` is empty.
    """
    directory = Path(os.path.abspath(Path(videos).expanduser()))
    files = {file.stem: str(file) for file in list_video_files(directory)}
    normalized_files = {normalize_unicode(stem): file for stem, file in files.items()}

    def find_video(video_id: str) -> str:
        file = files.get(video_id) or normalized_files.get(normalize_unicode(str(video_id)))
        file = file or files.get(str(video_id).removeprefix(optional_prefix))
        return file or os.path.join(directory, f"{video_id}.mp4")

    resolved_rows = [row | {"video": find_video(row["video"])} for row in rows]
    if not resolved_rows:
        raise ValueError("The annotation files list nothing for this split.")
    return Dataset.from_dict({name: [row.get(name) for row in resolved_rows] for name in features}, features)
