"""The HTTP client that forwards requests to the server behind the proxy, and streams its responses back."""

import os
from collections.abc import AsyncIterator, Mapping
from typing import IO

import httpx2
from starlette.datastructures import Headers
from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import StreamingResponse
from starlette.types import Receive, Scope, Send

from ..hosts.remote import build_client_options, describe_connection_error, normalize_base_url

_CHUNK_BYTES = 1 << 18
# These describe a single connection, so a proxy does not forward them.
_HOP_BY_HOP_HEADERS = frozenset(
    {
        b"connection",
        b"expect",
        b"host",
        b"keep-alive",
        b"proxy-authenticate",
        b"proxy-authorization",
        b"proxy-connection",
        b"te",
        b"trailer",
        b"transfer-encoding",
        b"upgrade",
    }
)

_RawHeaders = list[tuple[bytes, bytes]]


class Upstream:
    """A connection pool to an OpenAI-compatible server.

    Args:
        url: The server's URL, in any form that `normalize_base_url` accepts.
        api_key: An API key, which replaces the Authorization header of each request.

    Raises:
        ValueError: `url` is not a valid server URL.
    """

    def __init__(self, url: str, api_key: str | None = None) -> None:
        self._base_url = normalize_base_url(url)
        self._api_key = api_key
        limits = httpx2.Limits(max_connections=None)
        self.client = httpx2.AsyncClient(**build_client_options(self._base_url), limits=limits)
        # The proxy's own caller decides how long a generation may take: its disconnect cancels the upstream request.
        self.client.timeout = httpx2.Timeout(None, connect=self.client.timeout.connect)

    async def forward_request(
        self, request: Request, body: IO[bytes], response_headers: Mapping[str, str]
    ) -> StreamingResponse:
        """Send a client's request to the upstream.

        Args:
            request: Provides the method, path, query string and headers.
            body: The body to send, from its start, instead of that of `request`.
            response_headers: Headers to add to the response.

        Returns:
            The upstream's response as a stream. A redirect is relayed, not followed.

        Raises:
            HTTPException: 502 if the upstream cannot be reached.
            ValueError: The path of `request` is invalid.
        """
        headers = _remove_hop_by_hop_headers(request.scope["headers"])
        headers = [(name, value) for name, value in headers if name != b"content-length"]
        content = None
        byte_count = body.seek(0, os.SEEK_END)
        if byte_count:
            headers.append((b"content-length", b"%d" % byte_count))
            content = _iterate_chunks(body)
        upstream_request = httpx2.Request(request.method, self._build_url(request), headers=headers, content=content)
        if self._api_key:
            upstream_request.headers["authorization"] = f"Bearer {self._api_key}"
        try:
            response = _RelayedResponse(await self.client.send(upstream_request, stream=True))
        except httpx2.TransportError as error:
            raise HTTPException(502, describe_connection_error(self._base_url, error)) from None
        response.headers.update(response_headers)
        return response

    def _build_url(self, request: Request) -> httpx2.URL:
        """Return the upstream URL for `request`.

        For the base URL http://host/api/v1, "/v1/models" maps to http://host/api/v1/models. A path that does not start
        with "/v1/", such as "/health", maps to http://host/api/health.
        """
        request_path = request.scope["raw_path"]
        decoded_segments = request.scope["path"].replace("\\", "/").split("/")
        if not request_path.startswith(b"/") or ".." in decoded_segments:
            raise ValueError(f'The path must start with "/" and have no ".." segment, got {request_path!r}.')
        base_path, _, base_query = self._base_url.raw_path.partition(b"?")
        if request_path.startswith(b"/v1/"):
            path = base_path + request_path.removeprefix(b"/v1")
        else:
            path = base_path.removesuffix(b"/v1") + request_path
        query = b"&".join(filter(None, [base_query, request.scope["query_string"]]))
        try:
            return self._base_url.copy_with(raw_path=path + b"?" + query if query else path)
        except httpx2.InvalidURL:
            raise ValueError(f"The path {request_path!r} or its query string is not valid in a URL.") from None


class _RelayedResponse(StreamingResponse):
    """Streams an upstream response to the client, byte for byte."""

    def __init__(self, upstream_response: httpx2.Response) -> None:
        headers = Headers(raw=_remove_hop_by_hop_headers(upstream_response.headers.raw))
        super().__init__(upstream_response.aiter_raw(), upstream_response.status_code, headers)
        self._upstream_response = upstream_response

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        try:
            await super().__call__(scope, receive, send)
        finally:
            # If the client has disconnected, this tells the upstream to stop generating.
            await self._upstream_response.aclose()


def _remove_hop_by_hop_headers(headers: _RawHeaders) -> _RawHeaders:
    """Return `headers` with lower-case names, without the hop-by-hop ones and those that Connection lists."""
    headers = [(name.lower(), value) for name, value in headers]
    excluded_names = set(_HOP_BY_HOP_HEADERS)
    for name, value in headers:
        if name == b"connection":
            excluded_names.update(listed_name.strip().lower() for listed_name in value.split(b","))
    return [(name, value) for name, value in headers if name not in excluded_names]


async def _iterate_chunks(body: IO[bytes]) -> AsyncIterator[bytes]:
    body.seek(0)
    while chunk := body.read(_CHUNK_BYTES):
        yield chunk
