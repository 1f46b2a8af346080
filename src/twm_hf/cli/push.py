"""`twm push`: upload a checkpoint to the Hub, with its processor and its card."""

import argparse
import os
from pathlib import Path
from typing import Any

from ..storage.package_files import BASE_CHECKPOINT, BASE_CHECKPOINT_NAME
from .models import suspend_garbage_collection
from .options import Subparsers


def register_command(subparsers: Subparsers) -> None:
    """Add `twm push` to `subparsers`."""
    parser = subparsers.add_parser("push", help="upload a checkpoint to the Hub, with its processor and its card")
    parser.add_argument("repo_id", metavar="OWNER/NAME", help="the repository, which is created if it does not exist")
    parser.add_argument(
        "--model", metavar="DIR", help=f"the directory of a TWM checkpoint (default: {BASE_CHECKPOINT_NAME})"
    )
    parser.add_argument("--public", action="store_true", help="make a new repository public")
    parser.set_defaults(run_command=run_push)


def run_push(arguments: argparse.Namespace) -> None:
    """Upload the checkpoint in one commit, and print the commit's URL.

    The checkpoint is loaded and saved again, so no other file in its directory is uploaded. An encoder from the Hub
    that it refers to remains a reference.

    Raises:
        ConnectionError: The Hub is unreachable.
        FileNotFoundError: `--model` is not a directory with a `config.json`.
        ValueError: The model is not a TWM checkpoint, or names an auxiliary model by a local path.
    """
    directory = Path(arguments.model or BASE_CHECKPOINT)
    if not (directory / "config.json").is_file():
        raise FileNotFoundError(f"--model must be a checkpoint directory with a config.json, got {str(directory)!r}.")
    with suspend_garbage_collection():
        import httpx2

        from ..model.card import read_card_metadata
        from ..runtime.loading import load_model_and_processor

    model, processor = load_model_and_processor(directory, device="cpu")
    if not model.name_or_path:
        raise ValueError(f"--model must be a TWM checkpoint, but {str(directory)!r} is an encoder.")
    _check_auxiliary_models(model.config)
    try:
        commit = model.push_to_hub(
            arguments.repo_id,
            private=not arguments.public,
            store_encoders=not model.config.base_models,
            processor=processor,
            card_metadata=read_card_metadata(directory),
        )
    except httpx2.TransportError as error:
        raise ConnectionError(f"Cannot upload to {arguments.repo_id}: the Hub is unreachable ({error}).") from error
    print(commit.commit_url)


def _check_auxiliary_models(config: Any) -> None:
    """Raise if `config` names an auxiliary model by a path, which nobody else could load."""
    from ..model.auxiliary_models import DEFAULT_AUXILIARY_MODELS

    for role in DEFAULT_AUXILIARY_MODELS:
        name = getattr(config, role)
        if name and os.path.isabs(name):
            raise ValueError(
                f"The checkpoint's `{role}` is the local path {name!r}. Set it to a Hub name or null in config.json."
            )
