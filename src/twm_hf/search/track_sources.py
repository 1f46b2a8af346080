"""Where a search gets its tracks: from a file, or from those that a stream or an index already holds."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Protocol

from .._utils.progress import ProgressCallback, report_progress
from ..evidence.kind import EvidenceKind
from ..evidence.speech import SpeechEvidence
from ..indexing.frame_source import FrameSource
from ..indexing.indexed_video import IndexedVideo
from ..indexing.scanner import Scanner
from ..media import MediaError
from ..types import AUDIO_KIND, OCR_KIND, SPEECH_KIND, Span, Track

Tracks = dict[EvidenceKind, Track]

_PROGRESS_LABELS = {OCR_KIND: "Reading on-screen text", SPEECH_KIND: "Transcribing", AUDIO_KIND: "Encoding sounds"}


class EvidenceUnavailableError(Exception):
    """An optional kind's track could not be built, because its subtitles or its model could not be read."""


class TrackSource(Protocol):
    """The tracks of one time range of one video."""

    @property
    def span(self) -> Span:
        """The time range to search."""

    @property
    def video(self) -> FrameSource | None:
        """The video, for re-ranking. None if its frames cannot or need not be read."""

    def is_ready(self, kind: EvidenceKind) -> bool:
        """Return whether the track of `kind` needs no recognition model. The cache has no influence on this."""

    def can_compute(self, kind: EvidenceKind) -> bool:
        """Return whether the video has the frames or the audio from which to compute the track of `kind`."""

    def get_tracks(self, kinds: Sequence[EvidenceKind]) -> Tracks:
        """Return the tracks of those `kinds` that the source can provide."""

    def get_optional_track(self, kind: EvidenceKind) -> Track:
        """Return the track of a kind that `is_ready` or `can_compute`, or raise `EvidenceUnavailableError`."""


@dataclass(frozen=True)
class FileTrackSource:
    """A `TrackSource` that scans a file or frames in memory, as far as the tracks are not cached.

    Attributes:
        video: The opened video.
        span: The time range to search.
        scanner: Samples frames and groups them into shots.
        progress: Whether to show a progress bar, or a callback for the completed fraction of each scan.
    """

    video: IndexedVideo
    span: Span
    scanner: Scanner
    progress: bool | ProgressCallback = False

    def is_ready(self, kind: EvidenceKind) -> bool:
        """Return whether `kind` is speech and the video has subtitles."""
        return isinstance(kind, SpeechEvidence) and kind.has_subtitles(self.video)

    def can_compute(self, kind: EvidenceKind) -> bool:
        """Return whether the video has frames, if `kind` needs them, or else audio."""
        return bool(self.video.video if kind.needs_pictures else self.video.audio)

    def get_tracks(self, kinds: Sequence[EvidenceKind]) -> Tracks:
        """Return the tracks of `kinds`. For an audio file, those that need frames are omitted."""
        kinds = [kind for kind in kinds if self.video.video or not kind.needs_pictures]
        label = _PROGRESS_LABELS.get(kinds[0].name, "Scanning") if len(kinds) == 1 else "Scanning"
        with report_progress(self.progress, label) as update_progress:
            tracks = self.video.build_tracks(kinds, self.span, self.scanner, update_progress)
        return dict(zip(kinds, tracks, strict=True))

    def get_optional_track(self, kind: EvidenceKind) -> Track:
        """Return the track of `kind`.

        Raises:
            EvidenceUnavailableError: The kind's subtitles or model could not be read.
            MediaError: The video file has changed since it was opened.
        """
        try:
            return self.get_tracks([kind])[kind]
        except (MediaError, OSError) as error:
            if self.video.source:
                self.video.source.check_unchanged()
            message = f"The {kind.name} of {self.video.name!r} was not searched. {error}"
            raise EvidenceUnavailableError(message) from error


@dataclass(frozen=True)
class StoredTrackSource:
    """A `TrackSource` for tracks that exist already: those of a stream so far, or those of an index entry.

    Attributes:
        tracks: The tracks, by kind.
        span: The time range that they cover.
        video: The video, for re-ranking. With None, the stored features are final.
    """

    tracks: Tracks
    span: Span
    video: FrameSource | None = None

    def is_ready(self, kind: EvidenceKind) -> bool:
        """Return whether a track of `kind` is stored."""
        return kind in self.tracks

    def can_compute(self, kind: EvidenceKind) -> bool:
        """Return False: no further track is computed."""
        return False

    def get_tracks(self, kinds: Sequence[EvidenceKind]) -> Tracks:
        """Return the stored tracks of `kinds`."""
        return {kind: self.tracks[kind] for kind in kinds if kind in self.tracks}

    def get_optional_track(self, kind: EvidenceKind) -> Track:
        """Return the stored track of `kind`."""
        return self.tracks[kind]
