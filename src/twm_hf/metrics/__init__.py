"""Metrics as plain functions. The scripts in modules/ wrap them for `evaluate.load`."""

from pathlib import Path

from .._utils.optional_dependencies import require_extra


def metric_path(name: str) -> str:
    """Return the path of a metric's script, for `evaluate.load`.

    Args:
        name: "cider", "rouge_l", "spice", "recall_at_k", "accuracy_by_type" or "moment_retrieval".

    Raises:
        ValueError: `name` is unknown.
    """
    require_extra("evaluate")
    paths = {path.stem: path for path in sorted(Path(__file__).with_name("modules").glob("[a-z]*.py"))}
    if name not in paths:
        raise ValueError(f"Unknown metric {name!r}. Choose from: {', '.join(paths)}.")
    return str(paths[name])
