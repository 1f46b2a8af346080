"""The data collator for fine-tuning a host on selected frames."""

from collections.abc import Mapping, Sequence
from typing import Any

import torch
from transformers import BatchFeature

from ..hosts.conversations import Conversation, build_training_messages
from ..hosts.inputs import needs_special_tokens, prepare_conversation_inputs
from ..hosts.prompts import render_prompts
from ..hosts.wrapped import SelectingProcessor

# The label that the cross-entropy loss ignores.
_IGNORE_INDEX = -100


class ChatCollator:
    """Batches questions about videos for `Trainer`. Only the tokens of the last answer have `labels`.

    An item has either "messages" that end with the assistant's, or "video", "question" (or "text"), "answer", and
    optionally "choices", "start" and "end". Frames are selected by the user's text, never by an answer.

    Args:
        processor: The result of `WorkingMemory.wrap`.

    Raises:
        TypeError: `processor` is not wrapped.
    """

    def __init__(self, processor: SelectingProcessor) -> None:
        if not isinstance(processor, SelectingProcessor):
            raise TypeError(
                f"`processor` must be the result of `memory.wrap(processor)`, got {type(processor).__name__}."
            )
        self._processor = processor

    def __call__(self, items: Sequence[Mapping[str, Any]]) -> BatchFeature:
        """Select frames for each item, and prepare the batch.

        Args:
            items: Rows of the data set.

        Returns:
            The host's inputs with "labels", padded on the right.

        Raises:
            ValueError: An item has neither "messages" nor a "video", or has no answer.
        """
        conversations = [self._processor.select_in(_build_conversation(item), progress=False) for item in items]
        options: dict[str, Any] = {"template": {"add_generation_prompt": False}, "text": {"padding_side": "right"}}
        inputs = prepare_conversation_inputs(
            self._processor.__wrapped__, conversations, **options, **self._processor.input_options
        )
        answer_lengths = torch.tensor([[self._count_answer_tokens(conversation)] for conversation in conversations])
        answer_ends = inputs["attention_mask"].sum(dim=1, keepdim=True)
        answer_starts = answer_ends - answer_lengths
        positions = torch.arange(inputs["input_ids"].shape[1])
        is_outside_answer = (positions < answer_starts) | (positions >= answer_ends)
        inputs["labels"] = inputs["input_ids"].masked_fill(is_outside_answer, _IGNORE_INDEX)
        return inputs

    def _count_answer_tokens(self, conversation: Conversation) -> int:
        """Count the tokens of `conversation` that follow the prompt for its last message.

        Tokenizing the text is enough: the processor expands image placeholders, but those precede the answer.
        """
        processor = self._processor.__wrapped__
        config = self._processor.input_options["config"]
        (prompt,) = render_prompts(processor, [conversation[:-1]], {"add_generation_prompt": True}, config)
        (full_text,) = render_prompts(processor, [conversation], {"add_generation_prompt": False}, config)
        add_special_tokens = needs_special_tokens(processor, full_text)
        encoding = processor.tokenizer([prompt, full_text], add_special_tokens=add_special_tokens)
        prompt_ids, full_ids = encoding["input_ids"]
        return len(full_ids) - _measure_common_prefix(prompt_ids, full_ids)


def _measure_common_prefix(first: Sequence[int], second: Sequence[int]) -> int:
    """Return the number of leading elements that `first` and `second` share."""
    max_length = min(len(first), len(second))
    return next((index for index in range(max_length) if first[index] != second[index]), max_length)


def _build_conversation(item: Mapping[str, Any]) -> Conversation:
    """Return the "messages" of `item`, or build them from its video, question and answer."""
    if messages := item.get("messages"):
        last_role = messages[-1]["role"]
        if last_role != "assistant":
            raise ValueError(f"An item's messages must end with the assistant's answer, got the role {last_role!r}.")
        return list(messages)
    if item.get("video") is None:
        raise ValueError(
            f'An item needs "messages" or a "video", got the keys {list(item)}. '
            "Set `remove_unused_columns=False` in `TrainingArguments`."
        )
    video_part = {"type": "video", "video": item["video"], "start": item.get("start"), "end": item.get("end")}
    return build_training_messages(item, video_part)
