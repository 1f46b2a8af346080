"""All the encoders that a search can use, loaded on first use."""

import os
from collections.abc import Mapping
from typing import Any

from ..model import TWMModel, TWMProcessor
from ..model.auxiliary_models import DEFAULT_AUXILIARY_MODELS, HUB_MODEL_ROLES
from ..runtime.devices import lock_device
from ..runtime.precision import DType
from ..storage.feature_cache import FeatureCache
from .audio_text_encoder import AudioTextEncoder
from .backend import EmbeddingBackend
from .checkpoint import Checkpoint
from .ocr_engine import OcrEngine
from .sentence_matcher import SentenceMatcher
from .transcriber import Transcriber
from .vision_text_encoder import VisionTextEncoder


class EncoderSuite:
    """The inference wrapper of a `TWMModel`, and the auxiliary models for speech, on-screen text and audio.

    Args:
        model: The model, on the device to use.
        processor: The model's processor.
        cache: Stores the embeddings of fixed prompts.
        dtype: The vision encoder's precision. None selects the fastest safe one.
        auxiliary_models: A name or path for keys of `DEFAULT_AUXILIARY_MODELS`. A key that is missing or None takes
            its value from `model.config`, and then from the defaults.
        hub_options: Options for loading the auxiliary models, such as `token`.
        backend: Computes frame and text embeddings in place of `model`.

    Attributes:
        auxiliary_models: The name or path of each auxiliary model in use.
        transcriber: Converts speech to timed lines.
        sentence_matcher: Compares a query with spoken or written text.
        audio_text_encoder: Embeds sounds and their descriptions in one space.
        ocr_engine: Reads on-screen text.
    """

    def __init__(
        self,
        model: TWMModel,
        processor: TWMProcessor,
        cache: FeatureCache,
        dtype: DType,
        auxiliary_models: Mapping[str, str | os.PathLike[str] | None],
        hub_options: Mapping[str, Any],
        backend: EmbeddingBackend | None = None,
    ) -> None:
        self._model = model
        self._processor = processor
        self._cache = cache
        self._dtype = dtype
        self._backend = backend
        self._vision_text = self._create_vision_text_encoder()

        self.auxiliary_models: dict[str, str] = {}
        for role, default_name in DEFAULT_AUXILIARY_MODELS.items():
            name = auxiliary_models.get(role) or getattr(model.config, role) or default_name
            self.auxiliary_models[role] = os.fspath(name)
        revisions = model.config.auxiliary_revisions or {}
        self._checkpoints = {}
        for role in HUB_MODEL_ROLES:
            name = self.auxiliary_models[role]
            self._checkpoints[role] = Checkpoint(name, hub_options, revisions.get(name))
        self.transcriber = Transcriber(self._checkpoints["transcriber"], model.device)
        self.sentence_matcher = SentenceMatcher(self._checkpoints["speech_matcher"], model.device, cache)
        self.audio_text_encoder = AudioTextEncoder(self._checkpoints["sound_encoder"], model.device, cache)
        self.ocr_engine = OcrEngine(self.auxiliary_models["text_recognizer"])

    @property
    def vision_text(self) -> VisionTextEncoder:
        """The frame and text encoder. It is rebuilt if the model's weights have changed."""
        if self._vision_text.is_stale:
            self._vision_text = self._create_vision_text_encoder()
        return self._vision_text

    def get_config_values(self) -> dict[str, str | None]:
        """Return the `TWMConfig` fields that name the auxiliary models: None for a default, and paths as absolute."""
        values: dict[str, str | None] = {}
        for role, name in self.auxiliary_models.items():
            if name == DEFAULT_AUXILIARY_MODELS[role]:
                values[role] = None
            elif os.path.exists(name):
                values[role] = os.path.abspath(name)
            else:
                values[role] = name
        return values

    def get_local_identities(self) -> list[object]:
        """Return values that change with any auxiliary model on this machine, without a download or a Hub request."""
        checkpoint_identities = [checkpoint.local_identity for checkpoint in self._checkpoints.values()]
        return [self.ocr_engine.identity, checkpoint_identities]

    def _create_vision_text_encoder(self) -> VisionTextEncoder:
        with lock_device(self._model.device):
            return VisionTextEncoder(self._model, self._processor, self._cache, self._dtype, self._backend)
