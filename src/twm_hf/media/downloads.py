"""Downloading and caching of files by URL.

Only URLs that the caller passes are downloaded, never a URL found in a media file.
"""

import json
import os
import re
import ssl
import tempfile
import uuid
from collections.abc import Callable
from contextlib import closing, suppress
from functools import cache
from http import HTTPStatus
from pathlib import Path
from urllib.parse import urlsplit

import httpx2
import xxhash
from filelock import FileLock
from huggingface_hub import constants, get_hf_file_metadata, hf_hub_download, hf_hub_url
from huggingface_hub.utils import parse_hf_uri
from tqdm.auto import tqdm

from ..storage.atomic_write import write_file_atomically
from ..storage.fingerprint import hash_key
from .errors import MediaError
from .network import create_http_client

# Raises an exception for a URL that must not be requested.
UrlCheck = Callable[[str], None]
# The values of `_VALIDATOR_HEADERS` in a response, by header name.
Validators = dict[str, str]

_CACHE_FILE_NAME = re.compile(r"[0-9a-f]{32}-[0-9a-f]{32}")
_DEFAULT_MAX_GIGABYTES = 8
# The cache's capacity, as a multiple of the size limit of one file.
_CACHE_SIZE_FACTOR = 2
_TIMEOUT_SECONDS = 30
_MAX_REDIRECTS = 10
_CHUNK_BYTES = 1 << 20
_VALIDATOR_HEADERS = ("ETag", "Last-Modified", "Content-Length")
_REVOKED_STATUSES = (HTTPStatus.UNAUTHORIZED, HTTPStatus.FORBIDDEN, HTTPStatus.NOT_FOUND, HTTPStatus.GONE)


def redact_url(url: str) -> str:
    """Return `url` without its credentials, port and query, which may be secret. An `hf://` URL is unchanged."""
    parts = urlsplit(url)
    return url if parts.scheme == "hf" else f"{parts.scheme}://{parts.hostname}{parts.path}"


def download(url: str, cache_directory: Path | None, check_url: UrlCheck = lambda _: None) -> Path:
    """Download a file. A cached copy is used only after the server confirms that it is current.

    Args:
        url: An HTTP, HTTPS or `hf://` URL.
        cache_directory: Contains the `downloads` directory. With None, files are deleted when the process exits.
        check_url: Called with each HTTP URL before it is requested, including redirect targets. Raises to refuse it.

    Returns:
        The path of the local copy.

    Raises:
        MediaError: If the server is unreachable or returns an error, or the file exceeds the size limit.
    """
    max_bytes = float(os.environ.get("TWM_DOWNLOAD_GIGABYTES", _DEFAULT_MAX_GIGABYTES)) * 1e9
    try:
        if url.startswith("hf://"):
            return _download_from_hub(url, max_bytes)
        directory = cache_directory / "downloads" if cache_directory else Path(_get_temporary_directory().name)
        directory.mkdir(mode=0o700, parents=True, exist_ok=True)
        # URLs share 256 lock files, so that these do not accumulate.
        lock_path = directory / f".{hash_key(url)[:2]}.lock"
        with FileLock(lock_path), create_http_client(_TIMEOUT_SECONDS) as client:
            return _download_from_server(client, url, directory, max_bytes, check_url)
    except (httpx2.HTTPError, httpx2.InvalidURL) as error:  # Its message contains the whole URL.
        raise MediaError(redact_url(url), f"it cannot be downloaded ({_describe_error(error)})") from None


def _describe_error(error: BaseException) -> str:
    """Return the cause of a failed request, without its URL."""
    if isinstance(error, httpx2.HTTPStatusError):
        return f"status {error.response.status_code}"
    cause: BaseException | None = error
    while cause is not None:
        if isinstance(cause, ssl.SSLCertVerificationError):
            return "certificate verification failed; for a private CA, set SSL_CERT_FILE"
        cause = cause.__cause__ or cause.__context__
    return type(error).__name__


@cache
def _get_temporary_directory() -> tempfile.TemporaryDirectory[str]:
    """Return a directory that is created on first use, and deleted when the process exits."""
    return tempfile.TemporaryDirectory(prefix="twm")


def _download_from_hub(url: str, max_bytes: float) -> Path:
    """Download an `hf://` URL to the cache of `huggingface_hub`, and return its path."""
    uri = parse_hf_uri(url)
    try:
        # `hf_hub_download` alone returns its cached copy if the repository is deleted, gated or unreachable.
        if not constants.HF_HUB_OFFLINE:
            http_url = hf_hub_url(uri.id, uri.path_in_repo, repo_type=uri.type, revision=uri.revision)
            _check_size(get_hf_file_metadata(http_url).size or 0, max_bytes, url)
        return Path(hf_hub_download(uri.id, uri.path_in_repo, repo_type=uri.type, revision=uri.revision))
    except OSError as error:
        raise MediaError(url, f"it cannot be downloaded ({type(error).__name__})") from error


def _download_from_server(
    client: httpx2.Client, url: str, directory: Path, max_bytes: float, check_url: UrlCheck
) -> Path:
    """Return the cached copy of `url` in `directory` if it is current, or else download it.

    Revalidation uses GET, since presigned URLs and many servers reject HEAD.
    """
    entry = _CacheEntry(directory, url)
    with closing(_send_request(client, url, entry, check_url)) as response:
        if response.status_code in _REVOKED_STATUSES:
            entry.delete_copies()
        if response.status_code == HTTPStatus.NOT_MODIFIED and "If-None-Match" in response.request.headers:
            path = entry.get_path(response.url, entry.validators)
            _check_size(path.stat().st_size, max_bytes, url)
            return path
        response.raise_for_status()
        _check_size(int(response.headers.get("Content-Length", 0)), max_bytes, url)
        validators = _get_validators(response)
        path = entry.get_path(response.url, validators)
        if not (validators and path.exists()):
            path = _save_body(response, entry, validators, max_bytes)
    entry.delete_copies(excluded_path=path)
    if "ETag" in validators:
        write_file_atomically(_get_validators_path(path), json.dumps(validators))
    _evict_oldest_files(directory, _CACHE_SIZE_FACTOR * max_bytes, excluded_path=path)
    return path


