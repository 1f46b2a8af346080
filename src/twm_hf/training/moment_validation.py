"""Moment metrics on a `MomentDataset`, decoded as in a search."""

from collections.abc import Sequence
from statistics import fmean
from typing import NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray

from ..metrics.moment_retrieval import compute_moment_retrieval, is_hit
from ..model import TWMModel
from ..scoring.head import ScoringHead
from ..scoring.ranking import Ranking
from ..types import VISUAL_KIND, Evidence, Moment, Span, Track
from .moment_dataset import MomentDataset

# The frame budget of the hit rate. With more frames, uniform sampling hits most spans of a short video.
HIT_RATE_FRAME_COUNT = 4

_RETRIEVAL_METRIC_NAMES = {"mIoU": "miou", "R1@0.5": "r1_at_iou_50", "R1@0.7": "r1_at_iou_70"}
_MODEL_INPUTS = ("frame_features", "frame_spans", "text_features")


class QueryResult(NamedTuple):
    """The selected `frame_times`, the `moments` and the `presence_logit` for one query, and its `true_spans`."""

    frame_times: list[float]
    moments: list[Moment]
    presence_logit: float
    true_spans: list[Span]


def compute_moment_metrics(model: TWMModel, dataset: MomentDataset) -> dict[str, float]:
    """Measure how well `model` locates the present queries of `dataset`, and rejects the absent ones.

    Only visual evidence for the subject of each query is used, as in training.

    Args:
        model: The model, with the encoders from which `dataset` was built.
        dataset: The validation data.

    Returns:
        The metrics of `summarize_results`.
    """
    return summarize_results(decode_queries(model, dataset))


@torch.no_grad()
def decode_queries(model: TWMModel, dataset: MomentDataset) -> list[QueryResult]:
    """Return the result of a visual search with the weights of `model` for each item of `dataset`."""
    head = model.scoring_head.copy_for_search()
    return [_decode_query(model, head, dataset, index) for index in range(len(dataset))]


def summarize_results(results: Sequence[QueryResult]) -> dict[str, float]:
    """Compute moment metrics in percent. Those that need a present or an absent query are omitted without one.

    Returns:
        For present queries: "hit_rate" (one of 4 frames is in a true span), "miou", "r1_at_iou_50" and "r1_at_iou_70"
        of the first moment, and "found_rate". For absent queries: "rejected_rate". For both: "auroc". Last,
        "mean_score": the mean of "hit_rate", "miou" and the mean of the two rates.
    """
    present_results = [result for result in results if result.true_spans]
    present_logits = np.array([result.presence_logit for result in present_results])
    absent_logits = np.array([result.presence_logit for result in results if not result.true_spans])
    metrics = {}
    if present_results:
        metrics["hit_rate"] = 100 * fmean(is_hit(result.frame_times, result.true_spans) for result in present_results)
        retrieval_metrics = compute_moment_retrieval(
            [result.moments[:1] for result in present_results], [result.true_spans for result in present_results]
        )
        metrics |= {name: retrieval_metrics[key] for key, name in _RETRIEVAL_METRIC_NAMES.items()}
        metrics["found_rate"] = 100 * float(np.mean(present_logits >= 0))
    if len(absent_logits):
        metrics["rejected_rate"] = 100 * float(np.mean(absent_logits < 0))
    if present_results and len(absent_logits):
        metrics["auroc"] = 100 * _compute_auroc(present_logits, absent_logits)
    presence_score = fmean(metrics[name] for name in ("found_rate", "rejected_rate") if name in metrics)
    location_scores = [metrics[name] for name in ("hit_rate", "miou") if name in metrics]
    return metrics | {"mean_score": fmean([presence_score, *location_scores])}


def _decode_query(model: TWMModel, head: ScoringHead, dataset: MomentDataset, index: int) -> QueryResult:
    item = dataset[index]
    example = dataset.examples[index]
    shots = example.shots.scanned_track
    inputs = {name: torch.as_tensor(item[name][None], device=model.device) for name in _MODEL_INPUTS}
    output = model(**inputs, reference_features=torch.as_tensor(item["reference_features"], device=model.device))

    has_content = ~np.isnan(shots.seconds)
    embeddings = model.project(inputs["frame_features"][0]).float().cpu().numpy() * has_content[:, None]
    track = Track(shots.spans, embeddings, shots.seconds)
    evidence = Evidence(VISUAL_KIND, track, output.frame_logits[0].cpu().double().numpy())
    ranking = Ranking(head, [[evidence]], [(shots.spans.min(), shots.spans.max())])
    if not example.spans:
        return QueryResult([], [], ranking.log_odds, [])
    frame_times = ranking.select_frames(HIT_RATE_FRAME_COUNT, shots.seconds[has_content])
    return QueryResult(frame_times, ranking.decode_moments(), ranking.log_odds, example.spans)


def _compute_auroc(present_logits: NDArray[np.float64], absent_logits: NDArray[np.float64]) -> float:
    """Return the probability that a present query has a higher logit than an absent one. A tie counts as half."""
    sorted_logits = np.sort(absent_logits)
    ranks = (sorted_logits.searchsorted(present_logits) + sorted_logits.searchsorted(present_logits, "right")) / 2
    return float(ranks.mean() / len(sorted_logits))
