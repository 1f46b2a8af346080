"""The on-disk input formats of the paper's nine hosts (downstream models), and of TRL."""

import json
from collections.abc import Callable
from typing import Any, NamedTuple

# An item's entry in export.json.
Record = dict[str, Any]


class AudioFormat(NamedTuple):
    """Audio as one window per frame, concatenated in a WAV file or stacked in an NPY file.

    Attributes:
        path_template: The file's relative path, in which {id} is the item id. Its suffix sets the format.
        sample_rate: Samples per second.
        samples_per_window: The length of each window.
        padding_samples: The number of zeros after the last window of a WAV file.
    """

    path_template: str
    sample_rate: int
    samples_per_window: int
    padding_samples: int = 0


class AnnotationFile(NamedTuple):
    """A file that lists all items in a host's format.

    Attributes:
        name: The file name.
        format_records: Returns the file's text for the records of the items.
    """

    name: str
    format_records: Callable[[list[Record]], str]


class ExportPreset(NamedTuple):
    """A host's input format.

    Attributes:
        task: "questions", "captioning" or "retrieval".
        frame_count: The number of frames that the host takes.
        path_template: The relative path of the numbered JPEG images, or of a video at one frame per second. {id} is
            the item id, and {number} the frame number, counted from 1.
        repeats_frames: Whether frames are repeated to reach the frame count if the selection has too few.
        audio_format: The format of the audio, or None if the host takes none.
        has_dialogue: Whether the host takes the transcript around each frame.
        is_chat: Whether an item is a question with its answer, which the host takes as messages with scaled frames.
        annotation_file: The host's list of the items, or None if it needs none.
    """

    task: str
    frame_count: int
    path_template: str
    repeats_frames: bool = True
    audio_format: AudioFormat | None = None
    has_dialogue: bool = False
    is_chat: bool = False
    annotation_file: AnnotationFile | None = None


def _format_captions(records: list[Record]) -> str:
    """Return a JSON array with the first file and the text of each record."""
    return json.dumps([{"video": record["files"][0], "caption": record["text"]} for record in records])


def _format_conversations(records: list[Record]) -> str:
    """Return JSON Lines with the image files and the messages of each record."""
    rows = [{"file_names": record["files"], "messages": record["messages"]} for record in records]
    return "".join(json.dumps(row) + "\n" for row in rows)


_LAVISH = ExportPreset(
    "questions",
    10,
    "video_frames/{id}/{number:04d}.jpg",
    # The host cuts evenly spaced windows from the file. The padding aligns them with the exported windows.
    audio_format=AudioFormat("raw_audio/{id}.wav", sample_rate=16_000, samples_per_window=31_200, padding_samples=1600),
)
_DG_SCT = ExportPreset(
    "questions",
    10,
    "frames/{id}/{number:08d}.jpg",
    audio_format=AudioFormat("audio_wave/{id}.npy", sample_rate=32_000, samples_per_window=32_000),
)
_CLIP4CLIP = ExportPreset("captioning", 20, "videos/{id}.mp4", repeats_frames=False)
_FRAME_PATH_TEMPLATE = "frames/{id}/{number:04d}.jpg"
_CAPTION_FILE = AnnotationFile("annotations.json", _format_captions)
# `datasets` reads the rows of an image directory from a file with this name.
_CONVERSATION_FILE = AnnotationFile("metadata.jsonl", _format_conversations)

EXPORT_PRESETS = {
    "lavish": _LAVISH,
    "dg-sct": _DG_SCT,
    "last-att": _LAVISH,
    "git": ExportPreset("captioning", 6, _FRAME_PATH_TEMPLATE),
    "akgnn": _CLIP4CLIP,
    "cen": _CLIP4CLIP,
    "vindlu": ExportPreset("retrieval", 12, "videos/{id}.mp4", annotation_file=_CAPTION_FILE),
    "testa": ExportPreset("retrieval", 32, "videos/{id}.mkv", annotation_file=_CAPTION_FILE),
    "movieseq": ExportPreset("retrieval", 8, _FRAME_PATH_TEMPLATE, has_dialogue=True, annotation_file=_CAPTION_FILE),
    "trl": ExportPreset(
        "questions", 8, _FRAME_PATH_TEMPLATE, repeats_frames=False, is_chat=True, annotation_file=_CONVERSATION_FILE
    ),
}
