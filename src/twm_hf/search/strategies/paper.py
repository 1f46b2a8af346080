"""The iterative search of the paper's section 3.1.1."""

from collections.abc import Callable

import numpy as np

from ..._utils.time_indexing import sample_uniform_indices
from ...scoring.frame_scores import find_top_indices, mix_scores
from ...types import Floats, Indices
from ..options import PAPER_PRESETS, SearchOptions


def search_iteratively(
    embed_frames: Callable[[Indices], Floats], frame_count: int, query_embedding: Floats, options: SearchOptions
) -> tuple[Indices, Indices, Floats]:
    """Encode k uniform frames, then in each further round k more around the best frame that has not been a midpoint.

    Args:
        embed_frames: Returns the unit embeddings of the frames at some indices. No frame is requested twice.
        frame_count: The number of frames in the searched range.
        query_embedding: The query's unit embedding.
        options: `preset` gives k, the number of rounds and the default for `diversity`. `num_frames` is the budget.

    Returns:
        The indices of the best frames by Eq. 1, the indices of all encoded frames, and the embeddings of the latter.
        Indices are ascending.
    """
    frames_per_round, round_count, diversity = PAPER_PRESETS[options.preset]
    if options.diversity is not None:
        diversity = options.diversity
    window_radius = max(1, round(frame_count / frames_per_round / 2))
    encoded_indices = sample_uniform_indices(frame_count, frames_per_round)
    embeddings = embed_frames(encoded_indices)
    midpoints: list[int] = []
    for _ in range(round_count - 1):
        scores = _score_frames(embeddings, query_embedding, diversity)
        for midpoint in encoded_indices[np.argsort(-scores, kind="stable")].tolist():
            window = np.arange(max(0, midpoint - window_radius), min(frame_count, midpoint + window_radius + 1))
            candidate_indices = np.setdiff1d(window, encoded_indices)
            if midpoint not in midpoints and len(candidate_indices):
                break
        else:
            break  # No unused midpoint has a frame left to encode in its window.
        midpoints.append(midpoint)
        new_indices = candidate_indices[sample_uniform_indices(len(candidate_indices), frames_per_round)]
        encoded_indices, order = np.unique(np.concatenate([encoded_indices, new_indices]), return_index=True)
        embeddings = np.concatenate([embeddings, embed_frames(new_indices)])[order]
    scores = _score_frames(embeddings, query_embedding, diversity)
    return encoded_indices[find_top_indices(scores, options.num_frames)], encoded_indices, embeddings


def _score_frames(embeddings: Floats, query_embedding: Floats, diversity: float) -> Floats:
    """Return Eq. 1 for `embeddings` in time order, with the cosine to the query as R."""
    return mix_scores(_compute_distinctiveness(embeddings), embeddings @ query_embedding, diversity)


def _compute_distinctiveness(embeddings: Floats) -> Floats:
    """Return D: each frame's mean cosine distance to the previous and the next of `embeddings`."""
    if len(embeddings) == 1:
        return np.zeros(1, np.float32)
    distances = 1 - (embeddings[1:] * embeddings[:-1]).sum(axis=1)
    distances = np.pad(distances, 1, mode="edge")
    return np.asarray((distances[1:] + distances[:-1]) / 2)
