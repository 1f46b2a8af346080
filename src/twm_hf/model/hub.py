"""Loading a cached model with few requests, or with none when there is no network."""

import logging
import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

from huggingface_hub import constants, get_hf_file_metadata, get_session, hf_hub_url, try_to_load_from_cache
from huggingface_hub.errors import HfHubHTTPError, HFValidationError
from transformers.utils.hub import resolve_revision

logger = logging.getLogger(__name__)

_PROBE_TIMEOUT_SECONDS = 3
_MAX_ETAG_TIMEOUT_SECONDS = 24 * 3600
_WEIGHT_FILES = ("model.safetensors", "model.safetensors.index.json", "pytorch_model.bin")
_ACCESS_OPTIONS = ("token", "trust_remote_code", "local_files_only", "force_download", "proxies", "cache_dir")
HUB_OPTIONS = (*_ACCESS_OPTIONS, "revision", "code_revision", "subfolder")
# Otherwise a model on a GPU asks the Hub for kernels when it starts to train, and fails without a network.
NO_HUB_KERNELS = {"use_kernels": False}
# Makes `cached_file` return None for a missing or unreachable file.
OPTIONAL_FILE_OPTIONS = {
    "_raise_exceptions_for_connection_errors": False,
    "_raise_exceptions_for_missing_entries": False,
}

# httpcore2 raises OverflowError for a timeout of over 24 days, which some environments set to disable the timeout.
# The limit must be global: `hf_hub_download` prefers this constant to its `etag_timeout` argument, and Transformers
# also calls it outside this package's functions, as in `pipeline()`.
constants.HF_HUB_ETAG_TIMEOUT = min(constants.HF_HUB_ETAG_TIMEOUT, _MAX_ETAG_TIMEOUT_SECONDS)


class Origin(NamedTuple):
    """The source of a loaded model: a Hub name with its commit, or an absolute path with None."""

    name: str
    revision: str | None


def create_origin(name: str, revision: Any = None) -> Origin:
    """Return the origin of the model `name`, which was loaded with the `revision` from `resolve_loading_options`."""
    if os.path.exists(name):
        return Origin(os.path.abspath(name), None)
    return Origin(name, getattr(revision, "resolved", revision))


def select_repository_options(options: dict[str, Any]) -> dict[str, Any]:
    """Return the `options` that apply to every file of one repository, without those for building a model."""
    return {key: options[key] for key in HUB_OPTIONS if key in options}


def select_access_options(options: dict[str, Any]) -> dict[str, Any]:
    """Return the `options` that apply to other repositories too, such as `token` but not `revision`."""
    access_options = {key: options[key] for key in _ACCESS_OPTIONS if options.get(key) is not None}
    # `pipeline` passes False by default, which would disable the offline detection of `resolve_loading_options`.
    if not access_options.get("local_files_only"):
        access_options.pop("local_files_only", None)
    return access_options


def resolve_loading_options(name: str, **hub_options: Any) -> dict[str, Any]:
    """Resolve the revision to a commit once, since each component of a model would otherwise request it again.

    Args:
        name: A Hub name, or a directory, for which the options are returned unchanged.
        **hub_options: Options for `from_pretrained`.

    Returns:
        `hub_options` with the resolved `revision`. `local_files_only` defaults to True if the model is cached and the
        Hub is unreachable, because Transformers would retry for minutes.
    """
    if os.path.exists(name):
        return hub_options
    if "local_files_only" not in hub_options:
        hub_options["local_files_only"] = _is_cached(name, "config.json", hub_options) and not _is_hub_reachable()
    request_options = {key: hub_options.get(key) for key in ("revision", "token", "cache_dir", "local_files_only")}
    return hub_options | {"revision": resolve_revision(name, **request_options)}


