"""The paper's audio search engine (section 3.2): the similarity of each frame to each audio segment."""

import torch
from torch import nn
from torch.nn.functional import avg_pool1d, normalize

# The lengths, in trunk steps, of the patches and of the pooling kernels.
_PATCH_LENGTHS = (1, 2, 4)
_KERNEL_LENGTHS = (1, 5, 20)


class AudioEngine(nn.Module):
    """Scores every pair of frame and segment as cos(v, enc(a, query=v)).

    The frame determines only the attention weights. It is in no value and no residual, or the encoder
    could return the query itself and score well on any audio.

    Args:
        state_width: The width of the trunk's states.
        frame_width: The width of the vision encoder's features.
        width: The engine's own width.
        dropout: The rate of dropout on states and frames.
        visual_query: Without it, attention uses one learned query for all frames.
    """

    def __init__(self, state_width: int, frame_width: int, width: int, dropout: float, visual_query: bool) -> None:
        super().__init__()
        self.state_norm = nn.BatchNorm1d(state_width, affine=False)
        self.frame_norm = nn.BatchNorm1d(frame_width, affine=False)
        self.dropout = nn.Dropout(dropout)
        self.patches = nn.ModuleList(nn.Linear(state_width, width) for _ in _PATCH_LENGTHS)
        self.keys = nn.Linear(width, width, bias=False)
        self.queries = nn.Linear(frame_width, 3 * width)
        self.output = nn.Linear(width, frame_width, bias=False)
        self._visual_query = visual_query

    def forward(self, frames: torch.Tensor, states: torch.Tensor, mask: torch.Tensor) -> torch.Tensor:
        """Return cosines, [frames, segments].

        Args:
            frames: Frame features, [frames, frame width].
            states: Trunk states, [segments, steps, state width]. The segments are each other's context.
            mask: [segments, steps], false on padding. Every segment has at least one step of audio.
        """
        frames = self.dropout(self.frame_norm(normalize(frames, dim=-1) * frames.shape[-1] ** 0.5))
        unpadded_states = self.dropout(self.state_norm(states[mask]))
        states = unpadded_states.new_zeros(states.shape).index_put((mask,), unpadded_states)
        query_inputs = frames if self._visual_query else frames * 0  # With zeros, the bias is the learned query.
        intra_query, inter_query, fusion_query = self.queries(query_inputs).chunk(3, dim=-1)

        # The einsum axes are f: frames, s: segments, p: patches or components, w: width.
        patch_scales = []
        for length, embed in zip(_PATCH_LENGTHS, self.patches, strict=True):
            patches, patch_mask = _pool_mean(states, mask, length)
            patch_scales.append((embed(patches), patch_mask))

        # Intra-segment attention, over the patches of each scale.
        intra_outputs = []
        for patches, patch_mask in patch_scales:
            attention = self._compute_attention(intra_query, patches, patch_mask)
            intra_outputs.append(torch.einsum("fsp,spw->fsw", attention, patches))

        # Inter-segment attention, over one summary for each segment.
        finest_patches, _ = patch_scales[0]
        maxima = [_pool_max(*_pool_mean(finest_patches, mask, length)) for length in _KERNEL_LENGTHS]
        pooled = torch.stack(maxima, dim=1)
        summaries = pooled[:, -1]
        inter_output = self._compute_attention(inter_query, summaries) @ summaries

        # Fusion: attention over all of these components.
        shape = (len(frames), len(states), -1)
        broadcast_outputs = [output.expand(shape) for output in (inter_output[:, None], *pooled.unbind(1))]
        components = torch.stack([*intra_outputs, *broadcast_outputs], dim=2)
        logits = torch.einsum("fw,fspw->fsp", fusion_query @ self.keys.weight, components) / components.shape[-1] ** 0.5
        fused = torch.einsum("fsp,fspw->fsw", logits.softmax(dim=-1), components)
        return torch.einsum("fw,fsw->fs", normalize(frames, dim=-1), normalize(self.output(fused), dim=-1))

    def _compute_attention(
        self, queries: torch.Tensor, values: torch.Tensor, mask: torch.Tensor | None = None
    ) -> torch.Tensor:
        """Return each query's attention weights over the penultimate axis of `values`, 0 where `mask` is false."""
        logits = torch.einsum("fw,...w->f...", queries, self.keys(values)) / values.shape[-1] ** 0.5
        if mask is not None:
            logits = logits.masked_fill(~mask, -torch.inf)
        return logits.softmax(dim=-1)


def _pool_mean(states: torch.Tensor, mask: torch.Tensor, length: int) -> tuple[torch.Tensor, torch.Tensor]:
    """Return the mean of each `length` steps without padding, and a mask of the windows that contain audio."""
    unpadded_fractions = avg_pool1d(mask[:, None].to(states.dtype), length).transpose(1, 2)
    padded_means = avg_pool1d((states * mask[..., None]).transpose(1, 2), length).transpose(1, 2)
    return padded_means / unpadded_fractions.clamp_min(1 / length), unpadded_fractions[..., 0] > 0


def _pool_max(states: torch.Tensor, mask: torch.Tensor) -> torch.Tensor:
    """Return the maximum of `states`, [segments, steps, width], over the steps where `mask` is true."""
    return states.masked_fill(~mask[..., None], -torch.inf).amax(dim=1)
