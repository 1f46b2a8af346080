"""Parsing of the times that a query names: "at 2:15", "in the last minute", "at the start of the video"."""

import re
from collections.abc import Callable

from .durations import DURATION, FEW_COUNT, INTEGER, TIMECODE, UNIT, get_unit_seconds, parse_seconds
from .grammar import ORDINALS
from .text_spans import compile_pattern, mask_quotations, remove_spans
from .time_windows import RANGE_END, RANGE_START, TimePoint, TimeWindow

# Converts a rule's match to windows, or to none if the match turns out not to be a time in the video.
type _WindowParser = Callable[[re.Match[str]], list[TimeWindow]]

# "At 2:15" covers this many seconds on either side.
_EXACT_MARGIN_SECONDS = 2
# "Around 2:15" covers this many on either side.
_APPROXIMATE_MARGIN_SECONDS = 10
# "At the very end" and "the last frame" cover this many.
_BOUNDARY_MARGIN_SECONDS = 4
# "Right after 2:15" covers this many.
_IMMEDIATE_RANGE_SECONDS = 15

_NAMED_TIME_POINTS = {"the start": RANGE_START, "the beginning": RANGE_START, "the end": RANGE_END}
_PART_COUNTS = {"half": 2, "third": 3, "quarter": 4}
_LOWER_BOUND_PREPOSITIONS = ("after", "from", "since", "past", "starting at")

# The video itself: "this clip".
_VIDEO = r"(?:the|this) (?:video|clip|film|movie|footage|recording|lecture|episode|talk|stream|meeting|presentation)"
# A reference to it after a time: " of the video".
_OF_VIDEO = rf"(?: (?:of|in|into) {_VIDEO}\b)"
# An absolute time: "2:15", "the 2:15 mark", "90 seconds", "minute 3".
_TIME = (
    rf"(?:the (?:{TIMECODE}|{DURATION}) mark|(?:time(?:stamp)? |minute )?{TIMECODE}|{DURATION}(?: mark)?"
    rf"|(?:minute|second) {INTEGER})"
)
# The start of a range: "2:15", "the beginning".
_START_TIME = rf"(?:{_TIME}|the (?:start|beginning))"
# The end of a range: "2:15", "the end".
_END_TIME = rf"(?:{_TIME}|the end)"
# An optional preposition before a range: "during ".
_DURING = r"(?:(?:in|during|within|over|from|for|of|throughout) )?"
# A preposition before a position: "right at ", "towards ".
_NEAR = r"(?:right |just )?(?:at|in|near|towards?|around|during) "
# An adverb of approximation: "roughly".
_ABOUT = r"(?:about|around|roughly|approximately)"
# An ordinal that counts from the start: "third".
_FORWARD_ORDINAL = "|".join(word for word, number in ORDINALS.items() if number > 0)
# Follows a time, and rejects one that is part of the subject: "after 10 minutes in the oven", "2 minutes per lap".
_TIME_SUFFIX = (
    rf"{_OF_VIDEO}?(?![\w'-]| (?:of|in the (?:oven|fridge|pan|water)|per|an? (?:mile|lap|day)|left|remaining|to go)\b)"
)
# Follows "the start" or "the end", and requires that the phrase ends there. It rejects "at the end of the table".
_PHRASE_END = (
    rf"(?:{_OF_VIDEO}|(?=\s*(?:$|[,.?!:;)]|(?:and|or|wh\w+|how|is|are|was|does|do|did|the|an?|he|she|they)\b)))"
)

