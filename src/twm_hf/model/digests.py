"""Digests of model weights, for cache keys and for fingerprints in `datasets`."""

import sys
from collections.abc import Iterable
from contextlib import suppress
from typing import Any

import torch
import xxhash

from ..storage.fingerprint import SOURCE_DIGEST
from .adapter_layers import get_adapter_states, list_active_weights


def hash_weights(tensors: Iterable[torch.Tensor]) -> str:
    """Return the hexadecimal digest of all bytes of `tensors`, in order."""
    digest = xxhash.xxh3_128()
    for tensor in tensors:
        digest.update(tensor.detach().reshape(-1).cpu().view(torch.uint8).numpy().data)
    return digest.hexdigest()


def hash_module_state(module: torch.nn.Module) -> str:
    """Return the digest of the weights and buffers of `module`, sorted by name."""
    return hash_weights(tensor for _, tensor in sorted(module.state_dict().items()))


def hash_active_weights(*modules: torch.nn.Module | None) -> str:
    """Return the digest of the parameters of `modules`, without those of adapters that are inactive or disabled."""
    return hash_weights(weight for module in modules if module is not None for weight in list_active_weights(module))


class ModelState(dict[str, Any]):
    """A model's attributes, for pickling. To fingerprint a function, `datasets` gets a hash in place of the weights."""

    @classmethod
    def from_attributes(cls, attributes: dict[str, Any]) -> ModelState:
        """Wrap `attributes`, and register the fingerprint hook if `datasets` is imported.

        The hook's interface is private to `datasets`. Without the hook, fingerprints only take longer.
        """
        with suppress(KeyError, AttributeError):
            sys.modules["datasets.utils._dill"].pklregister(cls)(_write_fingerprint)
        return cls(attributes)


def _write_fingerprint(pickler: Any, state: ModelState) -> None:
    """Write the digests of a model's weights, instead of the weights, to the `pickler` of `datasets`."""
    root_tensors = [*state["_parameters"].values(), *state["_buffers"].values()]
    submodules = [module for module in state["_modules"].values() if module is not None]
    digests = [hash_weights(root_tensors), *map(hash_module_state, submodules)]
    adapter_states = [tuple(layer_state) for module in submodules for layer_state in get_adapter_states(module)]
    device_type = root_tensors[0].device.type
    pickler.save(
        (SOURCE_DIGEST, state["config"].to_json_string(), digests, adapter_states, state["training"], device_type)
    )
