"""Frame selection without a query, by maximal marginal relevance under the paper's Eq. 1."""

import numpy as np

from ...scoring.frame_scores import mix_scores
from ...scoring.frame_selection import pad_with_uniform_frames
from ...scoring.head import ScoringHead
from ...scoring.time_grid import TimeGrid
from ...types import Evidence, Seconds, Span, Track

_DEFAULT_DIVERSITY = 0.5
# Below 1, so that duration decides the first frame, for which D is the same everywhere.
_MAX_DIVERSITY = 0.999


def select_overview_frames(
    head: ScoringHead, shots: Track, span: Span, count: int, available_times: Seconds, diversity: float | None = None
) -> list[float]:
    """Greedily select frames of long shots that differ from the frames selected so far.

        R = log(1 + shot duration)
        D = min over selected frames of (1 - cosine) * (1 - exp(-time difference / spacing))

    `spacing` is that of `count` uniform frames. The time factor is there because a second shot of one scene adds
    little information.

    Args:
        head: The weights.
        shots: The visual track, with unit embeddings as features.
        span: The time range that is searched.
        count: The frame budget. What exceeds the number of shots is filled with uniform frames.
        available_times: The times of the frames that may be selected, ascending.
        diversity: The weight of D, from 0 to 1. None means 0.5.

    Returns:
        The times of at most `count` frames, in order of selection.
    """
    diversity = _DEFAULT_DIVERSITY if diversity is None else min(diversity, _MAX_DIVERSITY)
    grid = TimeGrid(head, [Evidence("", shots, np.zeros(len(shots)))], span)
    cell_times = grid.find_frame_times(available_times)
    has_frame = ~np.isnan(cell_times)
    frame_times = cell_times[has_frame]
    embeddings = shots.features[grid.track_indices[0, has_frame]]
    relevance = np.log1p(np.diff(grid.edges)[has_frame])
    distinctiveness = np.ones(len(frame_times))

    selected_indices: list[int] = []
    for _ in range(min(count, len(frame_times))):
        scores = mix_scores(distinctiveness, relevance, diversity)
        scores[selected_indices] = -np.inf
        best_index = int(scores.argmax())
        selected_indices.append(best_index)
        time_factors = 1 - np.exp(-np.abs(frame_times - frame_times[best_index]) * count / (span[1] - span[0]))
        cosine_distances = 1 - embeddings @ embeddings[best_index]
        distinctiveness = np.minimum(distinctiveness, cosine_distances * time_factors)
    return pad_with_uniform_frames(frame_times[selected_indices].tolist(), count, available_times, grid)
