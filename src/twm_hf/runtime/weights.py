"""Detection of changes to a model's weights, and their alignment in memory."""

from collections import defaultdict
from collections.abc import Iterable
from functools import cache
from typing import Any

import torch
from torch.optim.optimizer import register_optimizer_step_post_hook
from torch.utils.weak import WeakIdKeyDictionary

from ..model.adapter_layers import get_adapter_states

_ALIGNMENT_BYTES = 64
_MAX_COPIED_BYTES = 16 << 20
_SAMPLES_PER_TENSOR = 16

# For each tensor that a `WeightsSnapshot` covers: how many optimizer steps have updated it.
_STEP_COUNTS = WeakIdKeyDictionary()


class WeightsSnapshot:
    """Detects changes to tensors at a small fraction of the cost of hashing them.

    It compares three things. Addresses and version counters show loading, casting, moving and in-place operations.
    Optimizer step counts show fused optimizers, which leave the version counters unchanged. A sample of each tensor's
    values shows writes through `Tensor.data`, such as merging an adapter.

    Args:
        tensors: The parameters and buffers to cover.
    """

    def __init__(self, tensors: Iterable[torch.Tensor]) -> None:
        _register_step_counter()
        tensors = list(tensors)
        views = defaultdict(list)
        for tensor in tensors:
            _STEP_COUNTS.setdefault(tensor, 0)
            stride = tensor.numel() // _SAMPLES_PER_TENSOR + 1
            views[tensor.device, tensor.dtype].append(tensor.detach().flatten()[::stride])
        self._sample_views = list(views.values())
        self._samples = self._read_samples()
        self._versions = _get_versions(tensors)

    def matches(self, tensors: Iterable[torch.Tensor]) -> bool:
        """Return whether `tensors` are the same tensors, with the same values, as when the snapshot was taken."""
        return _get_versions(tensors) == self._versions and self._read_samples() == self._samples

    def _read_samples(self) -> list[bytes]:
        return [torch.cat(views).cpu().view(torch.uint8).numpy().tobytes() for views in self._sample_views]


class ModuleSnapshot:
    """Detects changes to the tensors of a module, and adapters that are disabled, switched, merged or rescaled.

    Args:
        module: The module to cover.
    """

    def __init__(self, module: torch.nn.Module) -> None:
        self._module = module
        self._weights = WeightsSnapshot(list_tensors(module))
        self._adapter_states = get_adapter_states(module)

    def has_changed(self) -> bool:
        """Return whether the module may compute another result than when the snapshot was taken."""
        if get_adapter_states(self._module) != self._adapter_states:
            return True
        return not self._weights.matches(list_tensors(self._module))


def _get_versions(tensors: Iterable[torch.Tensor]) -> list[tuple[int, int, int | None]]:
    """Return the address, the version counter and the optimizer step count of each tensor."""
    return [
        (tensor.data_ptr(), 0 if tensor.is_inference() else tensor._version, _STEP_COUNTS.get(tensor))
        for tensor in tensors
    ]


@cache
def _register_step_counter() -> None:
    register_optimizer_step_post_hook(_count_step)


def _count_step(optimizer: torch.optim.Optimizer, *_: Any) -> None:
    for group in optimizer.param_groups:
        for parameter in group["params"]:
            if parameter.requires_grad and parameter in _STEP_COUNTS:
                _STEP_COUNTS[parameter] += 1


def align_weights(model: torch.nn.Module, excluded: Iterable[torch.Tensor] = ()) -> None:
    """Copy the weights that a checkpoint's layout left at unaligned addresses, where matrix products round differently.

    Nothing is copied if they exceed 16 MiB: the last digit does not justify a second copy of a large model in memory.

    Args:
        model: The model to modify in place. Its embedding tables are skipped.
        excluded: Further weights to skip.
    """
    excluded_addresses = {weight.data_ptr() for weight in excluded}
    modules = (module for module in model.modules() if not isinstance(module, torch.nn.Embedding))
    weights = [weight for module in modules for weight in module.parameters(recurse=False)]
    unaligned_weights = [
        weight
        for weight in weights
        if weight.data_ptr() % _ALIGNMENT_BYTES != 0 and weight.data_ptr() not in excluded_addresses
    ]
    if sum(weight.nbytes for weight in unaligned_weights) > _MAX_COPIED_BYTES:
        return
    for weight in unaligned_weights:
        with torch.inference_mode(weight.is_inference()):
            weight.data = weight.data.clone()


def list_tensors(module: torch.nn.Module) -> list[torch.Tensor]:
    """Return the parameters and the buffers of `module`."""
    return [*module.parameters(), *module.buffers()]
