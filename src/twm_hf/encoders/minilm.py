"""The default sentence encoders, implemented without Sentence Transformers, which takes two seconds to import."""

from itertools import batched
from typing import Any

import numpy as np
import torch
from transformers import AutoModel, AutoTokenizer

from ..model.hub import add_adapter_options, resolve_tokenizer_options
from ..runtime.int8 import quantize_linear_layers, supports_int8
from ..types import Floats
from .checkpoint import Checkpoint

ENGLISH_MODEL = "sentence-transformers/all-MiniLM-L6-v2"
MULTILINGUAL_MODEL = "sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2"
MAX_TOKENS_BY_MODEL = {ENGLISH_MODEL: 256, MULTILINGUAL_MODEL: 128}

_BATCH_SIZE = 16


class MiniLM:
    """The part of the `SentenceTransformer` interface that `SentenceMatcher` uses, with mean pooling and no prompts.

    Args:
        checkpoint: A model in `MAX_TOKENS_BY_MODEL`.
        device: The device to run on. On a CPU that supports it, the model runs in int8.

    Attributes:
        tokenizer: The model's tokenizer.
        prompts: The prefix for each role. These models have none.
        max_seq_length: The maximum number of tokens in a text.
    """

    def __init__(self, checkpoint: Checkpoint, device: torch.device) -> None:
        tokenizer_options = resolve_tokenizer_options(checkpoint.name, **checkpoint.options)
        self.tokenizer = AutoTokenizer.from_pretrained(checkpoint.name, split_special_tokens=True, **tokenizer_options)
        self.prompts: dict[str, str] = {}
        model_options = add_adapter_options(checkpoint.options)
        self._model = AutoModel.from_pretrained(checkpoint.name, dtype=torch.float32, **model_options).to(device)
        self.max_seq_length = min(MAX_TOKENS_BY_MODEL[checkpoint.name], self._model.config.max_position_embeddings)
        if device.type == "cpu" and supports_int8():
            quantize_linear_layers(self._model.encoder)

    @torch.inference_mode()
    def encode_document(self, texts: list[str], **_: Any) -> Floats:
        """Return unit-length embeddings, [texts, width]. Each text must fit `max_seq_length`."""
        embeddings = np.empty((len(texts), self._model.config.hidden_size), np.float32)
        # Batches of similar lengths need little padding.
        rows_by_length = np.argsort([len(text) for text in texts])
        for rows in batched(rows_by_length, _BATCH_SIZE, strict=False):
            inputs = self.tokenizer([texts[row] for row in rows], padding=True, return_tensors="pt")
            states = self._model(**inputs.to(self._model.device)).last_hidden_state
            sums = (states * inputs["attention_mask"][..., None]).sum(dim=1)
            embeddings[list(rows)] = torch.nn.functional.normalize(sums).cpu().numpy()
        return embeddings

    encode_query = encode_document
