"""Which optional kinds of evidence a search uses. The decision depends on the query and the video, never the cache."""

import logging
import math
from collections.abc import Collection

import numpy as np

from ..evidence.visual import VisualEvidence
from ..query.grammar import is_person_description
from ..query.parser import Query
from ..types import AUDIO_KIND, SPEECH_KIND
from .evidence_plan import EvidencePlan
from .query_ranking import get_requested_kinds, is_unrelated_to_sound, rank_tracks
from .track_sources import EvidenceUnavailableError, Tracks, TrackSource

logger = logging.getLogger(__name__)


class TrackCollector:
    """Collects the tracks of one search: the required kinds first, and then the optional ones that are called for.

    Args:
        source: Provides the tracks.
        plan: The required and the optional kinds.
        initial_tracks: Tracks that are known already, such as an index entry's shots.

    Attributes:
        tracks: The tracks so far, in the order in which they were added.
        skipped_evidence: The names of the kinds that were called for and could not be used.
        warnings: The reason for each of those.
    """

    def __init__(self, source: TrackSource, plan: EvidencePlan, initial_tracks: Tracks | None = None) -> None:
        self._source = source
        self._plan = plan
        self._pending_kinds = {kind.name: kind for kind in plan.optional}
        self.tracks: Tracks = (initial_tracks or {}) | source.get_tracks(plan.required)
        self.skipped_evidence: list[str] = []
        self.warnings: list[str] = []

    def collect_for_query(self, query: Query) -> None:
        """Add the kinds that `query` or the video requests, and then fallback kinds while nothing is found."""
        self._add_kinds(get_requested_kinds(query, self.tracks) | self._get_ready_names())
        if self._may_be_audible(query):
            self._add_fallback_kinds(query)
        if self._plan.transcribes_talks:
            self._add_speech_of_talk()

    def collect_for_index(self) -> None:
        """Add the kinds that the video alone calls for: subtitles, the speech of a talk, and the text of slides."""
        self._add_kinds(self._get_ready_names())
        self._add_speech_of_talk()
        self._add_kinds(get_requested_kinds(None, self.tracks))

    def _add_fallback_kinds(self, query: Query) -> None:
        fusion = self._plan.head.fusion
        if self._can_add(SPEECH_KIND):
            threshold = fusion.talk_fallback_logit if self._is_talk() else fusion.fallback_logit
            if self._compute_presence_logit(query) < threshold:
                self._add_kinds({SPEECH_KIND})
        # The audio encoder embeds speech by its words, which the transcript matches more precisely.
        if all(map(is_unrelated_to_sound, query.targets)) and self._is_mostly_words():
            return
        if self._can_add(AUDIO_KIND) and self._compute_presence_logit(query) < fusion.fallback_logit:
            self._add_kinds({AUDIO_KIND})

    def _add_speech_of_talk(self) -> None:
        if self._can_add(SPEECH_KIND) and self._is_talk():
            self._add_kinds({SPEECH_KIND})

    def _add_kinds(self, names: Collection[str]) -> None:
        """Add the tracks of the pending kinds in `names`. A kind that fails is recorded as skipped."""
        for name in [name for name in self._pending_kinds if name in names]:
            kind = self._pending_kinds.pop(name)
            if not (self._source.can_compute(kind) or self._source.is_ready(kind)):
                continue
            try:
                self.tracks[kind] = self._source.get_optional_track(kind)
            except EvidenceUnavailableError as error:
                logger.warning("%s", error)
                self.skipped_evidence.append(name)
                self.warnings.append(str(error))

    def _get_ready_names(self) -> set[str]:
        return {name for name, kind in self._pending_kinds.items() if self._source.is_ready(kind)}

    def _can_add(self, name: str) -> bool:
        return name in self._pending_kinds and self._source.can_compute(self._pending_kinds[name])

    def _may_be_audible(self, query: Query) -> bool:
        """Return whether speech or sound could match `query`, if nothing visible does.

        A person's appearance or action is visible if it is present. On slides, it can only be a subject of the talk.
        """
        texts = [target.text for target in query.targets if target.text and not target.hints.exclusive_kind]
        if not texts or query.is_outside(self._source.span):
            return False
        if not (self._can_add(SPEECH_KIND) or self._can_add(AUDIO_KIND)):
            return False
        return not all(map(is_person_description, texts)) or self._is_slide_show()

    def _is_mostly_words(self) -> bool:
        """Return whether a transcript covers most of the range, or accompanies slides."""
        transcripts = [track for kind, track in self.tracks.items() if kind.name == SPEECH_KIND and len(track)]
        if not transcripts:
            return False
        start, end = self._source.span
        speech_seconds = np.diff(transcripts[0].spans).sum()
        return (
            bool(speech_seconds >= self._plan.head.fusion.min_speech_fraction * (end - start)) or self._is_slide_show()
        )

    def _is_slide_show(self) -> bool:
        return all(
            kind.is_mostly_slides(track) for kind, track in self.tracks.items() if isinstance(kind, VisualEvidence)
        )

    def _is_talk(self) -> bool:
        return all(kind.is_talk(track) for kind, track in self.tracks.items() if isinstance(kind, VisualEvidence))

    def _compute_presence_logit(self, query: Query) -> float:
        """Return the presence logit of the tracks so far. It is infinite, and adds no kind, if it is not calibrated."""
        if not any(len(track) for track in self.tracks.values()):
            return -math.inf
        ranking = rank_tracks(self._plan.head, self.tracks, query, self._source.span).ranking
        return math.inf if ranking.confidence is None else ranking.log_odds
