"""Regression floors for hit rate and mIoU, on the arrays from generate_synthetic_scores.py.

The floors are at most 0.025 below the measured values. They detect a regression, and do not estimate accuracy on real
videos. A change that is better on real videos may lower them.
"""

from functools import cache
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pytest

from twm_hf import Evidence, Track
from twm_hf._utils.time_indexing import compute_midpoints
from twm_hf.scoring.frame_scores import find_top_indices
from twm_hf.scoring.head import ScoringHead
from twm_hf.scoring.ranking import Ranking

HEAD = ScoringHead().copy_for_search()
ARRAYS_PATH = Path(__file__).with_name("synthetic_scores.npz")


class Case(NamedTuple):
    """One query on one video. `labelled_spans` has a row of (start, end) for each occurrence."""

    evidence: Evidence
    ranking: Ranking
    labelled_spans: np.ndarray


@cache
def load_cases(group):
    """Return the cases of the "short" or the "long" videos."""
    cases = []
    with np.load(ARRAYS_PATH) as arrays:
        for video in sorted({name.partition("/")[0] for name in arrays if name.startswith(group)}):
            edges = arrays[f"{video}/edges"]
            labels = arrays[f"{video}/labels"].astype(float)
            shots = Track(np.column_stack([edges[:-1], edges[1:]]), arrays[f"{video}/features"] / 127)
            for query_index, scores in enumerate(arrays[f"{video}/scores"].astype(float)):
                evidence = Evidence("picture", shots, scores)
                ranking = Ranking(HEAD, [[evidence]], [(0, edges[-1])])
                cases.append(Case(evidence, ranking, labels[labels[:, 0] == query_index, 1:]))
    return cases


def load_present_cases(group):
    return [case for case in load_cases(group) if len(case.labelled_spans)]


def select_ranked_frames(case, count):
    return case.ranking.select_frames(count, case.evidence.track.seconds)


def select_uniform_frames(case, count):
    return compute_midpoints(case.ranking.ranges[0], count)


def select_top_k_frames(case, count):
    """Select the best of one frame per second, like the "topk" strategy. A frame has the score of its shot."""
    frame_times = np.arange(0.5, case.ranking.ranges[0][1])
    return frame_times[find_top_indices(case.ranking.get_scores_at(frame_times), count)]


def select_top_k_shots(case, count):
    """Select one frame from each of the best shots."""
    return case.evidence.track.seconds[find_top_indices(case.evidence.scores, count)]


@cache
def compute_hit_rate(select_frames, group, count):
    """Return the fraction of present queries for which a selected frame lies in a labelled span."""
    hits = [
        any(start <= time < end for time in select_frames(case, count) for start, end in case.labelled_spans)
        for case in load_present_cases(group)
    ]
    return np.mean(hits)


def compute_iou(spans, other_spans):
    """Return the IoU of the union of `spans` and the union of `other_spans`."""
    edges = np.unique(np.append(spans, other_spans))
    midpoints = (edges[:-1] + edges[1:]) / 2
    masks = np.zeros((2, len(midpoints)), bool)
    for mask, mask_spans in zip(masks, (spans, other_spans), strict=True):
        for start, end in mask_spans:
            mask |= (start < midpoints) & (midpoints < end)
    durations = np.diff(edges)
    return durations[masks.all(axis=0)].sum() / durations[masks.any(axis=0)].sum()


def decode_first_moment(case):
    return case.ranking.decode_moments()[0][:2]


def find_top_shot(case):
    return case.evidence.track.get_span(case.evidence.scores.argmax())


@cache
def compute_mean_iou(predict_span, group):
    """Return the mean, over the present queries, of the predicted span's best IoU with a labelled span."""
    ious = []
    for case in load_present_cases(group):
        predicted_span = predict_span(case)
        ious.append(max(compute_iou([predicted_span], [span]) for span in case.labelled_spans))
    return np.mean(ious)


def compute_match_mean_iou(group):
    """Return the mean, over the present queries, of the IoU of all matches with all labelled spans."""
    ious = []
    for case in load_present_cases(group):
        match_spans = [match[:2] for match in case.ranking.find_matches()]
        ious.append(compute_iou(match_spans, case.labelled_spans))
    return np.mean(ious)


def compute_match_hit_rate(group):
    """Return the fraction of present queries whose first match overlaps a labelled span."""
    hits = [
        any(compute_iou([match[:2]], case.labelled_spans) > 0 for match in case.ranking.find_matches()[:1])
        for case in load_present_cases(group)
    ]
    return np.mean(hits)


def compute_rejection_rate(group):
    """Return the fraction of absent queries that have no match."""
    return np.mean([not case.ranking.find_matches() for case in load_cases(group) if not len(case.labelled_spans)])


@pytest.mark.parametrize(
    ("group", "count", "min_hit_rate"),
    [
        ("short", 1, 0.795),
        ("short", 4, 0.918),
        ("short", 8, 0.935),
        ("long", 1, 0.563),
        ("long", 4, 0.735),
        ("long", 8, 0.807),
    ],
)
def test_select_frames_with_synthetic_scores_reaches_hit_rate_floor(group, count, min_hit_rate):
    assert compute_hit_rate(select_ranked_frames, group, count) >= min_hit_rate


@pytest.mark.parametrize(
    ("select_baseline_frames", "group", "min_margin"),
    [
        (select_uniform_frames, "short", 0.21),
        (select_uniform_frames, "long", 0.62),
        (select_top_k_frames, "short", 0.07),
        (select_top_k_frames, "long", 0.2),
        (select_top_k_shots, "short", 0.01),
        # These two are level, within sampling error.
        (select_top_k_shots, "long", -0.01),
    ],
)
def test_select_frames_with_four_frames_keeps_margin_over_baseline(select_baseline_frames, group, min_margin):
    hit_rate = compute_hit_rate(select_ranked_frames, group, 4)
    assert hit_rate - compute_hit_rate(select_baseline_frames, group, 4) >= min_margin


@pytest.mark.parametrize(("group", "min_mean_iou"), [("short", 0.495), ("long", 0.287)])
def test_decode_moments_with_synthetic_scores_reaches_mean_iou_floor(group, min_mean_iou):
    assert compute_mean_iou(decode_first_moment, group) >= min_mean_iou


@pytest.mark.parametrize(("group", "min_margin"), [("short", 0.23), ("long", 0.1)])
def test_decode_moments_with_synthetic_scores_keeps_margin_over_top_shot(group, min_margin):
    assert compute_mean_iou(decode_first_moment, group) - compute_mean_iou(find_top_shot, group) >= min_margin


@pytest.mark.parametrize(("group", "min_hit_rate"), [("short", 0.507), ("long", 0.41)])
def test_find_matches_with_present_queries_reaches_hit_rate_floor(group, min_hit_rate):
    assert compute_match_hit_rate(group) >= min_hit_rate


@pytest.mark.parametrize(("group", "min_mean_iou"), [("short", 0.295), ("long", 0.21)])
def test_find_matches_with_present_queries_reaches_mean_iou_floor(group, min_mean_iou):
    assert compute_match_mean_iou(group) >= min_mean_iou


@pytest.mark.parametrize(("group", "min_rejection_rate"), [("short", 0.89), ("long", 0.45)])
def test_find_matches_with_absent_queries_reaches_rejection_rate_floor(group, min_rejection_rate):
    assert compute_rejection_rate(group) >= min_rejection_rate
