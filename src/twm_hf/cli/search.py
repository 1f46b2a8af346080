"""`twm search`: list the videos in an index that match a query."""

import argparse
import logging
from pathlib import Path
from typing import TYPE_CHECKING, Any

from .._utils.timecode import format_time
from .clip_output import add_clip_output_options, check_clip_output, export_clips
from .console import mute_logger, print_diagnostic, print_json_results, print_result_lines
from .index_files import open_index, resolve_index_path
from .models import add_model_options
from .options import Subparsers, add_evidence_option, add_query_arguments, get_queries, get_search_options

if TYPE_CHECKING:
    from ..search.video_index import Match, Matches


def register_command(subparsers: Subparsers) -> None:
    """Add `twm search` to `subparsers`."""
    parser = subparsers.add_parser("search", help="find videos, and the moments in them, in an index")
    parser.add_argument("index", type=Path, metavar="INDEX", help="the index file, or the directory that contains it")
    parser.add_argument(
        "-k",
        "--num-videos",
        type=int,
        default=5,
        metavar="N",
        help="maximum number of videos to list (default: %(default)s)",
    )
    parser.add_argument("--all", action="store_true", help="also list videos in which the query is not found")
    add_evidence_option(parser, "every kind in the index")
    add_query_arguments(parser)
    add_clip_output_options(parser)
    add_model_options(parser)
    parser.set_defaults(run_command=run_search)


def run_search(arguments: argparse.Namespace) -> None:
    """Print the best videos for each query, and save the best moment of each as a clip if `--out` is set."""
    options = get_search_options(arguments)
    queries = get_queries(arguments, required=True)
    index_path = resolve_index_path(arguments.index)
    if not index_path.is_file():
        raise FileNotFoundError(f"There is no index at {arguments.index}. Create one with `twm index`.")
    check_clip_output(arguments)

    index = open_index(index_path, arguments)
    index_logger = logging.getLogger(type(index).__module__)
    with mute_logger(index_logger):  # The results contain the same warnings, which are printed below.
        matches_per_query = [
            index.search(query, arguments.num_videos, found_only=not arguments.all, **options) for query in queries
        ]
    results = list(zip(map(str, queries), matches_per_query, strict=True))
    if arguments.json:
        print_json_results([_serialize_matches(query, matches) for query, matches in results])
    else:
        print_result_lines(queries, [list(map(_format_match, matches)) for matches in matches_per_query])
    unique_warnings = dict.fromkeys(message for matches in matches_per_query for message in matches.warnings)
    for message in unique_warnings:
        print_diagnostic(message)

    if arguments.out:
        items = [vars(match) | {"text": query} for query, matches in results for match in matches]
        export_clips(index.memory, items, matches_per_query, arguments, other_inputs=[index_path], num_clips=1)


def _serialize_matches(query: str, matches: Matches) -> dict[str, Any]:
    """Return the JSON document for `query`: its matches, and the attributes of `matches`, such as its warnings."""
    serialized_matches = [
        vars(match) | {"moment_evidence": [moment.evidence for moment in match.moments]} for match in matches
    ]
    return {"query": query, "matches": serialized_matches, **vars(matches)}


def _format_match(match: Match) -> str:
    """Return a line with the score, the best moment and the video of `match`."""
    start, end, _ = match.moments[0]
    suffix = "" if match.reachable else "  (unreachable)"
    return f"{match.score:6.3f}  {format_time(start):>7} to {format_time(end):<7}  {match.video}{suffix}"
