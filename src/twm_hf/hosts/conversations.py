"""Reading and building chat messages with video parts, in the format of Transformers."""

from collections.abc import Callable, Mapping, Sequence
from string import ascii_uppercase
from typing import Any

from ..selection import Selection

Part = dict[str, Any]
Message = dict[str, Any]
Conversation = list[Message]

# Keys of a video part, with the option of `select` that each sets. A later key overrides an earlier one.
_SELECT_OPTION_BY_KEY = {"video_start": "start", "video_end": "end", "start": "start", "end": "end", "query": "query"}
_NOT_FOUND_TEXT = "A search of the video did not find what is asked about. If the frames do not show it, say so.\n"


def is_conversation(value: Any) -> bool:
    """Return whether `value` is a non-empty sequence of messages, judging by its first item."""
    return isinstance(value, Sequence) and len(value) > 0 and isinstance(value[0], Mapping)


def has_string_content(message: Mapping[str, Any]) -> bool:
    """Return whether a message's content is a string or absent, and not a list of parts."""
    return isinstance(message.get("content"), str | None)


def get_content_parts(message: Mapping[str, Any]) -> list[Part]:
    """Return a message's content as copies of its parts, without the None values that `datasets` fills in."""
    content = message.get("content") or []
    parts = [{"type": "text", "text": content}] if isinstance(content, str) else content
    return [{key: value for key, value in part.items() if value is not None} for part in parts]


def get_message_text(message: Mapping[str, Any]) -> str:
    """Return the text parts of `message`, joined by newlines."""
    return "\n".join(part["text"] for part in get_content_parts(message) if part["type"] == "text").strip()


def get_part_source(part: Part) -> Any:
    """Return the content of an image, audio or video part: an object, a path, a URL or Base64 data.

    Raises:
        ValueError: `part` has none of those.
    """
    for key in (part["type"], "path", "url", "base64"):
        if key in part:
            return part[key]
    raise ValueError(f'This {part["type"]} part has none of the keys "{part["type"]}", "path" and "url".')


def get_select_options(part: Part) -> dict[str, Any]:
    """Return the `start`, `end` and `query` that a video part sets. lmms-eval writes `video_start` and `video_end`."""
    return {option: part[key] for key, option in _SELECT_OPTION_BY_KEY.items() if part.get(key) is not None}


def get_part_types(batch: Sequence[Conversation]) -> set[str]:
    """Return the types of all parts in `batch`, such as "text" and "video"."""
    return {part["type"] for conversation in batch for part in list_parts(conversation)}


def list_parts(conversation: Conversation) -> list[Part]:
    """Return the parts of all messages, in order."""
    return [part for message in conversation for part in get_content_parts(message)]


def list_video_parts(conversation: Conversation) -> list[Part]:
    """Return the video parts of all messages, in order."""
    return [part for part in list_parts(conversation) if part["type"] == "video"]


def list_selections(conversation: Conversation) -> list[Selection]:
    """Return the `Selection` of each video part, in order.

    Raises:
        TypeError: A video part contains something else, such as a path.
    """
    sources = list(map(get_part_source, list_video_parts(conversation)))
    for source in sources:
        if not isinstance(source, Selection):
            raise TypeError(
                f"A video part must contain a `Selection`, got {type(source).__name__}. "
                "Call `memory.select_in(messages)` first."
            )
    return sources


def find_video_question(conversation: Conversation, message_index: int) -> str | None:
    """Return the user's text that serves as the query for the videos of a message.

    Assistant messages are never read, so a reference answer cannot influence a selection.

    Args:
        conversation: The messages.
        message_index: The index of the message that contains the videos.

    Returns:
        The last user text before the next message with a video, or None if no user message has text. If there is no
        user text up to that message, the search continues past it.
    """
    question = None
    for index, message in enumerate(conversation):
        if index > message_index and question and list_video_parts([message]):
            break
        if message["role"] == "user":
            question = get_message_text(message) or question
    return question


def replace_parts(conversation: Conversation, convert_part: Callable[[Part, int], list[Part]]) -> Conversation:
    """Return a copy of `conversation` with each part replaced.

    Args:
        conversation: The messages. String content counts as one text part.
        convert_part: Takes a part and the index of its message, and returns the parts that replace it.

    Returns:
        Messages whose content is a list of parts. A message without content is unchanged.
    """
    messages = []
    for message_index, message in enumerate(conversation):
        parts = []
        for part in get_content_parts(message):
            parts += convert_part(part, message_index)
        messages.append({**message, "content": parts} if message.get("content") else message)
    return messages


