"""The keys that decide whether a track in a `VideoIndex` is up to date.

Unlike cache keys they exclude the source code and library versions: rebuilding a large index takes days. They also
exclude the device and the dtype, so that an index can move between machines. The index itself records the weights.
"""

import json
from pathlib import Path

from ..evidence.kind import EvidenceKind
from ..indexing import sampling, scanner, shots
from ..search_settings import SamplingConfig
from ..storage.fingerprint import hash_key
from ..types import VISUAL_KIND
from .working_memory import WorkingMemory

# Increase a version when a code change alters the tracks of that kind. Other kinds have version 1.
FEATURE_VERSIONS = {VISUAL_KIND: 2}

_IMAGE_PROCESSOR_SETTINGS = (
    *("do_resize", "size", "resample", "do_center_crop", "crop_size", "crop_pct", "patch_size", "max_num_patches"),
    *("do_rescale", "rescale_factor", "do_normalize", "image_mean", "image_std"),
)
# Settings that change an encoder's output without changing its weights.
_ENCODER_SETTINGS = ("hidden_act", "layer_norm_eps", "num_attention_heads")


def compute_track_key(memory: WorkingMemory, kind: EvidenceKind, file: Path, effort: float = 1) -> str:
    """Return the key under which an index would now store a track.

    Args:
        memory: Supplies the image processor and the vision encoder.
        kind: The track's kind of evidence.
        file: The video.
        effort: The sampling density. Only the visual kind's key depends on it, and `parse_effort` reads it back.

    Returns:
        The key, or "" if `kind` has no identity, so that its track is never up to date.
    """
    if kind.name == VISUAL_KIND:
        return _compute_visual_key(memory, effort)
    return _compute_auxiliary_key(kind, file)


def strip_feature_version(key: str) -> str:
    """Return the digests in the `key` of a non-visual track. A track of an older version can still be searched."""
    return key.partition("#")[0]


def parse_effort(visual_key: str) -> float:
    """Return the effort in the key of a visual track, or 1 for an empty key."""
    return float(visual_key.partition("@")[2] or 1)


def _compute_visual_key(memory: WorkingMemory, effort: float) -> str:
    """Return a digest of the feature version and of the sampler, preprocessing and encoder settings, and `effort`."""
    processor_settings = memory.processor.image_processor.to_dict()
    encoder_config = memory.model.vision_encoder.config
    settings: list[object] = [
        FEATURE_VERSIONS[VISUAL_KIND],
        _list_default_sampler_settings(),
        [processor_settings.get(name) for name in _IMAGE_PROCESSOR_SETTINGS],
        [getattr(encoder_config, name, None) for name in _ENCODER_SETTINGS],
        bool(memory.model.is_aligned),
    ]
    if track_settings := memory.model.config.sampling.get_track_settings():
        settings.append(track_settings)
    settings += memory.processor.clip_settings
    digest = hash_key(json.dumps(settings, sort_keys=True, default=str))
    return digest if effort == 1 else f"{digest}@{float(effort)}"


def _compute_auxiliary_key(kind: EvidenceKind, file: Path) -> str:
    """Return a digest of the models of `kind`, a digest of the sidecar files of `file`, and the feature version."""
    digests = (kind.compute_digest(None) or "") + (kind.compute_digest(file) or "")
    version = FEATURE_VERSIONS.get(kind.name, 1)
    return f"{digests}#{version}" if digests and version > 1 else digests


def _list_default_sampler_settings() -> list[list[float]]:
    """Return the constants and default settings of frame sampling, shot detection and the shot budget.

    Each group is sorted and has no names, so that renaming or reordering constants does not outdate an index.
    """
    groups = [module.list_settings(SamplingConfig()) for module in (sampling, shots, scanner)]
    return [sorted(map(float, group)) for group in groups]
