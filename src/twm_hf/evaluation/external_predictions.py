"""Reading the predictions that a model outside this package wrote to a file."""

from collections.abc import Sequence
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np

from ..data.tables import Row, Table, convert_cell_to_string, normalize_column_name, parse_structured_cell, read_table
from ..metrics.accuracy import parse_choice
from ..metrics.moment_retrieval import validate_spans
from ..metrics.recall import compute_ranks
from .items import Item, Outcome
from .name_resolution import NameResolver, list_video_aliases, to_canonical_name

_ID_COLUMNS = ("id", "question_id", "qid", "query_id", "image_id")
# In a file without ids, these columns identify an item by its video.
_VIDEO_COLUMNS = ("video_id", "video")
_PREDICTION_COLUMNS = (
    *("prediction", "predictions", "pred", "preds", "predicted", "hypothesis", "ranking"),
    *("pred_answer", "predicted_answer", "pred_caption", "predicted_caption", "generated_caption"),
    *("generated", "generated_text", "output", "response", "model_answer", "model_output", "model_response"),
    "pred_relevant_windows",
)
# The result files of COCO and VQA store predictions under the names that a manifest uses for the ground truth. Such a
# file is recognized by having only that column, its id column, and `_METADATA_COLUMNS`.
_RESULT_FORMAT_ID_COLUMNS = {"caption": "image_id", "answer": "question_id"}
_METADATA_COLUMNS = {"", "score", "confidence", "perplexity", "entropy", "file_name", "model", "model_id"}
_POSSIBLE_PREDICTION_COLUMNS = (*_PREDICTION_COLUMNS, *_RESULT_FORMAT_ID_COLUMNS)
# The separators of a ranking in one cell, in order of preference. None is any whitespace.
_RANKING_SEPARATORS = ("|", "\n", ";", ",", None)
_MAX_COLUMNS_IN_ERROR = 12
_MAX_NAME_LENGTH_IN_ERROR = 80


def read_predictions(path: Path, items: Sequence[Item], reference_column: str | None = None) -> list[Outcome]:
    """Read a file of predictions, and match its rows to `items` by id.

    Args:
        path: A CSV, JSON or JSON Lines file.
        items: The items of the experiment.
        reference_column: The manifest's column of texts, if configured. It is never read as the predictions.

    Returns:
        For each item, an outcome whose "prediction" is the unparsed cell, or None if the item has no row.

    Raises:
        ValueError: The columns or an id are ambiguous, an id is duplicated, or no item has a prediction.
    """
    table = read_table(
        path,
        (*_ID_COLUMNS, *_VIDEO_COLUMNS),
        _POSSIBLE_PREDICTION_COLUMNS,
        mapped="prediction",
        is_list_column=lambda name: name in _PREDICTION_COLUMNS,
    )
    if not table.rows:
        raise ValueError(f"{path} lists no predictions.")
    prediction_column = _choose_prediction_column(table, reference_column)
    id_column, resolver = _choose_id_column(table, items)
    id_cells = (row.get(id_column) for row in table.rows.values())
    row_ids = {convert_cell_to_string(cell) for cell in id_cells if isinstance(cell, str | int | float)}
    predictions: dict[str, Any] = {}

    def parse_row(row: Row) -> None:
        if id_column not in row:
            raise ValueError(f'it has no "{id_column}".')
        row_id = convert_cell_to_string(row[id_column])
        item_id = resolver.resolve_name(row_id)
        if item_id is None:
            return
        # If the file also has a row "7", then the row "007" belongs to another item, such as one past `data.limit`.
        if id_column in _ID_COLUMNS and item_id != row_id and item_id in row_ids:
            return
        if item_id in predictions:
            raise ValueError(f"the id {item_id!r} is duplicated.")
        predictions[item_id] = row.get(prediction_column)

    table.parse(parse_row)
    if all(prediction is None for prediction in predictions.values()):
        raise ValueError(f'{path} has no "{prediction_column}" for any of the item ids, such as {items[0].id!r}.')
    return [{"prediction": predictions.get(item.id)} for item in items]


