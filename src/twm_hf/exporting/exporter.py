"""Exports the selections of many items to one directory. A second run resumes an incomplete export."""

import json
import os
from collections.abc import Iterable, Mapping
from contextlib import ExitStack, closing, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

from tqdm.auto import tqdm

from ..hosts.conversations import format_question
from ..media.subtitles import list_subtitle_files
from ..search.options import SearchOptions
from ..search.video_index import Match, Matches
from ..search.working_memory import WorkingMemory
from ..storage.file_discovery import list_entry_names
from ..storage.file_record import RECORD_FILE_NAME
from ..storage.fingerprint import compute_code_digest, hash_key
from ..storage.migrations import list_legacy_export_files
from ..storage.output_directory import OutputDirectory
from ..types import Moments
from .item_writer import ItemWriter
from .presets import EXPORT_PRESETS, AnnotationFile, ExportPreset, Record
from .records import merge_diagnostics, read_record, remove_stale_items
from .rows import Row, build_rows

FORMAT_VERSION = 2
CLIPS_HOST = "clips"

_SETTINGS_FILE_NAME = "twm_export.json"
_SUMMARY_FILE_NAME = "export.json"
# The default `num_audio_segments` for a host that takes audio.
_AUDIO_SEGMENT_COUNT = 4


def export(
    memory: WorkingMemory,
    items: Iterable[Mapping[str, Any] | Match],
    folder: str | os.PathLike[str],
    host: str = CLIPS_HOST,
    *,
    use_text: bool | None = None,
    num_clips: int | None = 3,
    overwrite: bool = False,
    inputs: Iterable[str | os.PathLike[str]] = (),
    search_results: Iterable[Moments | Matches] = (),
    **options: Any,
) -> dict[str, Any]:
    """Select from each of `items` and write the results to `folder`. A second run reuses the up-to-date items.

    Args:
        memory: Runs the searches.
        items: Rows with "video", and optionally "text", "start", "end" and "id", as `load_manifest` returns them.
            For a row with "moments", or a `Match` from an index, the clips are those moments, and a host's frames are
            selected from the first moment.
        folder: The output directory: a new or empty one, or one that an export with the same settings wrote.
        host: The name of a downstream model's input format, such as "git" or "trl", or "clips" for each item's best
            moments.
        use_text: Whether an item's text is its query. The default is False for captioning and retrieval hosts: there
            the text is the answer, and selecting by it would leak it to the host.
        num_clips: The maximum number of clips per item, or None for no limit. Only moments that match are written.
        overwrite: Whether to accept any `folder`, rewrite what an export wrote there, and delete its items that are
            not in `items`. No other file is ever replaced.
        inputs: Files that must not be replaced or deleted, such as the manifest. The videos and their subtitles are
            always protected.
        search_results: The searches that produced `items`. Their skipped evidence and warnings are recorded.
        **options: Keyword arguments for `WorkingMemory.select`.

    Returns:
        The content of export.json: `items` with their files and source timestamps, `skipped` items with the cause, and
        the `skipped_evidence` and `warnings` of all items. If every item is skipped, a first export writes nothing.

    Raises:
        FileExistsError: A file that would be replaced is an input or was not written by an export, or `folder` has
            other contents and `overwrite` is not set.
        ValueError: An option or an id is invalid.
    """
    settings = _resolve_settings(host, use_text, num_clips, options)
    rows = build_rows(items, is_chat=settings.is_chat)
    _validate_options(memory, settings)
    searches = list(search_results)
    if isinstance(items, Matches):
        searches.append(items)

    input_files = [*inputs, *_list_input_files(rows.values(), options.get("speech"))]
    output = OutputDirectory(folder, input_files, list_legacy_export_files)
    exporter = _Exporter(memory, rows, settings, output, overwrite=overwrite)
    exporter.initialize_directory()
    records, skipped_items = exporter.export_items()

    summary: dict[str, Any] = {
        "format_version": FORMAT_VERSION,
        "host": host,
        "items": records,
        "skipped": skipped_items,
        **merge_diagnostics([*map(vars, searches), *records]),
    }
    if not output.is_recorded(_SETTINGS_FILE_NAME):
        # Every item of a first export failed, and the directory was discarded.
        return summary

    skipped_ids = {item["id"] for item in skipped_items}
    annotation_file = settings.annotation_file
    summary["warnings"] += remove_stale_items(output, records, skipped_ids, annotation_file, overwrite=overwrite)
    if annotation_file:
        output.write({annotation_file.name: annotation_file.format_records(records)})
    output.write({_SUMMARY_FILE_NAME: json.dumps(summary)})
    return summary


