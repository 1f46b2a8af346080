"""Inference with the audio encoder and the audio engine of a `TWMModel`."""

from collections.abc import Iterator
from functools import cached_property
from itertools import batched
from typing import Any

import numpy as np
import torch
from cachetools import LRUCache, cachedmethod
from torch.nn.functional import normalize

from ..media.audio import AudioSource
from ..model import TWMModel, TWMProcessor
from ..model.digests import hash_weights
from ..runtime.devices import create_model_lock, lock_device, run_inference
from ..storage.feature_cache import Arrays
from ..types import Floats, Samples, Seconds

_BATCH_SIZE = 8
_SILENCE_AMPLITUDE = 1e-4
_TEXT_CACHE_SIZE = 1024
# CLAP's text encoder numbers its positions from 2.
_RESERVED_POSITION_COUNT = 2


class AudioEmbedder:
    """Runs the audio modules of a `TWMModel` on spans of audio.

    `encode_states` works for any model: one without an audio engine uses the Mel backbone, which has no weights.
    `match_frames` requires an audio engine. `embed` and `embed_texts` require an audio-text encoder, such as CLAP.

    Args:
        model: The model, on the device to use.
        processor: The model's processor.
    """

    def __init__(self, model: TWMModel, processor: TWMProcessor) -> None:
        self._model = model
        self._processor = processor
        self._lock = create_model_lock(model.device)
        self._text_cache: LRUCache[tuple[str, ...], Floats] = LRUCache(_TEXT_CACHE_SIZE)

    @property
    def identity(self) -> tuple[str, str, float]:
        """A value that changes with anything that changes the result of `encode_states`, for cache keys."""
        return self._weights_digest, repr(self._processor.audio_settings), self._processor.segment_seconds

    @property
    def precision(self) -> tuple[str, torch.dtype]:
        """The device type and the dtype of the computation, for cache keys."""
        return self._model.device.type, self._model.dtype

    def encode_states(self, audio: AudioSource, spans: Seconds) -> Arrays:
        """Run the audio backbone.

        Args:
            audio: The audio to read.
            spans: At least one row of (start, end) in seconds. Each is truncated to the processor's segment length.

        Returns:
            Arrays with one row per span: the hidden `states`, their `mask`, and whether the span `is_silent`.
        """
        states = []
        masks = []
        is_silent = []
        for segments, inputs in self._iterate_batches(audio, spans):
            with run_inference(self._model.device):
                batch_states = self._model.get_audio_states(self._move_to_device(inputs), inputs["audio_share"])
                states.append(batch_states.float().cpu().numpy())
            masks.append(inputs["audio_mask"].numpy())
            is_silent += [np.abs(samples).max(initial=0) < _SILENCE_AMPLITUDE for samples in segments]
        return {"states": np.concatenate(states), "mask": np.concatenate(masks), "is_silent": np.array(is_silent)}

    def match_frames(self, frame_features: Floats, audio_states: Arrays) -> Floats:
        """Compare frames with audio segments, using the audio engine.

        Args:
            frame_features: The vision encoder's features, [frames, features].
            audio_states: The result of `encode_states`.

        Returns:
            The cosines, [frames, segments].
        """
        engine = self._model.audio_engine
        assert engine is not None
        reference_weight = self._model.projection.weight
        with run_inference(reference_weight.device):
            frames = torch.from_numpy(frame_features).to(reference_weight)
            states = torch.from_numpy(audio_states["states"]).to(reference_weight)
            mask = torch.from_numpy(audio_states["mask"]).to(reference_weight.device)
            return engine.eval()(frames, states, mask).float().cpu().numpy()

    def embed(self, audio: AudioSource, spans: Seconds) -> Iterator[Floats]:
        """Yield a unit-length embedding of `audio` for each (start, end) row of `spans`."""
        for _, inputs in self._iterate_batches(audio, spans):
            with run_inference(self._model.device):
                output = self._model.audio_encoder.get_audio_features(**self._move_to_device(inputs)).pooler_output
                embeddings = normalize(output.float()).cpu().numpy()
            yield from embeddings

    @cachedmethod(lambda self: self._text_cache, lock=lambda self: self._lock)
    def embed_texts(self, texts: tuple[str, ...]) -> Floats:
        """Return unit-length embeddings of `texts` in the space of `embed`, cached in memory."""
        with run_inference(self._model.device):
            return np.stack([self._embed_text(text) for text in texts])

    @cached_property
    def _weights_digest(self) -> str:
        encoder = self._model.audio_encoder
        with lock_device(self._model.device):
            return hash_weights(encoder.state_dict().values() if encoder else [])

    def _embed_text(self, text: str) -> Floats:
        """Embed `text`. If it exceeds the encoder's window, it is split and gets the mean of its chunks."""
        encoder = self._model.audio_encoder
        max_token_count = encoder.config.text_config.max_position_embeddings - _RESERVED_POSITION_COUNT
        token_ids = self._processor.tokenize_audio_query(text).to(encoder.device)
        chunks = token_ids.split(max_token_count, dim=1)
        chunk_features = [encoder.get_text_features(input_ids=chunk).pooler_output for chunk in chunks]
        chunk_embeddings = normalize(torch.cat(chunk_features).float())
        return normalize(chunk_embeddings.mean(dim=0), dim=0).cpu().numpy()

    def _iterate_batches(self, audio: AudioSource, spans: Seconds) -> Iterator[tuple[list[Samples], dict[str, Any]]]:
        """Read `spans` in batches, and yield the samples and the preprocessed inputs of each batch."""
        prepare_audio = self._processor.create_audio_preparer()
        # A selected line of speech can be longer than a segment.
        truncated_spans = np.minimum(spans, spans[:, :1] + self._processor.segment_seconds)
        all_segments = audio.read(truncated_spans.tolist(), prepare_audio.sample_rate)
        for batch in batched(all_segments, _BATCH_SIZE, strict=False):
            segments = list(batch)
            yield segments, prepare_audio(segments)

    def _move_to_device(self, inputs: dict[str, Any]) -> dict[str, torch.Tensor]:
        """Return the tensors of `inputs["audio_inputs"]` on the model's device, with floats in its dtype."""
        reference_weight = self._model.projection.weight
        return {
            name: tensor.to(reference_weight if tensor.is_floating_point() else reference_weight.device)
            for name, tensor in inputs["audio_inputs"].items()
        }
