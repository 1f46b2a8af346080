"""Shot detection, and the detection of blank frames."""

import numpy as np
import pytest
from PIL import Image, ImageDraw

from twm_hf.indexing.shots import find_shots, is_blank
from twm_hf.search_settings import SamplingConfig

from ..videos import render_scene


def find_shot_starts(frames, max_shots):
    first_indices, _ = find_shots(frames, max_shots, SamplingConfig())
    return first_indices.tolist()


def render_slide(title, background_colour, text_colour):
    image = Image.new("RGB", (1280, 720), background_colour)
    canvas = ImageDraw.Draw(image)
    canvas.rectangle((0, 600, 1280, 720), fill="navy")
    canvas.text((60, 30), title, fill=text_colour, font_size=50)
    return np.asarray(image.resize((224, 224)))


def test_find_shots_with_single_frame_scene_keeps_it_as_shot():
    seeds = [0] * 20 + [1] + [2] * 9
    first_indices, representative_indices = find_shots([render_scene(seed) for seed in seeds], 10, SamplingConfig())
    assert first_indices.tolist() == [0, 20, 21]
    assert [seeds[index] for index in representative_indices] == [0, 1, 2]


def test_find_shots_with_more_cuts_than_max_shots_keeps_every_cut():
    frames = [render_scene(index // 2) for index in range(60)]
    assert find_shot_starts(frames, 6) == list(range(0, 60, 2))


def test_find_shots_with_camera_pan_returns_max_shots():
    frames = [np.roll(render_scene(0, (224, 224)), 2 * step, axis=1) for step in range(30)]
    assert [len(find_shot_starts(frames, max_shots)) for max_shots in (4, 7)] == [4, 7]


@pytest.mark.parametrize(("background_colour", "text_colour"), [("white", "black"), ("#202428", "#e8e8e8")])
def test_find_shots_with_slides_of_one_template_separates_them(background_colour, text_colour):
    frames = []
    for title in ("Rivers", "Glaciers", "Deserts", "Tides", "Faults"):
        frames += [render_slide(title, background_colour, text_colour)] * 3
    assert find_shot_starts(frames, 1) == [0, 3, 6, 9, 12]


def test_find_shots_with_fixed_camera_detects_small_object_but_not_noise():
    noise = np.random.default_rng(0).integers(0, 6, (30, 224, 224, 3), np.uint8)
    frames = render_scene(0, (224, 224)) // 2 + noise
    assert find_shot_starts(frames, 4) == [0]
    frames[12:20, 150:165, 40:52] = 255, 0, 0
    assert find_shot_starts(frames, 1) == [0, 12, 20]


def test_is_blank_with_small_object_on_black_returns_false():
    frame = np.random.default_rng(0).integers(0, 8, (224, 224, 3), np.uint8)
    assert is_blank(frame)
    frame[100:106, 100:106] = 255
    assert not is_blank(frame)