@dataclass(frozen=True)
class _Settings:
    """The arguments of `export` that determine the files, with defaults resolved. `preset` is None for clips."""

    host: str
    preset: ExportPreset | None
    use_text: bool
    num_clips: int | None
    options: dict[str, Any]

    @property
    def is_chat(self) -> bool:
        return self.preset is not None and self.preset.is_chat

    @property
    def annotation_file(self) -> AnnotationFile | None:
        return self.preset.annotation_file if self.preset else None

    @property
    def evidence(self) -> Any:
        return self.options.get("evidence", "auto")

    @property
    def speech(self) -> Any:
        """The `speech` option. A host that takes dialogue enables it."""
        has_dialogue = self.preset is not None and self.preset.has_dialogue
        return self.options.get("speech") or has_dialogue

    def to_json(self, model_digest: str) -> str:
        """Return the text of the settings file, which a later run compares with its own."""
        fields = {
            "host": self.host,
            "use_text": self.use_text,
            "num_clips": self.num_clips,
            "options": self.options,
            "model": model_digest,
        }
        return json.dumps(fields, sort_keys=True, default=str)


class _PreparedItem(NamedTuple):
    """An item's record from an earlier run (empty if there is none), and a writer unless that record is up to date."""

    stored_record: Record
    writer: ItemWriter | None


