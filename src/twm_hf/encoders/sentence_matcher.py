"""Semantic matching of a query with spoken or written text, on a scale that is the same for every sentence encoder."""

from collections.abc import Iterable
from functools import cached_property, partial
from itertools import batched, chain
from typing import Any, Literal, NamedTuple

import numpy as np
import torch

from .._utils.optional_dependencies import require_extra
from ..model.hub import select_access_options
from ..model.processing_twm import split_to_fit
from ..runtime.devices import create_model_lock, run_inference
from ..runtime.int8 import supports_int8
from ..storage.feature_cache import Arrays, FeatureCache, InMemoryCache
from ..types import Floats
from . import minilm
from .checkpoint import Checkpoint
from .language_detection import is_possibly_english
from .passages import build_passages, merge_overlapping_passages
from .sentence_prompts import NEGATIVE_QUERIES, NEGATIVE_SENTENCES

# Some encoders add a different prompt to each.
TextRole = Literal["query", "document"]

# For an English-only model, its replacement in other languages: slower, five times as large, less accurate in English.
MULTILINGUAL_FALLBACKS = {minilm.ENGLISH_MODEL: minilm.MULTILINGUAL_MODEL}

_MEMORY_CACHE_BYTES = 16 << 20
_EPSILON = 1e-6


class TextScores(NamedTuple):
    """How well each text matches a query.

    Attributes:
        z_scores: How many standard deviations each cosine is above the mean for unrelated sentences.
        cosines: The cosine of each text to the query.
        is_english: Whether the query and the texts may be in English, so that their words can be compared.
        warnings: States that the multilingual encoder was required and could not be loaded.
    """

    z_scores: Floats
    cosines: Floats
    is_english: bool = True
    warnings: tuple[str, ...] = ()


