"""Converting selections into the input tensors of a Transformers model, with timestamps if the model accepts them."""

from collections.abc import Mapping, Sequence
from copy import copy
from typing import Any

import numpy as np
import torch
import transformers
from numpy.typing import NDArray
from PIL import Image
from transformers import BatchFeature
from transformers.audio_utils import load_audio
from transformers.image_utils import load_image
from transformers.video_utils import VideoMetadata

from ..media.audio import resample_audio
from ..selection import Selection
from .capabilities import (
    get_fixed_frame_count,
    has_audio_processor,
    has_fixed_frame_count,
    supports_audio,
    validate_prompt_length,
    validate_selection,
)
from .conversations import (
    Conversation,
    build_single_turn,
    convert_image_urls,
    find_video_question,
    get_part_source,
    get_part_types,
    is_conversation,
    list_parts,
    list_selections,
)
from .messages import scale_frames
from .processor_options import merge_processor_kwargs, redirect_video_kwargs
from .prompts import render_prompts, uses_video_inputs

# Image processor options that split an image into tiles, each of which costs as many tokens as a whole frame.
_TILING_OPTIONS = ("crop_to_patches", "do_image_splitting", "do_pan_and_scan")
# Processors compute a timestamp as index / fps. At this rate, an index is a timestamp in milliseconds.
_TIMESTAMP_FPS = 1000


def host_inputs(
    processor: Any,
    kept: Selection | Conversation | Sequence[Selection] | Sequence[Conversation],
    question: str | Sequence[str] | None = None,
    *,
    config: Any = None,
    longest_side: int | None = None,
    enable_thinking: bool | None = None,
) -> BatchFeature:
    """Return the `inputs` for `model.generate(**inputs)`, or for X-CLIP `model(**inputs)`.

    Args:
        processor: The host's processor.
        kept: A selection, or messages whose video parts contain selections, or a batch of either.
        question: One text for all, or one per selection. By default each selection's query. For X-CLIP, the texts
            to compare the videos with. With "", GIT generates a caption.
        config: The host model's configuration. GIT and X-CLIP need it, for their frame count. With it, a prompt
            that is longer than the model's context raises an error.
        longest_side: The maximum width and height of a frame, in pixels. By default, the frames of a selection share
            2.4 megapixels, with 0.1 to 0.6 each.
        enable_thinking: The value for chat templates that have this variable. None keeps the template's default.

    Returns:
        PyTorch tensors, padded on the left.

    Raises:
        ValueError: The host cannot accept a selection, or the prompt is longer than its context.
    """
    processor = getattr(processor, "__wrapped__", processor)
    batch: list[Any] = [kept] if isinstance(kept, Selection) or is_conversation(kept) else list(kept)
    if all(isinstance(item, Selection) for item in batch):
        if has_fixed_frame_count(processor):
            return _prepare_fixed_frame_inputs(processor, batch, question, config)
        batch = _build_conversations(batch, question)
    elif question:
        raise ValueError(f"`question` must be None for messages, which contain their own question, got {question!r}.")

    template_options = {}
    if enable_thinking is not None and "enable_thinking" in str(processor.chat_template):
        template_options["enable_thinking"] = enable_thinking
    return prepare_conversation_inputs(
        processor, batch, config=config, longest_side=longest_side, template=template_options
    )


def _build_conversations(selections: list[Selection], question: str | Sequence[str] | None) -> list[Conversation]:
    """Return a single-turn conversation for each selection. `question` is as for `host_inputs`."""
    is_shared = question is None or isinstance(question, str)
    questions: list[Any] = [question] * len(selections) if is_shared else list(question or ())
    if len(questions) != len(selections):
        raise ValueError(f"There are {len(selections)} selections but {len(questions)} questions.")
    return list(map(build_single_turn, selections, questions, strict=True))


def prepare_conversation_inputs(
    processor: Any,
    batch: Sequence[Conversation],
    *,
    config: Any = None,
    longest_side: int | None = None,
    template: Mapping[str, Any] = {},
    text: Mapping[str, Any] = {},
    processor_kwargs: Mapping[str, Any] = {},
) -> BatchFeature:
    """Return the model inputs for a batch of conversations.

    Args:
        processor: The host's processor.
        batch: Conversations whose video parts contain selections.
        config: See `host_inputs`.
        longest_side: See `host_inputs`.
        template: Options for the chat template. See `render_prompts`.
        text: Options for the tokenizer.
        processor_kwargs: Options for the processor's call. They override all defaults.

    Returns:
        By default PyTorch tensors, padded on the left.

    Raises:
        ValueError: The host cannot accept a conversation or an option, or a prompt is longer than its context.
    """
    batch = list(map(convert_image_urls, batch))
    if has_fixed_frame_count(processor):
        return _prepare_fixed_frame_conversations(processor, batch, config, processor_kwargs)

    prompts = render_prompts(processor, batch, template, config)
    if uses_video_inputs(processor, batch):
        media_arguments = _build_video_arguments(processor, batch, longest_side)
    else:
        media_arguments = _build_image_arguments(processor, batch, longest_side, supports_audio(processor, config))
        has_other_images = "image" in get_part_types(batch)
        processor_kwargs = redirect_video_kwargs(
            processor_kwargs, getattr(processor, "image_processor", None), has_other_images=has_other_images
        )
    text_options = {
        "padding": True,
        "padding_side": "left",
        "add_special_tokens": needs_special_tokens(processor, prompts[0]),
        **text,
    }
    defaults = {**media_arguments, "text_kwargs": text_options, "return_tensors": "pt"}
    arguments = merge_processor_kwargs(defaults, processor_kwargs)
    inputs = _patch_smolvlm_frame_counts(processor)(text=prompts, **arguments)
    if config is not None:
        validate_prompt_length(inputs, config)
    return inputs


