"""The shots of a whole video as a search finds them, with their features before the projection."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, cast

import numpy as np

from ..encoders.vision_text_encoder import VisionTextEncoder
from ..evidence.visual import VisualEvidence
from ..indexing.indexed_video import IndexedVideo
from ..indexing.scanner import Scanner
from ..media import MediaError
from ..query.parser import Query
from ..search.track_sources import FileTrackSource
from ..types import Evidence, Floats, Indices, Track

# The default of `WorkingMemory.select`.
SEARCH_EFFORT = 1.0


@dataclass(frozen=True)
class QueryShots:
    """The shots of a video for one query. All queries of a video share `scanned_track`.

    Attributes:
        scanned_track: The shots with their unit-length features. A blank shot has zeros.
        reranked_rows: The indices of the shots that the query's search encodes again at full resolution.
        reranked_features: The new features of those shots.
    """

    scanned_track: Track
    reranked_rows: Indices
    reranked_features: Floats

    def build_track(self) -> Track:
        """Return a copy of `scanned_track` with the reranked features."""
        track = self.scanned_track[np.arange(len(self.scanned_track))]
        track.features[self.reranked_rows] = self.reranked_features
        return track


class _UnprojectedEncoder:
    """A proxy of a `VisionTextEncoder` that omits the projection."""

    projection_digest = "unprojected"

    def __init__(self, encoder: VisionTextEncoder) -> None:
        self._encoder = encoder
        self.width = encoder.model.projection.in_features

    def __getattr__(self, name: str) -> Any:
        return getattr(self._encoder, name)

    def project(self, features: Floats) -> Floats:
        """Scale `features` to unit length, which `TWMModel.project` also does first."""
        norms = np.linalg.norm(features, axis=-1, keepdims=True)
        return np.asarray(features / norms.clip(min=np.finfo(np.float32).tiny))


class ShotFeatureEvidence(VisualEvidence):
    """Visual evidence whose tracks contain features instead of embeddings, so that the projection can be trained.

    Sampling, resolutions and reranking are inherited, so they cannot differ from those of a search.

    Args:
        visual: The visual evidence of a search.
    """

    def __init__(self, visual: VisualEvidence) -> None:
        super().__init__(cast(VisionTextEncoder, _UnprojectedEncoder(visual.encoder)))
        self._visual = visual

    def score(self, track: Track, query: Query) -> Evidence:
        """Project the features of `track`, and score them as a search does."""
        has_content = ~np.isnan(track.seconds)
        embeddings = self._visual.encoder.project(track.features) * has_content[:, None]
        return self._visual.score(Track(track.spans, embeddings, track.seconds), query)

    def extract_shots(self, video: IndexedVideo, scanner: Scanner, queries: Sequence[Query]) -> list[QueryShots]:
        """Scan all of `video`, and rerank its shots for each of `queries`.

        Raises:
            MediaError: The file cannot be read, or has no video stream.
        """
        if video.video is None:
            raise MediaError(video.name, "it has no video stream")
        source = FileTrackSource(video, video.resolve_span(None, None), scanner)
        shots = []
        with video.keep_open():
            track = source.get_tracks([self])[self]
            for query in queries:
                features = self.rerank(track, [query, *query.parts], video, SEARCH_EFFORT).features
                rows = np.flatnonzero((features != track.features).any(axis=1))
                shots.append(QueryShots(track, rows, features[rows]))
        return shots
