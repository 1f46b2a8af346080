"""Audio trunks: encoders that convert an audio segment to a short, query-independent sequence of states."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
import transformers
from numpy.typing import NDArray
from torch import nn
from torch.nn.functional import gelu, layer_norm
from torchaudio.transforms import MelSpectrogram
from transformers import AutoFeatureExtractor, PreTrainedConfig, PreTrainedModel

MEL = "mel"
MEL_BINS = 64
GEMMA_MODEL_TYPE = "embedding_gemma2"
# Every trunk's states are pooled to this many steps per segment.
STEPS_PER_SEGMENT = 20
_MEL_SAMPLE_RATE = 16_000
_MEL_FFT_SIZE = 400
_MEL_HOP_LENGTH = 160
_MEL_EPSILON = 1e-6
_AST_FRAMES_PER_SECOND = 100
_AST_SPECIAL_TOKEN_COUNT = 2


def load_audio_settings(audio: str, **hub_options: Any) -> dict[str, Any]:
    """Return the JSON-serializable `settings` of `AudioPreparer` for the trunk `audio`."""
    if audio == MEL:
        return {"sampling_rate": _MEL_SAMPLE_RATE}
    return dict(AutoFeatureExtractor.from_pretrained(audio, **hub_options).to_dict())


class AudioPreparer:
    """Applies a trunk's feature extractor so that each segment's inputs depend on that segment alone.

    Args:
        settings: The result of `load_audio_settings`.
        segment_seconds: The duration of a complete segment.

    Raises:
        ValueError: `segment_seconds` exceeds the trunk's input window.
    """

    def __init__(self, settings: dict[str, Any], segment_seconds: float) -> None:
        self.sample_rate = int(settings["sampling_rate"])
        self._sample_count = round(segment_seconds * self.sample_rate)
        class_name = settings.get("feature_extractor_type")
        self._extractor = getattr(transformers, class_name).from_dict(dict(settings)) if class_name else None
        window_seconds = _get_window_seconds(settings) or segment_seconds
        if segment_seconds > window_seconds:
            raise ValueError(
                f"`segment_seconds` is {segment_seconds}, but this audio encoder's input window is {window_seconds} s."
            )
        self._window_fraction = segment_seconds / window_seconds

    def __call__(self, segments: Sequence[NDArray[np.float32]]) -> dict[str, Any]:
        """Convert audio segments to the trunk's inputs.

        Args:
            segments: Mono samples at `sample_rate`. Shorter segments are padded.

        Returns:
            "audio_inputs" and "audio_share" for `TWMModel.get_audio_states`, and "audio_mask", [segments, steps],
            which is false on padding.

        Raises:
            ValueError: A segment is longer than `segment_seconds`.
        """
        max_length = self._sample_count + 1  # Rounding can add one sample, which is dropped.
        longest_length = max(map(len, segments))
        if longest_length > max_length:
            raise ValueError(f"A segment has {longest_length} samples, but at most {self._sample_count} fit.")
        padded = np.stack([np.pad(segment, (0, max_length - len(segment)))[:-1] for segment in segments])
        step_counts = torch.tensor(
            [max(1, round(len(segment) / self._sample_count * STEPS_PER_SEGMENT)) for segment in segments]
        )
        mask = torch.arange(STEPS_PER_SEGMENT) < step_counts[:, None]
        return {"audio_inputs": self._extract_inputs(padded), "audio_share": self._window_fraction, "audio_mask": mask}

    def _extract_inputs(self, samples: NDArray[np.float32]) -> dict[str, torch.Tensor]:
        """Return the trunk's input tensors for `samples`, [segments, samples]."""
        if self._extractor is None:
            transform = MelSpectrogram(
                self.sample_rate, n_fft=_MEL_FFT_SIZE, hop_length=_MEL_HOP_LENGTH, n_mels=MEL_BINS
            )
            spectrogram = transform(torch.from_numpy(samples))[..., :-1]
            return {"log_mel": spectrogram.add(_MEL_EPSILON).log()}
        inputs = dict(self._extractor(list(samples), sampling_rate=self.sample_rate, return_tensors="pt"))
        if "is_longer" in inputs:  # CLAP's extractor marks one segment of each batch at random.
            inputs["is_longer"] = torch.zeros_like(inputs["is_longer"])
        return inputs


