"""Exceptions as error responses in OpenAI's JSON form, with messages of bounded length."""

import logging
from dataclasses import dataclass

from pydantic import ValidationError
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect
from starlette.responses import JSONResponse
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from .access import NotAllowedError
from .client_messages import describe_unexpected_error, is_out_of_memory, truncate_text
from .request_queue import QueueFullError

logger = logging.getLogger(__name__)

_HEADERS_BY_STATUS = {401: {"WWW-Authenticate": "Bearer"}, 503: {"Retry-After": "5"}}


def build_error_response(error: Exception) -> JSONResponse:
    """Convert an exception to a response, and log it if it is unexpected.

    Args:
        error: Any exception raised while handling a request.

    Returns:
        A response whose body is `{"error": {"message", "type", "param", "code"}}`.
    """
    status, message = _classify_error(error)
    error_type = "invalid_request_error" if status < 500 else "server_error"
    body = {"message": truncate_text(message), "type": error_type, "param": None, "code": status}
    return JSONResponse({"error": body}, status, _HEADERS_BY_STATUS.get(status))


def _classify_error(error: Exception) -> tuple[int, str]:
    """Return the HTTP status and the client's message for `error`, and log it if it is unexpected."""
    match error:
        case HTTPException():
            return error.status_code, error.detail
        case ValidationError():
            first_error = error.errors()[0]
            return 400, f"Invalid option {first_error['loc'][0]!r}: {first_error['msg']}."
        case ClientDisconnect():
            return 499, "The client disconnected."
        case NotAllowedError():
            return 403, str(error)
        case QueueFullError():
            return 503, str(error)
        case ValueError() if not is_out_of_memory(error):
            return 400, str(error)
        case OSError() if not is_out_of_memory(error):
            return 500, str(error)
    logger.error("The request failed.", exc_info=error)
    status = 503 if is_out_of_memory(error) else 500
    return status, describe_unexpected_error(error)


@dataclass
class ErrorMiddleware:
    """Answers any exception with `build_error_response`, unless the response has already started."""

    app: ASGIApp

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        """Run `app`, and send an error response if it raises an exception."""
        has_response_started = False

        async def send_message(message: Message) -> None:
            nonlocal has_response_started
            has_response_started = True
            await send(message)

        try:
            await self.app(scope, receive, send_message)
        except Exception as error:
            if has_response_started or scope["type"] != "http":
                raise
            await build_error_response(error)(scope, receive, send)
