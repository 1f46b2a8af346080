"""Sampling the texts of other videos as queries that a video does not contain."""

import math
from collections import defaultdict
from collections.abc import Mapping, Sequence

import numpy as np
from numpy.typing import NDArray

from ..data.moments import MomentQuery
from ..types import Floats
from .extraction import compute_text_id

DEFAULT_ABSENT_RATIO = 0.5

# Of the other videos' texts, this fraction with the highest cosine to a video's own texts is never sampled. They are
# often paraphrases, and labelling them as absent would teach the model to reject true matches.
_EXCLUDED_SIMILAR_FRACTION = 0.25
# Limits the work for each video. With more texts, a random subset of this size is considered.
_MAX_CANDIDATE_COUNT = 2048


def add_absent_queries(
    queries: Sequence[MomentQuery], text_features: Mapping[str, Floats], absent_ratio: float, seed: int
) -> list[MomentQuery]:
    """Pair each video with texts that are present in other videos, and that none of its own rows has.

    Args:
        queries: The labelled queries.
        text_features: For each text, the unit-length embeddings of its captions, [captions, width].
        absent_ratio: The number of absent queries for each present query of a video. Labelled absent queries count.
            The resulting count is rounded at random, and is lower if there are too few other texts.
        seed: Determines the sample.

    Returns:
        `queries`, followed by the sampled queries.
    """
    queries_by_video: defaultdict[str, list[MomentQuery]] = defaultdict(list)
    for query in queries:
        queries_by_video[query.clip.name].append(query)
    sources = list({compute_text_id(query.text): query for query in queries if query.spans}.values())
    source_ids = np.array([compute_text_id(source.text) for source in sources], np.int64)
    source_embeddings = np.array([text_features[source.text][0] for source in sources])
    generator = np.random.default_rng(seed)

    sampled_queries = []
    for video_queries in queries_by_video.values():
        present_texts = [query.text for query in video_queries if query.spans]
        absent_count = len(video_queries) - len(present_texts)
        missing_count = math.floor(absent_ratio * len(present_texts) + generator.random()) - absent_count
        if missing_count <= 0:
            continue
        video_text_ids = [compute_text_id(query.text) for query in video_queries]
        other_indices = np.flatnonzero(~np.isin(source_ids, video_text_ids))
        candidates = generator.permutation(other_indices)[:_MAX_CANDIDATE_COUNT]
        present_embeddings = np.array([text_features[text][0] for text in present_texts])
        is_dissimilar = _mark_dissimilar_rows(source_embeddings[candidates], present_embeddings)
        for index in candidates[is_dissimilar][:missing_count]:
            sampled_queries.append(MomentQuery(video_queries[0].clip, sources[index].text, [], sources[index].row_name))
    return [*queries, *sampled_queries]


def _mark_dissimilar_rows(embeddings: Floats, present_embeddings: Floats) -> NDArray[np.bool_]:
    """Return a mask that is false for the `_EXCLUDED_SIMILAR_FRACTION` of rows nearest to `present_embeddings`."""
    similarities = (embeddings @ present_embeddings.T).max(axis=1)
    excluded_count = math.floor(_EXCLUDED_SIMILAR_FRACTION * len(embeddings))
    is_dissimilar = np.ones(len(embeddings), bool)
    is_dissimilar[np.argsort(-similarities, kind="stable")[:excluded_count]] = False
    return is_dissimilar
