"""The `--out` option of `twm find` and `twm search`, which saves the moments that they found as clips."""

import argparse
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from ..storage.output_directory import OutputDirectory
from ..types import Moments
from .console import print_diagnostic
from .inputs import list_input_files
from .options import add_json_option

if TYPE_CHECKING:
    from ..search.video_index import Matches
    from ..search.working_memory import WorkingMemory


def add_clip_output_options(parser: argparse.ArgumentParser) -> None:
    """Add `--out`, `--overwrite` and `--json`."""
    parser.add_argument("--out", type=Path, metavar="DIR", help="save the moments as clips here")
    parser.add_argument(
        "--overwrite", action="store_true", help="allow a DIR that contains other files, and replace earlier clips"
    )
    add_json_option(parser)


def check_clip_output(arguments: argparse.Namespace) -> None:
    """Raise before the search if `--out` is a file, or contains a record file that twm did not write."""
    if arguments.out:
        OutputDirectory(arguments.out)  # The constructor validates the directory.


def export_clips(
    memory: WorkingMemory,
    items: list[Any],
    search_results: Sequence[Moments | Matches],
    arguments: argparse.Namespace,
    *,
    other_inputs: Sequence[Path] = (),
    **export_options: Any,
) -> None:
    """Save the moments in `items` as clips in `--out`.

    Args:
        memory: The memory that ran the searches.
        items: Items of `export`, each with its moments. With none, export.json records an empty result.
        search_results: The result of each query. The caller has already printed their warnings.
        arguments: Parsed arguments that include those of `add_clip_output_options`.
        other_inputs: Files that must not be replaced, in addition to those of `list_input_files`.
        **export_options: Further keyword arguments of `export`.

    Raises:
        ValueError: An item could not be exported.
    """
    from ..exporting.exporter import export

    input_files = [file for file in list_input_files(arguments) if file]
    summary = export(
        memory,
        items,
        arguments.out,
        overwrite=arguments.overwrite,
        inputs=[*input_files, *other_inputs],
        search_results=search_results,
        **export_options,
    )
    printed_warnings = {message for result in search_results for message in result.warnings}
    for message in summary["warnings"]:
        if message not in printed_warnings:
            print_diagnostic(message)
    if summary["skipped"]:
        raise ValueError(summary["skipped"][0]["cause"])
