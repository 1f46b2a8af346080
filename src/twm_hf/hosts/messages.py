"""Converting selections into chat message parts, with a timestamp label before each image and audio segment."""

import math
import warnings
from base64 import b64encode
from collections.abc import Sequence
from io import BytesIO
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from ..selection import Selection
from ..storage.wav import to_wav
from .control_tokens import escape_all_tags, escape_common_tokens
from .conversations import (
    Conversation,
    Part,
    build_single_turn,
    format_evidence_text,
    get_content_parts,
    get_part_source,
    has_string_content,
    insert_evidence_text,
    list_selections,
    replace_parts,
)

# The pixel budgets are in tokens of Qwen2.5-VL, which uses one token for each 28 by 28 pixels.
_PIXELS_PER_TOKEN = 28 * 28
# This leaves 1,024 tokens for text in a context of 4,096.
_MAX_SELECTION_PIXELS = 3072 * _PIXELS_PER_TOKEN
_MIN_FRAME_PIXELS = 128 * _PIXELS_PER_TOKEN
_MAX_FRAME_PIXELS = 768 * _PIXELS_PER_TOKEN

# Ollama encodes an image for Qwen-VL as at least 1,024 tokens, and its default context has 4,096.
DEFAULT_MAX_IMAGES = 3
_PIXELS_PER_IMAGE = 1024 * _PIXELS_PER_TOKEN

_JPEG_QUALITY = 90


class UnheardAudioWarning(UserWarning):
    """A selection contains audio that the host does not receive."""


class _LabelledPart(NamedTuple):
    """An image or audio part, with its start in the video and the text that precedes it."""

    seconds: float
    label: str
    part: Part


def warn_about_ignored_audio(selection: Selection) -> None:
    """Issue an `UnheardAudioWarning` if `selection` contains audio."""
    if selection.audio_spans:
        message = (
            "The host does not receive the selected audio. "
            'Pass `speech=True` to send transcript lines, or `keep="visual"` to select no audio.'
        )
        warnings.warn(message, UnheardAudioWarning, stacklevel=3)


def scale_frames(selection: Selection, longest_side: int | None = None) -> list[Image.Image]:
    """Return the frames of `selection` as images, downscaled with their aspect ratio preserved.

    Args:
        selection: The selection.
        longest_side: The maximum width and height, in pixels. By default, the frames share 2.4 megapixels, with 0.1
            to 0.6 each.

    Returns:
        One image for each frame. Smaller frames are not upscaled.

    Raises:
        ValueError: `longest_side` is less than 1.
    """
    if longest_side is not None and longest_side < 1:
        raise ValueError(f"`longest_side` must be at least 1, got {longest_side}.")
    images = [Image.fromarray(frame) for frame in selection.frames]
    for image in images:
        if longest_side is None:
            pixel_budget = min(max(_MAX_SELECTION_PIXELS / len(images), _MIN_FRAME_PIXELS), _MAX_FRAME_PIXELS)
            _limit_pixel_count(image, pixel_budget)
        else:
            image.thumbnail((longest_side, longest_side))
    return images


def _limit_pixel_count(image: Image.Image, max_pixels: float) -> None:
    """Downscale `image` in place to about `max_pixels`, if it is larger."""
    scale = math.sqrt(max_pixels / math.prod(image.size))
    longest_side = int(max(image.size) * scale)
    image.thumbnail((longest_side, longest_side))


