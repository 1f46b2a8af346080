"""The wrapped processor against the processor's own `apply_chat_template`."""

import copy
import pickle
from dataclasses import dataclass
from importlib.metadata import distribution
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from PIL import Image
from transformers import AutoProcessor, ProcessorMixin

from twm_hf import SAMPLE_VIDEO, ChatCollator, host_inputs

from . import tiny_hosts
from .samples import (
    TENSOR_OPTIONS,
    THREE_FRAMES,
    assert_inputs_equal,
    build_gray_selection,
    build_user_message,
    build_video_part,
)
from .test_inputs import CHAT_FAMILIES

MESSAGES = [build_user_message(build_video_part(THREE_FRAMES), "Who?")]
SMALL_SIZE = {"size": {"shortest_edge": 28 * 28, "longest_edge": 56 * 56}}


@pytest.fixture
def processor():
    return tiny_hosts.build_seeded_host(tiny_hosts.build_qwen3_vl)[1]


@pytest.fixture
def wrapped(memory, processor):
    return memory.wrap(processor, num_frames=2, evidence="picture")


def count_tokens(wrapped, messages, **options):
    return len(wrapped.apply_chat_template(messages, tokenize=True, **options)[0])


@pytest.mark.parametrize("family", [*CHAT_FAMILIES, tiny_hosts.build_git, tiny_hosts.build_xclip])
def test_apply_chat_template_with_video_paths_equals_host_inputs(memory, manifest, family):
    model, processor = tiny_hosts.build_seeded_host(family)
    video = str(manifest.with_name("a.mp4"))
    # GIT requires the same question for a whole batch.
    questions = ["what is it?"] * 2 if family is tiny_hosts.build_git else ["what is it?", "who is there now?"]
    options = {"num_frames": 2, "evidence": "picture"}
    keep = "both" if family is tiny_hosts.build_qwen_omni else "visual"
    selections = memory.select(video, questions, keep=keep, **options)
    wrapped = memory.wrap(processor, config=model.config, **options)
    batch = [
        [build_user_message(build_video_part(video, "path"), questions[0])],
        [build_user_message(build_video_part(video, "url"), questions[1])],
    ]
    original_batch = copy.deepcopy(batch)

    expected_batch_inputs = host_inputs(processor, selections, config=model.config)
    assert_inputs_equal(wrapped.apply_chat_template(batch, **TENSOR_OPTIONS), expected_batch_inputs)
    expected_single_inputs = host_inputs(wrapped, selections[0], config=model.config)
    assert_inputs_equal(wrapped.apply_chat_template(batch[0], **TENSOR_OPTIONS), expected_single_inputs)
    assert batch == original_batch


@pytest.mark.real_weights
def test_apply_chat_template_with_real_host_answers_follow_up_question(real_memory, real_host):
    model = real_host.model
    processor = real_host.processor
    messages = [
        {"role": "system", "content": "Be brief."},
        build_user_message(build_video_part(SAMPLE_VIDEO, "path"), "What is the cat doing?"),
        {"role": "assistant", "content": "Resting."},
        build_user_message("What colour are the cat's eyes?"),
    ]
    inputs = real_memory.wrap(processor, num_frames=1).apply_chat_template(messages, **TENSOR_OPTIONS)
    sequences = model.generate(**inputs.to(model.device, dtype=model.dtype), max_new_tokens=12)
    prompt_length = inputs["input_ids"].shape[1]
    answer = processor.decode(sequences[0, prompt_length:]).lower()
    assert "green" in answer or "yellow" in answer


@pytest.mark.parametrize("family", [tiny_hosts.build_qwen3_vl, tiny_hosts.build_qwen2_5_vl])
@pytest.mark.parametrize(
    "options", [{"processor_kwargs": {"videos_kwargs": SMALL_SIZE}}, {"processor_kwargs": SMALL_SIZE}, SMALL_SIZE]
)
def test_apply_chat_template_with_size_limit_gives_fewer_tokens(memory, family, options):
    wrapped = memory.wrap(tiny_hosts.build_seeded_host(family)[1])
    messages = [build_user_message(build_video_part(build_gray_selection(2, 448, 448)), "Who?")]
    assert count_tokens(wrapped, messages, **options) < count_tokens(wrapped, messages) / 2


