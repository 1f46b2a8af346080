"""`twm demo`: serve the web demo, or deploy it as a Hugging Face Space."""

import argparse
from pathlib import Path

from .models import add_host_options, add_model_options, load_pipeline, suspend_garbage_collection
from .options import Subparsers


def register_command(subparsers: Subparsers) -> None:
    """Add `twm demo` to `subparsers`."""
    parser = subparsers.add_parser("demo", help="serve a web demo, or deploy it as a Hugging Face Space")
    parser.add_argument(
        "--listen",
        default="127.0.0.1",
        metavar="ADDRESS",
        help="address to bind; 0.0.0.0 accepts connections from other machines (default: %(default)s)",
    )
    parser.add_argument("--port", type=int, help="port to bind (default: the first free port from 7860)")
    parser.add_argument(
        "--max-upload", type=int, default=2000, metavar="MB", help="maximum size of an upload (default: %(default)s)"
    )
    add_host_options(parser)
    group = parser.add_argument_group("Space", "These options start no server. A Space runs the default models.")
    group.add_argument("--save-space", type=Path, metavar="DIR", help="write the Space's files here")
    group.add_argument("--push-space", metavar="OWNER/NAME", help="upload the Space's files to this repository")
    group.add_argument("--public", action="store_true", help="make a new Space public")
    add_model_options(parser)
    parser.set_defaults(run_command=run_demo)


def run_demo(arguments: argparse.Namespace) -> None:
    """Save or push the Space if `arguments` request it, and otherwise serve the demo until Ctrl-C."""
    with suspend_garbage_collection():
        from ..demo import launch
        from ..demo.deploy import push_space, save_space

    if arguments.save_space:
        save_space(arguments.save_space)
    if arguments.push_space:
        print(push_space(arguments.push_space, private=not arguments.public))
    if not (arguments.save_space or arguments.push_space):
        launch(
            load_pipeline(arguments, answers_questions=True),
            max_upload_megabytes=arguments.max_upload,
            server_name=arguments.listen,
            server_port=arguments.port,
        )
