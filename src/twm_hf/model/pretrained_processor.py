"""Loading and saving a processor that refers to its encoders' tokenizer and image processor instead of storing them."""

import json
import os
from collections.abc import Callable, Mapping
from contextlib import suppress
from inspect import signature
from pathlib import Path
from typing import Any, NamedTuple

from transformers import AutoImageProcessor, AutoTokenizer, ProcessorMixin, SentencePieceBackend
from transformers.utils import IMAGE_PROCESSOR_NAME, PROCESSOR_NAME, cached_file

from .encoder_adapters import DEFAULT_ENCODER
from .hub import (
    OPTIONAL_FILE_OPTIONS,
    Origin,
    create_origin,
    resolve_loading_options,
    resolve_pinned_options,
    resolve_tokenizer_options,
    select_access_options,
    select_repository_options,
)

# The key in `processor_config.json` of the name and commit of each component that is not stored.
_REFERENCES_KEY = "base_models"
_SENTENCEPIECE_FILE = "tokenizer.model"


def load_tokenizer(name: str, options: dict[str, Any]) -> Any:
    """Load the tokenizer of the encoder `name`, with the `options` from `resolve_loading_options`.

    The default encoder's SentencePiece file gives the same tokens as its JSON file, in far less time and memory.
    """
    if name != DEFAULT_ENCODER or not cached_file(name, _SENTENCEPIECE_FILE, **options, **OPTIONAL_FILE_OPTIONS):
        return AutoTokenizer.from_pretrained(name, **resolve_tokenizer_options(name, **options))
    tokenizer = SentencePieceBackend.from_pretrained(
        name, **resolve_tokenizer_options(name, _SENTENCEPIECE_FILE, **options)
    )
    # The class does not save this setting by itself.
    tokenizer.special_tokens_pattern = tokenizer.init_kwargs["special_tokens_pattern"] = "eos"
    return tokenizer


def _list_tokenizer_files(name: str) -> list[str]:
    return ["tokenizer_config.json", _SENTENCEPIECE_FILE if name == DEFAULT_ENCODER else "tokenizer.json"]


def _load_image_processor(name: str, options: dict[str, Any]) -> Any:
    return AutoImageProcessor.from_pretrained(name, **options)


def _get_tokenizer_state(tokenizer: Any) -> object:
    """Return a value that is equal for two tokenizers with the same vocabulary and settings."""
    setting_names = ("special_tokens_map", "padding_side", "truncation_side", "model_max_length")
    return type(tokenizer), [getattr(tokenizer, name) for name in setting_names], tokenizer.get_vocab()


def _get_image_processor_state(image_processor: Any) -> object:
    return image_processor.to_json_string()


class _Component(NamedTuple):
    """A part of a processor that can be loaded from an encoder's repository.

    Attributes:
        role: The role of that encoder. A dual encoder has the role "vision" only.
        load: Loads the component from a name, with loading options.
        list_files: Returns the files that `load` requires for a name.
        get_state: Returns a value by which two components are compared.
    """

    role: str
    load: Callable[[str, dict[str, Any]], Any]
    list_files: Callable[[str], list[str]]
    get_state: Callable[[Any], object]


_COMPONENTS = {
    "image_processor": _Component(
        "vision", _load_image_processor, lambda _: [IMAGE_PROCESSOR_NAME], _get_image_processor_state
    ),
    "tokenizer": _Component("text", load_tokenizer, _list_tokenizer_files, _get_tokenizer_state),
}


class TWMPreTrainedProcessor(ProcessorMixin):
    """Extends loading and saving to processors whose components are stored as a Hub name and a commit.

    Attributes:
        encoder_origins: The default of that argument of `save_pretrained`, for callers such as `Trainer`.
    """

    encoder_origins: Mapping[str, Origin] | None = None

    @classmethod
    def from_pretrained(cls, pretrained_model_name_or_path: str | os.PathLike[str], **kwargs: Any) -> Any:
        """Load a processor and the components that it refers to.

        Args:
            pretrained_model_name_or_path: A Hub name or a directory.
            **kwargs: For `ProcessorMixin.from_pretrained`.

        Returns:
            The processor.

        Raises:
            OSError: A file cannot be found or downloaded.
        """
        name = os.fspath(pretrained_model_name_or_path)
        kwargs = resolve_loading_options(name, **kwargs)
        repository_options = select_repository_options(kwargs)
        settings_path = cached_file(name, PROCESSOR_NAME, **repository_options, **OPTIONAL_FILE_OPTIONS)
        settings = json.loads(Path(settings_path).read_bytes()) if settings_path else {}
        references = settings.get(_REFERENCES_KEY)
        if not references:
            return super().from_pretrained(name, **kwargs)

        for attribute, component in _COMPONENTS.items():
            if reference := references.get(attribute):
                source = Origin(**reference)
                required_files = component.list_files(source.name)
                options = resolve_pinned_options(*source, required_files, **select_access_options(kwargs))
                settings[attribute] = component.load(source.name, options)
            else:
                settings[attribute] = component.load(name, repository_options)
        parameter_names = signature(cls).parameters
        return cls(**{key: value for key, value in (settings | kwargs).items() if key in parameter_names})

    def save_pretrained(
        self,
        save_directory: str | os.PathLike[str],
        push_to_hub: bool = False,
        *,
        encoder_origins: Mapping[str, Origin] | None = None,
        hub_options: Mapping[str, Any] | None = None,
        **kwargs: Any,
    ) -> Any:
        """Save the processor.

        Args:
            save_directory: The output directory.
            push_to_hub: Whether to upload the files too. Every component is then stored.
            encoder_origins: A model's `encoder_origins`. If the tokenizer equals that of its encoder on the Hub, only
                the encoder's name and commit are saved, and likewise for the image processor.
            hub_options: The access options for loading the encoders' components, which are compared with these.
            **kwargs: For `ProcessorMixin.save_pretrained`.

        Returns:
            A list with the path of `processor_config.json`.
        """
        origins = self.encoder_origins if encoder_origins is None else encoder_origins
        references = {} if push_to_hub or not origins else self._find_references(origins, dict(hub_options or {}))
        if "tokenizer" not in references:
            return super().save_pretrained(save_directory, push_to_hub, **kwargs)
        settings = {key: value for key, value in json.loads(self.to_json_string()).items() if key not in references}
        settings_path = Path(save_directory, PROCESSOR_NAME)
        settings_path.parent.mkdir(parents=True, exist_ok=True)
        settings_text = json.dumps(settings | {_REFERENCES_KEY: references}, indent=2, sort_keys=True)
        settings_path.write_text(settings_text + "\n", encoding="utf-8")
        return [str(settings_path)]

    def _find_references(
        self, origins: Mapping[str, Origin], hub_options: dict[str, Any]
    ) -> dict[str, dict[str, str | None]]:
        """Return the Hub name and commit of each component that equals the one of its encoder in `origins`."""
        references = {}
        for attribute, component in _COMPONENTS.items():
            origin = origins.get(component.role) or origins.get("vision")
            if origin is None or os.path.exists(origin.name):
                continue
            with suppress(OSError, ValueError):  # A component that cannot be loaded from there is stored.
                options = resolve_pinned_options(origin.name, origin.revision, **hub_options)
                original = component.load(origin.name, options)
                if component.get_state(original) == component.get_state(getattr(self, attribute)):
                    references[attribute] = create_origin(origin.name, options["revision"])._asdict()
        return references
