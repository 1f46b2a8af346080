"""A host that runs on a server with OpenAI's Chat Completions API."""

import ipaddress
import os
import re
from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import Any

import httpx2

from ..selection import Selection
from .answers import DEFAULT_MAX_NEW_TOKENS, Answer, add_diagnostics, build_answer, resolve_prompts
from .chat_completions import (
    build_parameters,
    find_embedded_error,
    find_rejected_parameter,
    is_output_limit_error,
    parse_response,
)
from .messages import openai_messages
from .reasoning import MAX_REASONING_TOKENS, Completion

API_KEY_VARIABLE = "TWM_UPSTREAM_KEY"

_CONNECT_TIMEOUT_SECONDS = 10
# A reasoning model can take this long to respond.
_RESPONSE_TIMEOUT_SECONDS = 3600
_ALLOWED_HEADERS = re.compile("accept|accept-encoding|authorization|connection|content-.*|host|user-agent")

# Limits for the text of error messages.
_MAX_LISTED_MODELS = 20
_MAX_DETAIL_LENGTH = 300


def is_server_url(host: object) -> bool:
    """Return whether `host` is an HTTP or HTTPS URL, as opposed to a model name or a directory."""
    return isinstance(host, str) and host.startswith(("http://", "https://"))


def is_loopback(hostname: str) -> bool:
    """Return whether `hostname` is "localhost" or a loopback IP address. There is no DNS lookup."""
    with suppress(ValueError):
        return ipaddress.ip_address(hostname).is_loopback
    return hostname.lower() == "localhost"


def normalize_base_url(url: str) -> httpx2.URL:
    """Return the base URL of a server's API, to which "/chat/completions" can be appended.

    Args:
        url: The server's URL, with or without that suffix.

    Returns:
        `url` without the suffix or a trailing slash. An empty path becomes "/v1".

    Raises:
        ValueError: `url` is not an HTTP or HTTPS URL. The message omits `url`, which may contain a key.
    """
    with suppress(httpx2.InvalidURL):
        if is_server_url(url):
            parsed_url = httpx2.URL(url)
            if parsed_url.host:
                path = parsed_url.path.rstrip("/").removesuffix("/chat/completions")
                return parsed_url.copy_with(path=path or "/v1")
    raise ValueError("The server URL must be an HTTP or HTTPS URL, such as http://localhost:8000/v1.")


def build_client_options(base_url: httpx2.URL) -> dict[str, Any]:
    """Return the arguments for an HTTP client of `base_url`: timeouts, and no `$HTTP_PROXY` for a loopback server."""
    timeout = httpx2.Timeout(_RESPONSE_TIMEOUT_SECONDS, connect=_CONNECT_TIMEOUT_SECONDS)
    return {"timeout": timeout, "trust_env": not is_loopback(base_url.host)}


def describe_connection_error(base_url: httpx2.URL, error: BaseException) -> str:
    """Return a message for `error` that omits the parts of the URL and the request that may contain a key."""
    return f"The server at {base_url.netloc.decode()} does not answer ({type(error).__name__})."