def parse_text_predictions(path: str, outcomes: list[Outcome], items: Sequence[Item]) -> list[Outcome]:
    """Convert each prediction from `read_predictions` to a single caption or answer, or None.

    Args:
        path: The file of the predictions, for error messages.
        outcomes: One outcome for each item.
        items: The items that are scored.

    Raises:
        ValueError: A prediction contains several texts, or the file identifies choices by number.
    """
    texts = []
    for item, outcome in zip(items, outcomes, strict=True):
        try:
            texts.append(_unwrap_text(outcome["prediction"]))
        except ValueError as error:
            raise ValueError(f"{path}, the prediction for {item.id!r}: {error}") from error
    if _uses_choice_numbers(texts, items):
        raise ValueError(f"{path} numbers the choices, which may count from 0 or from 1. Use letters or their texts.")
    return [{"prediction": text} for text in texts]


def parse_span_predictions(path: str, outcomes: list[Outcome], items: Sequence[Item]) -> list[Outcome]:
    """Convert each prediction from `read_predictions` to a list of spans, or None.

    Args:
        path: The file of the predictions, for error messages.
        outcomes: One outcome for each item.
        items: The items that are scored.

    Returns:
        The outcomes. "found" is False for an empty list, and None for an item without a prediction.

    Raises:
        ValueError: A prediction is not a list of [start, end] or of [start, end, score].
    """
    parsed_outcomes = []
    for item, outcome in zip(items, outcomes, strict=True):
        spans = parse_structured_cell(outcome["prediction"])
        if spans is not None:
            validate_spans(spans, f"{path}: the prediction for {item.id!r}", allow_score=True)
        parsed_outcomes.append({"prediction": spans, "found": None if spans is None else bool(spans)})
    return parsed_outcomes


def add_ranks(outcomes: list[Outcome], items: Sequence[Item], unreadable_videos: set[str]) -> list[Outcome]:
    """Add the rank of each query's ground-truth video to retrieval predictions from `read_predictions`.

    Args:
        outcomes: One outcome for each item. A prediction lists video names, best first, or maps them to scores. A name
            is one of `list_video_aliases`, or the id of one of the video's queries.
        items: The queries.
        unreadable_videos: Videos to remove from the rankings, as they are removed for the other arms.

    Returns:
        The outcomes, with a "rank" from 1 where the prediction contains the ground-truth video.

    Raises:
        ValueError: A name is unknown or ambiguous, or a score is not a number.
    """
    resolver = NameResolver((name, item.video) for item in items for name in (item.id, *list_video_aliases(item.video)))

    @cache
    def resolve_video(name: str) -> str:
        video = resolver.resolve_name(name)
        if video is None:
            raise ValueError(
                f"it must name only videos of the test set, such as {items[0].video}, "
                f"and not {name[:_MAX_NAME_LENGTH_IN_ERROR]!r}."
            )
        return video

    ranked_outcomes = []
    for item, outcome in zip(items, outcomes, strict=True):
        scores: dict[str, float] = {}
        try:
            for name, score in _parse_ranking(outcome["prediction"], resolver):
                video = resolve_video(convert_cell_to_string(name))
                if video not in unreadable_videos:
                    scores[video] = max(float(score), scores.get(video, -np.inf))
        except (ValueError, TypeError) as error:
            raise ValueError(f"The prediction for {item.id!r}: {error}") from error
        if item.video in scores:
            outcome = outcome | {"rank": _compute_video_rank(scores, item.video)}
        ranked_outcomes.append(outcome)
    return ranked_outcomes


def _compute_video_rank(scores: dict[str, float], video: str) -> int:
    score_matrix = np.array([list(scores.values())])
    target_columns = np.array([list(scores).index(video)])
    return int(compute_ranks(score_matrix, target_columns)[0])


def _choose_prediction_column(table: Table, reference_column: str | None) -> str:
    """Return the column of predictions for the whole file. A column that may be the ground truth is never chosen."""
    columns = table.columns
    excluded_column = normalize_column_name(reference_column or "")
    candidates = [name for name in _PREDICTION_COLUMNS if name in columns and name != excluded_column]
    if len(candidates) == 1 or "prediction" in candidates:
        return candidates[0]
    for prediction_column, id_column in _RESULT_FORMAT_ID_COLUMNS.items():
        if set(columns) - _METADATA_COLUMNS == {prediction_column, id_column}:
            return prediction_column
    if candidates:
        cause = f"both {candidates[0]!r} and {candidates[1]!r} may contain the predictions"
    else:
        column_list = ", ".join(columns[:_MAX_COLUMNS_IN_ERROR])
        cause = f"none of its columns ({column_list}) is known to contain predictions and not the ground truth"
    raise ValueError(f'{table.source}: {cause}. Name the host\'s column "prediction".')


