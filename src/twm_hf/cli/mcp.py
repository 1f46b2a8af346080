"""`twm mcp`: serve video search tools to an agent over the Model Context Protocol."""

import argparse
import math
from functools import partial

from .._utils.optional_dependencies import require_extra
from .console import print_diagnostic
from .models import add_model_options, load_memory
from .options import Subparsers, add_allowed_directory_option, create_integer_parser


def register_command(subparsers: Subparsers) -> None:
    """Add `twm mcp` to `subparsers`."""
    parser = subparsers.add_parser("mcp", help="serve video search tools to an agent, over standard input and output")
    parser.add_argument(
        "--call-timeout",
        type=create_integer_parser(minimum=0),
        default=45,
        metavar="SECONDS",
        help="after this, a call reports that its work continues in the background (default: %(default)s; 0: never)",
    )
    add_allowed_directory_option(parser)
    add_model_options(parser)
    parser.set_defaults(run_command=run_mcp)


def run_mcp(arguments: argparse.Namespace) -> None:
    """Serve the tools until the client closes standard input."""
    require_extra("mcp")
    from ..server.access import Access
    from ..server.tools import Tools

    if not arguments.allowed_directories:
        print_diagnostic("no video can be read without --allow-folder.")
    timeout_seconds = arguments.call_timeout or math.inf
    tools = Tools(partial(load_memory, arguments), Access(arguments.allowed_directories), timeout_seconds)
    tools.server().run()
