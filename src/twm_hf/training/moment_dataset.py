"""The data set that trains the scoring head: queries on whole videos, with the spans in which they match."""

import math
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import xxhash
from torch.utils.data import Dataset
from tqdm.auto import tqdm

from ..data.clips import Clip
from ..data.moments import MomentData, MomentQuery, load_moment_queries
from ..indexing.indexed_video import IndexedVideo
from ..model.moment_batch import get_anchored_parameters
from ..query.parser import Query
from ..search.working_memory import WorkingMemory
from ..types import Floats, Span
from .absent_queries import DEFAULT_ABSENT_RATIO, add_absent_queries
from .extraction import ClipFeatureExtractor, compute_text_id, extract_readable_clips
from .shot_features import SEARCH_EFFORT, QueryShots, ShotFeatureEvidence


@dataclass(frozen=True)
class MomentExample:
    """One query on one video.

    Attributes:
        video: The path of the video, or a digest of its bytes.
        text: The query, before parsing.
        spans: The (start, end) seconds of each match, clipped to the video. Empty for an absent query.
        shots: The video's shots, reranked for the query.
        text_features: The embedding of each caption of the parsed query, [captions, width].
    """

    video: str
    text: str
    spans: list[Span]
    shots: QueryShots
    text_features: Floats


class MomentDataset(Dataset[dict[str, Any]]):
    """A data set with one item for each query on a video, which trains `TWMModel.scoring_head`.

    The constructor scans each whole video and parses each query as `WorkingMemory.select` does, or reads the features
    from the cache. Items are in the order of the rows, followed by the sampled absent queries. The model's current
    weights become the starting weights, towards which `model.moment_loss` regularizes.

    Args:
        rows: Dictionaries, a `datasets.Dataset` or a manifest's path. A row has "video", "text", and either "spans" or
            "start" and "end". `spans=[]` marks a query that is absent from the video.
        memory: The model to train, its processor and its cache. The model's encoders must be frozen.
        absent_ratio: The number of absent queries for each present query of a video. As far as `rows` has fewer, they
            are sampled from the texts of other videos. 0 samples none.
        train_projection: Whether the loss also trains the projection. That needs thousands of rows, and invalidates
            existing indexes.
        seed: Determines the sampled absent queries.
        **columns: `video_column=` and `text_column=`, if they are not "video" and "text".

    Attributes:
        examples: The query, the spans and the features of each item.
        clips: The readable videos.
        unreadable: The skipped videos, each with the cause.

    Raises:
        ValueError: A row or `absent_ratio` is invalid, no video can be read, or the model's encoders are not frozen or
            not aligned.
    """

    def __init__(
        self,
        rows: MomentData | list[MomentQuery],
        memory: WorkingMemory,
        *,
        absent_ratio: float = DEFAULT_ABSENT_RATIO,
        train_projection: bool = False,
        seed: int = 0,
        **columns: str,
    ) -> None:
        if not 0 <= absent_ratio < math.inf:
            raise ValueError(f"`absent_ratio` must be a finite number of at least 0, got {absent_ratio}.")
        _require_frozen_aligned_encoders(memory)
        self.train_projection = train_projection
        extractor = ClipFeatureExtractor(memory)
        queries = _load_queries(rows, columns)
        parsed_queries = {query.text: _parse_query(query) for query in queries}
        text_features = _embed_captions(parsed_queries, extractor)
        queries = add_absent_queries(queries, text_features, absent_ratio, seed)
        self._reference_features = memory.encoder.reference_embeddings

        texts_by_video: defaultdict[str, list[str]] = defaultdict(list)
        for query in queries:
            texts_by_video[query.clip.name].append(query.text)
        evidence = ShotFeatureEvidence(memory.visual_evidence)
        scanner = memory.create_scanner(SEARCH_EFFORT)

        def extract_video(clip: Clip) -> dict[str, QueryShots]:
            texts = texts_by_video[clip.name]
            video = IndexedVideo(clip.file, extractor.cache)
            shots = evidence.extract_shots(video, scanner, [parsed_queries[text] for text in texts])
            return dict(zip(texts, shots, strict=True))

        def map_videos(function: Callable[[Clip], Any], clips: Sequence[Clip]) -> Iterable[Any]:
            return tqdm(memory.map_videos(function, clips), "Scanning videos", len(clips), leave=False, disable=None)

        clips = list_query_clips(queries)
        self.clips, video_shots, self.unreadable = extract_readable_clips(clips, extract_video, map_videos)
        shots_by_video = {clip.name: shots for clip, shots in zip(self.clips, video_shots, strict=True)}
        self.examples = [
            _build_example(query, shots_by_video[query.clip.name][query.text], text_features[query.text])
            for query in queries
            if query.clip.name in shots_by_video
        ]
        # A resumed run loads its checkpoint later, and so has the same anchor as the interrupted run.
        memory.model.moment_loss.record_starting_weights(get_anchored_parameters(memory.model))

    def __len__(self) -> int:
        return len(self.examples)

    def __getitem__(self, index: int) -> dict[str, Any]:
        example = self.examples[index]
        track = example.shots.build_track()
        return {
            "frame_features": track.features,
            "frame_spans": track.spans.astype(np.float32),
            "frame_mask": np.ones(len(track), bool),
            "text_features": example.text_features,
            "reference_features": self._reference_features,
            "target_spans": np.array(example.spans, np.float32).reshape(-1, 2),
            # Hashes stay distinct when several data sets are concatenated.
            "video_ids": xxhash.xxh3_64_intdigest(example.video.encode(errors="surrogateescape")) >> 1,
            "text_ids": compute_text_id(example.text),
            "train_projection": self.train_projection,
        }


