"""Batching the items of the training data sets."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from torch.nn.utils.rnn import pad_sequence
from torch.utils.data import default_collate, default_convert

from ..model import TWMProcessor
from ..types import Floats

# The inputs of `MomentDataset` whose first axis differs between items.
_MOMENT_PADDING_VALUES = {"frame_features": 0, "frame_spans": 0, "frame_mask": False, "target_spans": math.nan}
# The inputs of `MomentDataset` that are equal for all items, and get no batch axis.
_SHARED_INPUTS = ("reference_features", "train_projection")


class TWMCollator:
    """Batches the items of `MomentDataset`, `TextPairs` or `SoundPairs`, for any `Trainer`.

    Args:
        processor: The model's processor, whose tokenizer defines the padding token.
    """

    def __init__(self, processor: TWMProcessor) -> None:
        self._token_padding_values = {"input_ids": processor.tokenizer.pad_token_id, "attention_mask": 0}

    def __call__(self, items: Sequence[dict[str, Any]]) -> dict[str, Any]:
        """Stack `items` into keyword arguments of `TWMModel.forward`. Tokens, shots and spans are right-padded."""
        has_moments = "frame_spans" in items[0]
        padding_values = _MOMENT_PADDING_VALUES if has_moments else self._token_padding_values
        batch = {}
        for name in items[0]:
            values = [item[name] for item in items]
            if name in padding_values:
                tensors = [torch.as_tensor(value) for value in values]
                batch[name] = pad_sequence(tensors, batch_first=True, padding_value=padding_values[name])
            elif name in _SHARED_INPUTS:
                batch[name] = default_convert(values[0])
            elif name == "text_features" and has_moments:
                batch[name] = _stack_captions(values)
            else:
                batch[name] = default_collate(values)
        return batch


def _stack_captions(features: Sequence[Floats]) -> torch.Tensor:
    """Pad each of `features`, [captions, width], by repeating its captions, which leaves the best one unchanged."""
    caption_indices = np.arange(max(map(len, features)))
    return torch.from_numpy(np.stack([rows.take(caption_indices, axis=0, mode="wrap") for rows in features]))
