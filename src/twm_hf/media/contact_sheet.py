"""The picture of a selection: its query, a grid of its frames, and a relevance timeline."""

import math
import unicodedata
from contextlib import suppress
from functools import cache
from itertools import groupby
from typing import Protocol

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageDraw, ImageFont, ImageOps

from .._utils.timecode import format_time

# Sizes in pixels.
_WIDTH = 1200
_MARGIN = 24
_CELL_GAP = 10
_MIN_LABELLED_CELL_WIDTH = 120
_LABEL_HEIGHT = 26
_TITLE_HEIGHT = 60
_TITLE_BASELINE = 40
_TITLE_FONT_SIZE = 22
_ELLIPSIS_WIDTH = 24
_PLOT_HEIGHT = 110
_LEGEND_HEIGHT = 26
_AXIS_HEIGHT = 48

_BACKGROUND_COLOUR = "#ffffff"
_TEXT_COLOUR = "#1c2230"
_AXIS_COLOUR = "#6b7280"
_RELEVANCE_COLOUR = "#c9d2e0"
_ACCENT_COLOUR = "#e8590c"
_AUDIO_COLOUR = "#0b7285"

# More than fit on one line.
_MAX_TITLE_CHARACTERS = 300
_TICK_INTERVALS_SECONDS = (0.5, 1, 2, 5, 10, 15, 30, 60, 120, 300, 600, 900, 1800, 3600, 7200, 21600, 86400)
_MAX_TICK_COUNT = 12
# Common fonts of Linux, macOS and Windows with more scripts than Pillow's own. Pillow finds them by file name.
_SYSTEM_FONT_NAMES = (
    *("DejaVuSans.ttf", "NotoSans-Regular.ttf", "LiberationSans-Regular.ttf", "NotoSansCJK-Regular.ttc"),
    "Arial Unicode.ttf",
    *("segoeui.ttf", "msyh.ttc", "malgun.ttf", "Nirmala.ttf"),
)

_Font = ImageFont.FreeTypeFont | ImageFont.ImageFont


class DrawableSelection(Protocol):
    """The fields of a `Selection` that the contact sheet shows. That class documents them."""

    @property
    def query(self) -> str | None: ...  # noqa: D102
    @property
    def found(self) -> bool | None: ...  # noqa: D102
    @property
    def best(self) -> int | None: ...  # noqa: D102
    @property
    def duration(self) -> float: ...  # noqa: D102
    @property
    def seconds(self) -> list[float]: ...  # noqa: D102
    @property
    def scores(self) -> list[float]: ...  # noqa: D102
    @property
    def frames(self) -> NDArray[np.uint8]: ...  # noqa: D102
    @property
    def relevance(self) -> NDArray[np.float64]: ...  # noqa: D102
    @property
    def audio_spans(self) -> list[tuple[float, float]]: ...  # noqa: D102


def render_contact_sheet(selection: DrawableSelection) -> Image.Image:
    """Return an image of the query of `selection`, its frames with their times and scores, and its timeline."""
    title = selection.query or "Summary"
    if selection.found is False:
        title = f"Not found: {title}"
    sections = [_render_title(title), _render_frame_grid(selection), _render_timeline(selection)]
    page = Image.new("RGB", (_WIDTH, sum(section.height for section in sections)), _BACKGROUND_COLOUR)
    top = 0
    for section in sections:
        page.paste(section, (0, top))
        top += section.height
    return page


def _render_title(text: str) -> Image.Image:
    """Draw `text` on one line. A character that no font has is drawn as its code point, such as <U+1F408>."""
    text = " ".join(unicodedata.normalize("NFC", text).split())[:_MAX_TITLE_CHARACTERS]
    text = "".join(character if _find_font(character) else f"<U+{ord(character):04X}>" for character in text)
    image = Image.new("RGB", (_WIDTH, _TITLE_HEIGHT), _BACKGROUND_COLOUR)
    draw = ImageDraw.Draw(image)
    left = float(_MARGIN)
    for font, characters in groupby(text, _find_font):
        run = "".join(characters)
        draw.text((left, _TITLE_BASELINE), run, _TEXT_COLOUR, font, anchor="ls")
        left += draw.textlength(run, font)
    right = _WIDTH - _MARGIN
    if left > right:
        draw.rectangle((right - _ELLIPSIS_WIDTH, 0, _WIDTH, _TITLE_HEIGHT), _BACKGROUND_COLOUR)
        draw.text((right, _TITLE_BASELINE), "...", _TEXT_COLOUR, _find_font("."), anchor="rs")
    return image


@cache
def _find_font(character: str) -> _Font | None:
    """Return the first font that has `character`, or None. A font draws a missing character as it draws U+FFFF."""
    for font, unshaped_font in _load_fonts():
        if character == " " or bytes(unshaped_font.getmask(character)) != bytes(unshaped_font.getmask("\uffff")):
            return font
    return None


