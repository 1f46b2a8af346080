"""InfoNCE, with negatives from every process."""

from collections.abc import Iterable
from typing import Any

import torch
from torch import distributed
from torch.nn.functional import cross_entropy

_MIN_TEMPERATURE = 0.005
# Segments overlap if their starts are closer than this, in segment lengths. The margin is for rounding errors.
_OVERLAP_DISTANCE = 0.99


def compute_text_loss(
    frames: torch.Tensor,
    texts: torch.Tensor,
    id_tensors: Iterable[torch.Tensor | None],
    log_temperature: torch.Tensor,
    *,
    across_processes: bool,
) -> tuple[torch.Tensor, int]:
    """Compute the paper's Eq. 2, which matches each frame with the text of its item.

    Args:
        frames: Frame embeddings, [items, frames, width].
        texts: Text embeddings, [items, width].
        id_tensors: Each is [items] or None. Items with an equal id in any of them are not each other's negatives.
        log_temperature: The logarithm of tau.
        across_processes: Whether the texts of the other processes are negatives too.

    Returns:
        The loss and the number of candidate texts.
    """
    candidates = _gather_batch(texts, across_processes)
    batch_offset = distributed.get_rank() * len(texts) if across_processes and _is_distributed() else 0
    is_related = torch.zeros(len(texts), len(candidates), dtype=torch.bool, device=texts.device)
    for ids in id_tensors:
        if ids is not None:
            is_related |= ids[:, None] == _gather_batch(ids, across_processes)
    item_indices = torch.arange(len(texts), device=texts.device).repeat_interleave(frames.shape[1])
    cosines = frames.flatten(0, 1) @ candidates.T
    loss = _compute_info_nce(cosines, batch_offset + item_indices, is_related[item_indices], log_temperature)
    return loss, len(candidates)


def compute_audio_loss(
    engine: torch.nn.Module,
    frames: torch.Tensor,
    states: torch.Tensor,
    mask: torch.Tensor,
    video_ids: torch.Tensor | None,
    segment_offsets: torch.Tensor | None,
    log_temperature: torch.Tensor,
    *,
    across_processes: bool,
) -> tuple[torch.Tensor, torch.Tensor]:
    """Compute the paper's Eq. 3, which matches each frame with its audio segment.

    Args:
        engine: The `AudioEngine`.
        frames: Frame features, [items, frames, width].
        states: The trunk states of each frame's segment, [items, frames, steps, width].
        mask: [items, frames, steps], false on padding. A segment that is all padding is omitted.
        video_ids: [items]. Overlapping segments of one video are not each other's negatives.
        segment_offsets: [items, frames]: the start of each segment in its video, in segment lengths.
        log_temperature: The logarithm of tau.
        across_processes: Whether the batches of the other processes are included.

    Returns:
        The loss and the engine's cosines, [segments, segments].
    """
    # The engine is small, so every process scores the whole batch, with the same statistics and context.
    has_audio = _gather_batch(mask.long(), across_processes).any(dim=-1)

    def gather_segments(tensor: torch.Tensor) -> torch.Tensor:
        return _gather_batch(tensor, across_processes)[has_audio]

    scores = engine(gather_segments(frames), gather_segments(states), gather_segments(mask.long()).bool())
    is_related = torch.zeros_like(scores, dtype=torch.bool)
    if video_ids is not None and segment_offsets is not None:
        segment_video_ids = gather_segments(video_ids[:, None].expand_as(segment_offsets))
        starts = gather_segments(segment_offsets)
        is_same_video = segment_video_ids[:, None] == segment_video_ids
        is_related = is_same_video & ((starts[:, None] - starts).abs() < _OVERLAP_DISTANCE)
    positives = torch.arange(len(scores), device=scores.device)
    return _compute_info_nce(scores, positives, is_related, log_temperature), scores


def _compute_info_nce(
    cosines: torch.Tensor, positives: torch.Tensor, is_related: torch.Tensor, log_temperature: torch.Tensor
) -> torch.Tensor:
    """Return the mean InfoNCE loss.

    Args:
        cosines: [anchors, candidates].
        positives: The index of each anchor's positive candidate.
        is_related: [anchors, candidates], true where a candidate must not count as a negative.
        log_temperature: The logarithm of tau.
    """
    is_excluded = is_related.scatter(1, positives[:, None], False)
    logits = cosines.float() / log_temperature.float().exp().clamp_min(_MIN_TEMPERATURE)
    return cross_entropy(logits.masked_fill(is_excluded, -torch.inf), positives)


def _is_distributed() -> bool:
    return distributed.is_available() and distributed.is_initialized()


def _gather_batch(tensor: torch.Tensor, across_processes: bool) -> torch.Tensor:
    """Return `tensor`, or with `across_processes` the equally sized batches of all processes, in rank order."""
    return _DifferentiableAllGather.apply(tensor) if across_processes and _is_distributed() else tensor


class _DifferentiableAllGather(torch.autograd.Function):
    """An all-gather that propagates the gradients of every process's loss back to this process's rows."""

    @staticmethod
    def forward(ctx: Any, tensor: torch.Tensor) -> torch.Tensor:
        parts = [torch.empty_like(tensor) for _ in range(distributed.get_world_size())]
        distributed.all_gather(parts, tensor.contiguous())
        return torch.cat(parts)

    @staticmethod
    def backward(ctx: Any, gradient: torch.Tensor) -> torch.Tensor:
        total = gradient.contiguous().clone()
        distributed.all_reduce(total)
        return total.chunk(distributed.get_world_size())[distributed.get_rank()]
