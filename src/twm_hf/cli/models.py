"""The options that choose a model, a host and a device, and the functions that load them."""

import argparse
import gc
import os
from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any

from ..storage.package_files import BASE_CHECKPOINT, BASE_CHECKPOINT_NAME

if TYPE_CHECKING:
    from ..search.working_memory import WorkingMemory


@contextmanager
def suspend_garbage_collection() -> Iterator[None]:
    """Disable the garbage collector in the context, and then exclude all existing objects from later collections.

    Imports and tokenizers create many long-lived objects, and traversing them takes seconds.
    """
    gc.disable()
    try:
        yield
    finally:
        gc.freeze()
        gc.enable()


def add_model_options(parser: argparse.ArgumentParser, *, with_model_name: bool = True) -> None:
    """Add the options that `load_memory` reads. `--model` is left out unless `with_model_name` is true."""
    group = parser.add_argument_group("model")
    if with_model_name:
        group.add_argument(
            "--model", metavar="NAME", help=f"a TWM checkpoint or a dual encoder (default: {BASE_CHECKPOINT_NAME})"
        )
    group.add_argument(
        "--text-recognizer",
        metavar="NAME|FILE",
        help="the OCR model for on-screen text: default, a script such as cyrillic or greek, or an ONNX file",
    )
    group.add_argument("--device", help="cpu, cuda, cuda:1 or mps (default: the fastest available)")
    group.add_argument(
        "--dtype",
        choices=("auto", "float32", "bfloat16", "float16", "int8"),
        default="auto",
        help="numeric precision of the model (default: %(default)s)",
    )
    group.add_argument("--cache-dir", metavar="DIR", help="the feature cache (default: $TWM_CACHE, or the user cache)")
    group.add_argument(
        "--no-cache", dest="cache_dir", action="store_false", default=None, help="disable the feature cache"
    )


def get_memory_options(arguments: argparse.Namespace) -> dict[str, Any]:
    """Return the keyword arguments of `WorkingMemory.from_pretrained` from `arguments`."""
    return {name: getattr(arguments, name) for name in ("cache_dir", "device", "dtype", "text_recognizer")}


@suspend_garbage_collection()
def load_memory(arguments: argparse.Namespace) -> WorkingMemory:
    """Load the `WorkingMemory` that the options of `add_model_options` describe."""
    from ..search.working_memory import WorkingMemory

    return WorkingMemory.from_pretrained(arguments.model or BASE_CHECKPOINT, **get_memory_options(arguments))


def add_host_options(parser: argparse.ArgumentParser) -> None:
    """Add the options that choose the host, which is the model that generates text from the selected frames."""
    parser.add_argument(
        "--host",
        metavar="NAME|URL",
        help="the model that generates the text, or the URL of an OpenAI-compatible server (default: SmolVLM2 500M)",
    )
    parser.add_argument("--host-model", metavar="NAME", help="the model to request, if the server has several")
    parser.add_argument(
        "--max-images",
        type=int,
        metavar="N",
        help="maximum number of images in a request to a server; more frames are tiled into grids (0: no limit)",
    )


@suspend_garbage_collection()
def load_pipeline(arguments: argparse.Namespace, *, answers_questions: bool) -> Any:
    """Load the host and the `WorkingMemory`, and combine them in a pipeline.

    Args:
        arguments: Parsed arguments that include those of `add_model_options` and `add_host_options`.
        answers_questions: Whether to return a `QuestionAnsweringPipeline` instead of a `CaptioningPipeline`.

    Raises:
        ValueError: `--max-images` is negative.
    """
    from ..hosts.host import DEFAULT_HOST
    from ..hosts.loading import load_host
    from ..pipelines import CaptioningPipeline, QuestionAnsweringPipeline

    local_options = {"device": arguments.device, "dtype": arguments.dtype}
    host = load_host(arguments.host or DEFAULT_HOST, local_options, _get_remote_host_options(arguments))
    pipeline_class = QuestionAnsweringPipeline if answers_questions else CaptioningPipeline
    return pipeline_class(load_memory(arguments), host=host)


def consume_launcher_environment(arguments: argparse.Namespace) -> tuple[int, int]:
    """Read and remove the environment variables that `accelerate launch` and `torchrun` set.

    They are removed because the processes work independently, and no library should start a process group.

    Args:
        arguments: The parsed arguments. With several processes and no `--device`, `device` is set to this process's
            GPU.

    Returns:
        This process's rank and the number of processes, which are 0 and 1 without a launcher.
    """
    rank = int(os.environ.pop("RANK", 0))
    process_count = int(os.environ.pop("WORLD_SIZE", 1))
    local_rank = os.environ.pop("LOCAL_RANK", 0)
    if process_count > 1 and not arguments.device:
        import torch

        arguments.device = f"cuda:{local_rank}" if torch.cuda.is_available() else None
    return rank, process_count


def _get_remote_host_options(arguments: argparse.Namespace) -> dict[str, Any]:
    """Return the keyword arguments of `RemoteHost` that the command line sets."""
    options = {}
    if arguments.host_model:
        options["model"] = arguments.host_model
    if arguments.max_images is not None:
        if arguments.max_images < 0:
            raise ValueError(f"--max-images must be at least 0, got {arguments.max_images}.")
        options["max_images"] = arguments.max_images or None  # 0 means no limit.
    return options
