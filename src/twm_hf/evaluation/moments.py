"""Moment retrieval: locating each query in its video, with `WorkingMemory.select` or `WorkingMemory.find`."""

import time
from typing import override

from ..indexing.indexed_video import IndexedVideo
from ..media import MediaError
from .experiment import Arm
from .items import Item, Outcome
from .task import EvaluationTask

_FIND_OPTIONS = ("effort", "evidence", "speech")


class MomentTask(EvaluationTask):
    """Predicts ranked spans for each query. No host is involved.

    Every strategy gets the query, including "uniform": its frames are evenly spaced, and the query ranks them.
    """

    @override
    def get_arm_cache_key(self, arm: Arm) -> object:
        return arm

    @override
    def process_batch(self, arm: Arm, batch: list[Item]) -> list[Outcome]:
        """Return outcomes whose "prediction" lists [start, end, score] spans, best first."""
        return [self._locate_query(arm, item) for item in batch]

    def _locate_query(self, arm: Arm, item: Item) -> Outcome:
        search = self._find_moments if arm.find else self._select_moments
        start_time = time.perf_counter()
        try:
            video = self.memory.open(item.video)
            outcome = search(arm, video, str(item.text))
        except MediaError as error:
            return {"missing": error.cause}
        return outcome | {"frames_encoded": video.frames_encoded, "select_seconds": time.perf_counter() - start_time}

    def _select_moments(self, arm: Arm, video: IndexedVideo, text: str) -> Outcome:
        """Return the moments of `select`, which lists some even if the query is not found, and its frame times."""
        keywords = self.experiment.build_select_keywords(arm, arm.strategy)
        selection = self.memory.select(video, text, progress=False, **keywords)
        return {
            "prediction": [list(map(float, moment)) for moment in selection.moments],
            "found": selection.found,
            "confidence": selection.confidence,
            "seconds": selection.seconds,
            "skipped_evidence": list(selection.skipped_evidence),
            "warnings": list(selection.warnings),
        }

    def _find_moments(self, arm: Arm, video: IndexedVideo, text: str) -> Outcome:
        """Return the matches of `find`. A `text` that `find` rejects for lack of a subject gets no prediction."""
        query = self.memory.parse(text)
        if not (query.targets or query.windows):
            return {"prediction": None, "warnings": [f"The query {text!r} names nothing to look for."]}
        select_keywords = self.experiment.build_select_keywords(arm, arm.strategy)
        keywords = {name: value for name, value in select_keywords.items() if name in _FIND_OPTIONS}
        matches = self.memory.find(video, text, progress=False, **keywords)
        return {
            "prediction": [list(map(float, moment)) for moment in matches],
            "found": matches.found,
            "skipped_evidence": matches.skipped_evidence,
            "warnings": matches.warnings,
        }
