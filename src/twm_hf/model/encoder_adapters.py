"""Loading any Hugging Face encoder, and pooling its output to one feature vector per image, clip or text."""

from copy import deepcopy
from pathlib import Path
from typing import Any, Literal

import torch
from transformers import (
    MODEL_FOR_TEXT_ENCODING_MAPPING,
    MODEL_MAPPING,
    AutoConfig,
    AutoModel,
    AutoModelForTextEncoding,
    PreTrainedConfig,
    PreTrainedModel,
)

from .audio_trunks import GEMMA_MODEL_TYPE
from .hub import NO_HUB_KERNELS, add_adapter_options, resolve_loading_options

DEFAULT_ENCODER = "google/siglip2-base-patch16-224"
# Starts the public name of an encoder that is not from the Hub, as in "local siglip".
LOCAL_NAME_PREFIX = "local "

Role = Literal["vision", "text", "audio"]

# Their classification checkpoints have no weights for the pooler, so its output would be random.
_CLASS_TOKEN_MODELS = ("vit", "deit")


def is_dual_encoder(config: PreTrainedConfig) -> bool:
    """Return whether the model of `config` embeds texts in one space with images or with video clips."""
    return _is_paired_with_text(config, "get_image_features") or _is_paired_with_text(config, "get_video_features")


def get_clip_frame_count(config: PreTrainedConfig) -> int | None:
    """Return the number of frames in one input of the video encoder with `config`. None for an image encoder."""
    if _is_paired_with_text(config, "get_image_features"):
        return None
    return getattr(getattr(config, "vision_config", config), "num_frames", None)


def is_audio_text_encoder(config: PreTrainedConfig) -> bool:
    """Return whether the model of `config` embeds audio and texts in one space."""
    return _is_paired_with_text(config, "get_audio_features")


def _is_paired_with_text(config: PreTrainedConfig, method: str) -> bool:
    """Return whether the model class of `config` has both `method` and `get_text_features`."""
    model_class = MODEL_MAPPING.get(type(config), None)
    return hasattr(model_class, method) and hasattr(model_class, "get_text_features")


def load_encoder(name: str, role: Role, **hub_options: Any) -> PreTrainedModel:
    """Load the encoder for `role` from the Hub name or directory `name`, in float32."""
    hub_options = resolve_loading_options(name, **hub_options)
    config = AutoConfig.from_pretrained(name, **hub_options)
    options = add_adapter_options(NO_HUB_KERNELS | hub_options)
    return _get_auto_class(config, role).from_pretrained(name, config=config, dtype=torch.float32, **options)


def build_encoder(config: PreTrainedConfig, role: Role, pretrained: PreTrainedModel | None) -> PreTrainedModel:
    """Return an encoder without the submodules that `role` never uses.

    Args:
        config: The encoder's configuration.
        role: The modality that it encodes.
        pretrained: A loaded encoder, which is modified in place. With None, the weights are random.
    """
    encoder = pretrained if pretrained is not None else _get_auto_class(config, role).from_config(config)
    if hasattr(encoder, "pooler") and (role == "text" or config.model_type in _CLASS_TOKEN_MODELS):
        encoder.pooler = None
    if config.model_type == "whisper":
        encoder.decoder = None
    if config.model_type == "xclip":
        # It conditions a text's embedding on a clip's patches, but search embeds texts and clips independently.
        encoder.prompts_generator = None
    if config.model_type == GEMMA_MODEL_TYPE and role == "audio":
        encoder.vision_tower = encoder.embed_vision = encoder.embed_audio = encoder.language_model = None
        # Otherwise the last layer's states are replaced by their projection, which has another width.
        encoder.audio_tower.config.tie_last_hidden_states = False
    return encoder


def get_public_encoder_name(encoder: PreTrainedModel) -> str:
    """Return the Hub name of `encoder`, or "local <model type>". A local path must not be published."""
    name = encoder.name_or_path
    if name and not Path(name).exists():
        return str(name)
    return f"{LOCAL_NAME_PREFIX}{encoder.config.model_type}"


def copy_encoder_config(encoder: PreTrainedModel) -> PreTrainedConfig:
    """Copy the configuration of `encoder`. A new parent configuration would reset the original to eager attention."""
    config = deepcopy(encoder.config)
    config.name_or_path = ""  # It may be a local path, and would be published.
    return config


def get_feature_width(config: PreTrainedConfig, role: Role) -> int:
    """Return the length of the feature vectors of the encoder with `config`."""
    if is_dual_encoder(config):
        return int(getattr(config, "projection_dim", None) or config.vision_config.hidden_size)
    if role == "vision" and hasattr(config, "hidden_sizes"):
        return int(config.hidden_sizes[-1])
    return int(config.hidden_size)


def pool_images(encoder: PreTrainedModel, **inputs: torch.Tensor) -> torch.Tensor:
    """Return the features, [images, width]: the pooler's output, or else the state of the class token."""
    output = getattr(encoder, "get_image_features", encoder)(**inputs)
    pooled = output.get("pooler_output")
    return output.last_hidden_state[:, 0] if pooled is None else pooled.flatten(1)


def pool_clips(encoder: PreTrainedModel, pixel_values: torch.Tensor) -> torch.Tensor:
    """Return the features, [clips, width], of `pixel_values`, [clips, frames, 3, height, width].

    They are a dual encoder's pooled output, or else the mean of the token states.
    """
    # The input is positional, because its name differs between models.
    if hasattr(encoder, "get_video_features"):
        return encoder.get_video_features(pixel_values).pooler_output.flatten(1)
    return encoder(pixel_values).last_hidden_state.mean(dim=1)


def pool_frames(encoder: PreTrainedModel, pixel_values: torch.Tensor, **image_inputs: torch.Tensor) -> torch.Tensor:
    """Return the result of `pool_clips` for a video encoder, and of `pool_images` for an image encoder.

    Raises:
        ValueError: `encoder` is a video encoder, and `pixel_values` is not a batch of clips of its length.
    """
    frame_count = get_clip_frame_count(encoder.config)
    if frame_count is None:
        return pool_images(encoder, pixel_values=pixel_values, **image_inputs)
    if pixel_values.shape[1:-3] != (frame_count,):
        raise ValueError(
            f"`pixel_values` must have the shape [clips, {frame_count}, 3, height, width] for a "
            f"{encoder.config.model_type!r} encoder, got {list(pixel_values.shape)}."
        )
    return pool_clips(encoder, pixel_values)


def pool_texts(encoder: PreTrainedModel, input_ids: torch.Tensor, attention_mask: torch.Tensor | None) -> torch.Tensor:
    """Return the features, [texts, width]: a dual encoder's pooled output, or else the mean of the token states."""
    if hasattr(encoder, "get_text_features"):
        return encoder.get_text_features(input_ids=input_ids, attention_mask=attention_mask).pooler_output
    states = encoder(input_ids=input_ids, attention_mask=attention_mask).last_hidden_state
    mask = torch.ones_like(input_ids) if attention_mask is None else attention_mask
    weights = mask[..., None].to(states.dtype)
    return (states * weights).sum(dim=1) / weights.sum(dim=1)


def _get_auto_class(config: PreTrainedConfig, role: Role) -> Any:
    """Return the Auto class that loads the encoder. For text, it omits the decoder of a model such as T5."""
    if role == "text" and type(config) in MODEL_FOR_TEXT_ENCODING_MAPPING:
        return AutoModelForTextEncoding
    return AutoModel
