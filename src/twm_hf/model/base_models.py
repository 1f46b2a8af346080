"""Base models: frozen encoders that a checkpoint refers to by name, commit and digest instead of storing them."""

import os
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

import torch
from safetensors.torch import load_file
from transformers import PreTrainedModel
from transformers.utils import CONFIG_NAME, SAFE_WEIGHTS_NAME, cached_file

from .adapter_layers import map_base_weight_names
from .digests import hash_module_state, hash_weights
from .encoder_adapters import LOCAL_NAME_PREFIX, Role, build_encoder, load_encoder
from .hub import OPTIONAL_FILE_OPTIONS, Origin, create_origin, resolve_pinned_options, select_repository_options

# For each role, a dictionary with the keys "name", "revision" and "digest". It has "weights_file" too if that file at
# that commit holds exactly the encoder's state dict, so that the encoder need not be built in order to read it.
type BaseModels = dict[str, dict[str, Any]]

_ROLES: tuple[Role, ...] = ("vision", "text", "audio")
_ENCODER_FILES = (CONFIG_NAME, SAFE_WEIGHTS_NAME)


def find_base_models(
    model: PreTrainedModel,
    weights: Mapping[str, torch.Tensor],
    hub_options: dict[str, Any],
    digest_cache: dict[object, dict[str, str]],
    *,
    include_local: bool,
) -> BaseModels:
    """Find the frozen encoders whose entries in `weights` equal their source's weights, byte for byte.

    Args:
        model: A `TWMModel`.
        weights: The state dict that will be saved.
        hub_options: The access options for the Hub.
        digest_cache: The digests of the sources, updated in place. A source is loaded only once, unless it is a
            directory whose files change.
        include_local: Whether a local directory can be a source.

    Returns:
        The encoders that the checkpoint can omit.
    """
    base_models: BaseModels = {}
    trainable_names = {name for name, weight in model.named_parameters() if weight.requires_grad}
    for role in _ROLES:
        encoder = getattr(model, f"{role}_encoder")
        base_names = _map_encoder_weight_names(model, role)
        if encoder is None or not trainable_names.isdisjoint(base_names):
            continue
        encoder_names = model.config.encoder_names or {}
        name, revision = model.encoder_origins.get(role) or Origin(encoder_names.get(role, ""), None)
        if not _is_loadable(name, include_local=include_local):
            continue
        with suppress(OSError):  # An encoder whose source is unreachable is stored.
            options = resolve_pinned_options(name, revision, **hub_options)
            origin = create_origin(name, options.get("revision"))
            change_times = frozenset((file.name, file.stat().st_ctime_ns) for file in Path(name).glob("*"))
            cache_key = (role, origin, change_times)
            if cache_key not in digest_cache:
                digest_cache[cache_key] = _describe_source(origin, role, options)
            weight_names = sorted(weights.keys() & base_names.keys(), key=base_names.__getitem__)
            digest = hash_weights(weights[key] for key in weight_names)
            if digest == digest_cache[cache_key]["digest"]:
                base_models[role] = origin._asdict() | digest_cache[cache_key]
    return base_models


def list_base_weight_names(model: PreTrainedModel, base_models: BaseModels) -> set[str]:
    """Return the state dict keys of `model` that `base_models` provide. The weights of adapters are not among them."""
    return {name for role in base_models for name in _map_encoder_weight_names(model, role)}


def load_base_weights(base_models: BaseModels, hub_options: dict[str, Any]) -> dict[str, torch.Tensor]:
    """Load the weights of the encoders that a checkpoint omits.

    Args:
        base_models: The checkpoint's `config.base_models`.
        hub_options: The access options for the Hub.

    Returns:
        The weights, under their names in `TWMModel`.

    Raises:
        ValueError: An encoder is not at the recorded commit, and its digest differs from the recorded digest.
    """
    weights: dict[str, torch.Tensor] = {}
    for role in _ROLES:
        if role in base_models:
            encoder_weights = _load_encoder_weights(base_models[role], role, hub_options)
            weights |= {f"{role}_encoder.{key}": weight for key, weight in encoder_weights.items()}
    return weights


def _describe_source(origin: Origin, role: Role, options: dict[str, Any]) -> dict[str, str]:
    """Return the "digest" of the encoder at `origin`, and its "weights_file" if it has one. See `BaseModels`."""
    encoder = _load_pruned_encoder(origin.name, role, options)
    description = {"digest": hash_module_state(encoder)}
    if origin.revision is None:
        return description
    path = cached_file(origin.name, SAFE_WEIGHTS_NAME, **select_repository_options(options), **OPTIONAL_FILE_OPTIONS)
    file_weights = load_file(path) if path else {}
    has_same_names = file_weights.keys() == encoder.state_dict().keys()
    if has_same_names and hash_weights(file_weights[key] for key in sorted(file_weights)) == description["digest"]:
        description["weights_file"] = SAFE_WEIGHTS_NAME
    return description


def _load_encoder_weights(base: dict[str, Any], role: Role, hub_options: dict[str, Any]) -> dict[str, torch.Tensor]:
    """Return the state dict of the encoder that `base`, an entry of `BaseModels`, refers to."""
    name = base["name"]
    options = resolve_pinned_options(name, base["revision"], _ENCODER_FILES, **hub_options)
    # A commit identifies the weights. Hashing them would read every page of the memory-mapped file.
    loaded_commit = create_origin(name, options.get("revision")).revision
    is_recorded_commit = loaded_commit is not None and loaded_commit == base["revision"]
    if is_recorded_commit and "weights_file" in base:
        # A cached configuration marks the commit as available offline.
        cached_file(name, CONFIG_NAME, **select_repository_options(options))
        return load_file(cached_file(name, base["weights_file"], **select_repository_options(options)))
    encoder = _load_pruned_encoder(name, role, options)
    if not is_recorded_commit and hash_module_state(encoder) != base["digest"]:
        raise ValueError(f"This checkpoint was trained on other weights than {name} holds now.")
    return dict(encoder.state_dict())


def _map_encoder_weight_names(model: PreTrainedModel, role: str) -> dict[str, str]:
    """Return the entries of `map_base_weight_names` for the encoder with `role`."""
    names = map_base_weight_names(model)
    return {name: base_name for name, base_name in names.items() if name.startswith(f"{role}_encoder.")}


def _is_loadable(name: str, *, include_local: bool) -> bool:
    """Return whether `name` is a Hub name or, with `include_local`, an existing path."""
    if os.path.exists(name):
        return include_local
    return bool(name) and not name.startswith(LOCAL_NAME_PREFIX)


def _load_pruned_encoder(name: str, role: Role, options: dict[str, Any]) -> PreTrainedModel:
    """Load an encoder without the submodules that `TWMModel` removes."""
    encoder = load_encoder(name, role, **options)
    return build_encoder(encoder.config, role, encoder)
