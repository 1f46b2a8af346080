"""The arguments of `twm train` and `twm evaluate`, which both read a YAML config."""

import argparse
from pathlib import Path

from .._utils.optional_dependencies import require_extra
from .options import add_json_option


def add_config_arguments(parser: argparse.ArgumentParser, example_override: str) -> None:
    """Add CONFIG.yaml, its overrides, and `--json`. The help text shows `example_override`."""
    parser.add_argument("config", type=Path, metavar="CONFIG.yaml")
    parser.add_argument(
        "overrides", nargs="*", metavar="KEY=VALUE", help=f"overrides of config values, such as {example_override}"
    )
    add_json_option(parser)


def check_config_prerequisites(config_path: Path) -> None:
    """Raise before the slow imports if the `train` extra is not installed, or `config_path` names no config."""
    require_extra("train")
    from ..training.config_loader import resolve_config_path

    resolve_config_path(config_path)
