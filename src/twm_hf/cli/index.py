"""`twm index`: create or update the index of a directory of videos."""

import argparse
import json
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING

from .console import format_warnings, join_escaped_lines, print_diagnostic
from .index_files import DEFAULT_INDEX_NAME, open_index, resolve_index_path
from .models import add_model_options, consume_launcher_environment
from .options import Subparsers, add_effort_option, add_evidence_option, add_json_option, get_search_options

if TYPE_CHECKING:
    from ..search.index_maintenance import IndexReport


def register_command(subparsers: Subparsers) -> None:
    """Add `twm index` to `subparsers`."""
    parser = subparsers.add_parser("index", help="create or update the index of a directory of videos")
    parser.add_argument("directory", type=Path, metavar="FOLDER")
    parser.add_argument(
        "--out", type=Path, metavar="INDEX", help=f"the index file (default: FOLDER/{DEFAULT_INDEX_NAME})"
    )
    parser.add_argument("--prune", action="store_true", help="remove every missing video from the index, however many")
    add_effort_option(parser, ", or the effort that the video was indexed with")
    add_evidence_option(parser, "chosen for each video")
    add_json_option(parser)
    add_model_options(parser)
    parser.set_defaults(run_command=run_index)


def run_index(arguments: argparse.Namespace) -> None:
    """Index the videos and print the counts. Under `accelerate launch` or `torchrun`, each process indexes a shard."""
    _check_video_directory(arguments)
    options = get_search_options(arguments)
    shard = consume_launcher_environment(arguments)
    index = open_index(resolve_index_path(arguments.out or arguments.directory), arguments)
    report = index.add(arguments.directory, prune=arguments.prune, shard=shard, **options)

    for file, cause in report.skipped.items():
        print_diagnostic(f"skipped {file!r}: {cause}")
    if report.missing:
        print_diagnostic(f"{report.missing} videos are missing, and remain in the index. --prune removes them.")
    if arguments.json:
        print(json.dumps({"index": str(index.path), **asdict(report)}))
    else:
        print(_format_report(index.path, report))


def _check_video_directory(arguments: argparse.Namespace) -> None:
    """Raise `NotADirectoryError` unless FOLDER is a directory, or was deleted and is being pruned from an index."""
    directory = arguments.directory
    if directory.is_dir():
        return
    prunes_existing_index = arguments.prune and arguments.out and resolve_index_path(arguments.out).is_file()
    if directory.exists() or not prunes_existing_index:
        raise NotADirectoryError(f"{directory} is not a directory.")


def _format_report(index_path: Path, report: IndexReport) -> str:
    """Return the counts, the skipped evidence and the warnings in `report` as escaped text."""
    counts = [
        f"{report.added} added",
        f"{report.unchanged} unchanged",
        f"{report.removed} removed",
        f"{len(report.skipped)} skipped",
    ]
    if report.missing:
        counts.append(f"{report.missing} unreachable")
    skipped_names = sorted({name for names in report.skipped_evidence.values() for name in names})
    warning_lines = format_warnings(skipped_names, report.warnings)
    return join_escaped_lines([f"{index_path}: {', '.join(counts)}", *warning_lines])
