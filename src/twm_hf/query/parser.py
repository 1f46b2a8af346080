"""`Query`: the subject of a query, and the constraints that its wording expresses."""

import re
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

from ..types import Floats, Span
from .captions import to_caption
from .clauses import split_clauses
from .modality_hints import ModalityHints, parse_modality_hints
from .negations import extract_negations
from .occurrences import Occurrence, extract_occurrence
from .overview_requests import is_generic_request, is_overview_request
from .prompt import split_prompt
from .relations import extract_anchors, find_compared_events
from .text_spans import mask_quotations
from .time_expressions import extract_time_windows
from .time_windows import TimePoint, TimeWindow

MAX_QUERY_CHARACTERS = 10_000

# A longer text far exceeds a text encoder's input length, and is searched for without parsing.
_MAX_PARSED_CHARACTERS = 2000
_MAX_ERROR_EXCERPT_CHARACTERS = 100
# Players round a video's duration up, so an instant up to this far beyond the end counts as inside.
_END_TOLERANCE_SECONDS = 1

# A word that puts clauses in order: "then" in "a dog runs, then a man cooks".
_SEQUENCE_CUE = re.compile(r"\b(?:then|after that)\b", re.IGNORECASE)
# The separator in "a goal followed by a replay".
_FOLLOWED_BY = re.compile(r",? (?:is )?followed by ", re.IGNORECASE)


