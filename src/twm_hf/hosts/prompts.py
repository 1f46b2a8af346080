"""Rendering conversations that contain selections as prompt strings, with a host's chat template."""

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any

import transformers
from jinja2 import TemplateError
from PIL import Image

from .capabilities import has_audio_processor, supports_audio, validate_selection
from .control_tokens import escape_processor_tokens
from .conversations import (
    Conversation,
    Message,
    Part,
    convert_image_urls,
    get_part_source,
    get_part_types,
    has_string_content,
    insert_evidence_text,
    list_selections,
    replace_parts,
)
from .messages import build_timed_parts

# A chat template needs only the position of each frame, not its pixels.
_PLACEHOLDER_IMAGE = Image.new("RGB", (1, 1))
_MEDIA_TYPES = ("image", "video", "audio")


def render_prompts(
    processor: Any, batch: Sequence[Conversation], template_options: Mapping[str, Any], config: Any = None
) -> list[str]:
    """Return the prompt of each conversation, with a placeholder for each image, video and audio segment.

    The media themselves are not processed.

    Args:
        processor: The host's processor.
        batch: Conversations whose video parts contain selections.
        template_options: Options for `apply_chat_template`. `sanitize_control_tokens` escapes control tokens in all
            messages (True), in none (False), or in the user's (None, the default).
        config: The host model's configuration, if it is available.

    Returns:
        One prompt for each conversation.

    Raises:
        ValueError: A selection has no content for this host, or there is an audio part and the host accepts no audio.
    """
    batch = list(map(convert_image_urls, batch))
    accepts_audio = supports_audio(processor, config)
    for conversation in batch:
        for selection in list_selections(conversation):
            validate_selection(selection, processor, accepts_audio=accepts_audio)
    # Without a configuration, a caller's own audio part is evidence that the model accepts audio.
    accepts_audio_parts = accepts_audio or (config is None and has_audio_processor(processor))
    if "audio" in get_part_types(batch) and not accepts_audio_parts:
        raise ValueError("The messages contain an audio part, but this host does not accept audio.")

    template_options = dict(template_options)
    sanitize = template_options.pop("sanitize_control_tokens", None)
    as_videos = uses_video_inputs(processor, batch)
    preserves_order = as_videos or _is_part_order_preserved(processor, template_options.get("chat_template"))
    escape = partial(escape_processor_tokens, processor=processor)

    def expand_part(part: Part, _: int) -> list[Part]:
        """Replace a video with labelled images where necessary, and keep each image next to its label."""
        parts = [part]
        if part["type"] == "video":
            selection = get_part_source(part)
            if not as_videos or len(selection) == 0:
                placeholders = [_PLACEHOLDER_IMAGE] * len(selection)
                parts = build_timed_parts(selection, placeholders, audio=accepts_audio and not as_videos)
        if preserves_order or part["type"] not in ("image", "video"):
            return parts
        return [_merge_into_text_part(parts, processor.image_token)]

    prompts = []
    for conversation in batch:
        escaped = _escape_messages(conversation, escape, sanitize)
        expanded = replace_parts(insert_evidence_text(escaped, escape), expand_part)
        restored = _restore_string_content(processor, conversation, expanded, template_options)
        prompts.append(_apply_chat_template(processor, restored, **template_options))
    return prompts


def uses_video_inputs(processor: Any, batch: Sequence[Conversation]) -> bool:
    """Return whether the selections in `batch` go to `processor` as videos, instead of as labelled images.

    Only SmolVLM and Qwen3-VL write a timestamp for each frame of a video. Other hosts need the timestamps as text
    between images. A batch with image or audio parts always uses images.
    """
    writes_timestamps = isinstance(processor, transformers.SmolVLMProcessor | transformers.Qwen3VLProcessor)
    return writes_timestamps and get_part_types(batch).isdisjoint({"image", "audio"})


def _is_part_order_preserved(processor: Any, chat_template: str | None) -> bool:
    """Return whether the chat template renders an image between the two texts that surround it.

    LLaVA's templates move all images in front of all texts, which would separate each frame from its timestamp.
    """
    marker = {"type": "text", "text": "@"}
    message = {"role": "user", "content": [marker, {"type": "image"}, marker]}
    prompt = _apply_chat_template(processor, [message], chat_template=chat_template)
    return "@@" not in "".join(prompt.split())


def _merge_into_text_part(parts: list[Part], image_token: str) -> Part:
    """Return `parts` as a single text part with `image_token` for each image, which a template cannot reorder."""
    return {"type": "text", "text": "".join(part.get("text", f"{image_token}\n") for part in parts)}


def _escape_messages(conversation: Conversation, escape: Callable[[str], str], sanitize: bool | None) -> Conversation:
    """Apply `escape` to the text of all messages if `sanitize` is True, or of the user's if it is None."""

    def escape_part(part: Part, _: int) -> list[Part]:
        return [part | {"text": escape(part["text"])} if part["type"] == "text" else part]

    messages = []
    for message in conversation:
        # Tokens such as <think> are ordinary content of the other roles' messages.
        should_escape = message["role"] == "user" if sanitize is None else sanitize
        messages += replace_parts([message], escape_part) if should_escape else [message]
    return messages


def _restore_string_content(
    processor: Any, original: Conversation, expanded: Conversation, template_options: Mapping[str, Any]
) -> Conversation:
    """Return `expanded`, with string content in each message that has it in `original`, if the template renders that.

    Some templates require a string for a system or tool message. Others silently omit one. A trial rendering with
    markers shows which applies.
    """
    markers = {
        index: f"STRING_CONTENT_{index}_"
        for index, message in enumerate(original)
        if message.get("content") and has_string_content(message)
    }
    if not markers:
        return expanded
    probe = list(expanded)
    for index, marker in markers.items():
        probe[index] = {**expanded[index], "content": marker}
    try:
        probe_prompt = _apply_chat_template(processor, probe, **{**template_options, "continue_final_message": False})
    except TemplateError, TypeError:
        return expanded
    restored = list(expanded)
    for index, marker in markers.items():
        if marker in probe_prompt:
            restored[index] = {**expanded[index], "content": expanded[index]["content"][0]["text"]}
    return restored


def _apply_chat_template(processor: Any, conversation: Conversation, **options: Any) -> str:
    """Render `conversation` as a string, by default with a generation prompt."""
    messages = list(map(_remove_media_data, conversation))
    options = {"add_generation_prompt": True, **options}
    return str(processor.apply_chat_template(messages, **options, tokenize=False))


def _remove_media_data(message: Message) -> Message:
    """Return a copy of `message` whose image, video and audio parts have only their type."""

    def remove_data(part: Part, _: int) -> list[Part]:
        return [{"type": part["type"]} if part["type"] in _MEDIA_TYPES else part]

    return message if has_string_content(message) else replace_parts([message], remove_data)[0]
