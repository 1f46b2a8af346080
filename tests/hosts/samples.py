"""Sample selections and messages, and functions that inspect a host's inputs."""

from dataclasses import replace

import numpy as np
import torch

from twm_hf import Selection

from ..videos import generate_tone, render_scene

# The options with which `apply_chat_template` returns all of a model's inputs.
TENSOR_OPTIONS = {"add_generation_prompt": True, "tokenize": True, "return_dict": True, "return_tensors": "pt"}


def build_selection(*seconds):
    """Return a selection for the query "What?", with a different scene at each of `seconds`."""
    frames = np.stack([render_scene(index) for index in range(len(seconds))])
    scores = [0.0] * len(seconds)
    return Selection(list(seconds), frames, scores, [], duration=3700.0, query="What?")


def build_gray_selection(frame_count, width=1920, height=1080):
    """Return a selection whose frame at index `i` has the timestamp `i` and the uniform gray level `10 * i`."""
    gray_levels = np.arange(frame_count, dtype=np.uint8) * 10
    frames = np.broadcast_to(gray_levels[:, None, None, None], (frame_count, height, width, 3))
    return replace(build_selection(*range(frame_count)), frames=frames)


THREE_FRAMES = build_selection(1.2, 47.5, 3605.0)
TWO_FRAMES = build_selection(9.0, 125.4)
TWO_FRAMES_WITH_AUDIO = replace(
    TWO_FRAMES, audio_spans=[(10, 15), (130, 132)], audio=[generate_tone(300, 5), generate_tone(500, 2)]
)


def build_user_message(*parts):
    """Return a user message. A string among `parts` becomes a text part."""
    content = [{"type": "text", "text": part} if isinstance(part, str) else part for part in parts]
    return {"role": "user", "content": content}


def build_video_part(video, key="video", **options):
    return {"type": "video", key: video, **options}


def decode_prompts(processor, inputs):
    """Return each row of `inputs["input_ids"]` as its concatenated tokens, including special tokens."""
    rows = inputs["input_ids"].tolist()
    return ["".join(processor.tokenizer.convert_ids_to_tokens(token_ids)) for token_ids in rows]


def assert_inputs_equal(inputs, expected):
    assert inputs.keys() == expected.keys()
    for name in inputs:
        assert torch.equal(inputs[name], expected[name]), name
