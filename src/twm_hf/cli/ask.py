"""`twm ask` and `twm caption`: select frames, and have a host model generate text from them."""

import argparse
import json
import warnings
from typing import Any

from .._utils.terminal import escape_for_terminal
from .console import print_diagnostic
from .inputs import check_video
from .models import add_host_options, add_model_options, load_pipeline
from .options import Subparsers, add_search_options, get_search_options
from .selection_output import add_selection_output_options, check_selection_output, format_selection


def register_command(subparsers: Subparsers) -> None:
    """Add `twm ask`, and `twm caption`, which is the same command without a question, to `subparsers`."""
    ask_parser = subparsers.add_parser("ask", help="answer a question about a video")
    _add_shared_arguments(ask_parser, with_evidence=True)
    ask_parser.add_argument("question", metavar="QUESTION")

    caption_parser = subparsers.add_parser("caption", help="describe a video")
    _add_shared_arguments(caption_parser, with_evidence=False)
    caption_parser.add_argument(
        "--refine", action="store_true", help="use a draft caption as the query of a second selection, and caption that"
    )


def run_generation(arguments: argparse.Namespace) -> None:
    """Print the host's answer, or its caption if there is no question, and the selection that it is based on."""
    options = get_search_options(arguments) | {"max_new_tokens": arguments.max_new_tokens}
    check_selection_output(arguments, query_count=1)
    check_video(arguments.video)

    has_question = arguments.question is not None
    result = _run_pipeline(arguments, options, has_question=has_question)
    selection = result.pop("selection")
    if selection.audio_spans and not result["heard"] and not selection.lines:
        advice = " --speech passes on what is said." if has_question else ""
        print_diagnostic(f"this host cannot hear, so it got no sound.{advice}")
    if arguments.out:
        selection.save(arguments.out, overwrite=arguments.overwrite)

    if arguments.json:
        print(json.dumps(result | selection.to_dict()))
        return
    generated_text = result["answer" if has_question else "caption"]
    print(escape_for_terminal(generated_text, multiline=True), end="\n\n")
    if result["truncated"]:
        print(f"truncated  (the answer is incomplete; --max-new-tokens is {arguments.max_new_tokens})")
    print(format_selection(selection))


def _add_shared_arguments(parser: argparse.ArgumentParser, *, with_evidence: bool) -> None:
    parser.add_argument("video", metavar="VIDEO")
    add_host_options(parser)
    parser.add_argument(
        "--max-new-tokens",
        type=int,
        default=64,
        metavar="N",
        help="maximum number of tokens to generate (default: %(default)s)",
    )
    add_selection_output_options(parser)
    add_search_options(parser, with_evidence=with_evidence)
    add_model_options(parser)
    parser.set_defaults(run_command=run_generation, question=None)


def _run_pipeline(arguments: argparse.Namespace, options: dict[str, Any], *, has_question: bool) -> Any:
    """Load the question-answering or the captioning pipeline, and return its result for the video."""
    from ..hosts.messages import UnheardAudioWarning

    task_options = {"question": arguments.question} if has_question else {"refine": arguments.refine}
    pipeline = load_pipeline(arguments, answers_questions=has_question)
    # `run_generation` reports dropped audio itself, in terms of the command line.
    with warnings.catch_warnings(action="ignore", category=UnheardAudioWarning):
        return pipeline(arguments.video, **options, **task_options)
