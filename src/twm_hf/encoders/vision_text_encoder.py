"""Frame and text embeddings for search, with their caches."""

import os
import threading
from collections.abc import Sequence
from functools import cached_property
from pathlib import Path

import numpy as np
from cachetools import LRUCache, cachedmethod

from ..model import TWMModel, TWMProcessor
from ..model.adapter_layers import list_active_weights
from ..model.digests import hash_active_weights, hash_weights
from ..runtime.devices import lock_device
from ..runtime.precision import DType
from ..runtime.weights import ModuleSnapshot
from ..storage.feature_cache import Arrays, FeatureCache
from ..storage.fingerprint import hash_key
from ..storage.package_files import BASE_CHECKPOINT
from ..types import Floats, Pixels
from .audio_embedder import AudioEmbedder
from .backend import WEIGHTS_CHANGED_MESSAGE, EmbeddingBackend, ModelBackend
from .fixed_texts import CLASS_PROMPTS, REFERENCE_TEXTS

_QUERY_CACHE_SIZE = 1024
# The embedding of this text identifies a text encoder. Between CPUs, its components differ by less than the tolerance.
_PROBE_TEXT = "a video"
_PROBE_TOLERANCE = 1e-5
_FIXED_EMBEDDINGS_NAME = "fixed_text_embeddings.npz"


