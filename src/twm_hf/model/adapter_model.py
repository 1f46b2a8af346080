"""The LoRA methods of `TWMModel`, and the saving and loading of models that have peft adapters."""

import os
from typing import Any, Self

from transformers import AutoConfig

from .._utils.optional_dependencies import require_extra
from .adapter_layers import get_active_module, merge_adapter_layers
from .adapter_setup import complete_adapter, create_lora_config
from .adapter_storage import describe_adapters, find_adapter_base, restore_adapter_state
from .configuration_twm import TWMConfig
from .hub import (
    HUB_OPTIONS,
    Origin,
    create_origin,
    resolve_loading_options,
    select_access_options,
    select_repository_options,
)
from .pretrained_model import TWMPreTrainedModel

# The Hub options that `load_adapter` rejects.
_CODE_OPTIONS = ("trust_remote_code", "code_revision")


class TWMAdapterModel(TWMPreTrainedModel):
    """Extends `TWMPreTrainedModel` to adapters from `add_lora`, `add_adapter` and `peft.get_peft_model`.

    The subclass provides the encoders, `projection`, `scoring_head` and `pairs_trained`.

    Attributes:
        adapter_origin: The directory or repository in peft's format that the model was loaded from, if any.
    """

    adapter_origin: Origin | None = None

    @property
    def origin(self) -> Origin | None:
        """The peft adapter that the model was loaded from, or else the origin of `TWMPreTrainedModel`."""
        return self.adapter_origin or super().origin

    @property
    def checkpoint_origins(self) -> list[Origin]:
        """The peft adapter and the TWM checkpoint that the model was loaded from, as far as it has them."""
        return [origin for origin in (self.adapter_origin, self._checkpoint_origin) if origin is not None]

    @property
    def peft_config(self) -> dict[str, Any]:
        """The `PeftConfig` of each adapter, by name. The attribute exists only while the model has adapters.

        peft assigns it after injecting an adapter, and deletes it after unloading. It calls nothing else of a model.
        """
        if "peft_config" not in self.__dict__:
            raise AttributeError("peft_config")
        configs: dict[str, Any] = self.__dict__["peft_config"]
        return configs

    @peft_config.setter
    def peft_config(self, configs: dict[str, Any]) -> None:
        self.__dict__["peft_config"] = configs
        self.config.freeze_encoders = True
        for name, config in configs.items():
            complete_adapter(self, name, config)
        if any(getattr(module, "gradient_checkpointing", False) for module in self.modules()):
            self._set_input_gradients(True)

    @peft_config.deleter
    def peft_config(self) -> None:
        del self.__dict__["peft_config"]
        self._hf_peft_config_loaded = False
        self.config.adapters = None
        if "pairs_trained" in self.projection._buffers:
            self.pairs_trained.copy_(self.projection.pairs_trained)
            del self.projection.pairs_trained

    @property
    def active_pairs_trained(self) -> Any:
        """The buffer that counts the pairs on which the projection in use was trained. Each adapter has its own."""
        return getattr(get_active_module(self.projection), "pairs_trained", self.pairs_trained)

    def add_lora(self, **settings: Any) -> None:
        """Freeze the encoders, and add a trainable LoRA adapter with its own copy of the projection and scoring head.

        If the model already has an adapter, the active one is made trainable again and `settings` are not used.

        Args:
            **settings: Fields of `peft.LoraConfig`. By default `r=8` and `lora_alpha=16`, on the query and value
                projections of the vision and text encoders.

        Raises:
            ModuleNotFoundError: peft is not installed.
            ValueError: A setting is invalid, or `target_modules` matches no module.
        """
        config = create_lora_config(self, settings)
        if description := describe_adapters(self):
            from peft.functional import set_adapter  # noqa: PLC0415

            set_adapter(self, description["active"])
        else:
            try:
                self.add_adapter(config)
            except ValueError:
                # `add_adapter` sets this flag before it validates the configuration.
                self._hf_peft_config_loaded = False
                raise
        self.train(self.training)

    def merge_adapters(self) -> Self:
        """Merge the active adapters into the weights and remove all adapters, so that the model no longer needs peft.

        Returns:
            The model, with frozen encoders and a trainable projection and scoring head.
        """
        if hasattr(self, "peft_config"):
            merge_adapter_layers(self)
            del self.peft_config
            self.requires_grad_(True)
            self.freeze_encoders(True)
        return self

    def save_pretrained(self, save_directory: str | os.PathLike[str], *args: Any, **kwargs: Any) -> None:
        """Save a TWM checkpoint that includes all adapters, from which `Trainer` can resume.

        Args:
            save_directory: The output directory.
            *args: For `TWMPreTrainedModel.save_pretrained`.
            **kwargs: For `TWMPreTrainedModel.save_pretrained`. With `save_peft_format=True`, only the active adapter
                is saved, in peft's format.

        Raises:
            ValueError: An adapter is merged but still attached.
        """
        self.config.adapters = describe_adapters(self)
        has_transformers_adapters = self._hf_peft_config_loaded
        # With this flag, Transformers writes the adapter's files and no configuration.
        self._hf_peft_config_loaded = has_transformers_adapters and kwargs.get("save_peft_format", False)
        try:
            super().save_pretrained(save_directory, *args, **kwargs)
        finally:
            self._hf_peft_config_loaded = has_transformers_adapters

    @classmethod
    def from_pretrained(
        cls, pretrained_model_name_or_path: str | os.PathLike[str] | None, *args: Any, **kwargs: Any
    ) -> Any:
        """Load a TWM checkpoint, or an adapter in peft's format together with its base model.

        Args:
            pretrained_model_name_or_path: A Hub name or a directory. With None, pass `config` and `state_dict`.
            *args: For `TWMPreTrainedModel.from_pretrained`.
            **kwargs: For `TWMPreTrainedModel.from_pretrained`.

        Returns:
            The model, or (model, loading info) with `output_loading_info=True`.

        Raises:
            ModuleNotFoundError: The checkpoint has adapters, and peft is not installed.
            ValueError: An adapter does not name its base model, or as for `TWMPreTrainedModel.from_pretrained`.
        """
        name = None if pretrained_model_name_or_path is None else os.fspath(pretrained_model_name_or_path)
        # `AutoModel` passes the base model's name, and the adapter's name under this key.
        adapter_options = dict(kwargs.get("adapter_kwargs") or {})
        adapter_name = adapter_options.pop("_adapter_model_path", None)
        if adapter_name is not None:
            result = super().from_pretrained(name, *args, **kwargs | {"adapter_kwargs": None})
        elif name is None:
            result = super().from_pretrained(None, *args, **kwargs)
        else:
            kwargs = resolve_loading_options(name, **kwargs)
            if base := find_adapter_base(name, kwargs):
                adapter_name = name
                adapter_options = select_repository_options(kwargs)
                result = cls._load_adapter_base(base, kwargs)
            else:
                result = super().from_pretrained(name, *args, **kwargs)

        model = result[0] if isinstance(result, tuple) else result
        if model.config.adapters:
            restore_adapter_state(model, model.config.adapters)
        if adapter_name is not None:
            model._load_peft_adapter(os.fspath(adapter_name), kwargs.get("adapter_name"), adapter_options)
        return result

    def _set_gradient_checkpointing(self, enable: bool = True, *args: Any, **kwargs: Any) -> None:
        """Set activation checkpointing in the encoders' layers."""
        super()._set_gradient_checkpointing(enable, *args, **kwargs)
        # For the adapters of `add_adapter`, Transformers enables the input gradients after this call.
        self._set_input_gradients(enable and hasattr(self, "peft_config") and not self._hf_peft_config_loaded)

    def _set_input_gradients(self, is_enabled: bool) -> None:
        """Set whether input embeddings require gradients, without which reentrant checkpointing skips adapters."""
        self.disable_input_require_grads()
        if is_enabled:
            self.enable_input_require_grads()

    @classmethod
    def _load_adapter_base(cls, base: Origin, options: dict[str, Any]) -> Any:
        """Load the TWM checkpoint or the dual encoder `base`, with the `options` that were given for its adapter."""
        hub_options = resolve_loading_options(base.name, **select_access_options(options), revision=base.revision)
        if isinstance(AutoConfig.from_pretrained(base.name, **hub_options), TWMConfig):
            model_options = {key: value for key, value in options.items() if key not in HUB_OPTIONS}
            return super().from_pretrained(base.name, **model_options, **hub_options)
        return cls.from_encoders(base.name, **hub_options)

    def _load_peft_adapter(self, name: str, adapter_name: str | None, hub_options: dict[str, Any]) -> None:
        """Load the adapter at the Hub name or directory `name` for inference, and call it `adapter_name`."""
        require_extra("lora")
        download_options = {key: value for key, value in hub_options.items() if key not in _CODE_OPTIONS}
        self.load_adapter(name, adapter_name, adapter_kwargs=download_options)
        self.adapter_origin = create_origin(name, hub_options.get("revision"))