def needs_special_tokens(processor: Any, prompt: str) -> bool:
    """Return whether the tokenizer must add special tokens, because `prompt` does not start with the BOS token."""
    bos_token = processor.tokenizer.bos_token
    return not (bos_token and prompt.startswith(bos_token))


def _patch_smolvlm_frame_counts(processor: Any) -> Any:
    """Return a copy of a SmolVLM processor that writes each video's true frame count. Return others unchanged.

    SmolVLM pads the videos of a batch to the longest. In Transformers 5.20, each prompt then has that frame count.
    """
    if not isinstance(processor, transformers.SmolVLMProcessor):
        return processor

    def replace_video_token(video_inputs: Mapping[str, Any], video_idx: int, **options: Any) -> Any:
        frame_count = len(video_inputs["video_metadata"][video_idx].frames_indices)
        unpadded_inputs = {**video_inputs, "pixel_values": video_inputs["pixel_values"][:, :frame_count]}
        return processor.replace_video_token(unpadded_inputs, video_idx, **options)

    patched_processor = copy(processor)
    patched_processor.replace_video_token = replace_video_token
    return patched_processor


def _build_video_arguments(processor: Any, batch: Sequence[Conversation], longest_side: int | None) -> dict[str, Any]:
    """Return the processor arguments that pass each selection with frames as a video with timestamps."""
    # Qwen3-VL merges pairs of frames and writes their mean timestamp, so it gets each frame twice.
    repeat_count = getattr(processor.video_processor, "temporal_patch_size", 1)
    # SmolVLM uses the same number of tokens for a frame of any size, and resizes it itself.
    skip_scaling = isinstance(processor, transformers.SmolVLMProcessor) and longest_side is None
    videos = []
    metadata = []
    for conversation in batch:
        conversation_videos = []
        for selection in list_selections(conversation):
            if len(selection) == 0:
                continue
            frames = selection.frames if skip_scaling else np.array(scale_frames(selection, longest_side))
            conversation_videos.append(frames.repeat(repeat_count, axis=0))
            metadata.append(_build_video_metadata(selection, repeat_count))
        videos.append(conversation_videos)
    if not metadata:
        return {}
    return {"videos": videos, "videos_kwargs": {"video_metadata": metadata, "do_sample_frames": False}}


def _build_video_metadata(selection: Selection, repeat_count: int) -> VideoMetadata:
    """Return metadata from which a processor computes the timestamps of `selection`, each `repeat_count` times."""
    frame_indices = [round(seconds * _TIMESTAMP_FPS) for seconds in selection.seconds for _ in range(repeat_count)]
    return VideoMetadata(
        total_num_frames=round(selection.duration * _TIMESTAMP_FPS),
        fps=_TIMESTAMP_FPS,
        duration=selection.duration,
        frames_indices=frame_indices,
    )


def _build_image_arguments(
    processor: Any, batch: Sequence[Conversation], longest_side: int | None, accepts_audio: bool
) -> dict[str, Any]:
    """Return the processor arguments that pass all frames, other images and audio of `batch`, in prompt order."""
    sample_rate: Any = processor.feature_extractor.sampling_rate if has_audio_processor(processor) else None
    images = []
    audio_segments = []
    for conversation in batch:
        conversation_images = []
        for part in list_parts(conversation):
            if part["type"] == "image":
                conversation_images.append(load_image(get_part_source(part)))
            elif part["type"] == "audio":
                audio_segments.append(load_audio(get_part_source(part), sample_rate))
            elif part["type"] == "video":
                selection = get_part_source(part)
                conversation_images += scale_frames(selection, longest_side)
                if accepts_audio:
                    for samples in selection.audio:
                        audio_segments.append(resample_audio(samples, Selection.sample_rate, sample_rate))
        images.append(conversation_images)

    arguments: dict[str, Any] = {}
    if audio_segments:
        arguments["audio"] = audio_segments
    if any(images):
        disabled_tiling = {name: False for name in _TILING_OPTIONS if hasattr(processor.image_processor, name)}
        arguments |= {"images": images, "images_kwargs": disabled_tiling}
    return arguments


