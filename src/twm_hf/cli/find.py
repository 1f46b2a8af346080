"""`twm find`: list the moments of one video that match a query."""

import argparse

from .._utils.timecode import format_span
from ..selection import serialize_moments
from ..types import Moments
from .clip_output import add_clip_output_options, check_clip_output, export_clips
from .console import format_warnings, print_json_results, print_result_lines
from .inputs import check_video
from .models import add_model_options, load_memory
from .options import Subparsers, add_find_options, add_query_arguments, get_queries, get_search_options


def register_command(subparsers: Subparsers) -> None:
    """Add `twm find` to `subparsers`."""
    parser = subparsers.add_parser("find", help="list every moment that matches a query")
    parser.add_argument("video", metavar="VIDEO")
    add_find_options(parser.add_argument_group("search"))
    add_query_arguments(parser)
    add_clip_output_options(parser)
    add_model_options(parser)
    parser.set_defaults(run_command=run_find)


def run_find(arguments: argparse.Namespace) -> None:
    """Print the moments that match each query, and save them as clips if `--out` is set. No match is not an error."""
    options = get_search_options(arguments)
    queries = get_queries(arguments, required=True)
    if arguments.out and "://" in arguments.video:
        raise ValueError("--out cuts clips from files, not from URLs. Download VIDEO, or omit --out.")
    check_clip_output(arguments)
    check_video(arguments.video)

    memory = load_memory(arguments)
    moments_per_query = memory.find(arguments.video, queries, **options)
    results = list(zip(map(str, queries), moments_per_query, strict=True))
    if arguments.json:
        print_json_results([serialize_moments(query, moments) for query, moments in results])
    else:
        print_result_lines(queries, [_format_moments(moments) for moments in moments_per_query])

    if arguments.out:
        items = [{"video": arguments.video, "text": query, "moments": moments} for query, moments in results if moments]
        export_clips(memory, items, moments_per_query, arguments, num_clips=None, audio_track=arguments.audio_track)


def _format_moments(moments: Moments) -> list[str]:
    """Return a line for each moment, followed by lines for the skipped evidence and the warnings."""
    lines = [
        f"{moment.score:4.0%}  {format_span(moment.start, moment.end)}  {', '.join(moment.evidence)}"
        for moment in moments
    ]
    warning_lines = format_warnings(moments.skipped_evidence, moments.warnings)
    if warning_lines and not lines:
        lines.append("inconclusive" if moments.found is None else "not found")
    return lines + warning_lines
