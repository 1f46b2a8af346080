"""Prevents the server from fetching URLs. Gradio confines paths to its uploads, but downloads any URL it is sent."""

import json
from typing import Any

from starlette.requests import Request
from starlette.responses import PlainTextResponse
from starlette.types import ASGIApp, Message, Receive, Scope, Send

_MAX_BODY_BYTES = 1 << 20
_UPLOAD_ROUTE = "/gradio_api/upload"


class UploadsOnlyMiddleware:
    """ASGI middleware that rejects a request which names a URL instead of an uploaded file."""

    def __init__(self, app: ASGIApp) -> None:
        self._app = app

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        """Read and check the body of any request but an upload, then replay it to the application."""
        if scope["type"] != "http" or scope["path"].removeprefix(scope.get("root_path", "")) == _UPLOAD_ROUTE:
            return await self._app(scope, receive, send)
        body = b""
        async for chunk in Request(scope, receive).stream():
            body += chunk
            if len(body) > _MAX_BODY_BYTES:
                response = PlainTextResponse(f"The request body exceeds {_MAX_BODY_BYTES:,} bytes.", 413)
                return await response(scope, receive, send)
        if "://" in scope["path"] or _is_unsafe_body(body):
            response = PlainTextResponse("Only uploaded files are opened.", 403)
            return await response(scope, receive, send)
        pending_messages = [{"type": "http.request", "body": body}]

        async def receive_with_replay() -> Message:
            return pending_messages.pop() if pending_messages else await receive()

        return await self._app(scope, receive_with_replay, send)


def _is_unsafe_body(body: bytes) -> bool:
    """Return whether `body` has a URL as a "path" at any depth, or is not JSON, which the page never sends."""
    paths: list[Any] = []
    try:
        json.loads(body or b"null", object_hook=lambda fields: paths.append(fields.get("path")))
    except ValueError, RecursionError:
        return True
    return any("://" in str(path) for path in paths)
