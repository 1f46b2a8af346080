"""The messages that `openai_messages` builds: image budgets, labels and escaping."""

import json
import math
import re
from base64 import b64decode
from dataclasses import replace
from io import BytesIO

import numpy as np
import pytest
from PIL import Image

from twm_hf import openai_messages
from twm_hf.types import Line

from .samples import THREE_FRAMES, TWO_FRAMES, build_gray_selection, build_user_message, build_video_part

PIXELS_PER_TOKEN = 28 * 28
CONTROL_TOKENS = [
    "<image>",
    "<|im_end|>",
    "</s>",
    "<start_of_turn>",
    "<\uff5cUser\uff5c>",
    "<turn|>",
    "[INST]",
    "[img-0]",
]


def decode_image_part(part):
    base64_data = part["image_url"]["url"].partition(",")[2]
    return Image.open(BytesIO(b64decode(base64_data)))


def count_ollama_image_tokens(messages):
    images = [decode_image_part(part) for part in messages[0]["content"] if "image_url" in part]
    return sum(max(1024, math.prod(image.size) // PIXELS_PER_TOKEN) for image in images)


@pytest.mark.parametrize(
    ("selection", "options", "expected_image_count"),
    [
        (build_gray_selection(3), {}, 3),
        (build_gray_selection(8), {}, 3),
        (build_gray_selection(11, 720, 1280), {}, 3),
        (build_gray_selection(24), {}, 3),
        (build_gray_selection(8), {"max_images": None}, 8),
    ],
)
def test_openai_messages_with_many_frames_include_all_within_token_budget(selection, options, expected_image_count):
    (message,) = openai_messages(selection, **options)
    _duration_part, *parts, _question_part = message["content"]
    images = [np.array(decode_image_part(part).convert("L")) for part in parts[1::2]]
    assert len(images) == expected_image_count
    assert sum(image.size for image in images) / PIXELS_PER_TOKEN < 3500

    timestamps_by_image = [list(map(float, re.findall(r"([\d.]+) s", part["text"]))) for part in parts[::2]]
    assert [seconds for timestamps in timestamps_by_image for seconds in timestamps] == selection.seconds
    for image, timestamps in zip(images, timestamps_by_image, strict=True):
        # A frame's gray level is ten times its timestamp. Sample the grid in reading order.
        sampled_timestamps = (image[60::120, 60::120] / 10).round().flatten().tolist()
        distinct_timestamps = list(dict.fromkeys(sampled_timestamps))
        assert distinct_timestamps[: len(timestamps)] == timestamps


@pytest.mark.parametrize(
    "size",
    [(1280, 720), pytest.param((960, 720), marks=pytest.mark.slow), pytest.param((720, 1280), marks=pytest.mark.slow)],
)
@pytest.mark.parametrize("frame_counts", [[3], [4], [5], [7], [8], [16], [8, 8], [4, 8, 8]])
def test_openai_messages_by_default_leave_1024_tokens_of_ollama_context(frame_counts, size):
    videos = [build_video_part(build_gray_selection(frame_count, *size)) for frame_count in frame_counts]
    assert count_ollama_image_tokens(openai_messages([build_user_message(*videos, "What happens?")])) <= 4096 - 1024


def test_openai_messages_with_other_images_number_labels_by_image_position():
    image = {"type": "image_url", "image_url": {"url": "data:,"}}
    messages = openai_messages(
        [build_user_message(image, build_video_part(TWO_FRAMES), image, build_video_part(TWO_FRAMES))], max_images=None
    )
    assert re.findall(r"\(image (\d)\)", json.dumps(messages)) == ["2", "3", "5", "6"]


@pytest.mark.parametrize("field", ["lines", "written"])
@pytest.mark.parametrize("token", [*CONTROL_TOKENS, "<think>"])
def test_openai_messages_with_control_token_in_line_escape_it(field, token):
    (message,) = openai_messages(replace(THREE_FRAMES, **{field: [Line(1, 2, token)]}), "Who?")
    assert message["content"][-1]["text"].endswith(f": {token[0]} {token[1:]}\nWho?")


@pytest.mark.parametrize("token", CONTROL_TOKENS)
def test_openai_messages_with_control_token_in_question_escape_it(token):
    assert openai_messages(THREE_FRAMES, token)[0]["content"][-1]["text"] == f"{token[0]} {token[1:]}"


def test_openai_messages_with_ordinary_brackets_keep_them():
    selection = replace(THREE_FRAMES, lines=[Line(1, 2, "[MUSIC] 1 < 2 > 0")])
    (message,) = openai_messages(selection, "Reply in <answer> tags.")
    assert message["content"][-1]["text"] == "Said at 1.0 s: [MUSIC] 1 < 2 > 0\nReply in <answer> tags."


@pytest.mark.parametrize(("skipped_evidence", "expected"), [([], True), (["speech"], False)])
def test_openai_messages_report_absence_only_without_skipped_evidence(skipped_evidence, expected):
    messages = openai_messages(replace(THREE_FRAMES, found=False, skipped_evidence=skipped_evidence))
    assert ("did not find" in messages[0]["content"][-1]["text"]) is expected
