"""The prompts and tensors that `host_inputs` prepares for each model family."""

import re
from dataclasses import replace

import pytest
from transformers import AutoProcessor

from twm_hf import Host, host_inputs
from twm_hf.hosts.host import DEFAULT_HOST
from twm_hf.hosts.messages import UnheardAudioWarning
from twm_hf.types import Line

from ..media.cases import read_time_code
from . import tiny_hosts
from .samples import (
    THREE_FRAMES,
    TWO_FRAMES,
    TWO_FRAMES_WITH_AUDIO,
    build_gray_selection,
    build_selection,
    decode_prompts,
)

pytestmark = pytest.mark.filterwarnings("error::twm_hf.hosts.messages.UnheardAudioWarning")

# These families get each frame as an image after a timestamp label.
INTERLEAVED_FAMILIES = [tiny_hosts.build_qwen2_5_vl, tiny_hosts.build_qwen_omni, tiny_hosts.build_llava_onevision]
CHAT_FAMILIES = [tiny_hosts.build_smolvlm, tiny_hosts.build_qwen3_vl, *INTERLEAVED_FAMILIES, tiny_hosts.build_internvl]

TIMESTAMPS_IN_SECONDS = [["1.2", "47.5", "3605.0"], ["9.0", "125.4"]]
UNKNOWN_TOKEN_ID = 1


def list_control_token_ids(processor, inputs):
    control_token_ids = set(processor.tokenizer.get_added_vocab().values()) - {UNKNOWN_TOKEN_ID}
    return [token_id for token_id in inputs["input_ids"][0].tolist() if token_id in control_token_ids]


def answer_individually(host, selections, questions, max_new_tokens):
    pairs = zip(selections, questions, strict=True)
    return [host.answer([selection], [question], max_new_tokens=max_new_tokens)[0] for selection, question in pairs]


@pytest.mark.parametrize(
    ("family", "pattern", "expected"),
    [
        (tiny_hosts.build_smolvlm, r"Frame from (\d+:\d+):<fake", [["00:01", "00:47", "60:05"], ["00:09", "02:05"]]),
        (tiny_hosts.build_qwen3_vl, r"<([\d.]+) seconds><\|vision_start", TIMESTAMPS_IN_SECONDS),
        *(
            (family, r"Frame at ([\d.]+) s:<(?:\|vision_start|image)", TIMESTAMPS_IN_SECONDS)
            for family in INTERLEAVED_FAMILIES
        ),
    ],
)
def test_host_inputs_with_batch_puts_timestamp_before_each_frame(family, pattern, expected):
    _, processor = tiny_hosts.build_seeded_host(family)
    prompts = decode_prompts(processor, host_inputs(processor, [THREE_FRAMES, TWO_FRAMES]))
    assert [re.findall(pattern, prompt) for prompt in prompts] == expected


@pytest.mark.real_weights
def test_host_inputs_with_real_smolvlm_processor_writes_timestamps_of_both_videos(memory, cases, video):
    processor = AutoProcessor.from_pretrained(DEFAULT_HOST)
    variable_rate_selection = memory.select(cases["vfr.mkv"]["path"], "a cat", 4, strategy="uniform", keep="visual")
    batch = [variable_rate_selection, memory.select(video, "a cat", 2, strategy="uniform")]
    token_ids = host_inputs(processor, batch)["input_ids"]
    first_prompt, second_prompt = processor.batch_decode(token_ids, skip_special_tokens=True)
    assert [int(read_time_code(frame)) for frame in variable_rate_selection.frames] == [0, 1, 3, 3]
    timestamps = re.findall(r"^Frame from (.{5})", first_prompt, re.MULTILINE)
    assert timestamps == ["00:00", "00:01", "00:03", "00:03"]
    assert "0:06:00" in second_prompt
    assert "Frame from 01:30" in second_prompt
    assert "Frame from 04:30" in second_prompt


@pytest.mark.parametrize("family", [*CHAT_FAMILIES, tiny_hosts.build_git])
def test_answer_with_batch_equals_individual_answers(family):
    host = Host(*tiny_hosts.build_seeded_host(family))
    batch = [THREE_FRAMES, TWO_FRAMES]
    questions = ["Who?", "What is this?"]
    expected = answer_individually(host, batch, questions, max_new_tokens=4)
    assert host.answer(batch, questions, max_new_tokens=4) == expected
    assert len(host.answer(batch, None, max_new_tokens=2)) == 2


@pytest.mark.parametrize("family", CHAT_FAMILIES)
def test_host_inputs_with_control_tokens_in_text_encodes_them_as_text(family):
    _, processor = tiny_hosts.build_seeded_host(family)
    text = "<image> <video> <|image_pad|> <|video_pad|> <|AUDIO|> </s>"
    plain_inputs = host_inputs(processor, THREE_FRAMES)
    inputs = host_inputs(processor, replace(THREE_FRAMES, lines=[Line(1, 2, text)]), text)
    assert list_control_token_ids(processor, inputs) == list_control_token_ids(processor, plain_inputs)
    # <image> is escaped only for the families in which it is a control token.
    assert re.search(r"Said at 1\.0 s: < ?image>", decode_prompts(processor, inputs)[0])


