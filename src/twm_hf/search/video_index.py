"""Text-to-video retrieval over many videos.

`VideoIndex` delegates to `index_builder` to compute entries, `index_maintenance` to remove them, `index_shortlist` to
rank them, and `index_verification` to detect changed files.
"""

import logging
import os
from collections.abc import Iterable, Iterator
from contextlib import closing
from dataclasses import dataclass
from functools import partial
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np

from .._utils.progress import ProgressCallback, report_progress
from ..indexing.index_store import IndexEntry, IndexStore
from ..indexing.indexed_video import IndexedVideo
from ..media import MediaError
from ..model.base_checkpoint import get_portable_origin, resolve_recorded_model
from ..query.parser import Query
from ..storage.file_discovery import list_video_files
from ..types import VISUAL_KIND, Moments, Seconds, Span
from .evidence_plan import EvidencePlan
from .index_builder import EntryBuilder, EntryUpdate
from .index_keys import compute_track_key, strip_feature_version
from .index_maintenance import EntryMaintainer, IndexReport
from .index_paths import IndexPaths, to_absolute_path
from .index_shortlist import Candidate, ShortlistCache, Shortlister
from .index_verification import needs_reranking, verify_file
from .options import EvidenceOption, SearchOptions
from .pipeline import run_search
from .track_sources import StoredTrackSource, Tracks
from .working_memory import QueryInput, WorkingMemory

logger = logging.getLogger(__name__)

Paths = str | os.PathLike[str] | Iterable[str | os.PathLike[str]]

_MIN_SHORTLIST_SIZE = 200
_SHORTLIST_SIZE_PER_MATCH = 4
_MAX_MOMENTS_PER_MATCH = 3


@dataclass(frozen=True)
class Match:
    """A video that matches a query.

    Attributes:
        video: The absolute path of the file.
        score: The cosine between the query and a weighted mean of the frames, in which matching frames weigh most.
        seconds: The time of the best frame.
        moments: Up to three (start, end, score) intervals, best first.
        confidence: The probability that the video contains the query, or None if the evidence is not calibrated.
        reachable: False if the file cannot be opened. The match is then based on the stored tracks alone.
    """

    video: str
    score: float
    seconds: float
    moments: Moments
    confidence: float | None = None
    reachable: bool = True


class Matches(list[Match]):
    """The result of `VideoIndex.search`: a list of matches, best first, that also states what was not searched.

    Attributes:
        skipped_evidence: The kinds that were requested and could not be searched in at least one video.
        warnings: The reason for each of those, and the files that have changed or are unreachable.
    """

    def __init__(self) -> None:
        super().__init__()
        self.skipped_evidence: list[str] = []
        self.warnings: list[str] = []


