"""Text recognition in frames with PP-OCR, whose default weights are part of the RapidOCR package."""

import os
import threading
from collections.abc import Iterable, Iterator
from functools import cached_property
from importlib.metadata import version
from itertools import batched
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import platformdirs
import xxhash
from numpy.typing import NDArray

from .._utils.concurrency import map_in_batches
from ..types import Pixels
from .ocr_recognition import RecognizedLine, find_unsupported_letters, recognize_line

DEFAULT_RECOGNIZER = "default"
# PP-OCRv5 models that RapidOCR downloads, as a mapping from script to RapidOCR's `lang_type`.
RECOGNIZER_LANGUAGES = {
    "arabic": "arabic",
    "cyrillic": "cyrillic",
    "devanagari": "devanagari",
    "greek": "el",
    "korean": "korean",
    "tamil": "ta",
    "telugu": "te",
    "thai": "th",
}

# Lines are detected with the frame's longer side at this size, and recognized at full resolution.
_DETECTION_SIZE = 640
# Compression noise changes no pixel of a static line by this much.
_CHANGED_PIXEL_DIFFERENCE = 64
# How far the corners of a static line may move, as a fraction of its height.
_MAX_CORNER_SHIFT = 0.25
_FRAME_BATCH_SIZE = 16


class LineBox(NamedTuple):
    """The location of a detected line of text.

    Attributes:
        corners: Four (x, y) rows, clockwise from the top left.
        frame: The frame that contains the line.
    """

    corners: NDArray[np.float32]
    frame: Pixels

    def matches(self, later_box: LineBox) -> bool:
        """Return whether `later_box` has nearly the same position and pixels, and so the same text."""
        left, top = later_box.corners.min(axis=0).astype(int)
        right, bottom = later_box.corners.max(axis=0).astype(int)
        if np.abs(self.corners - later_box.corners).max() > _MAX_CORNER_SHIFT * (bottom - top):
            return False
        crop = self.frame[top:bottom, left:right].astype(np.int16)
        later_crop = later_box.frame[top:bottom, left:right].astype(np.int16)
        return bool(np.abs(crop - later_crop).max(initial=0) < _CHANGED_PIXEL_DIFFERENCE)


class _TrackedLine(NamedTuple):
    """A line that may persist over several frames: its first box, and its index among the distinct lines."""

    box: LineBox
    line_index: int


