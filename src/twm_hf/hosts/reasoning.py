"""Separating a reasoning model's answer from the reasoning that precedes it."""

from typing import NamedTuple

# The number of tokens that a model may generate in addition to `max_new_tokens` when it reasons.
MAX_REASONING_TOKENS = 8192

# Qwen, GLM and InternVL; Kimi; Mistral; Gemma 4.
_START_TAGS = ("<think>", "\u25c1think\u25b7", "[THINK]", "<|channel>")
_END_TAGS = ("</think>", "\u25c1/think\u25b7", "[/THINK]", "<channel|>")
REASONING_TAGS = _START_TAGS + _END_TAGS


class Completion(NamedTuple):
    """A model's output.

    Attributes:
        text: The answer, without reasoning. It is empty if the output ends inside the reasoning.
        has_reasoning: Whether tokens were spent on reasoning.
        truncated: Whether generation stopped before the model's end token.
    """

    text: str
    has_reasoning: bool
    truncated: bool


def has_open_reasoning_block(prompt: str) -> bool:
    """Return whether the chat template has opened a reasoning block at the end of `prompt`."""
    return prompt.rstrip().endswith(_START_TAGS)


def parse_completion(output: str, *, truncated: bool, starts_in_reasoning: bool = False) -> Completion:
    """Remove the reasoning block from the start of a model's output.

    Args:
        output: The generated text. The block's start tag is absent if it was part of the prompt.
        truncated: Whether generation stopped before the model's end token.
        starts_in_reasoning: Whether the prompt is known to end with a start tag.

    Returns:
        The answer. Tags that the answer merely quotes remain in it.
    """
    output = output.strip()
    for start_tag, end_tag in zip(_START_TAGS, _END_TAGS, strict=True):
        reasoning, separator, answer = output.partition(end_tag)
        quotes_tags = start_tag in reasoning and not (starts_in_reasoning or reasoning.startswith(start_tag))
        if separator and not quotes_tags:
            return Completion(answer.strip(), has_reasoning=True, truncated=truncated)
    if output.startswith(_START_TAGS) or (starts_in_reasoning and truncated):
        return Completion("", has_reasoning=True, truncated=truncated)
    return Completion(output, has_reasoning=False, truncated=truncated)