def build_timed_parts(
    selection: Selection, images: Sequence[Image.Image], *, audio: bool, frames_per_image: int = 1
) -> list[Part]:
    """Return the frames and audio of `selection` as message parts, in time order.

    Args:
        selection: The selection.
        images: One image for each of its frames, usually from `scale_frames`.
        audio: Include the audio segments.
        frames_per_image: The number of consecutive frames that are combined into one image, as a grid.

    Returns:
        A text part with the video's duration. Then, for each image and audio segment, a text part with its timestamps,
        followed by the media part.
    """
    labelled_parts = []
    for first_index in range(0, len(selection), frames_per_image):
        group = slice(first_index, first_index + frames_per_image)
        timestamps = selection.seconds[group]
        time_list = ", ".join(f"{seconds:.1f} s" for seconds in timestamps)
        label = f"Frame at {time_list}:" if len(timestamps) == 1 else f"Frames at {time_list}, in reading order:"
        image_part = {"type": "image", "image": _build_grid(images[group])}
        labelled_parts.append(_LabelledPart(timestamps[0], label, image_part))
    if audio:
        for (start, end), samples in zip(selection.audio_spans, selection.audio, strict=True):
            label = f"Sound from {start:.1f} s to {end:.1f} s:"
            labelled_parts.append(_LabelledPart(start, label, {"type": "audio", "audio": samples}))

    parts = [{"type": "text", "text": f"From a recording of {selection.duration:.1f} s.\n"}]
    for _, label, part in sorted(labelled_parts, key=lambda labelled_part: labelled_part.seconds):
        parts += [{"type": "text", "text": label}, part]
    return parts


def _build_grid(images: Sequence[Image.Image]) -> Image.Image:
    """Paste `images`, which have the same size, row by row into the grid whose longest side is shortest."""
    width, height = images[0].size

    def compute_grid_size(column_count: int) -> tuple[int, int]:
        row_count = math.ceil(len(images) / column_count)
        return column_count * width, row_count * height

    column_count = min(range(1, len(images) + 1), key=lambda count: max(compute_grid_size(count)))
    grid = Image.new("RGB", compute_grid_size(column_count))
    for index, image in enumerate(images):
        row, column = divmod(index, column_count)
        grid.paste(image, (column * width, row * height))
    return grid