# Text after which a time is not a position in the video: "the clock reads ", "the shop opens ", "it bakes ".
_SCENE_TIME_CONTEXT = compile_pattern(
    r"(?:\b(?:clock|watch|timer|stopwatch|countdown|alarm|scoreboard)s?(?: (?:is|was|that|which|stands?|hands|reads))*"
    r"|\b(?:set|stopped|stuck|frozen|pointing|scheduled|due|open|opens|closes|departs?|departing|meet|hours|appointment"
    r"|bake[sd]?|boil(?:s|ed)?|cook(?:s|ed)?|simmer(?:s|ed)?)|\b(?:says?|said"
    r"|announces?|reads?) (?:that|the|it|to) .*)\W*$"
)
# A word that makes "the 89th minute" a time in a game: "goal", "penalty".
_SPORTS_TERM = compile_pattern(r"\b(?:goal|scor\w+|penalty|match|game|card|foul)\b")
# A word that widens the margin of a time: "about", "near".
_APPROXIMATION = compile_pattern(rf"{_ABOUT}|near")
# The stem of a word for the start, as opposed to the end: "begin(ning)", "open(ing)".
_START_WORD = compile_pattern(r"start|begin|open|outset|first|intro")
# A word that narrows the start or the end to an instant: "the very end", "the first frame".
_INSTANT_CUE = compile_pattern(r"\b(?:very|frame)\b")
# The conjunction that is left of "a dog at 1:00 and at the end" when the times are removed.
_TRAILING_CONJUNCTION = re.compile(r"\s+(?:and|or|but)(?=\W*$)")
# One digit: "5".
_DIGIT = re.compile(r"\d")
# The "1.5" in "1.5 minutes".
_DECIMAL_NUMBER = re.compile(r"[\d.]+")
# The fragments above that are also searched for alone.
_OF_VIDEO_PATTERN = compile_pattern(_OF_VIDEO)
_TIME_PATTERN = compile_pattern(_TIME)
_UNIT_PATTERN = compile_pattern(UNIT)


def extract_time_windows(text: str) -> tuple[tuple[TimeWindow, ...], str]:
    """Find the times and ranges that a query names.

    Args:
        text: A query, such as "a dog in the last minute".

    Returns:
        The windows, which are alternatives, and `text` without the time expressions.
    """
    masked_text = mask_quotations(text)
    windows: list[TimeWindow] = []
    expression_spans = []
    for pattern, parse_windows in _RULES:
        for match in pattern.finditer(masked_text):
            # A match is masked even if it is rejected, so that no later rule reads a part of it.
            preceding_text = masked_text[: match.start()]
            masked_text = preceding_text + "x" * len(match[0]) + masked_text[match.end() :]
            if _DIGIT.search(match[0]) and _SCENE_TIME_CONTEXT.search(preceding_text):
                continue
            if matched_windows := parse_windows(match):
                windows += matched_windows
                expression_spans.append(match.span())
    if not windows:
        return (), text
    return _merge_open_ranges(windows), _TRAILING_CONJUNCTION.sub("", remove_spans(text, expression_spans))


def _merge_open_ranges(windows: list[TimeWindow]) -> tuple[TimeWindow, ...]:
    """Return the intersection for a pair such as "after 1:00 and before 2:00", and any other `windows` unchanged."""
    if len(windows) == 2 and all(window.instant is None for window in windows):
        for after, before in (windows, windows[::-1]):
            are_open = after.end == RANGE_END and before.start == RANGE_START
            are_absolute = after.start.fraction is None and before.end.fraction is None
            if are_open and are_absolute and after.start.seconds < before.end.seconds:
                return (TimeWindow(after.start, before.end),)
    return tuple(windows)


def _parse_time_point(text: str) -> TimePoint:
    """Convert a match of `_START_TIME` or `_END_TIME`."""
    if text.lower() in _NAMED_TIME_POINTS:
        return _NAMED_TIME_POINTS[text.lower()]
    return TimePoint(parse_seconds(text))


def _build_instant_window(instant: TimePoint, margin_seconds: float) -> TimeWindow:
    return TimeWindow(instant.add_seconds(-margin_seconds), instant.add_seconds(margin_seconds), instant)


def _parse_instants(match: re.Match[str]) -> list[TimeWindow]:
    """Parse "at 2:15 and 3:00" or "about a minute into the video"."""
    margin_seconds = _APPROXIMATE_MARGIN_SECONDS if _APPROXIMATION.search(match[0]) else _EXACT_MARGIN_SECONDS
    times = _TIME_PATTERN.findall(match["times"])
    return [_build_instant_window(_parse_time_point(time), margin_seconds) for time in times]


def _parse_instant_before_end(match: re.Match[str]) -> list[TimeWindow]:
    """Parse "ten seconds before the end"."""
    instant = RANGE_END.add_seconds(-parse_seconds(match["duration"]))
    return [_build_instant_window(instant, _EXACT_MARGIN_SECONDS)]


