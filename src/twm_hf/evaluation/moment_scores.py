"""The per-query scores of the task "moments"."""

from ..metrics.moment_retrieval import is_hit, score_query
from .items import Case, Outcome

SPAN_METRICS = ("R1@0.5", "R1@0.7", "mIoU", "mAP")
HIT_METRIC = "Hit rate"
FOUND_METRIC = "Found"
REJECTED_METRIC = "Rejected"
METRIC_ORDER = (*SPAN_METRICS, HIT_METRIC, FOUND_METRIC, REJECTED_METRIC)

# With fewer videos than this, a bootstrap over videos has too few distinct resamples.
MIN_RESAMPLED_VIDEOS = 10


def score_moments(cases: list[Case], outcomes: list[Outcome]) -> dict[str, dict[int, float]]:
    """Score one arm.

    Absent queries count only towards `REJECTED_METRIC`, and present queries only towards the others. The hit rate
    needs selected frames. The found and rejected rates need absent queries, and an arm that predicts presence.

    Args:
        cases: The queries with their spans.
        outcomes: One outcome for each case.

    Returns:
        For each metric that applies, the scores from 0 to 1 by case index.
    """
    has_frames = any(outcome.get("seconds") for outcome in outcomes)
    has_absent_queries = any(not case.spans for case in cases)
    scores_presence = has_absent_queries and any(outcome.get("found") is not None for outcome in outcomes)
    scores: dict[str, dict[int, float]] = {name: {} for name in METRIC_ORDER}
    for index, (case, outcome) in enumerate(zip(cases, outcomes, strict=True)):
        if scores_presence:
            # An undecided query, with found=None, is neither found nor rejected.
            is_present = bool(case.spans)
            metric = FOUND_METRIC if is_present else REJECTED_METRIC
            scores[metric][index] = float(outcome.get("found") == is_present)
        if not case.spans:
            continue
        span_scores = score_query(outcome["prediction"] or [], case.spans)
        for name in SPAN_METRICS:
            scores[name][index] = span_scores[name]
        if has_frames:
            scores[HIT_METRIC][index] = float(is_hit(outcome["seconds"], case.spans))
    return {name: case_scores for name, case_scores in scores.items() if case_scores}


def can_resample_videos(cases: list[Case]) -> bool:
    """Return whether `cases` have enough videos for intervals that resample videos instead of queries."""
    return len({case.item.video for case in cases}) >= MIN_RESAMPLED_VIDEOS
