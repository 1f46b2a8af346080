"""Fit the span head on a few QVHighlights score curves, and compare it on other videos with VTG-GPT's own spans.

The input is `outputs/qvhighlights/infer_val.jsonl` of github.com/YoucanBaby/VTG-GPT. It has a score for every two
seconds of each query's video, the true spans, and VTG-GPT's predictions from the same scores. No encoder runs.
"""

import argparse
import random
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch
from json_lines import read_json_lines

from twm_hf import Evidence, Track
from twm_hf.metrics.moment_retrieval import compute_moment_retrieval
from twm_hf.model.moments import MomentLoss, predict_moments
from twm_hf.scoring.head import ScoringHead
from twm_hf.scoring.ranking import Ranking

CLIP_SECONDS = 2
# The curves are not cosines, so each is standardized, and given the spread of the visual evidence's logits.
LOGITS_PER_STANDARD_DEVIATION = 3
PEAK_LOGIT = 5


class Curve(NamedTuple):
    """One query. `source_video` is the YouTube video that its clip was cut from."""

    source_video: str
    evidence: Evidence
    true_spans: list[list[float]]
    baseline_spans: list[list[float]]


def read_curves(path: Path) -> list[Curve]:
    """Read VTG-GPT's predictions."""
    curves = []
    for row in read_json_lines(path):
        scores = np.array(row["pred_saliency_scores"])
        logits = PEAK_LOGIT + LOGITS_PER_STANDARD_DEVIATION * (scores - scores.max()) / scores.std()
        starts = CLIP_SECONDS * np.arange(len(scores))
        evidence = Evidence("picture", Track(np.column_stack([starts, starts + CLIP_SECONDS])), logits)
        source_video = row["vid"].rsplit("_", 2)[0]
        curves.append(Curve(source_video, evidence, row["relevant_windows"], row["pred_relevant_windows"]))
    return curves


def split_by_video(curves: list[Curve], train_count: int, seed: int) -> tuple[list[Curve], list[Curve]]:
    """Return `train_count` curves of random source videos, and all curves of the other source videos."""
    videos = sorted({curve.source_video for curve in curves})
    random.Random(seed).shuffle(videos)
    train_curves = sorted(curves, key=lambda curve: videos.index(curve.source_video))[:train_count]
    train_videos = {curve.source_video for curve in train_curves}
    return train_curves, [curve for curve in curves if curve.source_video not in train_videos]


def fit_head(curves: list[Curve], step_count: int) -> ScoringHead:
    """Minimize the span loss and the anchor penalty of `MomentLoss` on all `curves`, from the initial weights."""
    head = ScoringHead().double()
    parameters = dict(head.spans.named_parameters(prefix="scoring_head.spans"))
    terms = MomentLoss(presence_weight=0, head_anchor_weight=1 / len(curves))
    optimizer = torch.optim.LBFGS(parameters.values(), max_iter=step_count, line_search_fn="strong_wolfe")

    def compute_loss() -> torch.Tensor:
        optimizer.zero_grad()
        loss = terms.compute_anchor_penalty(parameters)
        for curve in curves:
            logits = torch.from_numpy(curve.evidence.scores)
            prediction = predict_moments(head, logits, torch.from_numpy(curve.evidence.track.spans))
            loss = loss + terms.compute_row_loss(prediction, logits.new_tensor(curve.true_spans)) / len(curves)
        loss.backward()
        return loss

    optimizer.step(compute_loss)
    return head


def decode_spans(head: ScoringHead, curves: list[Curve]) -> list[list[tuple[float, float]]]:
    """Return the moments that a search gives for each curve."""
    search_head = head.copy_for_search()
    predictions = []
    for curve in curves:
        ranking = Ranking(search_head, [[curve.evidence]], [(0, curve.evidence.track.spans.max())])
        predictions.append([moment[:2] for moment in ranking.decode_moments()])
    return predictions


def main() -> None:
    """Print the metrics of each arm on the held-out videos."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("predictions", type=Path, help="VTG-GPT's infer_val.jsonl")
    parser.add_argument("--train-count", type=int, default=200, help="the number of curves to fit on")
    parser.add_argument("--steps", type=int, default=25, help="the number of L-BFGS iterations")
    parser.add_argument("--seed", type=int, default=0, help="determines the split")
    arguments = parser.parse_args()

    train_curves, test_curves = split_by_video(
        read_curves(arguments.predictions), arguments.train_count, arguments.seed
    )
    fitted_head = fit_head(train_curves, arguments.steps)
    predictions_by_arm = {
        "VTG-GPT": [curve.baseline_spans for curve in test_curves],
        "initial": decode_spans(ScoringHead(), test_curves),
        "fitted": decode_spans(fitted_head, test_curves),
    }
    print(f"Fitted on {len(train_curves)} curves, tested on {len(test_curves)}:\n{fitted_head.spans}")
    for arm, predictions in predictions_by_arm.items():
        metrics = compute_moment_retrieval(predictions, [curve.true_spans for curve in test_curves])
        print(arm, {name: round(value, 3) for name, value in metrics.items()})


if __name__ == "__main__":
    main()