class SentenceMatcher:
    """Embeds texts and compares them with a query. The encoder is loaded on first use. Thread-safe.

    Args:
        checkpoint: A sentence encoder, whose pooling and prompts are used. Any but the default MiniLM models requires
            the extra `sentence-transformers`.
        device: The device to run on.
        cache: Stores the embeddings of fixed prompts.
    """

    def __init__(self, checkpoint: Checkpoint, device: torch.device, cache: FeatureCache) -> None:
        self._checkpoint = checkpoint
        self._device = device
        self._prompt_cache = cache
        self._lock = create_model_lock(device)
        self._memory_cache = InMemoryCache(_MEMORY_CACHE_BYTES)

    @property
    def identity(self) -> object:
        """A value that changes with the model, for cache keys."""
        return self._checkpoint.identity

    @cached_property
    def encoder(self) -> Any:
        """The `MiniLM` or `SentenceTransformer`. The first access loads it."""
        if self._checkpoint.name not in minilm.MAX_TOKENS_BY_MODEL:
            return self._load_sentence_transformer()
        self._checkpoint.warn_about_download()
        return minilm.MiniLM(self._checkpoint, self._device)

    def embed(self, texts: list[str], passages: list[str], cache: FeatureCache) -> Floats:
        """Embed texts together with their context.

        Args:
            texts: Consecutive texts, such as the lines of a transcript.
            passages: The context of each text. Where passages are overlapping runs of `texts` joined by spaces,
                neighbouring texts share one, to save time.
            cache: Stores the embeddings.

        Returns:
            The mean of each text's embedding and its passage's embedding, [texts, width].

        Raises:
            OSError: The encoder cannot be loaded.
            ModuleNotFoundError: The encoder requires the extra `sentence-transformers`, which is not installed.
        """
        merged_passages = merge_overlapping_passages(texts, passages)
        text_embeddings = self._embed_with_cache(texts, "document", cache)
        passage_embeddings = self._embed_with_cache(merged_passages, "document", cache)
        return np.asarray((text_embeddings + passage_embeddings) / 2)

    def match(self, query: str, embeddings: Floats, texts: Iterable[str], cache: FeatureCache) -> TextScores:
        """Compare `query` with embedded texts.

        Args:
            query: The text to search for.
            embeddings: The result of `embed`.
            texts: The text of each row of `embeddings`. If they or `query` are not in English, they are embedded
                again with the model in `MULTILINGUAL_FALLBACKS`. An empty iterable disables that.
            cache: Stores the multilingual embeddings of `texts`.

        Returns:
            The scores of each row of `embeddings`.

        Raises:
            OSError: The encoder cannot be loaded. A failure of the multilingual fallback only adds a warning.
        """
        lines = [str(text) for text in texts]
        warnings = []
        is_english = not lines or _is_english_search(query, lines)
        if not is_english and self._multilingual_matcher:
            try:
                multilingual_embeddings = self._multilingual_matcher.embed(lines, build_passages(lines), cache)
                scores = self._multilingual_matcher.match(query, multilingual_embeddings, (), cache)
                return scores._replace(is_english=False)
            except OSError as error:
                warnings.append(f"Texts were matched in English alone: the multilingual encoder did not load. {error}")
        (query_embedding,) = self._embed_with_memory_cache([query], "query")
        cosines = embeddings @ query_embedding
        z_scores = (cosines - self._negative_cosines.mean()) / self._negative_cosines.std()
        return TextScores(z_scores, cosines, is_english, tuple(warnings))

    def compare_words(self, words: list[str], others: list[str]) -> Floats:
        """Compute the similarity of each of `words` to each of `others`, which may be words or a whole query.

        Args:
            words: At least one text.
            others: At least one text.

        Returns:
            The cosines, [words, others], rescaled so that unrelated texts give 0 and equal texts give 1.

        Raises:
            OSError: The encoder cannot be loaded.
        """
        cosines = self._embed_with_memory_cache(words, "query") @ self._embed_with_memory_cache(others, "query").T
        unrelated_cosine = self._negative_cosines.mean()
        return np.asarray((cosines - unrelated_cosine) / max(1 - unrelated_cosine, _EPSILON)).clip(0, 1)

    def encode_texts(self, texts: list[str], role: TextRole) -> Floats:
        """Return unit-length embeddings of `texts`, without caching.

        A text that exceeds the encoder's window is split, and gets the mean of its chunks.
        """
        with self._lock, run_inference(self._device):
            chunks_by_text = [split_to_fit(text, partial(self._is_within_window, role)) for text in texts]
            chunks = list(chain.from_iterable(chunks_by_text))
            encode = self.encoder.encode_query if role == "query" else self.encoder.encode_document
            chunk_embeddings = encode(chunks, normalize_embeddings=True, show_progress_bar=False)
        first_chunk_rows = np.cumsum([0, *map(len, chunks_by_text[:-1])])
        sums = np.add.reduceat(chunk_embeddings, first_chunk_rows)
        return np.asarray(sums / np.linalg.norm(sums, axis=1, keepdims=True).clip(1e-12))

    @cached_property
    def _multilingual_matcher(self) -> SentenceMatcher | None:
        name = MULTILINGUAL_FALLBACKS.get(self._checkpoint.name)
        if name is None:
            return None
        checkpoint = Checkpoint(name, select_access_options(self._checkpoint.options))
        return SentenceMatcher(checkpoint, self._device, self._prompt_cache)

    @cached_property
    def _negative_cosines(self) -> Floats:
        """The cosines between unrelated queries and sentences, [queries, sentences]."""
        passages = [" ".join(pair) for pair in batched(NEGATIVE_SENTENCES, 2, strict=True) for _ in pair]
        query_embeddings = self._embed_with_cache(list(NEGATIVE_QUERIES), "query", self._prompt_cache)
        sentence_embeddings = self.embed(list(NEGATIVE_SENTENCES), passages, self._prompt_cache)
        return query_embeddings @ sentence_embeddings.T

    def _embed_with_cache(self, texts: list[str], role: TextRole, cache: FeatureCache) -> Floats:
        key = ("lines", self._checkpoint.identity, self._device.type, supports_int8(), role, texts)
        return cache.fetch(key, lambda: {"embeddings": self._embed_with_memory_cache(texts, role)})["embeddings"]

    def _embed_with_memory_cache(self, texts: list[str], role: TextRole) -> Floats:
        """Embed `texts`, or reuse the result for the same list. A text's rounding depends on the rest of its batch."""

        def embed_distinct_texts() -> Arrays:
            distinct_texts = list(dict.fromkeys(texts))
            embeddings = dict(zip(distinct_texts, self.encode_texts(distinct_texts, role), strict=True))
            return {"embeddings": np.array([embeddings[text] for text in texts])}

        return self._memory_cache.fetch((role, texts), embed_distinct_texts)["embeddings"]

    def _load_sentence_transformer(self) -> Any:
        require_extra("sentence-transformers")
        self._checkpoint.warn_about_download()
        from sentence_transformers import SentenceTransformer  # noqa: PLC0415

        options = dict(self._checkpoint.options)
        cache_directory = options.pop("cache_dir", None)
        return SentenceTransformer(
            self._checkpoint.name,
            device=str(self._device),
            cache_folder=cache_directory,
            model_kwargs={"dtype": torch.float32},
            processor_kwargs={"split_special_tokens": True},
            **options,
        )

    def _is_within_window(self, role: TextRole, text: str) -> bool:
        """Return whether `text`, with the prompt for `role`, fits the encoder's maximum sequence length."""
        prompt = self.encoder.prompts.get(role, "")
        token_ids = self.encoder.tokenizer(prompt + text, verbose=False)["input_ids"]
        return bool(len(token_ids) <= self.encoder.max_seq_length)


def _is_english_search(query: str, lines: list[str]) -> bool:
    return is_possibly_english(query) and is_possibly_english(" ".join(lines))
