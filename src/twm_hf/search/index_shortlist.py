"""The first stage of `VideoIndex.search`: rank videos by their stored tracks, without opening any of them.

A chapter is a run of consecutive shots with one pooled embedding. All chapters are compared with the query, but shot
embeddings are loaded only for the videos with the best chapters.
"""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray

from ..evidence.kind import EvidenceKind
from ..evidence.visual import VisualEvidence
from ..indexing.index_store import IndexEntry, IndexStore
from ..query.parser import Query
from ..scoring.fusion import apply_soft_cap
from ..scoring.priors import compute_prior
from ..scoring.video_pooling import pool_by_attention
from ..types import VISUAL_KIND, Floats, Track
from .evidence_plan import EvidencePlan

# Receives a message, and the name of the kind that was not searched.
WarningCallback = Callable[[str, str], None]
# The key and the track of one kind, by video id.
_StoredTracks = dict[int, tuple[str, Track]]


class Candidate(NamedTuple):
    """A shortlisted video.

    Attributes:
        logit: The fused score of all kinds of evidence.
        score: See `Match.score`.
        entry: The video's entry, with the tracks of the searched kinds.
    """

    logit: float
    score: float
    entry: IndexEntry


@dataclass
class _IndexSnapshot:
    """What a search reads for all videos, at one revision of the index. Tracks are loaded on demand, by kind name."""

    revision: tuple[int, ...]
    video_count: int
    chapter_video_ids: NDArray[np.int64]
    chapter_embeddings: NDArray[np.float16]
    tracks: dict[str, _StoredTracks] = field(default_factory=dict)


class ShortlistCache:
    """Keeps the chapters and the non-visual tracks of an index in memory, until the index changes."""

    def __init__(self) -> None:
        self._snapshot: _IndexSnapshot | None = None

    def load_snapshot(self, store: IndexStore, embedding_width: int) -> _IndexSnapshot:
        """Return the snapshot of the current revision of `store`, whose embeddings have length `embedding_width`."""
        video_count, newest_id = store.get_revision()
        # The file's status distinguishes an index that was deleted and rebuilt with the same ids.
        file_status = store.path.stat()
        revision = video_count, newest_id, file_status.st_ino, file_status.st_mtime_ns
        snapshot = self._snapshot
        if snapshot is None or snapshot.revision != revision:
            snapshot = _IndexSnapshot(revision, video_count, *store.load_chapters(embedding_width))
            self._snapshot = snapshot
        return snapshot


