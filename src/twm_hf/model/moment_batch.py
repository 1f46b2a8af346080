"""`TWMModel.forward` for a batch of whole videos with one query each."""

from collections.abc import Iterator
from typing import NamedTuple, Protocol

import torch
from torch import nn
from torch.nn.functional import normalize
from torch.nn.utils.rnn import pad_sequence

from ..scoring.head import ScoringHead
from .losses import compute_text_loss
from .moments import MomentLoss, MomentPrediction, pool_labelled_frames, predict_moments


class MomentModel(Protocol):
    """The parts of `TWMModel` that this module uses."""

    training: bool
    scoring_head: ScoringHead
    moment_loss: MomentLoss
    log_temperature: nn.Parameter

    @property
    def active_pairs_trained(self) -> torch.Tensor:
        """See `TWMModel`."""

    @property
    def projection(self) -> nn.Module:
        """See `TWMModel`."""

    def project(self, frame_features: torch.Tensor) -> torch.Tensor:
        """See `TWMModel`."""


class MomentBatch(NamedTuple):
    """The arguments of `TWMModel.forward` that have these names."""

    frame_features: torch.Tensor
    frame_spans: torch.Tensor
    frame_mask: torch.Tensor | None
    text_features: torch.Tensor
    reference_features: torch.Tensor | None
    target_spans: torch.Tensor | None
    video_ids: torch.Tensor | None
    text_ids: torch.Tensor | None
    train_projection: bool = False


class MomentOutput(NamedTuple):
    """The fields of `TWMOutput` that have these names."""

    loss: torch.Tensor | None
    spans: torch.Tensor
    span_logits: torch.Tensor
    presence_logits: torch.Tensor
    frame_logits: torch.Tensor


class _Row(NamedTuple):
    """One item of a batch, without padding. `target_spans` is [labels, 2]."""

    frame_embeds: torch.Tensor
    frame_spans: torch.Tensor
    text_embeds: torch.Tensor
    target_spans: torch.Tensor


def forward_moments(model: MomentModel, batch: MomentBatch) -> MomentOutput:
    """Run the scoring head on each item of `batch`, and compute the loss if the batch has labels.

    Raises:
        ValueError: `batch.reference_features` is None.
    """
    if batch.reference_features is None:
        raise ValueError("`frame_spans` needs `reference_features`. Build batches with MomentDataset and TWMCollator.")
    head = model.scoring_head
    # Cosines are multiplied by about 100, so half precision would round logits to whole numbers.
    with torch.autocast(batch.frame_features.device.type, enabled=False):
        reference_embeds = normalize(batch.reference_features.float(), dim=-1)
        rows = list(_split_rows(model, batch))
        predictions = []
        for row in rows:
            frame_logits = head.visual(row.frame_embeds, row.frame_spans, row.text_embeds, reference_embeds)
            predictions.append(predict_moments(head, frame_logits, row.frame_spans, row.frame_embeds))
        loss = None if batch.target_spans is None else _compute_loss(model, batch, rows, predictions)
    spans, span_logits, presence_logits, shot_logits = zip(*predictions, strict=True)
    return MomentOutput(
        loss=loss,
        spans=pad_sequence(list(spans), batch_first=True, padding_value=torch.nan),
        span_logits=pad_sequence(list(span_logits), batch_first=True, padding_value=-torch.inf),
        presence_logits=torch.stack(presence_logits),
        frame_logits=pad_sequence(list(shot_logits), batch_first=True, padding_value=-torch.inf),
    )


def get_anchored_parameters(model: MomentModel, *, include_projection: bool = True) -> dict[str, torch.Tensor]:
    """Return the parameters that `MomentLoss` keeps near their starting values, by their names in the model."""
    head_parameters = model.scoring_head.named_parameters(prefix="scoring_head")
    projection_parameters = model.projection.named_parameters(prefix="projection") if include_projection else []
    return dict([*head_parameters, *projection_parameters])


def _split_rows(model: MomentModel, batch: MomentBatch) -> Iterator[_Row]:
    """Embed each item, and remove its padding. Blank shots keep their zeros."""
    for index, frame_features in enumerate(batch.frame_features):
        frame_rows = slice(None) if batch.frame_mask is None else batch.frame_mask[index].bool()
        shot_features = frame_features[frame_rows]
        with torch.set_grad_enabled(batch.train_projection and torch.is_grad_enabled()):
            frame_embeds = model.project(shot_features).float() * shot_features.any(dim=1, keepdim=True)
        caption_features = torch.atleast_2d(batch.text_features[index])
        text_embeds = normalize(caption_features[caption_features.any(dim=1)].float(), dim=-1)
        frame_spans = batch.frame_spans[index][frame_rows]
        labels = frame_spans[:0] if batch.target_spans is None else batch.target_spans[index]
        yield _Row(frame_embeds, frame_spans, text_embeds, labels[~labels.isnan().any(dim=1)].float())


def _compute_loss(
    model: MomentModel, batch: MomentBatch, rows: list[_Row], predictions: list[MomentPrediction]
) -> torch.Tensor:
    """Sum the terms of `model.moment_loss`. Eq. 2 needs `train_projection`, and the anchor's needs training mode."""
    terms = model.moment_loss
    row_losses = [
        terms.compute_row_loss(prediction, row.target_spans) for prediction, row in zip(predictions, rows, strict=True)
    ]
    loss = torch.stack(row_losses).mean()
    if batch.train_projection:
        loss = loss + terms.contrastive_weight * _compute_contrastive_loss(model, batch, rows)
    if model.training:
        parameters = get_anchored_parameters(model, include_projection=batch.train_projection)
        loss = loss + terms.compute_anchor_penalty(parameters)
    return loss


def _compute_contrastive_loss(model: MomentModel, batch: MomentBatch, rows: list[_Row]) -> torch.Tensor:
    """Return Eq. 2 for the present queries. If the projection is being trained, they count as `pairs_trained`."""
    is_trained = model.training and any(weight.requires_grad for weight in model.projection.parameters())
    if is_trained:
        # Equal on all processes, which the number of present queries is not.
        model.active_pairs_trained.add_(len(rows))
    indices = [index for index, row in enumerate(rows) if len(row.target_spans)]
    if not indices:
        # Distributed training expects a gradient for every parameter.
        return 0 * model.log_temperature
    present_rows = [rows[index] for index in indices]
    frames = [pool_labelled_frames(row.frame_embeds, row.frame_spans, row.target_spans) for row in present_rows]
    texts = torch.stack([row.text_embeds[0] for row in present_rows])
    id_tensors = [ids[indices] for ids in (batch.video_ids, batch.text_ids) if ids is not None]
    loss, _ = compute_text_loss(
        torch.stack(frames)[:, None], texts, id_tensors, model.log_temperature, across_processes=False
    )
    return loss
