"""A model's vision encoder, optimized for inference in the fastest precision that is safe on its device."""

import copy
import math
import threading
from itertools import chain
from typing import Any

import torch
from torch import nn
from torch.nn.functional import cosine_similarity, interpolate

from ..model import TWMModel
from ..model.adapter_layers import merge_adapter_layers
from ..model.encoder_adapters import get_clip_frame_count, pool_frames
from .int8 import quantize_linear_layers
from .precision import DType, normalize_dtype_name, resolve_float_dtype, uses_int8
from .weights import align_weights

# At low resolution a side has 160 pixels instead of 224, which halves the work.
LOW_RESOLUTION_SCALE = 5 / 7
# How many positions SigLIP uses as registers. See `_VariableSizeEmbeddings`.
REGISTER_COUNT = 4

_SIGLIP_MODEL_TYPE = "siglip_vision_model"
# Between both resolutions, SigLIP's base models reach about 0.98, and stay below 0.95 if a register is missing.
_MIN_LOW_RESOLUTION_COSINE = 0.96
# Small enough to share a GPU with a model server.
_ACCELERATOR_BATCH_SIZE = 32
# Int8 weights are packed once, and small batches reuse their memory. Float weights are packed again for each batch.
_CPU_INT8_BATCH_SIZE = 4
_CPU_FLOAT_BATCH_SIZE = 16


class FastVision:
    """Computes frame features with an optimized copy of a model's vision encoder. The model is not modified.

    The active peft adapters are merged into the copy, so they take no time and apply in every precision.

    Args:
        model: The model, on the device to use.
        dtype: The precision. None selects the fastest safe one, which on x86 without AMX is int8.

    Attributes:
        weights: The tensors that the features depend on: the model's own, except those with a merged adapter.
        precision: The name of the precision in use.
        batch_size: How many frames or clips to pass at once. At low resolution, pass twice as many.
    """

    def __init__(self, model: TWMModel, dtype: DType = None) -> None:
        self._device = model.device
        self._encoder = _copy_without_text_model(model.vision_encoder).eval()
        merge_adapter_layers(self._encoder)
        self._tower = getattr(self._encoder, "vision_model", self._encoder)
        self._config = self._tower.config
        self._optimization_lock = threading.Lock()
        self._is_optimized = False
        is_int8 = uses_int8(self._tower, dtype)
        self._dtype = torch.float32 if is_int8 else resolve_float_dtype(dtype, model.device)

        self.weights = list(self._encoder.state_dict().values())
        self.precision = "int8" if is_int8 else normalize_dtype_name(self._dtype)
        cpu_batch_size = _CPU_INT8_BATCH_SIZE if is_int8 else _CPU_FLOAT_BATCH_SIZE
        frames_per_batch = cpu_batch_size if model.device.type == "cpu" else _ACCELERATOR_BATCH_SIZE
        self.batch_size = math.ceil(frames_per_batch / (get_clip_frame_count(self._encoder.config) or 1))

    @torch.inference_mode()
    def __call__(
        self, pixel_values: torch.Tensor, *, low_resolution: bool = False, **image_inputs: torch.Tensor
    ) -> torch.Tensor:
        """Encode a batch of frames.

        Args:
            pixel_values: The processor's output, [frames, 3, height, width] or [clips, frames, 3, height, width].
            low_resolution: Whether to downscale the frames. Set it only if `has_low_resolution` returns True.
            **image_inputs: The processor's other outputs.

        Returns:
            float32 features, [frames, features].
        """
        # Optimization is deferred to the first frame, because a cached query encodes none.
        with self._optimization_lock:
            if not self._is_optimized:
                self._optimize_encoder()
                self._is_optimized = True
        pixel_values = pixel_values.to(self._device)
        if low_resolution:
            pixel_values = self._downscale_frames(pixel_values)
        image_inputs = {name: tensor.to(self._device) for name, tensor in image_inputs.items()}
        return pool_frames(self._encoder, pixel_values.to(self._dtype), **image_inputs).float()

    def has_low_resolution(self) -> bool:
        """Return whether the encoder gives nearly the same features at low resolution, on two test patterns."""
        if self._config.model_type != _SIGLIP_MODEL_TYPE:
            return False
        colour_grids = torch.rand(2, 3, 4, 4, generator=torch.Generator().manual_seed(0)) * 2 - 1
        patterns = interpolate(colour_grids, self._config.image_size, mode="bicubic")
        cosines = cosine_similarity(self(patterns), self(patterns, low_resolution=True))
        return bool(cosines.mean() > _MIN_LOW_RESOLUTION_COSINE)

    def _downscale_frames(self, pixel_values: torch.Tensor) -> torch.Tensor:
        """Resize square frames by about `LOW_RESOLUTION_SCALE`, to a whole number of patches."""
        patch_size = self._config.patch_size
        patches_per_side = max(1, round(pixel_values.shape[-1] * LOW_RESOLUTION_SCALE / patch_size))
        side = patches_per_side * patch_size
        return interpolate(pixel_values, (side, side), mode="bicubic", antialias=True)

    def _optimize_encoder(self) -> None:
        """Quantize or cast the copy of the encoder, and replace two of SigLIP's modules."""
        tower = self._tower
        if self.precision == "int8":
            quantize_linear_layers(tower.encoder)
        # `Module.to` would convert the tensors in place, and they are shared with the original model.
        converted_weights = {
            name: tensor.to(self._dtype)
            for name, tensor in self._encoder.state_dict().items()
            if tensor.is_floating_point()
        }
        self._encoder.load_state_dict(converted_weights, strict=False, assign=True)
        align_weights(self._encoder)
        if self._config.model_type == _SIGLIP_MODEL_TYPE:
            tower.embeddings = _VariableSizeEmbeddings(tower.embeddings)
            if tower.use_head:
                tower.head.attention = _SingleQueryAttention(tower.head.attention)