class VisionTextEncoder:
    """Embeds frames and texts with a model's weights at the time of construction. Thread-safe.

    Args:
        model: The model, on the device to use.
        processor: The model's processor.
        cache: Stores the embeddings of fixed prompts.
        dtype: The vision encoder's precision. None selects the fastest safe one.
        backend: Computes the embeddings. By default, a `ModelBackend` of `model`.

    Attributes:
        identity: See `EmbeddingBackend`, as for `precision`, `width`, `batch_size` and `is_accelerated`.
        is_aligned: Whether frames and texts are embedded in one space.
        head: The model's scoring head, as a frozen copy.
        projection_digest: A hash of the projection's weights.
        has_trained_audio: Whether the model has a trained audio engine.
    """

    def __init__(
        self,
        model: TWMModel,
        processor: TWMProcessor,
        cache: FeatureCache,
        dtype: DType,
        backend: EmbeddingBackend | None = None,
    ) -> None:
        self.model = model
        self.processor = processor
        self._cache = cache
        self._backend = backend or ModelBackend(model, processor, dtype)
        self._snapshot = ModuleSnapshot(model)
        self._preprocessing = processor.describe_preprocessing()
        self._query_cache: LRUCache[str, Floats] = LRUCache(_QUERY_CACHE_SIZE)
        self._query_cache_lock = threading.Lock()

        self.identity = self._backend.identity
        self.precision = self._backend.precision
        self.width = self._backend.width
        self.batch_size = self._backend.batch_size
        self.is_accelerated = self._backend.is_accelerated
        self.is_aligned = model.is_aligned
        self.head = model.scoring_head.copy_for_search()
        self.projection_digest = hash_weights([*list_active_weights(model.projection), model.active_pairs_trained])
        self.has_trained_audio = model.has_trained_audio

    @property
    def is_stale(self) -> bool:
        """Whether the model's weights or the image preprocessing have changed since construction."""
        if self._preprocessing != self.processor.describe_preprocessing():
            return True
        with lock_device(self.model.device):
            return self._snapshot.has_changed()

    @cached_property
    def has_low_resolution(self) -> bool:
        """Whether `encode_frames` can trade a little accuracy for half the work."""

        def run_test() -> Arrays:
            return {"is_supported": np.array(self._backend.supports_low_resolution())}

        entry = self._cache.fetch(("has low resolution", self.identity), run_test)
        return bool(entry["is_supported"])

    @cached_property
    def digest(self) -> str:
        """A hash of the weights that embeddings depend on. It is the same on every machine."""
        modules = self.model.vision_encoder, self.model.text_encoder, self.model.projection
        with lock_device(self.model.device):
            return hash_active_weights(*modules)

    @cached_property
    def audio(self) -> AudioEmbedder:
        """The inference wrapper of the model's audio encoder and audio engine."""
        return AudioEmbedder(self.model, self.processor)

    @cached_property
    def reference_embeddings(self) -> Floats:
        """The embeddings of the fixed texts against which `head.visual` measures a query's cosines."""
        return self.embed_fixed_texts(REFERENCE_TEXTS)

    def check_weights(self) -> None:
        """Check that new embeddings may be stored under this encoder's keys.

        Raises:
            RuntimeError: `is_stale` is true.
        """
        if self.is_stale:
            raise RuntimeError(WEIGHTS_CHANGED_MESSAGE)

    def encode_frames(self, frames: Sequence[Pixels], *, low_resolution: bool = False) -> Floats:
        """Return the vision encoder's features of `frames`. `low_resolution` applies only if `has_low_resolution`."""
        return self._backend.encode_frames(frames, low_resolution=low_resolution and self.has_low_resolution)

    def project(self, features: Floats) -> Floats:
        """Convert frame `features` to unit-length embeddings."""
        return self._backend.project(features)

    def embed_texts(self, texts: Sequence[str]) -> Floats:
        """Return a unit-length embedding for each of `texts`."""
        return self._backend.embed_texts(texts)

    def embed_fixed_texts(self, texts: tuple[str, ...]) -> Floats:
        """Return `embed_texts(texts)`, cached on disk.

        If the text encoder is that of the base checkpoint, the embeddings that are stored with it are used.
        """
        # Hashing the text encoder would read its whole vocabulary. One probe embedding depends on every dense layer.
        probe = self.embed_query(_PROBE_TEXT)
        token_digest = self._hash_tokens(texts)
        stored_embeddings = _read_base_embeddings(token_digest, probe)
        if stored_embeddings is not None:
            return stored_embeddings
        key = "texts", token_digest, probe.tobytes()
        return self._cache.fetch(key, lambda: {"embeddings": self.embed_texts(texts)})["embeddings"]

    def save_fixed_embeddings(self, output_directory: str | os.PathLike[str] = BASE_CHECKPOINT) -> None:
        """Write the embeddings of the reference texts and the class prompts, as the base checkpoint stores them."""
        arrays = {self._hash_tokens(texts): self.embed_texts(texts) for texts in (REFERENCE_TEXTS, CLASS_PROMPTS)}
        arrays["probe"] = self.embed_query(_PROBE_TEXT)
        np.savez(Path(output_directory, _FIXED_EMBEDDINGS_NAME), allow_pickle=False, **arrays)

    @cachedmethod(lambda self: self._query_cache, lock=lambda self: self._query_cache_lock)
    def embed_query(self, text: str) -> Floats:
        """Return the embedding of `text`, cached in memory.

        Raises:
            ValueError: The model's vision and text encoders do not share a space.
        """
        if not self.is_aligned:
            raise ValueError(
                "This model's vision and text encoders are not aligned, so it cannot rank frames by a query. "
                "Train it first (`twm train`), or use a dual encoder such as SigLIP or CLIP."
            )
        return np.asarray(self.embed_texts([text])[0])

    def _hash_tokens(self, texts: tuple[str, ...]) -> str:
        """Return a digest of `texts`, their tokens, and the rows of those in the text encoder's embedding tables."""
        return hash_key((texts, self._backend.hash_token_embeddings(texts)))


def _read_base_embeddings(token_digest: str, probe: Floats) -> Floats | None:
    """Return the base checkpoint's embeddings for `token_digest`, or None if it has none or its `probe` differs."""
    with np.load(BASE_CHECKPOINT / _FIXED_EMBEDDINGS_NAME) as arrays:
        if token_digest not in arrays or arrays["probe"].shape != probe.shape:
            return None
        is_same_encoder = np.abs(arrays["probe"] - probe).max() <= _PROBE_TOLERANCE
        return np.asarray(arrays[token_digest]) if is_same_encoder else None
