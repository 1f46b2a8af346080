"""The computation behind `VisionTextEncoder`: frames and texts to embeddings."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from itertools import batched, chain, groupby
from typing import Protocol

import numpy as np
import torch
import xxhash
from torch.nn.functional import normalize

from ..model import TWMModel, TWMProcessor
from ..model.adapter_layers import unmerge_disabled_adapters
from ..model.digests import hash_weights
from ..runtime.devices import create_model_lock, map_within_memory, run_inference
from ..runtime.fast_vision import FastVision
from ..runtime.precision import DType
from ..runtime.weights import ModuleSnapshot, align_weights
from ..types import Floats, Pixels

WEIGHTS_CHANGED_MESSAGE = "The model's weights changed during the search or stream. Start it again."

_TEXT_BATCH_SIZE = 32


class EmbeddingBackend(Protocol):
    """Embeds frames and texts in one space. `ModelBackend` is the implementation for a `TWMModel`.

    Attributes:
        identity: A value that changes with anything that changes the frame features, for cache keys.
        precision: The name of the dtype in which frames are encoded.
        width: The length of an embedding.
        batch_size: How many frames are encoded at once.
        is_accelerated: Whether the computation runs on another device than the CPU.
    """

    identity: object
    precision: str
    width: int
    batch_size: int
    is_accelerated: bool

    def supports_low_resolution(self) -> bool:
        """Return whether `encode_frames` gives nearly the same features at low resolution. This may be slow."""

    def encode_frames(self, frames: Sequence[Pixels], *, low_resolution: bool) -> Floats:
        """Return the vision encoder's features, [frames, features]."""

    def project(self, features: Floats) -> Floats:
        """Convert frame features to unit-length embeddings, [frames, width]."""

    def embed_texts(self, texts: Sequence[str]) -> Floats:
        """Return unit-length embeddings, [texts, width]."""

    def hash_token_embeddings(self, texts: Sequence[str]) -> object:
        """Return a value that changes with the tokens of `texts` and with their rows in the embedding table."""