def convert_image_urls(conversation: Conversation) -> Conversation:
    """Rewrite OpenAI's `image_url` parts as `image` parts, as processors do. String content stays a string."""
    messages = []
    for message in conversation:
        if has_string_content(message):
            messages.append(message)
        else:
            messages.append({**message, "content": list(map(_convert_image_url, get_content_parts(message)))})
    return messages


def _convert_image_url(part: Part) -> Part:
    if part["type"] != "image_url":
        return part
    source = get_part_source(part)
    return {"type": "image", "url": source["url"] if isinstance(source, Mapping) else source}


def insert_evidence_text(conversation: Conversation, escape: Callable[[str], str] = str) -> Conversation:
    """Return a copy of `conversation` in which each selection is followed by its `format_evidence_text`.

    Args:
        conversation: Messages whose video parts contain selections.
        escape: Applied to the inserted text.

    Returns:
        The messages. The text is prepended to the next part if that is a text part, and otherwise is a new part.
    """
    return [_insert_into_message(message, escape) for message in conversation]


def _insert_into_message(message: Message, escape: Callable[[str], str]) -> Message:
    """Apply `insert_evidence_text` to one message."""
    if not list_video_parts([message]):
        return message
    parts = []
    pending_text = ""
    for part in get_content_parts(message):
        if part["type"] == "text":
            part["text"] = pending_text + part["text"]
        elif pending_text:
            parts.append({"type": "text", "text": pending_text})
        parts.append(part)
        pending_text = escape(format_evidence_text(get_part_source(part))) if part["type"] == "video" else ""
    if pending_text:
        parts.append({"type": "text", "text": pending_text})
    return {**message, "content": parts}


def format_evidence_text(selection: Selection) -> str:
    """Return the transcript and OCR lines of `selection` in time order, each with its timestamp.

    If the query was not found and no evidence was skipped, a last line states that.
    """
    labelled_lines = [(line, "Said") for line in selection.lines]
    labelled_lines += [(line, "On screen") for line in selection.written]
    text = "".join(f"{label} at {line.start:.1f} s: {line.text}\n" for line, label in sorted(labelled_lines))
    is_absent = selection.found is False and not selection.skipped_evidence
    return text + _NOT_FOUND_TEXT if is_absent else text


def build_single_turn(selection: Selection, question: str | None) -> Conversation:
    """Return one user message with `selection` and `question`, which defaults to the selection's query.

    Raises:
        ValueError: There is neither a question nor a query.
    """
    question = question or selection.query
    if not question:
        raise ValueError("`question` is required, because the selection has no query.")
    return [{"role": "user", "content": [{"type": "video", "video": selection}, {"type": "text", "text": question}]}]


def format_multiple_choice_prompt(question: str, choices: Sequence[str]) -> str:
    """Return a multiple-choice prompt that labels `choices` A, B, C and so on, and asks for the letter."""
    choice_lines = "".join(f"{letter}. {choice}\n" for letter, choice in zip(ascii_uppercase, choices, strict=False))
    return f"Question: {question}\nChoices:\n{choice_lines}Answer with the letter."


def format_question(row: Mapping[str, Any]) -> str:
    """Return the prompt for a training row.

    Args:
        row: Has "question" (or "text") and "answer", and optionally "choices".

    Returns:
        The question, as a multiple-choice prompt if the row has choices.

    Raises:
        ValueError: The question or the answer is missing or empty.
    """
    question = row.get("question") or row.get("text")
    answer = row.get("answer")
    if not question or answer in (None, ""):
        raise ValueError(
            f'A training row needs a "question" (or "text") and an "answer", got {question!r} and {answer!r}.'
        )
    return format_multiple_choice_prompt(question, row["choices"]) if row.get("choices") else str(question)


def build_training_messages(row: Mapping[str, Any], video_part: Part) -> Conversation:
    """Return the user message and the assistant message for a training row.

    Args:
        row: See `format_question`.
        video_part: The part that precedes the question.

    Returns:
        Two messages. An answer that is one of the choices is replaced by its letter.

    Raises:
        ValueError: The question or the answer is missing or empty.
    """
    question = format_question(row)
    letter_by_choice = dict(zip(row.get("choices") or (), ascii_uppercase, strict=False))
    answer = str(row["answer"])
    return [
        {"role": "user", "content": [video_part, {"type": "text", "text": question}]},
        {"role": "assistant", "content": [{"type": "text", "text": letter_by_choice.get(answer, answer)}]},
    ]
