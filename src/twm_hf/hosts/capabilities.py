"""The inputs that a local host accepts: audio, the number of frames, and the length of the prompt."""

from contextlib import suppress
from typing import Any

import transformers
from transformers import BatchFeature

from ..selection import Selection
from .messages import warn_about_ignored_audio


def supports_audio(processor: Any, config: Any = None) -> bool:
    """Return whether a host accepts audio.

    Args:
        processor: The host's processor.
        config: The host model's configuration. A Gemma 4 processor has a feature extractor even if its model has no
            audio tower. So without `config`, the configuration that is stored with that processor is read.

    Returns:
        Whether both the processor and the model accept audio. False for Gemma 4 without any configuration.
    """
    if not has_audio_processor(processor):
        return False
    if config is None and type(processor).__name__.startswith("Gemma4"):
        config = _load_stored_config(processor)
        if config is None:
            return False
    return getattr(config, "audio_config", True) is not None


def has_audio_processor(processor: Any) -> bool:
    """Return whether `processor` has a feature extractor for audio."""
    return hasattr(getattr(processor, "feature_extractor", None), "sampling_rate")


def _load_stored_config(processor: Any) -> Any:
    """Return the model configuration in the directory or the Hub cache entry of `processor`, or None."""
    with suppress(OSError, ValueError):
        name = processor.tokenizer.name_or_path
        return transformers.AutoConfig.from_pretrained(name, local_files_only=True, trust_remote_code=False)
    return None


def has_fixed_frame_count(processor: Any) -> bool:
    """Return whether `processor` belongs to GIT or X-CLIP, which take a fixed number of frames and no chat prompt."""
    return isinstance(processor, transformers.GitProcessor | transformers.XCLIPProcessor)


def get_fixed_frame_count(config: Any) -> int | None:
    """Return the number of frames that a GIT or X-CLIP model takes, or None for a model that takes any number."""
    if config.model_type == "git":
        return int(config.num_image_with_embedding or 1)
    if config.model_type == "xclip":
        return int(config.vision_config.num_frames)
    return None


def validate_selection(selection: Selection, processor: Any, *, accepts_audio: bool) -> None:
    """Check that `selection` has content for a host, and warn if the host will ignore its audio.

    Args:
        selection: The selection to check.
        processor: The host's processor.
        accepts_audio: Whether the host accepts audio.

    Raises:
        ValueError: `selection` has no frames, and no transcript lines or audio that the host accepts instead.
    """
    if len(selection) == 0:
        has_other_content = selection.lines or (accepts_audio and selection.audio)
        if has_fixed_frame_count(processor) or not has_other_content:
            raise ValueError("The selection has no frames, and no transcript lines or audio that this host accepts.")
    if not accepts_audio:
        warn_about_ignored_audio(selection)


def get_context_length(config: Any) -> int | None:
    """Return the model's context length in tokens, or None if `config` does not specify one."""
    return getattr(config.get_text_config(), "max_position_embeddings", None)


def validate_prompt_length(inputs: BatchFeature, config: Any, max_new_tokens: int = 0) -> None:
    """Check that each prompt and its answer fit into the model's context.

    Args:
        inputs: The processor's output.
        config: The host model's configuration.
        max_new_tokens: The number of tokens to reserve for the answer.

    Raises:
        ValueError: The longest prompt plus `max_new_tokens` exceeds the context length.
    """
    context_length = get_context_length(config)
    if not context_length or "input_ids" not in inputs:
        return
    prompt_length = max(map(len, inputs["input_ids"]))
    if prompt_length + max_new_tokens > context_length:
        raise ValueError(
            f"The prompt has {prompt_length:,} tokens, and the host's context length is {context_length:,} tokens, "
            "including the answer. Select fewer frames, or reduce `longest_side` or `max_new_tokens`."
        )
