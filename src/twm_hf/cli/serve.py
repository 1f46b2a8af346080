"""`twm serve`: run an HTTP proxy that replaces the videos in chat requests with selected frames."""

import argparse
import logging
import os
import socket
from typing import TYPE_CHECKING

from .._utils.optional_dependencies import require_extra
from .._utils.signals import exit_on_signals
from .models import add_model_options, load_memory, suspend_garbage_collection
from .options import (
    Subparsers,
    add_allowed_directory_option,
    add_effort_option,
    add_evidence_option,
    add_num_frames_option,
    create_integer_parser,
    get_search_options,
)

if TYPE_CHECKING:
    from starlette.applications import Starlette

# The environment variable with the key that clients must send.
_CLIENT_KEY_VARIABLE = "TWM_API_KEY"
_SHUTDOWN_TIMEOUT_SECONDS = 5


def register_command(subparsers: Subparsers) -> None:
    """Add `twm serve` to `subparsers`."""
    parser = subparsers.add_parser("serve", help="proxy an OpenAI-compatible server, and replace videos with frames")
    parser.add_argument(
        "--upstream", metavar="URL", help="the server to forward to; its key is read from $TWM_UPSTREAM_KEY"
    )
    parser.add_argument(
        "--listen",
        default="127.0.0.1",
        metavar="ADDRESS",
        help=f"address to bind; any but a loopback address requires ${_CLIENT_KEY_VARIABLE} (default: %(default)s)",
    )
    parser.add_argument(
        "--port", type=int, default=8642, metavar="N", help="port to bind (default: %(default)s; 0: any free port)"
    )
    parser.add_argument(
        "--allow-host",
        dest="allowed_hosts",
        action="append",
        default=[],
        metavar="NAME[:PORT]",
        help="a host from which videos may be downloaded; can be repeated",
    )
    add_allowed_directory_option(parser)
    _add_limit_options(parser)
    _add_forwarding_options(parser)
    add_model_options(parser)
    parser.set_defaults(run_command=run_serve)


def run_serve(arguments: argparse.Namespace) -> None:
    """Serve until Ctrl-C. The port is bound before the model loads, so that early requests wait instead of failing."""
    require_extra("serve")
    default_options = get_search_options(arguments)
    with suspend_garbage_collection():
        from ..hosts.messages import DEFAULT_MAX_IMAGES
        from ..hosts.remote import API_KEY_VARIABLE, is_loopback
        from ..server.access import Access
        from ..server.device import choose_server_device
        from ..server.proxy import Proxy
        from ..server.request_queue import RequestQueue
        from ..server.upstream import Upstream

    client_key = _read_api_key(_CLIENT_KEY_VARIABLE)
    if not (client_key or is_loopback(arguments.listen)):
        raise ValueError(
            f"--listen {arguments.listen!r} is reachable from other machines. Set ${_CLIENT_KEY_VARIABLE} to the key "
            "that clients must send."
        )
    upstream = Upstream(arguments.upstream, _read_api_key(API_KEY_VARIABLE)) if arguments.upstream else None
    access = Access(arguments.allowed_directories, arguments.allowed_hosts)
    request_queue = RequestQueue(arguments.concurrency, arguments.queue)
    max_images = DEFAULT_MAX_IMAGES if arguments.max_images is None else arguments.max_images

    family = socket.AF_INET6 if ":" in arguments.listen else socket.AF_INET
    with socket.create_server((arguments.listen, arguments.port), family=family) as listener:
        listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)  # Nagle's algorithm would delay streamed tokens.
        arguments.device = arguments.device or choose_server_device(arguments.upstream)
        memory = load_memory(arguments)
        memory.plan_evidence(default_options.get("evidence", "auto"))  # Raises for an invalid --evidence.
        proxy = Proxy(
            memory,
            upstream,
            access,
            request_queue,
            default_options,
            audio=arguments.audio,
            longest_side=arguments.longest_side,
            max_images=max_images or None,  # 0 means no limit.
        )
        app = proxy.app(api_key=client_key, max_megabytes=arguments.max_upload)
        _enable_request_logging()
        url_host = f"[{arguments.listen}]" if family == socket.AF_INET6 else arguments.listen
        port = listener.getsockname()[1]
        print(f"Serving on http://{url_host}:{port}/v1", flush=True)
        _run_uvicorn(app, listener)


def _add_limit_options(parser: argparse.ArgumentParser) -> None:
    group = parser.add_argument_group("limits")
    group.add_argument(
        "--max-upload", type=float, default=500, metavar="MB", help="maximum size of a request (default: %(default)s)"
    )
    group.add_argument(
        "--concurrency", type=int, default=2, metavar="N", help="maximum concurrent searches (default: %(default)s)"
    )
    group.add_argument(
        "--queue", type=int, default=32, metavar="N", help="maximum waiting searches (default: %(default)s)"
    )


def _add_forwarding_options(parser: argparse.ArgumentParser) -> None:
    group = parser.add_argument_group("forwarded requests")
    add_num_frames_option(group, "maximum number of frames for each video")
    group.add_argument(
        "--max-images",
        type=create_integer_parser(minimum=0),
        metavar="N",
        help="maximum number of images; more frames are tiled into grids (default: 3; 0: no limit)",
    )
    group.add_argument(
        "--longest-side",
        type=create_integer_parser(minimum=1),
        metavar="PIXELS",
        help="length of a frame's longest side; increase it for small text",
    )
    group.add_argument("--audio", action="store_true", help="also send the selected audio, if the model accepts audio")
    add_effort_option(group)
    add_evidence_option(group)


def _read_api_key(variable_name: str) -> str:
    """Return the stripped value of the environment variable `variable_name`, or "" if it is not set."""
    return os.environ.get(variable_name, "").strip()


def _enable_request_logging() -> None:
    """Write the server's log messages from level INFO to standard error."""
    logger = logging.getLogger("twm_hf.server")
    logger.setLevel(logging.INFO)
    logger.addHandler(logging.StreamHandler())


def _run_uvicorn(app: Starlette, listener: socket.socket) -> None:
    """Serve `app` on the bound socket `listener` until the process receives a signal to stop."""
    import uvicorn

    config = uvicorn.Config(
        app,
        ws="none",
        timeout_graceful_shutdown=_SHUTDOWN_TIMEOUT_SECONDS,
        log_level="warning",
        access_log=False,  # It would contain query strings.
        # The upstream's Server and Date headers are relayed instead.
        server_header=False,
        date_header=False,
    )
    exit_on_signals()
    uvicorn.Server(config).run([listener])
