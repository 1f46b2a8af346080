"""The configuration of a TWM model."""

import os
from collections.abc import Mapping
from dataclasses import asdict
from typing import Any

from transformers import AutoConfig, PreTrainedConfig
from transformers.configuration_utils import SubConfigSpec

from ..search_settings import SamplingConfig, SelectionConfig, Settings
from .encoder_adapters import is_dual_encoder
from .shim import SHIM_MODULE, InstalledCodeMixin, write_shim

FORMAT_VERSION = 3

_SETTINGS_CLASSES: dict[str, type[Settings]] = {"sampling": SamplingConfig, "selection": SelectionConfig}


class TWMConfig(InstalledCodeMixin, PreTrainedConfig):
    """The architecture, search settings, training history and auxiliary models of a `TWMModel`.

    Args:
        vision_config: An image encoder, or a whole dual encoder such as SigLIP or CLIP.
        text_config: A text encoder. None if `vision_config` is a dual encoder that serves for text too.
        audio_config: A pretrained audio encoder. None for the Mel trunk, or for no audio engine.
        audio_width: The width of the audio engine. None for no engine.
        audio_dropout: The engine's rate of dropout.
        audio_visual_query: Whether frames are the queries of the engine's attention.
        sampling: Which frames of a video are encoded: a `SamplingConfig`, or a dictionary of the fields to change.
        selection: The defaults of a search: a `SelectionConfig`, or a dictionary of the fields to change.
        preset: The settings that the "paper" strategy uses with this checkpoint.
        freeze_encoders: Whether training leaves the encoders as they are.
        temperature: The starting temperature of the contrastive loss, which training then adjusts.
        encoder_names: Where each encoder came from, for the model card.
        training_runs: What `TWMTrainer` did and measured, for the model card.
        store_encoders: False saves frozen encoders from the Hub by their name and commit, without their weights.
        base_models: The encoders that a checkpoint was saved without.
        adapters: The peft adapters that a checkpoint was saved with, and which of them are active.
        transcriber: The Whisper checkpoint that a `WorkingMemory` of this model uses. None for the default.
        speech_matcher: The sentence encoder that it uses. None for the default.
        sound_encoder: The audio-text encoder that it uses. None for the default.
        text_recognizer: The OCR model that it uses. None for the default.
        auxiliary_revisions: The commit at which each auxiliary model is loaded, by Hub name. Saving fills it in.
        format_version: The version of the checkpoint format.

    Raises:
        ValueError: `format_version` is too new, `temperature` is not positive, a field of `sampling` or `selection`
            is invalid, or no encoder handles text.
    """

    model_type = "twm"
    # Their shapes follow the batch, so `Trainer` cannot concatenate them.
    keys_to_ignore_at_inference = ["logits_per_image", "logits_per_text", "frame_seconds"]  # noqa: RUF012
    sub_configs_defaults = {  # noqa: RUF012
        "vision_config": SubConfigSpec(AutoConfig, model_type="siglip"),
        "text_config": SubConfigSpec(AutoConfig, model_type="bert", optional=True),
        "audio_config": SubConfigSpec(AutoConfig, model_type="whisper", optional=True),
    }

    vision_config: Any = None
    text_config: Any = None
    audio_config: Any = None
    audio_width: int | None = None
    audio_dropout: float = 0.3
    audio_visual_query: bool = False
    sampling: Any = None
    selection: Any = None
    preset: str = "music-avqa"
    freeze_encoders: bool = True
    temperature: float = 0.05
    encoder_names: dict[str, str] | None = None
    training_runs: list[dict[str, Any]] | None = None
    store_encoders: bool = True
    base_models: dict[str, dict[str, Any]] | None = None
    adapters: dict[str, Any] | None = None
    transcriber: str | None = None
    speech_matcher: str | None = None
    sound_encoder: str | None = None
    text_recognizer: str | None = None
    auxiliary_revisions: dict[str, str] | None = None
    format_version: int = FORMAT_VERSION

    def __post_init__(self, **kwargs: Any) -> None:
        _check_format_version(self.format_version)
        if not isinstance(self.temperature, int | float) or not self.temperature > 0:
            raise ValueError(f"`temperature` must be a positive number, got {self.temperature!r}.")
        super().__post_init__(**kwargs)
        if self.text_config is None and not is_dual_encoder(self.vision_config):
            raise ValueError(
                f"A {self.vision_config.model_type!r} model does not encode both images and text. "
                "Give a text encoder too, or use a dual encoder such as SigLIP or CLIP."
            )

    def __setattr__(self, name: str, value: Any) -> None:
        if name in _SETTINGS_CLASSES:
            value = self._convert_settings(name, value)
        super().__setattr__(name, value)

    def _convert_settings(self, name: str, value: Any) -> Settings:
        """Return the settings for the field `name`. A dictionary updates the current ones, and None resets them."""
        settings_class = _SETTINGS_CLASSES[name]
        if value is None:
            return settings_class()
        if isinstance(value, Mapping):
            return (getattr(self, name) or settings_class()).merge(value)
        if type(value) is not settings_class:
            raise ValueError(f"`{name}` must be a {settings_class.__name__} or a dictionary, got {value!r}.")
        return value

    @classmethod
    def from_dict(cls, config_dict: dict[str, Any], **kwargs: Any) -> Any:
        """Create a configuration from saved values. The format is checked first: a newer one may have other fields."""
        _check_format_version(config_dict.get("format_version", FORMAT_VERSION))
        return super().from_dict(config_dict, **kwargs)

    def to_dict(self) -> dict[str, Any]:
        """Return the fields as values that JSON can store."""
        return super().to_dict() | {name: asdict(getattr(self, name)) for name in _SETTINGS_CLASSES}

    def save_pretrained(self, save_directory: str | os.PathLike[str], push_to_hub: bool = False, **kwargs: Any) -> None:
        """Save the configuration, with the `auto_map` and the shim by which the Auto classes find this package."""
        self.auto_map = {f"Auto{name}": f"{SHIM_MODULE}.TWM{name}" for name in ("Config", "Model", "Processor")}
        # This serves `pipeline()` calls that name no task. Under a real task's name, it would make them ask for
        # `trust_remote_code` even when the package is imported.
        self.custom_pipelines = {"twm": {"impl": f"{SHIM_MODULE}.FrameSelectionPipeline", "pt": ["AutoModel"]}}
        write_shim(save_directory)
        super().save_pretrained(save_directory, push_to_hub, **kwargs)


def _check_format_version(version: int) -> None:
    if version > FORMAT_VERSION:
        raise ValueError(
            f"This checkpoint has format {version}, and this release reads up to {FORMAT_VERSION}. Upgrade twm_hf."
        )
