"""`twm select`: select the frames and audio segments of a file or a stream."""

import argparse
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from ..selection import Selection, save_selections
from .console import print_json_results, print_text_results
from .inputs import check_video
from .models import add_model_options, load_memory
from .options import Subparsers, add_query_arguments, add_search_options, get_queries, get_search_options
from .selection_output import add_selection_output_options, check_selection_output, format_selection

# The search options that apply to a stream besides `num_frames`: the keyword arguments of `StreamingMemory`, and those
# of its `watch` method. Reading the signatures would import torch before the options are validated.
STREAMING_MEMORY_OPTIONS = ("diversity", "effort", "num_audio_segments", "evidence")
WATCH_OPTIONS = ("end", "audio_track")

_STANDARD_INPUT = "-"


def register_command(subparsers: Subparsers) -> None:
    """Add `twm select` to `subparsers`."""
    parser = subparsers.add_parser("select", help="select the frames that are relevant to a query")
    parser.add_argument("video", metavar="VIDEO", help="a file, or - for a stream on standard input")
    add_query_arguments(parser, "one or more text queries; omit them for an overview")
    add_selection_output_options(parser)
    group = parser.add_argument_group("streams", "Ctrl-C or --end stops a stream, and prints the selection.")
    group.add_argument("--live", action="store_true", help="VIDEO is a growing file, a camera or a stream URL")
    group.add_argument("--input-format", metavar="NAME", help="FFmpeg's name of the input format, such as avfoundation")
    group.add_argument(
        "--patience",
        dest="read_timeout",
        type=float,
        default=10,
        metavar="SECONDS",
        help="timeout for new data (default: %(default)s)",
    )
    add_search_options(parser)
    add_model_options(parser)
    parser.set_defaults(run_command=run_select)


def run_select(arguments: argparse.Namespace) -> None:
    """Print a selection for each query, and save it if `--out` is set.

    If a stream fails after some frames, their selection is still printed and saved, and then the error is raised.
    """
    options = get_search_options(arguments)
    # The query None requests an overview.
    queries: Sequence[str | Path | None] = get_queries(arguments, required=False) or [None]
    check_selection_output(arguments, len(queries))

    stream_error = None
    if arguments.video == _STANDARD_INPUT or arguments.live or arguments.input_format:
        selections, stream_error = _select_from_stream(arguments, options)
    else:
        check_video(arguments.video)
        selections = load_memory(arguments).select(arguments.video, list[object](queries), **options)

    if arguments.out:
        save_selections(selections, arguments.out, overwrite=arguments.overwrite)
    if arguments.json:
        print_json_results([selection.to_dict() for selection in selections])
    else:
        print_text_results(queries, [format_selection(selection) for selection in selections])
    if stream_error:
        raise stream_error


def _select_from_stream(
    arguments: argparse.Namespace, search_options: dict[str, Any]
) -> tuple[list[Selection], Exception | None]:
    """Read the stream until it ends, fails or is interrupted. Return each query's selection, and the error if any."""
    options = _convert_speech_to_evidence(search_options)
    _check_stream_arguments(arguments, options)
    memory = load_memory(arguments)
    from tqdm import tqdm

    from ..media import MediaError
    from ..search.streaming import StreamingMemory

    memory_options = {name: options[name] for name in STREAMING_MEMORY_OPTIONS if name in options}
    watch_options = {name: options[name] for name in WATCH_OPTIONS if name in options}
    stream = StreamingMemory(memory, arguments.queries, options.get("num_frames"), **memory_options)
    source = arguments.video
    if source == _STANDARD_INPUT:
        # Unbuffered, because Python cannot shut down while another thread is blocked in a buffered read.
        source = sys.stdin.buffer.raw  # type: ignore[union-attr]

    stream_error = None
    try:
        with tqdm(desc="Watching", unit=" video seconds", leave=False, disable=None) as progress_bar:
            stream.watch(
                source,
                input_format=arguments.input_format,
                patience=arguments.read_timeout,
                progress=lambda seconds: progress_bar.update(round(seconds) - progress_bar.n),
                **watch_options,
            )
    except KeyboardInterrupt:
        pass  # Ctrl-C is the normal way to stop a stream.
    except MediaError as error:
        stream_error = error

    selections = [stream.selection(query) for query in arguments.queries or [None]]
    if not all(selections):
        raise stream_error or ValueError(f"No frame was received from {arguments.video!r}.")
    return selections, stream_error


def _convert_speech_to_evidence(options: dict[str, Any]) -> dict[str, Any]:
    """Return `options` with `speech=True`, which `StreamingMemory` does not accept, expressed through `evidence`."""
    if options.get("speech") is not True:
        return options
    converted_options = {name: value for name, value in options.items() if name != "speech"}
    converted_options["evidence"] = [*options.get("evidence", ["auto"]), "speech"]
    return converted_options


def _check_stream_arguments(arguments: argparse.Namespace, options: dict[str, Any]) -> None:
    """Raise `ValueError` for an option that streams do not support, or if the stream would be read from a terminal."""
    unsupported_names = options.keys() - {"num_frames", *STREAMING_MEMORY_OPTIONS, *WATCH_OPTIONS}
    if unsupported_names:
        name = min(unsupported_names)
        # At this point, `speech` can only be the file of --subtitles.
        flag = "--subtitles" if name == "speech" else f"--{name}"
        raise ValueError(f"{flag} does not apply to a stream.")
    if arguments.video == _STANDARD_INPUT and sys.stdin.isatty():
        raise ValueError("Standard input is a terminal. Pipe a video into it.")
    if arguments.image:
        raise ValueError("--image does not apply to a stream.")
