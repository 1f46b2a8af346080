"""A replacement for `VisualEvidence`'s judgement of tiny random encoders, whose embeddings mean nothing.

Such an encoder rightly finds almost no query, and so would start the fallbacks to speech and sound in every test.
"""

from dataclasses import replace

from twm_hf.evidence.visual import VisualEvidence

# Pretrained encoders and `SceneBackend` are wider.
_MAX_TINY_WIDTH = 128
_BEST_SHOT_LOGIT = 6
ORIGINAL_METHODS = {name: getattr(VisualEvidence, name) for name in ("score", "is_mostly_slides", "is_talk")}


def has_random_encoder(visual):
    return visual.encoder.width <= _MAX_TINY_WIDTH


def score_with_shift(visual, track, query):
    evidence = ORIGINAL_METHODS["score"](visual, track, query)
    if has_random_encoder(visual) and query.image is None and track.features.any():
        return replace(evidence, scores=evidence.scores - evidence.scores.max() + _BEST_SHOT_LOGIT)
    return evidence


def is_mostly_slides(visual, track):
    return not has_random_encoder(visual) and ORIGINAL_METHODS["is_mostly_slides"](visual, track)


def is_talk(visual, track):
    return not has_random_encoder(visual) and ORIGINAL_METHODS["is_talk"](visual, track)


def patch_visual_evidence(monkeypatch):
    """Make a random encoder find every text query at its best shot, and detect no slides or talks."""
    monkeypatch.setattr(VisualEvidence, "score", score_with_shift)
    monkeypatch.setattr(VisualEvidence, "is_mostly_slides", is_mostly_slides)
    monkeypatch.setattr(VisualEvidence, "is_talk", is_talk)


def restore_visual_evidence(monkeypatch):
    """Undo `patch_visual_evidence`."""
    for name, method in ORIGINAL_METHODS.items():
        monkeypatch.setattr(VisualEvidence, name, method)
