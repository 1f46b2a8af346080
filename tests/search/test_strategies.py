"""The invariants of all strategies, and the behaviour of "auto". A query is the seed of the scene that it matches."""

from itertools import pairwise

import numpy as np
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from twm_hf import FrameList
from twm_hf.search.options import STRATEGY_NAMES, SearchOptions

from ..stubs import SceneBackend, create_stubbed_memory
from ..tiers import mark_slow_except
from ..tiny import BIASED_SCENE_SEED
from ..videos import render_scene, write_video

FRAME_SIZE = (56, 56)
QUERY_DEPENDENT_STRATEGIES = [name for name in STRATEGY_NAMES if name != "uniform"]


class BiasedSceneBackend(SceneBackend):
    """Every text matches the scene `BIASED_SCENE_SEED` better than the scene that it names."""

    def embed_texts(self, texts):
        return super().embed_texts(texts) + 1.2 * super().embed_texts([str(BIASED_SCENE_SEED)])


def build_frame_list(seeds, frames_per_scene, fps=2):
    return FrameList([render_scene(seed, FRAME_SIZE) for seed in seeds for _ in range(frames_per_scene)], fps=fps)


def compute_cosines(memory, frames, query, *, low_resolution=False):
    encoder = memory.encoder
    return encoder.project(encoder.encode_frames(frames, low_resolution=low_resolution)) @ encoder.embed_query(query)


@pytest.mark.parametrize("strategy", mark_slow_except(STRATEGY_NAMES, "auto"))
@settings(max_examples=25, suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(
    seeds=st.lists(st.none() | st.integers(0, 5), min_size=1, max_size=30),
    frames_per_scene=st.integers(1, 5),
    fps=st.sampled_from([0.1, 2, 30]),
    budget=st.integers(1, 40),
    query=st.sampled_from([None, "3", "a man sees 1. A dog sees 2."]),
)
def test_select_with_any_input_satisfies_invariants(
    stubbed_memory, strategy, seeds, frames_per_scene, fps, budget, query
):
    video = build_frame_list(seeds, frames_per_scene, fps)
    with np.errstate(invalid="raise", divide="raise"):
        selection = stubbed_memory.select(video, query, budget, strategy=strategy)

    # The paper's rounds of 11 frames may select the same frames again, and then do not fill the budget.
    is_underfilled_paper_selection = strategy == "paper" and 11 <= len(selection) < budget
    if not is_underfilled_paper_selection:
        assert len(selection) == min(budget, len(seeds) * frames_per_scene)
    assert (np.diff(selection.seconds) > 0).all()
    assert selection.seconds == pytest.approx([index / fps for index in selection.frame_indices], abs=1e-5)
    expected_frames = [render_scene(seeds[index // frames_per_scene], FRAME_SIZE) for index in selection.frame_indices]
    assert np.array_equal(selection.frames, expected_frames)
    assert selection.to_dict() == stubbed_memory.select(video, query, budget, strategy=strategy).to_dict()

    assert selection.moments
    scores = [moment.score for moment in selection.moments]
    assert scores == sorted(scores, reverse=True)
    boundaries = [boundary for moment in sorted(selection.moments) for boundary in moment[:2]]
    assert all(earlier <= later for earlier, later in pairwise([0, *boundaries, selection.duration + 1e-6]))


@pytest.mark.parametrize("strategy", STRATEGY_NAMES)
def test_select_with_any_strategy_scores_frames_by_their_cosines(stubbed_memory, strategy):
    selection = stubbed_memory.select(build_frame_list(range(10), 8), "3", 12, strategy=strategy)
    cosines = compute_cosines(stubbed_memory, selection.frames, "3")
    assert selection.scores == pytest.approx(cosines, abs=0.003)
    assert max(cosines) > 0.1


@pytest.mark.parametrize("strategy", QUERY_DEPENDENT_STRATEGIES)
@pytest.mark.parametrize("budget", mark_slow_except([1, 3], 3))
def test_select_with_query_returns_best_frame_in_matching_scene(stubbed_memory, strategy, budget):
    video = stubbed_memory.open(build_frame_list(range(10), 20))
    for seed in range(10):
        selection = stubbed_memory.select(video, str(seed), budget, strategy=strategy)
        assert selection.seconds[selection.best] // 10 == seed


def test_auto_strategy_with_scene_that_matches_every_text_selects_requested_scene(encoder):
    memory = create_stubbed_memory(encoder("siglip"), BiasedSceneBackend())
    video = build_frame_list([1, BIASED_SCENE_SEED, 2, 3], 10)
    assert memory.select(video, "2", 1, strategy="topk").seconds[0] // 5 == 1
    assert memory.select(video, "2", 1).seconds[0] // 5 == 2


def test_auto_strategy_after_dense_range_encodes_only_shortlist_at_full_resolution(stubbed_memory, tmp_path):
    video = stubbed_memory.open(write_video(tmp_path / "long.mp4", [(seed, 10) for seed in range(90)], fps=1))
    assert stubbed_memory.select(video).cost.frames_encoded >= 90
    selection = stubbed_memory.select(video, "70", 1)
    assert 1 < selection.cost.frames_encoded <= 12
    assert selection.moments[0][:2] == (700, 710)
    full_resolution_cosines = compute_cosines(stubbed_memory, selection.frames, "70")
    low_resolution_cosines = compute_cosines(stubbed_memory, selection.frames, "70", low_resolution=True)
    assert selection.scores == pytest.approx(full_resolution_cosines, abs=0.002)
    assert selection.scores != pytest.approx(low_resolution_cosines, abs=0.002)


def test_auto_strategy_with_several_clauses_selects_frames_for_each(stubbed_memory):
    video = build_frame_list([1] * 3 + [*range(3, 30), 2], 4)
    selection = stubbed_memory.select(video, "a man sees 1, and a boy sees 1. A dog sees 2.", 4)
    assert selection.seconds[0] < 6
    assert selection.seconds[-1] >= 60


def test_auto_strategy_without_query_selects_rare_scenes(stubbed_memory):
    video = build_frame_list([0] * 7 + [1] + [0] * 20 + [2] + [0] * 11, 4)
    scene_indices = {seconds // 2 for seconds in stubbed_memory.select(video, None, 3).seconds}
    assert scene_indices > {7, 28}


@pytest.mark.parametrize(
    ("option", "value"),
    [("num_frames", 0), ("num_frames", 2.5), ("strategy", "best"), ("diversity", 2), ("effort", 0), ("preset", "x")],
)
def test_search_options_with_invalid_value_raises_error_naming_option(option, value):
    with pytest.raises(ValueError, match=option):
        SearchOptions(**{option: value})