class _CacheEntry:
    """The cached copy of one URL. Its file name is the hash of the URL, a hyphen, and the hash of its version.

    Attributes:
        validators: The stored validators of the copy. Empty if it has no ETag.
    """

    def __init__(self, directory: Path, url: str) -> None:
        self.directory = directory
        self.url = url
        self.validators: Validators = {}
        self._prefix = hash_key(url)
        for path in directory.glob(f"{self._prefix}-*.json"):
            with suppress(OSError, ValueError):
                self.validators = json.loads(path.read_bytes())

    def get_path(self, final_url: httpx2.URL, version: object) -> Path:
        """Return the path of the copy of `version`, which is the validators or a content hash.

        Validators are specific to `final_url`, the last redirect target. Its query is ignored, since that may be a
        one-time signature.
        """
        version_hash = hash_key((redact_url(str(final_url)), version))
        return self.directory / f"{self._prefix}-{version_hash}"

    def delete_copies(self, excluded_path: Path | None = None) -> None:
        """Delete the files of this URL, including stored validators, except `excluded_path`."""
        for path in self.directory.glob(f"{self._prefix}-*"):
            if path != excluded_path:
                # Windows cannot delete a file that another search has open.
                with suppress(FileNotFoundError, PermissionError):
                    path.unlink()


def _send_request(client: httpx2.Client, url: str, entry: _CacheEntry, check_url: UrlCheck) -> httpx2.Response:
    """Follow redirects, except from HTTPS to HTTP. Return the last response, with its body unread."""
    request = client.build_request("GET", url, headers={"Accept-Encoding": "identity"})
    for _ in range(_MAX_REDIRECTS):
        # Parsers disagree on malformed URLs, so the check gets the exact form that is sent.
        check_url(str(request.url))
        # If-Modified-Since is not sent: servers answer it with 304 for a file that was replaced by an older one.
        request.headers.pop("If-None-Match", None)
        etag = entry.validators.get("ETag", "")
        if etag.isascii() and entry.get_path(request.url, entry.validators).exists():
            request.headers["If-None-Match"] = etag
        response = client.send(request, stream=True)
        if response.next_request is None:
            return response
        response.close()
        if response.next_request.url.scheme not in ("https", request.url.scheme):
            break
        request = response.next_request
    raise MediaError(redact_url(url), f"it redirects away from HTTPS, or {_MAX_REDIRECTS} times or more")


def _get_validators(response: httpx2.Response) -> Validators:
    """Return the headers that identify the version of a file, or an empty dictionary if they could miss a change."""
    validators = {name: response.headers[name] for name in _VALIDATOR_HEADERS if response.headers.get(name)}
    last_modified = validators.get("Last-Modified")
    if last_modified is None:
        return validators if "ETag" in validators else {}
    # Dates, and ETags derived from them, do not reflect another write within the same second.
    return {} if last_modified == response.headers.get("Date") else validators


def _save_body(response: httpx2.Response, entry: _CacheEntry, validators: Validators, max_bytes: float) -> Path:
    """Write the body of `response` to the cache atomically, and return its path.

    Without `validators`, the version is a content hash, so an unchanged file keeps its cached features.
    """
    total_bytes = int(response.headers.get("Content-Length", 0)) or None
    progress_bar = tqdm(desc="Downloading", total=total_bytes, unit="B", unit_scale=True, leave=False, disable=None)
    content_hash = xxhash.xxh3_128()
    temporary_path = entry.directory / f".{uuid.uuid4().hex}"
    try:
        with temporary_path.open("wb") as file, progress_bar:
            for chunk in response.iter_bytes(_CHUNK_BYTES):
                _check_size(file.tell() + len(chunk), max_bytes, entry.url)
                content_hash.update(chunk)
                progress_bar.update(file.write(chunk))
        path = entry.get_path(response.url, validators or content_hash.hexdigest())
        if not path.exists():
            temporary_path.replace(path)
    finally:
        temporary_path.unlink(missing_ok=True)
    return path


def _get_validators_path(path: Path) -> Path:
    return path.with_suffix(".json")


def _check_size(size: int, max_bytes: float, url: str) -> None:
    """Raise `MediaError` for `url` if `size` exceeds `max_bytes`."""
    if size > max_bytes:
        cause = f"it is larger than {max_bytes / 1e9:g} GB. Set TWM_DOWNLOAD_GIGABYTES to change the limit"
        raise MediaError(redact_url(url), cause)


def _evict_oldest_files(directory: Path, capacity_bytes: float, excluded_path: Path) -> None:
    """Delete the oldest downloads in `directory` until the rest fit in `capacity_bytes`. Keep `excluded_path`."""
    stats_by_path = {}
    for path in directory.glob("*-*"):
        if _CACHE_FILE_NAME.fullmatch(path.name):
            with suppress(FileNotFoundError):
                stats_by_path[path] = path.stat()
    remaining_bytes = capacity_bytes
    for path in sorted(stats_by_path, key=lambda path: stats_by_path[path].st_mtime_ns, reverse=True):
        remaining_bytes -= stats_by_path[path].st_size
        if remaining_bytes < 0 and path != excluded_path:
            path.unlink(missing_ok=True)
            _get_validators_path(path).unlink(missing_ok=True)
