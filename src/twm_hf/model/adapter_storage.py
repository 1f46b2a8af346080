"""Adapters on disk: as the `adapters` field of a TWM checkpoint, and as a directory in peft's format."""

import json
import warnings
from pathlib import Path
from typing import Any

from transformers.utils import ADAPTER_CONFIG_NAME, CONFIG_NAME, cached_file

from .._utils.optional_dependencies import require_extra
from .adapter_layers import find_adapter_layers, get_adapter_states
from .hub import OPTIONAL_FILE_OPTIONS, Origin, select_repository_options

# These describe the source of the base model, which may be a local path, or the state of one process.
_UNSAVED_SETTINGS = ("base_model_name_or_path", "revision", "auto_mapping", "inference_mode")


def describe_adapters(model: Any) -> dict[str, Any] | None:
    """Return the value of `config.adapters` from which `rebuild_adapters` restores the adapters of `model`.

    Raises:
        ValueError: An adapter is merged, so that a loaded model would apply it twice.
    """
    states = get_adapter_states(model)
    if not states or not hasattr(model, "peft_config"):
        return None
    merged_names = sorted({name for state in states for name in state.merged_adapters})
    if merged_names:
        raise ValueError(
            f"Cannot save a model in which the adapters {merged_names} are merged but still attached. "
            "Call `merge_adapters()` or peft's `unmerge_adapter()` first."
        )
    return {
        "configs": {name: _serialize_config(config) for name, config in model.peft_config.items()},
        "active": [name for name in model.peft_config if any(name in state.active_adapters for state in states)],
        "is_disabled": all(state.is_disabled for state in states),
        "is_frozen": not any(weight.requires_grad for encoder in model.encoders for weight in encoder.parameters()),
    }


def rebuild_adapters(model: Any, description: dict[str, Any]) -> None:
    """Add the adapters of `description`, a result of `describe_adapters`, to `model`. Their weights are not loaded.

    Raises:
        ModuleNotFoundError: peft is not installed.
    """
    require_extra("lora")
    from peft import PeftConfig  # noqa: PLC0415

    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Already found a `peft_config` attribute")
        for name, settings in description["configs"].items():
            model.add_adapter(PeftConfig.from_peft_type(**settings), name)
    restore_adapter_state(model, description)


def restore_adapter_state(model: Any, description: dict[str, Any]) -> None:
    """Activate the adapters that `description` lists, and set which weights of `model` are trainable."""
    from peft.functional import set_adapter  # noqa: PLC0415

    model.log_temperature.requires_grad_(False)
    for module in (model.projection, model.scoring_head, *find_adapter_layers(model).values()):
        module.requires_grad_(False)
    set_adapter(model, description["active"])
    if description["is_frozen"]:
        model.freeze_encoders(True)
    if description["is_disabled"]:
        model.disable_adapters()


def find_adapter_base(name: str, options: dict[str, Any]) -> Origin | None:
    """Return the base model of the peft adapter `name`, or None if `name` is anything else, such as a whole model.

    Args:
        name: A Hub name or a directory.
        options: The result of `resolve_loading_options` for `name`.

    Raises:
        ValueError: The adapter's configuration is not valid JSON, or does not name its base model.
    """
    file_options = select_repository_options(options) | OPTIONAL_FILE_OPTIONS
    if cached_file(name, CONFIG_NAME, **file_options):
        return None
    settings_path = cached_file(name, ADAPTER_CONFIG_NAME, **file_options)
    if settings_path is None:
        return None
    try:
        settings = json.loads(Path(settings_path).read_bytes())
    except ValueError as error:
        raise ValueError(f"{ADAPTER_CONFIG_NAME} of {name!r} is not valid JSON: {error}") from error
    base_name = settings.get("base_model_name_or_path") if isinstance(settings, dict) else None
    if not base_name or not isinstance(base_name, str):
        raise ValueError(
            f"{ADAPTER_CONFIG_NAME} of {name!r} has `base_model_name_or_path` {base_name!r}. "
            "Load the base model, then call `load_adapter`."
        )
    return Origin(base_name, settings.get("revision"))


def _serialize_config(config: Any) -> dict[str, Any]:
    """Return the settings of the `PeftConfig` `config` as JSON values."""
    settings = {key: value for key, value in config.to_dict().items() if key not in _UNSAVED_SETTINGS}
    if isinstance(settings.get("init_lora_weights"), str):
        # Methods such as PiSSA modify the base weights, which are saved in their modified form.
        settings["init_lora_weights"] = True
    if settings.get("modules_to_save", ()) is None:
        settings["modules_to_save"] = []
    json_settings: dict[str, Any] = json.loads(json.dumps(settings, default=sorted))
    return json_settings
