"""Loading YAML configuration files into dataclasses."""

import os
from collections.abc import Sequence
from pathlib import Path
from typing import cast

import yaml
from omegaconf import OmegaConf
from omegaconf.errors import OmegaConfBaseException

from ..storage.fingerprint import PACKAGE_DIRECTORY


def resolve_config_path(path: str | os.PathLike[str]) -> Path:
    """Return the path of a configuration file.

    Args:
        path: A file. A relative path under `configs` that does not exist names a file of this package.

    Raises:
        FileNotFoundError: Neither file exists.
    """
    path = Path(path)
    packaged_path = PACKAGE_DIRECTORY / path
    if not path.exists() and path.parts[:1] == ("configs",) and packaged_path.exists():
        return packaged_path
    path.stat()  # Raises if the file does not exist.
    return path


def load_config[T](schema: type[T], path: str | os.PathLike[str], overrides: Sequence[str] = ()) -> T:
    """Load a configuration file, and apply command-line overrides.

    Args:
        schema: The dataclass that defines the keys, their types and their defaults.
        path: A YAML file. See `resolve_config_path`.
        overrides: Strings of the form "section.key=value".

    Returns:
        An instance of `schema`.

    Raises:
        FileNotFoundError: The file does not exist.
        ValueError: The file is not a YAML mapping, or a key is unknown, missing or invalid. The message names the key.
    """
    for override in overrides:
        if "=" not in override:
            raise ValueError(f"The override {override!r} is not of the form section.key=value.")
    try:
        with resolve_config_path(path).open("rb") as file:
            file_config = OmegaConf.load(file)
        override_config = OmegaConf.from_dotlist(list(overrides))
        merged_config = OmegaConf.merge(OmegaConf.structured(schema), file_config, override_config)
        return cast(T, OmegaConf.to_object(merged_config))
    except OmegaConfBaseException as error:
        raise ValueError(f"{path}: {error.full_key}: {str(error).splitlines()[0]}") from error
    except (yaml.YAMLError, TypeError) as error:
        raise ValueError(f"{path} is not a YAML mapping: {error}") from error
