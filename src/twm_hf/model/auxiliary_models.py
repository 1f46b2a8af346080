"""The auxiliary models, for speech, on-screen text and audio, which a checkpoint records by name and commit."""

import os
from typing import Any

from .configuration_twm import TWMConfig
from .hub import create_origin, find_cached_commit, resolve_loading_options

# The default auxiliary models, by the name of their `WorkingMemory` parameter and `TWMConfig` field.
DEFAULT_AUXILIARY_MODELS = {
    "transcriber": "openai/whisper-base",
    "speech_matcher": "sentence-transformers/all-MiniLM-L6-v2",
    "sound_encoder": "google/embeddinggemma-2",
    "text_recognizer": "default",
}
# The OCR model is not from the Hub.
HUB_MODEL_ROLES = ("transcriber", "speech_matcher", "sound_encoder")

# The commits at which these models are loaded, unless `TWMConfig.auxiliary_revisions` has others.
DEFAULT_REVISIONS = {
    "openai/whisper-base": "e37978b90ca9030d5170a5c07aadb050351a65bb",
    "sentence-transformers/all-MiniLM-L6-v2": "1110a243fdf4706b3f48f1d95db1a4f5529b4d41",
    "sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2": "e8f8c211226b894fcb81acc59f3b34ba3efd5f42",
    "google/embeddinggemma-2": "f9972ac22e696a105c482202646979e33e4b5a1e",
}


def pin_auxiliary_models(config: TWMConfig, hub_options: dict[str, Any]) -> None:
    """Record the name and commit of each auxiliary model from the Hub in `config`, including the default models.

    A model without a recorded or default commit gets its cached commit, or else the Hub's latest. If the Hub does not
    provide one either, only the name is recorded.

    Args:
        config: The configuration, which is modified in place.
        hub_options: The access options for the Hub.
    """
    known_revisions = DEFAULT_REVISIONS | (config.auxiliary_revisions or {})
    revisions = {}
    for role in HUB_MODEL_ROLES:
        name = getattr(config, role) or DEFAULT_AUXILIARY_MODELS[role]
        if os.path.exists(name):
            continue
        setattr(config, role, name)
        if revision := known_revisions.get(name) or _find_current_commit(name, hub_options):
            revisions[name] = revision
    config.auxiliary_revisions = revisions or None


def _find_current_commit(name: str, hub_options: dict[str, Any]) -> str | None:
    """Return the commit of the main branch of `name`: the cached one, or else the Hub's, or else None."""
    if cached_commit := find_cached_commit(name, None, hub_options):
        return cached_commit
    return create_origin(name, resolve_loading_options(name, **hub_options)["revision"]).revision
