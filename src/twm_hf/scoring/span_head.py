"""The logit, for every span of a video, that it is the moment that the query describes."""

from typing import NamedTuple

import torch
from torch.nn.functional import pad

from .weights import ScalarWeights, Weight

# The widths, in cells, of the windows on each side of an edge between which the rise of the scores is measured.
_NARROW_WINDOW_CELLS = 2
_WIDE_WINDOW_CELLS = 6


class SpanLogits(NamedTuple):
    """The candidate spans. Span i consists of the cells `starts[i]:stops[i]`, and has the logit `logits[i]`."""

    starts: torch.Tensor
    stops: torch.Tensor
    logits: torch.Tensor


class SpanHead(ScalarWeights):
    """A log-linear model over runs of cells. The softmax of its logits is the distribution over spans.

    A span's logit is the sum of three terms: one for the scores inside it, one for its two edges, and a log-normal
    prior on its duration. Weights that start at 0 are features that only training puts to use.
    """

    max_cell_count = Weight(48)

    # Per logit of the span's mean score (weighted by duration), its highest score and its lowest score.
    mean_weight = Weight(0.38, scale=0.2)
    peak_weight = Weight(0.5, scale=0.2)
    minimum_weight = Weight(0, scale=0.1)
    # Per logit by which its mean exceeds the video's mean, times the log of its duration relative to the median.
    contrast_weight = Weight(0, scale=0.1)
    # The penalty per dip threshold, after the first, between its highest and lowest scores. Below 0 it counts as 0.
    dip_penalty = Weight(6, scale=3)
    # The further penalty per dip threshold after this many. It is not trained, so that a head that was fitted to long
    # events in noisy scores still separates short events in clean ones.
    clear_dip_penalty = Weight(6)
    clear_dip_ratio = Weight(2)

    # Per logit by which the score rises at its start, or falls at its end, over a narrow and over a wide window.
    rise_weight = Weight(0.07, scale=0.1)
    wide_rise_weight = Weight(0, scale=0.1)
    # Per standard deviation of visual change at each of its edges.
    cut_weight = Weight(0.5, scale=0.2)
    # The visual change that is assumed at the ends of the range, and at edges that are not those of shots.
    default_cut_strength = Weight(3, scale=1)

    # The median duration is the geometric mean of the base and of the video's duration, which counts up to the limit.
    log_base_duration = Weight(1.791759, scale=1)
    max_prior_duration = Weight(120)
    # Added to the log of the median for each e-fold by which the video exceeds that limit.
    long_video_weight = Weight(0, scale=0.2)
    # The log of the prior's standard deviation, which is itself in log units.
    log_duration_spread = Weight(0, scale=0.4)

    # The dip threshold is the smallest drop in score that is not noise: small on slides, and large in an edited film.
    # It is `dip_noise_ratio * (the median absolute change of the score over the lag + noise_floor)`.
    noise_lag_seconds = Weight(3)
    noise_floor = Weight(0.5)
    dip_noise_ratio = Weight(6)
    # Below this dip threshold, the scores locate a moment's edges more reliably, and are scaled up in proportion.
    reference_dip_threshold = Weight(5)

    def forward(
        self, scores: torch.Tensor, edges: torch.Tensor, cut_strengths: torch.Tensor, dip_threshold: float
    ) -> SpanLogits:
        """Enumerate the spans of up to `max_cell_count` cells, and compute the logit of each.

        Args:
            scores: [cells]: the fused logits.
            edges: [cells + 1]: the boundaries of the cells, in seconds.
            cut_strengths: [cells + 1]: the standardized visual change at each edge, or NaN if that is unknown.
            dip_threshold: In the units of `scores`.

        Returns:
            The spans, ordered by start and then by stop.
        """
        cell_count = len(scores)
        window_length = min(cell_count, round(self.max_cell_count))
        cell_indices = torch.arange(cell_count, device=scores.device)
        # Element [i, j] of this mask, and of each window, stands for the span of the cells i to i + j.
        is_valid = cell_indices[:, None] + cell_indices[:window_length] < cell_count
        starts, offsets = is_valid.nonzero(as_tuple=True)
        stops = starts + offsets + 1

        def get_windows(values: torch.Tensor) -> torch.Tensor:
            return pad(values, (0, window_length - 1)).unfold(0, window_length, 1)

        cell_durations = edges.diff()
        video_duration = cell_durations.sum()
        durations = get_windows(cell_durations).cumsum(dim=1)[is_valid]
        means = get_windows(scores * cell_durations).cumsum(dim=1)[is_valid] / durations
        peaks = get_windows(scores).cummax(dim=1).values[is_valid]
        minima = get_windows(scores).cummin(dim=1).values[is_valid]
        contrasts = means - scores @ cell_durations / video_duration
        log_ratios = durations.log() - self._compute_log_median_duration(video_duration)

        logits = self.mean_weight * means + self.peak_weight * peaks + self.minimum_weight * minima
        logits = logits + self.contrast_weight * contrasts * log_ratios
        dip_ratios = (peaks - minima) / dip_threshold
        logits = logits - self.dip_penalty.relu() * (dip_ratios - 1).relu()
        logits = logits - self.clear_dip_penalty * (dip_ratios - self.clear_dip_ratio).relu()

        boundaries = self._compute_boundary_logits(cell_durations, cut_strengths)
        rises = self.rise_weight * _compute_rises(scores, _NARROW_WINDOW_CELLS)
        rises = rises + self.wide_rise_weight * _compute_rises(scores, _WIDE_WINDOW_CELLS)
        logits = logits + (boundaries + rises)[starts] + (boundaries - rises)[stops]

        logits = logits - (log_ratios / self.log_duration_spread.exp()) ** 2 / 2 - durations.log()
        return SpanLogits(starts, stops, logits)

    def _compute_log_median_duration(self, video_duration: torch.Tensor) -> torch.Tensor:
        log_counted_duration = video_duration.clamp_max(self.max_prior_duration).log()
        log_excess = video_duration.log() - log_counted_duration
        return (self.log_base_duration + log_counted_duration) / 2 + self.long_video_weight * log_excess

    def _compute_boundary_logits(self, cell_durations: torch.Tensor, cut_strengths: torch.Tensor) -> torch.Tensor:
        """Return, for each edge, the prior logit that a span starts or ends there."""
        cut_strengths = torch.where(cut_strengths.isnan(), self.default_cut_strength, cut_strengths)
        # Where cells are long, edges are sparse, so each represents more time.
        padded_durations = torch.cat([cell_durations[:1], cell_durations, cell_durations[-1:]])
        adjacent_durations = (padded_durations[:-1] + padded_durations[1:]) / 2
        return self.cut_weight * cut_strengths + adjacent_durations.log() / 2


def _compute_rises(scores: torch.Tensor, width: int) -> torch.Tensor:
    """Return, for each edge, the mean of up to `width` scores after it minus that before it. Both ends get 0."""
    margins = width - 1, width - 1
    sums = pad(scores, margins).unfold(0, width, 1).sum(dim=1)
    counts = pad(torch.ones_like(scores), margins).unfold(0, width, 1).sum(dim=1)
    # Element i is the mean of the window that ends with cell i.
    means = sums / counts
    return pad(means[width:] - means[:-width], (1, 1))
