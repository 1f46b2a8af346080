"""ASGI middleware that every request to the proxy passes: logging, authentication and limits on the body."""

import logging
from dataclasses import dataclass
from secrets import compare_digest
from urllib.parse import urlsplit

from anyio import move_on_after
from starlette.datastructures import Headers, MutableHeaders
from starlette.exceptions import HTTPException
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from ..hosts.remote import is_loopback
from .errors import build_error_response

logger = logging.getLogger(__name__)

HEALTH_PATHS = ("/health", "/v1/health", "/ping")
# The longest pause between two chunks of a request body.
RECEIVE_TIMEOUT_SECONDS = 60

_MAX_LOGGED_PATH_CHARACTERS = 200
# Origins of desktop applications. A web page cannot have one: a local HTML file's origin is "null".
_DESKTOP_ORIGIN_PREFIXES = ("app://", "file://", "tauri://", "vscode-file://", "vscode-webview://")


@dataclass
class RequestLogMiddleware:
    """Logs each request's method, path and status, but not its headers or query string, which may contain keys."""

    app: ASGIApp

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        """Run `app`, and log the start of its response."""

        async def log_and_send(message: Message) -> None:
            if message["type"] == "http.response.start":
                path = scope["path"][:_MAX_LOGGED_PATH_CHARACTERS]
                logger.info("%s %a %d", scope["method"], path, message["status"])
            await send(message)

        await self.app(scope, receive, log_and_send)


@dataclass
class AuthenticationMiddleware:
    """Rejects a request that lacks `api_key` (401) or, if there is no key, that is not from a local client (403).

    With an `api_key`, the credential headers are removed from the request, so that they do not reach the upstream.
    """

    app: ASGIApp
    api_key: str | None

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        """Run `app` if the client is authorized, and otherwise send an error response."""
        if scope["type"] != "http":
            return await self.app(scope, receive, send)
        try:
            if self.api_key:
                _check_api_key(scope, self.api_key)
                _remove_credentials(scope)
            else:
                _check_local_client(scope)
        except HTTPException as error:
            return await build_error_response(error)(scope, receive, send)
        return await self.app(scope, receive, send)


@dataclass
class BodyLimitMiddleware:
    """Rejects a request body that exceeds `max_megabytes` (413), or that stalls for `RECEIVE_TIMEOUT_SECONDS` (408)."""

    app: ASGIApp
    max_megabytes: float

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        """Check the declared Content-Length, then run `app` with a `receive` that enforces the limits."""
        if scope["type"] != "http":
            return await self.app(scope, receive, send)
        try:
            self._check_size(int(Headers(scope=scope).get("content-length", 0)))
        except HTTPException as error:
            return await build_error_response(error)(scope, receive, send)
        return await self.app(scope, self._wrap_receive(receive), send)

    def _check_size(self, byte_count: int) -> None:
        if byte_count > self.max_megabytes * 1e6:
            advice = "Name a file under --allow-folder instead, or increase --max-upload."
            raise HTTPException(413, f"The request is larger than {self.max_megabytes:g} MB. {advice}")

    def _wrap_receive(self, receive: Receive) -> Receive:
        """Return a `receive` that enforces both limits as chunks arrive, since a chunked body declares no length."""
        byte_count = 0
        is_body_complete = False

        async def receive_within_limits() -> Message:
            nonlocal byte_count, is_body_complete
            # After the body, `receive` only waits for a disconnect, which may take any time.
            timeout_seconds = None if is_body_complete else RECEIVE_TIMEOUT_SECONDS
            with move_on_after(timeout_seconds):
                message = await receive()
                byte_count += len(message.get("body", b""))
                is_body_complete = not message.get("more_body")
                self._check_size(byte_count)
                return message
            raise HTTPException(408, f"No request data received within the timeout of {timeout_seconds} seconds.")

        return receive_within_limits


def _check_api_key(scope: Scope, api_key: str) -> None:
    """Raise a 401 error unless the request has `api_key` or is a health probe."""
    headers = Headers(scope=scope)
    scheme, _, token = headers.get("authorization", "").partition(" ")
    bearer_token = token if scheme.lower() == "bearer" else ""
    # Clients of Anthropic's API, which vLLM and llama.cpp serve too, send their key as X-Api-Key.
    client_keys = [bearer_token, headers.get("x-api-key", "")]
    has_valid_key = any(compare_digest(key.encode("latin-1"), api_key.encode()) for key in client_keys)
    if not (has_valid_key or _is_health_probe(scope)):
        raise HTTPException(401, "The API key is missing or wrong.")


def _remove_credentials(scope: Scope) -> None:
    headers = MutableHeaders(scope=scope)
    del headers["authorization"]
    del headers["x-api-key"]


def _is_health_probe(scope: Scope) -> bool:
    headers = Headers(scope=scope)
    has_body = headers.get("content-length", "0") != "0" or "transfer-encoding" in headers
    return scope["method"] in ("GET", "HEAD") and scope["path"] in HEALTH_PATHS and not has_body


def _check_local_client(scope: Scope) -> None:
    """Raise a 403 error unless the Host and Origin headers are local.

    Any web page can make a browser send requests to loopback, also under the page's own host name (DNS rebinding).
    """
    headers = Headers(scope=scope)
    is_local_host = _is_loopback_url(f"//{headers.get('host', '')}")
    has_only_local_origins = all(map(_is_local_origin, headers.getlist("origin")))
    if not (is_local_host and has_only_local_origins):
        raise HTTPException(403, "Without an API key, the Host and Origin headers must name this machine.")


def _is_local_origin(origin: str) -> bool:
    return origin.startswith(_DESKTOP_ORIGIN_PREFIXES) or _is_loopback_url(origin)


def _is_loopback_url(url: str) -> bool:
    try:
        return is_loopback(urlsplit(url).hostname or "")
    except ValueError:
        return False
