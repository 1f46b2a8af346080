"""The default encoder that embeds sounds and their descriptions in one space."""

from collections.abc import Iterator
from functools import cached_property
from itertools import batched
from typing import Any

import numpy as np
import torch
from cachetools import LRUCache, cachedmethod
from torch.nn.functional import normalize
from transformers import AutoConfig, AutoFeatureExtractor, AutoModel, AutoTokenizer

from ..media.audio import AudioSource
from ..model.audio_trunks import GEMMA_MODEL_TYPE
from ..model.hub import add_adapter_options, resolve_tokenizer_options
from ..runtime.devices import create_model_lock, run_inference
from ..runtime.precision import resolve_float_dtype
from ..storage.feature_cache import FeatureCache
from ..types import Floats, Seconds
from .checkpoint import Checkpoint

_QUERY_PREFIX = "task: search result | query: the sound of "
_TEXT_BATCH_SIZE = 16
_MAX_TEXT_TOKENS = 512
_TEXT_CACHE_SIZE = 1024


class AudioTextEncoder:
    """Embeds audio and text with EmbeddingGemma 2. The model is loaded on first use. Thread-safe.

    Args:
        checkpoint: An EmbeddingGemma 2 model.
        device: The device to run on.
        cache: Stores text embeddings, so that a repeated search loads no model.
    """

    def __init__(self, checkpoint: Checkpoint, device: torch.device, cache: FeatureCache) -> None:
        self._checkpoint = checkpoint
        self._device = device
        self._cache = cache
        self._lock = create_model_lock(device)
        self._text_cache: LRUCache[tuple[str, ...], Floats] = LRUCache(_TEXT_CACHE_SIZE)

    @property
    def identity(self) -> object:
        """A value that changes with the model, for cache keys. It may require a Hub request."""
        return self._checkpoint.identity

    @property
    def local_identity(self) -> object:
        """Like `identity`, but without a Hub request."""
        return self._checkpoint.local_identity

    @property
    def precision(self) -> tuple[str, torch.dtype]:
        """The device type and the dtype of the computation, for cache keys."""
        dtype = resolve_float_dtype(None, self._device)
        # The model's activations overflow float16.
        return self._device.type, torch.float32 if dtype == torch.float16 else dtype

    @cached_property
    def model(self) -> Any:
        """The Transformers model, without its vision tower. The first access loads it.

        Raises:
            ValueError: The checkpoint is not an EmbeddingGemma 2 model.
            OSError: The checkpoint cannot be found or downloaded.
        """
        name = self._checkpoint.name
        options = self._checkpoint.options
        config = AutoConfig.from_pretrained(name, **options)
        if config.model_type != GEMMA_MODEL_TYPE:
            raise ValueError(
                f"`sound_encoder` takes an EmbeddingGemma 2 model, and {name} is of type {config.model_type!r}. "
                "For CLAP, pass `audio=` to `TWMModel.from_encoders`."
            )
        config.vision_config = None
        _, dtype = self.precision
        self._checkpoint.warn_about_download()
        model_options = add_adapter_options(options)
        return AutoModel.from_pretrained(name, config=config, dtype=dtype, **model_options).to(self._device)

    def embed(self, audio: AudioSource, spans: Seconds) -> Iterator[Floats]:
        """Yield a unit-length embedding of `audio` for each (start, end) row of `spans`."""
        sample_rate = self._feature_extractor.sampling_rate
        for samples in audio.read(spans.tolist(), sample_rate):
            inputs = self._feature_extractor([samples], sampling_rate=sample_rate, return_tensors="pt")
            with self._lock, run_inference(self._device):
                states = _compute_audio_states(self.model, inputs.to(self._device, self.model.dtype))
                embedding = normalize(states.float().mean(dim=1))[0].cpu().numpy()
            yield embedding

    @cachedmethod(lambda self: self._text_cache, lock=lambda self: self._lock)
    def embed_texts(self, texts: tuple[str, ...]) -> Floats:
        """Return unit-length embeddings of the sound descriptions `texts`, cached in memory and on disk."""
        key = "sound texts", self.identity, self.precision, texts
        return self._cache.fetch(key, lambda: {"embeddings": self._encode_texts(texts)})["embeddings"]

    def _encode_texts(self, texts: tuple[str, ...]) -> Floats:
        embeddings = []
        with self._lock, run_inference(self._device):
            for batch in batched(texts, _TEXT_BATCH_SIZE, strict=False):
                prompts = [_QUERY_PREFIX + text for text in batch]
                inputs = self._tokenizer(
                    prompts, padding=True, truncation=True, max_length=_MAX_TEXT_TOKENS, return_tensors="pt"
                ).to(self._device)
                mask = inputs["attention_mask"]
                states = self.model(inputs["input_ids"], attention_mask=mask).last_hidden_state
                sums = (states.float() * mask[..., None]).sum(dim=1)
                embeddings.append(normalize(sums))
            return np.asarray(torch.cat(embeddings).cpu().numpy())

    @cached_property
    def _feature_extractor(self) -> Any:
        return AutoFeatureExtractor.from_pretrained(self._checkpoint.name, **self._checkpoint.options)

    @cached_property
    def _tokenizer(self) -> Any:
        options = resolve_tokenizer_options(self._checkpoint.name, **self._checkpoint.options)
        return AutoTokenizer.from_pretrained(self._checkpoint.name, split_special_tokens=True, **options)


def _compute_audio_states(model: Any, inputs: dict[str, torch.Tensor]) -> torch.Tensor:
    """Return the language model's hidden states for the audio features `inputs`, [segments, tokens, width].

    Two special tokens precede the audio and two follow it. The model's processor adds the same, but loads a tokenizer.
    """
    config = model.config
    audio_output = model.get_audio_features(**inputs)
    audio_tokens = audio_output.pooler_output[:, audio_output.attention_mask[0]]
    prefix_ids = [config.text_config.bos_token_id, config.boa_token_id]
    suffix_ids = [config.eoa_token_index, config.text_config.eos_token_id]
    special_ids = torch.tensor(prefix_ids + suffix_ids, device=model.device).expand(len(audio_tokens), -1)
    prefix, suffix = model.get_input_embeddings()(special_ids).chunk(2, dim=1)
    tokens = torch.cat([prefix, audio_tokens, suffix], dim=1)
    return model.language_model(inputs_embeds=tokens).last_hidden_state
