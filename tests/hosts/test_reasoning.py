"""Local hosts that reason, with real processors and mocked generation."""

import pytest
import torch
from tokenizers.processors import TemplateProcessing

from twm_hf import Host
from twm_hf.hosts.reasoning import parse_completion
from twm_hf.pipelines import QuestionAnsweringPipeline

from . import tiny_hosts
from .samples import THREE_FRAMES

REASONING = "it has fur " * 20
SWITCHABLE_PROMPT_SUFFIX = '{{ "<think></think>" if enable_thinking is false else "<think>" }}'


def build_host(prompt_suffix, *, opens_block=False, special_tags=False, **options):
    """Return a host that reasons if the prompt ends with <think>, or if `opens_block` is set."""
    model, processor = tiny_hosts.build_seeded_host(tiny_hosts.build_qwen3_vl)
    tokenizer = processor.tokenizer
    tokenizer.backend_tokenizer.post_processor = TemplateProcessing(single="$A")  # No end token after the prompt.
    tokenizer.add_tokens(["<think>", "</think>"], special_tokens=special_tags)
    processor.chat_template += prompt_suffix
    model.outputs = []

    def generate(input_ids, max_new_tokens, **_):
        output = "cat</s>"
        if opens_block:
            output = f"<think>{REASONING}</think>{output}"
        elif tokenizer.decode(input_ids[0]).endswith("<think>"):
            output = f"{REASONING}</think>{output}"
        model.outputs.append(output)
        token_ids = tokenizer.encode(output, add_special_tokens=False)[:max_new_tokens]
        return torch.cat([input_ids, torch.tensor([token_ids] * len(input_ids))], dim=1)

    model.generate = generate
    return Host(model, processor, **options)


def remove_spaces(text):
    """Remove the space that the tiny tokenizer inserts between decoded tokens."""
    return text.replace(" ", "")


@pytest.mark.parametrize(("options", "expected"), [({}, False), ({"enable_thinking": True}, True)])
def test_host_with_switchable_template_reasons_only_on_request(options, expected):
    host = build_host(SWITCHABLE_PROMPT_SUFFIX, **options)
    host.answer([THREE_FRAMES], ["What?"])
    host.answer_without_video(["What?"])
    assert [REASONING in output for output in host.model.outputs] == [expected] * 2


@pytest.mark.parametrize("special_tags", [False, True])
@pytest.mark.parametrize(("prompt_suffix", "opens_block"), [("<think>", False), ("", True)])
def test_host_that_always_reasons_returns_only_the_answer(prompt_suffix, opens_block, special_tags):
    host = build_host(prompt_suffix, opens_block=opens_block, special_tags=special_tags)
    (answer,) = host.answer([THREE_FRAMES], ["What?"])
    assert REASONING in host.model.outputs[-1]
    assert remove_spaces(answer) == "cat"
    assert not answer.truncated


def test_host_with_context_exhausted_by_reasoning_returns_empty_truncated_answer():
    host = build_host("<think>")
    host.model.config.get_text_config().max_position_embeddings = 50
    (answer,) = host.answer_without_video(["What?"], max_new_tokens=4)
    assert answer == "…"
    assert answer.truncated


def test_pipeline_with_different_limits_in_batch_truncates_each_item_by_its_own(stubbed_memory, video):
    ask = QuestionAnsweringPipeline(stubbed_memory, host=build_host(""))
    rows = [{"video": video, "max_new_tokens": limit} for limit in (2, 64)]
    assert [result["truncated"] for result in ask(rows, "scene 2", num_frames=1, batch_size=2)] == [True, False]


@pytest.mark.parametrize(
    ("output", "expected"),
    [
        ("[THINK]Fur.[/THINK]A cat.", "A cat."),
        ("<|channel>thought\nFur.<channel|>A cat.", "A cat."),
        ("The slide shows <think> and </think> tags.", "The slide shows <think> and </think> tags."),
    ],
)
def test_parse_completion_removes_only_leading_reasoning(output, expected):
    assert parse_completion(output, truncated=False).text == expected
