"""Greedy decoding with timestamps for a Transformers Whisper model, on any device.

Transformers' `generate` keeps decoding the finished windows of a batch, and on a CPU its attention takes several times
as long. This module chooses the same tokens, except that it completes a window's last segment.
"""

from collections.abc import Iterator, Sequence
from itertools import batched, pairwise
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor
from transformers import AttentionInterface, AutoModelForSpeechSeq2Seq, WhisperTimeStampLogitsProcessor
from transformers.models.whisper.tokenization_whisper import TO_LANGUAGE_CODE

from ..runtime.int8 import Int8Linear, quantize_linear_layers, supports_int8
from ..runtime.loading import load_generator
from ..runtime.precision import choose_native_dtype, resolve_float_dtype
from ..types import Samples
from .checkpoint import Checkpoint
from .speech_regions import WINDOW_SECONDS
from .voice_activity import SPEECH_SAMPLE_RATE
from .whisper_decoder import BatchDecoder

MAX_GENERATED_TOKENS = 224

# The start token, the language and the task.
_MAX_PROMPT_TOKENS = 3
# The position of the language token in `forced_decoder_ids`.
_LANGUAGE_POSITION = 1
_BATCH_SIZE = 12
_PER_HEAD_ATTENTION_NAME = "twm_by_head"
_SECONDS_PER_TIMESTAMP_TOKEN = 0.02
# A segment that opens with more than this much audio left must be completed.
_MIN_REMAINING_SECONDS = 1.5
# A segment has low confidence if it violates any of these three limits.
_MIN_MEAN_LOG_PROBABILITY = -1.25
_MAX_NO_SPEECH_PROBABILITY = 0.6
_MIN_LANGUAGE_PROBABILITY = 0.5


class Segment(NamedTuple):
    """The text between two of Whisper's timestamps.

    Attributes:
        start: The start time, in seconds from the start of the window.
        end: The end time, on the same clock.
        text: The transcribed words.
        has_low_confidence: Whether the words are improbable, or the window may contain no speech.
    """

    start: float
    end: float
    text: str
    has_low_confidence: bool


class GeneratedTokens(NamedTuple):
    """The decoder's output for one window.

    Attributes:
        token_ids: The tokens after the prompt, including timestamps and the end token.
        log_probabilities: The log probability of each token.
        is_speech_uncertain: Whether the window may contain no speech, or has no clear language.
    """

    token_ids: list[int]
    log_probabilities: list[float]
    is_speech_uncertain: bool


def get_precision_key(device: torch.device) -> object:
    """Return a value that changes with the precision in which Whisper runs on `device`, for cache keys."""
    return device.type, _uses_int8(device), resolve_float_dtype(None, device, is_generative=True)