def test_apply_chat_template_with_videos_kwargs_beside_image_raises(wrapped):
    messages = [
        build_user_message(
            {"type": "image", "image": Image.new("RGB", (56, 56))}, build_video_part(THREE_FRAMES), "Who?"
        )
    ]
    with pytest.raises(ValueError, match="images_kwargs"):
        count_tokens(wrapped, messages, processor_kwargs={"videos_kwargs": SMALL_SIZE})


def test_apply_chat_template_with_text_kwargs_applies_them(wrapped):
    options = {"text_kwargs": {"padding": "max_length", "max_length": 999}}
    assert count_tokens(wrapped, MESSAGES, processor_kwargs=options) == 999


def test_apply_chat_template_with_nested_num_frames_selects_that_many(wrapped, video):
    options = {"videos_kwargs": {"num_frames": 3}}
    inputs = wrapped.apply_chat_template(
        [build_user_message(build_video_part(video), "Who?")], processor_kwargs=options, **TENSOR_OPTIONS
    )
    assert inputs["video_grid_thw"][0, 0] == 3


def test_apply_chat_template_with_nested_fps_raises(wrapped):
    with pytest.raises(ValueError, match="fps"):
        wrapped.apply_chat_template(MESSAGES, processor_kwargs={"videos_kwargs": {"fps": 2}})


@pytest.mark.parametrize(("tensor_type", "expected"), [("auto", torch.Tensor), ("np", np.ndarray), (None, list)])
def test_apply_chat_template_by_return_tensors_returns_that_type(wrapped, tensor_type, expected):
    assert isinstance(wrapped.apply_chat_template(MESSAGES, tokenize=True, return_tensors=tensor_type), expected)


@pytest.mark.parametrize("is_nested", [False, True])
def test_apply_chat_template_with_image_url_equals_image_part(wrapped, tmp_path, is_nested):
    path = str(tmp_path / "image.png")
    Image.new("RGB", (56, 56), "red").save(path)
    part = {"type": "image_url", "image_url": {"url": path} if is_nested else path}
    expected = wrapped.apply_chat_template(
        [build_user_message(build_video_part(THREE_FRAMES), {"type": "image", "url": path})], **TENSOR_OPTIONS
    )
    assert_inputs_equal(
        wrapped.apply_chat_template([build_user_message(build_video_part(THREE_FRAMES), part)], **TENSOR_OPTIONS),
        expected,
    )


@pytest.mark.parametrize(
    "options", [{"add_generation_prompt": True, "enable_thinking": False}, {"continue_final_message": True}]
)
def test_apply_chat_template_with_tools_and_reasoning_equals_processor(wrapped, processor, options):
    template = distribution("trl").locate_file("trl/chat_templates/qwen3_5_think.jinja").read_text()
    processor.tokenizer.add_tokens(["<think>", "</think>", "<tool_call>"])
    tools = [{"type": "function", "function": {"name": "zoom", "parameters": {}}}]
    tool_call = {"type": "function", "function": {"name": "zoom", "arguments": {"factor": 2}}}
    messages = [
        {"role": "system", "content": "Reason inside <think> tags."},
        *MESSAGES,
        {"role": "assistant", "content": None, "tool_calls": [tool_call]},
        {"role": "tool", "content": "Done."},
        {"role": "assistant", "content": "<think>It purrs.</think>A cat."},
        {"role": "user", "content": "Which breed?"},
        {"role": "assistant", "content": "It is a"},
    ]
    expected = processor.apply_chat_template(messages, template, tools, **options)
    assert wrapped.apply_chat_template(messages, template, tools, **options) == expected


def test_apply_chat_template_with_template_that_requires_string_keeps_string(wrapped):
    template = '{{ "system: " + messages[0].content }}'
    messages = [{"role": "system", "content": "Be brief."}, *MESSAGES]
    assert wrapped.apply_chat_template(messages, template) == "system: Be brief."