def _choose_id_column(table: Table, items: Sequence[Item]) -> tuple[str, NameResolver]:
    """Return the column that matches the most items, and a resolver from its cells to item ids.

    The name alone does not decide: next to "question_id", the column "id" may be a row number.
    """
    columns = table.columns
    candidates = [name for name in _ID_COLUMNS if name in columns]
    if candidates:
        resolver = NameResolver((item.id, item.id) for item in items)
    else:
        candidates = [name for name in _VIDEO_COLUMNS if name in columns] or ["id"]
        resolver = NameResolver((name, item.id) for item in items for name in list_video_aliases(item.video))
    cells = {column: [to_canonical_name(str(row.get(column))) for row in table.rows.values()] for column in candidates}
    match_counts = {column: sum(name in resolver for name in set(cells[column])) for column in candidates}
    best_column = max(candidates, key=match_counts.__getitem__)
    for column in candidates:
        is_tied = match_counts[column] == match_counts[best_column] > 0
        if is_tied and cells[column] != cells[best_column]:
            raise ValueError(f"{table.source}: both {best_column!r} and {column!r} may contain the ids. Remove one.")
    return best_column, resolver


def _uses_choice_numbers(texts: list[str | None], items: Sequence[Item]) -> bool:
    """Return whether all multiple-choice predictions are numbers, and one of them can only be a choice's index."""
    answers = [(text, item.choices) for text, item in zip(texts, items, strict=True) if text and item.choices]
    if not all(to_canonical_name(text).isdecimal() for text, _ in answers):
        return False
    return any(
        parse_choice(text, choices) is None and not any(map(str.isdecimal, choices)) for text, choices in answers
    )


def _unwrap_text(cell: Any) -> str | None:
    """Return the text in `cell`, without single-element wrappers such as a pipeline's [{"generated_text": ...}]."""
    value = parse_structured_cell(cell)
    if isinstance(value, dict) and len(value) == 1 and value.keys() & _POSSIBLE_PREDICTION_COLUMNS:
        return _unwrap_text(*value.values())
    if isinstance(value, list) and len(value) <= 1:
        return _unwrap_text(value[0]) if value else None
    if cell is None:
        return None
    # "[1, 2]" is a valid answer, but a list of strings contains several answers or references:
    # `convert_cell_to_string` rejects it.
    is_string_list = isinstance(value, list) and all(isinstance(element, str) for element in value)
    return convert_cell_to_string(value if is_string_list else cell)


def _parse_ranking(cell: Any, resolver: NameResolver) -> list[tuple[Any, Any]]:
    """Return the (video name, score) pairs of the ranking in `cell`."""
    ranking = parse_structured_cell(cell)
    if ranking is None:
        return []
    if isinstance(ranking, dict):
        return list(ranking.items())
    if isinstance(ranking, str):
        ranking = _split_video_names(ranking, resolver)
    entries = ranking if isinstance(ranking, list) else [ranking]
    return [_parse_ranking_entry(entry, default_score=-index) for index, entry in enumerate(entries)]


def _split_video_names(text: str, resolver: NameResolver) -> list[str]:
    """Split `text` at the first separator that yields only known names, or else at the one that yields the most."""
    if text not in resolver:
        text = text.removeprefix("[").removesuffix("]")
    splits = [[name.strip() for name in text.split(separator) if name.strip()] for separator in _RANKING_SEPARATORS]
    resolvable_split = next((names for names in splits if all(name in resolver for name in names)), None)
    return resolvable_split or max(splits, key=len)


def _parse_ranking_entry(entry: Any, default_score: int) -> tuple[Any, Any]:
    """Return the video name and the score of `entry`, which is a name, a (name, score) pair or a record."""
    if isinstance(entry, dict):
        name = next((entry[key] for key in (*_VIDEO_COLUMNS, "id") if key in entry), entry)
        return name, entry.get("score", default_score)
    if isinstance(entry, list | tuple) and len(entry) == 2:
        return entry[0], entry[1]
    return entry, default_score
