"""Inspection and merging of the layers that peft injects into a module. No function here imports peft."""

import copy
import sys
from typing import Any, NamedTuple

import torch
from torch import nn


class AdapterLayerState(NamedTuple):
    """The attributes, other than tensors, that determine the output of an adapter layer."""

    is_disabled: bool
    active_adapters: tuple[str, ...]
    merged_adapters: tuple[str, ...]
    scaling: tuple[tuple[str, float], ...]


def find_adapter_layers(module: nn.Module) -> dict[str, Any]:
    """Return the tuner layers, such as LoRA's, and the `modules_to_save` wrappers in `module`, by qualified name."""
    return {name: layer for name, layer in module.named_modules() if _is_tuner_layer(layer) or _is_wrapper(layer)}


def get_adapter_states(module: nn.Module) -> list[AdapterLayerState]:
    """Return the state of each adapter layer in `module`."""
    return [
        AdapterLayerState(
            is_disabled=layer.disable_adapters,
            active_adapters=tuple(layer.active_adapters),
            merged_adapters=tuple(layer.merged_adapters),
            scaling=tuple(_get_scaling(layer).items()),
        )
        for layer in find_adapter_layers(module).values()
    ]


def get_active_module[Module: nn.Module](module: Module) -> Module:
    """Return the module that a `modules_to_save` wrapper currently calls. Any other `module` is returned unchanged."""
    if not _is_wrapper(module):
        return module
    wrapper: Any = module
    active_names = [name for name in wrapper.active_adapters if name in wrapper.modules_to_save]
    uses_copy = bool(active_names) and not wrapper.disable_adapters
    active_module: Module = wrapper.modules_to_save[active_names[0]] if uses_copy else wrapper.original_module
    return active_module


def list_active_weights(module: nn.Module) -> list[torch.Tensor]:
    """Return the tensors that determine the output of `module`: its parameters in use, then the adapters' scaling.

    If all adapters are disabled, the result equals the parameters of `module` before they were added.
    """
    unused_ids: set[int] = set()
    scaling_factors = []
    for layer in find_adapter_layers(module).values():
        if _is_wrapper(layer):
            used_ids = set(map(id, get_active_module(layer).parameters()))
        else:
            applied_names = [] if layer.disable_adapters or layer.merged else layer.active_adapters
            used_ids = set(map(id, layer.get_base_layer().parameters()))
            for name, parameter in layer.named_parameters():
                if not set(name.split(".")).isdisjoint(applied_names):
                    used_ids.add(id(parameter))
            scaling_factors += [factor for name, factor in _get_scaling(layer).items() if name in applied_names]
        unused_ids |= set(map(id, layer.parameters())) - used_ids
    weights: list[torch.Tensor] = [parameter for parameter in module.parameters() if id(parameter) not in unused_ids]
    return weights + [torch.tensor(factor, dtype=torch.float64) for factor in scaling_factors]


def map_base_weight_names(module: nn.Module) -> dict[str, str]:
    """Map each key of the state dict of `module` to the key that it had before adapters were added.

    The keys of the adapters' own weights are omitted.
    """
    layers = find_adapter_layers(module)
    base_names = {}
    for key in module.state_dict():
        layer_name = next((name for name in layers if key.startswith(f"{name}.")), None)
        if layer_name is None:
            base_names[key] = key
            continue
        attribute, _, remainder = key.removeprefix(f"{layer_name}.").partition(".")
        if attribute in ("base_layer", "original_module"):
            base_names[key] = f"{layer_name}.{remainder}"
    return base_names


def rename_base_weights(base_weights: dict[str, torch.Tensor], module: nn.Module) -> dict[str, torch.Tensor]:
    """Return `base_weights`, which are from a model without adapters, under their keys in `module`, which has some."""
    names = map_base_weight_names(module)
    return {name: base_weights[base_name] for name, base_name in names.items() if base_name in base_weights}


def unmerge_disabled_adapters(module: nn.Module) -> None:
    """Unmerge the adapters in `module` that are merged but disabled, as peft does in the next forward pass."""
    for layer in find_adapter_layers(module).values():
        if _is_tuner_layer(layer) and layer.disable_adapters and layer.merged:
            layer.unmerge()


@torch.no_grad()
def merge_adapter_layers(module: nn.Module) -> None:
    """Replace each adapter layer in `module` with a plain layer that has the same output in evaluation mode.

    No existing tensor is modified, so `module` may share its tensors with another module.
    """
    for name, child in list(module.named_children()):
        if _is_tuner_layer(child):
            # `nn.MultiheadAttention` reads the base weight of `out_proj` directly, which bypasses its adapter.
            is_called = not isinstance(module, nn.MultiheadAttention)
            plain_child = _merge_tuner_layer(child) if is_called else child.get_base_layer()  # type: ignore[operator]
        else:
            plain_child = get_active_module(child)
        merge_adapter_layers(plain_child)
        if plain_child is not child:
            setattr(module, name, plain_child)


def _merge_tuner_layer(layer: Any) -> Any:
    """Return the base layer of `layer`, or a copy of it with the enabled, active adapters merged into its weights."""
    if layer.disable_adapters == layer.merged:
        layer = copy.deepcopy(layer)
        if layer.merged:
            layer.unmerge()
        else:
            layer.merge()
    return layer.get_base_layer()


def _get_scaling(layer: Any) -> dict[str, float]:
    """Return the factor by which a LoRA `layer` multiplies each adapter's output. Other layers have none."""
    scaling = vars(layer).get("scaling")
    return scaling if isinstance(scaling, dict) else {}


def _is_tuner_layer(module: nn.Module) -> bool:
    return _is_peft_instance(module, "peft.tuners.tuners_utils", "BaseTunerLayer")


def _is_wrapper(module: nn.Module) -> bool:
    return _is_peft_instance(module, "peft.utils.other", "ModulesToSaveWrapper")


def _is_peft_instance(module: nn.Module, python_module_name: str, class_name: str) -> bool:
    """Return whether `module` is an instance of a class of peft. If peft has not been imported, there is none."""
    peft_class = getattr(sys.modules.get(python_module_name), class_name, None)
    return peft_class is not None and isinstance(module, peft_class)
