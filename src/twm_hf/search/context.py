"""The inputs that the steps after a search have in common."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from ..evidence.visual import VisualEvidence
from ..indexing.frame_source import FrameSource
from ..query.parser import Query
from ..types import VISUAL_KIND, Evidence, Seconds, Span
from .options import SearchOptions


@dataclass(frozen=True)
class SelectionContext:
    """One query on one time range of one video.

    Attributes:
        video: Provides the frames and the audio.
        visual: Encodes frames and the query.
        span: The time range that was searched.
        query: The parsed query.
        query_text: The query as the user wrote it. None for an image, and for no query.
        options: The options of the search.
    """

    video: FrameSource
    visual: VisualEvidence
    span: Span
    query: Query
    query_text: str | None
    options: SearchOptions

    def compute_frame_cosines(self, seconds: Seconds, evidence_list: Sequence[Evidence]) -> Seconds:
        """Return the cosine between the query and the frame at each time in `seconds`, or zeros without a subject.

        The visual evidence in `evidence_list` has the cosine of each shot's frame. Other frames are encoded.
        """
        if not self.query.has_subject:
            return np.zeros(len(seconds))
        cosines_by_time: dict[float, float] = {}
        for evidence in evidence_list:
            if evidence.source == VISUAL_KIND and evidence.cosines is not None:
                cosines_by_time = dict(zip(evidence.track.seconds.tolist(), evidence.cosines.tolist(), strict=True))
        missing_times = np.setdiff1d(seconds, list(cosines_by_time))
        if len(missing_times):
            embeddings = self.visual.embed(self.video, missing_times)
            cosines = self.visual.compute_cosines(embeddings, self.query)
            cosines_by_time.update(zip(missing_times, cosines, strict=True))
        return np.array([cosines_by_time[time] for time in seconds.tolist()], np.float64)
