"""Parsing of which occurrence of its subject a query means, as in "the second goal" or "every time he falls"."""

import re
from typing import Literal

from .grammar import ORDINALS, is_short_noun_phrase, split_words
from .text_spans import REQUEST_START, compile_pattern, mask_quotations, remove_spans

# An index from 1, -1 for the last, "every" for a question about the whole video, or None if the query does not say.
type Occurrence = int | Literal["every"] | None

# In a longer statement, an ordinal is a detail of one scene: "he knocks down four of the pins in the first attempt".
_MAX_STATEMENT_WORDS = 10

# A request for all occurrences, which is removed from the subject: "every time that", "whenever", "how many times".
_EVERY_OCCURRENCE = compile_pattern(
    r"\b(?:(?:every|each) (?:time|moment|instance|occurrence|scene)|all (?:of )?(?:the )?(?:times|moments|instances"
    r"|occurrences|scenes))(?: (?:that|when|where|of|with|in which))?\b|\bwhenever\b|^how "
    r"(?:many times|often)(?: (?:does|do|did|is|are|was))?\b"
)
# A phrase whose answer needs the whole video, and which stays in the subject: "in what order", "in total".
_WHOLE_VIDEO_CUE = compile_pattern(
    r"\b(?:in (?:what|which) order|(?:order|sequence) (?:of|in which)|(?:correct|chronological) (?:order|sequence)"
    r"|what (?:is|was) the (?:order|sequence)|throughout|in total|altogether"
    r"|(?:in|over|across) the (?:whole|entire) \w+"
    r"|how many (?:different|distinct|scenes|steps)|how many .* (?:in|during) (?:the|this) (?:video|clip|film|lecture)"
    r"|(?:not|never|n't) (?:\w+ ){0,2}(?:in|during) (?:the|this) (?:video|clip|film|lecture)|list (?:all|every|the))\b"
    r"|^(?:find|show(?: me)?) (?:all|every)\b|^every\b(?! (?:now|day|one|body))"
)
# An ordinal: "second", "last".
_ORDINAL = rf"(?P<ordinal>{'|'.join(ORDINALS)})"
# A noun for something that recurs: "goal", "song".
_EVENT_NOUN = (
    r"(?:goal|shot|attempt|try|throw|jump|dive|lap|serve|rally|penalty|kick"
    r"|touchdown|dunk|song|question|step|trick|slide"
    r"|crash|explosion|interview|speaker|guest|advert|commercial|appearance|scene|example|ingredient|customer|visitor)"
)
# What follows an ordinal that is part of a name, a rank or a position: "(first) aid", "(third) car from the left".
_NON_EVENT_SUFFIX = compile_pattern(
    r"[ -](?:aid|names?|floor|class|lady|place|base|row|gear|supper|prize"
    r"|grade|responders?|letter|word|line|digit|column"
    r"|page|hand|person (?:view|shooter|perspective|game|camera)|minute|second"
    r"|half|quarter|edition|century|avenue|street"
    r"|shelf|drawer|lane|door|window|counter|checkout|amendment|world|birthday|dance|officer|night|week|year|exam|score"
    r"|answer|result|product|fantasy|cut|law|degree|party|rail|number|item on|bullet"
    r"|point|time)\b|-|.* from the (?:left|right|top|bottom)"
)
# An explicit count of occurrences: "the second time that", "for the very first time".
_NTH_TIME = compile_pattern(
    rf"\b(?:for )?the (?:very )?{_ORDINAL} (?:time|appearance of|occurrence of|mention of)"
    r"(?: (?:that|when))?(?![\w-])"
)
# The ordinal in "the first person to speak".
_ORDINAL_BEFORE_CLAUSE = compile_pattern(rf"(?<=\bthe ){_ORDINAL}(?= (?:\w+ ){{0,2}}(?:to|who|that) \w)")
# The ordinal in "the second goal".
_ORDINAL_BEFORE_EVENT = compile_pattern(rf"(?:^|(?<=\bthe )){_ORDINAL}(?= {_EVENT_NOUN}\b)")
# The adverb in "who speaks first" and "when does she first appear".
_ORDINAL_ADVERB = compile_pattern(
    r"(?<!\bthe )(?<!\bat )(?<!\bin )\b(?P<ordinal>first|last)(?=\W*$| (?:appear"
    r"|come|enter|show|seen|mention|say|talk|arrive))"
)
# The ordinal in "the third car".
_ORDINAL_BEFORE_NOUN = compile_pattern(rf"(?<=\bthe ){_ORDINAL}(?= \w)")


def extract_occurrence(text: str) -> tuple[Occurrence, str]:
    """Determine which occurrence a query means.

    Args:
        text: A query, such as "the second time a dog barks".

    Returns:
        The occurrence, and `text` without the words that only select it.
    """
    masked_text = mask_quotations(text)
    if every := _EVERY_OCCURRENCE.search(masked_text):
        return "every", remove_spans(text, [every.span()])
    is_request = bool(REQUEST_START.match(masked_text))
    whole_video_cue = _WHOLE_VIDEO_CUE.search(masked_text)
    if whole_video_cue and (is_request or whole_video_cue.start() == 0):
        return "every", text
    is_long_statement = not is_request and len(split_words(masked_text)) > _MAX_STATEMENT_WORDS
    if is_long_statement and not _NTH_TIME.search(masked_text):
        return None, text
    # In "how long does it last?", "last" is a verb.
    if masked_text.lower().startswith("how long"):
        return None, text

    patterns = [_NTH_TIME, _ORDINAL_BEFORE_CLAUSE, _ORDINAL_BEFORE_EVENT]
    if is_request:
        patterns.append(_ORDINAL_ADVERB)
    if is_request or is_short_noun_phrase(masked_text):
        patterns.append(_ORDINAL_BEFORE_NOUN)
    for pattern in patterns:
        for match in pattern.finditer(masked_text):
            if _is_occurrence_ordinal(match):
                return ORDINALS[match["ordinal"].lower()], remove_spans(text, [match.span()])
    return None, text


def _is_occurrence_ordinal(match: re.Match[str]) -> bool:
    """Return False if the ordinal of `match` belongs to a name or a compound: "the Last Supper", "the first floor"."""
    is_proper_name = match["ordinal"].istitle() and match.start("ordinal") > 0
    ends_at_ordinal = match.end() == match.end("ordinal")
    is_compound = ends_at_ordinal and _NON_EVENT_SUFFIX.match(match.string, match.end())
    return not (is_proper_name or is_compound)
