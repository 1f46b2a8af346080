"""A reference to a pretrained model, which identifies its version without loading it."""

import logging
from collections.abc import Mapping
from functools import cached_property
from pathlib import Path
from typing import Any

from transformers.utils import cached_file

from ..model.auxiliary_models import DEFAULT_REVISIONS
from ..model.hub import find_cached_commit, get_commit_of_cached_file, has_weights, resolve_pinned_options

logger = logging.getLogger(__name__)


class Checkpoint:
    """The location of a pretrained model, and the options for loading it. Construction makes no Hub request.

    Args:
        name: A Hub name or a directory.
        hub_options: Options for `from_pretrained`, such as `token` and `cache_dir`.
        revision: The commit to load. By default that of `DEFAULT_REVISIONS`, or else the main branch.
    """

    def __init__(self, name: str, hub_options: Mapping[str, Any], revision: str | None = None) -> None:
        self.name = name
        self._hub_options = dict(hub_options)
        self._revision = revision or DEFAULT_REVISIONS.get(name)

    @cached_property
    def options(self) -> dict[str, Any]:
        """The keyword arguments for `from_pretrained`, pinned to one commit."""
        return resolve_pinned_options(self.name, self._revision, **self._hub_options)

    @cached_property
    def identity(self) -> object:
        """A value that changes with any file of the model, for cache keys. It may require a Hub request.

        For a Hub model it is the name and the commit, and for a directory the metadata of its files.
        """
        if Path(self.name).is_dir():
            return self.local_identity
        config_path = cached_file(self.name, "config.json", **self.options)
        return self.name, get_commit_of_cached_file(config_path)

    @property
    def local_identity(self) -> object:
        """Like `identity`, but without a Hub request. The commit is None if the model has not been downloaded."""
        directory = Path(self.name)
        if directory.is_dir():
            return [_read_file_metadata(path) for path in sorted(directory.absolute().rglob("*")) if path.is_file()]
        pinned_commit = find_cached_commit(self.name, self._revision, self._hub_options)
        return self.name, pinned_commit or find_cached_commit(self.name, None, self._hub_options)

    def warn_about_download(self) -> None:
        """Log a warning if the weights are not on this machine. Call it just before loading the model."""
        if not has_weights(self.name, self.options):
            logger.warning("Downloading %s, once.", self.name)


def _read_file_metadata(path: Path) -> tuple[str, int, int, int, int]:
    status = path.stat()
    return str(path), status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns
