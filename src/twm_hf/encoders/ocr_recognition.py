"""Text line recognition with a PP-OCR model, and rejection of unreliable output."""

import re
import unicodedata
from itertools import pairwise
from statistics import fmean
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

# Mean character probability. Legible Latin text scores above it, and most output for an unsupported script below.
_MIN_LINE_CONFIDENCE = 0.85
_MIN_NUMBER_CONFIDENCE = 0.9
# A longer run of output columns without a character is a skipped word. Six columns equal the height of a line.
_MAX_BLANK_COLUMNS = 15
# Width over height. Narrower boxes without a result are mostly icons and false detections.
_MIN_LINE_ASPECT_RATIO = 2
_NUMBER_PATTERN = re.compile(r"\d+(?:[.,:]\d+)*%?")
_GREEK_WORD_PATTERN = re.compile(r"[\u0386-\u03ce]{3,}")
_ACCENTED_GREEK_LETTER = "\N{GREEK SMALL LETTER ALPHA WITH TONOS}"


class RecognizedLine(NamedTuple):
    """The result for one detected line.

    Attributes:
        text: The part that was recognized reliably. It may be empty.
        has_unrecognized_text: Whether the line has more text than that.
    """

    text: str
    has_unrecognized_text: bool


def recognize_line(model: Any, crop: NDArray[np.uint8]) -> RecognizedLine:
    """Recognize one line. If its confidence is low, keep only its high-confidence numbers.

    Args:
        model: A RapidOCR `TextRecognizer`.
        crop: The line's BGR pixels.

    Returns:
        The reliable text, and whether any was rejected or skipped.
    """
    from rapidocr.ch_ppocr_rec import TextRecInput  # noqa: PLC0415

    output = model(TextRecInput(crop, return_word_box=True))
    text = " ".join(output.txts[0].split())
    word_info = output.word_results[0]
    has_line_shape = crop.shape[1] >= _MIN_LINE_ASPECT_RATIO * crop.shape[0]
    if not text:
        return RecognizedLine("", has_line_shape)
    # RapidOCR's own score includes spaces, which it predicts confidently in any script.
    confidence = fmean(value for values in word_info.char_confs for value in values)
    if confidence < _MIN_LINE_CONFIDENCE or find_unsupported_letters(model, text):
        return RecognizedLine(_get_reliable_numbers(text, word_info), has_line_shape)
    columns = [0, *(column for word in word_info.word_cols for column in word), word_info.line_txt_len]
    longest_gap = max(right - left for left, right in pairwise(columns))
    return RecognizedLine(text, longest_gap > _MAX_BLANK_COLUMNS)


def find_unsupported_letters(model: Any, text: str) -> str:
    """List the letters of a text that a model cannot recognize.

    Args:
        model: A RapidOCR `TextRecognizer`.
        text: Any text.

    Returns:
        Each such letter once, in order of appearance.
    """
    character_set = model.postprocess_op.dict
    text = unicodedata.normalize("NFKC", text)
    letters = [letter for letter in text if letter.isalpha() and letter not in character_set]
    # Without accented letters, a model knows Greek only as mathematical symbols.
    if _ACCENTED_GREEK_LETTER not in character_set:
        letters += "".join(_GREEK_WORD_PATTERN.findall(text))
    return "".join(sorted(set(letters), key=text.index))


def _get_reliable_numbers(text: str, word_info: Any) -> str:
    """Return the high-confidence numbers in `text`, joined by spaces. Digits are the same in most scripts.

    Only whole words count, so that no part of a number is returned.
    """
    whole_words = set(text.split())
    numbers = []
    for characters, confidences in zip(word_info.words, word_info.char_confs, strict=True):
        word = "".join(characters)
        is_whole_number = word in whole_words and _NUMBER_PATTERN.fullmatch(word)
        if is_whole_number and fmean(confidences) >= _MIN_NUMBER_CONFIDENCE:
            numbers.append(word)
    return " ".join(numbers)
