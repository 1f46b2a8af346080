"""Frames, moments and the presence prediction, from scores alone."""

from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from safetensors.torch import load_file

from twm_hf import BASE_CHECKPOINT, Evidence, Track
from twm_hf.scoring.head import ScoringHead
from twm_hf.scoring.ranking import Ranking

SHOT_SECONDS = 4
BACKGROUND_LOGIT = -8


def load_base_head():
    head = ScoringHead()
    weights = load_file(Path(BASE_CHECKPOINT, "model.safetensors"))
    head_weights = {name.removeprefix("scoring_head."): weight for name, weight in weights.items()}
    assert not head.load_state_dict(head_weights, strict=False).missing_keys
    return head


@pytest.fixture(scope="module", params=[ScoringHead, load_base_head], ids=["initial", "base"])
def head(request):
    return request.param().copy_for_search()


def build_ranking(head, shot_scores, *other_evidence, is_calibrated=True):
    starts = SHOT_SECONDS * np.arange(len(shot_scores), dtype=float)
    shots = Track(np.column_stack([starts, starts + SHOT_SECONDS]))
    visual_evidence = Evidence("picture", shots, np.asarray(shot_scores, float), is_calibrated=is_calibrated)
    return Ranking(head, [[visual_evidence, *other_evidence]], [(0, SHOT_SECONDS * len(shot_scores))])


def select_frame_times(head, shot_scores, count, diversity=None):
    """Select from one frame per second."""
    available_times = np.arange(SHOT_SECONDS * len(shot_scores), dtype=float)
    return np.array(build_ranking(head, shot_scores).select_frames(count, available_times, diversity))


def generate_scores(shot_count, *events, event_logit=6):
    """Return noisy background scores, raised to `event_logit` during each (start, end) in `events`."""
    scores = BACKGROUND_LOGIT + np.random.default_rng(0).normal(0, 0.3, shot_count)
    for start, end in events:
        scores[start // SHOT_SECONDS : end // SHOT_SECONDS] += event_logit - BACKGROUND_LOGIT
    return scores


def build_speech_evidence(scores):
    return Evidence("speech", Track([(10, 12), (61.5, 66.5)]), np.array(scores, float))


def get_spans(moments):
    return [(moment.start, moment.end) for moment in moments]


def test_select_frames_with_flat_scores_spreads_frames(head):
    frame_times = select_frame_times(head, generate_scores(30), 4)
    assert np.diff(np.sort(frame_times)).min() >= 12


def test_select_frames_with_peaks_selects_each_peak(head):
    frame_times = select_frame_times(head, generate_scores(60, (20, 24), (36, 40), (52, 56)), 3)
    assert sorted(frame_times // SHOT_SECONDS) == [5, 9, 13]


def test_select_frames_with_higher_diversity_selects_fewer_event_frames(head):
    scores = generate_scores(30, (40, 60), event_logit=-2)

    def count_event_frames(diversity):
        frame_times = select_frame_times(head, scores, 4, diversity)
        return ((frame_times > 40) & (frame_times < 60)).sum()

    assert count_event_frames(diversity=0) == 4
    assert count_event_frames(diversity=1) <= 1


@pytest.mark.parametrize("event", [(32, 100), (0, 8), (48, 52), (40, 72)])
@pytest.mark.parametrize("shot_count", [25, 900])
def test_decode_moments_with_any_event_length_ranks_event_first(head, shot_count, event):
    moments = build_ranking(head, generate_scores(shot_count, event)).decode_moments()
    assert get_spans(moments)[0] == event


def test_find_matches_with_several_events_returns_each_once(head):
    events = [(20, 28), (100, 160), (172, 176)]
    assert sorted(get_spans(build_ranking(head, generate_scores(60, *events)).find_matches())) == events


def test_find_matches_with_weaker_shots_inside_event_returns_one_match(head):
    scores = generate_scores(30, (20, 60))
    scores[7:9] = 1
    scores[10:13] = 1
    assert get_spans(build_ranking(head, scores).find_matches()) == [(20, 60)]


def test_find_matches_with_match_everywhere_covers_video_as_one_occurrence(head):
    ranking = build_ranking(head, generate_scores(200, (0, 800)))
    assert sum(end - start for start, end in get_spans(ranking.find_matches())) > 700
    assert len(ranking.list_occurrences()) == 1


def test_find_matches_with_hundreds_of_events_returns_all(head):
    events = [(start, start + 4) for start in range(8, 3600, 16)]
    assert build_ranking(head, generate_scores(900, *events)).list_occurrences() == events


def test_ranking_without_event_has_low_scoring_moments_and_no_match(head):
    ranking = build_ranking(head, generate_scores(60))
    assert ranking.confidence < 0.05
    assert ranking.find_matches() == []
    assert max(moment.score for moment in ranking.decode_moments()) < 0.05


@pytest.mark.parametrize("shot_count", [3, 30, 900])
def test_confidence_with_any_video_length_separates_present_from_absent(head, shot_count):
    assert build_ranking(head, generate_scores(shot_count)).confidence < 0.2
    assert build_ranking(head, generate_scores(shot_count, (4, 12))).confidence > 0.6


def test_confidence_with_uncalibrated_scores_is_none(head):
    assert build_ranking(head, generate_scores(30, (4, 12)), is_calibrated=False).confidence is None


def test_find_matches_with_only_speech_match_reports_speech_span(head):
    matches = build_ranking(head, generate_scores(30), build_speech_evidence([-9, 8])).find_matches()
    assert get_spans(matches) == [(61.5, 66.5)]
    assert matches[0].evidence == ("speech",)


def test_decode_moments_with_unrelated_speech_is_unchanged(head):
    scores = generate_scores(30, (8, 16))
    expected = build_ranking(head, scores).decode_moments()
    assert build_ranking(head, scores, build_speech_evidence([-9, -7])).decode_moments() == expected


@given(scores=st.lists(st.floats(-60, 60), min_size=1, max_size=80), count=st.integers(1, 30))
def test_ranking_with_any_scores_fills_budget_and_returns_disjoint_moments(head, scores, count):
    assert len(set(select_frame_times(head, scores, count))) == min(count, SHOT_SECONDS * len(scores))
    ranking = build_ranking(head, scores)
    if ranking.confidence >= 0.5:
        assert ranking.find_matches()[0][:2] == ranking.decode_moments()[0][:2]
    for moments in (ranking.decode_moments(), ranking.find_matches()):
        edges = np.ravel(sorted(get_spans(moments)))
        assert (np.diff(edges) >= 0).all()
        assert all(0 <= moment.score <= 1 for moment in moments)


@pytest.mark.parametrize("scores", [[1.0], [1.0, np.nan]])
def test_evidence_with_missing_or_nan_score_raises_error_naming_kind(scores):
    with pytest.raises(ValueError, match="'motion' needs one finite score"):
        Evidence("motion", Track([(0, 1), (1, 2)]), np.array(scores))