def get_images_per_video(max_images: int | None, video_count: int) -> int | None:
    """Divide a request's image limit among its videos.

    Args:
        max_images: The limit for the request, or None for no limit.
        video_count: The number of videos in the request.

    Returns:
        The limit for each video, which is at least 1, or None for no limit.

    Raises:
        ValueError: `max_images` is less than 1.
    """
    if max_images is None:
        return None
    if max_images < 1:
        raise ValueError(f"`max_images` must be at least 1, got {max_images}.")
    return max(1, max_images // max(1, video_count))


def build_video_parts(
    selection: Selection,
    preceding_parts: Sequence[Any] = (),
    *,
    max_images: int | None,
    audio: bool = False,
    longest_side: int | None = None,
) -> list[Part]:
    """Build the OpenAI-style content parts that replace one video in a message.

    Args:
        selection: The video's selection.
        preceding_parts: The message's parts before the video. Image numbers continue from theirs.
        max_images: The limit for this video, from `get_images_per_video`.
        audio: Include the selection's audio.
        longest_side: See `host_inputs`.

    Returns:
        Labelled images and audio, followed by the selection's lines.
    """
    parts = _build_media_parts(selection, preceding_parts, max_images, audio, longest_side)
    evidence_text = escape_all_tags(format_evidence_text(selection))
    return [*parts, {"type": "text", "text": evidence_text}] if evidence_text else parts


def _build_media_parts(
    selection: Selection, preceding_parts: Sequence[Any], max_images: int | None, audio: bool, longest_side: int | None
) -> list[Part]:
    """Return the labelled, encoded images and audio of `selection`. The arguments are as for `build_video_parts`."""
    if not audio:
        warn_about_ignored_audio(selection)
    frames = scale_frames(selection, longest_side)
    frames_per_image = max(1, math.ceil(len(frames) / max_images)) if max_images else 1
    parts = build_timed_parts(selection, frames, audio=audio, frames_per_image=frames_per_image)
    image_indices = [index for index, part in enumerate(parts) if part["type"] == "image"]
    preceding_count = sum(isinstance(part, dict) and "image_url" in part for part in preceding_parts)
    for number, index in enumerate(image_indices, start=preceding_count + 1):
        # Some servers move all images in front of the text. The number then links a label to its image.
        parts[index - 1]["text"] += f" (image {number})"
        if max_images and longest_side is None:
            pixel_budget = min(_MAX_SELECTION_PIXELS, max_images * _PIXELS_PER_IMAGE) / len(image_indices)
            _limit_pixel_count(parts[index]["image"], max(pixel_budget, frames_per_image * _MIN_FRAME_PIXELS))
    return list(map(_encode_part, parts))


def _encode_part(part: Part) -> Part:
    """Convert a part with audio samples or a PIL image to OpenAI's Base64 format. Return other parts unchanged."""
    if isinstance(part.get("audio"), np.ndarray):
        return {"type": "input_audio", "input_audio": {"data": encode_wav_base64(part["audio"]), "format": "wav"}}
    if isinstance(part.get("image"), Image.Image):
        return {"type": "image_url", "image_url": {"url": encode_jpeg_url(part["image"].convert("RGB"))}}
    return part


def openai_messages(
    kept: Selection | Conversation,
    question: str | None = None,
    *,
    audio: bool = False,
    longest_side: int | None = None,
    max_images: int | None = DEFAULT_MAX_IMAGES,
) -> list[Part]:
    """Build `messages` for an OpenAI-style chat endpoint, such as vLLM's or that of `transformers serve`.

    Args:
        kept: A selection, or messages whose video parts contain selections. Their other parts stay as they are.
        question: By default the selection's query.
        audio: Include the audio. Servers reject it for a model without audio input.
        longest_side: See `host_inputs`.
        max_images: The maximum number of images. If there are more frames, they are combined into grids. None sends
            each frame as a separate image. The default fits Ollama's default context of 4,096 tokens.

    Returns:
        The messages, ready for JSON.

    Raises:
        ValueError: There is no question, a question is given with messages, or `max_images` is less than 1.
    """
    if isinstance(kept, Selection):
        conversation = build_single_turn(kept, escape_common_tokens(question or kept.query or ""))
    elif question:
        raise ValueError(f"`question` must be None for messages, which contain their own question, got {question!r}.")
    else:
        conversation = kept
    images_per_video = get_images_per_video(max_images, len(list_selections(conversation)))
    messages = []
    for message in insert_evidence_text(conversation, escape_all_tags):
        parts: list[Part] = []
        for part in get_content_parts(message):
            if part["type"] == "video":
                parts += _build_media_parts(get_part_source(part), parts, images_per_video, audio, longest_side)
            else:
                parts.append(_encode_part(part))
        messages.append(message if has_string_content(message) else {**message, "content": parts})
    return messages


def build_placeholder_messages(conversation: Conversation) -> Conversation:
    """Return `conversation` in TRL's format, in which the images are stored separately from the messages.

    Args:
        conversation: Messages whose video parts contain selections.

    Returns:
        Messages with a timestamp label and an empty image part for each frame. Each part has the keys "type" and
        "text".
    """

    def expand_part(part: Part, _: int) -> list[Part]:
        parts = [part]
        if part["type"] == "video":
            selection = get_part_source(part)
            parts = build_timed_parts(selection, scale_frames(selection, longest_side=1), audio=False)
        return [{"type": new_part["type"], "text": new_part.get("text")} for new_part in parts]

    return replace_parts(insert_evidence_text(conversation), expand_part)


def encode_jpeg_url(image: Image.Image) -> str:
    """Return `image` as a JPEG data URL."""
    buffer = BytesIO()
    image.save(buffer, "JPEG", quality=_JPEG_QUALITY)
    return f"data:image/jpeg;base64,{b64encode(buffer.getvalue()).decode()}"


def encode_wav_base64(samples: NDArray[np.float32]) -> str:
    """Return an audio segment of a selection as a Base64-encoded WAV file."""
    return b64encode(to_wav(samples)).decode()
