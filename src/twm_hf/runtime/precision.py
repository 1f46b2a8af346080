"""Selection of the numeric precision in which a model runs on a device."""

import warnings
from typing import Any

import torch

from .int8 import supports_int8

# A `torch.dtype`, one of `_DTYPE_NAMES`, or None for "auto".
DType = torch.dtype | str | None

# In a model with a smaller hidden size, converting to int8 costs more time than it saves.
MIN_INT8_HIDDEN_SIZE = 384

_DTYPE_NAMES = ("auto", "float32", "bfloat16", "float16", "int8")
# The vision encoders that remain accurate in int8.
_INT8_MODEL_TYPES = ("siglip_vision_model", "clip_vision_model", "xclip_vision_model", "smolvlm_vision")


def choose_native_dtype(device: torch.device) -> torch.dtype:
    """Return the fastest floating-point dtype that `device` supports in hardware."""
    if device.type == "cpu":
        capabilities = torch.cpu.get_capabilities()
        has_bfloat16 = capabilities.get("avx512_bf16") or capabilities.get("amx_bf16")
        return torch.bfloat16 if has_bfloat16 else torch.float32
    if device.type == "cuda" and torch.cuda.is_bf16_supported(including_emulation=False):
        return torch.bfloat16
    return torch.float16


def normalize_dtype_name(dtype: DType) -> str:
    """Return the name of `dtype`: "auto", "float32", "bfloat16", "float16" or "int8".

    Raises:
        ValueError: `dtype` is none of these.
    """
    name = str(dtype or "auto").removeprefix("torch.")
    if name not in _DTYPE_NAMES:
        raise ValueError(f"Unknown dtype {dtype!r}. Choose from: {', '.join(_DTYPE_NAMES)}.")
    return name


def resolve_float_dtype(dtype: DType, device: torch.device, *, is_generative: bool = False) -> Any:
    """Choose the dtype of a model's floating-point weights.

    Args:
        dtype: The requested precision. With "int8", the weights that are not quantized are float32.
        device: The device on which the model runs.
        is_generative: Whether the model generates text. Such a model is cast to float16 only on request, because
            those trained in bfloat16, such as Gemma 3, overflow it.

    Returns:
        A `torch.dtype`. For a generative model it may be "auto", which Transformers reads as the checkpoint's dtype.

    Raises:
        ValueError: `dtype` is not supported.
    """
    name = normalize_dtype_name(dtype)
    if name == "int8":
        return torch.float32
    if name != "auto":
        return getattr(torch, name)
    native_dtype = choose_native_dtype(device)
    return "auto" if is_generative and native_dtype == torch.float16 else native_dtype


def uses_int8(tower: Any, dtype: DType) -> bool:
    """Decide whether to quantize a vision encoder. Warn if `dtype` is "int8" and that is not possible.

    Args:
        tower: A Transformers vision model, on the device to use.
        dtype: The requested precision.

    Returns:
        True if int8 works for this model and device, and is either requested or the fastest choice for "auto".

    Raises:
        ValueError: `dtype` is not supported.
    """
    name = normalize_dtype_name(dtype)
    is_preferred = name == "int8" or (name == "auto" and _is_int8_fastest(tower))
    if is_preferred and tower.device.type == "cpu" and tower.config.model_type in _INT8_MODEL_TYPES and supports_int8():
        return True
    if name == "int8":
        message = "Running in float32: int8 needs SigLIP, CLIP or X-CLIP, an AVX2 CPU, and torch's oneDNN operators."
        warnings.warn(message, stacklevel=2)
    return False


def _is_int8_fastest(tower: Any) -> bool:
    """Return whether "auto" prefers int8, which without AMX instructions is about twice as fast as bfloat16.

    A model that was loaded in 16 bits keeps that precision.
    """
    return (
        tower.dtype == torch.float32
        and not torch.cpu.get_capabilities().get("amx_bf16")
        and getattr(tower.config, "hidden_size", 0) >= MIN_INT8_HIDDEN_SIZE
    )
