"""Visual evidence: one frame embedding for each shot."""

from collections.abc import Iterator, Sequence
from functools import cached_property, partial
from itertools import accumulate, chain, compress, pairwise
from pathlib import Path

import numpy as np
import torch
from numpy.typing import NDArray
from PIL import Image

from .._utils.progress import ProgressCallback, ignore_progress
from ..encoders.fixed_texts import CLASS_PROMPTS, SLIDE_PROMPTS, SPEAKER_PROMPTS
from ..encoders.vision_text_encoder import VisionTextEncoder
from ..indexing.frame_source import Block, FrameSource
from ..indexing.shots import is_blank
from ..media.frame_list import resize_image
from ..query.parser import Query
from ..storage.feature_cache import Arrays
from ..types import VISUAL_KIND, Evidence, Floats, Pixels, Seconds, Track
from .kind import EvidenceKind

# A clause or an anchor event re-ranks this many times fewer shots than the main query.
_SECONDARY_RERANK_DIVISOR = 3
_FRAMES_PER_CACHE_ENTRY = 64


class VisualEvidence(EvidenceKind):
    """Finds shots by the similarity of their representative frame to a text or an image.

    A track has one row per shot. A blank shot has a zero embedding, and NaN as its frame time. On a CPU, shots after
    `config.sampling.dense_seconds` are encoded at low resolution, and `rerank` encodes the best at full resolution.

    Args:
        encoder: Embeds the frames and the queries.
    """

    name = VISUAL_KIND

    def __init__(self, encoder: VisionTextEncoder) -> None:
        self.encoder = encoder
        self._calibration = encoder.head.visual

    def identity(self, path: Path | None) -> object:
        """Return the versions of the vision encoder and of the projection."""
        return self.encoder.identity, self.encoder.projection_digest

    def track(self, block: Block) -> Track:
        """Embed the representative frame of each shot of `block`."""
        is_late = block.start >= self.encoder.model.config.sampling.dense_seconds
        low_resolution = is_late and not self.encoder.is_accelerated
        return next(self._build_tracks([block], low_resolution=low_resolution))

    def tracks(self, blocks: Sequence[Block]) -> Iterator[Track]:
        """Yield the track of each of `blocks`. On an accelerator, all their frames are encoded in one call."""
        if self.encoder.is_accelerated:
            return self._build_tracks(blocks, low_resolution=False)
        return super().tracks(blocks)

    def score(self, track: Track, query: Query) -> Evidence:
        """Score each shot of `track` for a text or image `query`."""
        cosines = self.compute_cosines(track.features, query)
        logits = (
            self._compute_text_logits(track, query) if query.image is None else self._convert_image_cosines(cosines)
        )
        # A model that is not aligned compares images in its encoder's own space, where cosines have no known scale.
        return Evidence(self.name, track, logits, cosines, is_calibrated=self.encoder.is_aligned)

    def rerank(self, track: Track, queries: Sequence[Query], video: FrameSource, effort: float) -> Track:
        """Return `track` with the best low-resolution shots for `queries` encoded again at full resolution.

        Their number depends on `effort` but not on the frame budget, so the moments do not depend on the budget.
        """
        sampling = self.encoder.model.config.sampling
        readable_times = video.get_frame_times((sampling.dense_seconds, np.inf))
        is_low_resolution = np.isin(track.seconds, readable_times) & (track.seconds >= sampling.dense_seconds)
        if not (is_low_resolution.any() and self.encoder.has_low_resolution):
            return track
        main_count = round(effort * sampling.rerank_count)
        secondary_count = round(effort * sampling.rerank_count / _SECONDARY_RERANK_DIVISOR)
        is_candidate = np.zeros(len(track), bool)
        for query_index, query in enumerate(queries):
            ranked_rows = np.argsort(-self.score(track, query).scores, kind="stable")
            count = main_count if query_index == 0 else secondary_count
            is_candidate[ranked_rows[:count]] = True
        rows = np.flatnonzero(is_candidate & is_low_resolution)
        # Indexing with an array copies the track.
        reranked_track = track[np.arange(len(track))]
        if len(rows):
            reranked_track.features[rows] = self._embed_individually(video, track.seconds[rows])
        return reranked_track

    def embed_query(self, query: Query) -> Floats:
        """Return the embedding of the first caption of `query`, or the full-resolution embedding of its image."""
        return self.encoder.embed_query(query.captions[0]) if query.image is None else query.image[0]

    def build_image_query(self, image: Image.Image) -> Query:
        """Return a query for `image`. It is embedded at both resolutions, because shots may have either."""
        frames = [resize_image(image, self.encoder.processor.compute_frame_size(*image.size))]
        full_features = self.encoder.encode_frames(frames, low_resolution=False)
        low_features = self.encoder.encode_frames(frames, low_resolution=True)
        return Query("", image=self.encoder.project(np.concatenate([full_features, low_features])))

    def compute_cosines(self, embeddings: Floats, query: Query) -> Floats:
        """Return, for each row of `embeddings`, its highest cosine to any caption or image embedding of `query`."""
        query_embeddings = self._embed_captions(query) if query.image is None else query.image
        return np.asarray((embeddings @ query_embeddings.T).max(axis=1))

    def score_videos(self, video_embeddings: Floats, query: Query) -> NDArray[np.float64]:
        """Return an approximate logit for each pooled video embedding, in the order of the cosines to `embed_query`."""
        query_embedding = self.embed_query(query)
        if query.image is not None:
            return self._convert_image_cosines(video_embeddings @ query_embedding)
        tensors = _convert_to_tensors(video_embeddings, query_embedding, self.encoder.reference_embeddings)
        return self._calibration.score_videos(*tensors).numpy()

    def is_mostly_slides(self, track: Track) -> bool:
        """Return whether `track` is mostly slides, screens or pages. Always False if the model is not aligned."""
        return self._compute_class_fraction(track, len(SLIDE_PROMPTS)) >= self._calibration.min_slide_fraction

    def is_talk(self, track: Track) -> bool:
        """Return whether `track` is mostly slides, or almost only slides and speakers."""
        prompt_count = len(SLIDE_PROMPTS + SPEAKER_PROMPTS)
        talk_fraction = self._compute_class_fraction(track, prompt_count)
        return self.is_mostly_slides(track) or talk_fraction >= self._calibration.min_talk_fraction

    def embed(self, video: FrameSource, seconds: Seconds, progress: ProgressCallback = ignore_progress) -> Floats:
        """Return the result of `encode_frames`, projected to unit-length embeddings."""
        return self.encoder.project(self.encode_frames(video, seconds, progress))

    def encode_frames(
        self, video: FrameSource, seconds: Seconds, progress: ProgressCallback = ignore_progress
    ) -> Floats:
        """Encode frames at full resolution, or read their features from the video's cache.

        Args:
            video: The video to read.
            seconds: The times of the frames, in ascending order.
            progress: Called with the completed fraction, if the frames fill more than one cache entry.

        Returns:
            The vision encoder's features, [frames, features].
        """
        groups = np.split(seconds, range(_FRAMES_PER_CACHE_ENTRY, len(seconds), _FRAMES_PER_CACHE_ENTRY))

        def encode_group(group: Seconds) -> Arrays:
            frames = self.encoder.processor.read_encoder_inputs(video, group)
            return {"features": self._encode_pixels(video, frames, low_resolution=False)}

        features = []
        for group in groups:
            key = "frames", self.encoder.identity, tuple(group.tolist())
            features.append(video.fetch(key, partial(encode_group, group))["features"])
            if len(groups) > 1:
                progress(len(features) / len(groups))
        return np.concatenate(features)

    def _build_tracks(self, blocks: Sequence[Block], *, low_resolution: bool) -> Iterator[Track]:
        """Encode the frames of all `blocks` in one call, skipping blank ones, and yield each block's track."""
        frames = list(chain.from_iterable(block.pictures for block in blocks))
        has_content = np.array([not is_blank(frame) for frame in frames], bool)
        embeddings = np.zeros((len(frames), self.encoder.width), np.float32)
        if has_content.any():
            content_frames = list(compress(frames, has_content))
            processor = self.encoder.processor
            if processor.clip_frames is not None:
                shots = Track.concatenate([block.shots for block in blocks])[has_content]
                content_frames = processor.read_encoder_inputs(blocks[0].video, shots.seconds, shots.spans)
            features = self._encode_pixels(blocks[0].video, content_frames, low_resolution=low_resolution)
            embeddings[has_content] = self.encoder.project(features)
            self.encoder.check_weights()
        row_ranges = pairwise(accumulate((len(block.shots) for block in blocks), initial=0))
        for block, (start_row, end_row) in zip(blocks, row_ranges, strict=True):
            frame_times = np.where(has_content[start_row:end_row], block.shots.seconds, np.nan)
            yield Track(block.shots.spans, embeddings[start_row:end_row], frame_times)

    def _embed_captions(self, query: Query) -> Floats:
        return np.stack([self.encoder.embed_query(caption) for caption in query.captions])

    def _compute_text_logits(self, track: Track, query: Query) -> NDArray[np.float64]:
        arrays = track.features, track.spans, self._embed_captions(query), self.encoder.reference_embeddings
        return np.asarray(self._calibration(*_convert_to_tensors(*arrays)).numpy())

    def _convert_image_cosines(self, cosines: Floats) -> NDArray[np.float64]:
        return self._calibration.convert_image_cosines(*_convert_to_tensors(cosines)).numpy()

    def _compute_class_fraction(self, track: Track, prompt_count: int) -> float:
        """Return the fraction of non-blank time whose nearest class prompt is among the first `prompt_count`."""
        if not self.encoder.is_aligned:
            return 0
        shots = track[~np.isnan(track.seconds)]
        if not len(shots):
            return 0
        durations = np.diff(shots.spans).ravel() + 1e-6
        nearest_prompts = (shots.features @ self._class_embeddings.T).argmax(axis=1)
        return float(np.average(nearest_prompts < prompt_count, weights=durations))

    @cached_property
    def _class_embeddings(self) -> Floats:
        return self.encoder.embed_fixed_texts(CLASS_PROMPTS)

    def _embed_individually(self, video: FrameSource, seconds: Seconds) -> Floats:
        """Embed the frames at `seconds` at full resolution. On a CPU, each is encoded and cached separately.

        Different queries share many of their best shots. Encoded alone, a frame has the same features for all of them.
        """
        if self.encoder.is_accelerated:
            return self.embed(video, seconds)

        def encode_uncached_frames(uncached_seconds: Seconds) -> Iterator[Floats]:
            frames = self.encoder.processor.read_encoder_inputs(video, uncached_seconds)
            return (self._encode_pixels(video, [frame], low_resolution=False)[0] for frame in frames)

        features = video.fetch_each(("frame", self.encoder.identity), seconds, encode_uncached_frames)
        return self.encoder.project(features)

    def _encode_pixels(self, video: FrameSource, frames: list[Pixels], *, low_resolution: bool) -> Floats:
        """Return the features of `frames`. Those not encoded recently are counted in `video.frames_encoded`."""

        def encode_uncached_frames(uncached_frames: list[Pixels]) -> Floats:
            video.frames_encoded += len(uncached_frames)
            return self.encoder.encode_frames(uncached_frames, low_resolution=low_resolution)

        return video.fetch_frame_features((self.encoder.identity, low_resolution), frames, encode_uncached_frames)


def _convert_to_tensors(*arrays: NDArray[np.floating]) -> list[torch.Tensor]:
    """Copy `arrays` to the dtype of the scoring head in a search."""
    return [torch.tensor(array, dtype=torch.float64) for array in arrays]
