"""Opening URLs with FFmpeg or with an HTTP client, using the CA certificates that this machine trusts."""

import io
import os
import re
import ssl
import sys
import warnings
from collections.abc import Generator, Iterator
from contextlib import contextmanager
from itertools import chain
from typing import Any
from urllib.parse import urljoin

import av
import certifi
import httpx2
from av.container import InputContainer

# The first bytes of an HLS playlist.
HLS_SIGNATURE = b"#EXTM3U"

# Without "file": a playlist from the network must not open local files.
_ALLOWED_PROTOCOLS = "http,https,httpproxy,tls,tcp,udp,rtp,srtp,rtmp,rtmps,srt,crypto"
_CHUNK_BYTES = 1 << 16
_CA_VARIABLES = ("SSL_CERT_FILE", "REQUESTS_CA_BUNDLE", "CURL_CA_BUNDLE")
# A URI in a playlist: a line that is not a tag, or the URI attribute of a tag.
_PLAYLIST_URI = re.compile(r'(?m)^[^#\s][^\r\n]*|(?<=URI=")[^"]+')
_HLS_OPTIONS = {
    # Inserted advertisements have their own stream IDs.
    "seg_format_options": "merge_pmt_versions=1",
    # FFmpeg cannot reuse the connections of `_HlsFetcher`. When it reuses its own, a missing segment can abort the
    # process.
    "http_persistent": "0",
    "http_multiple": "0",
}


def _find_ca_file() -> str | None:
    """Return the CA bundle to pass to FFmpeg on Linux, or None on other platforms.

    PyAV's Linux wheel looks for certificates only at Red Hat's path. The other wheels use the system's trust store.
    """
    if sys.platform != "linux":
        return None
    default_file = ssl.get_default_verify_paths().cafile or certifi.where()
    return next(filter(os.path.isfile, _get_ca_paths()), default_file)


def _get_ca_paths() -> list[str]:
    """Return the existing CA files and directories that `_CA_VARIABLES` name."""
    paths = dict.fromkeys(os.environ.get(name, "") for name in _CA_VARIABLES)
    return [path for path in paths if os.path.exists(path)]


def create_http_client(timeout_seconds: float | None) -> httpx2.Client:
    """Create a client that uses the proxy and CA environment variables, or else the system's trust store.

    Args:
        timeout_seconds: The timeout for connecting and for each read. None disables it.

    Returns:
        A client that does not follow redirects by default. The caller closes it.

    Raises:
        ssl.SSLError: If a CA file contains no certificate.
    """
    ca_paths = _get_ca_paths() or [_find_ca_file() or ""]
    if not any(ca_paths):
        return httpx2.Client(timeout=timeout_seconds)
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    for path in filter(None, [*ca_paths, os.environ.get("SSL_CERT_DIR")]):
        if os.path.isfile(path):
            context.load_verify_locations(cafile=path)
        else:
            context.load_verify_locations(capath=path)
    return httpx2.Client(timeout=timeout_seconds, verify=context)


@contextmanager
def open_url(
    url: str, input_format: str | None, allowed_formats: str, timeout_seconds: float
) -> Iterator[InputContainer]:
    """Open a URL with FFmpeg, as a context manager.

    Args:
        url: The stream or HLS playlist.
        input_format: The name of an FFmpeg demuxer, or None to detect the format. A playlist needs "hls".
        allowed_formats: The demuxers that FFmpeg may use, separated by commas.
        timeout_seconds: The timeout for connecting and for each read.

    Yields:
        The open container.

    Raises:
        av.FFmpegError: If the URL cannot be opened.
        OSError: On exit, if the last HLS request failed.
    """
    if input_format != "hls":
        with _open_container(url, input_format, allowed_formats, timeout_seconds) as container:
            yield container
        return

    with create_http_client(timeout_seconds or None) as client:
        fetcher = _HlsFetcher(client, timeout_seconds)
        io_open = fetcher if _find_ca_file() else None
        try:
            with _open_container(url, "hls", allowed_formats, timeout_seconds, io_open, **_HLS_OPTIONS) as container:
                yield container
        finally:
            # FFmpeg skips a segment that fails, without an error. If the last request failed, the stream ended early.
            is_closed_by_caller = isinstance(sys.exception(), GeneratorExit)
            if fetcher.last_reader and not is_closed_by_caller:
                fetcher.last_reader.raise_if_failed()


