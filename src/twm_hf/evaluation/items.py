"""The items of an evaluation (questions, clips to caption, or queries) and their ground truth."""

import re
import unicodedata
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from string import ascii_uppercase
from typing import Any

from ..data.manifest import TEXT_COLUMNS, load_manifest
from ..data.moments import MomentData, load_moment_queries
from ..metrics.accuracy import parse_choice
from ..types import Span
from .experiment import DATASET_LOADERS, EvaluationDataConfig

# The result of one item under one arm: a "prediction" with its costs, or under "missing" why its video is unreadable.
Outcome = dict[str, Any]

type _Row = dict[str, Any]

# If a manifest has several columns of texts, each task prefers these.
_PREFERRED_TEXT_COLUMNS = {
    "questions": ("question",),
    "captioning": ("caption", "captions"),
    "retrieval": ("query",),
    "moments": ("query",),
}


@dataclass(frozen=True)
class Item:
    """The inputs of one prediction. The ground truth is in `Case`, so that it cannot leak into a selection.

    Attributes:
        id: Unique within the split.
        video: The path of the video.
        text: The question or the query. None for captioning.
        choices: The options of a multiple-choice question.
        start: The start of the clip in seconds, or None for the start of the video.
        end: The end of the clip in seconds, or None for the end of the video.
    """

    id: str
    video: str
    text: str | None = None
    choices: list[str] | None = None
    start: float | None = None
    end: float | None = None


@dataclass(frozen=True)
class Case:
    """An item with its ground truth.

    Attributes:
        item: The inputs.
        references: The reference captions, or the single correct answer. Empty for retrieval and moments.
        question_type: The category by which accuracy is broken down.
        has_unused_range: Whether the row has a time range that retrieval ignores.
        spans: For moments, the (start, end) seconds of each match. Empty for an absent query.
    """

    item: Item
    references: list[str] = field(default_factory=list)
    question_type: str | None = None
    has_unused_range: bool = False
    spans: list[Span] = field(default_factory=list)


def load_cases(task: str, data_config: EvaluationDataConfig, split: str | None) -> list[Case]:
    """Load the cases of one split.

    Args:
        task: One of `TASK_NAMES`.
        data_config: The manifest or the official data set.
        split: The name of the split. None means an official test set, or a whole manifest.

    Returns:
        At most `data_config.limit` cases: one for each question, query or distinct clip to caption.

    Raises:
        ValueError: The split is empty, ids collide, or a question has no valid answer.
    """
    rows = _load_rows(task, data_config, split)
    row_groups = _group_rows_by_clip(rows) if task == "captioning" else [[row] for row in rows]
    item_ids = _assign_item_ids([group[0] for group in row_groups])
    cases = [_build_case(task, item_id, group) for item_id, group in zip(item_ids, row_groups, strict=True)]
    duplicate_ids = [item_id for item_id, count in Counter(item_ids).items() if count > 1]
    if duplicate_ids:
        raise ValueError(f'The id {duplicate_ids[0]!r} is duplicated. Give each row a unique "id".')
    return cases[: data_config.limit]


def _load_rows(task: str, data_config: EvaluationDataConfig, split: str | None) -> list[_Row]:
    rows: list[_Row]
    if data_config.name:
        load_dataset = DATASET_LOADERS[data_config.name]
        dataset = load_dataset(str(data_config.annotations), str(data_config.videos), split or "test")
        rows = _load_moment_rows(dataset) if task == "moments" else dataset.to_list()
        return rows
    text_column = data_config.text_column or (*_PREFERRED_TEXT_COLUMNS[task], *TEXT_COLUMNS)
    if task == "moments":
        rows = _load_moment_rows(str(data_config.manifest), text_column)
    else:
        rows = load_manifest(str(data_config.manifest), text_column=text_column).to_list()
    if split is not None:
        rows = [row for row in rows if _normalize_split_name(row["split"] or "") == _normalize_split_name(split)]
    if not rows:
        raise ValueError(f'No row of {data_config.manifest} has {split!r} in its "split" column.')
    return rows


def _load_moment_rows(data: MomentData, text_column: str | Sequence[str] | None = None) -> list[_Row]:
    return [
        {"id": query.id, "video": query.clip.name, "text": query.text, "spans": query.spans, "split": query.split}
        for query in load_moment_queries(data, text_column=text_column)
    ]


def _normalize_split_name(split: str) -> str:
    return unicodedata.normalize("NFKC", split).casefold().rstrip(".")


def _group_rows_by_clip(rows: list[_Row]) -> list[list[_Row]]:
    groups: dict[object, list[_Row]] = {}
    for row in rows:
        clip_key = (row["video"], row["start"], row["end"])
        groups.setdefault(clip_key, []).append(row)
    return list(groups.values())


def _assign_item_ids(rows: list[_Row]) -> list[str]:
    """Return each row's "id", or else the stem of its video. Repeated names get the suffixes "_1", "_2" and so on."""
    names = [row["id"] or Path(row["video"]).stem for row in rows]
    total_counts = Counter(names)
    running_counts = Counter[str]()
    item_ids = []
    for name in names:
        running_counts[name] += 1
        item_ids.append(name if total_counts[name] == 1 else f"{name}_{running_counts[name]}")
    return item_ids


def _build_case(task: str, item_id: str, rows: list[_Row]) -> Case:
    first_row = rows[0]
    if task == "moments":
        return Case(Item(item_id, first_row["video"], first_row["text"]), spans=first_row["spans"])
    if task == "retrieval":
        has_range = first_row["start"] is not None or first_row["end"] is not None
        return Case(Item(item_id, first_row["video"], first_row["text"]), has_unused_range=has_range)
    if task == "captioning":
        item = Item(item_id, first_row["video"], start=first_row["start"], end=first_row["end"])
        return Case(item, references=[row["text"] for row in rows])
    return _build_question_case(item_id, first_row)


def _build_question_case(item_id: str, row: _Row) -> Case:
    answer = row["answer"]
    if answer is None:
        raise ValueError(f'The question {item_id!r} has no "answer".')
    choices = row["choices"]
    if choices:
        choices = _strip_choice_letters(choices)
        if not 2 <= len(choices) <= len(ascii_uppercase):
            raise ValueError(
                f'The question {item_id!r} needs 2 to 26 choices (a list, or texts between "|"), got {len(choices)}.'
            )
        answer = parse_choice(answer, choices)
        if answer is None:
            raise ValueError(
                f"The answer to {item_id!r} must be one of its choices, or that choice's letter, got {row['answer']!r}."
            )
    item = Item(item_id, row["video"], row["text"], choices, row["start"], row["end"])
    return Case(item, references=[answer], question_type=row["type"])


def _strip_choice_letters(choices: list[str]) -> list[str]:
    """Remove the letters from choices such as "A. a cat", "B. a dog", but only if every choice has its letter."""
    matches = [
        re.fullmatch(rf"(?is)\(?{letter}[.):]\s+(.+)", choice)
        for letter, choice in zip(ascii_uppercase, choices, strict=False)
    ]
    stripped_choices = [match[1] for match in matches if match]
    return stripped_choices if len(stripped_choices) == len(choices) else choices