def _get_window_seconds(settings: dict[str, Any]) -> float | None:
    """Return the duration to which Whisper, CLAP or AST pads its input. Other trunks accept any duration."""
    window_seconds: float | None = settings.get("chunk_length") or settings.get("max_length_s")
    if not window_seconds and settings.get("feature_extractor_type") == "ASTFeatureExtractor":
        window_seconds = settings.get("max_length", 0) / _AST_FRAMES_PER_SECOND
    return window_seconds


def get_state_width(config: PreTrainedConfig | None) -> int:
    """Return the width of a trunk's states. None stands for the Mel trunk."""
    return 3 * MEL_BINS if config is None else int(getattr(config, "audio_config", config).hidden_size)


def pool_steps(series: torch.Tensor, steps: int = STEPS_PER_SEGMENT) -> torch.Tensor:
    """Average the last axis to `steps` values like `adaptive_avg_pool1d`, which on MPS requires a multiple of it."""
    length = series.shape[-1]
    windows = (series[..., step * length // steps : math.ceil((step + 1) * length / steps)] for step in range(steps))
    return torch.stack([window.mean(dim=-1) for window in windows], dim=-1)


def compute_mel_states(log_mel: torch.Tensor) -> torch.Tensor:
    """Return each step's mean, standard deviation and mean absolute difference of `log_mel`, [segments, bins, time]."""
    mean = pool_steps(log_mel)
    deviation = (pool_steps(log_mel.square()) - mean.square()).clamp_min(0).sqrt()
    difference = pool_steps(log_mel.diff(dim=-1).abs())
    return torch.cat([mean, deviation, difference], dim=1).transpose(1, 2)


def compute_encoder_states(
    encoder: PreTrainedModel, inputs: dict[str, torch.Tensor], window_fraction: float
) -> torch.Tensor:
    """Run a pretrained audio encoder.

    Args:
        encoder: The encoder.
        inputs: The output of its feature extractor.
        window_fraction: The leading fraction of the input window that a segment fills.

    Returns:
        The states, [segments, `STEPS_PER_SEGMENT`, width].
    """
    model_type = encoder.config.model_type
    if model_type == "whisper":
        mel = inputs["input_features"]
        frame_count = round(window_fraction * mel.shape[-1])
        states = _compute_whisper_states(encoder.get_encoder(), mel[..., :frame_count])
        window_fraction = 1  # The padding is already removed.
    elif model_type == GEMMA_MODEL_TYPE:
        states = _compute_gemma_states(encoder.audio_tower, inputs)
    elif model_type == "clap":
        states = encoder.audio_model(**inputs).last_hidden_state.mean(dim=2).transpose(1, 2)
    elif model_type == "audio-spectrogram-transformer":
        patches = encoder(**inputs).last_hidden_state[:, _AST_SPECIAL_TOKEN_COUNT:]
        frequency_count, _ = encoder.embeddings.get_shape(encoder.config)
        states = patches.unflatten(1, (frequency_count, -1)).mean(dim=1)
    else:
        states = encoder(**inputs).last_hidden_state
    state_count = max(1, round(window_fraction * states.shape[1]))
    return pool_steps(states[:, :state_count].transpose(1, 2)).transpose(1, 2)


def _compute_whisper_states(encoder: nn.Module, mel: torch.Tensor) -> torch.Tensor:
    """Run Whisper's encoder on the unpadded `mel`. Its own `forward` requires 30 s, six times the computation.

    The layers are averaged, because the last layer retains little except speech.
    """
    states = gelu(encoder.get_submodule("conv1")(mel))
    states = gelu(encoder.get_submodule("conv2")(states)).transpose(1, 2)
    states = states + encoder.get_parameter("embed_positions.weight")[: states.shape[1]]
    layer_states = []
    for layer in encoder.get_submodule("layers").children():
        states = layer(states, None)
        layer_states.append(states)
    return _compute_layer_mean(layer_states)


def _compute_gemma_states(tower: PreTrainedModel, inputs: dict[str, torch.Tensor]) -> torch.Tensor:
    """Return the mean of the layers of EmbeddingGemma 2's audio tower, which outperforms its text model's states."""
    output = tower(inputs["input_features"], inputs["input_features_mask"], output_hidden_states=True)
    return _compute_layer_mean(output.hidden_states[1:])


def _compute_layer_mean(layer_states: Sequence[torch.Tensor]) -> torch.Tensor:
    """Return the mean of `layer_states` after layer normalization."""
    return torch.stack([layer_norm(states, states.shape[-1:]) for states in layer_states]).mean(dim=0)
