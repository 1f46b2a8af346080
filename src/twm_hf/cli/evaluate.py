"""`twm evaluate`: run an experiment from a YAML config."""

import argparse
import json
import sys
from contextlib import redirect_stdout

from .._utils.terminal import escape_for_terminal
from .config_arguments import add_config_arguments, check_config_prerequisites
from .models import add_model_options, consume_launcher_environment, get_memory_options, suspend_garbage_collection
from .options import Subparsers


def register_command(subparsers: Subparsers) -> None:
    """Add `twm evaluate` to `subparsers`."""
    parser = subparsers.add_parser("evaluate", help="score moment retrieval, or compare a host without and with TWM")
    add_config_arguments(parser, example_override="select.num_frames=4")
    add_model_options(parser, with_model_name=False)
    parser.set_defaults(run_command=run_evaluate)


def run_evaluate(arguments: argparse.Namespace) -> None:
    """Run the experiment, and print its results from the main process. Logs go to standard error."""
    check_config_prerequisites(arguments.config)
    with suspend_garbage_collection():
        from ..evaluation.experiment import Experiment
        from ..evaluation.report import format_report
        from ..evaluation.run import evaluate_experiment
        from ..training.config_loader import load_config

    experiment = load_config(Experiment, arguments.config, arguments.overrides)
    rank, _ = consume_launcher_environment(arguments)
    with redirect_stdout(sys.stderr):
        results = evaluate_experiment(experiment, is_main=rank == 0, **get_memory_options(arguments))
    if not results:
        return

    if arguments.json:
        print(json.dumps(results))
    else:
        print(escape_for_terminal(format_report(results).rstrip(), multiline=True))