class VideoIndex:
    """Searches many videos. Their tracks, the features of each time span, are stored in one file by `add`.

    Args:
        path: The index file. Video paths are stored relative to it, so a directory can be moved along with its index.
        memory: Encodes videos and queries. By default, the model that built the index, or else the default model.
        **options: Options of `WorkingMemory.from_pretrained`, ignored unless `memory` is None.

    Attributes:
        path: The absolute path of the index file.
        memory: The memory in use.
    """

    def __init__(self, path: str | os.PathLike[str], memory: WorkingMemory | None = None, **options: Any) -> None:
        self.path = to_absolute_path(path)
        if memory is None:
            memory = WorkingMemory.from_pretrained(**_read_model_options(self.path) | options)
        self.memory = memory
        self._paths = IndexPaths(self.path)
        self._shortlist_cache = ShortlistCache()

    def __len__(self) -> int:
        if not self.path.exists():
            return 0
        video_count, _ = IndexStore(self.path).get_revision()
        return video_count

    def add(
        self,
        videos: Paths,
        *,
        evidence: EvidenceOption = "auto",
        effort: float | None = None,
        prune: bool = False,
        shard: tuple[int, int] = (0, 1),
        progress: bool | ProgressCallback = True,
    ) -> IndexReport:
        """Index video files, and the videos in directories and their subdirectories.

        Unchanged videos are skipped, and the entries of videos that were deleted from those directories are removed.
        Each entry is stored as soon as it is complete, so an interrupted call loses little work.

        Args:
            videos: Files or directories.
            evidence: As for `WorkingMemory.select`. "auto" reads subtitles, transcribes videos of slides and
                speakers, and runs OCR on slides. The visual track is always indexed, and an entry keeps its tracks.
            effort: The sampling density, above 0 and up to 16. By default an entry keeps its own, and a new one gets
                the model's `config.selection.effort`.
            prune: Also remove three kinds of entries that are kept by default, because a disk may only be unmounted:
                missing videos that are the majority of their directory; missing videos whose directory is empty or
                unreadable; and the old entry of a video that has been moved into `videos`.
            shard: (this process's index, the number of processes), to divide the files among processes.
            progress: Whether to show a progress bar, or a callback for the completed fraction of the videos.

        Returns:
            The counts, and what could not be indexed.

        Raises:
            ValueError: An option is invalid, or the memory's weights are not those of the index.
        """
        if isinstance(videos, str | os.PathLike):
            videos = [videos]
        roots = [to_absolute_path(video) for video in videos]
        if effort is not None:
            SearchOptions(effort=effort)  # Validates `effort`.
        plan = self.memory.plan_evidence(evidence)
        report = IndexReport()
        files = _discover_files(roots, report)

        self.path.parent.mkdir(parents=True, exist_ok=True)
        store = self._open_store(create=True)
        maintainer = EntryMaintainer(store, report, prune=prune)
        maintainer.update_path_normalization(files)
        builder = EntryBuilder(self.memory, store, plan, effort)
        shard_index, shard_count = shard
        shard_files = sorted(files)[shard_index::shard_count]
        # Only the first process removes entries.
        if shard_index == 0:
            removed_paths = maintainer.remove_deleted_entries(roots)
            # A root that is the prefix of stored paths is a directory that no longer exists, not an unreadable file.
            pruned_directories = {parent for path in removed_paths for parent in path.parents}
            shard_files = [file for file in shard_files if file not in pruned_directories]

        with (
            closing(self.memory.map_videos(builder.build_update, shard_files)) as updates,
            report_progress(progress, "Indexing") as update_progress,
        ):
            for completed_count, (file, update) in enumerate(zip(shard_files, updates, strict=True), 1):
                self._apply_update(store, file, update, report)
                update_progress(completed_count / len(shard_files))
        if shard_index == 0:
            maintainer.remove_moved_entries(files)
        return report

    def retain(self, videos: Iterable[str | os.PathLike[str]], *, prune: bool = False) -> IndexReport:
        """Remove all entries except those of `videos` and those of unreachable files.

        Args:
            videos: The files to keep.
            prune: Also remove the entries of unreachable files: those that are unreadable, or missing from a disk that
                may only be unmounted.

        Returns:
            The number of removed entries, and the unreachable files whose entries were kept.

        Raises:
            FileNotFoundError: The index does not exist.
            ValueError: The memory's weights are not those of the index.
        """
        report = IndexReport()
        maintainer = EntryMaintainer(self._open_store(create=False), report, prune=prune)
        maintainer.remove_unlisted_entries({to_absolute_path(video) for video in videos})
        return report

    def search(
        self, query: QueryInput, num_videos: int = 5, *, evidence: EvidenceOption = "auto", found_only: bool = True
    ) -> Matches:
        """Return the best videos first, with the moments that `WorkingMemory.select` finds in them.

        Args:
            query: What to look for: a text or an image.
            num_videos: The maximum number of matches. A file that has changed since it was indexed is omitted.
            evidence: The kinds of evidence to search. "auto" is every kind in the index.
            found_only: Omit the videos in which nothing is found, and those whose logit is far below the best video's.

        Returns:
            The matches, with the skipped kinds of evidence and the changed or unreachable files.

        Raises:
            FileNotFoundError: The index does not exist.
            ValueError: An argument is invalid, or the memory's weights are not those of the index.
        """
        if num_videos < 1:
            raise ValueError(f"`num_videos` must be at least 1, got {num_videos}.")
        parsed_query = self.memory.parse(query)
        if not parsed_query.targets:
            raise ValueError(f"`query` must name something to look for, got {query!r}.")
        plan = self.memory.plan_evidence(evidence, query=parsed_query)
        store = self._open_store(create=False)
        matches = Matches()

        visual = self.memory.visual_evidence
        warn = partial(_add_warning, matches)
        shortlister = Shortlister(store, self._shortlist_cache, visual, parsed_query.targets[0], plan, warn)
        candidates = shortlister.rank_candidates(max(_MIN_SHORTLIST_SIZE, _SHORTLIST_SIZE_PER_MATCH * num_videos))
        top_candidates = list(islice(self._open_unchanged_files(candidates, matches), num_videos))
        if top_candidates and found_only and self.memory.encoder.is_aligned:
            best_candidate, _ = top_candidates[0]
            min_logit = best_candidate.logit - plan.head.decoding.max_video_logit_gap
            top_candidates = [(candidate, video) for candidate, video in top_candidates if candidate.logit >= min_logit]

        for candidate, video in top_candidates:
            match = self._search_candidate(candidate, video, parsed_query, plan, matches, found_only=found_only)
            if match:
                matches.append(match)
        self._check_weights(store)
        return matches

    def _apply_update(
        self, store: IndexStore, file: Path, update: EntryUpdate | MediaError, report: IndexReport
    ) -> None:
        """Store the new entry of `file`, if `update` has one, and record the outcome in `report`."""
        if isinstance(update, MediaError):
            report.skipped[str(file)] = update.cause
            return
        if update.entry:
            self._check_weights(store)
            store.put([update.entry])
            report.added += 1
        else:
            report.unchanged += 1
        if update.skipped_evidence:
            report.skipped_evidence[str(file)] = list(update.skipped_evidence)
        report.warnings += update.warnings

    def _open_unchanged_files(
        self, candidates: list[Candidate], matches: Matches
    ) -> Iterator[tuple[Candidate, IndexedVideo | None]]:
        """Yield each candidate with its opened video, or None if unreachable. Changed files only add a warning."""
        for candidate in candidates:
            file = self._paths.locate_file(candidate.entry.path)
            has_changed, video = verify_file(self.memory, candidate.entry, file)
            if has_changed:
                _add_warning(matches, f"{str(file)!r} was not searched: it has changed since it was indexed.")
            else:
                yield candidate, video

    def _search_candidate(
        self,
        candidate: Candidate,
        video: IndexedVideo | None,
        query: Query,
        plan: EvidencePlan,
        matches: Matches,
        *,
        found_only: bool,
    ) -> Match | None:
        """Find the moments in one video, and add warnings to `matches`. Return None if `found_only` rejects it."""
        entry = candidate.entry
        file = self._paths.locate_file(entry.path)
        span = _get_entry_span(entry)
        tracks = {kind: entry.tracks[kind.name] for kind in plan.kinds if kind.name in entry.tracks}
        if video:
            tracks = self._refresh_stale_tracks(video, file, entry, tracks, matches)
        else:
            matches.warnings.append(f"{str(file)!r} is unreachable, and was ranked by its index entry alone.")

        # Re-ranking reads the video, to encode its best frames at full resolution. Without it, the tracks are final.
        source = StoredTrackSource(tracks, span, video if needs_reranking(entry) else None)
        result = run_search(source, query, plan, self.memory.model.config.selection.effort)
        ranking = result.ranking
        assert ranking  # The query has targets.
        if video:
            distinct_warnings = dict.fromkeys(video.warnings + result.warnings)
            matches.warnings += [warning for warning in distinct_warnings if warning not in matches.warnings]
        if found_only and ranking.is_absent:
            return None

        frame_times = video.get_frame_times(span) if video else _get_stored_frame_times(entry)
        (seconds,) = ranking.select_frames(1, frame_times)
        moments = Moments(ranking.decode_moments()[:_MAX_MOMENTS_PER_MATCH])
        return Match(str(file), candidate.score, seconds, moments, ranking.confidence, reachable=video is not None)

    def _refresh_stale_tracks(
        self, video: IndexedVideo, file: Path, entry: IndexEntry, tracks: Tracks, matches: Matches
    ) -> Tracks:
        """Return `tracks`, with those recomputed whose sidecar files have changed, such as edited subtitles.

        A track that cannot be recomputed is dropped with a warning in `matches`, or raises if it is the only one.
        """
        current_tracks = dict(tracks)
        for kind in tracks:
            if kind.name == VISUAL_KIND:
                continue
            current_key = compute_track_key(self.memory, kind, file)
            if strip_feature_version(entry.track_keys[kind.name]) == strip_feature_version(current_key):
                continue
            try:
                current_tracks |= self.memory.create_source(video, _get_entry_span(entry)).get_tracks([kind])
            except (MediaError, OSError) as error:
                if len(current_tracks) == 1:
                    raise
                del current_tracks[kind]
                _add_warning(matches, f"The {kind.name} of {str(file)!r} was not searched. {error}", kind.name)
        return current_tracks

    def _open_store(self, *, create: bool) -> IndexStore:
        """Open the index file and check its weights. With `create`, first create it or upgrade its format."""
        model_name, revision = get_portable_origin(self.memory.model)
        settings = {"model": model_name, "revision": revision or "", "weights": self.memory.encoder.digest}
        store = IndexStore(self.path, settings if create else None)
        self._check_weights(store)
        return store

    def _check_weights(self, store: IndexStore) -> None:
        """Raise unless the memory's current weights are those of the index. Training can change them at any time."""
        if store.settings["weights"] != self.memory.encoder.digest:
            model_name = store.settings["model"]
            raise ValueError(
                f"{self.path} was built with other weights ({model_name}) than `memory` has. "
                "Use that model, or build a new index."
            )