def resolve_pinned_options(
    name: str, commit: str | None, required_files: Sequence[str] = (), **hub_options: Any
) -> dict[str, Any]:
    """Return `resolve_loading_options` for the `commit` that a checkpoint records, or else for the main branch.

    A mirror may serve only the main branch, and an offline cache may have only another commit. The main branch is
    then used, with a warning.

    Args:
        name: A Hub name, or a directory, for which the options are returned unchanged.
        commit: The recorded commit. None selects the main branch.
        required_files: The files that the caller loads. If they are cached at `commit`, no request is made.
        **hub_options: The access options for the Hub.
    """
    if commit is None or os.path.exists(name):
        return resolve_loading_options(name, **hub_options)
    pinned_options = hub_options | {"revision": commit}
    is_complete = bool(required_files) and all(_is_cached(name, file, pinned_options) for file in required_files)
    if is_complete and not hub_options.get("force_download"):
        return pinned_options | {"local_files_only": True}
    if _is_cached(name, "config.json", pinned_options):
        return resolve_loading_options(name, **pinned_options)

    main_options = resolve_loading_options(name, **hub_options)
    main_commit = create_origin(name, main_options["revision"]).revision
    if main_commit == commit:
        return main_options
    is_offline = main_options["local_files_only"] or constants.HF_HUB_OFFLINE
    if main_commit is None or (not is_offline and _is_commit_served(name, commit, hub_options.get("token"))):
        return resolve_loading_options(name, **pinned_options)
    logger.warning("Commit %s of %s is unavailable. Using its main branch, at commit %s.", commit, name, main_commit)
    return main_options


def find_cached_commit(name: str, revision: str | None, hub_options: dict[str, Any]) -> str | None:
    """Return the commit of `revision` of the model `name` in the local Hub cache, or None. This makes no request."""
    config_path = _find_cached_file(name, "config.json", hub_options | {"revision": revision})
    return None if config_path is None else get_commit_of_cached_file(config_path)


def get_commit_of_cached_file(path: str) -> str:
    """Return the commit of a top-level file in the Hub's cache, which has one directory for each commit."""
    return Path(path).parent.name


def resolve_tokenizer_options(name: str, vocabulary: str = "tokenizer.json", **hub_options: Any) -> dict[str, Any]:
    """Return `resolve_loading_options` for a tokenizer, with `local_files_only` if it is cached at that commit.

    This avoids the tokenizer's requests for optional files.

    Args:
        name: A Hub name or a directory.
        vocabulary: The name of the tokenizer's vocabulary file.
        **hub_options: Options for `from_pretrained`.
    """
    options = resolve_loading_options(name, **hub_options)
    is_cached = all(_is_cached(name, file, options) for file in (vocabulary, "tokenizer_config.json"))
    if is_cached and not options.get("force_download"):
        return options | {"local_files_only": True}
    return options


def add_adapter_options(options: dict[str, Any]) -> dict[str, Any]:
    """Return `options` for the `from_pretrained` of an Auto model class.

    If peft is installed, that method requests `adapter_config.json` despite `local_files_only`. Without a network, it
    then retries for over 20 seconds.
    """
    if not options.get("local_files_only"):
        return options
    adapter_options = {"local_files_only": True, "cache_dir": options.get("cache_dir")}
    return options | {"adapter_kwargs": adapter_options | (options.get("adapter_kwargs") or {})}


def has_weights(name: str, hub_options: dict[str, Any]) -> bool:
    """Return whether `name` is a local path, or a Hub model whose weights are cached."""
    return os.path.exists(name) or any(_is_cached(name, file, hub_options) for file in _WEIGHT_FILES)


def _is_cached(name: str, file: str, hub_options: dict[str, Any]) -> bool:
    """Return whether `file` of the repository `name` is in the local Hub cache."""
    return _find_cached_file(name, file, hub_options) is not None


def _find_cached_file(name: str, file: str, hub_options: dict[str, Any]) -> str | None:
    """Return the path of `file` of the repository `name` in the local Hub cache, or None."""
    revision = hub_options.get("revision")
    try:
        path = try_to_load_from_cache(name, file, hub_options.get("cache_dir"), getattr(revision, "resolved", revision))
    except HFValidationError:
        return None
    return path if isinstance(path, str) else None


def _is_commit_served(name: str, commit: str, token: bool | str | None) -> bool:
    """Return whether the Hub serves the configuration of the model `name` at `commit`."""
    if not _is_hub_reachable():
        return False
    url = hf_hub_url(name, "config.json", revision=commit)
    try:
        get_hf_file_metadata(url, token=token, timeout=constants.HF_HUB_ETAG_TIMEOUT)
    except HfHubHTTPError:
        return False
    return True


def _is_hub_reachable() -> bool:
    """Return whether the Hub responds to a HEAD request within the probe timeout."""
    try:
        get_session().head(constants.ENDPOINT, timeout=_PROBE_TIMEOUT_SECONDS, follow_redirects=False)
    except Exception:  # The HTTP client, and with it the exception types, depends on the Hub library's release.
        return False
    return True