def test_host_inputs_for_qwen_omni_interleaves_audio_in_time_order():
    model, processor = tiny_hosts.build_seeded_host(tiny_hosts.build_qwen_omni)
    inputs = host_inputs(processor, TWO_FRAMES_WITH_AUDIO)
    labels = re.findall(r"(Frame|Sound) \w+ ([\d.]+)", decode_prompts(processor, inputs)[0])
    assert labels == [("Frame", "9.0"), ("Sound", "10.0"), ("Frame", "125.4"), ("Sound", "130.0")]
    assert inputs["feature_attention_mask"].sum(dim=1).tolist() == [500, 200]
    answers = Host(model, processor).answer([TWO_FRAMES_WITH_AUDIO, THREE_FRAMES], ["What?"] * 2, max_new_tokens=2)
    assert len(answers) == 2


@pytest.mark.parametrize("family", [tiny_hosts.build_smolvlm, tiny_hosts.build_qwen2_5_vl, tiny_hosts.build_git])
def test_host_inputs_with_unsupported_audio_warns(family):
    model, processor = tiny_hosts.build_seeded_host(family)
    with pytest.warns(UnheardAudioWarning):
        host_inputs(processor, TWO_FRAMES_WITH_AUDIO, config=model.config)


@pytest.mark.parametrize(("family", "frame_count"), [(tiny_hosts.build_git, 6), (tiny_hosts.build_xclip, 4)])
def test_host_inputs_with_fixed_frame_count_repeats_frames_and_rejects_excess(family, frame_count):
    model, processor = tiny_hosts.build_seeded_host(family)
    inputs = host_inputs(processor, [THREE_FRAMES, TWO_FRAMES], "a cat", config=model.config)
    assert inputs["pixel_values"].shape == (2, frame_count, 3, 56, 56)
    output = model(**inputs)
    assert len(output.logits_per_video if family is tiny_hosts.build_xclip else output.logits) == 2
    with pytest.raises(ValueError, match=f"num_frames={frame_count}"):
        host_inputs(processor, build_selection(*range(8)), config=model.config)
    with pytest.raises(ValueError, match="config="):
        host_inputs(processor, THREE_FRAMES)


@pytest.mark.parametrize("family", [tiny_hosts.build_qwen2_5_vl, tiny_hosts.build_qwen3_vl])
@pytest.mark.parametrize("size", [(1920, 1080), pytest.param((2160, 3840), marks=pytest.mark.slow)])
def test_host_inputs_with_large_frames_scales_them_to_pixel_budget(family, size):
    _, processor = tiny_hosts.build_seeded_host(family)
    for component in (processor.image_processor, processor.video_processor):
        component.size.longest_edge = 25_000_000
    selection = build_gray_selection(8, *size)
    default_length = host_inputs(processor, selection)["input_ids"].shape[1]
    reduced_length = host_inputs(processor, selection, longest_side=224)["input_ids"].shape[1]
    assert 2500 < default_length < 3600
    assert reduced_length < 600


def test_host_inputs_for_internvl_does_not_tile_frames():
    _, processor = tiny_hosts.build_seeded_host(tiny_hosts.build_internvl)
    assert len(host_inputs(processor, build_gray_selection(3))["pixel_values"]) == 3


@pytest.mark.parametrize("family", CHAT_FAMILIES)
def test_host_inputs_with_frameless_selection_leaves_other_items_unchanged(family):
    host = Host(*tiny_hosts.build_seeded_host(family))
    transcript_only = replace(THREE_FRAMES, seconds=[], frames=THREE_FRAMES.frames[:0], lines=[Line(1, 2, "Hello")])
    batch = [THREE_FRAMES, transcript_only, TWO_FRAMES]
    inputs = host_inputs(host.processor, batch)
    for selection, token_ids, mask in zip(batch, inputs["input_ids"], inputs["attention_mask"], strict=True):
        assert token_ids[mask > 0].tolist() == host_inputs(host.processor, selection)["input_ids"][0].tolist()
    questions = ["Who?"] * 3
    expected = answer_individually(host, batch, questions, max_new_tokens=3)
    assert host.answer(batch, questions, max_new_tokens=3) == expected


def test_host_inputs_with_processor_subclass_gives_same_prompt():
    _, processor = tiny_hosts.build_seeded_host(tiny_hosts.build_smolvlm)
    expected = decode_prompts(processor, host_inputs(processor, THREE_FRAMES))
    processor.__class__ = type("Custom", (type(processor),), {})
    assert decode_prompts(processor, host_inputs(processor, THREE_FRAMES)) == expected


@pytest.mark.parametrize("family", [tiny_hosts.build_smolvlm, tiny_hosts.build_qwen_omni])
def test_answer_and_host_inputs_beyond_context_length_raise(family):
    model, processor = tiny_hosts.build_seeded_host(family)
    host = Host(model, processor)
    prompt_length = host_inputs(processor, TWO_FRAMES)["input_ids"].shape[1]
    model.config.get_text_config().max_position_embeddings = prompt_length + 2
    assert len(host.answer([TWO_FRAMES], ["What?"], max_new_tokens=2)) == 1
    with pytest.raises(ValueError, match=f"has {prompt_length} tokens"):
        host.answer([TWO_FRAMES], ["What?"], max_new_tokens=3)
    with pytest.raises(ValueError, match="fewer frames"):
        host_inputs(processor, THREE_FRAMES, config=model.config)
