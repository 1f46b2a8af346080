"""Conversations with several messages and videos."""

from dataclasses import replace

import pytest
from PIL import Image

from twm_hf import host_inputs, openai_messages
from twm_hf.types import Line

from ..videos import render_scene
from . import tiny_hosts
from .samples import THREE_FRAMES, TWO_FRAMES, build_user_message, build_video_part, decode_prompts
from .test_inputs import CHAT_FAMILIES

SCENE_SECONDS = 6


def test_select_in_with_several_videos_uses_last_user_text_for_each(stubbed_memory, video):
    messages = [
        {"role": "system", "content": "Look for 1."},
        build_user_message("2", build_video_part(video)),
        {"role": "assistant", "content": "3"},
        {"role": "user", "content": "4"},
        build_user_message(
            build_video_part(video), build_video_part(video, start=60), build_video_part(video, query="5"), "30"
        ),
        {"role": "assistant", "content": "7"},
    ]
    new_messages = stubbed_memory.select_in(messages, num_frames=1)
    parts = new_messages[1]["content"] + new_messages[4]["content"]
    selections = [part["video"] for part in parts if "video" in part]
    assert [selection.query for selection in selections] == ["4", "30", "30", "5"]
    assert [selection.seconds[0] // SCENE_SECONDS for selection in selections] == [4, 30, 30, 5]
    assert new_messages[0] == messages[0]


@pytest.mark.parametrize("family", CHAT_FAMILIES)
@pytest.mark.parametrize("has_image", [False, True])
def test_host_inputs_with_history_preserves_message_order(family, has_image):
    model, processor = tiny_hosts.build_seeded_host(family)
    image_parts = [{"type": "image", "image": Image.fromarray(render_scene(9))}] if has_image else []
    selection_with_line = replace(TWO_FRAMES, lines=[Line(9, 10, "hello <image>")])
    long_conversation = [
        {"role": "system", "content": "be brief"},
        build_user_message(build_video_part(THREE_FRAMES), "who?"),
        {"role": "assistant", "content": "nobody"},
        build_user_message(*image_parts, build_video_part(selection_with_line), "and here?"),
    ]
    short_conversation = [build_user_message(build_video_part(TWO_FRAMES), "why?")]
    inputs = host_inputs(processor, [long_conversation, short_conversation])
    prompt = decode_prompts(processor, inputs)[0]
    offsets = [prompt.index(text) for text in ("be brief", "who?", "nobody", "hello", "and here?")]
    assert offsets == sorted(offsets)
    assert getattr(model, "thinker", model)(**inputs).logits.isfinite().all()


def test_openai_messages_with_conversation_replaces_only_video_parts():
    image_part = {"type": "image_url", "image_url": {"url": "data:,"}}
    messages = [
        {"role": "system", "content": "Be brief."},
        build_user_message(image_part, build_video_part(THREE_FRAMES), build_video_part(TWO_FRAMES), "Which?"),
    ]
    system_message, user_message = openai_messages(messages)
    assert system_message == messages[0]
    parts = user_message["content"]
    assert parts[0] == image_part
    assert parts[-1]["text"] == "Which?"
    assert [part["type"] for part in parts].count("image_url") == 3

    single_turn = [build_user_message(build_video_part(THREE_FRAMES), "Who?")]
    assert openai_messages(single_turn) == openai_messages(THREE_FRAMES, "Who?")
