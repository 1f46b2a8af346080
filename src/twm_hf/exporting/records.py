"""The record of each exported item, which is stored as records/<id>.json, and the cleanup of stale items."""

import json
from collections.abc import Mapping, Sequence
from typing import Any

from ..storage.file_discovery import normalize_unicode
from ..storage.output_directory import OutputDirectory
from .presets import EXPORT_PRESETS, AnnotationFile, Record

_DIAGNOSTIC_KEYS = ("skipped_evidence", "warnings")


def format_record_name(item_id: str) -> str:
    """Return the path of the record of `item_id`, relative to the output directory."""
    return f"records/{item_id}.json"


def read_record(output: OutputDirectory, item_id: str) -> Record:
    """Return the stored record of `item_id`, or an empty one if its file is missing or was edited."""
    record_name = format_record_name(item_id)
    if not output.is_recorded(record_name):
        return {}
    return json.loads(output.locate_file(record_name).read_bytes())


def merge_diagnostics(sources: Sequence[Mapping[str, Any]]) -> dict[str, list[str]]:
    """Return the distinct "skipped_evidence" and "warnings" values of `sources`, in order of first occurrence."""
    diagnostics = {}
    for key in _DIAGNOSTIC_KEYS:
        values = [value for source in sources for value in source.get(key, ())]
        diagnostics[key] = list(dict.fromkeys(values))
    return diagnostics


def remove_stale_items(
    output: OutputDirectory,
    records: list[Record],
    skipped_ids: set[str],
    annotation_file: AnnotationFile | None,
    *,
    overwrite: bool,
) -> list[str]:
    """Delete or report the files that earlier exports wrote and the current export does not list.

    Args:
        output: The export's directory.
        records: The records of the current export.
        skipped_ids: The items that failed in the current export, for example because their video is unreachable. They
            keep their earlier files. If every item failed, nothing is deleted.
        annotation_file: That of the current host. Those of other hosts are stale.
        overwrite: Whether to delete stale files. Otherwise they are only reported.

    Returns:
        One warning if stale files remain, or else an empty list.
    """
    stale_names = _list_other_annotation_files(annotation_file)
    removable_names = set(stale_names)
    for item_id, file_names in _find_stale_item_files(output, records):
        stale_names |= file_names
        if item_id not in skipped_ids:
            removable_names |= file_names

    has_only_failures = bool(skipped_ids) and not records
    if overwrite and not has_only_failures:
        # Records go last, so that an interrupted run can find the remaining files again.
        output.remove_files(sorted(removable_names, key=lambda name: name.endswith(".json")))

    remaining_names = sorted(name for name in stale_names if output.is_recorded(name))
    if not remaining_names:
        return []
    return [
        f"{len(remaining_names)} file(s) of an earlier export, such as {remaining_names[0]!r}, are not listed in "
        "export.json. --overwrite deletes them, unless they are inputs or belong to a skipped item."
    ]


def _list_other_annotation_files(current_file: AnnotationFile | None) -> set[str]:
    """Return the names of the annotation files of all presets, except that of `current_file`."""
    names = {preset.annotation_file.name for preset in EXPORT_PRESETS.values() if preset.annotation_file}
    if current_file:
        names.discard(current_file.name)
    return names


def _find_stale_item_files(output: OutputDirectory, records: list[Record]) -> list[tuple[str, set[str]]]:
    """Return the id and the file names of each stored item that is not in `records`, without files that they share."""
    current_names = {name for record in records for name in (format_record_name(record["id"]), *record["files"])}
    stale_items = []
    for path in output.path.glob(format_record_name("*")):
        item_id = normalize_unicode(path.stem)
        record_name = format_record_name(item_id)
        if record_name in current_names:
            continue
        media_names = read_record(output, item_id).get("files", ())
        file_names = {record_name, *map(normalize_unicode, media_names)}
        stale_items.append((item_id, file_names - current_names))
    return stale_items