@dataclass(frozen=True)
class Query:
    """What to search for, and where. `Query.parse(text)` applies the parsing rules, and `Query(text)` does not.

    Attributes:
        text: The subject: the query without the phrases that the other fields hold. Empty for "what happens at 2:15".
        parts: The subject's clauses, if it describes several moments.
        is_ordered: Whether `parts` must occur in their order.
        windows: The ranges to search. None means the whole video.
        after: An event that the subject follows.
        before: An event that the subject precedes.
        gap: The stated seconds between that event and the subject, or 0.
        occurrence: Which occurrence is meant: from 1, -1 for the last, or "every" for a question about the whole video.
        without: What a match must not show.
        options: The answers of a multiple-choice question.
        image: The embeddings of an image to search for, instead of a text.
    """

    text: str
    parts: tuple[Query, ...] = ()
    is_ordered: bool = False
    windows: tuple[TimeWindow, ...] | None = None
    after: Query | None = None
    before: Query | None = None
    gap: float = 0
    occurrence: Occurrence = None
    without: tuple[Query, ...] = ()
    options: tuple[str, ...] = ()
    image: Floats | None = field(default=None, compare=False, repr=False)

    @classmethod
    def parse(cls, text: str | None) -> Query:
        """Validate and parse a query.

        Args:
            text: The query. None, a blank text and a request such as "summarise this video" mean an overview.

        Returns:
            The parsed query. An overview has no `targets`.

        Raises:
            TypeError: If `text` is neither a string nor None.
            ValueError: If `text` is longer than `MAX_QUERY_CHARACTERS`, or is not valid Unicode.
        """
        if not isinstance(text, str | None):
            raise TypeError(f"The query must be a string, got {type(text).__name__}.")
        text = text or ""
        check_query(text)
        if len(text) > _MAX_PARSED_CHARACTERS:
            return cls(text if text.strip() else "")

        question, options = split_prompt(text.strip())
        windows, subject = extract_time_windows(question)
        if compared_events := find_compared_events(subject):
            query = cls(subject, parts=tuple(map(cls, compared_events)), occurrence="every")
            return replace(query, windows=windows or None, options=tuple(options))

        anchors, subject = extract_anchors(subject)
        after = cls._parse_subject(anchors.after) if anchors.after.strip() else None
        before = cls._parse_subject(anchors.before) if anchors.before.strip() else None
        is_located = bool(windows or after or before)
        if is_overview_request(subject) or (is_located and is_generic_request(subject)):
            subject = ""
        return replace(
            cls._parse_subject(subject),
            windows=windows or None,
            after=after,
            before=before,
            gap=anchors.gap_seconds,
            options=tuple(options),
        )

    @classmethod
    def _parse_subject(cls, text: str) -> Query:
        """Parse the occurrence, the negations and the clauses of a subject or an anchor event."""
        occurrence, subject = extract_occurrence(text)
        negated_phrases, subject = extract_negations(subject)
        if occurrence and is_generic_request(subject):
            # "Every scene" has no subject, and "the second scene" is searched for as it is.
            subject = "" if occurrence == "every" else text
        clauses, is_ordered = _split_parts(subject)
        return cls(
            subject,
            parts=tuple(map(cls, clauses)),
            is_ordered=is_ordered,
            occurrence=occurrence,
            without=tuple(map(cls, negated_phrases)),
        )

    @cached_property
    def hints(self) -> ModalityHints:
        """What `text` implies about written text, speech and sound."""
        return parse_modality_hints(self.text[:_MAX_PARSED_CHARACTERS])

    @cached_property
    def captions(self) -> list[str]:
        """The texts to compare frames with: the caption followed by each option, or else `text` and its caption."""
        caption = to_caption(self.text)
        if self.options:
            return [f"{caption} {option}" for option in self.options]
        return [self.text] if caption == self.text else [self.text, caption]

    @property
    def has_subject(self) -> bool:
        """Whether there is a text or an image to search for."""
        return bool(self.text) or self.image is not None

    @property
    def targets(self) -> list[Query]:
        """Those of this query, `after` and `before` that have a subject. Empty for an overview."""
        return [query for query in (self, self.after, self.before) if query and query.has_subject]

    @property
    def requested_kinds(self) -> frozenset[str]:
        """The non-visual kinds of evidence that any of `targets` requests."""
        return frozenset(name for target in self.targets for name in target.hints.requested_kinds)

    def clip_to_span(self, span: Span) -> Query:
        """Resolve `windows` to absolute times, and clip them to the searched range.

        Args:
            span: The searched range, to which a phrase such as "the second half" refers.

        Returns:
            The query with those windows that overlap `span`. If none does, `windows` is an empty tuple.
        """
        if self.windows is None:
            return self
        clipped_windows = []
        for window in self.windows:
            start, end = sorted((window.start.resolve_seconds(span), window.end.resolve_seconds(span)))
            start = max(start, span[0])
            end = min(end, span[1])
            instant = TimePoint(window.instant.resolve_seconds(span)) if window.instant else None
            is_instant_inside = instant is None or span[0] <= instant.seconds < span[1] + _END_TOLERANCE_SECONDS
            if start < end and is_instant_inside:
                clipped_windows.append(TimeWindow(TimePoint(start), TimePoint(end), instant))
        return replace(self, windows=tuple(clipped_windows))

    def get_ranges(self, span: Span) -> list[Span]:
        """Return the disjoint parts of `span` that `windows` cover, in order, or `[span]` if they cover none."""
        windows = self.clip_to_span(span).windows or ()
        ranges: list[Span] = []
        for start, end in sorted((window.start.seconds, window.end.seconds) for window in windows):
            if ranges and start <= ranges[-1][1]:
                ranges[-1] = ranges[-1][0], max(end, ranges[-1][1])
            else:
                ranges.append((start, end))
        return ranges or [span]

    def get_frame_times(self, span: Span) -> list[float]:
        """Return the instants in `span` that the query names, such as 135 for "at 2:15"."""
        windows = self.clip_to_span(span).windows or ()
        return [window.instant.seconds for window in windows if window.instant]

    def is_outside(self, span: Span) -> bool:
        """Return whether the query names times, and all of them are outside `span`."""
        return self.clip_to_span(span).windows == ()

    def describe(self, span: Span) -> dict[str, Any]:
        """Describe how the query was parsed, as stored in `Selection.reading`.

        Args:
            span: The searched range.

        Returns:
            A JSON-serializable dictionary, without the fields that are empty, false or 0.
        """
        ranges = self.get_ranges(span) if self.clip_to_span(span).windows else []
        parts_key = "in_order" if self.is_ordered else "parts"
        fields = {
            "look_for": self.text,
            "image": self.image is not None,
            "times": self.get_frame_times(span),
            "ranges": [[start, end] for start, end in ranges],
            "outside": self.is_outside(span),
            "after": self.after.text if self.after else None,
            "before": self.before.text if self.before else None,
            "gap": self.gap,
            "occurrence": self.occurrence,
            parts_key: [part.text for part in self.parts],
            "without": [negated.text for negated in self.without],
            "options": list(self.options),
        }
        return {name: value for name, value in fields.items() if value}


def check_query(text: str) -> None:
    """Validate the text of a query.

    Args:
        text: The query.

    Raises:
        ValueError: If `text` contains surrogates, as a command-line argument in the wrong encoding does, or is longer
            than `MAX_QUERY_CHARACTERS`.
    """
    if any("\ud800" <= character <= "\udfff" for character in text[:MAX_QUERY_CHARACTERS]):
        excerpt = text[:_MAX_ERROR_EXCERPT_CHARACTERS]
        raise ValueError(f"The query {excerpt!a} contains bytes that are not text. Set the terminal to UTF-8.")
    if len(text) > MAX_QUERY_CHARACTERS:
        raise ValueError(f"The query has {len(text):,} characters, above the limit of {MAX_QUERY_CHARACTERS:,}.")


def _split_parts(subject: str) -> tuple[list[str], bool]:
    """Return the descriptions of the moments in `subject`, or none for one moment, and whether they are ordered."""
    masked_subject = mask_quotations(subject)
    if clauses := split_clauses(subject):
        return clauses, bool(_SEQUENCE_CUE.search(masked_subject))
    if separator := _FOLLOWED_BY.search(masked_subject):
        first_event = subject[: separator.start()]
        second_event = subject[separator.end() :]
        if first_event and second_event.strip():
            return [first_event, second_event], True
    return [], False