def _open_container(
    url: str,
    input_format: str | None,
    allowed_formats: str,
    timeout_seconds: float,
    io_open: Any = None,
    **options: str,
) -> InputContainer:
    """Call `av.open` with the protocol and format allowlists and the CA bundle added to the FFmpeg `options`."""
    options |= {"protocol_whitelist": _ALLOWED_PROTOCOLS, "format_whitelist": allowed_formats}
    if ca_file := _find_ca_file():
        # Any URL may redirect to TLS, so the option is always set. PyAV warns if it stays unused.
        options["ca_file"] = ca_file
        warnings.filterwarnings("ignore", ".*did not use these options", module=__name__)
    return av.open(url, "r", input_format, container_options=options, timeout=timeout_seconds, io_open=io_open)


class NetworkReader:
    """A file-like object over bytes from the network.

    A network error looks like the end of the file, so that all earlier data can be decoded. `raise_if_failed` raises
    it afterwards.

    Args:
        chunks: Yields non-empty chunks of bytes. It is closed with the reader.
    """

    def __init__(self, chunks: Generator[bytes]) -> None:
        self._chunks = chunks
        self._current_chunk = io.BytesIO()
        self._error: Exception | None = None

    @classmethod
    def from_url(cls, url: str, timeout_seconds: float, **options: str) -> NetworkReader:
        """Return a reader of the raw bytes at `url`. It connects on the first read, with the FFmpeg `options`."""

        def iterate_chunks() -> Generator[bytes]:
            # FFmpeg's "data" demuxer returns its input unparsed.
            with _open_container(
                url, "data", "data", timeout_seconds, raw_packet_size=str(_CHUNK_BYTES), **options
            ) as container:
                yield from (bytes(packet) for packet in container.demux() if packet.size)

        return cls(iterate_chunks())

    def read(self, size: int, /) -> bytes:
        """Return up to `size` bytes. The result is empty at the end, and after an error."""
        if data := self._current_chunk.read(size):
            return data
        try:
            self._current_chunk = io.BytesIO(next(self._chunks, b""))
        except (av.FFmpegError, OSError) as error:
            self._error = error
        return self._current_chunk.read(size)

    def raise_if_failed(self) -> None:
        """Raise the error that ended the transfer, if there was one."""
        if self._error:
            raise self._error

    def close(self) -> None:
        """Close the connection."""
        self._chunks.close()


class _HlsFetcher:
    """FFmpeg's `io_open` callback for HLS playlists, keys and segments. FFmpeg would open them without `ca_file`."""

    def __init__(self, client: httpx2.Client, timeout_seconds: float) -> None:
        self._client = client
        self._timeout_seconds = timeout_seconds
        self.last_reader: NetworkReader | None = None

    def __call__(self, url: str, _flags: int, options: dict[str, str]) -> NetworkReader:
        if url.startswith("crypto"):  # An encrypted segment, which FFmpeg decrypts.
            self.last_reader = NetworkReader.from_url(url, self._timeout_seconds, **options)
        else:
            self.last_reader = NetworkReader(self._fetch_chunks(url, options))
        return self.last_reader

    def _fetch_chunks(self, url: str, options: dict[str, str]) -> Generator[bytes]:
        """Yield the body at `url`, or the byte range that FFmpeg's `options` specify. Raise `OSError` on failure."""
        headers = {}
        is_range_request = "end_offset" in options
        if is_range_request:
            headers["Range"] = f"bytes={options.get('offset', 0)}-{int(options['end_offset']) - 1}"
        try:
            with self._client.stream("GET", url, headers=headers, follow_redirects=True) as response:
                is_range_ignored = is_range_request and response.status_code != httpx2.codes.PARTIAL_CONTENT
                if not response.is_success or is_range_ignored:
                    raise OSError(None, f"an HLS request returned status {response.status_code}")
                yield from _iterate_hls_body(response)
        except (httpx2.HTTPError, httpx2.InvalidURL) as error:
            # The error's message contains the whole URL, which may be secret.
            raise OSError(None, f"an HLS request failed with {type(error).__name__}") from None


def _iterate_hls_body(response: httpx2.Response) -> Iterator[bytes]:
    """Yield the body of `response`. In a playlist, make each URI absolute, since FFmpeg does not see redirects."""
    remaining_chunks = response.iter_bytes(_CHUNK_BYTES)
    first_chunk = next(remaining_chunks, b"")
    chunks = chain([first_chunk], remaining_chunks)
    is_playlist = bool(first_chunk) and HLS_SIGNATURE.startswith(first_chunk[: len(HLS_SIGNATURE)])
    if not is_playlist:
        yield from chunks
        return
    playlist = b"".join(chunks).decode(errors="replace")
    yield _PLAYLIST_URI.sub(lambda uri: urljoin(str(response.url), uri[0]), playlist).encode()
