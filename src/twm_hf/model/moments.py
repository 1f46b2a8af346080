"""The scoring head's forward pass on whole videos, and its loss."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field, fields
from typing import NamedTuple

import torch
from torch.nn.functional import binary_cross_entropy_with_logits, cross_entropy, normalize

from ..scoring.head import ScoringHead
from ..scoring.time_grid import TIME_TOLERANCE_SECONDS, TimeGrid
from ..scoring.weights import measure_distance
from ..types import VISUAL_KIND, Evidence, Track

_HEAD_PREFIX = "scoring_head."
_TIME_DECIMALS = round(-math.log10(TIME_TOLERANCE_SECONDS))


class MomentPrediction(NamedTuple):
    """The scoring head's output for one query on one video.

    Attributes:
        spans: [spans, 2]: the start and end of each candidate, in seconds.
        span_logits: [spans]. Their softmax is the distribution from which a search decodes its moments.
        presence_logit: A scalar. Its sigmoid is a search's `confidence`.
        frame_logits: [shots]: the scores from which they were computed.
    """

    spans: torch.Tensor
    span_logits: torch.Tensor
    presence_logit: torch.Tensor
    frame_logits: torch.Tensor


def predict_moments(
    head: ScoringHead, frame_logits: torch.Tensor, frame_spans: torch.Tensor, frame_embeds: torch.Tensor | None = None
) -> MomentPrediction:
    """Compute the span distribution and the presence logit as a search does, but with gradients.

    Args:
        head: The weights.
        frame_logits: [shots]: the output of `head.visual`, or any other score curve on that scale.
        frame_spans: [shots, 2]: the start and end of each shot, in order.
        frame_embeds: [shots, width], from which cuts are detected. None if there are only scores.

    Returns:
        The prediction.
    """
    features = None if frame_embeds is None else frame_embeds.detach().float().cpu().numpy()
    track = Track(frame_spans.cpu().double().numpy(), features)
    evidence = Evidence(VISUAL_KIND, track, frame_logits.detach().cpu().double().numpy())
    # The grid rounds the edges of shots. An unrounded range would add a cell whose duration is 0 in float32.
    rounded_spans = track.spans.round(_TIME_DECIMALS)
    grid = TimeGrid(head, [evidence], (rounded_spans.min(), rounded_spans.max()), [frame_logits])
    starts, stops, span_logits = grid.compute_span_logits(grid.moment_score_scale)
    edges = frame_logits.new_tensor(grid.edges)
    presence_logit = head.presence.confidence_slope * grid.compute_presence_logit()
    spans = torch.stack([edges[starts], edges[stops]], dim=1)
    return MomentPrediction(spans, span_logits, presence_logit, frame_logits)


@dataclass
class MomentLoss:
    """The terms of the loss on (video, text, spans) rows. Set `model.moment_loss` to change their weights.

    Attributes:
        span_weight: For the cross-entropy between the span distribution and `softmax(iou_sharpness * IoU)`.
        iou_sharpness: Labels do not fall on the edges of shots, so the target is spread over the spans near them.
        presence_weight: For the binary cross-entropy of the presence logit.
        contrastive_weight: For the paper's Eq. 2, between each text and the frames inside its spans.
        head_anchor_weight: For half the squared distance of the head from its starting weights, each in units of its
            scale. The default is safe for a few dozen rows. A lower value fits span lengths better, and can lose hits.
        projection_anchor_weight: For half the squared distance of the projection from its starting weights.
        starting_weights: The anchor, by parameter name. By default, the weights at the first training step.

    Raises:
        ValueError: A weight is negative or not a finite number.
    """

    span_weight: float = 1
    iou_sharpness: float = 20
    presence_weight: float = 1
    contrastive_weight: float = 0.1
    head_anchor_weight: float = 1
    projection_anchor_weight: float = 1
    starting_weights: dict[str, torch.Tensor] = field(default_factory=dict, repr=False)

    def __post_init__(self) -> None:
        for name, value in self.get_weights().items():
            if not isinstance(value, int | float) or not 0 <= value < math.inf:
                raise ValueError(f"`{name}` must be a finite number of at least 0, got {value!r}.")

    def get_weights(self) -> dict[str, float]:
        """Return the value of each attribute but `starting_weights`, by name."""
        return {entry.name: getattr(self, entry.name) for entry in fields(self) if entry.name != "starting_weights"}

    def compute_row_loss(self, prediction: MomentPrediction, target_spans: torch.Tensor) -> torch.Tensor:
        """Return the span and presence terms for one row, whose `target_spans` are [labels, 2], or empty if absent."""
        is_present = len(target_spans) > 0
        presence_target = torch.full_like(prediction.presence_logit, is_present)
        loss = self.presence_weight * binary_cross_entropy_with_logits(prediction.presence_logit, presence_target)
        if not is_present:
            return loss
        best_ious = compute_ious(prediction.spans, target_spans).amax(dim=1)
        span_targets = (self.iou_sharpness * best_ious).softmax(dim=0)
        return loss + self.span_weight * cross_entropy(prediction.span_logits, span_targets)

    def record_starting_weights(self, parameters: Mapping[str, torch.Tensor]) -> None:
        """Make the current values of `parameters` the anchor."""
        self.starting_weights = {name: weight.detach().clone() for name, weight in parameters.items()}

    def compute_anchor_penalty(self, parameters: Mapping[str, torch.Tensor]) -> torch.Tensor | float:
        """Return the weighted distance from the anchor of the trainable `parameters` of the head and the projection."""
        if not self.starting_weights:
            self.record_starting_weights(parameters)
        penalty: torch.Tensor | float = 0
        for name, weight in parameters.items():
            if not weight.requires_grad or name not in self.starting_weights:
                continue
            start = self.starting_weights[name].to(weight)
            if name.startswith(_HEAD_PREFIX):
                penalty = penalty + self.head_anchor_weight * measure_distance(weight, start).square().sum() / 2
            else:
                penalty = penalty + self.projection_anchor_weight * (weight - start).square().sum() / 2
        return penalty


def compute_ious(spans: torch.Tensor, other_spans: torch.Tensor) -> torch.Tensor:
    """Return the IoU of each of `spans`, [n, 2], with each of `other_spans`, [m, 2], as [n, m]."""
    starts, ends = spans[:, None].unbind(dim=-1)
    other_starts, other_ends = other_spans.unbind(dim=-1)
    intersections = (ends.minimum(other_ends) - starts.maximum(other_starts)).relu()
    return intersections / (ends.maximum(other_ends) - starts.minimum(other_starts))


def pool_labelled_frames(
    frame_embeds: torch.Tensor, frame_spans: torch.Tensor, target_spans: torch.Tensor
) -> torch.Tensor:
    """Return the unit-length mean of `frame_embeds`, weighted by the time that each shares with `target_spans`."""
    starts, ends = frame_spans[:, None].unbind(dim=-1)
    overlaps = (ends.minimum(target_spans[:, 1]) - starts.maximum(target_spans[:, 0])).relu().sum(dim=1)
    return normalize(overlaps.to(frame_embeds) @ frame_embeds, dim=0)