def _copy_without_text_model(encoder: Any) -> Any:
    """Return a copy of the modules of `encoder` that shares its tensors, and has None as its `text_model`."""
    # `deepcopy` substitutes an object's entry in the memo for a copy of it.
    memo: dict[int, object] = {id(tensor): tensor for tensor in chain(encoder.parameters(), encoder.buffers())}
    if hasattr(encoder, "text_model"):
        memo[id(encoder.text_model)] = None
    return copy.deepcopy(encoder, memo)


class _VariableSizeEmbeddings(nn.Module):
    """A replacement for SigLIP's patch embeddings that also accepts smaller frames.

    The encoder does not generalize to interpolated position embeddings, so each patch takes the nearest learned one.
    It also uses the positions with the largest norms as registers, which store information about the whole frame.
    The features degrade without them, so they are always present, as extra tokens.
    """

    def __init__(self, original: nn.Module) -> None:
        super().__init__()
        self.patch_embedding = original.get_submodule("patch_embedding")
        self._position_embeddings = original.get_parameter("position_embedding.weight").detach()
        self._full_grid_size = math.isqrt(len(self._position_embeddings))
        norms = self._position_embeddings.float().norm(dim=1)
        self._is_register = norms >= norms.topk(REGISTER_COUNT).values[-1]
        patch_bias = original.get_parameter("patch_embedding.bias").detach()
        self._register_tokens = self._position_embeddings[self._is_register] + patch_bias

    def forward(self, pixel_values: torch.Tensor, **_: object) -> torch.Tensor:
        """Convert square frames to tokens, [frames, tokens, width]."""
        grid = self.patch_embedding(pixel_values)
        grid_size = grid.shape[-1]
        patches = grid.flatten(2).transpose(1, 2)
        if grid_size == self._full_grid_size:
            return (patches + self._position_embeddings).contiguous()
        # For each row or column of the small grid: that of the full grid which contains its centre.
        nearest = (2 * torch.arange(grid_size, device=grid.device) + 1) * self._full_grid_size // (2 * grid_size)
        positions = (nearest[:, None] * self._full_grid_size + nearest).flatten()
        tokens = patches + self._position_embeddings[positions]
        patch_tokens = tokens[:, ~self._is_register[positions]]
        return torch.cat([patch_tokens, self._register_tokens.expand(len(tokens), -1, -1)], dim=1)


class _SingleQueryAttention(nn.Module):
    """A faster equivalent of SigLIP's pooling attention.

    There is only one query, so the key projection is applied to it and the value projection to the weighted sum,
    instead of both to every token.
    """

    def __init__(self, original: nn.MultiheadAttention) -> None:
        super().__init__()
        self.out_proj = original.out_proj
        self._weights = original.in_proj_weight.detach().unflatten(0, (3, original.num_heads, -1))
        self._biases = original.in_proj_bias.detach().unflatten(0, (3, original.num_heads, -1))

    def forward(self, probe: torch.Tensor, tokens: torch.Tensor, _: torch.Tensor) -> tuple[torch.Tensor]:
        """Pool `tokens`, [frames, tokens, width], to [frames, 1, width]. `probe` repeats the query for each frame."""
        query_weight, key_weight, value_weight = self._weights
        # The key bias adds the same value to every logit, so it does not affect the softmax.
        query_bias, _, value_bias = self._biases
        head_size = query_weight.shape[1]
        query = (query_weight @ probe[0, 0] + query_bias) / math.sqrt(head_size)
        projected_query = torch.einsum("hd,hdc->hc", query, key_weight)
        attention = (projected_query @ tokens.mT).softmax(dim=-1)
        values = torch.einsum("bhc,hdc->bhd", attention @ tokens, value_weight) + value_bias
        return (self.out_proj(values.flatten(1))[:, None],)