class Shortlister:
    """Ranks the videos of an index for one query.

    Args:
        store: The index.
        cache: The data that earlier searches of `store` have loaded.
        visual: Embeds the query, and converts cosines to logits.
        query: One target of the parsed query.
        plan: The kinds of evidence to search.
        warn: Is called for each kind that cannot be searched in some video.
    """

    def __init__(
        self,
        store: IndexStore,
        cache: ShortlistCache,
        visual: VisualEvidence,
        query: Query,
        plan: EvidencePlan,
        warn: WarningCallback,
    ) -> None:
        self._store = store
        self._visual = visual
        self._query = query
        self._plan = plan
        self._warn = warn
        self._uses_visual = visual in plan.kinds
        self._unrequested_names = plan.optional_names - query.hints.requested_kinds
        self._query_embedding = visual.embed_query(query)
        self._snapshot = cache.load_snapshot(store, len(self._query_embedding))

    def rank_candidates(self, count: int) -> list[Candidate]:
        """Shortlist videos by their best chapter, and by their best track row of each other kind.

        Args:
            count: How many videos each kind contributes at most.

        Returns:
            The candidates, best first.

        Raises:
            OSError: The model of a required kind cannot be loaded.
            ValueError: The plan excludes the visual kind, and the index has no track of the other kinds.
        """
        # For each shortlisted video id, the fused logit of the non-visual kinds.
        logits: dict[int, float] = {}
        if self._uses_visual:
            logits = dict.fromkeys(self._rank_video_ids_by_chapter()[:count].tolist(), -np.inf)
        tracks_by_kind, peaks_by_kind = self._score_auxiliary_kinds()
        indexed_names = [kind.name for kind, tracks in tracks_by_kind.items() if tracks]
        if not (self._uses_visual or indexed_names):
            names = ",".join(kind.name for kind in self._plan.kinds)
            raise ValueError(f"{self._store.path} holds no {names}. `twm index --evidence {names}` adds it.")

        fusion = self._plan.head.fusion
        for kind, peaks in peaks_by_kind.items():
            prior = compute_prior(fusion, kind.name, self._query, indexed_names, self._unrequested_names)
            for peak_logit, video_id in sorted(peaks)[-count:]:
                if kind.name in self._unrequested_names:
                    peak_logit = apply_soft_cap(torch.tensor(peak_logit), fusion.max_unrequested_video_logit).item()
                logits[video_id] = np.logaddexp(logits.get(video_id, -np.inf), peak_logit + prior)

        entries = list(self._store.load_entries(logits))
        if not entries:
            return []
        temperature = self._plan.head.visual.video_pooling_temperature
        shot_embeddings = [entry.tracks[VISUAL_KIND].features for _, entry in entries]
        video_embeddings = np.stack(
            [pool_by_attention(embeddings, self._query_embedding, temperature) for embeddings in shot_embeddings]
        )
        scores = video_embeddings @ self._query_embedding
        visual_logits = self._compute_visual_logits(video_embeddings, indexed_names)
        candidates = []
        for (video_id, entry), score, visual_logit in zip(entries, scores, visual_logits, strict=True):
            for kind, tracks in tracks_by_kind.items():
                if video_id in tracks:
                    entry.track_keys[kind.name], entry.tracks[kind.name] = tracks[video_id]
            fused_logit = np.logaddexp(logits[video_id], visual_logit)
            candidates.append(Candidate(float(fused_logit), float(score), entry))
        return sorted(candidates, key=lambda candidate: (-candidate.logit, candidate.entry.path))

    def _rank_video_ids_by_chapter(self) -> NDArray[np.int64]:
        """Return each video id once, in descending order of the cosine between the query and its best chapter."""
        chapter_embeddings = torch.from_numpy(self._snapshot.chapter_embeddings)
        cosines: Floats = (chapter_embeddings @ torch.from_numpy(self._query_embedding).half()).float().numpy()
        ranked_ids = self._snapshot.chapter_video_ids[np.argsort(-cosines)]
        _, first_positions = np.unique(ranked_ids, return_index=True)
        return ranked_ids[np.sort(first_positions)]

    def _compute_visual_logits(self, video_embeddings: Floats, indexed_names: list[str]) -> NDArray[np.float64]:
        """Return the logit of each of the pooled `video_embeddings`, or -inf if the plan excludes the visual kind."""
        if not self._uses_visual:
            return np.full(len(video_embeddings), -np.inf)
        prior = compute_prior(self._plan.head.fusion, VISUAL_KIND, self._query, indexed_names, ())
        return self._visual.score_videos(video_embeddings, self._query) + prior

    def _score_auxiliary_kinds(
        self,
    ) -> tuple[dict[EvidenceKind, _StoredTracks], dict[EvidenceKind, list[tuple[Any, int]]]]:
        """Return each non-visual kind's tracks, and its (highest logit, video id) pairs.

        An optional kind whose model cannot be loaded is omitted, with a warning.
        """
        tracks_by_kind = {}
        peaks_by_kind = {}
        for kind in self._plan.kinds:
            if kind is self._visual:
                continue
            try:
                tracks = self._load_compatible_tracks(kind)
                peaks_by_kind[kind] = [
                    (kind.estimate_peak_logit(track, self._query), video_id)
                    for video_id, (_, track) in tracks.items()
                    if len(track)
                ]
            except OSError as error:
                if kind.name not in self._plan.optional_names:
                    raise
                self._warn(f"The {kind.name} in {self._store.path} was not searched. {error}", kind.name)
            else:
                tracks_by_kind[kind] = tracks
        return tracks_by_kind, peaks_by_kind

    def _load_compatible_tracks(self, kind: EvidenceKind) -> _StoredTracks:
        """Return the tracks that the current model of `kind` can score, and warn about the videos without one."""
        name = kind.name
        if name not in self._snapshot.tracks:
            self._snapshot.tracks[name] = self._store.load_tracks(name)
        stored_tracks = self._snapshot.tracks[name]
        # Computing the digest may load a model, which is unnecessary if there are no tracks.
        model_digest = (kind.compute_digest(None) or "") if stored_tracks else ""
        compatible_tracks = {
            video_id: (key, track) for video_id, (key, track) in stored_tracks.items() if key.startswith(model_digest)
        }
        incompatible_count = len(stored_tracks) - len(compatible_tracks)
        if incompatible_count:
            problem = f"The {name} of {incompatible_count} video(s) was not searched: another model indexed it."
            self._warn(f"{problem} Index them again.", name)
        skipped_count = self._store.count_skipped(name)
        if skipped_count:
            self._warn(f"Indexing the {name} of {skipped_count} video(s) failed. Index them again.", name)
        video_count = self._snapshot.video_count
        absent_count = video_count - len(stored_tracks) - skipped_count
        if absent_count > 0 and name not in self._unrequested_names:
            problem = f"{self._store.path} holds no {name} for {absent_count} of {video_count} videos."
            self._warn(f"{problem} `twm index --evidence auto,{name}` adds it.", name)
        return compatible_tracks
