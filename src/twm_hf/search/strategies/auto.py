"""The default strategy: frames that cover the likeliest moments, or the whole video for an overview."""

import numpy as np

from ..._utils.time_indexing import find_frame_indices
from ...query.parser import Query
from ...scoring.ranking import filter_frames_by_range
from ...scoring.temporal_constraints import clip_track
from ...types import VISUAL_KIND, Seconds, Span
from ..options import SearchOptions
from ..pipeline import SearchResult
from .overview import select_overview_frames


def select_auto_frames(
    result: SearchResult, query: Query, span: Span, frame_times: Seconds, options: SearchOptions
) -> list[float]:
    """Select up to `options.num_frames` frames.

    Args:
        result: The result of `run_search`.
        query: The parsed query.
        span: The time range that was searched.
        frame_times: The ascending times of the frames to select from.
        options: The budget and the diversity.

    Returns:
        The times of the selected frames, best first. Those at times that the query names come first.
    """
    budget = options.num_frames
    ranking = result.ranking
    selected_times: list[float] = []
    if len(frame_times):
        requested_indices = find_frame_indices(frame_times, np.array(query.get_frame_times(span)))
        selected_times += frame_times[requested_indices].tolist()

    if ranking and query.occurrence != "every":
        selected_times += ranking.select_frames(budget, frame_times, options.diversity, parts_first=query.is_ordered)
    else:
        ranges = ranking.ranges if ranking else query.get_ranges(span)
        frame_times = filter_frames_by_range(ranges, frame_times)
        if ranking:
            # Each clause and each occurrence gets a frame. The rest of the budget covers the video.
            selected_times += ranking.select_frames(len(query.parts), frame_times, options.diversity, parts_first=True)
            selected_times += ranking.select_match_frames(frame_times)
        shots = clip_track(result.get_track(VISUAL_KIND), ranges)
        covered_span = ranges[0][0], ranges[-1][1]
        selected_times += select_overview_frames(
            result.head, shots, covered_span, budget, frame_times, options.diversity
        )
    return list(dict.fromkeys(selected_times))[:budget]
