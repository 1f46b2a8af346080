"""The core data types, which every layer uses."""

import json
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import ArrayLike, NDArray

Indices = NDArray[np.int64]
Seconds = NDArray[np.float64]
Floats = NDArray[np.float32]
# An RGB image, [height, width, 3].
Pixels = NDArray[np.uint8]
# (start, end) in seconds.
Span = tuple[float, float]
# Seconds, or a text such as "1:20". None stands for the video's start or end.
Time = float | str | None

# The sample rate of selected audio.
SAMPLE_RATE = 16_000

# The names of the built-in kinds of evidence, as in `evidence=` and `Moment.evidence`.
VISUAL_KIND = "picture"
OCR_KIND = "text"
SPEECH_KIND = "speech"
AUDIO_KIND = "sound"


class Track:
    """A table of time spans with their features or texts. It describes a video independently of any query.

    Indexing a track with a mask, a slice or an array of rows returns a track of those rows.

    Args:
        spans: Rows of (start, end) in seconds, in order of start.
        features: A row of numbers for each span.
        seconds: The time of each span's representative frame, or NaN if it has none. By default the span's middle.
        texts: What is said or written in each span.

    Raises:
        ValueError: The columns differ in length.
    """

    def __init__(
        self,
        spans: ArrayLike,
        features: ArrayLike | None = None,
        seconds: ArrayLike | None = None,
        texts: ArrayLike | None = None,
    ) -> None:
        self.spans: Seconds = np.asarray(spans, np.float64).reshape(-1, 2)
        row_count = len(self.spans)
        if features is None:
            features = np.zeros((row_count, 0))
        if seconds is None:
            seconds = self.spans.mean(axis=1)
        if texts is None:
            texts = [""] * row_count
        self.features: Floats = np.asarray(features, np.float32)
        self.seconds: Seconds = np.asarray(seconds, np.float64)
        self.texts: NDArray[Any] = np.asarray(texts, np.dtypes.StringDType())
        lengths = {name: len(column) for name, column in vars(self).items()}
        if set(lengths.values()) != {row_count}:
            raise ValueError(f"A track of {row_count} spans needs as many features, times and texts, got {lengths}.")

    def __len__(self) -> int:
        return len(self.spans)

    def __getitem__(self, rows: Any) -> Track:
        return Track(**{name: column[rows] for name, column in vars(self).items()})

    def get_span(self, row: int | np.integer[Any]) -> Span:
        """Return the start and the end of the span at index `row`."""
        return float(self.spans[row, 0]), float(self.spans[row, 1])

    def clip(self, start: float, end: float) -> Track:
        """Return the rows that overlap the range from `start` to `end`, with their spans clipped to it."""
        is_overlapping = (self.spans[:, 1] > start) & (self.spans[:, 0] < end)
        clipped_track = self[is_overlapping]
        clipped_track.spans = clipped_track.spans.clip(start, end)
        return clipped_track

    @staticmethod
    def concatenate(tracks: Sequence[Track]) -> Track:
        """Return one track with the rows of all `tracks`, in order."""
        tables = [vars(track) for track in tracks if len(track)]
        if not tables:
            return Track([])
        return Track(**{name: np.concatenate([table[name] for table in tables]) for name in tables[0]})

    def to_arrays(self) -> dict[str, NDArray[Any]]:
        """Serialize the track for `np.savez`, without pickling or padding.

        Returns:
            The columns by name. `texts` is a JSON list, as an array of UTF-8 bytes.
        """
        texts_json = json.dumps(self.texts.tolist(), ensure_ascii=False)
        return vars(self) | {"texts": np.frombuffer(texts_json.encode(), np.uint8)}

    @staticmethod
    def from_arrays(arrays: Mapping[str, NDArray[Any]]) -> Track:
        """Deserialize a track.

        Args:
            arrays: The result of `to_arrays`. `texts` may also be a string array, as in index format 2.

        Returns:
            The track.

        Raises:
            ValueError: The columns differ in length.
        """
        columns = dict(arrays)
        if columns["texts"].dtype == np.uint8:
            columns["texts"] = json.loads(columns["texts"].tobytes())
        return Track(**columns)


@dataclass(frozen=True)
class Evidence:
    """A track with a score for each span, for one query.

    Attributes:
        source: The name of the kind of evidence.
        track: The spans that were scored.
        scores: The logit that each span matches the query: 0 is even odds, 5 a clear match, and -8 unrelated.
        cosines: The encoder's similarity for each span, if it has one. It is reported, and not used for ranking.
        is_calibrated: False if the scores only compare the spans of one video, and cannot show that a query is absent.
        audio_method: If the spans are audio that a selection may keep, the value for `Selection.audio_method`.
        warnings: Sentences that say what could not be read or searched, and why.

    Raises:
        ValueError: `scores` does not have one finite value for each span.
    """

    source: str
    track: Track
    scores: NDArray[np.floating[Any]]
    cosines: Floats | None = None
    is_calibrated: bool = True
    audio_method: str | None = None
    warnings: tuple[str, ...] = ()

    def __post_init__(self) -> None:
        if np.shape(self.scores) != (len(self.track),) or not np.isfinite(self.scores).all():
            raise ValueError(
                f"The evidence {self.source!r} needs one finite score for each of its spans. It has "
                f"{len(self.track)} spans, and `scores` of shape {np.shape(self.scores)}."
            )


class _ScoredSpan(NamedTuple):
    start: float
    end: float
    score: float


class Moment(_ScoredSpan):
    """An interval of a video. It unpacks as (start, end, score): seconds, and a confidence from 0 to 1.

    Attributes:
        evidence: The kinds that support it, such as "picture" or "speech", the strongest first.
    """

    evidence: tuple[str, ...] = ()

    def __new__(cls, start: float, end: float, score: float, evidence: Iterable[str] = ()) -> Self:
        """Create a moment. `evidence` is an attribute and not a field, so that the tuple has three items."""
        moment = super().__new__(cls, start, end, score)
        moment.evidence = tuple(evidence)
        return moment


class Moments(list[Moment]):
    """The result of `find`: a list of moments, best first, that also states what could not be searched.

    Attributes:
        skipped_evidence: The kinds of evidence that were called for and could not be used.
        warnings: What could not be searched or read, and why.
    """

    def __init__(
        self, moments: Iterable[Moment] = (), skipped_evidence: Iterable[str] = (), warnings: Iterable[str] = ()
    ) -> None:
        super().__init__(moments)
        self.skipped_evidence = list(skipped_evidence)
        self.warnings = list(warnings)

    @property
    def found(self) -> bool | None:
        """Whether there is a match. None if there is none but a kind of evidence was skipped."""
        if not self and self.skipped_evidence:
            return None
        return bool(self)


class Line(NamedTuple):
    """A spoken or written text, with its time span in seconds and its cosine to the query."""

    start: float
    end: float
    text: str
    score: float = 0.0


class Cost(NamedTuple):
    """How many frames one search decoded, and how many went through the vision encoder."""

    frames_decoded: int = 0
    frames_encoded: int = 0


Samples = NDArray[np.float32]