@cache
def _load_fonts() -> list[tuple[_Font, _Font]]:
    """Return the installed system fonts and then Pillow's own, each with a variant that does no text shaping."""
    fonts: list[tuple[_Font, _Font]] = []
    for name in _SYSTEM_FONT_NAMES:
        with suppress(OSError):
            font = ImageFont.truetype(name, _TITLE_FONT_SIZE)
            fonts.append((font, font.font_variant(layout_engine=ImageFont.Layout.BASIC)))
    default_font = ImageFont.load_default(_TITLE_FONT_SIZE)
    return [*fonts, (default_font, default_font)]


def _render_frame_grid(selection: DrawableSelection) -> Image.Image:
    """Draw the frames in rows, with the best one outlined, and each one's time and score below it."""
    frame_count = len(selection.seconds)
    if not frame_count:
        return Image.new("RGB", (_WIDTH, 0))
    height, width = selection.frames.shape[1:3]
    default_column_count = 4 if width >= height else 8
    max_column_count = max(default_column_count, round(math.sqrt(frame_count)))
    column_count = min(max(3, frame_count), max_column_count)
    cell_width = (_WIDTH - 2 * _MARGIN + _CELL_GAP) // column_count - _CELL_GAP
    cell_height = max(1, min(round(cell_width * height / width), 2 * cell_width))
    has_labels = cell_width > _MIN_LABELLED_CELL_WIDTH
    row_height = cell_height + (_LABEL_HEIGHT if has_labels else 0) + _CELL_GAP

    image = Image.new("RGB", (_WIDTH, math.ceil(frame_count / column_count) * row_height), _BACKGROUND_COLOUR)
    draw = ImageDraw.Draw(image)
    font = ImageFont.load_default(15)
    best_index = selection.best
    for index, frame in enumerate(selection.frames):
        row, column = divmod(index, column_count)
        left = _MARGIN + column * (cell_width + _CELL_GAP)
        top = row * row_height
        right = left + cell_width
        bottom = top + cell_height
        thumbnail = ImageOps.pad(Image.fromarray(frame), (cell_width, cell_height), color=_BACKGROUND_COLOUR)
        image.paste(thumbnail, (left, top))
        if index == best_index:
            draw.rectangle((left, top, right - 1, bottom - 1), outline=_ACCENT_COLOUR, width=4)
        if not has_labels:
            continue
        colour = _ACCENT_COLOUR if index == best_index else _TEXT_COLOUR
        draw.text((left, bottom + 5), format_time(selection.seconds[index], decimals=1), colour, font)
        if selection.query:
            draw.text((right, bottom + 5), f"{selection.scores[index]:.3f}", colour, font, anchor="ra")
    return image


def _render_timeline(selection: DrawableSelection) -> Image.Image:
    """Draw the relevance of each interval as a bar, with the selected frames and audio spans marked."""
    axis_y = _LEGEND_HEIGHT + _PLOT_HEIGHT
    image = Image.new("RGB", (_WIDTH, axis_y + _AXIS_HEIGHT), _BACKGROUND_COLOUR)
    draw = ImageDraw.Draw(image)
    font = ImageFont.load_default(14)
    scores = np.append(selection.relevance[:, 2], selection.scores)
    min_score = scores.min() if len(scores) else 0
    score_range = np.ptp(scores) if len(scores) else 0
    # A stream that has received nothing has duration 0.
    duration = selection.duration or 1

    def to_x(seconds: float) -> float:
        return _MARGIN + seconds / duration * (_WIDTH - 2 * _MARGIN)

    def to_y(score: float) -> float:
        fraction = 0.05 + 0.95 * (score - min_score) / score_range if score_range > 0 else 0.4
        return axis_y - _PLOT_HEIGHT * fraction

    draw.text((_MARGIN, 0), "relevance", _AXIS_COLOUR, font)
    for start, end, score in selection.relevance:
        draw.rectangle((to_x(start), to_y(score), to_x(end), axis_y), _RELEVANCE_COLOUR)
    for seconds, score in zip(selection.seconds, selection.scores, strict=True):
        draw.line((to_x(seconds), to_y(score), to_x(seconds), axis_y), _ACCENT_COLOUR, 2)
        draw.circle((to_x(seconds), to_y(score)), 4, _ACCENT_COLOUR)

    if selection.audio_spans:
        draw.text((_MARGIN + 80, 0), "kept sound", _AUDIO_COLOUR, font)
    for start, end in selection.audio_spans:
        right = max(to_x(end), to_x(start) + 3)
        draw.rectangle((to_x(start), axis_y + 3, right, axis_y + 9), _AUDIO_COLOUR)

    draw.line((to_x(0), axis_y, to_x(duration), axis_y), _AXIS_COLOUR)
    intervals = [interval for interval in _TICK_INTERVALS_SECONDS if selection.duration / interval <= _MAX_TICK_COUNT]
    tick_interval = min(intervals, default=_TICK_INTERVALS_SECONDS[-1])
    decimals = 1 if tick_interval < 1 else 0
    for tick in np.arange(0, selection.duration, tick_interval).tolist():
        draw.text((to_x(tick), axis_y + 14), format_time(tick, decimals=decimals), _AXIS_COLOUR, font, anchor="ma")
    return image
