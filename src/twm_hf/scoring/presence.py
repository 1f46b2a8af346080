"""Presence prediction: whether a video contains a match for the query."""

import torch

from .weights import ScalarWeights, Weight


class PresenceHead(ScalarWeights):
    """Pools the logits of all cells into the logit that the video has a match.

    logit = log(sum over kinds and cells of exp(score) * minutes) - duration_exponent * log(covered minutes)
    """

    # The summed odds are divided by the duration to this power. A longer video has more chances of a false match, which
    # suggests 1 (the mean), but a true match is a smaller fraction of it, which suggests 0 (the sum).
    # It applies to every kind, so training on frames must not change it. That fits `VisualCalibration.duration_weight`.
    duration_exponent = Weight(0.25)
    # Per logit: the slope of the sigmoid that gives the confidence.
    confidence_slope = Weight(0.6, scale=0.2)

    def forward(self, logits_by_kind: torch.Tensor, durations: torch.Tensor, is_covered: torch.Tensor) -> torch.Tensor:
        """Compute the presence logit, in the units of the evidence. One minute with a score of 0 gives 0.

        Args:
            logits_by_kind: [kinds, cells], with `-inf` where a kind does not cover a cell.
            durations: [cells], in seconds.
            is_covered: [cells]: whether any evidence covers the cell.

        Returns:
            A scalar, which is `-inf` without evidence.
        """
        # A range under one second counts as one second: an image is visible however briefly it is displayed.
        minutes = durations / durations.sum().clamp_max(1) / 60
        total_logit = (logits_by_kind + minutes.log()).flatten().logsumexp(dim=0)
        if not is_covered.any():
            return total_logit
        return total_logit - self.duration_exponent * minutes[is_covered].sum().log()

    def to_confidence(self, logit: float) -> float:
        """Convert a `logit` in the units of the evidence to a probability."""
        return torch.sigmoid(self.confidence_slope * logit).item()
