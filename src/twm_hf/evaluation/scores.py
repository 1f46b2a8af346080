"""Scoring outcomes: each metric's mean, its confidence interval, and its paired difference from the baseline."""

from collections import Counter
from statistics import fmean
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from ..metrics.accuracy import group_by_type, is_correct, parse_choice
from ..metrics.captions import compute_cider, compute_rouge_l, compute_spice, supports_cider
from ..metrics.recall import CUTOFFS, filter_cutoffs
from .experiment import Experiment
from .external_predictions import parse_span_predictions, parse_text_predictions
from .intervals import compute_mean_interval
from .items import Case, Outcome
from .moment_scores import can_resample_videos, score_moments

# By metric name, the score of each case that counts towards the metric, by case index.
type _ItemScores = dict[str, dict[int, float]]

_COST_KEYS = ("frames_encoded", "select_seconds", "host_seconds")
_TRAINING_COUNT_KEYS = ("trained_on", "training_missing")


def summarize_arms(
    experiment: Experiment, cases: list[Case], outcomes_by_arm: dict[str, list[Outcome]]
) -> dict[str, Any]:
    """Score every arm on the same cases.

    Args:
        experiment: Determines the metrics.
        cases: The cases whose videos are readable.
        outcomes_by_arm: One outcome for each case, by arm name. The first arm is the baseline.

    Returns:
        The "arms" section of results.json. Metrics are multiplied by 100, and costs are means per case.

    Raises:
        ValueError: An external prediction is ambiguous, or no metric applies.
    """
    outcomes_by_arm = dict(outcomes_by_arm)
    items = [case.item for case in cases]
    for name, arm in experiment.enabled_arms.items():
        if arm.predictions and experiment.task == "moments":
            outcomes_by_arm[name] = parse_span_predictions(arm.predictions, outcomes_by_arm[name], items)
        elif arm.predictions and experiment.task != "retrieval":
            outcomes_by_arm[name] = parse_text_predictions(arm.predictions, outcomes_by_arm[name], items)
    scores_by_arm = {name: _score_items(experiment, cases, outcomes) for name, outcomes in outcomes_by_arm.items()}
    baseline_name = next(iter(scores_by_arm))
    resamples_videos = experiment.task == "moments" and can_resample_videos(cases)
    videos = [item.video for item in items] if resamples_videos else None
    summaries = {}
    for name, outcomes in outcomes_by_arm.items():
        baseline_scores = {} if name == baseline_name else scores_by_arm[baseline_name]
        summaries[name] = {
            **{key: outcomes[0][key] for key in _TRAINING_COUNT_KEYS if key in outcomes[0]},
            **_count_incomplete_outcomes(outcomes),
            "metrics": _summarize_metrics(scores_by_arm[name], baseline_scores, videos),
            "unanswered": sum(_is_unanswered(experiment.task, outcome) for outcome in outcomes),
            "cost": {key: fmean(outcome[key] for outcome in outcomes) for key in _COST_KEYS if key in outcomes[0]},
        }
    return summaries


def list_omitted_metrics(task: str, cases: list[Case]) -> dict[str, str]:
    """List the metrics that would give every prediction the same score.

    Args:
        task: The experiment's task.
        cases: The cases that are scored.

    Returns:
        The cause, by the name of each metric that `summarize_arms` omits.

    Raises:
        ValueError: No metric of the task remains.
    """
    if task == "retrieval":
        video_count = len({case.item.video for case in cases})
        omitted_cutoffs = sorted(set(CUTOFFS) - set(filter_cutoffs(video_count)))
        return {f"R@{cutoff}": f"it is 100 for every ranking of {video_count} videos" for cutoff in omitted_cutoffs}
    if task == "captioning" and not supports_cider([case.references for case in cases]):
        return {"CIDEr": "it needs at least 2 items with different references"}
    return {}


