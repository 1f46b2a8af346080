"""Replacing the videos in a Chat Completions or Responses request. The upstream validates everything else."""

from collections.abc import Callable, Mapping
from typing import Any

from ..hosts.conversations import Part, find_video_question, list_video_parts
from ..hosts.messages import build_video_parts, get_images_per_video
from ..query.parser import MAX_QUERY_CHARACTERS
from ..selection import Selection
from .client_messages import truncate_text
from .request_options import SelectOptions
from .selections_header import Report
from .video_references import VideoReference

# Returns None for a UUID that the proxy does not know.
FrameSelector = Callable[[VideoReference, SelectOptions], Selection | None]

# vLLM's default limit per prompt.
_MAX_VIDEOS = 999
# vLLM and `transformers serve` use the first, and llama.cpp both.
_VIDEO_TYPES = ("video_url", "input_video")
_UNSEARCHED_WARNING = "The part has no URL or data that the proxy knows, and was forwarded without a search."
_LONG_QUERY_WARNING = f"The question exceeds {MAX_QUERY_CHARACTERS:,} characters. Only its start and end were searched."


def replace_videos(
    request: dict[str, Any],
    select_frames: FrameSelector,
    *,
    max_images: int | None,
    is_responses_api: bool = False,
    **part_options: Any,
) -> list[Report]:
    """Replace each video part of a request, in place, with its selected frames.

    Args:
        request: The parsed body.
        select_frames: Searches one video.
        max_images: As for `openai_messages`, shared between the videos.
        is_responses_api: Whether `request` has the Responses API's `input` instead of `messages`.
        **part_options: Keyword arguments for `build_video_parts`.

    Returns:
        One report per video, for `format_selections_header`.

    Raises:
        ValueError: A video part is malformed or unreadable, or there are too many.
    """
    messages = _list_messages(request, is_responses_api=is_responses_api)
    outlines = [_build_message_outline(role, content) for role, content in messages]
    video_count = len(list_video_parts(outlines))
    if video_count > _MAX_VIDEOS:
        raise ValueError(f"The request has {video_count} videos, above the limit of {_MAX_VIDEOS}.")
    images_per_video = get_images_per_video(max_images, video_count)
    frame_metadata = _get_frame_metadata(request)
    reports: list[Report] = []

    def replace_part(part: Any, question: str | None, preceding_parts: list[Part]) -> list[Part]:
        if not _is_video(part):
            return [part]
        reference, fields = _parse_video_part(part, frame_metadata)
        query, warnings = _prepare_query(fields.get("query", question))
        search_options = SelectOptions.model_validate(fields | {"query": query}, extra="ignore")
        selection = select_frames(reference, search_options)
        if selection is None:
            reports.append(_build_report(None, [_UNSEARCHED_WARNING]))
            return [part]
        selection = selection.surest()
        reports.append(_build_report(selection, warnings))
        parts = build_video_parts(selection, preceding_parts, max_images=images_per_video, **part_options)
        return list(map(_convert_to_responses_part, parts)) if is_responses_api else parts

    for index, (_, content) in enumerate(messages):
        if list_video_parts([outlines[index]]):
            question = find_video_question(outlines, index)
            new_parts: list[Part] = []
            for part in content:
                new_parts += replace_part(part, question, new_parts)
            content[:] = new_parts
    if reports and not any(_has_video(content) for _, content in messages):
        _remove_frame_metadata(request)
    return reports


def _get_frame_metadata(request: dict[str, Any]) -> Mapping[str, Any]:
    """Return vLLM's `media_io_kwargs.video`, or an empty mapping if it is absent or malformed."""
    media_options = request.get("media_io_kwargs")
    metadata = media_options.get("video") if isinstance(media_options, dict) else None
    return metadata if isinstance(metadata, dict) else {}


def _remove_frame_metadata(request: dict[str, Any]) -> None:
    """Remove `media_io_kwargs.video`, which describes replaced videos. vLLM rejects it from untrusted clients."""
    media_options = request.get("media_io_kwargs")
    if isinstance(media_options, dict):
        media_options.pop("video", None)
        if not media_options:
            del request["media_io_kwargs"]


def _list_messages(request: dict[str, Any], *, is_responses_api: bool) -> list[tuple[Any, Any]]:
    """Return the role and the content of each message. A content list is the request's own, not a copy."""
    items = request.get("input" if is_responses_api else "messages")
    if not isinstance(items, list):
        return []
    # `transformers serve` accepts the parts of a single user message directly in `input`.
    if is_responses_api and _has_video(items):
        return [("user", items)]
    return [(item.get("role"), item.get("content", item.get("output"))) for item in items if isinstance(item, dict)]


def _has_video(content: Any) -> bool:
    return isinstance(content, list) and any(map(_is_video, content))


def _is_video(part: Any) -> bool:
    if not isinstance(part, dict):
        return False
    # vLLM accepts a part without a type.
    if part.get("type") is None:
        return "video_url" in part and (part["video_url"] is not None or "uuid" in part)
    return part["type"] in _VIDEO_TYPES


def _build_message_outline(role: Any, content: Any) -> dict[str, Any]:
    """Return a message with only its texts, and a placeholder for each video."""
    parts: list[Part] = []
    is_part_list = isinstance(content, list)
    for part in content if is_part_list else [content]:
        text = part.get("text") if isinstance(part, dict) else part
        if is_part_list and _is_video(part):
            parts.append({"type": "video"})
        elif isinstance(text, str):
            parts.append({"type": "text", "text": text})
    return {"role": role, "content": parts}


def _parse_video_part(part: Part, frame_metadata: Mapping[str, Any]) -> tuple[VideoReference, dict[str, Any]]:
    """Return the video that a part names, and the fields beside its URL, which may be meant for other servers."""
    value = part.get("video_url") or part.get("input_video")
    fields = value if isinstance(value, dict) else {"url": value}
    url = fields.get("url") or fields.get("data") or None
    uuid = part.get("uuid") if isinstance(part.get("uuid"), str) else None
    has_identifier = bool(uuid or part.get("file_id") or fields.get("file_id"))
    if not (isinstance(url, str) or (url is None and has_identifier)):
        raise ValueError('A video part looks like {"type": "video_url", "video_url": {"url": "..."}}.')
    return VideoReference(url, uuid, frame_metadata), fields


def _prepare_query(text: Any) -> tuple[Any, list[str]]:
    """Return a valid query for any chat text, and a warning if part of the text is not searched."""
    if not isinstance(text, str):
        return text, []
    # A client that cuts a string inside an emoji leaves a lone surrogate.
    text = text.encode(errors="ignore").decode()
    warnings = [_LONG_QUERY_WARNING] if len(text) > MAX_QUERY_CHARACTERS else []
    return truncate_text(text, MAX_QUERY_CHARACTERS), warnings


def _build_report(selection: Selection | None, warnings: list[str]) -> Report:
    if selection is None:
        return {"seconds": [], "found": None, "confidence": None, "skipped_evidence": [], "warnings": warnings}
    return {
        "seconds": selection.seconds,
        "found": selection.found,
        "confidence": selection.confidence,
        "skipped_evidence": selection.skipped_evidence,
        "warnings": [*warnings, *selection.warnings],
    }


def _convert_to_responses_part(part: Part) -> Part:
    """Convert a text or image part of Chat Completions to its form in the Responses API."""
    if part["type"] == "text":
        return {"type": "input_text", "text": part["text"]}
    if part["type"] == "image_url":
        return {"type": "input_image", "image_url": part["image_url"]["url"], "detail": "auto"}
    return part
