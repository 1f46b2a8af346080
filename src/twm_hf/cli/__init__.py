"""The `twm` command, with one module for each subcommand.

Torch and Transformers take seconds to import. Each subcommand therefore validates its arguments first, and imports
the modules that need them inside its functions.
"""

import argparse
import atexit
import io
import os
import sys
from collections.abc import Sequence
from contextlib import suppress

from . import ask, demo, evaluate, export, find, index, mcp, push, search, select, serve, train
from .console import EscapingArgumentParser, escape_diagnostics, print_diagnostic, print_traceback
from .inputs import resolve_path_arguments
from .options import Subparsers

# In the order in which `twm --help` lists them.
_COMMAND_MODULES = (select, find, index, search, ask, export, train, evaluate, push, demo, serve, mcp)

_EXIT_SUCCESS = 0
_EXIT_FAILURE = 1
# As in a shell: 128 plus the number of SIGINT or SIGPIPE.
_EXIT_INTERRUPTED = 130
_EXIT_BROKEN_PIPE = 141


def main(argv: Sequence[str] | None = None) -> int:
    """Run a subcommand. An error that the user can correct is printed as one line on standard error.

    Args:
        argv: The arguments after the program's name. The default is `sys.argv[1:]`.

    Returns:
        The exit status: 0 on success, 1 after such an error, 130 after Ctrl-C, and 141 if standard output was closed.

    Raises:
        SystemExit: With status 2 for a usage error, and with status 0 after `--help`.
    """
    arguments = _create_parser().parse_args(argv)
    _configure_output()
    try:
        resolve_path_arguments(arguments)
        with escape_diagnostics():
            arguments.run_command(arguments)
    except BrokenPipeError:  # The reader of standard output, such as `head`, has exited.
        return _EXIT_BROKEN_PIPE
    except (ValueError, OSError, ModuleNotFoundError) as error:
        print_diagnostic(" ".join(str(error).splitlines()))
        return _EXIT_FAILURE
    except KeyboardInterrupt:
        return _EXIT_INTERRUPTED
    return _EXIT_SUCCESS


def run() -> None:
    """Run `main`, and then terminate the process after its exit handlers, without finalizing the interpreter.

    Finalizing torch's modules would take a second, and Triton would report the objects that
    `suspend_garbage_collection` froze as leaks.
    """
    exit_status: str | int | None = _EXIT_FAILURE
    sys.excepthook = print_traceback

    # Handlers run in reverse order, so this runs after those of the libraries that `main` imports.
    @atexit.register
    def exit_without_finalizing() -> None:
        with suppress(BrokenPipeError):
            sys.stdout.flush()
        if isinstance(exit_status, int):
            os._exit(exit_status)

    try:
        exit_status = main()
    except SystemExit as exit_request:
        exit_status = exit_request.code
    sys.exit(exit_status)


def _create_parser() -> argparse.ArgumentParser:
    """Return the parser of all subcommands. Each sets `run_command` to a function of the parsed arguments."""
    parser: argparse.ArgumentParser = EscapingArgumentParser(
        prog="twm", description="Find the frames and audio of a video that are relevant to a query."
    )
    subparsers: Subparsers = parser.add_subparsers(required=True, metavar="COMMAND")
    for module in _COMMAND_MODULES:
        module.register_command(subparsers)
    return parser


def _configure_output() -> None:
    """Make standard output accept every character, and silence the libraries' warnings and redirected progress bars."""
    if isinstance(sys.stdout, io.TextIOWrapper):  # Its encoding may lack a character of a subtitle or a file name.
        sys.stdout.reconfigure(errors="backslashreplace")
    os.environ.setdefault("TRANSFORMERS_VERBOSITY", "error")
    if not sys.stderr.isatty():
        os.environ.setdefault("HF_HUB_DISABLE_PROGRESS_BARS", "1")