def _is_unanswered(task: str, outcome: Outcome) -> bool:
    """Return whether the prediction is None or empty. An empty list of spans is an answer, and 0 can name a video."""
    if task == "moments":
        return outcome["prediction"] is None
    return not outcome["prediction"] and outcome["prediction"] != 0


def _count_incomplete_outcomes(outcomes: list[Outcome]) -> dict[str, Any]:
    """Count the truncated answers, and the items for each kind of skipped evidence and for each warning."""
    return {
        "truncated": sum(bool(outcome.get("truncated")) for outcome in outcomes),
        "skipped_evidence": dict(Counter(kind for outcome in outcomes for kind in outcome.get("skipped_evidence", ()))),
        "warnings": dict(Counter(warning for outcome in outcomes for warning in outcome.get("warnings", ()))),
    }


def _score_items(experiment: Experiment, cases: list[Case], outcomes: list[Outcome]) -> _ItemScores:
    """Score each outcome by each metric that applies to the task."""
    if experiment.task == "moments":
        return score_moments(cases, outcomes)
    omitted_metrics = list_omitted_metrics(experiment.task, cases)
    if experiment.task == "retrieval":
        ranks = [outcome.get("rank", np.inf) for outcome in outcomes]
        hits = {f"R@{cutoff}": [rank <= cutoff for rank in ranks] for cutoff in CUTOFFS}
        return {name: dict(enumerate(scores)) for name, scores in hits.items() if name not in omitted_metrics}
    texts = ["" if outcome["prediction"] is None else str(outcome["prediction"]) for outcome in outcomes]
    if experiment.task == "captioning":
        metrics = {"ROUGE-L": compute_rouge_l, "CIDEr": compute_cider}
        if experiment.spice:
            metrics["SPICE"] = compute_spice
        references = [case.references for case in cases]
        return {
            name: dict(enumerate(metric(texts, references)))
            for name, metric in metrics.items()
            if name not in omitted_metrics
        }
    correctness = [_is_correct_answer(text, case) for text, case in zip(texts, cases, strict=True)]
    indices_by_type = group_by_type([case.question_type for case in cases])
    return {name: {index: correctness[index] for index in indices} for name, indices in indices_by_type.items()}


def _is_correct_answer(text: str, case: Case) -> bool:
    expected_answer = case.references[0]
    if case.item.choices:
        return parse_choice(text, case.item.choices) == expected_answer
    return is_correct(text, expected_answer)


def _summarize_metrics(
    item_scores: _ItemScores, baseline_scores: _ItemScores, videos: list[str] | None
) -> dict[str, Any]:
    """Return each metric's item count and estimate, and its paired "gain" if `baseline_scores` has that metric.

    With `videos`, one for each case, the intervals resample videos instead of cases.
    """
    metrics: dict[str, Any] = {}
    for name, scores in item_scores.items():
        groups = None if videos is None else [videos[index] for index in scores]
        metrics[name] = {"items": len(scores), **_estimate_percentage(list(scores.values()), groups)}
        if name in baseline_scores:
            differences = [float(score) - float(baseline_scores[name][index]) for index, score in scores.items()]
            metrics[name]["gain"] = _estimate_percentage(differences, groups)
    return metrics


def _estimate_percentage(scores: ArrayLike, groups: list[str] | None) -> dict[str, float | None]:
    """Return the mean of `scores` times 100, with the bounds of its interval.

    If all scores are equal or have the same label in `groups`, the bounds are None: a bootstrap interval would have
    zero width, whatever the uncertainty.
    """
    percentages = 100 * np.asarray(scores, float)
    if groups is not None and len(set(groups)) == 1:
        return {"mean": float(percentages.mean()), "low": None, "high": None}
    if np.ptp(percentages) == 0:
        return {"mean": float(percentages[0]), "low": None, "high": None}
    mean, lower_bound, upper_bound = compute_mean_interval(percentages, groups)
    return {"mean": mean, "low": lower_bound, "high": upper_bound}