def _parse_closed_range(match: re.Match[str]) -> list[TimeWindow]:
    """Parse "from 1:00 to 2:00". In "from 10 to 20 seconds" and "from minute 3 to 5", both bounds have one unit."""
    start_text = match["start"]
    end_text = match["end"]
    has_bare_number = start_text.replace(".", "").isdecimal() or end_text.isdecimal()
    if not has_bare_number:
        return [TimeWindow(_parse_time_point(start_text), _parse_time_point(end_text))]
    both_texts = f"{start_text} {end_text}"
    unit = _UNIT_PATTERN.search(_DIGIT.sub(" ", both_texts))
    start_number = _DECIMAL_NUMBER.search(start_text)
    end_number = _DECIMAL_NUMBER.search(end_text)
    if not (unit and start_number and end_number) or ":" in both_texts:
        return []
    unit_seconds = get_unit_seconds(unit[0])
    start = TimePoint(float(start_number[0]) * unit_seconds)
    end = TimePoint(float(end_number[0]) * unit_seconds)
    return [TimeWindow(start, end)]


def _parse_open_range(match: re.Match[str]) -> list[TimeWindow]:
    """Parse "after 2:15" or "right before minute 3"."""
    bound = _parse_time_point(match["time"])
    if match["side"].lower() in _LOWER_BOUND_PREPOSITIONS:
        end = bound.add_seconds(_IMMEDIATE_RANGE_SECONDS) if match["immediately"] else RANGE_END
        return [TimeWindow(bound, end)]
    start = bound.add_seconds(-_IMMEDIATE_RANGE_SECONDS) if match["immediately"] else RANGE_START
    return [TimeWindow(start, bound)]


def _parse_first_or_last_duration(match: re.Match[str]) -> list[TimeWindow]:
    """Parse "the first ten seconds" or "the last minute". A plural without a quantity means a few."""
    duration = match["duration"].lower()
    seconds: float
    if duration in ("hour", "minute"):
        seconds = get_unit_seconds(duration)
    elif duration in ("hours", "minutes", "seconds"):
        seconds = get_unit_seconds(duration) * FEW_COUNT
    else:
        seconds = parse_seconds(duration)
    if match["side"].lower() in ("first", "opening"):
        return [TimeWindow(RANGE_START, RANGE_START.add_seconds(seconds))]
    return [TimeWindow(RANGE_END.add_seconds(-seconds), RANGE_END)]


def _parse_fractional_part(match: re.Match[str]) -> list[TimeWindow]:
    """Parse "the second half" or "the middle third"."""
    part_name = match["part"].lower()
    part_count = _PART_COUNTS[part_name]
    ordinal = match["ordinal"].lower()
    part_number: float
    if ordinal == "middle":
        part_number = (part_count + 1) / 2
    elif ordinal == "latter" or ORDINALS[ordinal] < 0:
        part_number = part_count
    else:
        part_number = ORDINALS[ordinal]
    # A game has quarters too, so they need "of the video".
    if part_number > part_count or (part_name == "quarter" and not _OF_VIDEO_PATTERN.search(match[0])):
        return []
    start = TimePoint(fraction=(part_number - 1) / part_count)
    end = TimePoint(fraction=part_number / part_count)
    return [TimeWindow(start, end)]


def _parse_nth_minute(match: re.Match[str]) -> list[TimeWindow]:
    """Parse "in the third minute" or "in the 12th minute". In a query about sports, it needs "of the video"."""
    if _SPORTS_TERM.search(match.string) and not _OF_VIDEO_PATTERN.search(match[0]):
        return []
    minute_number = int(match["number"]) if match["number"] else ORDINALS[match["ordinal"].lower()]
    return [TimeWindow(TimePoint(60 * (minute_number - 1)), TimePoint(60 * minute_number))]


def _parse_start_or_end(match: re.Match[str]) -> list[TimeWindow]:
    """Parse "at the start" as the first section, or "at the very end" as the last instant."""
    is_start = _START_WORD.match(match["side"])
    if _INSTANT_CUE.search(match[0]):
        return [_build_instant_window(RANGE_START if is_start else RANGE_END, _BOUNDARY_MARGIN_SECONDS)]
    if is_start:
        return [TimeWindow(RANGE_START, TimePoint(fraction=0, offset_sections=1))]
    return [TimeWindow(TimePoint(fraction=1, offset_sections=-1), RANGE_END)]


def _parse_middle(_match: re.Match[str]) -> list[TimeWindow]:
    """Parse "halfway through" as one section, centred in the range."""
    return [TimeWindow(TimePoint(fraction=0.5, offset_sections=-0.5), TimePoint(fraction=0.5, offset_sections=0.5))]


def _compile_rule(parse_windows: _WindowParser, expression: str) -> tuple[re.Pattern[str], _WindowParser]:
    """Pair `parse_windows` with `expression`, compiled so that a match cannot start inside a word or a number."""
    return compile_pattern(rf"(?<![\w:.-])(?:{expression})"), parse_windows


