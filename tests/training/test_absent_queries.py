import numpy as np

from twm_hf.data import load_moment_queries
from twm_hf.training.absent_queries import add_absent_queries


def create_rows(video, texts, spans=((0, 1),)):
    return [{"video": video, "text": text, "spans": spans} for text in texts]


def sample_absent_pairs(rows, absent_ratio, seed=0, features=None):
    """Return the (video, text) of the sampled queries. Texts that `features` lacks are orthogonal to all others."""
    queries = load_moment_queries(rows)
    identity = np.eye(len(queries), dtype=np.float32)
    text_features = {query.text: identity[index, None] for index, query in enumerate(queries)}
    for text, similar_text in (features or {}).items():
        text_features[text] = text_features[similar_text]
    all_queries = add_absent_queries(queries, text_features, absent_ratio, seed)
    assert all_queries[: len(queries)] == queries
    assert not any(query.spans for query in all_queries[len(queries) :])
    return [(query.clip.name, query.text) for query in all_queries[len(queries) :]]


def test_add_absent_queries_never_samples_a_text_of_the_video():
    rows = create_rows("a.mp4", ["a  Cat", "a dog"]) + create_rows("b.mp4", ["a cat", "a fox", "an owl"])
    rows += create_rows("a.mp4", ["an owl"], spans=[])
    assert sorted(sample_absent_pairs(rows, 10)) == [("a.mp4", "a fox"), ("b.mp4", "a dog")]


def test_add_absent_queries_excludes_the_most_similar_texts():
    rows = create_rows("a.mp4", ["a cat"]) + create_rows("b.mp4", ["a fox", "a kitten", "an owl", "a dog"])
    pairs = sample_absent_pairs(rows, 10, features={"a kitten": "a cat"})
    assert sorted(text for video, text in pairs if video == "a.mp4") == ["a dog", "a fox", "an owl"]


def test_add_absent_queries_counts_labelled_absent_queries():
    rows = create_rows("a.mp4", "abcd") + create_rows("a.mp4", "xyz", spans=[]) + create_rows("b.mp4", "ef")
    assert [video for video, _ in sample_absent_pairs(rows, 1)] == ["a.mp4", "b.mp4", "b.mp4"]


def test_add_absent_queries_depends_only_on_seed():
    rows = create_rows("a.mp4", "abcdefgh") + create_rows("b.mp4", "ijklmnop")
    assert sample_absent_pairs(rows, 0.5, seed=1) == sample_absent_pairs(rows, 0.5, seed=1)
    assert sample_absent_pairs(rows, 0.5, seed=1) != sample_absent_pairs(rows, 0.5, seed=2)


def test_add_absent_queries_with_zero_ratio_or_one_video_samples_none():
    assert sample_absent_pairs(create_rows("a.mp4", "ab") + create_rows("b.mp4", "cd"), 0) == []
    assert sample_absent_pairs(create_rows("a.mp4", "ab"), 1) == []
