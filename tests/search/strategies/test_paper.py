import numpy as np
import pytest

from twm_hf.search.options import SearchOptions
from twm_hf.search.strategies.paper import search_iteratively


def run_search(embeddings, query_embedding, options):
    """Return the indices of the selected frames, and those of the encoded frames in order of request."""
    encoded_indices = []

    def embed_frames(indices):
        encoded_indices.extend(indices)
        return embeddings[indices]

    selected_indices, _, _ = search_iteratively(embed_frames, len(embeddings), query_embedding, options)
    return selected_indices.tolist(), encoded_indices


@pytest.mark.parametrize(
    ("preset", "frame_count", "expected_count"), [("music-avqa", 1800, 66), ("msr-vtt", 300, 9), ("cmd", 3600, 35)]
)
def test_search_iteratively_with_preset_encodes_published_frame_count_once(preset, frame_count, expected_count):
    embeddings = np.random.default_rng(0).normal(size=(frame_count, 32))
    options = SearchOptions(num_frames=100, strategy="paper", preset=preset)
    selected_indices, encoded_indices = run_search(embeddings, embeddings[0], options)
    assert sorted(encoded_indices) == selected_indices
    assert len(selected_indices) == expected_count


def test_search_iteratively_in_second_round_samples_around_best_frame():
    scene_embeddings = np.eye(11)
    frame_embeddings = scene_embeddings.repeat(100, axis=0)
    _, encoded_indices = run_search(
        frame_embeddings, scene_embeddings[7], SearchOptions(num_frames=8, strategy="paper")
    )
    assert {index // 100 for index in encoded_indices[11:22]} == {7}
