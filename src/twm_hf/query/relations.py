"""Parsing of temporal relations to other events, as in "what happens after the goal"."""

import re
from typing import NamedTuple

from .durations import DURATION, parse_seconds
from .grammar import is_short_noun_phrase
from .overview_requests import is_generic_request
from .text_spans import REQUEST_START, compile_pattern, get_original_group, has_alphanumeric, mask_quotations

# An adverb that makes a relation immediate: "right", "shortly".
_IMMEDIATELY = r"(?:right|just|immediately|shortly|straight|directly|soon)"
# A temporal preposition with its modifier: "after ", "right before ", "ten seconds after ", "(what) follows ".
_RELATION = compile_pattern(
    rf"(?<![\w-])(?:(?P<gap>{DURATION}) |(?P<immediately>{_IMMEDIATELY}) )?"
    r"(?P<side>after|before|prior to|(?<=what )(?:follows|precedes|preceded|(?:leads|led) up to)) "
)
# A question about the order of two events: "Does the goal come before or after the foul?"
_BEFORE_OR_AFTER_QUESTION = compile_pattern(
    r"^(?:does|did|do|is|was) (?P<first>.+?)(?: (?:happen|come|occur|appear|shown))?"
    r" before or after (?P<second>.+?)\W*$"
)
# Another form of it: "Which happens first, the goal or the foul?"
_WHICH_FIRST_QUESTION = compile_pattern(
    r"^(?:which|what|who)\b[^,:]* (?:first|last|earlier|later)[,:?] (?P<first>.+?),? or (?P<second>.+?)\W*$"
)
# An interval between two events: "What happens between the goal and the foul?"
_BETWEEN_EVENTS = compile_pattern(
    r"(?P<head>.*\b(?:happen|scene|part|occur).*?)\bbetween (?P<first>.+?) and (?P<second>.+?)\W*$"
)
# The second relation in "after the goal and before the foul".
_SECOND_RELATION = compile_pattern(r",? (?:and|but) (?:after|before) ")
# Text that ends in an "after" or "before" that does not relate two events: "runs after ", "kneels before ".
_NON_TEMPORAL_RELATION = compile_pattern(
    r"\b(?:(?:look|run|ran|chas|go|goe|went|nam|model|swim|swam|rac|hurr|sprint"
    r"|tak|sought|clean\w* up|tid\w+ up)\w* after"
    r"|(?:stand|stood|kneel|knelt|bow|perform|testif|lie|lay|laid|sit|sat|plac"
    r"|brought)\w* before|(?:day|morning|night) \w+) $"
)
# What follows "after" or "before" but is not an event in the video: "dark", "the camera", "1:20", "five minutes".
_NON_EVENT = compile_pattern(
    r"(?:(?:an)?other|dark|all|that|this|it|long|noon|midnight|sun(?:set|rise)|and after|or after"
    r"|\d[\d:]*(?: ?[ap]\.?m)?"
    r"|the (?:other|camera|judges?|crowd|audience|court|jury|altar))\W*$|(?:and|or) (?:after|before)\b|effects\b"
    rf"|\d+:\d|{DURATION}"
)


class Anchors(NamedTuple):
    """The events relative to which a query's subject is located. An empty string means no event.

    Attributes:
        after: The event that the subject follows.
        before: The event that the subject precedes.
        gap_seconds: The stated time between the event and the subject, or 0.
    """

    after: str = ""
    before: str = ""
    gap_seconds: float = 0


def extract_anchors(text: str) -> tuple[Anchors, str]:
    """Separate the subject of a request from the events that locate it.

    Args:
        text: A query, such as "who cheers after the goal". A description of one scene, such as "he smiles after
            scoring", has no anchors.

    Returns:
        The anchors, and `text` without them.
    """
    masked_text = mask_quotations(text)
    between = _BETWEEN_EVENTS.match(masked_text)
    if between and is_generic_request(between["head"]):
        return Anchors(get_original_group(text, between, "first"), get_original_group(text, between, "second")), ""
    for relation in _RELATION.finditer(masked_text):
        event_start = relation.end()
        if _NON_TEMPORAL_RELATION.search(masked_text[:event_start]) or _NON_EVENT.match(masked_text, event_start):
            continue
        event_stop, subject = _split_at_relation(text, masked_text, relation)
        if event_start >= event_stop or not _is_anchored_request(subject, text[event_start:event_stop], relation):
            continue
        event = text[event_start:event_stop]
        opposite_event = ""
        second_relation = _SECOND_RELATION.search(masked_text, event_start, event_stop)
        if second_relation:
            event = text[event_start : second_relation.start()]
            opposite_event = text[second_relation.end() : event_stop]
        gap_seconds = parse_seconds(relation["gap"] or "")
        if relation["side"].lower() in ("after", "follows"):
            return Anchors(event, opposite_event, gap_seconds), subject
        return Anchors(opposite_event, event, gap_seconds), subject
    return Anchors(), text


def find_compared_events(text: str) -> list[str]:
    """Return the two events if `text` asks which of them comes first, and otherwise an empty list."""
    masked_text = mask_quotations(text)
    question = _BEFORE_OR_AFTER_QUESTION.match(masked_text) or _WHICH_FIRST_QUESTION.match(masked_text)
    if not question:
        return []
    return [get_original_group(text, question, "first"), get_original_group(text, question, "second")]


def _split_at_relation(text: str, masked_text: str, relation: re.Match[str]) -> tuple[int, str]:
    """Return the offset at which the event after `relation` ends, and the subject: the rest of `text`."""
    if has_alphanumeric(masked_text[: relation.start()]):
        # "Who cheers after the goal?"
        return len(masked_text.rstrip(" ?.!")), text[: relation.start()].strip(" ,")
    # "After the goal, who cheers?"
    event = masked_text[relation.end() :].rstrip(" ?.!").partition(",")[0]
    event_stop = relation.end() + len(event)
    return event_stop, text[event_stop:].strip(" ,?.!")


def _is_anchored_request(subject: str, event: str, relation: re.Match[str]) -> bool:
    """Return whether `event` serves to locate `subject`, instead of being part of a scene's description."""
    is_immediate = bool(relation["immediately"])
    if not subject:
        return is_immediate or is_short_noun_phrase(event)
    if REQUEST_START.match(subject) or is_generic_request(subject):
        return True
    is_definite_noun_phrase = subject.lower().startswith("the ") and is_short_noun_phrase(subject)
    return is_definite_noun_phrase or (is_immediate and relation.start() > 0)
