"""The output of the subcommands that produce a `Selection`: its directory and its text form."""

import argparse
from itertools import count, takewhile
from pathlib import Path

from .._utils.timecode import format_span, format_time
from ..selection import Selection, describe_reading
from ..storage.selection_directories import check_selection_directories, is_query_directory
from .console import format_warnings, join_escaped_lines
from .inputs import list_input_files
from .options import add_json_option


def add_selection_output_options(parser: argparse.ArgumentParser) -> None:
    """Add `--out`, `--overwrite` and `--json`."""
    parser.add_argument("--out", type=Path, metavar="DIR", help="save the frames, their times and a contact sheet here")
    parser.add_argument("--overwrite", action="store_true", help="replace an earlier selection in DIR")
    add_json_option(parser)


def check_selection_output(arguments: argparse.Namespace, query_count: int) -> None:
    """Check that the selections can be saved in `--out`, if it is set, before a model takes seconds to load.

    Args:
        arguments: Parsed arguments that include those of `add_selection_output_options`.
        query_count: The number of selections. Several are saved in the subdirectories 1, 2, and so on.

    Raises:
        FileExistsError: Saving would replace a file that it must not, or would leave a stale selection behind.
    """
    if not arguments.out:
        return
    check_selection_directories(arguments.out, query_count, list_input_files(arguments), overwrite=arguments.overwrite)
    _check_leftover_subdirectories(arguments.out, query_count)


def format_selection(selection: Selection) -> str:
    """Return `selection` as escaped text, with a label at the start of each line."""
    lines = []
    if interpretation := describe_reading(selection):
        lines.append(f"query   {interpretation}")
    for seconds, score in zip(selection.seconds, selection.scores, strict=True):
        lines.append(f"frame   {format_time(seconds, decimals=2):>10}  {score:6.3f}")
    if outcome := _format_outcome(selection):
        lines.append(outcome)
    lines += [f"read    {format_span(line.start, line.end)}  {line.text}" for line in selection.written]
    lines += [f"said    {format_span(line.start, line.end)}  {line.text}" for line in selection.lines]
    lines += [f"sound   {format_span(*span)}  (chosen by: {selection.audio_method})" for span in selection.audio_spans]
    lines += format_warnings(selection.skipped_evidence, selection.warnings)
    return join_escaped_lines(lines)


def _format_outcome(selection: Selection) -> str | None:
    """Return the line that gives the best moment, or says that there is none. None if no moment has a score."""
    if selection.found is False:
        return f"not found  (confidence {selection.confidence:.0%}; the frames only fill the budget)"
    if selection.found is None and selection.skipped_evidence and selection.query:
        return "inconclusive  (some evidence could not be searched)"
    if not selection.moments or not selection.moments[0].score:
        return None
    best_moment = selection.moments[0]
    confidence_text = "" if selection.confidence is None else f"confidence {selection.confidence:.0%}; "
    evidence_text = ", ".join(best_moment.evidence)
    return f"best    {format_span(best_moment.start, best_moment.end)}  ({confidence_text}by: {evidence_text})"


def _check_leftover_subdirectories(output_directory: Path, query_count: int) -> None:
    """Raise `FileExistsError` for a numbered selection that saving would neither replace nor remove.

    Saving removes only the subdirectories that `is_query_directory` recognizes. Others that are named 1, 2, and so on
    are an older release's results for several queries, or were saved separately by the user.
    """
    candidates = (output_directory / str(number) for number in count(1))
    subdirectories = list(takewhile(lambda directory: (directory / "selection.json").exists(), candidates))
    if len(subdirectories) <= 1:
        return
    replaced_count = query_count if query_count > 1 else 0
    for directory in subdirectories[replaced_count:]:
        if not is_query_directory(directory):
            raise FileExistsError(
                f"{directory} contains a selection that this run would not replace. Move it, or choose another --out."
            )
