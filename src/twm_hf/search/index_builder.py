"""Computes the entries that `VideoIndex.add` stores.

An *entry* is one video in the index. It has a *track*, a table of time spans with features, for each *kind* of
evidence: visual (one row for each shot), on-screen text, speech or audio. Each track is stored with a key, a digest
of the models and settings that produced it.
"""

from pathlib import Path
from typing import NamedTuple

from ..evidence.kind import EvidenceKind
from ..indexing.index_store import SKIPPED, IndexEntry, IndexStore
from ..media import MediaError, Source
from ..media.subtitles import has_subtitle_file
from ..types import SPEECH_KIND, VISUAL_KIND
from .evidence_plan import EvidencePlan
from .evidence_policy import TrackCollector
from .index_keys import compute_track_key, parse_effort
from .index_paths import IndexPaths
from .track_sources import Tracks
from .working_memory import WorkingMemory


class EntryUpdate(NamedTuple):
    """The outcome of indexing one file.

    Attributes:
        entry: The entry to store, or None if the stored entry needs no change.
        skipped_evidence: The names of the kinds that could not be computed.
        warnings: The reason for each of those, and the parts of the file that could not be read.
    """

    entry: IndexEntry | None = None
    skipped_evidence: tuple[str, ...] = ()
    warnings: tuple[str, ...] = ()


class EntryBuilder:
    """Computes the tracks that are missing from a file's entry, or outdated. Thread-safe: it does not write the index.

    Args:
        memory: Computes the tracks.
        store: The index. Files are compared with the entries that it has at construction.
        plan: The kinds of evidence to index. The visual kind, and those that an entry already has, are required too.
        effort: The sampling density. None keeps that of an existing entry, and is the model's for a new one.
    """

    def __init__(self, memory: WorkingMemory, store: IndexStore, plan: EvidencePlan, effort: float | None) -> None:
        self._memory = memory
        self._store = store
        self._paths = IndexPaths(store.path)
        self._effort = effort
        self._required_names = {VISUAL_KIND, *(kind.name for kind in plan.required)}
        self._optional_names = plan.optional_names
        self._stored_identities = store.load_identities()

    def build_update(self, file: Path) -> EntryUpdate | MediaError:
        """Return the update for the entry of `file`. If the file is unreadable, the error is returned, not raised."""
        stored_identity, stored_keys = self._stored_identities.get(self._paths.to_key(file), (None, {}))
        try:
            return self._compute_update(file, stored_identity, stored_keys)
        except MediaError as error:
            return error

    def _compute_update(self, file: Path, stored_identity: str | None, stored_keys: dict[str, str]) -> EntryUpdate:
        """Compute the tracks of `file` that are missing or outdated.

        Args:
            file: The video.
            stored_identity: The fingerprint that the file had when it was indexed, or None for a new file.
            stored_keys: The key of each stored track, by the name of its kind.
        """
        source = Source(file)
        effort = self._choose_effort(stored_keys)
        visual = self._memory.visual_evidence
        skipped_names = {name for name, key in stored_keys.items() if key == SKIPPED}
        plan = self._build_file_plan(stored_keys.keys() - skipped_names, skipped_names)

        def is_track_current(kind: EvidenceKind) -> bool:
            """Return whether the stored track of `kind` is from this file, with the current models and settings."""
            key = compute_track_key(self._memory, kind, file, effort)
            if not key:  # A kind without an identity is always computed again.
                return False
            return stored_identity == source.portable_identity and key == stored_keys.get(kind.name)

        is_visual_current = is_track_current(visual)
        # A new visual track has new shots, which outdates every track that is built from the shots' frames.
        outdated_kinds = [
            kind
            for kind in plan.required
            if not is_track_current(kind) or (kind.needs_pictures and not is_visual_current)
        ]
        # Speech is optional only if the entry has no speech track yet, so any subtitle file is new to it.
        has_new_subtitles = SPEECH_KIND in plan.optional_names and has_subtitle_file(file)
        if not (outdated_kinds or skipped_names or has_new_subtitles):
            return EntryUpdate()

        video = self._memory.open(file)
        span = 0, video.required_video.timeline.duration
        entry_key = self._paths.to_key(file)
        initial_tracks: Tracks = {}
        if is_visual_current:
            stored_track = self._store.load_picture_track(entry_key)
            if stored_track is None:  # Another process has removed the entry.
                return self._compute_update(file, None, stored_keys)
            initial_tracks[visual] = stored_track
        track_source = self._memory.create_source(video, span, effort)
        collector = TrackCollector(track_source, EvidencePlan(plan.head, outdated_kinds, plan.optional), initial_tracks)
        collector.collect_for_index()

        tracks = {kind.name: track for kind, track in collector.tracks.items()}
        # The keys are computed after the tracks, because a model may only now have been downloaded.
        track_keys = {kind.name: compute_track_key(self._memory, kind, file, effort) for kind in collector.tracks}
        track_keys |= dict.fromkeys(collector.skipped_evidence, SKIPPED)
        # `portable_identity` covers the file's modification time too. `content_identity` still matches a copy.
        entry = IndexEntry(entry_key, source.portable_identity, tracks, track_keys, source.content_identity)
        has_new_tracks = not is_visual_current or any(name != VISUAL_KIND for name in tracks)
        has_changed = has_new_tracks or set(collector.skipped_evidence) != skipped_names
        warnings = (*video.warnings, *collector.warnings)
        return EntryUpdate(entry if has_changed else None, tuple(collector.skipped_evidence), warnings)

    def _choose_effort(self, stored_keys: dict[str, str]) -> float:
        """Return the requested effort, or else that of the entry with `stored_keys`, or else the model's."""
        if self._effort is not None:
            return self._effort
        if VISUAL_KIND in stored_keys:
            return parse_effort(stored_keys[VISUAL_KIND])
        return float(self._memory.model.config.selection.effort)

    def _build_file_plan(self, indexed_names: set[str], skipped_names: set[str]) -> EvidencePlan:
        """Return the plan for one file: the kinds that its entry has are required, and skipped ones are retried."""
        required_names = self._required_names | indexed_names
        optional_names = (self._optional_names | skipped_names) - required_names
        full_plan = self._memory.plan_evidence()
        required_kinds = [kind for kind in full_plan.kinds if kind.name in required_names]
        optional_kinds = [kind for kind in full_plan.kinds if kind.name in optional_names]
        return EvidencePlan(full_plan.head, required_kinds, optional_kinds)
