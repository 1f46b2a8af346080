"""Adding peft adapters to a `TWMModel`: the default LoRA settings, and the modules that each adapter trains in full."""

import dataclasses
from typing import Any

from torch import nn

from .._utils.optional_dependencies import require_extra
from .adapter_layers import find_adapter_layers

# Each adapter trains and saves its own copy of these modules, unless its configuration sets `modules_to_save`.
DEFAULT_MODULES_TO_SAVE = ("projection", "scoring_head")

_DEFAULT_LORA_SETTINGS: dict[str, Any] = {
    "r": 8,
    "lora_alpha": 16,
    # The query and value projections of attention, under the names that CLIP, BERT and T5 use.
    "target_modules": r"(vision|text)_encoder\..*\.(q_proj|v_proj|query|value|q|v)",
}


def create_lora_config(model: Any, settings: dict[str, Any]) -> Any:
    """Return a `peft.LoraConfig` for the vision and text encoders of `model`, in which `settings` override defaults.

    Raises:
        ModuleNotFoundError: peft is not installed.
        ValueError: A key of `settings` is not a field of `LoraConfig`.
    """
    require_extra("lora")
    from peft import LoraConfig  # noqa: PLC0415

    unknown_names = settings.keys() - {field.name for field in dataclasses.fields(LoraConfig) if field.init}
    if unknown_names:
        raise ValueError(
            f"Unknown LoRA settings {sorted(unknown_names)}. Use fields of `peft.LoraConfig`, such as `r`."
        )
    defaults = dict(_DEFAULT_LORA_SETTINGS)
    if model.audio_engine is not None:
        defaults["exclude_modules"] = r"audio_.*"
    return LoraConfig(**defaults | settings)


def complete_adapter(model: Any, name: str, config: Any) -> None:
    """Apply this package's defaults to an adapter that peft has just injected into `model`.

    Args:
        model: A `TWMModel`.
        name: The adapter's name.
        config: The adapter's `PeftConfig`, which is modified in place.
    """
    # peft writes `auto_mapping` when it saves an adapter. A saved adapter has weights only for the modules it lists.
    is_new = not config.inference_mode and config.auto_mapping is None
    if is_new and getattr(config, "modules_to_save", ()) is None:
        _add_default_modules_to_save(model, name, config)
    projection_copies = getattr(model.projection, "modules_to_save", {})
    if name in projection_copies and not hasattr(projection_copies[name], "pairs_trained"):
        # peft saves no buffer of the root module, and disabling the adapter must restore the base model's count.
        projection_copies[name].pairs_trained = nn.Buffer(model.pairs_trained.clone())
    if not config.base_model_name_or_path and model.origin is not None:
        config.base_model_name_or_path, config.revision = model.origin


def _add_default_modules_to_save(model: Any, name: str, config: Any) -> None:
    """Give the adapter `name` trainable copies of the `DEFAULT_MODULES_TO_SAVE` that it does not target."""
    from peft.utils.other import set_additional_trainable_modules  # noqa: PLC0415

    config.modules_to_save = [
        module_name
        for module_name in DEFAULT_MODULES_TO_SAVE
        if not any(hasattr(layer, "base_layer") for layer in find_adapter_layers(getattr(model, module_name)).values())
    ]
    set_additional_trainable_modules(model, config, model.config.to_dict(), name)
