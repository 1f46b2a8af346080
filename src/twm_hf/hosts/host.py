"""A local vision-language model that answers questions about selections."""

import threading
from collections.abc import Sequence
from itertools import groupby
from typing import Any, Self

import torch
from transformers import AutoModelForMultimodalLM, LogitsProcessorList

from ..runtime.devices import lock_device
from ..runtime.loading import Device, load_generator
from ..runtime.precision import DType
from ..selection import Selection
from .answers import CAPTION_PROMPT, DEFAULT_MAX_NEW_TOKENS, Answer, add_diagnostics, build_answer, resolve_prompts
from .capabilities import get_context_length, get_fixed_frame_count, supports_audio, validate_prompt_length
from .inputs import host_inputs
from .reasoning import MAX_REASONING_TOKENS, REASONING_TAGS, Completion, has_open_reasoning_block, parse_completion
from .smolvlm_acceleration import accelerate_smolvlm

DEFAULT_HOST = "HuggingFaceTB/SmolVLM2-500M-Video-Instruct"

# Enough tokens to contain a reasoning tag at the end of a prompt, with any tokenizer.
_PROMPT_SUFFIX_TOKENS = 16


class Host:
    """A generative model and its processor, which answer questions about selections. Concurrent calls are serialized.

    Args:
        model: A Transformers model with `generate`.
        processor: Its processor.
        longest_side: See `host_inputs`.
        enable_thinking: Let a reasoning model reason before it answers. An answer never includes the reasoning.

    Attributes:
        can_hear: Whether the model accepts audio.
        frame_count: The number of frames that the model takes, or None if it takes any number.
    """

    def __init__(
        self, model: Any, processor: Any, *, longest_side: int | None = None, enable_thinking: bool = False
    ) -> None:
        # Qwen-Omni's `thinker` generates the text. Its other modules only synthesize speech.
        self.model = getattr(model, "thinker", model)
        self.processor = processor
        self.can_hear = supports_audio(processor, self.model.config)
        self.frame_count = get_fixed_frame_count(model.config)
        self.enable_thinking = enable_thinking
        self.longest_side = longest_side
        # Tokenizers, and some models, keep state during a call.
        self._lock = threading.Lock()

    @classmethod
    def from_pretrained(
        cls,
        name: str = DEFAULT_HOST,
        *,
        device: Device = None,
        dtype: DType = None,
        longest_side: int | None = None,
        enable_thinking: bool = False,
        **options: Any,
    ) -> Self:
        """Load a host from the Hub or from a directory.

        Args:
            name: A Hub name or a directory.
            device: The device for the model. By default it is chosen automatically.
            dtype: The precision. By default the fastest that is safe on the device.
            longest_side: See `host_inputs`.
            enable_thinking: See `Host`.
            **options: Arguments for the model's `from_pretrained`, such as `revision` or `device_map`.

        Returns:
            The host.
        """
        model, processor = load_generator(AutoModelForMultimodalLM, name, device=device, dtype=dtype, **options)
        accelerate_smolvlm(model, dtype)
        return cls(model, processor, longest_side=longest_side, enable_thinking=enable_thinking)

    def answer(
        self,
        batch: Sequence[Selection],
        questions: Sequence[str] | None,
        *,
        max_new_tokens: int = DEFAULT_MAX_NEW_TOKENS,
    ) -> list[Answer]:
        """Answer one question for each selection, by greedy decoding.

        Args:
            batch: The selections.
            questions: One for each selection, or None for captions.
            max_new_tokens: The limit for each answer. A model that reasons gets more tokens for that.

        Returns:
            One `Answer` for each selection.

        Raises:
            ValueError: The prompt and `max_new_tokens` exceed the context, or the logits overflow.
        """
        batch, prompts = resolve_prompts(batch, questions, "" if self.frame_count else CAPTION_PROMPT)
        if self.frame_count and questions and len(batch) > 1:
            # GIT cannot pad questions, so each gets its own call.
            answers = []
            for selection, prompt in zip(batch, prompts, strict=True):
                answers += self.answer([selection], [prompt], max_new_tokens=max_new_tokens)
            return answers
        texts = self._run_model(batch, prompts, max_new_tokens)
        return list(map(add_diagnostics, texts, batch, strict=True))

    def answer_without_video(
        self, questions: Sequence[str], *, max_new_tokens: int = DEFAULT_MAX_NEW_TOKENS
    ) -> list[Answer]:
        """Answer each question from its text alone, as a baseline.

        Args:
            questions: The questions.
            max_new_tokens: See `answer`.

        Returns:
            One `Answer` for each question.

        Raises:
            ValueError: The host is not a chat model, and requires frames.
        """
        if self.frame_count:
            raise ValueError(f"This host cannot answer without frames: it requires {self.frame_count}.")
        batch = [[{"role": "user", "content": question}] for question in questions]
        return self._run_model(batch, None, max_new_tokens)

    def _run_model(self, batch: Sequence[Any], prompts: list[str] | None, max_new_tokens: int) -> list[Answer]:
        """Prepare the inputs for `batch`, which contains selections or conversations, and generate the answers."""
        with self._lock:
            inputs = host_inputs(
                self.processor,
                batch,
                prompts,
                config=self.model.config,
                longest_side=self.longest_side,
                enable_thinking=self.enable_thinking,
            )
            with lock_device(self._get_input_device()):
                return self._generate(inputs, max_new_tokens)

    def _get_input_device(self) -> torch.device:
        """Return the device of the first weight that is not offloaded. Offloaded modules move their own inputs."""
        return next((weight.device for weight in self.model.parameters() if not weight.is_meta), torch.device("cpu"))

    @torch.inference_mode()
    def _generate(self, inputs: Any, max_new_tokens: int) -> list[Answer]:
        """Return an answer for each row of `inputs`. A model that reasons gets a higher token limit."""
        validate_prompt_length(inputs, self.model.config, max_new_tokens)
        inputs = inputs.to(device=self._get_input_device(), dtype=self.model.dtype)
        prompt_ids = inputs["input_ids"][0].tolist() if "input_ids" in inputs else []
        prompt_suffix = self.processor.tokenizer.decode(prompt_ids[-_PROMPT_SUFFIX_TOKENS:])
        starts_in_reasoning = has_open_reasoning_block(prompt_suffix)
        extended_limit = max_new_tokens + MAX_REASONING_TOKENS
        if context_length := get_context_length(self.model.config):
            extended_limit = min(extended_limit, context_length - len(prompt_ids))

        limit = extended_limit if starts_in_reasoning else max_new_tokens
        completions = self._generate_completions(inputs, limit, starts_in_reasoning)
        # Some models open a reasoning block themselves, whatever the prompt says.
        retry_indices = [
            index for index, completion in enumerate(completions) if completion.has_reasoning and completion.truncated
        ]
        if retry_indices and limit < extended_limit:
            extended_completions = self._generate_completions(inputs, extended_limit, starts_in_reasoning)
            for index in retry_indices:
                completions[index] = extended_completions[index]
        return [build_answer(completion.text, truncated=completion.truncated) for completion in completions]

    def _generate_completions(self, inputs: Any, token_limit: int, starts_in_reasoning: bool) -> list[Completion]:
        """Generate up to `token_limit` tokens for each row of `inputs`, and separate each answer from its reasoning."""
        eos_token_ids = self._get_eos_token_ids()
        sequences = self.model.generate(
            **inputs,
            max_new_tokens=token_limit,
            do_sample=False,
            eos_token_id=eos_token_ids,
            logits_processor=LogitsProcessorList([self._validate_logits]),
        )
        if "input_ids" in inputs and not self.model.config.is_encoder_decoder:
            prompt_length = inputs["input_ids"].shape[1]
            sequences = sequences[:, prompt_length:]
        completions = []
        for token_ids in sequences.tolist():
            has_eos_token = not set(token_ids[-token_limit:]).isdisjoint(eos_token_ids or ())
            truncated = len(token_ids) >= token_limit and not has_eos_token
            output = self._decode_output(token_ids)
            completions.append(parse_completion(output, truncated=truncated, starts_in_reasoning=starts_in_reasoning))
        return completions

    def _decode_output(self, token_ids: list[int]) -> str:
        """Decode without special tokens, except for the reasoning tags, which some tokenizers count among them."""
        tokenizer = self.processor.tokenizer
        tags = {token_id: tag for tag, token_id in tokenizer.get_added_vocab().items() if tag in REASONING_TAGS}
        segments = []
        for tag, segment_ids in groupby(token_ids, key=tags.get):
            segments.append(tag or tokenizer.decode(list(segment_ids), skip_special_tokens=True))
        return "".join(segments)

    def _get_eos_token_ids(self) -> list[int] | None:
        """Return the end tokens of the model and its tokenizer, or None. Qwen3-Omni's thinker defines none itself."""
        model_token_ids = self.model.generation_config.eos_token_id
        if not isinstance(model_token_ids, list):
            model_token_ids = [model_token_ids]
        token_ids = {*model_token_ids, self.processor.tokenizer.eos_token_id}
        return [token_id for token_id in token_ids if token_id is not None] or None

    def _validate_logits(self, _: torch.Tensor, logits: torch.Tensor) -> torch.Tensor:
        """Return `logits` unchanged, or raise ValueError after an overflow, which would decode to an empty answer."""
        if not logits.amax(dim=-1).isfinite().all():
            raise ValueError(f"The host overflows in {self.model.dtype}. Load it with dtype bfloat16 or float32.")
        return logits
