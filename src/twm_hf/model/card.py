"""The model card, written from what the configuration records."""

import json
from pathlib import Path
from typing import Any
from urllib.parse import quote

from huggingface_hub import EvalResult, ModelCard, ModelCardData

from .._utils.markdown import escape_markdown, to_single_line
from ..storage.package_files import BASE_CHECKPOINT_NAME
from .configuration_twm import TWMConfig

CARD_NAME = "README.md"

_TASK_BY_STAGE = {
    "visual": "text-to-video-retrieval",
    "audio": "video-to-audio-retrieval",
    "moments": "video-moment-retrieval",
}
# The metadata that the author of a card sets, and that the configuration does not determine.
_AUTHOR_METADATA = ("license", "license_name", "license_link", "language", "datasets")


def build_model_card(config: TWMConfig, name: str, **metadata: object) -> ModelCard:
    """Build the model card of a checkpoint.

    Args:
        config: The checkpoint's configuration.
        name: The Hub name or path by which the checkpoint is, or will be, loaded.
        **metadata: Fields of `ModelCardData` that override the defaults. Empty values are ignored.

    Returns:
        The card, with a section for each entry of `config.training_runs`. An entry has the keys "stage", "data",
        "settings", "before" and "results". It may have "evaluation", a sentence on how the results were measured, and
        "datasets", a list of dictionaries with the keys "name" and "terms", and optionally "url" and "use".
    """
    runs = config.training_runs or []
    results = [
        EvalResult(_TASK_BY_STAGE[run["stage"]], "custom", f"{to_single_line(run['data'])} (validation)", metric, value)
        for run in runs
        for metric, value in run["results"].items()
    ]
    encoders = config.encoder_names or {}
    hub_encoders = [encoder for encoder in dict.fromkeys(encoders.values()) if "/" in encoder]
    fields: dict[str, Any] = {
        "library_name": "transformers",
        "tags": ["twm", "video", "frame-selection"],
        "base_model": hub_encoders or None,
        "model_name": to_single_line(name.rpartition("/")[2]),
        "eval_results": results or None,
    }
    fields |= {key: value for key, value in metadata.items() if value}
    template = Path(__file__).with_name("card_template.md").read_text(encoding="utf-8")
    literal = "" if name == BASE_CHECKPOINT_NAME else json.dumps(name, ensure_ascii=False)
    return ModelCard.from_template(
        ModelCardData(**fields),
        template_str=template,
        escape=escape_markdown,
        escape_cell=_escape_table_cell,
        format_dataset_name=_format_dataset_name,
        name=name,
        literal=literal,
        encoders=encoders,
        runs=runs,
        bases=config.base_models or {},
        auxiliary_revisions=config.auxiliary_revisions or {},
    )


def read_card_metadata(checkpoint_directory: Path) -> dict[str, Any]:
    """Return the licence, languages and data sets in the card of `checkpoint_directory`, as far as it has them."""
    path = checkpoint_directory / CARD_NAME
    if not path.is_file():
        return {}
    metadata = ModelCard(path.read_text(encoding="utf-8-sig"), ignore_metadata_errors=True).data.to_dict()
    return {key: metadata[key] for key in _AUTHOR_METADATA if key in metadata}


def _escape_table_cell(text: str) -> str:
    return escape_markdown(text).replace("|", r"\|")


def _format_dataset_name(dataset: dict[str, str]) -> str:
    """Return the name of `dataset` as Markdown, with a link if it has a "url"."""
    name = _escape_table_cell(dataset["name"])
    return f"[{name}]({quote(dataset['url'], safe=':/?=&#%')})" if dataset.get("url") else name