class RemoteHost:
    """Answers like a `Host`, from a server such as vLLM, Ollama, llama.cpp or OpenAI's.

    A request asks for temperature 0 and no reasoning. If the server rejects one of its parameters, the request is
    repeated without that parameter, and later requests omit it.

    Args:
        url: The server, such as "http://localhost:8000/v1".
        model: The model's name on the server. By default the only model that the server lists.
        api_key: The server's API key. By default `$TWM_UPSTREAM_KEY`.
        max_retries: How often OpenAI's client repeats a request after a connection error, 408, 409, 429 or 5xx.
        extra_body: Fields that are added to each request, or that replace its own. A value of None removes a field.
        audio: Send the selections' audio.
        **options: Arguments for `openai_messages`: `longest_side` and `max_images`.

    Raises:
        ValueError: `url` is invalid, or `model` is None and the server lists several.
        ConnectionError: `model` is None and the server is unreachable.
    """

    frame_count = None

    def __init__(
        self,
        url: str,
        model: str | None = None,
        *,
        api_key: str | None = None,
        max_retries: int = 2,
        extra_body: Mapping[str, Any] | None = None,
        audio: bool = False,
        **options: Any,
    ) -> None:
        self._base_url = normalize_base_url(url)
        self._api_key = (api_key or os.environ.get(API_KEY_VARIABLE, "")).strip()
        self._max_retries = max_retries
        self._extra_body = dict(extra_body or {})
        self._message_options = options
        self._rejected_parameters: frozenset[str] = frozenset()
        self.can_hear = audio
        self.model = model or self._fetch_model_name()

    def answer(
        self,
        batch: Sequence[Selection],
        questions: Sequence[str] | None,
        *,
        max_new_tokens: int = DEFAULT_MAX_NEW_TOKENS,
    ) -> list[Answer]:
        """Answer one question for each selection.

        Args:
            batch: The selections.
            questions: One for each selection, or None for captions.
            max_new_tokens: The limit for each answer. A model that reasons gets more tokens for that.

        Returns:
            One `Answer` for each selection.

        Raises:
            ValueError: The server reports an error, or its response has no answer.
            ConnectionError: The server is unreachable.
        """
        answers = []
        for selection, prompt in zip(*resolve_prompts(batch, questions), strict=True):
            messages = openai_messages(selection, prompt, audio=self.can_hear, **self._message_options)
            answers.append(add_diagnostics(self._request_answer(messages, max_new_tokens), selection))
        return answers

    def _request_answer(self, messages: list[Any], max_new_tokens: int) -> Answer:
        """Return the answer to `messages`. If reasoning exhausts `max_new_tokens`, retry with a higher limit."""
        completion = self._parse_completion(self._post_messages(messages, max_new_tokens))
        if completion.truncated and completion.has_reasoning:
            response = self._post_messages(messages, max_new_tokens + MAX_REASONING_TOKENS)
            if response.status_code == 400 and not is_output_limit_error(response):
                # vLLM rejects a limit that exceeds the rest of its context. Without one, the context is the limit.
                response = self._post_messages(messages, None)
            completion = self._parse_completion(response)
        if completion.text:
            return build_answer(completion.text, truncated=completion.truncated)
        if completion.truncated:
            raise ValueError(
                f"The model used all {max_new_tokens} tokens, and up to {MAX_REASONING_TOKENS:,} more for reasoning, "
                "before it answered. Increase `max_new_tokens` or the server's context length."
            )
        raise ValueError(f"The server at {self._base_url.netloc.decode()} sent no answer.")

    def _parse_completion(self, response: httpx2.Response) -> Completion:
        """Return the completion in `response`. An output limit error counts as truncated reasoning."""
        if is_output_limit_error(response):
            return Completion("", has_reasoning=True, truncated=True)
        return parse_response(self._parse_json_body(response))

    def _post_messages(self, messages: list[Any], token_limit: int | None) -> httpx2.Response:
        """Request a completion, and repeat the request without each optional parameter that the server rejects."""
        rejected = self._rejected_parameters
        while True:
            parameters = build_parameters(token_limit, rejected, self._extra_body)
            body = {"model": self.model, "messages": messages, "stream": False, **parameters, **self._extra_body}
            body = {name: value for name, value in body.items() if value is not None}
            response = self._send_request("chat/completions", body)
            parameter = find_rejected_parameter(response, parameters)
            if parameter is None:
                break
            rejected |= {parameter}
        if response.is_success:
            self._rejected_parameters = rejected
        return response

    def _fetch_model_name(self) -> str | None:
        """Return the only model that the server lists, or None if it lists none: such a server may need no name."""
        response = self._send_request("models")
        if response.status_code == 404:
            return None
        names = [str(entry["id"]) for entry in self._parse_json_body(response).get("data") or ()]
        if len(names) > 1:
            name_list = ", ".join(names[:_MAX_LISTED_MODELS])
            raise ValueError(f"The server has several models. Set `model` (--host-model) to one of: {name_list}.")
        return names[0] if names else None

    def _send_request(self, path: str, body: dict[str, Any] | None = None) -> httpx2.Response:
        """POST `body`, or without one GET, through OpenAI's client. Return the last response, whatever its status."""
        import openai  # noqa: PLC0415 - The import is slow, and only remote hosts need it.

        url = str(self._base_url.copy_with(path=f"{self._base_url.path}/{path}"))
        headers = {"Authorization": f"Bearer {self._api_key}" if self._api_key else openai.omit}
        options: openai.RequestOptions = {"headers": headers}
        with httpx2.Client(
            **build_client_options(self._base_url), event_hooks={"request": [_filter_headers]}
        ) as http_client:
            # A non-empty `api_key` keeps the client from reading $OPENAI_API_KEY.
            client = openai.OpenAI(
                api_key="unused", base_url=self._base_url, max_retries=self._max_retries, http_client=http_client
            )
            try:
                if body is None:
                    return client.get(url, cast_to=httpx2.Response, options=options)
                return client.post(url, cast_to=httpx2.Response, body=body, options=options)
            except openai.APIStatusError as error:
                return error.response
            except openai.APIConnectionError as error:
                raise ConnectionError(describe_connection_error(self._base_url, error.__cause__ or error)) from None

    def _parse_json_body(self, response: httpx2.Response) -> dict[str, Any]:
        """Return the JSON object of a successful response. Otherwise raise ValueError, with the API key redacted."""
        detail = response.text
        with suppress(ValueError):
            document = response.json() if response.is_success else None
            if isinstance(document, dict):
                error = find_embedded_error(document)
                if error is None:
                    return document
                detail = str(error)
        if self._api_key:
            detail = detail.replace(self._api_key, "…")
        hint = f" Set ${API_KEY_VARIABLE} to its API key." if response.status_code == 401 else ""
        raise ValueError(
            f"The server at {self._base_url.netloc.decode()} replied {response.status_code}: "
            f"{detail[:_MAX_DETAIL_LENGTH]!r}.{hint}"
        )


def _filter_headers(request: httpx2.Request) -> None:
    """Remove the headers that the client derives from variables such as $OPENAI_ORG_ID, which are for OpenAI alone."""
    for name in list(request.headers):
        if not _ALLOWED_HEADERS.fullmatch(name):
            del request.headers[name]