class _Exporter:
    """Writes the settings file and the items of one `export` call."""

    def __init__(
        self,
        memory: WorkingMemory,
        rows: dict[str, Row],
        settings: _Settings,
        output: OutputDirectory,
        *,
        overwrite: bool,
    ) -> None:
        self._memory = memory
        self._rows = rows
        self._settings = settings
        self._output = output
        self._overwrite = overwrite
        self._settings_json = settings.to_json(memory.encoder.digest)
        self._method_digests = compute_code_digest(), memory.compute_settings_digest()

    def initialize_directory(self) -> None:
        """Write the settings file. Raise FileExistsError if the directory has files that this export may not use."""
        output = self._output
        is_reusable = self._overwrite or self._has_same_settings()
        if not is_reusable and list_entry_names(output.path) - {RECORD_FILE_NAME}:
            raise FileExistsError(
                f"{output.path} holds other files, or an export with other settings. "
                "Choose another output directory, or use --overwrite."
            )
        # These files are written last, so they are checked before any item is searched.
        output.check([_SUMMARY_FILE_NAME])
        if self._settings.annotation_file:
            output.check([self._settings.annotation_file.name])
        output.write({_SETTINGS_FILE_NAME: self._settings_json})

    def export_items(self) -> tuple[list[Record], list[Record]]:
        """Return the records of the exported items, and the "id", "video" and "cause" of each item that failed."""
        records = []
        skipped_items = []
        with ExitStack() as stack:
            if self._rows:
                stack.callback(self._output.discard_if_unused, [_SETTINGS_FILE_NAME])
            prepared_items = stack.enter_context(closing(self._memory.map_videos(self._try_prepare_item, self._rows)))
            item_ids = tqdm(self._rows, "Exporting", leave=False, disable=None)
            for item_id, prepared_item in zip(item_ids, prepared_items, strict=True):
                try:
                    if isinstance(prepared_item, ValueError):
                        raise prepared_item
                    records.append(self._write_item(prepared_item))
                except ValueError as error:
                    skipped_items.append({"id": item_id, "video": self._rows[item_id]["video"], "cause": str(error)})
        return records, skipped_items

    def _has_same_settings(self) -> bool:
        if not self._output.is_recorded(_SETTINGS_FILE_NAME):
            return False
        stored_json = (self._output.path / _SETTINGS_FILE_NAME).read_text(encoding="utf-8")
        return stored_json == self._settings_json

    def _try_prepare_item(self, item_id: str) -> _PreparedItem | ValueError:
        """Return the prepared item or its ValueError. Raising it would end `map_videos` for the remaining items."""
        stored_record = read_record(self._output, item_id)
        try:
            return _PreparedItem(stored_record, self._create_writer(item_id, stored_record))
        except ValueError as error:
            return error

    def _create_writer(self, item_id: str, stored_record: Record) -> ItemWriter | None:
        """Return a writer that has made its selection, or None if `stored_record` and its files are up to date."""
        row = self._rows[item_id]
        settings = self._settings
        video = self._memory.open(row["video"], audio_track=settings.options.get("audio_track"))
        source_identity = video.source.identity if video.source else None
        evidence_digests = self._memory.compute_evidence_digests(Path(row["video"]), settings.evidence, settings.speech)
        identity = hash_key((self._method_digests, self._settings_json, row, source_identity, evidence_digests))
        if not self._overwrite and all(evidence_digests) and self._is_up_to_date(stored_record, identity):
            return None

        text = format_question(row) if settings.is_chat else row["text"]
        query = text if settings.use_text else None
        writer = ItemWriter(
            self._memory, video, item_id=item_id, row=row, query=query, options=settings.options, identity=identity
        )
        if settings.preset or "moments" not in row:
            # The search runs here, because `map_videos` prepares several items concurrently.
            writer.select_frames()
        return writer

    def _is_up_to_date(self, record: Record, identity: str) -> bool:
        """Return whether `record` has `identity`, skipped no evidence, and still has all its files."""
        if record.get("identity") != identity or record.get("skipped_evidence"):
            return False
        return all(self._output.locate_file(name).exists() for name in record["files"])

    def _write_item(self, item: _PreparedItem) -> Record:
        """Replace the files of `item` unless they are up to date, and return its record."""
        if item.writer is None:
            return item.stored_record
        with self._output.stage_files(superseded=item.stored_record.get("files", ())) as staging_directory:
            return item.writer.write_item(staging_directory, self._settings.preset, self._settings.num_clips)


def _resolve_settings(host: str, use_text: bool | None, num_clips: int | None, options: dict[str, Any]) -> _Settings:
    """Validate `host` and `num_clips`, and apply the host's defaults to `use_text` and `options`."""
    if host != CLIPS_HOST and host not in EXPORT_PRESETS:
        raise ValueError(f"Unknown host {host!r}. Choose from: {', '.join([CLIPS_HOST, *EXPORT_PRESETS])}.")
    if num_clips is not None and num_clips < 1:
        raise ValueError(f"`num_clips` must be at least 1, got {num_clips}.")
    preset = EXPORT_PRESETS.get(host)
    if preset:
        audio_segment_count = _AUDIO_SEGMENT_COUNT if preset.audio_format else 0
        options = {"num_frames": preset.frame_count, "num_audio_segments": audio_segment_count} | options
    if use_text is None:
        use_text = preset is None or preset.task == "questions"
    return _Settings(host, preset, use_text, num_clips, options)


def _validate_options(memory: WorkingMemory, settings: _Settings) -> None:
    """Raise ValueError for an invalid search option, which would otherwise make every item a skipped item."""
    field_names = vars(SearchOptions())
    SearchOptions(**{name: value for name, value in settings.options.items() if name in field_names})
    memory.plan_evidence(settings.evidence, settings.speech)


def _list_input_files(rows: Iterable[Row], speech: object) -> list[Path]:
    """Return the videos of `rows`, their sidecar subtitles, and the subtitle file that `speech` names."""
    video_paths = {Path(row["video"]) for row in rows}
    input_files = list(video_paths)
    if isinstance(speech, str | os.PathLike):
        input_files.append(Path(speech))
    for video_path in video_paths:
        with suppress(OSError):
            input_files += list_subtitle_files(video_path)
    return input_files