class OcrEngine:
    """Detects and recognizes text in frames. The models are loaded on first use.

    Each model call is single-threaded, and frames and lines are processed in parallel.

    Args:
        recognizer: "default" for Latin scripts, Chinese and Japanese, a key of `RECOGNIZER_LANGUAGES`, or the path of
            a PP-OCR recognition model in RapidOCR's ONNX format.

    Raises:
        ValueError: If `recognizer` is neither a known name nor a file.
    """

    def __init__(self, recognizer: str | os.PathLike[str] = DEFAULT_RECOGNIZER) -> None:
        self.recognizer = os.fspath(recognizer)
        self._lock = threading.Lock()
        self._model_path: Path | None = None
        names = [DEFAULT_RECOGNIZER, *RECOGNIZER_LANGUAGES]
        if self.recognizer not in names:
            self._model_path = Path(recognizer).expanduser().absolute()
            if not self._model_path.is_file():
                raise ValueError(
                    f"text_recognizer={self.recognizer!r} is neither an ONNX file nor one of {', '.join(names)}."
                )

    @cached_property
    def identity(self) -> object:
        """A value that changes with the models, for cache keys."""
        if self._model_path:
            return version("rapidocr"), xxhash.xxh3_128_hexdigest(self._model_path.read_bytes())
        if self.recognizer in RECOGNIZER_LANGUAGES:
            return version("rapidocr"), self.recognizer
        return version("rapidocr")

    def find_unsupported_letters(self, text: str) -> str:
        """List the letters that the recognizer cannot output.

        Args:
            text: Any text. The models are loaded only if it is not ASCII.

        Returns:
            Each such letter once.
        """
        if text.isascii():
            return ""
        with self._lock:
            _, recognizer = self._models
        return find_unsupported_letters(recognizer, text)

    def read(self, frames: Iterable[Pixels]) -> Iterator[list[str]]:
        """Recognize the text in frames. A line that is unchanged from the previous frame is recognized only once.

        Args:
            frames: RGB images of one size.

        Yields:
            Each frame's lines in reading order, then one empty string if some detected text was not recognized.

        Raises:
            OSError: If the recognizer cannot be downloaded.
        """
        previous_lines: list[_TrackedLine] = []
        recognized_lines: list[RecognizedLine] = []
        for batch in batched(frames, _FRAME_BATCH_SIZE, strict=False):
            new_boxes: list[LineBox] = []
            lines_by_frame = []
            for boxes in map_in_batches(self.detect_lines, batch):
                current_lines = []
                for box in boxes:
                    line = next((line for line in previous_lines if line.box.matches(box)), None)
                    if line is None:
                        line = _TrackedLine(box, len(recognized_lines) + len(new_boxes))
                        new_boxes.append(box)
                    current_lines.append(line)
                lines_by_frame.append(current_lines)
                previous_lines = current_lines
            recognized_lines += map_in_batches(self.recognize_box, new_boxes)
            for lines in lines_by_frame:
                yield _format_lines([recognized_lines[line.line_index] for line in lines])

    def detect_lines(self, frame: Pixels) -> list[LineBox]:
        """Return the boxes of the text lines in the RGB `frame`, in reading order."""
        with self._lock:
            detector, _ = self._models
        bgr_frame = frame[..., ::-1]
        boxes = detector(bgr_frame).boxes
        return [] if boxes is None else [LineBox(np.asarray(corners, np.float32), frame) for corners in boxes]

    def recognize_box(self, box: LineBox) -> RecognizedLine:
        """Recognize the text in a `box` from `detect_lines`."""
        from rapidocr.utils.process_img import get_rotate_crop_image  # noqa: PLC0415

        _, recognizer = self._models
        bgr_crop = get_rotate_crop_image(box.frame, box.corners)[..., ::-1]
        return recognize_line(recognizer, bgr_crop)

    @cached_property
    def _models(self) -> tuple[Any, Any]:
        return self.load_models()

    def load_models(self) -> tuple[Any, Any]:
        """Return a new RapidOCR text detector and text recognizer.

        Raises:
            OSError: If the recognizer cannot be downloaded.
        """
        # RapidOCR imports OpenCV and ONNX Runtime, which a search without OCR does not need.
        from rapidocr import ModelType, OCRVersion, RapidOCR  # noqa: PLC0415
        from rapidocr.utils.download_file import DownloadFileException  # noqa: PLC0415

        params: dict[str, object] = {
            "Global.log_level": "error",
            "Det.limit_type": "max",
            "Det.limit_side_len": _DETECTION_SIZE,
            "EngineConfig.onnxruntime.intra_op_num_threads": 1,
            "EngineConfig.onnxruntime.enable_cpu_mem_arena": True,
        }
        language = RECOGNIZER_LANGUAGES.get(self.recognizer)
        if language:
            params["Rec.lang_type"] = language
            params["Rec.ocr_version"] = OCRVersion.PPOCRV5
            params["Rec.model_type"] = ModelType.MOBILE
        elif self._model_path:
            params["Rec.model_path"] = str(self._model_path)
        engine = RapidOCR(params=params)
        detector = engine._load_det_model()
        if language:
            # The default is RapidOCR's package directory, which may be read-only.
            engine.cfg.Global.model_root_dir = platformdirs.user_cache_path("twm_hf") / "recognizers"
        try:
            return detector, engine._load_rec_model()
        except DownloadFileException as error:
            raise OSError(f"Cannot load text_recognizer={self.recognizer!r}: {error}") from error


def _format_lines(lines: list[RecognizedLine]) -> list[str]:
    """Return the non-empty texts of `lines`, and a final empty string if any line has unrecognized text."""
    texts = [line.text for line in lines if line.text]
    return [*texts, ""] if any(line.has_unrecognized_text for line in lines) else texts
