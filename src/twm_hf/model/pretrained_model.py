"""The base class of `TWMModel`, which loads, saves and uploads checkpoints."""

import logging
import os
import tempfile
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from copy import deepcopy
from pathlib import Path
from typing import Any

import torch
from huggingface_hub import HfApi
from safetensors.torch import load_file
from transformers import PreTrainedModel
from transformers.utils import SAFE_WEIGHTS_NAME, cached_file

from ..storage.migrations import list_missing_weight_patterns, predates_scoring_head
from .adapter_layers import rename_base_weights
from .auxiliary_models import pin_auxiliary_models
from .base_models import BaseModels, find_base_models, list_base_weight_names, load_base_weights
from .card import CARD_NAME
from .configuration_twm import FORMAT_VERSION, TWMConfig
from .digests import ModelState
from .encoder_adapters import get_feature_width
from .hub import (
    NO_HUB_KERNELS,
    Origin,
    create_origin,
    resolve_loading_options,
    select_access_options,
    select_repository_options,
)
from .publishing import build_card, create_branch
from .shim import InstalledCodeMixin

logger = logging.getLogger(__name__)

_MAX_SHARD_SIZE = "50GB"


class TWMPreTrainedModel(InstalledCodeMixin, PreTrainedModel):
    """Extends loading and saving to checkpoints that refer to their frozen encoders instead of storing them.

    The subclass provides the encoders, `scoring_head` and `freeze_encoders`.

    Attributes:
        encoder_origins: The origin of each pretrained encoder, by role.
    """

    config: TWMConfig
    _checkpoint_origin: Origin | None = None
    _uses_interim_format = False
    _keys_to_ignore_on_load_missing: set[str] | None

    def __init__(self, config: TWMConfig) -> None:
        super().__init__(config)
        self.encoder_origins: dict[str, Origin] = {}
        self._hub_options: dict[str, Any] = {}
        self._base_digests: dict[object, dict[str, str]] = {}
        self._keys_to_ignore_on_load_missing = {
            *(self._keys_to_ignore_on_load_missing or ()),
            *list_missing_weight_patterns(config.format_version),
        }

    @property
    def origin(self) -> Origin | None:
        """The checkpoint or dual encoder that the model was loaded from. None if it combines separate encoders."""
        if self._checkpoint_origin is not None:
            return self._checkpoint_origin
        return None if self.text_encoder else self.encoder_origins.get("vision")

    @classmethod
    def from_pretrained(
        cls, pretrained_model_name_or_path: str | os.PathLike[str] | None, *args: Any, **kwargs: Any
    ) -> Any:
        """Load a checkpoint and the encoders that it refers to. Frozen encoders stay frozen.

        Args:
            pretrained_model_name_or_path: A Hub name or a directory. With None, pass `config` and `state_dict`.
            *args: For `PreTrainedModel.from_pretrained`.
            **kwargs: For `PreTrainedModel.from_pretrained`.

        Returns:
            The model, or (model, loading info) with `output_loading_info=True`.

        Raises:
            ValueError: The format is too new, or the weights of a referenced encoder have changed.
        """
        kwargs = NO_HUB_KERNELS | kwargs
        if pretrained_model_name_or_path is None:
            result = super().from_pretrained(None, *args, **kwargs)
            model = _unwrap_model(result)
            model.freeze_encoders(model.config.freeze_encoders)
            return result

        name = os.fspath(pretrained_model_name_or_path)
        kwargs = resolve_loading_options(name, **kwargs)
        saved_config, _ = TWMConfig.get_config_dict(name, **select_repository_options(kwargs))
        base_models = saved_config.get("base_models") or {}
        if base_models:
            result = super().from_pretrained(None, *args, **_load_config_and_weights(cls, name, saved_config, kwargs))
        else:
            result = super().from_pretrained(name, *args, **kwargs)

        model = _unwrap_model(result)
        model.name_or_path = name
        model.config.name_or_path = name
        model._checkpoint_origin = create_origin(name, kwargs.get("revision"))
        model.encoder_origins = {role: Origin(base["name"], base["revision"]) for role, base in base_models.items()}
        model._hub_options = select_access_options(kwargs)
        model.freeze_encoders(model.config.freeze_encoders)
        return result

    def save_pretrained(
        self,
        save_directory: str | os.PathLike[str],
        is_main_process: bool = True,
        state_dict: dict[str, torch.Tensor] | None = None,
        push_to_hub: bool = False,
        max_shard_size: int | str = _MAX_SHARD_SIZE,
        *args: Any,
        store_encoders: bool | None = None,
        **kwargs: Any,
    ) -> None:
        """Save a checkpoint under the model's own weight names, which `Trainer` needs in order to resume.

        Args:
            save_directory: The output directory.
            is_main_process: Whether this process writes the files.
            state_dict: The weights to save. By default, the model's.
            push_to_hub: Whether to upload the files too.
            max_shard_size: The size limit of a weight file. A checkpoint that omits an encoder is never sharded.
            *args: For `PreTrainedModel.save_pretrained`.
            store_encoders: False saves only the name and commit of each unchanged, frozen encoder from the Hub.
                By default, `config.store_encoders`.
            **kwargs: For `PreTrainedModel.save_pretrained`.
        """
        if store_encoders is None:
            store_encoders = self.config.store_encoders
        base_models: BaseModels = {}
        if self._uses_interim_format or not store_encoders:
            weights = self.state_dict() if state_dict is None else state_dict
            base_models = find_base_models(
                self, weights, self._hub_options, self._base_digests, include_local=self._uses_interim_format
            )
            if base_models:
                omitted_names = list_base_weight_names(self, base_models)
                state_dict = {key: weight for key, weight in weights.items() if key not in omitted_names}
                max_shard_size = sum(weight.nbytes for weight in weights.values())
        self.config.base_models = base_models or None
        self.config.format_version = FORMAT_VERSION
        pin_auxiliary_models(self.config, self._hub_options)
        kwargs.setdefault("save_original_format", False)
        super().save_pretrained(
            save_directory, is_main_process, state_dict, push_to_hub, max_shard_size, *args, **kwargs
        )

    def save_processor(
        self, processor: Any, save_directory: str | os.PathLike[str], *, store_encoders: bool | None = None
    ) -> None:
        """Save this model's processor.

        Args:
            processor: A `TWMProcessor`.
            save_directory: The output directory.
            store_encoders: False saves only the name and commit of an unchanged tokenizer and image processor from
                the Hub. By default, `config.store_encoders`.
        """
        if store_encoders is None:
            store_encoders = self.config.store_encoders
        origins = {} if store_encoders else self.encoder_origins
        processor.save_pretrained(save_directory, encoder_origins=origins, hub_options=self._hub_options)

    @contextmanager
    def use_interim_format(self) -> Iterator[None]:
        """Make `save_pretrained` omit every frozen encoder that this machine can load again, even from a directory."""
        base_models = self.config.base_models
        format_version = self.config.format_version
        self._uses_interim_format = True
        try:
            yield
        finally:
            self._uses_interim_format = False
            self.config.base_models = base_models
            self.config.format_version = format_version

    def push_to_hub(
        self,
        repo_id: str,
        *,
        private: bool | None = None,
        token: bool | str | None = None,
        revision: str | None = None,
        create_pr: bool = False,
        max_shard_size: int | str | None = _MAX_SHARD_SIZE,
        tags: str | Sequence[str] | None = None,
        store_encoders: bool | None = None,
        processor: Any = None,
        card_metadata: Mapping[str, Any] | None = None,
        **upload_options: Any,
    ) -> Any:
        """Upload the model with its card, like `PreTrainedModel.push_to_hub`. A card that was edited is kept.

        Args:
            repo_id: The repository, which is created if it does not exist.
            private: Whether a new repository is private.
            token: The access token. By default the stored one.
            revision: The branch, which is created if it does not exist.
            create_pr: Whether to open a pull request.
            max_shard_size: As for `save_pretrained`.
            tags: Tags for the card, in addition to `model_tags`.
            store_encoders: As for `save_pretrained`.
            processor: The model's processor, to upload in the same commit. See `save_processor`.
            card_metadata: Fields of `ModelCardData`, such as `license`.
            **upload_options: For `huggingface_hub.upload_folder`, such as `commit_message`.

        Returns:
            The commit's `CommitInfo`.

        Raises:
            HfHubHTTPError: The Hub refused a request.
        """
        api = HfApi(token=token)
        repo_id = api.create_repo(repo_id, private=private, exist_ok=True).repo_id
        create_branch(api, repo_id, revision, create_pr=create_pr)
        tags = [tags] if isinstance(tags, str) else tags or []
        with tempfile.TemporaryDirectory() as directory:
            self.save_pretrained(
                directory, max_shard_size=max_shard_size or _MAX_SHARD_SIZE, store_encoders=store_encoders
            )
            if processor is not None:
                self.save_processor(processor, directory, store_encoders=store_encoders)
            all_tags = [*(self.model_tags or []), *tags]
            card = build_card(api, repo_id, revision, self.config, all_tags, card_metadata or {})
            card.save(Path(directory, CARD_NAME))
            return api.upload_folder(
                repo_id=repo_id, folder_path=directory, revision=revision, create_pr=create_pr, **upload_options
            )

    def load_state_dict(self, state_dict: Mapping[str, Any], *args: Any, **kwargs: Any) -> Any:
        """Load weights as `torch.nn.Module` does, with a warning if they are those of a run that cannot resume."""
        is_head_trainable = any(weight.requires_grad for weight in self.scoring_head.parameters())
        if is_head_trainable and predates_scoring_head(state_dict):
            logger.warning(
                "These weights are from a checkpoint of format 1 or 2, whose optimizer has no state for the scoring "
                "head. To resume its run, call `model.scoring_head.requires_grad_(False)` before `Trainer.train`."
            )
        return super().load_state_dict(state_dict, *args, **kwargs)

    def __getstate__(self) -> dict[str, Any]:
        """Return the state to pickle, without the Hub options, which may contain a token."""
        return ModelState.from_attributes(super().__getstate__() | {"_hub_options": {}})


