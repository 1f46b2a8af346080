"""Pooling of a video's frame embeddings, for retrieval.

Every candidate video is scored with the same query, and never with a text of its own.
"""

import math

import numpy as np

from ..types import Floats

_MAX_SHOTS_PER_CHAPTER = 8
# The lower bound of a norm that is used as a divisor.
_MIN_NORM = 1e-9


def compute_chapter_embeddings(embeddings: Floats) -> Floats:
    """Summarize a video, independently of any query, as the normalized means of groups of consecutive shots.

    Args:
        embeddings: [shots, dimensions], with at least one shot.

    Returns:
        [chapters, dimensions]: unit vectors.
    """
    chapter_count = math.ceil(len(embeddings) / _MAX_SHOTS_PER_CHAPTER)
    means = np.stack([chapter.mean(axis=0) for chapter in np.array_split(embeddings, chapter_count)])
    return np.asarray(means / np.linalg.norm(means, axis=1, keepdims=True).clip(_MIN_NORM))


def pool_by_attention(embeddings: Floats, query_embedding: Floats, temperature: float) -> Floats:
    """Summarize a video for a query by attention pooling: `softmax(cosines / temperature) @ embeddings`.

    Args:
        embeddings: [frames, dimensions]: unit vectors.
        query_embedding: [dimensions]: a unit vector.
        temperature: In units of cosine similarity.

    Returns:
        [dimensions]: a unit vector. Its cosine to the query is the video's score.
    """
    cosines = embeddings @ query_embedding
    weights = np.exp((cosines - cosines.max()) / temperature)
    pooled = weights @ embeddings
    return np.asarray(pooled / max(np.linalg.norm(pooled), _MIN_NORM))


def score_top_frames(embeddings: Floats, query_embeddings: Floats, count: int) -> Floats:
    """Score a video by top-k pooling: the cosine of each query to the mean of its `count` most similar frames.

    Args:
        embeddings: [frames, dimensions]: unit vectors.
        query_embeddings: [queries, dimensions]: unit vectors.
        count: The number of frames to pool.

    Returns:
        [queries]: the cosines.
    """
    top_indices = np.argsort(-(query_embeddings @ embeddings.T), axis=1)[:, :count]
    pooled = embeddings[top_indices].sum(axis=1)
    return np.asarray((pooled * query_embeddings).sum(axis=1) / np.linalg.norm(pooled, axis=1).clip(_MIN_NORM))
