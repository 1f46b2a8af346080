"""Declares the options that several subcommands share, and reads the search options and queries back."""

import argparse
from collections.abc import Callable
from dataclasses import fields
from pathlib import Path
from typing import Any

from PIL import Image

from .._utils.timecode import parse_time
from ..query.parser import check_query
from ..search.option_parsing import parse_audio_track, parse_evidence
from ..search.options import KEEP_CHOICES, PAPER_PRESETS, STRATEGY_NAMES, SearchOptions

type Subparsers = argparse._SubParsersAction[argparse.ArgumentParser]
# A parser, or one of its argument groups.
type ArgumentContainer = argparse._ActionsContainer


def add_json_option(parser: argparse.ArgumentParser) -> None:
    """Add `--json`."""
    parser.add_argument("--json", action="store_true", help="print the result as one JSON document")


def add_allowed_directory_option(parser: argparse.ArgumentParser) -> None:
    """Add `--allow-folder`, whose values are parsed into the list `allowed_directories`."""
    parser.add_argument(
        "--allow-folder",
        dest="allowed_directories",
        type=Path,
        action="append",
        default=[],
        metavar="DIR",
        help="a directory from which clients may read videos; can be repeated",
    )


def add_search_options(parser: argparse.ArgumentParser, *, with_evidence: bool = True) -> None:
    """Add the options of `WorkingMemory.select`, which `get_search_options` reads.

    An option that is not on the command line parses to None, so that the default of the search applies.

    Args:
        parser: The subcommand's parser.
        with_evidence: Whether to include `--evidence`, `--speech` and `--subtitles`.
    """
    group = parser.add_argument_group("search")
    add_num_frames_option(group, "number of frames to select")
    group.add_argument(
        "--strategy", choices=STRATEGY_NAMES, help=f"search strategy (default: {SearchOptions.strategy})"
    )
    group.add_argument("--diversity", type=float, help="from 0 (relevance only) to 1 (distinctiveness only)")
    group.add_argument(
        "--preset", choices=PAPER_PRESETS, help=f"parameters of --strategy paper (default: {SearchOptions.preset})"
    )
    group.add_argument(
        "--audio-segments",
        dest="num_audio_segments",
        type=int,
        metavar="N",
        help=f"number of audio segments to select (default: {_describe_model_default('num_audio_segments')})",
    )
    group.add_argument(
        "--keep", choices=KEEP_CHOICES, help=f"select frames, audio segments or both (default: {SearchOptions.keep})"
    )
    add_find_options(group, with_evidence=with_evidence)


def add_find_options(group: ArgumentContainer, *, with_evidence: bool = True) -> None:
    """Add the options of `WorkingMemory.find` to `group`. They are a subset of those of `add_search_options`."""
    add_effort_option(group)
    group.add_argument(
        "--start", type=_parse_time, metavar="TIME", help="start of the range to search: seconds, M:SS or H:MM:SS"
    )
    group.add_argument("--end", type=_parse_time, metavar="TIME", help="end of the range to search")
    group.add_argument(
        "--audio-track", type=parse_audio_track, metavar="TRACK", help="the audio track's index from 0, or its language"
    )
    if with_evidence:
        add_evidence_option(group)
        group.add_argument("--speech", action="store_true", help="also search the speech, from subtitles or Whisper")
        group.add_argument("--subtitles", metavar="FILE", help="like --speech, with the subtitles in FILE")


def add_num_frames_option(group: ArgumentContainer, description: str) -> None:
    """Add `-k`, with `description` as its help text."""
    group.add_argument(
        "-k",
        "--num-frames",
        type=int,
        metavar="N",
        help=f"{description} (default: {_describe_model_default('num_frames')})",
    )


def add_effort_option(group: ArgumentContainer, default_suffix: str = "") -> None:
    """Add `--effort`. Its help text appends `default_suffix` to the default."""
    default_description = _describe_model_default("effort") + default_suffix
    group.add_argument(
        "--effort",
        type=float,
        help=f"2 encodes about twice as many frames, 0.5 half as many (default: {default_description})",
    )


def add_evidence_option(
    group: ArgumentContainer, auto_description: str = "chosen from the query and the video"
) -> None:
    """Add `--evidence`. Its help text explains the value "auto" with `auto_description`."""
    group.add_argument(
        "--evidence",
        type=parse_evidence,
        metavar="KINDS",
        help=f"comma-separated kinds of evidence: picture, text, speech, sound (default: auto, {auto_description})",
    )


def get_search_options(arguments: argparse.Namespace) -> dict[str, Any]:
    """Validate the search options and the query texts in `arguments`.

    Args:
        arguments: The parsed arguments of any subcommand.

    Returns:
        The options that the command line sets, as keyword arguments of `WorkingMemory.select`.

    Raises:
        ValueError: An option or a query is invalid.
    """
    values = {name: value for name, value in vars(arguments).items() if value is not None}
    # `speech` is left out here because two arguments determine it.
    option_names = [field.name for field in fields(SearchOptions) if field.name != "speech"]
    options = {name: values[name] for name in option_names if name in values}
    SearchOptions(**options)  # Raises for an invalid value.

    single_query = values.get("query") or values.get("question", "")
    for text in (*values.get("queries", ()), single_query):
        check_query(text)

    if speech := values.get("subtitles") or values.get("speech"):
        options["speech"] = speech
    return options


def add_query_arguments(parser: argparse.ArgumentParser, help_text: str = "one or more text queries") -> None:
    """Add QUERY, with `help_text`, and `--image`. `get_queries` reads them."""
    parser.add_argument("queries", nargs="*", metavar="QUERY", help=help_text)
    parser.add_argument(
        "--image", type=Path, action="append", default=[], metavar="FILE", help="an image to use as a query"
    )
    parser.set_defaults(exit_with_usage_error=parser.error)


def get_queries(arguments: argparse.Namespace, *, required: bool) -> list[str | Path]:
    """Return the query texts, followed by the paths of the query images.

    Args:
        arguments: Parsed arguments that include those of `add_query_arguments`.
        required: Whether a command line without any query is a usage error, which exits with status 2.

    Raises:
        OSError: An image cannot be opened. This is checked here, before a model takes seconds to load.
    """
    for path in arguments.image:
        Image.open(path).close()
    queries = [*arguments.queries, *arguments.image]
    if required and not queries:
        arguments.exit_with_usage_error("a QUERY or --image is required")
    return queries


def create_integer_parser(minimum: int) -> Callable[[str], int]:
    """Return an argparse `type` function that accepts the integers from `minimum` upwards."""

    def parse_integer(text: str) -> int:
        try:
            value = int(text)
        except ValueError as error:
            raise argparse.ArgumentTypeError(f"must be an integer, got {text!r}") from error
        if value < minimum:
            raise argparse.ArgumentTypeError(f"must be at least {minimum}, got {value}")
        return value

    return parse_integer


def _describe_model_default(name: str) -> str:
    """Return the help text for the default of an option that a checkpoint's `config.selection` sets."""
    return f"the model's, usually {getattr(SearchOptions, name):g}"


def _parse_time(text: str) -> float | None:
    """Return the time in `text` in seconds. A blank value, as from an unset shell variable, gives None."""
    if not text.strip():
        return None
    try:
        return parse_time(text)
    except ValueError as error:
        raise argparse.ArgumentTypeError(str(error)) from error