def _unwrap_model(result: Any) -> Any:
    """Return the model in a result of `from_pretrained`, which is a tuple with `output_loading_info=True`."""
    return result[0] if isinstance(result, tuple) else result


def _load_config_and_weights(
    model_class: Any, name: str, saved_config: dict[str, Any], options: dict[str, Any]
) -> dict[str, Any]:
    """Return `options` with the `config` and the complete `state_dict` of a checkpoint that omits encoders."""
    options = dict(options)
    repository_options = select_repository_options(options)
    variant = options.pop("variant", None)
    weights_name = f"model.{variant}.safetensors" if variant else SAFE_WEIGHTS_NAME
    stored_weights = load_file(cached_file(name, weights_name, **repository_options))
    config = options.pop("config", None)
    if not isinstance(config, TWMConfig):
        # As in `PreTrainedModel`, a keyword that names a configuration field overrides that field.
        overrides = {key: options.pop(key) for key in list(options) if key in saved_config and key != "dtype"}
        config = TWMConfig.from_pretrained(config or name, **repository_options, **overrides)
    base_weights = load_base_weights(saved_config["base_models"], select_access_options(options))
    if config.adapters:
        with torch.device("meta"):
            base_weights = rename_base_weights(base_weights, model_class(deepcopy(config)))
    weights = base_weights | stored_weights
    if config.text_config is None and not any(key.startswith("projection.") for key in weights):
        weights |= build_identity_projection(config)
    return dict(config=config, state_dict=weights, **options)


def build_identity_projection(config: TWMConfig) -> dict[str, torch.Tensor]:
    """Return the weights of a dual encoder's untrained projection, which the base checkpoint does not store."""
    width = get_feature_width(config.vision_config, "vision")
    return {"projection.weight": torch.eye(width), "projection.bias": torch.zeros(width)}
