"""A faster vision tower for SmolVLM, the default host, on a CPU. There the tower takes nearly all inference time."""

import threading
from typing import Any

import torch
from cachetools import LRUCache, cachedmethod
from torch import nn
from transformers.modeling_outputs import BaseModelOutputWithPooling

from ..model.digests import hash_weights
from ..runtime.int8 import quantize_linear_layers
from ..runtime.precision import DType, uses_int8

_FRAME_CACHE_SIZE = 64


def accelerate_smolvlm(model: Any, dtype: DType) -> None:
    """Cache the outputs of a SmolVLM model's vision tower, and quantize the tower if `dtype` allows int8.

    Args:
        model: Modified in place, for inference only. Other models, and one not entirely on the CPU, are unchanged.
        dtype: The precision that the caller requested.
    """
    if model.config.model_type == "smolvlm" and all(weight.is_cpu for weight in model.parameters()):
        tower = model.model.vision_model
        if uses_int8(tower, dtype):
            quantize_linear_layers(tower.encoder)
        model.model.vision_model = _CachingVisionTower(tower)


class _CachingVisionTower(nn.Module):
    """Encodes one frame at a time, with an LRU cache, because consecutive questions often share frames."""

    def __init__(self, tower: nn.Module) -> None:
        super().__init__()
        self.tower = tower
        self._cache: LRUCache[str, torch.Tensor] = LRUCache(_FRAME_CACHE_SIZE)
        self._lock = threading.Lock()

    def forward(self, pixel_values: torch.Tensor, patch_attention_mask: torch.Tensor, **_: Any) -> Any:
        hidden_states = map(self._encode_frame, pixel_values.split(1), patch_attention_mask.split(1), strict=True)
        return BaseModelOutputWithPooling(last_hidden_state=torch.cat(list(hidden_states)))

    @cachedmethod(lambda self: self._cache, key=lambda _, *inputs: hash_weights(inputs), lock=lambda self: self._lock)
    def _encode_frame(self, pixel_values: torch.Tensor, patch_attention_mask: torch.Tensor) -> torch.Tensor:
        return self.tower(pixel_values=pixel_values, patch_attention_mask=patch_attention_mask).last_hidden_state