def list_query_clips(queries: Iterable[MomentQuery]) -> list[Clip]:
    """Return the distinct videos of `queries`, in the order of their first queries."""
    return list({query.clip.name: query.clip for query in queries}.values())


def _require_frozen_aligned_encoders(memory: WorkingMemory) -> None:
    model = memory.model
    if any(weight.requires_grad for encoder in model.encoders for weight in encoder.parameters()):
        raise ValueError(
            "`memory.model` has trainable encoder weights or LoRA adapters. MomentDataset computes features once, so "
            "they would get no gradient. Train them on TextPairs first, and then call `model.freeze_encoders()`."
        )
    if not model.is_aligned:
        raise ValueError(
            "The vision and text encoders of `memory.model` are not aligned, so the scoring head has no scores to "
            "learn from. Train the projection first, on TextPairs or with `stage: visual`."
        )


def _load_queries(rows: Any, columns: dict[str, str]) -> list[MomentQuery]:
    """Return `rows` if they are loaded queries, and otherwise load them."""
    if isinstance(rows, list) and rows and isinstance(rows[0], MomentQuery):
        return rows
    return load_moment_queries(rows, **columns)


def _parse_query(query: MomentQuery) -> Query:
    """Parse the text of `query`. One without a subject, such as "what happens at 2:15", is used literally."""
    try:
        parsed_query = Query.parse(query.text)
    except ValueError as error:
        raise ValueError(f"{query.row_name}: {error}") from error
    return parsed_query if parsed_query.has_subject else Query(query.text)


def _embed_captions(parsed_queries: dict[str, Query], extractor: ClipFeatureExtractor) -> dict[str, Floats]:
    """Return, under the same keys, the embeddings of each query's captions, [captions, width]."""
    captions = list(dict.fromkeys(caption for query in parsed_queries.values() for caption in query.captions))
    embeddings = dict(zip(captions, extractor.embed_texts(captions), strict=True))
    return {
        text: np.stack([embeddings[caption] for caption in query.captions]) for text, query in parsed_queries.items()
    }


def _build_example(query: MomentQuery, shots: QueryShots, text_features: Floats) -> MomentExample:
    """Clip the spans of `query` to the video. Raise `ValueError` for one that starts after its end."""
    _, duration = shots.scanned_track.get_span(-1)
    for start, end in query.spans:
        if start >= duration:
            raise ValueError(
                f"{query.row_name}: the span [{start:g}, {end:g}] starts after the end of {query.clip.name!r}, "
                f"which lasts {duration:g} s. Times must be seconds from the start of the file."
            )
    spans = [(start, min(end, duration)) for start, end in query.spans]
    return MomentExample(query.clip.name, query.text, spans, shots, text_features)
