"""`VisualCalibration`, on embeddings in which each scene and each reference text is a random direction."""

import pytest
import torch
from torch.nn.functional import normalize, pad

from twm_hf.scoring.head import ScoringHead

WIDTH = 256
GENERATOR = torch.Generator().manual_seed(0)
REFERENCES = normalize(torch.randn(48, WIDTH, generator=GENERATOR, dtype=torch.float64))
SCENES = normalize(torch.randn(40, WIDTH, generator=GENERATOR, dtype=torch.float64))
HEAD = ScoringHead().copy_for_search()


def build_spans(shot_count, shot_seconds=5):
    starts = shot_seconds * torch.arange(shot_count, dtype=torch.float64)
    return torch.stack([starts, starts + shot_seconds], dim=1)


def embed_query(scene_index):
    """Return a caption with a cosine of about 0.3 to that scene."""
    return normalize(0.3 * SCENES[scene_index] + SCENES[-1], dim=0)[None]


def compute_presence_logit(frames, query, shot_seconds=5):
    spans = build_spans(len(frames), shot_seconds)
    logits = HEAD.visual(frames, spans, query, REFERENCES)
    return HEAD.presence(logits[None], spans.diff()[:, 0], torch.ones(len(frames), dtype=torch.bool)).item()


@pytest.mark.parametrize(("shot_count", "shot_seconds"), [(1, 0.04), (1, 10), (1, 3600), (6, 5), (6, 600)])
def test_presence_for_any_duration_separates_present_from_absent(shot_count, shot_seconds):
    assert compute_presence_logit(SCENES[:shot_count], embed_query(0), shot_seconds) > 0
    assert compute_presence_logit(SCENES[:shot_count], embed_query(30), shot_seconds) < 0


@pytest.mark.parametrize(("scale", "offset"), [(0.2, 0), (1, 0.5), (0.3, -0.2)])
def test_logits_with_other_cosine_scale_and_offset_are_equal(scale, offset):
    def transform_texts(texts):
        return pad(scale * texts, (0, 1), value=offset)

    spans = build_spans(6)
    expected = HEAD.visual(SCENES[:6], spans, embed_query(2), REFERENCES)
    frames = pad(SCENES[:6], (0, 1), value=1)
    logits = HEAD.visual(frames, spans, transform_texts(embed_query(2)), transform_texts(REFERENCES))
    assert logits.argmax() == 2
    torch.testing.assert_close(logits, expected)


def test_presence_after_splitting_shots_is_equal():
    expected = compute_presence_logit(SCENES[:6], embed_query(2), shot_seconds=6)
    split_frames = SCENES[:6].repeat_interleave(3, dim=0)
    assert compute_presence_logit(split_frames, embed_query(2), shot_seconds=2) == pytest.approx(expected)


def test_presence_of_equal_match_in_diverse_video_is_lower():
    single_scene_frames = SCENES[[0] * 10]
    diverse_frames = single_scene_frames + SCENES[1:11] - SCENES[1:11].mean(dim=0)
    query = embed_query(0)
    assert compute_presence_logit(diverse_frames, query) < compute_presence_logit(single_scene_frames, query)


def test_presence_of_generic_query_with_equal_cosine_is_higher():
    frame = SCENES[:1]
    specific_query = embed_query(0)
    parallel_part = (specific_query @ frame.T) * frame
    generic_query = parallel_part + 0.5 * (specific_query - parallel_part)
    assert compute_presence_logit(frame, generic_query) > compute_presence_logit(frame, specific_query) + 1


def test_logits_of_blank_shots_are_lowest_and_not_positive():
    frames = torch.cat([SCENES[:1], torch.zeros(1, WIDTH)])
    content_logit, blank_logit = HEAD.visual(frames, build_spans(2), embed_query(0), REFERENCES)
    assert content_logit > 0 == blank_logit
    blank_video_logits = HEAD.visual(0 * frames, build_spans(2), embed_query(0), REFERENCES)
    assert blank_video_logits.tolist() == [HEAD.visual.blank_video_logit] * 2


@pytest.mark.parametrize("references", [REFERENCES, REFERENCES[[0] * 4]], ids=["distinct", "equal"])
def test_gradients_with_blank_and_zero_length_shots_are_finite(references):
    calibration = ScoringHead().visual.double()
    frames = torch.cat([SCENES[:3], torch.zeros(1, WIDTH)]).requires_grad_()
    spans = torch.tensor([[0.0, 4], [4, 4], [4, 9], [9, 12]])
    calibration(frames, spans, embed_query(0), references).sum().backward()
    assert all(tensor.grad.isfinite().all() for tensor in (frames, *calibration.parameters()))


def test_score_videos_for_several_videos_follows_cosines():
    query = embed_query(3)[0]
    logits = HEAD.visual.score_videos(SCENES[:8], query, REFERENCES)
    assert logits.argsort().equal((SCENES[:8] @ query).argsort())
    assert (logits > 0).nonzero().tolist() == [[3]]


def test_presence_of_match_that_fills_most_of_diverse_video_is_positive():
    frames = SCENES[[0] * 16 + [1, 2, 3, 4]]
    assert compute_presence_logit(frames, embed_query(0)) > 0
