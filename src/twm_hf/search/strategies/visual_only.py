"""Runs the strategies other than "auto". They select by visual similarity alone, and sample their own frames."""

from dataclasses import replace

import numpy as np

from ..._utils.progress import ProgressCallback, report_progress
from ..._utils.time_indexing import build_spans_around, sample_uniform_in_time
from ...evidence.visual import VisualEvidence
from ...query.parser import Query
from ...types import Floats, Indices, Seconds, Track
from ..evidence_plan import EvidencePlan
from ..evidence_policy import TrackCollector
from ..options import SearchOptions
from ..pipeline import SearchResult, build_search_result
from ..query_ranking import rank_tracks
from ..track_sources import FileTrackSource
from . import baselines, paper


def run_visual_strategy(
    source: FileTrackSource, visual: VisualEvidence, query: Query, plan: EvidencePlan, options: SearchOptions
) -> tuple[SearchResult, list[float]]:
    """Select frames with `options.strategy`, and rank the frames that it encoded together with any other evidence.

    Args:
        source: The video.
        visual: Encodes frames and the query.
        query: The parsed query. These strategies ignore temporal relations, and look for its first subject or event.
        plan: Its required kinds, other than the visual one, contribute to the moments. Its optional kinds are unused.
        options: The strategy and its settings.

    Returns:
        The search result, and the times of the selected frames, best first.
    """
    other_kinds = [kind for kind in plan.required if kind is not visual]
    collector = TrackCollector(source, EvidencePlan(plan.head, other_kinds, []))
    frame_times = source.video.get_frame_times(source.span)
    target = None
    target_embedding = np.zeros(visual.encoder.width, np.float32)
    if query.targets:
        target = replace(query.targets[0], after=None, before=None, occurrence=None, options=())
        target_embedding = visual.embed_query(target)

    with report_progress(source.progress, "Searching") as update_progress:
        selected, sampled, embeddings = _sample_and_select(
            source, visual, frame_times, target_embedding, options, update_progress, has_target=target is not None
        )
    if target is None:
        return build_search_result(plan.head, source, collector, None), frame_times[selected].tolist()

    sampled_times = frame_times[sampled]
    visual_track = Track(build_spans_around(sampled_times, source.span), embeddings, sampled_times)
    ranking = rank_tracks(plan.head, {visual: visual_track} | collector.tracks, target, source.span).ranking
    selected_cosines = (embeddings @ target_embedding)[sampled.searchsorted(selected)]
    best_first = selected[np.argsort(-selected_cosines, kind="stable")]
    return build_search_result(plan.head, source, collector, ranking), frame_times[best_first].tolist()


def _sample_and_select(
    source: FileTrackSource,
    visual: VisualEvidence,
    frame_times: Seconds,
    target_embedding: Floats,
    options: SearchOptions,
    update_progress: ProgressCallback,
    *,
    has_target: bool,
) -> tuple[Indices, Indices, Floats]:
    """Return the indices of the selected frames, those of all sampled frames, and the embeddings of the latter."""
    budget = options.num_frames
    end = source.span[1]

    def embed_frames(indices: Indices) -> Floats:
        return visual.embed(source.video, frame_times[indices])

    if options.strategy == "paper" and budget < len(frame_times):
        return paper.search_iteratively(embed_frames, len(frame_times), target_embedding, options)
    if options.strategy in baselines.DENSE_STRATEGIES and has_target:
        sampled = baselines.sample_every_second(frame_times, end, budget)
        embeddings = visual.embed(source.video, frame_times[sampled], update_progress)
        selected = sampled[baselines.choose_frames(options.strategy, embeddings @ target_embedding, budget)]
        return selected, sampled, embeddings
    sampled = sample_uniform_in_time(frame_times, end, budget)
    embeddings = embed_frames(sampled) if has_target else np.zeros((0, 0), np.float32)
    return sampled, sampled, embeddings
