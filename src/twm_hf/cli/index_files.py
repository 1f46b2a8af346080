"""Locates and opens the index file of `twm index` and `twm search`."""

import argparse
from pathlib import Path
from typing import TYPE_CHECKING

from .models import get_memory_options, load_memory, suspend_garbage_collection

if TYPE_CHECKING:
    from ..search.video_index import VideoIndex

DEFAULT_INDEX_NAME = "twm_index.sqlite"


def resolve_index_path(path: Path) -> Path:
    """Return the default index file in `path` if `path` is a directory, and otherwise `path` itself."""
    return path / DEFAULT_INDEX_NAME if path.is_dir() else path


@suspend_garbage_collection()
def open_index(index_path: Path, arguments: argparse.Namespace) -> VideoIndex:
    """Open or create the index at `index_path`. Without `--model` in `arguments`, the index chooses the model."""
    from ..search.video_index import VideoIndex

    memory = load_memory(arguments) if arguments.model else None
    return VideoIndex(index_path, memory, **get_memory_options(arguments))
