"""The span head against a direct evaluation of its definition."""

import math

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from twm_hf.scoring.span_head import SpanHead

DIP_THRESHOLD = 4


def compute_rise(scores, edge_index, width):
    if edge_index in (0, len(scores)):
        return 0
    return scores[edge_index : edge_index + width].mean() - scores[max(0, edge_index - width) : edge_index].mean()


def compute_expected_logit(values, scores, edges, cut_strengths, start, stop):
    cell_durations = np.diff(edges)
    span_scores = scores[start:stop]
    duration = edges[stop] - edges[start]
    mean = np.average(span_scores, weights=cell_durations[start:stop])
    counted_duration = min(edges[-1], values["max_prior_duration"])
    median_duration = math.sqrt(math.exp(values["log_base_duration"]) * counted_duration)
    median_duration *= (edges[-1] / counted_duration) ** values["long_video_weight"]
    log_ratio = math.log(duration / median_duration)

    logit = values["mean_weight"] * mean
    logit += values["peak_weight"] * span_scores.max() + values["minimum_weight"] * span_scores.min()
    logit += values["contrast_weight"] * (mean - np.average(scores, weights=cell_durations)) * log_ratio
    logit -= values["dip_penalty"] * max(0, np.ptp(span_scores) / DIP_THRESHOLD - 1)
    logit -= values["clear_dip_penalty"] * max(0, np.ptp(span_scores) / DIP_THRESHOLD - values["clear_dip_ratio"])
    for edge_index, sign in ((start, 1), (stop, -1)):
        logit += sign * values["rise_weight"] * compute_rise(scores, edge_index, 2)
        logit += sign * values["wide_rise_weight"] * compute_rise(scores, edge_index, 6)
        logit += values["cut_weight"] * np.nan_to_num(cut_strengths[edge_index], nan=values["default_cut_strength"])
        logit += math.log(cell_durations[max(0, edge_index - 1) : edge_index + 1].mean()) / 2
    return logit - (log_ratio / math.exp(values["log_duration_spread"])) ** 2 / 2 - math.log(duration)


@given(cell_count=st.integers(1, 14), seed=st.integers(0, 1000))
def test_span_head_with_random_cells_equals_definition(cell_count, seed):
    generator = np.random.default_rng(seed)
    scores = generator.normal(0, 4, cell_count)
    edges = np.append(0, generator.uniform(0.1, 30, cell_count).cumsum())
    cut_strengths = np.concatenate([[np.nan], generator.normal(size=cell_count - 1), [np.nan]])
    head = SpanHead().double()
    head.set_values(max_cell_count=9, minimum_weight=0.1, contrast_weight=0.2, wide_rise_weight=0.3)
    head.set_values(long_video_weight=0.4, log_duration_spread=0.5)
    values = head.get_values()

    starts, stops, logits = head(*map(torch.from_numpy, (scores, edges, cut_strengths)), DIP_THRESHOLD)

    spans = [(start, stop) for start in range(cell_count) for stop in range(start + 1, min(start + 9, cell_count) + 1)]
    assert list(zip(starts.tolist(), stops.tolist(), strict=True)) == spans
    expected = [compute_expected_logit(values, scores, edges, cut_strengths, *span) for span in spans]
    assert logits.tolist() == pytest.approx(expected)
    logits.logsumexp(dim=0).backward()
    assert all(weight.grad.isfinite() for weight in head.parameters())
