"""`twm export`: write the clips or selections of one video, or of every item in a manifest."""

import argparse
import json
from pathlib import Path
from typing import Any

from ..exporting.presets import EXPORT_PRESETS
from .console import format_warnings, join_escaped_lines, print_diagnostic
from .inputs import check_video
from .models import add_model_options, load_memory
from .options import Subparsers, add_json_option, add_search_options, get_search_options

_MANIFEST_SUFFIXES = (".csv", ".tsv", ".txt", ".json", ".jsonl")


def register_command(subparsers: Subparsers) -> None:
    """Add `twm export` to `subparsers`."""
    parser = subparsers.add_parser("export", help="write moments as clips, or selections in a host's input format")
    parser.add_argument("input", type=Path, metavar="VIDEO|MANIFEST")
    parser.add_argument("query", nargs="?", metavar="QUERY", help="the query for a VIDEO")
    parser.add_argument("--out", type=Path, required=True, metavar="DIR", help="the output directory")
    parser.add_argument(
        "--host", choices=("clips", *EXPORT_PRESETS), default="clips", help="the output format (default: %(default)s)"
    )
    parser.add_argument(
        "--num-clips",
        type=int,
        default=3,
        metavar="N",
        help="maximum number of clips for each item (default: %(default)s)",
    )
    parser.add_argument(
        "--use-text", action="store_true", help="use an item's text as the query even if it is the host's target output"
    )
    parser.add_argument(
        "--overwrite", action="store_true", help="allow a DIR that contains other files, and replace an earlier export"
    )
    add_json_option(parser)
    add_search_options(parser)
    add_model_options(parser)
    parser.set_defaults(run_command=run_export)


def run_export(arguments: argparse.Namespace) -> None:
    """Export the items and print the counts. Skipped items are reported, and are an error if no other item remains."""
    options = get_search_options(arguments)
    items = _load_items(arguments.input, arguments.query)
    memory = load_memory(arguments)
    from ..exporting.exporter import export

    summary = export(
        memory,
        items,
        arguments.out,
        arguments.host,
        inputs=[arguments.input],
        use_text=True if arguments.use_text or arguments.query else None,  # With None, the format decides.
        num_clips=arguments.num_clips,
        overwrite=arguments.overwrite,
        **options,
    )
    if summary["skipped"] and not summary["items"]:
        raise ValueError(summary["skipped"][0]["cause"])
    for item in summary["skipped"]:
        print_diagnostic(f"skipped {item['id']}: {item['cause']}")
    print(json.dumps(summary) if arguments.json else _format_summary(summary, arguments.out))


def _load_items(input_path: Path, query: str | None) -> list[Any]:
    """Return the items of the manifest at `input_path`, or one item with `query` if `input_path` is a video."""
    if input_path.suffix.lower() not in _MANIFEST_SUFFIXES:
        check_video(input_path)
        return [{"video": input_path, "text": query}]
    if query:
        raise ValueError(f"QUERY must be omitted with a manifest, whose text column has the queries. Got {query!r}.")
    from ..data.manifest import load_manifest

    return load_manifest(input_path, needs_text=False)


def _format_summary(summary: dict[str, Any], output_directory: Path) -> str:
    """Return the counts, the skipped evidence and the warnings in the `summary` of an export as escaped text."""
    not_found_count = len([item for item in summary["items"] if not item["files"]])
    exported_count = len(summary["items"]) - not_found_count
    counts = [f"{exported_count} exported", f"{len(summary['skipped'])} skipped"]
    if not_found_count:
        counts.append(f"{not_found_count} not found")
    warning_lines = format_warnings(summary["skipped_evidence"], summary["warnings"])
    return join_escaped_lines([f"{output_directory / 'export.json'}: {', '.join(counts)}", *warning_lines])