def _prepare_fixed_frame_conversations(
    processor: Any, batch: Sequence[Conversation], config: Any, processor_kwargs: Mapping[str, Any]
) -> BatchFeature:
    """Return the inputs of GIT or X-CLIP for the single video and the last question of each conversation."""
    selections = []
    questions = []
    for conversation in batch:
        conversation_selections = list_selections(conversation)
        if len(conversation_selections) != 1:
            raise ValueError(f"This host takes one video in each conversation, got {len(conversation_selections)}.")
        selections += conversation_selections
        questions.append(find_video_question(conversation, len(conversation)) or "")
    inputs = _prepare_fixed_frame_inputs(processor, selections, questions, config)
    return _convert_tensor_type(inputs, processor_kwargs)


def _convert_tensor_type(inputs: BatchFeature, processor_kwargs: Mapping[str, Any]) -> BatchFeature:
    """Apply `return_tensors`, the only processor option for GIT and X-CLIP."""
    unsupported_names = sorted(processor_kwargs.keys() - {"return_tensors"})
    if unsupported_names:
        raise ValueError(f"A host with a fixed number of frames does not take the options {unsupported_names}.")
    tensor_type = processor_kwargs.get("return_tensors", "pt")
    if tensor_type == "pt":
        return inputs
    return BatchFeature({name: tensor.numpy() if tensor_type else tensor.tolist() for name, tensor in inputs.items()})


def _prepare_fixed_frame_inputs(
    processor: Any, selections: list[Selection], question: str | Sequence[str] | None, config: Any
) -> BatchFeature:
    """Return the inputs of GIT or X-CLIP. A selection with too few frames has them repeated."""
    for selection in selections:
        validate_selection(selection, processor, accepts_audio=False)
    frame_count = None if config is None else get_fixed_frame_count(config)
    if frame_count is None:
        raise ValueError("This host takes a fixed number of frames. Pass `config=model.config`.")
    max_selected_count = max(map(len, selections))
    if max_selected_count > frame_count:
        raise ValueError(
            f"This host takes {frame_count} frames, got {max_selected_count}. Select with `num_frames={frame_count}`."
        )

    videos = [list(map(Image.fromarray, repeat_rows_evenly(selection.frames, frame_count))) for selection in selections]
    texts = _resolve_texts(selections, question)
    if config.model_type == "xclip":
        return _prepare_xclip_inputs(processor, videos, texts)
    return _prepare_git_inputs(processor, videos, texts, config)


def _resolve_texts(selections: list[Selection], question: str | Sequence[str] | None) -> list[str]:
    """Return the texts for GIT or X-CLIP: `question`, or if it is None, the queries. The list is empty for no text."""
    if question is None:
        return [selection.query for selection in selections if selection.query]
    texts = [question] if isinstance(question, str) else list(question)
    return texts if any(texts) else []


def _prepare_xclip_inputs(processor: Any, videos: list[list[Image.Image]], texts: list[str]) -> BatchFeature:
    """Return the inputs with which X-CLIP compares each video with each text."""
    inputs = dict(processor.image_processor(videos, return_tensors="pt"))
    if texts:
        inputs.update(processor.tokenizer(texts, padding=True, split_special_tokens=True, return_tensors="pt"))
    return BatchFeature(inputs)


def _prepare_git_inputs(processor: Any, videos: list[list[Image.Image]], texts: list[str], config: Any) -> BatchFeature:
    """Return the inputs with which GIT answers the question in `texts`, or without one, generates captions."""
    pixel_values = torch.stack(
        [processor.image_processor(video, return_tensors="pt")["pixel_values"] for video in videos]
    )
    is_video_model = bool(config.num_image_with_embedding)
    inputs = {"pixel_values": pixel_values if is_video_model else pixel_values[:, 0]}
    if texts:
        if len(set(texts)) > 1:
            raise ValueError(
                f"GIT cannot pad questions, and the batch has {len(set(texts))} different questions. "
                "Pass one `question` for the batch, or one selection in each call."
            )
        # GIT continues the question, so no end token may follow it.
        token_ids = processor.tokenizer(texts[0], add_special_tokens=False, split_special_tokens=True)["input_ids"]
        inputs["input_ids"] = torch.tensor([[processor.tokenizer.cls_token_id, *token_ids]] * len(videos))
    return BatchFeature(inputs)


def repeat_rows_evenly(rows: NDArray[Any], row_count: int) -> NDArray[Any]:
    """Return `row_count` rows, in order, in which each of `rows` is repeated about equally often."""
    return rows[np.arange(row_count) * len(rows) // row_count]
