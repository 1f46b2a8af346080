"""Writes the files of one item: its clips, or its frames, audio and dialogue in a host's format."""

import inspect
import json
from collections.abc import Container, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from ..hosts.conversations import build_training_messages
from ..hosts.inputs import repeat_rows_evenly
from ..hosts.messages import build_placeholder_messages, scale_frames
from ..indexing.indexed_video import IndexedVideo
from ..media.audio_writing import write_audio_clip
from ..media.writing import write_clip, write_slideshow
from ..query.parser import Query
from ..search.working_memory import WorkingMemory
from ..selection import Selection
from ..storage.wav import to_wav
from ..types import Line
from .presets import AudioFormat, ExportPreset, Record
from .records import format_record_name, merge_diagnostics
from .rows import Row

_JPEG_QUALITY = 95
# `find` and `transcribe` each accept a subset of the options of `select`.
_FIND_PARAMETERS = frozenset(inspect.signature(WorkingMemory.find).parameters)
_TRANSCRIBE_PARAMETERS = frozenset(inspect.signature(WorkingMemory.transcribe).parameters)


class ItemWriter:
    """Selects from one item's video, and writes the result with its record.

    Args:
        memory: Runs the search.
        video: The item's open video.
        item_id: The id in the names of the files.
        row: The item's row. Its first moment, or else its "start" and "end", limit the search.
        query: The query, or None for an overview.
        options: Keyword arguments for `WorkingMemory.select`.
        identity: A digest of everything that the files depend on. It is stored in the record.
    """

    def __init__(
        self,
        memory: WorkingMemory,
        video: IndexedVideo,
        *,
        item_id: str,
        row: Row,
        query: str | None,
        options: dict[str, Any],
        identity: str,
    ) -> None:
        self._memory = memory
        self._video = video
        self._item_id = item_id
        self._row = row
        self._query = query
        self._identity = identity
        # `video` was opened with its audio track, and the export shows one progress bar for all items.
        self._options: dict[str, Any] = options | _get_time_range(row) | {"audio_track": None, "progress": False}
        self._selection: Selection | None = None

    def select_frames(self) -> Selection:
        """Return the item's selection. Only the first call searches."""
        if self._selection is None:
            self._selection = self._memory.select(self._video, self._query, **self._options)
        return self._selection

    def write_item(self, directory: Path, preset: ExportPreset | None, num_clips: int | None) -> Record:
        """Write the item's media files and its record.

        Args:
            directory: The directory to write to.
            preset: The host's format, or None to write clips.
            num_clips: The maximum number of clips, or None for no limit. Ignored with a `preset`.

        Returns:
            The record. Its "files" are relative to `directory`.

        Raises:
            ValueError: The video cannot be read, or has no frames for `preset`.
        """
        fields = self._write_host_files(directory, preset) if preset else self._write_clips(directory, num_clips)
        record = {"id": self._item_id, **self._row, "identity": self._identity, **fields}
        record |= merge_diagnostics([self._row, fields, {"warnings": self._video.warnings}])
        _prepare_path(directory, format_record_name(self._item_id)).write_text(json.dumps(record))
        return record

    def _write_clips(self, directory: Path, num_clips: int | None) -> Record:
        """Write the first `num_clips` moments as clips, and return the record's fields."""
        moments, fields = self._find_moments()
        spans = [[start, end] for start, end, *_ in moments[:num_clips]]
        suffix = ".mp4" if self._video.video else ".m4a"
        file_names = [f"clips/{self._item_id}_{rank}{suffix}" for rank in range(1, len(spans) + 1)]
        # In time order, the decoder continues within a keyframe interval instead of restarting for each clip.
        with self._video.keep_open():
            for (start, end), file_name in sorted(zip(spans, file_names, strict=True)):
                path = _prepare_path(directory, file_name)
                if self._video.audio and not self._video.video:
                    write_audio_clip(self._video.audio, start, end, path)
                else:
                    write_clip(self._video.required_video, self._video.audio, start, end, path)
        return fields | {"clip_spans": spans, "files": file_names}

    def _find_moments(self) -> tuple[Sequence[Any], Record]:
        """Return the moments to write as clips, and the record's fields that describe the search.

        The row's moments take precedence. Otherwise, with the "auto" strategy and a query that has a target, they are
        the moments that match. In all other cases they are the moments of the selection.
        """
        if "moments" in self._row:
            return self._row["moments"], {}
        selection = self.select_frames()
        fields = selection.to_dict()
        if selection.strategy != "auto" or not Query.parse(self._query).targets:
            return selection.moments, fields
        moments = self._memory.find(self._video, str(self._query), **self._filter_options(_FIND_PARAMETERS))
        return moments, fields | merge_diagnostics([fields, vars(moments)])

    def _write_host_files(self, directory: Path, preset: ExportPreset) -> Record:
        """Write the frames, and the audio if `preset` has a format for it. Return the record's fields."""
        selection = self.select_frames()
        if not len(selection):
            raise ValueError(f"The selection from {self._video.name!r} has no frames.")
        requested_count = self._options["num_frames"]
        frame_count = requested_count if preset.repeats_frames else len(selection)
        frame_indices = repeat_rows_evenly(np.arange(len(selection)), frame_count)
        frame_seconds = [selection.seconds[index] for index in frame_indices]
        fields = selection.to_dict() | {"frame_seconds": frame_seconds}
        file_names = self._write_frames(directory, preset, frame_indices)
        if preset.is_chat:
            messages = build_training_messages(self._row, {"type": "video", "video": selection})
            fields["messages"] = build_placeholder_messages(messages)
        if preset.audio_format:
            audio_name = preset.audio_format.path_template.format(id=self._item_id)
            audio_path = _prepare_path(directory, audio_name)
            fields["audio_windows"] = self._write_audio_windows(audio_path, preset.audio_format, requested_count)
            file_names.append(audio_name)
        if preset.has_dialogue:
            lines = self._memory.transcribe(self._video, **self._filter_options(_TRANSCRIBE_PARAMETERS))
            fields["dialogue"] = _group_lines_by_frame(lines, frame_seconds)
        return fields | {"files": file_names}

    def _write_frames(self, directory: Path, preset: ExportPreset, frame_indices: np.ndarray) -> list[str]:
        """Write the selected frames at `frame_indices` as JPEG images or as one video. Return the file names."""
        selection = self.select_frames()
        if not preset.path_template.endswith(".jpg"):
            file_name = preset.path_template.format(id=self._item_id)
            write_slideshow(selection.frames[frame_indices], _prepare_path(directory, file_name))
            return [file_name]
        images = scale_frames(selection) if preset.is_chat else [Image.fromarray(frame) for frame in selection.frames]
        file_names = []
        for number, index in enumerate(frame_indices, start=1):
            file_name = preset.path_template.format(id=self._item_id, number=number)
            images[index].save(_prepare_path(directory, file_name), quality=_JPEG_QUALITY)
            file_names.append(file_name)
        return file_names

    def _write_audio_windows(self, path: Path, audio_format: AudioFormat, window_count: int) -> list[list[float]]:
        """Write `window_count` windows of the selected audio to `path`, and return their [start, end] in seconds.

        Without selected audio, the windows are silent and the result is empty.
        """
        selected_spans = self.select_frames().audio_spans
        windows = np.zeros((window_count, audio_format.samples_per_window), np.float32)
        window_spans = []
        if self._video.audio and selected_spans:
            window_seconds = audio_format.samples_per_window / audio_format.sample_rate
            window_spans = _compute_window_spans(selected_spans, window_count, window_seconds)
            windows[:] = list(self._video.audio.read(window_spans, audio_format.sample_rate))
        if path.suffix == ".npy":
            np.save(path, windows)
        else:
            samples = np.pad(windows.ravel(), (0, audio_format.padding_samples))
            path.write_bytes(to_wav(samples, audio_format.sample_rate))
        return [[round(start, 3), round(end, 3)] for start, end in window_spans]

    def _filter_options(self, parameter_names: Container[str]) -> dict[str, Any]:
        return {name: value for name, value in self._options.items() if name in parameter_names}