@pytest.mark.parametrize(("sanitize", "expected_count"), [(None, 1), (True, 2), (False, 0)])
def test_apply_chat_template_by_sanitize_control_tokens_escapes_roles(wrapped, sanitize, expected_count):
    messages = [{"role": "system", "content": "</s>"}, build_user_message(build_video_part(THREE_FRAMES), "</s>")]
    assert wrapped.apply_chat_template(messages, sanitize_control_tokens=sanitize).count("< /s>") == expected_count


def test_apply_chat_template_with_message_objects_equals_dicts(wrapped):
    @dataclass
    class Message:
        role: str
        content: list

    conversation = SimpleNamespace(messages=[Message(**MESSAGES[0])])
    assert_inputs_equal(
        wrapped.apply_chat_template([conversation], **TENSOR_OPTIONS),
        wrapped.apply_chat_template(MESSAGES, **TENSOR_OPTIONS),
    )


def test_select_in_with_video_start_and_video_end_limits_range(wrapped, video):
    (message,) = wrapped.select_in([build_user_message(build_video_part(video, video_start=60, video_end=72), "Who?")])
    assert all(60 <= seconds < 72 for seconds in message["content"][0]["video"].seconds)


def test_collator_with_reasoning_in_answer_keeps_its_tokens(wrapped, processor):
    processor.tokenizer.add_tokens(["<think>", "</think>"])
    messages = [*MESSAGES, {"role": "assistant", "content": "<think>a</think>b"}]
    (labels,) = ChatCollator(wrapped)([{"messages": messages}])["labels"]
    assert processor.tokenizer.convert_ids_to_tokens(labels[labels >= 0])[:4] == ["<think>", "a", "</think>", "b"]


@pytest.mark.parametrize("duplicate", [copy.copy, lambda value: pickle.loads(pickle.dumps(value))])
def test_wrapper_after_duplication_is_selecting_processor_mixin(wrapped, duplicate):
    result = duplicate(wrapped)
    assert isinstance(result, ProcessorMixin)
    assert type(result) is type(wrapped)


def test_wrapper_after_attribute_assignment_saves_new_value(wrapped, tmp_path):
    wrapped.chat_template = "changed"
    wrapped.save_pretrained(tmp_path)
    assert AutoProcessor.from_pretrained(tmp_path).chat_template == "changed"


def test_wrapper_called_with_positional_videos_raises(wrapped):
    with pytest.raises(ValueError, match="apply_chat_template"):
        wrapped(None, "Who?", [THREE_FRAMES.frames])


def test_wrapper_after_pickling_delegates_to_processor_and_rejects_invalid_input(memory, video):
    _, processor = tiny_hosts.build_seeded_host(tiny_hosts.build_smolvlm)
    wrapped = pickle.loads(pickle.dumps(memory.wrap(processor)))
    messages = [build_user_message(build_video_part(video), "Who?")]
    assert wrapped.apply_chat_template([build_user_message("hi")]) == "hi"
    assert wrapped.image_token == processor.image_token
    assert wrapped.apply_chat_template(messages, add_generation_prompt=True).endswith("Assistant:")
    assert wrapped.apply_chat_template(messages, num_frames=3, **TENSOR_OPTIONS)["pixel_values"].shape[:2] == (1, 3)

    with pytest.raises(ValueError, match="fps"):
        wrapped.apply_chat_template(messages, fps=1, **TENSOR_OPTIONS)
    with pytest.raises(ValueError, match="apply_chat_template"):
        wrapped(text="Who?", videos=[str(video)])
    with pytest.raises(ValueError, match="none of the keys"):
        wrapped.apply_chat_template([build_user_message({"type": "video"})])
    with pytest.raises(TypeError, match="select_in"):
        host_inputs(processor, messages)
    with pytest.raises(ValueError, match="own question"):
        host_inputs(processor, MESSAGES, "Why?")
