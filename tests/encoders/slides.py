"""Frames with text, for the OCR tests."""

import io

import numpy as np
import pymupdf_fonts
from PIL import Image, ImageDraw, ImageFont

from ..videos import render_scene

RUSSIAN_TEXT = "Годовой отчёт компании"


def render_slide(*lines, scene_seed=0):
    """Return a frame with Latin `lines`, and a small `render_scene(scene_seed)` in its bottom right corner."""
    image = Image.new("RGB", (448, 256), "white")
    image.paste(Image.fromarray(render_scene(scene_seed, (48, 48))), (396, 204))
    _draw_lines(image, lines, ImageFont.load_default(36))
    return np.array(image)


def render_multilingual_slide(*lines):
    """Return a frame with `lines` in a font that covers many scripts."""
    image = Image.new("RGB", (640, 256), "white")
    _draw_lines(image, lines, ImageFont.truetype(io.BytesIO(pymupdf_fonts.myfont("figo")), 44))
    return np.array(image)


def _draw_lines(image, lines, font):
    for index, line in enumerate(lines):
        ImageDraw.Draw(image).text((20, 20 + 80 * index), line, "black", font)
