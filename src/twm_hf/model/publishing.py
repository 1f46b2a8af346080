"""The steps of a push to the Hub that depend on what the repository already holds."""

import json
from collections.abc import Mapping, Sequence
from http import HTTPStatus
from pathlib import Path
from typing import Any

from huggingface_hub import HfApi, ModelCard, ModelCardData
from huggingface_hub.errors import EntryNotFoundError, HfHubHTTPError
from transformers.utils import CONFIG_NAME

from .card import CARD_NAME, build_model_card
from .configuration_twm import TWMConfig

# Transformers generates a card when a processor is pushed to a repository that has none.
_GENERATED_SUFFIX = "automatically generated."


def create_branch(api: HfApi, repo_id: str, revision: str | None, *, create_pr: bool) -> None:
    """Create the branch `revision` unless it exists or is a pull request.

    Args:
        api: The client.
        repo_id: The repository.
        revision: The branch, or None for the default.
        create_pr: Whether a pull request follows, which needs no write access.

    Raises:
        HfHubHTTPError: The Hub refused.
    """
    if revision is None or revision.startswith("refs/pr/"):
        return
    try:
        api.create_branch(repo_id, branch=revision, exist_ok=True)
    except HfHubHTTPError as error:
        if not create_pr or error.response.status_code != HTTPStatus.FORBIDDEN:
            raise


def build_card(
    api: HfApi, repo_id: str, revision: str | None, config: TWMConfig, tags: Sequence[str], metadata: Mapping[str, Any]
) -> ModelCard:
    """Build the card to upload.

    Args:
        api: The client.
        repo_id: The repository.
        revision: The branch, or None for the default.
        config: The configuration of the model that is pushed.
        tags: Tags to add.
        metadata: Fields of `ModelCardData` for a generated card, such as `license`.

    Returns:
        The repository's card if its text was edited. Otherwise, the card of `config` with the repository's metadata.
    """
    card = build_model_card(config, repo_id, **metadata)
    published_text = _download_text(api, repo_id, revision, CARD_NAME)
    if published_text is not None:
        published_card = ModelCard(published_text, ignore_metadata_errors=True)
        if _is_generated(published_card, repo_id, _download_text(api, repo_id, revision, CONFIG_NAME)):
            for key, value in published_card.data.to_dict().items():
                if key == "tags":
                    tags = [*value, *tags]
                elif key != "model-index" and card.data.get(key) is None:
                    card.data[key] = value
        else:
            card = published_card
    card.data["tags"] = list(dict.fromkeys([*(card.data.get("tags") or []), *tags]))
    return card


def _download_text(api: HfApi, repo_id: str, revision: str | None, filename: str) -> str | None:
    try:
        path = api.hf_hub_download(repo_id, filename, revision=revision)
    except EntryNotFoundError:
        return None
    return Path(path).read_text(encoding="utf-8")


def _is_generated(card: ModelCard, repo_id: str, config_text: str | None) -> bool:
    """Return whether the text of `card` is as this package or Transformers generated it."""
    settings = json.loads(config_text or "{}")
    if settings.get("model_type") == TWMConfig.model_type:
        generated_card = build_model_card(TWMConfig.from_dict(settings), repo_id)
    else:
        generated_card = ModelCard.from_template(ModelCardData(), model_description=_get_description(card))
    # config.json has sorted keys, so the rows of a table can be in another order.
    return sorted(card.text.strip().splitlines()) == sorted(generated_card.text.strip().splitlines())


def _get_description(card: ModelCard) -> str:
    """Return the line by which Transformers describes a card that it generated, or an empty string."""
    return next((line for line in card.text.splitlines() if line.endswith(_GENERATED_SUFFIX)), "")
