"""A wrapper for a host's processor that selects the frames of each video in `apply_chat_template`."""

from collections.abc import Mapping, Sequence
from dataclasses import fields, is_dataclass
from inspect import signature
from typing import Any, Protocol

from transformers import BatchFeature, ProcessorMixin
from transformers.utils.chat_template_utils import _get_template_variables

from .capabilities import get_fixed_frame_count, supports_audio
from .conversations import Conversation, list_video_parts
from .inputs import prepare_conversation_inputs
from .prompts import render_prompts

# Assignments to all other attributes go to the wrapped processor.
_WRAPPER_ATTRIBUTES = ("__wrapped__", "_memory", "_select_options", "_input_options")
_TEMPLATE_OPTIONS = frozenset(
    [
        "chat_template",
        "tools",
        "documents",
        "add_generation_prompt",
        "continue_final_message",
        "sanitize_control_tokens",
    ]
)
_TEXT_OPTIONS = ("padding", "padding_side", "truncation", "max_length")
_SAMPLING_OPTIONS = ("num_frames", "fps", "do_sample_frames", "video_metadata", "load_audio_from_video")


class ConversationSelector(Protocol):
    """The part of `WorkingMemory` that the wrapper needs."""

    def select_in(self, conversation: Conversation, **options: Any) -> Conversation:
        """Return a copy of `conversation` in which each video is replaced by its `Selection`."""


class SelectingProcessor:
    """A processor whose `apply_chat_template` selects frames. `WorkingMemory.wrap` returns one.

    Other attributes are read from and written to the processor, and `isinstance` accepts the processor's classes.

    Args:
        memory: Selects the frames.
        processor: The host's processor.
        config: See `host_inputs`.
        longest_side: See `host_inputs`.
        **options: Arguments for `WorkingMemory.select`.
    """

    def __init__(
        self,
        memory: ConversationSelector,
        processor: Any,
        *,
        config: Any = None,
        longest_side: int | None = None,
        **options: Any,
    ) -> None:
        self.__wrapped__ = getattr(processor, "__wrapped__", processor)
        self._memory = memory
        self._input_options = {"config": config, "longest_side": longest_side}
        fixed_frame_count = get_fixed_frame_count(config) if config else None
        defaults = {"num_frames": fixed_frame_count}
        if not supports_audio(self.__wrapped__, config):
            defaults["num_audio_segments"] = 0
        self._select_options = defaults | options

    @property
    def input_options(self) -> dict[str, Any]:
        """The `config` and `longest_side` arguments for `prepare_conversation_inputs`."""
        return self._input_options

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        """The processor's class. TRL refuses a `processing_class` that is not a `ProcessorMixin`."""
        return type(self.__wrapped__)

    def __reduce_ex__(self, protocol: Any) -> tuple[Any, ...]:
        """Pickle and copy the wrapper. The default implementation requires that `__class__` be the true type."""
        return object.__new__, (type(self),), vars(self)

    def __getattr__(self, name: str) -> Any:
        if name.startswith("__"):
            raise AttributeError(name)
        return getattr(self.__wrapped__, name)

    def __setattr__(self, name: str, value: Any) -> None:
        if name in _WRAPPER_ATTRIBUTES or hasattr(type(self), name):
            object.__setattr__(self, name, value)
        else:
            setattr(self.__wrapped__, name, value)

    def __dir__(self) -> list[str]:
        return sorted({*dir(self.__wrapped__), *dir(type(self)), *vars(self)})

    def __repr__(self) -> str:
        return f"{type(self).__name__}({self.__wrapped__!r})"

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        """Call the processor. Raise ValueError for `videos`, which it would sample uniformly."""
        arguments = signature(self.__wrapped__.__call__).bind_partial(*args).arguments | kwargs
        if arguments.get("videos") is not None:
            raise ValueError(
                "`videos` is not supported. "
                "Pass video parts to `apply_chat_template(messages, tokenize=True, return_dict=True)`."
            )
        return self.__wrapped__(*args, **kwargs)

    def select_in(self, conversation: Conversation, **options: Any) -> Conversation:
        """Return a copy of `conversation` with a `Selection` for each video. `options` override the wrapper's."""
        return self._memory.select_in(conversation, **self._select_options | options)

    def apply_chat_template(self, conversation: Any, *args: Any, **kwargs: Any) -> Any:
        """Apply the processor's chat template, with each video replaced by the frames selected for its question.

        Args:
            conversation: Messages, or a batch of them.
            *args: As for the processor's method.
            **kwargs: As for the processor's method. `num_frames` is the number of frames to select. By default,
                tensors are PyTorch's, and a batch is padded on the left.

        Returns:
            The prompt, or with `tokenize=True` its token IDs, or with `return_dict=True` too all of the model's inputs.

        Raises:
            ValueError: There is a video, and an option such as `fps` does not apply to selected frames.
        """
        is_batch = _is_batch(conversation)
        batch = [_convert_to_dicts(messages) for messages in (conversation if is_batch else [conversation])]
        if not any(map(list_video_parts, batch)):
            return self.__wrapped__.apply_chat_template(conversation, *args, **kwargs)

        options = signature(ProcessorMixin.apply_chat_template).bind_partial(None, None, *args).arguments
        options = {name: value for name, value in options.items() if name not in ("self", "conversation")} | kwargs
        if options.pop("return_assistant_tokens_mask", False):
            raise ValueError("`return_assistant_tokens_mask` does not apply to selected frames. Use `ChatCollator`.")
        tokenize = options.pop("tokenize", False)
        return_dict = options.pop("return_dict", False)
        template_options, processor_kwargs = self._split_options(options)
        select_options = _pop_sampling_options(processor_kwargs)

        batch = [self.select_in(messages, **select_options) for messages in batch]
        if not tokenize:
            prompts = render_prompts(self.__wrapped__, batch, template_options, self._input_options["config"])
            return prompts if is_batch else prompts[0]
        text_options = {name: processor_kwargs.pop(name) for name in _TEXT_OPTIONS if name in processor_kwargs}
        inputs: BatchFeature = prepare_conversation_inputs(
            self.__wrapped__,
            batch,
            template=template_options,
            text=text_options,
            processor_kwargs=processor_kwargs,
            **self._input_options,
        )
        return inputs if return_dict else inputs["input_ids"]

    def _split_options(self, options: dict[str, Any]) -> tuple[dict[str, Any], dict[str, Any]]:
        """Return the options for the chat template and, as in Transformers, all others for the processor's call."""
        templates = self.__wrapped__.chat_template
        sources = list(templates.values()) if isinstance(templates, Mapping) else [templates]
        sources.append(options.get("chat_template"))
        template_option_names = _TEMPLATE_OPTIONS.union(*map(_get_template_variables, sources))

        template_options = {"add_generation_prompt": False}
        processor_kwargs = dict(options.pop("processor_kwargs", None) or {})
        for name, value in options.items():
            if name in template_option_names:
                template_options[name] = value
            elif not (name == "return_tensors" and value == "auto"):
                processor_kwargs[name] = value
        return template_options, processor_kwargs


