import numpy as np
import pytest
from PIL import ImageFont

from twm_hf import Selection

NO_FRAMES = np.zeros((0, 0, 0, 3), np.uint8)


def render_sheet(query, duration=10, found=None):
    return np.asarray(Selection([], NO_FRAMES, [], [], duration, query, found=found).picture())


def measure_title_width(query):
    has_ink = (render_sheet(query)[:60] < 255).any(axis=(0, 2))
    return np.ptp(np.flatnonzero(has_ink))


@pytest.mark.parametrize("letters", ["éñłčệ", "άλΩ", "жїә", "猫犬们龜", "ねコ", "고양", "بש"])
def test_picture_with_any_script_distinguishes_letters(letters):
    assert len({render_sheet(letter).tobytes() for letter in letters}) == len(letters)


@pytest.mark.parametrize(
    ("font_name", "letters"), [("DejaVuSans.ttf", "éñłčệάλΩжїәبש"), ("NotoSansCJK-Regular.ttc", "猫犬们龜ねコ고양")]
)
def test_picture_with_system_font_draws_glyphs(font_name, letters):
    try:
        ImageFont.truetype(font_name)
    except OSError:
        pytest.skip(f"{font_name} is not installed.")
    assert max(map(measure_title_width, letters)) < 25


@pytest.mark.parametrize(
    ("query", "expected"),
    [("🦩", "<U+1F9A9>"), ("a\udce9", "a<U+DCE9>"), ("cafe\u0301", "café"), ("a\n\tb", "a b")],
)
def test_picture_with_undrawable_text_draws_replacement(query, expected):
    assert np.array_equal(render_sheet(query), render_sheet(expected))


@pytest.mark.parametrize("query", ["猫" * 200, "W" * 90, "a cat " * 10**4], ids=["CJK", "wide", "long"])
def test_picture_with_long_query_fills_line_within_margin(query):
    assert 1100 < measure_title_width(query) <= 1152


def test_picture_when_not_found_says_so_in_title():
    assert np.array_equal(render_sheet("a cat", found=False), render_sheet("Not found: a cat"))


def test_picture_with_zero_duration_has_usual_size():
    assert render_sheet(None, duration=0).shape == render_sheet(None).shape
