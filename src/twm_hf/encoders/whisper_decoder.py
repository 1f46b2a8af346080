"""The forward pass of Whisper's decoder, one token at a time, with preallocated key-value caches."""

from typing import Any

import torch
from torch import Tensor

from ..runtime.int8 import Int8Linear


class BatchDecoder:
    """The decoding state of a batch of audio windows, from which finished windows can be removed.

    Call `encode_audio` for each row, and then alternate `decode_step` and `retain_rows`.

    Args:
        model: A `WhisperForConditionalGeneration`.
        window_count: The initial number of rows.
        max_token_count: The maximum number of calls to `decode_step`.

    Attributes:
        window_indices: For each remaining row, the index of its window in the initial batch.
    """

    def __init__(self, model: Any, window_count: int, max_token_count: int) -> None:
        self.window_indices = list(range(window_count))
        self._model = model
        self._layers = model.get_decoder().layers
        self._position = 0
        embedding_weight = model.get_decoder().embed_tokens.weight
        device = embedding_weight.device
        self._self_attentions = [
            _CachedAttention(layer.self_attn, window_count, max_token_count, embedding_weight.dtype, device)
            for layer in self._layers
        ]
        # Every step reads the whole cross-attention cache, so on a CPU its size in bytes determines the speed.
        is_quantized = isinstance(model.proj_out, Int8Linear)
        cache_dtype = torch.float16 if is_quantized else embedding_weight.dtype
        self._cross_attentions = [
            _CachedAttention(layer.encoder_attn, window_count, model.config.max_source_positions, cache_dtype, device)
            for layer in self._layers
        ]

    def encode_audio(self, row: int, input_features: Tensor) -> None:
        """Run the encoder on one window's log-Mel `input_features`, and cache its keys and values for `row`.

        Windows are encoded one at a time, because a batch would overflow the CPU's caches.
        """
        encoder = self._model.get_encoder()
        states = encoder(input_features.to(encoder.device, encoder.dtype)).last_hidden_state
        states = states.to(self._model.get_decoder().dtype)
        for attention in self._cross_attentions:
            attention.store_keys_and_values(states, first_row=row, first_position=0)

    def decode_step(self, token_ids: Tensor) -> Tensor:
        """Append one of `token_ids` to each row, and return the next token's log probabilities, [rows, vocabulary]."""
        decoder = self._model.get_decoder()
        states = decoder.embed_tokens(token_ids[:, None]) + decoder.embed_positions.weight[self._position]
        layers = zip(self._layers, self._self_attentions, self._cross_attentions, strict=True)
        for layer, self_attention, cross_attention in layers:
            normalized_states = layer.self_attn_layer_norm(states)
            self_attention.store_keys_and_values(normalized_states, first_row=0, first_position=self._position)
            states += self_attention.compute_output(normalized_states, self._position + 1)
            states += cross_attention.compute_output(layer.encoder_attn_layer_norm(states))
            hidden_states = layer.activation_fn(layer.fc1(layer.final_layer_norm(states)))
            states += layer.fc2(hidden_states)
        self._position += 1
        logits: Tensor = self._model.proj_out(decoder.layer_norm(states[:, 0]))
        return logits.float().log_softmax(dim=1)

    def retain_rows(self, is_retained: list[bool]) -> list[int]:
        """Remove each row for which `is_retained` is False, by overwriting it with the last row.

        Returns:
            The previous index of each remaining row, in the new order.
        """
        remaining_rows = list(range(len(is_retained)))
        for row in reversed(range(len(is_retained))):
            if is_retained[row]:
                continue
            last_row = len(remaining_rows) - 1
            for attention in (*self._self_attentions, *self._cross_attentions):
                attention.copy_row(last_row, row)
            remaining_rows[row] = remaining_rows[last_row]
            remaining_rows.pop()
        self.window_indices = [self.window_indices[row] for row in remaining_rows]
        return remaining_rows


class _CachedAttention:
    """One attention layer, with a key-value cache for `row_count` rows of `position_count` positions."""

    def __init__(
        self, layer: Any, row_count: int, position_count: int, dtype: torch.dtype, device: torch.device
    ) -> None:
        self._layer = layer
        self._keys = torch.empty(row_count, layer.num_heads, layer.head_dim, position_count, dtype=dtype, device=device)
        self._values = torch.empty(
            row_count, layer.num_heads, position_count, layer.head_dim, dtype=dtype, device=device
        )

    def store_keys_and_values(self, states: Tensor, first_row: int, first_position: int) -> None:
        """Project `states`, [rows, positions, width], and cache the result from `first_row` and `first_position`."""
        rows = slice(first_row, first_row + len(states))
        positions = slice(first_position, first_position + states.shape[1])
        self._keys[rows, :, :, positions] = self._split_heads(self._layer.k_proj(states)).mT
        self._values[rows, :, positions] = self._split_heads(self._layer.v_proj(states))

    def copy_row(self, source_row: int, target_row: int) -> None:
        """Overwrite the cache of `target_row` with that of `source_row`."""
        self._keys[target_row] = self._keys[source_row]
        self._values[target_row] = self._values[source_row]

    def compute_output(self, states: Tensor, position_count: int | None = None) -> Any:
        """Attend from `states`, [rows, 1, width], to the first `position_count` cached positions, or else to all."""
        query = self._split_heads(self._layer.q_proj(states) * self._layer.scaling)
        keys = self._keys[: len(states), :, :, :position_count]
        values = self._values[: len(states), :, :position_count]
        weights = _compute_product(query, keys).softmax(dim=-1)
        return self._layer.out_proj(_compute_product(weights, values).view_as(states))

    def _split_heads(self, states: Tensor) -> Tensor:
        """Reshape [rows, positions, width] to [rows, heads, positions, head size]."""
        return states.unflatten(2, (self._layer.num_heads, -1)).transpose(1, 2)


def _compute_product(vectors: Tensor, matrices: Tensor) -> Tensor:
    """Multiply `vectors`, [..., 1, n], by `matrices`, [..., n, m], which may have a narrower dtype.

    An embedding bag computes the same weighted sum of rows, and on a CPU reads float16 far faster than `matmul`.
    """
    if vectors.dtype == matrices.dtype:
        return vectors @ matrices
    weights = vectors.flatten(0, -2).to(matrices.dtype)
    rows = torch.arange(weights.numel(), dtype=torch.int32, device=weights.device).view_as(weights)
    sums = torch.nn.functional.embedding_bag(rows, matrices.flatten(0, -2), mode="sum", per_sample_weights=weights)
    return sums.to(vectors.dtype).view(*vectors.shape[:-1], -1)