class ModelBackend:
    """The `EmbeddingBackend` of a `TWMModel`, with its weights at the time of construction. Thread-safe.

    Args:
        model: The model, on the device to use.
        processor: The model's processor.
        dtype: The vision encoder's precision. None selects the fastest safe one.
    """

    def __init__(self, model: TWMModel, processor: TWMProcessor, dtype: DType) -> None:
        self._model = model
        self._processor = processor
        self._device = model.device
        self._is_aligned = model.is_aligned
        self._text_encoder = model.text_encoder or model.vision_encoder
        self._text_lock = create_model_lock(model.device)
        unmerge_disabled_adapters(model)
        self._vision = FastVision(model, dtype)
        align_weights(model, excluded=self._vision.weights)
        self._vision_snapshot = ModuleSnapshot(model.vision_encoder)

        self.precision = self._vision.precision
        self.batch_size = self._vision.batch_size
        self.is_accelerated = model.device.type != "cpu"
        self.width = model.projection.out_features if self._is_aligned else model.projection.in_features
        settings = model.vision_encoder.config.to_json_string() + processor.describe_preprocessing()
        settings_digest = xxhash.xxh3_64_hexdigest(settings.encode())
        self.identity: object = hash_weights(self._vision.weights), settings_digest, self.precision, model.device.type

    def supports_low_resolution(self) -> bool:
        """Return whether the vision encoder gives nearly the same features for smaller frames."""
        with run_inference(self._device):
            is_supported = self._vision.has_low_resolution()
            self._check_vision_weights()
        return is_supported

    def encode_frames(self, frames: Sequence[Pixels], *, low_resolution: bool) -> Floats:
        """Run the vision encoder.

        Args:
            frames: uint8 RGB frames, [height, width, 3] each. For a video encoder, also clips, as
                `TWMProcessor.read_encoder_inputs` returns them.
            low_resolution: Whether to downscale them, which halves the work. See `supports_low_resolution`.

        Returns:
            The features, [frames, features].

        Raises:
            RuntimeError: The vision encoder's weights have changed since construction.
        """
        batch_size = 2 * self.batch_size if low_resolution else self.batch_size
        encode_batch = partial(self._encode_frame_batch, low_resolution=low_resolution)
        features = []
        with run_inference(self._device):
            for _, same_shape_frames in groupby(frames, np.shape):
                for batch in batched(same_shape_frames, batch_size, strict=False):
                    # An accelerator's kernels, and so its rounding, depend on the batch size. With a constant size, a
                    # frame's features do not depend on which other frames were cached.
                    padding_count = batch_size - len(batch) if self.is_accelerated else 0
                    results = map_within_memory(encode_batch, batch + batch[-1:] * padding_count)
                    features.append(torch.cat(results)[: len(batch)])
            self._check_vision_weights()
            return torch.cat(features).cpu().numpy()

    def project(self, features: Floats) -> Floats:
        """Convert frame `features` to embeddings. A model that is not aligned yet keeps its encoder's own space."""
        with run_inference(self._device):
            tensor = torch.from_numpy(features)
            embeddings = self._model.project(tensor) if self._is_aligned else normalize(tensor, dim=-1)
            return embeddings.float().cpu().numpy()

    def embed_texts(self, texts: Sequence[str]) -> Floats:
        """Embed `texts`. One that exceeds the encoder's window is split, and gets the mean of its chunks."""
        with self._text_lock, run_inference(self._device), _use_evaluation_mode(self._text_encoder):
            chunks_by_text = [self._processor.split_text(text) for text in texts]
            batch_features = []
            for batch in batched(chain.from_iterable(chunks_by_text), _TEXT_BATCH_SIZE, strict=False):
                inputs = self._processor(text=list(batch)).to(self._device)
                batch_features.append(self._model.get_query_features(**inputs))
            chunk_embeddings = normalize(torch.cat(batch_features).float(), dim=-1)
            groups = chunk_embeddings.split([len(chunks) for chunks in chunks_by_text])
            means = torch.stack([group.mean(dim=0) for group in groups])
            return normalize(means, dim=-1).cpu().numpy()

    def hash_token_embeddings(self, texts: Sequence[str]) -> object:
        """Return the token ids of `texts`, and a digest of their rows in the text encoder's embedding tables."""
        tables = [module.weight for module in self._text_encoder.modules() if isinstance(module, torch.nn.Embedding)]
        with self._text_lock, run_inference(self._device):
            chunks = [chunk for text in texts for chunk in self._processor.split_text(text)]
            token_ids = self._processor(text=chunks)["input_ids"]
            distinct_ids = token_ids.unique()
            rows_digest = hash_weights(table[distinct_ids[distinct_ids < len(table)]] for table in tables)
        return token_ids.tolist(), rows_digest

    def _encode_frame_batch(self, frames: Sequence[Pixels], *, low_resolution: bool) -> torch.Tensor:
        preprocesses_on_device = self._processor.image_processor.backend == "torchvision"
        device = self._device if preprocesses_on_device else "cpu"
        images = torch.from_numpy(np.stack(frames)).to(device).movedim(-1, -3)
        # A list, because the processor of a video encoder reads a tensor with four axes as one clip.
        items = images if self._processor.clip_frames is None else list(images)
        return self._vision(**self._processor(images=items), low_resolution=low_resolution)

    def _check_vision_weights(self) -> None:
        if self._vision_snapshot.has_changed():
            raise RuntimeError(WEIGHTS_CHANGED_MESSAGE)


@contextmanager
def _use_evaluation_mode(module: torch.nn.Module) -> Iterator[None]:
    """Disable dropout, which `Trainer` leaves enabled, and restore each submodule's mode afterwards."""
    training_modules = [submodule for submodule in module.modules() if submodule.training]
    for submodule in training_modules:
        submodule.training = False
    try:
        yield
    finally:
        for submodule in training_modules:
            submodule.training = True