# In order of precedence.
_RULES = (
    # "between 1:00 and 2:00", "from 10 to 20 seconds"
    _compile_rule(
        _parse_closed_range,
        rf"(?:between|from) (?P<start>{_START_TIME}|{INTEGER}(?:\.\d+)?) (?:and|to|until|till|through) "
        rf"(?P<end>{_END_TIME}|{INTEGER}){_TIME_SUFFIX}",
    ),
    # "at 1:00-2:00"
    _compile_rule(
        _parse_closed_range,
        rf"(?:(?:at|in|during|from|between) )?(?P<start>{TIMECODE}) ?(?:[-\u2013]|to) ?"
        rf"(?P<end>{TIMECODE}){_TIME_SUFFIX}",
    ),
    # "ten seconds before the end"
    _compile_rule(
        _parse_instant_before_end, rf"(?:{_ABOUT} )?(?P<duration>{DURATION}) (?:before|from) the end{_TIME_SUFFIX}"
    ),
    # "two minutes into the video", "30 seconds in"
    _compile_rule(
        _parse_instants,
        rf"(?:at )?(?:{_ABOUT} )?(?P<times>{DURATION}) (?:into {_VIDEO}|(?:in|after the start)(?=\s*(?:$|[,.?!])))",
    ),
    # "in the first ten seconds", "the last minute", but not "at the last minute"
    _compile_rule(
        _parse_first_or_last_duration,
        rf"{_DURING}(?<!at )the (?P<side>first|opening|last|final|closing) "
        rf"(?P<duration>{DURATION}|(?:hour|minute)s?|seconds){_TIME_SUFFIX}",
    ),
    # "in the second half"
    _compile_rule(
        _parse_fractional_part,
        rf"{_DURING}the (?P<ordinal>{'|'.join(ORDINALS)}|middle|latter) (?P<part>half|third|quarter){_TIME_SUFFIX}",
    ),
    # "in the third minute", "during the 12th minute"
    _compile_rule(
        _parse_nth_minute,
        rf"(?:in|during) the (?:(?P<ordinal>{_FORWARD_ORDINAL})|(?P<number>{INTEGER})(?:st|nd|rd|th)) minute"
        rf"{_TIME_SUFFIX}",
    ),
    # "right after 2:15", "from minute 3 onwards"
    _compile_rule(
        _parse_open_range,
        r"(?P<immediately>(?:right|just|shortly|immediately) )?"
        r"(?P<side>after|from|since|past|starting at|before|until|up to)"
        rf" (?P<time>{_TIME})(?: on(?:wards?)?\b(?! the))?{_TIME_SUFFIX}",
    ),
    # "at 2:15 and 3:00", "around 90 seconds"
    _compile_rule(
        _parse_instants,
        rf"(?:at(?: {_ABOUT}| exactly)?|around|near|@) ?"
        rf"(?P<times>{_TIME}(?:(?:,|,? and|,? or) (?:at )?{_TIME})*){_TIME_SUFFIX}",
    ),
    # "at the start", "towards the very end"
    _compile_rule(
        _parse_start_or_end, rf"{_NEAR}the (?:very )?(?P<side>start|beginning|outset|opening|end|ending){_PHRASE_END}"
    ),
    # "the intro of the video"
    _compile_rule(_parse_start_or_end, rf"the (?:very )?(?P<side>start|beginning|opening|intro|end|ending){_OF_VIDEO}"),
    # "describe the ending"
    _compile_rule(_parse_start_or_end, r"(?:^|(?<=describe )|(?<=show me ))the (?P<side>beginning|ending)(?=\W*$)"),
    # "in the opening scene", "the last frame"
    _compile_rule(
        _parse_start_or_end,
        rf"(?:{_NEAR}|on |of )?the (?:very )?(?P<side>first|opening|last|final|closing) (?:scene|frame){_PHRASE_END}",
    ),
    # "how does the video end?"
    _compile_rule(
        _parse_start_or_end, rf"^how (?:does|did) (?:{_VIDEO}|it) (?P<side>start|begin|open|end|finish)(?=\W*$)"
    ),
    # "in the middle of the video", "what happens in the middle?"
    _compile_rule(_parse_middle, rf"(?:{_NEAR})?the middle{_OF_VIDEO}|(?<=happens )in the middle(?=\W*$)"),
    # "about halfway through"
    _compile_rule(_parse_middle, rf"(?:{_ABOUT} )?(?:half|mid)[ -]?way through(?: {_VIDEO}|{_PHRASE_END})"),
)