def _read_model_options(index_path: Path) -> dict[str, Any]:
    """Return the `name` and `revision` of the model that built the index, as far as the file exists and has them."""
    if not index_path.is_file() or index_path.stat().st_size == 0:
        return {}
    settings = IndexStore(index_path).settings
    return resolve_recorded_model(settings.get("model"), settings.get("revision"))


def _discover_files(roots: list[Path], report: IndexReport) -> set[Path]:
    """Return the videos under the directories in `roots`, and the other roots. Add unreadable paths to `report`."""

    def record_error(error: OSError) -> None:
        report.skipped[error.filename] = str(error.strerror).lower()

    files: set[Path] = set()
    for root in roots:
        files.update(list_video_files(root, record_error) if root.is_dir() else [root])
    return files


def _get_entry_span(entry: IndexEntry) -> Span:
    """Return the time range from 0 to the end of the last shot of `entry`."""
    return 0, entry.tracks[VISUAL_KIND].spans[-1, 1]


def _get_stored_frame_times(entry: IndexEntry) -> Seconds:
    """Return the time of each shot's representative frame, or the shot's start if `entry` has no such time."""
    shots = entry.tracks[VISUAL_KIND]
    return np.where(np.isnan(shots.seconds), shots.spans[:, 0], shots.seconds)


def _add_warning(matches: Matches, message: str, skipped_kind: str | None = None) -> None:
    """Log `message` and add it to `matches`, together with the name of the kind that was not searched, if any."""
    logger.warning("%s", message)
    matches.warnings.append(message)
    if skipped_kind and skipped_kind not in matches.skipped_evidence:
        matches.skipped_evidence.append(skipped_kind)
