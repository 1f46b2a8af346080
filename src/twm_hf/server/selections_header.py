"""The `x-twm-selections` response header."""

import json
from typing import Any

from .client_messages import truncate_text

HEADER_NAME = "x-twm-selections"
# By default nginx buffers 4,096 bytes for all response headers together, and aiohttp accepts 8,190 for one.
MAX_HEADER_BYTES = 3072

_MAX_WARNING_CHARACTERS = 120
_DECIMALS = 3
_DROPPABLE_KEYS = ("seconds", "warnings")

Report = dict[str, Any]


def format_selections_header(reports: list[Report]) -> str:
    """Serialize one report per video as ASCII JSON of at most `MAX_HEADER_BYTES`.

    Args:
        reports: Each has `seconds`, `found`, `confidence`, `skipped_evidence` and `warnings`.

    Returns:
        A JSON list. To fit, warnings are shortened and numbers rounded. Then reports lose `seconds` and `warnings`,
        earliest video first. Last, a final entry counts the `omitted_videos`. Entries that lost data have `truncated`.
    """
    header = json.dumps(reports)
    if len(header) <= MAX_HEADER_BYTES:
        return header
    entries = [_reduce_report(report) for report in reports]
    sizes = [_measure_entry(entry) for entry in entries]
    for key in _DROPPABLE_KEYS:
        for index, entry in enumerate(entries):
            if sum(sizes) >= MAX_HEADER_BYTES and entry.get(key):
                del entry[key]
                entry["truncated"] = True
                sizes[index] = _measure_entry(entry)
    if sum(sizes) < MAX_HEADER_BYTES:
        return _serialize_json(entries)
    summary = {"truncated": True, "omitted_videos": len(entries)}
    available_bytes = MAX_HEADER_BYTES - len(_serialize_json([summary]))
    while sum(sizes) > available_bytes:
        sizes.pop()
    summary["omitted_videos"] -= len(sizes)
    return _serialize_json([*entries[: len(sizes)], summary])


def _measure_entry(entry: Report) -> int:
    """Return the bytes that `entry` takes in a JSON list, with the comma or bracket that follows it."""
    return len(_serialize_json(entry)) + 1


def _reduce_report(report: Report) -> Report:
    """Return a copy of `report` with rounded numbers and truncated warnings."""
    warnings = [truncate_text(warning, _MAX_WARNING_CHARACTERS) for warning in report["warnings"]]
    entry = report | {"seconds": [round(time, _DECIMALS) for time in report["seconds"]], "warnings": warnings}
    if report["confidence"] is not None:
        entry["confidence"] = round(report["confidence"], _DECIMALS)
    if warnings != report["warnings"]:
        entry["truncated"] = True
    return entry


def _serialize_json(value: Any) -> str:
    return json.dumps(value, separators=(",", ":"))
