"""Computing features once for each clip: in threads, divided among processes, and cached on disk."""

import logging
import threading
from collections.abc import Callable, Iterable, Sequence
from functools import partial
from itertools import batched
from typing import Any, NamedTuple

import numpy as np
import xxhash
from torch import distributed
from tqdm.contrib.concurrent import thread_map

from ..data.clips import Clip
from ..media import Source
from ..media.reader import MediaReader
from ..model.digests import hash_active_weights
from ..search.working_memory import WorkingMemory
from ..storage.feature_cache import Arrays, FeatureCache
from ..types import Floats, Span

logger = logging.getLogger(__name__)

# Computes a clip's arrays from its opened file and its time span.
type FeatureFunction = Callable[[MediaReader, Span], Arrays]
# Like the built-in `map`, for a function of one clip.
type MapFunction = Callable[[Callable[[Clip], Any], Sequence[Clip]], Iterable[Any]]

_MAX_CACHE_BYTES = 64 << 30
_TEXTS_PER_CACHE_ENTRY = 256
_MAX_LISTING_LENGTH_IN_ERROR = 1000


class UnreadableClip(NamedTuple):
    """The video of a clip that was skipped, and the cause."""

    video: str
    cause: str


class ExtractionResult[Features](NamedTuple):
    """The readable `clips`, the `features` of each, and the `unreadable` clips."""

    clips: list[Clip]
    features: list[Features]
    unreadable: list[UnreadableClip]


class ClipFeatureExtractor:
    """Computes the features of clips and texts, and caches them.

    Args:
        memory: Provides the text encoder and the location of the cache.
        worker_count: The number of threads.

    Attributes:
        cache: The "training" subdirectory of the memory's cache, so that searches do not evict training features.
        encoder_lock: Acquire this while encoding. Clips are decoded in parallel, but an encoder already uses all cores.
    """

    def __init__(self, memory: WorkingMemory, worker_count: int = 1) -> None:
        self.cache = FeatureCache(memory.cache.folder / "training" if memory.cache.folder else False, _MAX_CACHE_BYTES)
        self.encoder_lock = threading.Lock()
        self._memory = memory
        self._map_in_threads = partial(
            thread_map, max_workers=worker_count, desc="Reading clips", leave=False, disable=None
        )

    def extract_features(
        self, clips: Sequence[Clip], key: object, compute: FeatureFunction
    ) -> ExtractionResult[Arrays]:
        """Return the cached or newly computed features of `clips`, as `extract_readable_clips` does.

        Args:
            clips: The clips. In a distributed run, every process must pass the same ones.
            key: Identifies `compute` in the cache. It must change whenever `compute` would return something else.
            compute: Raises `ValueError` for a clip that cannot be used.
        """

        def extract_clip(clip: Clip) -> Arrays:
            file = clip.file

            def compute_uncached() -> Arrays:
                reader = MediaReader(file, self.cache)
                return compute(reader, reader.resolve_span(clip.start, clip.end))

            return self.cache.fetch((key, Source(file).identity, clip.start, clip.end), compute_uncached)

        return extract_readable_clips(clips, extract_clip, self._map_in_threads)

    def embed_texts(self, texts: Sequence[str]) -> Floats:
        """Return the embeddings of `texts`. They are cached in batches, keyed by the encoder and the tokens."""
        encoder = self._memory.encoder
        model = encoder.model
        text_module = model.text_encoder or model.vision_encoder
        encoder_key = (hash_active_weights(text_module), text_module.config.to_json_string(), model.device.type)

        def embed_batch(batch: list[str]) -> Floats:
            chunks = [chunk for text in batch for chunk in encoder.processor.split_text(text)]
            tokens = encoder.processor(text=chunks)
            token_key = {name: (tensor.shape, tensor.numpy().tobytes()) for name, tensor in tokens.items()}
            key = ("texts", encoder_key, token_key, batch)
            return self.cache.fetch(key, lambda: {"features": encoder.embed_texts(batch)})["features"]

        batches = batched(texts, _TEXTS_PER_CACHE_ENTRY, strict=False)
        return np.concatenate([embed_batch(list(batch)) for batch in batches])


def extract_readable_clips[Features](
    clips: Sequence[Clip], extract: Callable[[Clip], Features], map_function: MapFunction
) -> ExtractionResult[Features]:
    """Apply `extract` to each of `clips`. Unreadable clips are skipped with a warning.

    Args:
        clips: The clips. In a distributed run, every process must pass the same ones.
        extract: Computes a clip's features and caches them on disk. Raises `ValueError` for an unusable clip.
        map_function: Runs the calls of `extract`, and yields their results in order.

    Raises:
        ValueError: No clip can be used.
    """

    def try_extract(clip: Clip) -> Features | UnreadableClip:
        try:
            return extract(clip)
        except ValueError as error:
            return UnreadableClip(clip.name, getattr(error, "cause", str(error)))

    if distributed.is_available() and distributed.is_initialized():
        # Each process fills the cache for its shard. Then all of them read every clip from the cache.
        list(map_function(try_extract, clips[distributed.get_rank() :: distributed.get_world_size()]))
        distributed.barrier()
    result = ExtractionResult[Features](clips=[], features=[], unreadable=[])
    for clip, clip_result in zip(clips, map_function(try_extract, clips), strict=True):
        if isinstance(clip_result, UnreadableClip):
            result.unreadable.append(clip_result)
        else:
            result.clips.append(clip)
            result.features.append(clip_result)

    listing = "".join(f"\n  {video!r}: {cause}" for video, cause in result.unreadable)
    if not result.clips:
        raise ValueError(f"None of the {len(clips)} clips can be used:{listing[:_MAX_LISTING_LENGTH_IN_ERROR]}")
    if result.unreadable:
        logger.warning("%d of %d clips are skipped:%s", len(result.unreadable), len(clips), listing)
    return result


def compute_text_id(text: str) -> int:
    """Hash `text`, ignoring case and spacing, to a non-negative int64."""
    normalized_text = " ".join(text.casefold().split())
    return xxhash.xxh3_64_intdigest(normalized_text.encode()) >> 1