class Whisper:
    """Transcribes windows of up to 30 seconds, each in the language that is detected in it.

    Args:
        model: A `WhisperForConditionalGeneration`.
        processor: The model's `WhisperProcessor`.
    """

    def __init__(self, model: Any, processor: Any) -> None:
        self.model = model
        self._processor = processor
        self._config = model.generation_config

    @classmethod
    def load(cls, checkpoint: Checkpoint, device: torch.device) -> Whisper:
        """Load `checkpoint` onto `device`. On an x86 CPU, the model is quantized.

        Raises:
            OSError: The model cannot be found or downloaded.
            ValueError: The model cannot predict timestamps.
        """
        checkpoint.warn_about_download()
        is_int8 = _uses_int8(device)
        model, processor = load_generator(
            AutoModelForSpeechSeq2Seq,
            checkpoint.name,
            device=device,
            dtype=torch.float32 if is_int8 else None,
            **checkpoint.options,
        )
        if getattr(model.generation_config, "no_timestamps_token_id", None) is None:
            raise ValueError(
                f"transcriber={checkpoint.name!r} cannot predict timestamps: its generation_config.json has no "
                "no_timestamps_token_id. Copy that file from the Whisper model that it was fine-tuned from."
            )
        if is_int8:
            _quantize_model(model, device)
        return cls(model, processor)

    def transcribe_windows(self, windows: Sequence[Samples]) -> Iterator[list[Segment]]:
        """Yield the segments of each of `windows`, which are mono audio at `SPEECH_SAMPLE_RATE`."""
        for batch in batched(windows, _BATCH_SIZE, strict=False):
            yield from map(self.split_into_segments, self.generate_tokens(batch))

    @torch.inference_mode()
    def generate_tokens(self, windows: Sequence[Samples]) -> list[GeneratedTokens]:
        """Decode `windows` as one batch, each until its end token or `MAX_GENERATED_TOKENS`."""
        end_token_id = self._config.eos_token_id
        decoder = self._encode_windows(windows)
        log_probabilities, is_speech_uncertain = self._decode_prompt(decoder)
        outputs = [GeneratedTokens([], [], is_uncertain) for is_uncertain in is_speech_uncertain]
        apply_timestamp_rules = WhisperTimeStampLogitsProcessor(self._config, begin_index=0)
        suppression_mask = torch.zeros_like(log_probabilities[0])
        suppression_mask[self._config.suppress_tokens or []] = -torch.inf

        for token_count in range(1, MAX_GENERATED_TOKENS + 1):
            active_outputs = [outputs[index] for index in decoder.window_indices]
            scores = log_probabilities + suppression_mask
            for row, index in enumerate(decoder.window_indices):
                if self._has_opened_segment(outputs[index].token_ids, windows[index]):
                    scores[row, end_token_id] = -torch.inf
            previous_ids = torch.tensor([output.token_ids for output in active_outputs])
            next_ids = apply_timestamp_rules(previous_ids, scores).argmax(dim=1)
            next_log_probabilities = log_probabilities.gather(1, next_ids[:, None])[:, 0].tolist()
            for row, token_id in enumerate(next_ids.tolist()):
                active_outputs[row].token_ids.append(token_id)
                active_outputs[row].log_probabilities.append(next_log_probabilities[row])
            remaining_rows = decoder.retain_rows((next_ids != end_token_id).tolist())
            if not remaining_rows or token_count == MAX_GENERATED_TOKENS:
                break
            log_probabilities = decoder.decode_step(next_ids[remaining_rows])
        return outputs

    def split_into_segments(self, output: GeneratedTokens) -> list[Segment]:
        """Return the text between each two timestamps of `output`.

        A last segment that the token limit cut off is included only if it is the only one.
        """
        token_ids = output.token_ids
        end_token_id = self._config.eos_token_id
        times = map(self._convert_to_seconds, token_ids)
        timestamps = [(index, seconds) for index, seconds in enumerate(times) if seconds >= 0]
        if len(timestamps) == 1 or token_ids[-1] == end_token_id:
            timestamps.append((len(token_ids), WINDOW_SECONDS))
        segments = []
        for (start_index, start), (end_index, end) in pairwise(timestamps):
            # In Whisper's vocabulary, the special tokens and timestamps start at the end token.
            text_indices = [index for index in range(start_index, end_index) if token_ids[index] < end_token_id]
            if not text_indices:
                continue
            text_ids = [token_ids[index] for index in text_indices]
            text = self._processor.tokenizer.decode(text_ids, clean_up_tokenization_spaces=False).strip()
            mean_log_probability = np.mean([output.log_probabilities[index] for index in text_indices])
            has_low_confidence = output.is_speech_uncertain or bool(mean_log_probability < _MIN_MEAN_LOG_PROBABILITY)
            segments.append(Segment(start, end, text, has_low_confidence))
        return segments

    def _encode_windows(self, windows: Sequence[Samples]) -> BatchDecoder:
        """Run the encoder on `windows`, and return a decoder with one row for each."""
        decoder = BatchDecoder(self.model, len(windows), _MAX_PROMPT_TOKENS + MAX_GENERATED_TOKENS)
        for row, samples in enumerate(windows):
            inputs = self._processor.feature_extractor(samples, sampling_rate=SPEECH_SAMPLE_RATE, return_tensors="pt")
            decoder.encode_audio(row, inputs["input_features"])
        return decoder

    def _decode_prompt(self, decoder: BatchDecoder) -> tuple[Tensor, list[bool]]:
        """Feed the start token, the most probable language and the task to `decoder`.

        Returns:
            The log probabilities of the first token after the prompt, and each window's `is_speech_uncertain`.
        """
        device = self.model.device
        start_ids = torch.full((len(decoder.window_indices),), self._config.decoder_start_token_id, device=device)
        log_probabilities = decoder.decode_step(start_ids)
        no_speech_token_id = self._config.no_timestamps_token_id - 1
        is_speech_uncertain = log_probabilities[:, no_speech_token_id].exp() > _MAX_NO_SPEECH_PROBABILITY
        for candidate_ids in self._list_prompt_candidates():
            best_probabilities, best_indices = log_probabilities[:, candidate_ids].softmax(dim=1).max(dim=1)
            is_speech_uncertain |= best_probabilities < _MIN_LANGUAGE_PROBABILITY
            log_probabilities = decoder.decode_step(torch.tensor(candidate_ids, device=device)[best_indices])
        return log_probabilities, is_speech_uncertain.tolist()

    def _list_prompt_candidates(self) -> list[list[int]]:
        """Return the allowed language tokens, and then the task token. An English-only model has neither.

        The generation config may fix the language or the task.
        """
        config = self._config
        language_ids = getattr(config, "lang_to_id", None)
        if not language_ids:
            return []
        language = (getattr(config, "language", None) or "").lower().strip("<|>")
        if language:
            forced_language_id = language_ids[f"<|{TO_LANGUAGE_CODE.get(language, language)}|>"]
        else:
            forced_ids = dict(getattr(config, "forced_decoder_ids", None) or [])
            forced_language_id = forced_ids.get(_LANGUAGE_POSITION)
        language_candidates = [forced_language_id] if forced_language_id else list(language_ids.values())
        task_id = config.task_to_id[getattr(config, "task", None) or "transcribe"]
        return [language_candidates, [task_id]]

    def _has_opened_segment(self, token_ids: list[int], samples: Samples) -> bool:
        """Return whether `token_ids` end with two timestamps, which open a new segment, well before `samples` end.

        Whisper often stops there and leaves that segment to another window, which would cost as much as this one.
        """
        times = [self._convert_to_seconds(token_id) for token_id in token_ids[-2:]]
        if len(times) < 2 or min(times) < 0:
            return False
        return times[1] < len(samples) / SPEECH_SAMPLE_RATE - _MIN_REMAINING_SECONDS

    def _convert_to_seconds(self, token_id: int) -> float:
        """Return the time of a timestamp token. Any other token gives a negative time."""
        first_timestamp_id = self._config.no_timestamps_token_id + 1
        return float((token_id - first_timestamp_id) * _SECONDS_PER_TIMESTAMP_TOKEN)


