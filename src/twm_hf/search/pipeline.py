"""The search itself, for files, streams and index entries: collect tracks, rank them, and refine the ranking."""

from dataclasses import dataclass

from ..query.parser import Query
from ..scoring.head import ScoringHead
from ..scoring.ranking import Ranking
from ..types import Track
from .evidence_plan import EvidencePlan
from .evidence_policy import TrackCollector
from .query_ranking import rank_tracks
from .track_sources import Tracks, TrackSource


@dataclass(frozen=True)
class SearchResult:
    """The scores of one search, before frames are selected or read.

    Attributes:
        head: The weights that were used.
        tracks: The tracks that were searched.
        ranking: The fused scores. None for an overview, which looks for nothing.
        skipped_evidence: The names of the kinds that were called for and could not be used.
        warnings: What could not be read or searched, and why.
    """

    head: ScoringHead
    tracks: Tracks
    ranking: Ranking | None
    skipped_evidence: list[str]
    warnings: list[str]

    def get_track(self, kind_name: str) -> Track:
        """Return the track of the kind named `kind_name`, or an empty track if that kind was not used."""
        return next((track for kind, track in self.tracks.items() if kind.name == kind_name), Track([]))


def run_search(source: TrackSource, query: Query, plan: EvidencePlan, effort: float = 1) -> SearchResult:
    """Search one video.

    Args:
        source: Provides the video's tracks.
        query: The parsed query.
        plan: The kinds of evidence that are used, and those that may be.
        effort: Scales the number of frames that are re-ranked.

    Returns:
        The tracks and their ranking, from which moments and frames can be decoded.

    Raises:
        MediaError: The video, or the subtitles of a required kind, cannot be read.
        OSError: The model of a required kind cannot be loaded.
    """
    collector = TrackCollector(source, plan)
    collector.collect_for_query(query)
    ranking = None
    if query.targets:
        ranking = refine_ranking(source, collector.tracks, query, plan, effort)
    return build_search_result(plan.head, source, collector, ranking)


def refine_ranking(source: TrackSource, tracks: Tracks, query: Query, plan: EvidencePlan, effort: float) -> Ranking:
    """Rank `tracks`, let each kind improve its best rows from the video, and rank again until nothing changes.

    A query such as "the cat after the rocket" is scored in steps, and each step's time range depends on the result of
    the previous one. So the steps are refined in order, and a step that changes its tracks invalidates the later ones.
    """
    video = source.video
    refined_tracks: list[Tracks] = []
    while True:
        ranking, steps = rank_tracks(plan.head, tracks, query, source.span, plan.optional_names, refined_tracks)
        if video is None:
            return ranking
        for step in steps[len(refined_tracks) :]:
            reranked = {kind: kind.rerank(track, step.targets, video, effort) for kind, track in step.tracks.items()}
            refined_tracks.append(reranked)
            if any(reranked[kind] is not track for kind, track in step.tracks.items()):
                break
        else:
            return ranking


def build_search_result(
    head: ScoringHead, source: TrackSource, collector: TrackCollector, ranking: Ranking | None
) -> SearchResult:
    """Combine the tracks of `collector` and their `ranking` with the distinct warnings of every stage."""
    warnings = list(source.video.warnings) if source.video else []
    for evidence in ranking.evidence if ranking else []:
        warnings += evidence.warnings
    warnings += collector.warnings
    return SearchResult(head, collector.tracks, ranking, collector.skipped_evidence, list(dict.fromkeys(warnings)))
