"""Converts the items of an export to normalized rows, each with an id that is safe as a file name."""

import json
import os
import re
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

import xxhash

from ..hosts.conversations import format_question
from ..media.source import is_url
from ..search.video_index import Match
from ..storage.file_discovery import normalize_unicode, resolve_unicode_path
from ..types import Moments

# An item's "video" (an absolute path), "text", "start" and "end", and any "choices", "answer" and "moments".
Row = dict[str, Any]

_MAX_ID_LENGTH = 100
_MAX_STEM_LENGTH = 60
_ID_DIGEST_LENGTH = 10
_ID_PATTERN = re.compile(r"[\w-][\w.-]*")


def build_rows(items: Iterable[Mapping[str, Any] | Match], *, is_chat: bool) -> dict[str, Row]:
    """Normalize `items`, and assign an id to each one that has none.

    A generated id depends on the whole row, not only on the video, because a selection belongs to one question.

    Args:
        items: See `export`.
        is_chat: Whether each item is a question with an answer. Its row then has "choices" and "answer" too.

    Returns:
        The row for each id, in the order of `items`. Duplicate items share one row.

    Raises:
        ValueError: A video is a URL, a question is invalid, or an id is invalid or not unique.
    """
    rows: dict[str, Row] = {}
    for item in items:
        fields: Mapping[str, Any] = vars(item) if isinstance(item, Match) else item
        row = _build_row(fields, is_chat=is_chat)
        item_id = normalize_unicode(str(fields["id"])) if fields.get("id") else _generate_id(row, rows)
        if isinstance(fields.get("moments"), Moments):
            # The search's skipped evidence and warnings are added last, so that they do not change the id.
            row |= {name: values for name, values in vars(fields["moments"]).items() if values}
        _validate_id(item_id)
        if rows.setdefault(item_id, row) != row:
            raise ValueError(f"The id {item_id!r} is assigned to two different items.")
    _check_case_collisions(rows)
    return rows


def _build_row(fields: Mapping[str, Any], *, is_chat: bool) -> Row:
    """Return the row for an item's `fields`. Generated ids depend on the order of its keys."""
    if is_url(fields["video"]):
        # The URL is not quoted, because it may contain credentials.
        raise ValueError("An item's `video` must be a file, not a URL. Download the video first.")
    row: Row = {
        "video": str(resolve_unicode_path(os.path.abspath(fields["video"]))),
        "text": fields.get("text"),
        "start": fields.get("start"),
        "end": fields.get("end"),
    }
    if is_chat:
        row["text"] = fields.get("question") or row["text"]
        row["choices"] = fields.get("choices")
        row["answer"] = fields.get("answer")
        format_question(row)  # Rejects an invalid question before any file is written.
    if fields.get("moments"):
        row["moments"] = [list(moment) for moment in fields["moments"]]
    return row


def _generate_id(row: Row, existing_rows: Mapping[str, Row]) -> str:
    """Return the video's file stem, reduced to ASCII, followed by a digest of `row`."""
    normalized_path = normalize_unicode(row["video"])
    stem = re.sub(r"[^\w-]+", "_", Path(normalized_path).stem, flags=re.ASCII)
    row_json = json.dumps(row | {"video": normalized_path})
    digest = xxhash.xxh3_64_hexdigest(row_json.encode())
    item_id = f"{stem[:_MAX_STEM_LENGTH]}_{digest[:_ID_DIGEST_LENGTH]}"
    if item_id in existing_rows and existing_rows[item_id]["video"] != row["video"]:
        # The paths of two files differ only in Unicode normalization.
        item_id += f"_{xxhash.xxh32_hexdigest(os.fsencode(row['video']))}"
    return item_id


def _validate_id(item_id: str) -> None:
    if len(item_id) > _MAX_ID_LENGTH or not _ID_PATTERN.fullmatch(item_id):
        raise ValueError(
            f"The id {item_id!r} cannot be a file name. Use up to {_MAX_ID_LENGTH} letters, digits, '_', '-' and '.'."
        )


def _check_case_collisions(item_ids: Iterable[str]) -> None:
    """Raise ValueError if two of `item_ids` would name the same file on a case-insensitive file system."""
    ids_by_casefold: dict[str, str] = {}
    for item_id in item_ids:
        first_id = ids_by_casefold.setdefault(item_id.casefold(), item_id)
        if first_id != item_id:
            raise ValueError(
                f"The ids {first_id!r} and {item_id!r} differ only in letter case, which many file systems ignore."
            )