def _is_batch(conversation: Any) -> bool:
    """Return whether `conversation` is a sequence of conversations, as opposed to a sequence of messages."""
    if not isinstance(conversation, Sequence) or not conversation:
        return False
    return isinstance(conversation[0], list | tuple) or hasattr(conversation[0], "messages")


def _convert_to_dicts(conversation: Any) -> Conversation:
    """Return the messages as dicts. Like processors, accept an object with `messages`, dataclasses and pydantic."""
    messages = []
    for message in getattr(conversation, "messages", conversation):
        if hasattr(message, "model_dump"):
            messages.append(message.model_dump())
        elif is_dataclass(message) and not isinstance(message, type):
            messages.append({field.name: getattr(message, field.name) for field in fields(message)})
        else:
            messages.append(message)
    return messages


def _pop_sampling_options(processor_kwargs: dict[str, Any]) -> dict[str, Any]:
    """Remove the options for frame sampling from `processor_kwargs`, and return `num_frames` as an option of `select`.

    Raises:
        ValueError: Another of those options is set.
    """
    video_options = dict(processor_kwargs.pop("videos_kwargs", None) or {})
    sampling: dict[str, Any] = {}
    for options in (processor_kwargs, video_options):
        sampling |= {name: options.pop(name) for name in _SAMPLING_OPTIONS if name in options}
    if video_options:
        processor_kwargs["videos_kwargs"] = video_options
    num_frames = sampling.pop("num_frames", None)
    if num_frames is not None:
        sampling.pop("do_sample_frames", None)
    for name, value in sampling.items():
        if value:
            raise ValueError(f"`{name}` does not apply to selected frames. Set their number with `num_frames`.")
    return {} if num_frames is None else {"num_frames": num_frames}