def _uses_int8(device: torch.device) -> bool:
    return device.type == "cpu" and supports_int8()


def _quantize_model(model: Any, device: torch.device) -> None:
    """Convert the linear layers of `model` to int8 in place. The encoder uses bfloat16 instead where that is native."""
    encoder = model.get_encoder()
    if choose_native_dtype(device) == torch.bfloat16:
        AttentionInterface.register(_PER_HEAD_ATTENTION_NAME, _compute_attention_per_head)
        model.set_attn_implementation(_PER_HEAD_ATTENTION_NAME)
        encoder.to(torch.bfloat16)
    else:
        quantize_linear_layers(encoder)
    quantize_linear_layers(model.get_decoder())
    model.proj_out = Int8Linear(model.proj_out)


def _compute_attention_per_head(
    _module: Any, query: Tensor, key: Tensor, value: Tensor, *args: Any, **kwargs: Any
) -> tuple[Tensor, None]:
    """Compute the encoder's attention for a batch of one, with a `query` that is already scaled.

    In bfloat16 on a CPU, this is twice as fast as torch's implementation.
    """
    head_outputs = [
        (head_query @ head_key.T).softmax(dim=-1) @ head_value
        for head_query, head_key, head_value in zip(query[0], key[0], value[0], strict=True)
    ]
    return torch.stack(head_outputs, dim=1)[None], None
