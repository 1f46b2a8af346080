"""The differences between servers of the Chat Completions API: the parameters they accept, and their responses."""

import re
from collections.abc import Collection, Mapping
from contextlib import suppress
from typing import Any

import httpx2

from .reasoning import Completion, parse_completion

# Each optional parameter, with a pattern for the error messages that reject it.
_REJECTION_PATTERNS = {
    "chat_template_kwargs": "chat_template_kwargs|enable_thinking",
    "reasoning_effort": r"reasoning|think",
    "max_tokens": "max_completion_tokens",
    "temperature": "temperature",
}
_REASONING_FIELDS = {"chat_template_kwargs", "reasoning_effort", "reasoning"}
_TOKEN_LIMIT_FIELDS = {"max_tokens", "max_completion_tokens"}


def build_parameters(
    token_limit: int | None, rejected: Collection[str], extra_body: Mapping[str, Any]
) -> dict[str, Any]:
    """Return the default parameters of a request.

    Args:
        token_limit: The maximum number of tokens to generate, or None for the server's default.
        rejected: Parameters that the server does not accept.
        extra_body: The caller's own fields. Defaults that could conflict with them are omitted.

    Returns:
        Fields for the request body: temperature 0, the token limit, and the fields that disable reasoning.
    """
    parameters: dict[str, Any] = {"temperature": 0}
    if token_limit is not None and _TOKEN_LIMIT_FIELDS.isdisjoint(extra_body):
        # OpenAI's reasoning models accept only the new name, and older servers silently ignore it.
        parameters["max_completion_tokens" if "max_tokens" in rejected else "max_tokens"] = token_limit
    if _REASONING_FIELDS.isdisjoint(extra_body):
        parameters["reasoning_effort"] = "none"  # For Ollama and OpenAI.
        parameters["chat_template_kwargs"] = {"enable_thinking": False}  # For vLLM, llama.cpp and `transformers serve`.
    return {name: value for name, value in parameters.items() if name not in rejected and name not in extra_body}


def find_rejected_parameter(response: httpx2.Response, parameters: Collection[str]) -> str | None:
    """Return the optional parameter among `parameters` that `response` rejects, or None."""
    if response.status_code not in (400, 422):
        return None
    candidates = [name for name in _REJECTION_PATTERNS if name in parameters]
    with suppress(ValueError):
        match response.json():
            case {"error": {"param": str(name)}} if name in candidates:
                return name
    for name in candidates:
        if re.search(_REJECTION_PATTERNS[name], response.text, re.IGNORECASE):
            return name
    return None


def is_output_limit_error(response: httpx2.Response) -> bool:
    """Return whether `response` is OpenAI's error for a token limit that was reached during reasoning."""
    return response.status_code == 400 and "output limit was reached" in response.text


def find_embedded_error(document: Mapping[str, Any]) -> Any:
    """Return the error in a response with status 200, as OpenRouter reports a provider's failure, or None."""
    match document:
        case {"error": error} if error:
            return error
        case {"choices": [{"error": error}, *_]} if error:
            return error
        case {"choices": [{"finish_reason": "error"}, *_]}:
            return "finish_reason is error"
    return None


def parse_response(document: Mapping[str, Any]) -> Completion:
    """Return the first choice of a chat completion. Its text is empty if there is no answer."""
    match document:
        case {"choices": [dict(choice), *_]}:
            message = choice.get("message") or {}
        case _:
            return Completion("", has_reasoning=False, truncated=False)
    content = message.get("content") or message.get("refusal") or ""
    if isinstance(content, list):
        content = "".join(part["text"] for part in content if part.get("type") == "text")

    finish_reason = choice.get("finish_reason")
    completion = parse_completion(content, truncated=finish_reason == "length")
    if finish_reason == "content_filter":
        return Completion(completion.text, has_reasoning=False, truncated=bool(completion.text))

    token_details = (document.get("usage") or {}).get("completion_tokens_details") or {}
    reasoning = message.get("reasoning") or message.get("reasoning_content") or token_details.get("reasoning_tokens")
    # A server that hides the reasoning reports it only as tokens that produced no text.
    has_reasoning = completion.has_reasoning or bool(reasoning) or not completion.text
    return completion._replace(has_reasoning=has_reasoning)