def _get_time_range(row: Row) -> dict[str, Any]:
    """Return the "start" and "end" options for `row`: its first moment, or else those of its bounds that are set."""
    bounds = row["moments"][0] if "moments" in row else (row["start"], row["end"])
    return {name: value for name, value in zip(("start", "end"), bounds, strict=False) if value is not None}


def _compute_window_spans(
    spans: Sequence[tuple[float, float]], window_count: int, window_seconds: float
) -> list[tuple[float, float]]:
    """Divide `window_count` windows among `spans`, evenly spaced within each span. Return their (start, end)."""
    window_groups = np.array_split(np.arange(window_count), len(spans))
    window_starts: list[float] = []
    for (start, end), group in zip(spans, window_groups, strict=True):
        last_start = max(start, end - window_seconds)
        window_starts += np.linspace(start, last_start, len(group)).tolist()
    return [(start, start + window_seconds) for start in window_starts]


def _group_lines_by_frame(lines: list[Line], frame_seconds: list[float]) -> list[str]:
    """Return one string per frame: the joined text of the `lines` whose midpoint is nearest to that frame."""
    texts_by_frame: list[list[str]] = [[] for _ in frame_seconds]
    for line in lines:
        midpoint = (line.start + line.end) / 2
        nearest_index = np.abs(np.array(frame_seconds) - midpoint).argmin()
        texts_by_frame[nearest_index].append(line.text)
    return [" ".join(texts) for texts in texts_by_frame]


def _prepare_path(directory: Path, file_name: str) -> Path:
    """Return `directory / file_name`, after creating its parent directories."""
    path = directory / file_name
    path.parent.mkdir(parents=True, exist_ok=True)
    return path
