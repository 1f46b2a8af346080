"""Audio evidence: segments are detected by their levels, and matched with a query by an audio-text encoder."""

import math
import re
from functools import partial
from pathlib import Path

import numpy as np
import torch

from .._utils.progress import ProgressCallback
from .._utils.time_indexing import build_segment_grid
from ..encoders.audio_events import find_audio_segments
from ..encoders.audio_prompts import COMMON_SOUND_PROMPTS, NEGATIVE_PROMPTS
from ..encoders.audio_text_encoder import AudioTextEncoder
from ..encoders.vision_text_encoder import VisionTextEncoder
from ..indexing.frame_source import Block, FrameSource
from ..query.parser import Query
from ..storage.feature_cache import Arrays
from ..storage.fingerprint import hash_key
from ..types import AUDIO_KIND, Evidence, Floats, Span, Track
from .kind import EvidenceKind

# Audio is analyzed and cached in intervals of this duration.
_INTERVAL_SECONDS = 240
# Limits on the number of segments that are encoded. The dense rate applies to the first interval.
_DENSE_CLUSTERS_PER_MINUTE = 8
_CLUSTERS_PER_MINUTE = 2.5
_MIN_CLUSTER_LIMIT = 8

# Leading words that do not describe the sound, as in "when do we hear" and "the sound of".
_QUERY_PREFIX_PATTERN = re.compile(
    r"^(?:(?:when|where|do|does|did|can|is|was|there|i|we|you|hear|find|(?:the )?(?:sound|noise)s? of)\s+)+", re.I
)
_GENERIC_SOUND_WORDS = frozenset({"noise", "noises", "sound", "sounds", "hear", "heard", "audible"})
_STOP_WORDS_TEXT = """a all an any anything are at background be can come comes coming could did do does find from
happen happens here i in is it its kind loud loudest made make makes making me of odd off on out s show some something
strange sudden suspicious that the there these this those to unexpected unusual video was we weird were what whats when
where which who you"""
_STOP_WORDS = frozenset(_STOP_WORDS_TEXT.split())


class AudioEvidence(EvidenceKind):
    """Finds sounds by their description.

    A track has one row per audio segment. Its features are the segment's embedding, followed by one column for its
    prominence in decibels. Similar segments share one embedding.

    Args:
        vision_text_encoder: If its model has an audio-text encoder, such as CLAP, that one is used. Its scores are
            not calibrated.
        default_encoder: The audio-text encoder to use otherwise.
    """

    name = AUDIO_KIND
    needs_pictures = False

    def __init__(self, vision_text_encoder: VisionTextEncoder, default_encoder: AudioTextEncoder) -> None:
        has_model_encoder = bool(vision_text_encoder.processor.sound_vocabulary)
        self._encoder = vision_text_encoder.audio if has_model_encoder else default_encoder
        self._is_calibrated = not has_model_encoder
        self._calibration = vision_text_encoder.head.audio

    def identity(self, path: Path | None) -> object:
        """Return the version of the encoder, without a Hub request. Stored indexes depend on this exact value."""
        encoder = self._encoder
        return "pieces", encoder.local_identity if isinstance(encoder, AudioTextEncoder) else encoder.identity

    def track(self, block: Block) -> Track:
        """Detect and embed the audio segments of `block`.

        A file is analyzed in fixed intervals of `_INTERVAL_SECONDS`, so that every search range shares the same
        cache entries. The track may therefore extend beyond `block`.
        """
        video = block.video
        if not video.audio:
            return Track([])
        if block.is_isolated:
            candidates = [(block.start, block.end)]
        else:
            candidates = build_segment_grid(0, video.duration, _INTERVAL_SECONDS).tolist()
        intervals = [(start, end) for start, end in candidates if end > block.start and start < block.end]

        def report_progress(interval_index: int, fraction: float) -> None:
            block.progress((interval_index + fraction) / len(intervals))

        tracks = []
        for index, interval in enumerate(intervals):
            tracks.append(self._build_interval_track(video, interval, partial(report_progress, index)))
            report_progress(index, 1)
        return Track.concatenate(tracks)

    def score(self, track: Track, query: Query) -> Evidence:
        """Score segments by their similarity to `query`, or by their prominence if it names no specific sound."""
        if not len(track):
            return Evidence(self.name, track, np.zeros(0))
        embeddings = track.features[:, :-1]
        prominence = track.features[:, -1]
        is_generic = is_generic_sound_query(query.text)
        if is_generic:
            logits = self._calibration.convert_prominence(torch.tensor(prominence, dtype=torch.float64))
            cosines = None
        else:
            description = _QUERY_PREFIX_PATTERN.sub("", query.text).strip(" ?")
            (query_embedding,) = self._encoder.embed_texts((description,))
            logits = self._compute_logits(embeddings, query_embedding)
            cosines = embeddings @ query_embedding
        is_calibrated = is_generic or self._is_calibrated
        return Evidence(self.name, track, logits.numpy(), cosines, is_calibrated, audio_method="query")

    def _compute_logits(self, embeddings: Floats, query_embedding: Floats) -> torch.Tensor:
        sound_embeddings = self._encoder.embed_texts(COMMON_SOUND_PROMPTS)
        negative_embeddings = self._encoder.embed_texts(NEGATIVE_PROMPTS)
        arrays = embeddings, query_embedding, sound_embeddings, negative_embeddings
        tensors = [torch.tensor(array, dtype=torch.float64) for array in arrays]
        logits: torch.Tensor = self._calibration(*tensors, penalizes_speech=self._is_calibrated)
        return logits

    def _build_interval_track(self, video: FrameSource, span: Span, progress: ProgressCallback) -> Track:
        """Return the track of `span`, using the video's cache. Silence causes no model load and no Hub request."""
        audio = video.audio
        assert audio
        start, end = span
        clusters_per_minute = _DENSE_CLUSTERS_PER_MINUTE if start < _INTERVAL_SECONDS else _CLUSTERS_PER_MINUTE
        max_cluster_count = max(_MIN_CLUSTER_LIMIT, math.ceil(clusters_per_minute * (end - start) / 60))
        segments_key = self.name, audio.identity, span
        segments = video.fetch(segments_key, partial(find_audio_segments, audio, span, max_cluster_count))
        if not len(segments["spans"]):
            return Track([])
        medoid_rows, cluster_indices = np.unique(segments["typical"], return_inverse=True)

        def embed_medoids() -> Arrays:
            embeddings = []
            for embedding in self._encoder.embed(audio, segments["spans"][medoid_rows]):
                embeddings.append(embedding)
                progress(len(embeddings) / len(medoid_rows))
            return {"embeddings": np.stack(embeddings)}

        encoder_digest = hash_key((self._encoder.identity, self._encoder.precision))
        cluster_embeddings = video.fetch((segments_key, encoder_digest), embed_medoids)["embeddings"]
        features = np.column_stack([cluster_embeddings[cluster_indices], segments["prominence"]])
        return Track(segments["spans"], features)


def is_generic_sound_query(text: str) -> bool:
    """Return whether the English query `text` is about sound but names no specific one, like "what is that noise"."""
    content_words = set(re.findall(r"\w+", text.lower())) - _STOP_WORDS
    return bool(content_words) and content_words <= _GENERIC_SOUND_WORDS
