"""`twm train`: run one training stage from a YAML config."""

import argparse
import json
import sys
from contextlib import redirect_stdout
from typing import TYPE_CHECKING, Any

from .config_arguments import add_config_arguments, check_config_prerequisites
from .console import join_escaped_lines
from .models import suspend_garbage_collection
from .options import Subparsers

if TYPE_CHECKING:
    from transformers import Trainer


def register_command(subparsers: Subparsers) -> None:
    """Add `twm train` to `subparsers`."""
    parser = subparsers.add_parser("train", help="train the scoring head, the projection, the audio engine or a host")
    add_config_arguments(parser, example_override="training.learning_rate=3e-4")
    parser.add_argument("--resume", action="store_true", help="resume from the last checkpoint in output_dir")
    parser.set_defaults(run_command=run_train)


def run_train(arguments: argparse.Namespace) -> None:
    """Train, and print the run's settings and results from the main process. Logs go to standard error."""
    check_config_prerequisites(arguments.config)
    with suspend_garbage_collection():
        from ..training.config import TrainingConfig
        from ..training.config_loader import load_config
        from ..training.run import train_stage

    config = load_config(TrainingConfig, arguments.config, arguments.overrides)
    with redirect_stdout(sys.stderr):
        trainer = train_stage(config, resume=arguments.resume)
    if not trainer.is_world_process_zero():
        return

    summary = _summarize_run(trainer, config.stage)
    if arguments.json:
        print(json.dumps(summary))
    else:
        lines = [f"{name}: {value}" for name, value in (summary["settings"] | summary["results"]).items()]
        print(join_escaped_lines([*lines, f"Saved in {config.output_dir}"]))


def _summarize_run(trainer: Trainer, stage: str) -> Any:
    """Return a dictionary with the "stage", "settings" and "results" of the run that `trainer` has finished."""
    if stage != "host":
        return trainer.model.config.training_runs[-1]
    # Only a TWM model's config records its runs.
    losses = {
        "Training loss": trainer.state.log_history[-1]["train_loss"],
        "Validation loss": trainer.state.best_metric,
    }
    return {"stage": stage, "settings": {}, "results": losses}
