"""Moments and presence prediction in a file. A query is the seed of the scene that it matches."""

import pytest

from twm_hf import SAMPLE_VIDEO, WorkingMemory

from ..videos import write_video


@pytest.fixture(scope="module")
def recurring_video(tmp_path_factory):
    """Scene 1 occurs three times, once across a block boundary, and its cuts are between keyframes."""
    scenes = [(0, 12.25), (1, 6.5), (2, 37.5), (1, 10.25), (0, 20), (3, 8), (1, 3.25), (0, 20)]
    return write_video(tmp_path_factory.mktemp("recurring") / "recurring.mp4", scenes, fps=24)


def test_find_with_recurring_scene_returns_each_occurrence_between_its_cuts(stubbed_memory, recurring_video):
    moments = stubbed_memory.find(recurring_video, "1")
    boundaries = [boundary for moment in sorted(moments) for boundary in moment[:2]]
    assert boundaries == pytest.approx([12.25, 18.75, 56.25, 66.5, 94.5, 97.75], abs=3.1 / 24)
    assert all(moment.score > 0.5 for moment in moments)
    assert all(moment.evidence == ("picture",) for moment in moments)
    late_moments = stubbed_memory.find(recurring_video, "1", start="1:20")
    assert [moment[:2] for moment in late_moments] == [max(moments)[:2]]


def test_find_after_event_starts_with_moment_of_select_and_lists_later_occurrences(stubbed_memory, recurring_video):
    query = "show scene 1 after scene 2"
    matches = stubbed_memory.find(recurring_video, query)
    assert matches[0][:2] == stubbed_memory.select(recurring_video, query).moments[0][:2]
    assert [match.start for match in matches] == pytest.approx([56.25, 94.5], abs=0.2)


def test_select_with_absent_scene_reports_not_found_and_fills_budget(stubbed_memory, recurring_video):
    present = stubbed_memory.select(recurring_video, "3", 4)
    absent = stubbed_memory.select(recurring_video, "7", 4)
    assert (present.found, absent.found) == (True, False)
    assert present.confidence > 0.5 > absent.confidence
    assert len(absent) == 4
    assert absent.best is None
    assert stubbed_memory.find(recurring_video, "7") == []


def test_select_without_query_or_auto_strategy_has_no_presence_prediction(stubbed_memory, recurring_video):
    for selection in (
        stubbed_memory.select(recurring_video),
        stubbed_memory.select(recurring_video, "3", strategy="uniform"),
    ):
        assert (selection.found, selection.confidence) == (None, None)


@pytest.mark.usefixtures("unpatched_visual_evidence")
@pytest.mark.parametrize("name", ["siglip", "clip"])
def test_select_after_negligible_projection_training_keeps_confidence(encoder, recurring_video, name):
    memory = WorkingMemory.from_pretrained(encoder(name))
    expected = memory.select(recurring_video, "3", evidence="picture").confidence
    assert 0 < expected < 1
    memory.model.pairs_trained.add_(1)
    memory.model.projection.weight.detach().mul_(1.1)
    assert memory.select(recurring_video, "3", evidence="picture").confidence == pytest.approx(expected, rel=0.01)


def test_select_with_any_budget_returns_same_moments_and_confidence(stubbed_memory, video):
    small_selection = stubbed_memory.select(video, "50", 1)
    large_selection = stubbed_memory.select(video, "50", 32)
    assert small_selection.moments == large_selection.moments
    assert small_selection.confidence == large_selection.confidence
    assert small_selection.moments[0][:2] == pytest.approx((300, 306), abs=0.76)


@pytest.mark.parametrize("query", ["", " ", None])
def test_find_with_empty_query_raises(stubbed_memory, recurring_video, query):
    with pytest.raises((TypeError, ValueError), match="query"):
        stubbed_memory.find(recurring_video, query)


@pytest.mark.real_weights
def test_find_with_real_weights_returns_only_present_subjects(real_memory):
    (cat_moment,) = real_memory.find(SAMPLE_VIDEO, "a cat")
    assert cat_moment[:2] == pytest.approx((38, 42), abs=1)
    assert real_memory.find(SAMPLE_VIDEO, "a giraffe") == []
    assert real_memory.find(SAMPLE_VIDEO, "a football match") == []
