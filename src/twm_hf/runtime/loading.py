"""Loading of models from the Hub or a directory onto a device. All files of one model come from the same commit."""

import os
from typing import Any

import torch
from transformers import AutoConfig, AutoProcessor

from ..model import TWMConfig, TWMModel, TWMProcessor
from ..model.adapter_storage import find_adapter_base
from ..model.hub import add_adapter_options, resolve_loading_options, select_access_options, select_repository_options
from .devices import choose_device, lock_device
from .precision import DType, resolve_float_dtype

# None selects the device with `choose_device`.
Device = torch.device | str | None

# The options of `from_pretrained` that distribute a model over devices.
PLACEMENT_OPTIONS = ("device_map", "max_memory", "offload_folder")
_MULTI_DEVICE_MAPS = ("auto", "balanced", "balanced_low_0", "sequential")


def load_model(name: str, text_encoder_name: str | None = None, *, device: Device = None, **options: Any) -> TWMModel:
    """Load a TWM checkpoint, or wrap pretrained encoders in a `TWMModel`.

    Args:
        name: The Hub name or directory of a TWM checkpoint, a peft adapter, a dual encoder or a vision encoder.
        text_encoder_name: The text encoder to pair with a vision encoder.
        device: The device to move the model to.
        **options: Passed to `from_pretrained`, except `PLACEMENT_OPTIONS`. The model is small and stays on one
            device, so `device_map` applies only if it names a single device and `device` is None.

    Returns:
        The model, with float32 weights.

    Raises:
        ValueError: `text_encoder_name` is set, and `name` is a TWM checkpoint.
        OSError: The model cannot be found or downloaded.
    """
    if device is None:
        device = _resolve_device_map(options.get("device_map"))
    options = {key: value for key, value in options.items() if key not in PLACEMENT_OPTIONS}
    options = _resolve_options(name, options)
    if find_adapter_base(name, options) or isinstance(AutoConfig.from_pretrained(name, **options), TWMConfig):
        if text_encoder_name is not None:
            raise ValueError(
                f"Cannot use the text encoder {text_encoder_name!r}: "
                f"{name} is a TWM checkpoint, which has its own text encoder."
            )
        model = TWMModel.from_pretrained(name, dtype=torch.float32, **options)
    else:
        model = TWMModel.from_encoders(name, text_encoder_name, **options)
    with lock_device(torch.device(device)):
        return model.to(device)


def load_model_and_processor(
    name: str | os.PathLike[str], text_encoder_name: str | None = None, *, device: Device = None, **options: Any
) -> tuple[TWMModel, TWMProcessor]:
    """Return the result of `load_model` for the same arguments, and the processor from the same commit."""
    name = os.fspath(name)
    options = _resolve_options(name, options)
    model = load_model(name, text_encoder_name, device=device, **options)
    repository_options = select_repository_options(options)
    if model.adapter_origin is not None:
        return model, TWMProcessor.from_model(model, **select_access_options(options))
    is_twm_checkpoint = bool(model.name_or_path)
    if is_twm_checkpoint:
        return model, TWMProcessor.from_pretrained(name, **repository_options)
    return model, TWMProcessor.from_encoders(name, text_encoder_name, **repository_options)


def load_generator(
    auto_class: Any, name: str | os.PathLike[str], *, device: Device = None, dtype: DType = None, **options: Any
) -> tuple[Any, Any]:
    """Load a model that generates text, such as a host or Whisper.

    Args:
        auto_class: The Transformers class to load it with, such as `AutoModelForSpeechSeq2Seq`.
        name: A Hub name or a directory.
        device: The device to move the model to, unless `options` has a `device_map`.
        dtype: The precision. See `resolve_float_dtype`.
        **options: Passed to `from_pretrained`.

    Returns:
        The model and its processor.

    Raises:
        OSError: The model cannot be found or downloaded.
    """
    name = os.fspath(name)
    device = torch.device(device or choose_device())
    options = resolve_loading_options(name, **options)
    float_dtype = resolve_float_dtype(dtype, device, is_generative=True)
    model = auto_class.from_pretrained(name, dtype=float_dtype, **add_adapter_options(options))
    if options.get("device_map") is None:
        with lock_device(device):
            model.to(device)
    return model, AutoProcessor.from_pretrained(name, **select_repository_options(options))


def _resolve_device_map(device_map: Any) -> Any:
    """Return the single device that `device_map` names, or else the default device."""
    if device_map is None or isinstance(device_map, dict) or device_map in _MULTI_DEVICE_MAPS:
        return choose_device()
    return device_map


def _resolve_options(name: str, options: dict[str, Any]) -> dict[str, Any]:
    """Pin `options` to one commit, and set `trust_remote_code`: without it, Transformers prompts in the terminal."""
    return resolve_loading_options(name, **{"trust_remote_code": False} | options)
