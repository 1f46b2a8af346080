"""Extraction of the question and the answer options from a prompt that was written for a language model."""

import re
from string import ascii_lowercase

from .text_spans import TextSpan, compile_pattern, has_alphanumeric, mask_quotations, remove_spans

_MIN_OPTIONS = 2
_OPTION_NAME_SEQUENCES = (ascii_lowercase, "123456789")

# The marker of an option, with its letter or digit in group 1 or 2: "(a) ", "B. ", "3) ".
_OPTION_MARKER = compile_pattern(r"(?<!\S)(?:\(([a-z1-9])\)|([a-z1-9])[.):])\s+")
# The end of the text that precedes the first option: "? ", ": ", or a line break.
_SENTENCE_END = compile_pattern(r"(?:[?:.]|\n)\s*$")
# A section label at the start of a sentence: "Question:", "Options:", "The best answer is: (".
_LABEL = compile_pattern(
    r"(?:^|(?<=[\n.?!]))\s*(?:q|question(?: \d+)?|query|options|choices|(?:possible|candidate) answers|answer choices"
    r"|(?:the )?(?:(?:best|correct|final|your) )?(?:answer|option)(?: is)?)\s*:(?:\s*\($)?"
)
# A sentence or a line, with its final punctuation: "What is the pet?".
_SENTENCE = compile_pattern(r"[^.?!\n]+[.?!]*")
# A sentence that instructs the model: "Answer with one word.", "Watch the video.", "You are a helpful assistant."
_INSTRUCTION = compile_pattern(
    r"\s*(?:(?:please|only|just|now|then|carefully|let's) )*(?:"
    r"(?:answer|respond|reply|select|choose|pick|give|provide|output|return|keep|use|do not|don't|explain|think|be)\b"
    r".*\b(?:options?|letters?|answers?|words?|phrase|choices?|sentences?|questions?|yes or no|number|reasoning|json"
    r"|step by step|explanation|explain|brief(?:ly)?|concise(?:ly)?)\b"
    r"|(?:watch|look at|analy[sz]e) (?:the|this|these) (?:\w+ )?(?:video|clip|frames)\b|you are an? .*assistant"
    r"|(?:these|the following) are .*frames).*"
)
# An introduction without content: "Based on the video, ".
_VIDEO_PREAMBLE = compile_pattern(r"^\s*(?:based on|according to|in) (?:the|this) (?:video|clip|footage),\s*")
# The first letter of a capitalized word, where a sentence may start: the "A" in "a dog Answer briefly".
_WORD_INITIAL_CAPITAL = re.compile(r"(?<=\s)[A-Z]")


def split_prompt(text: str) -> tuple[str, list[str]]:
    """Remove the labels, instructions and multiple-choice options from a prompt.

    Args:
        text: A prompt, such as "Question: What is the pet? A. cat B. dog Answer with one letter."

    Returns:
        The question and the options. If there is nothing to remove, or nothing would remain, `text` and no options.
    """
    options, question = _extract_options(text)
    label_spans = [label.span() for label in _LABEL.finditer(mask_quotations(question))]
    question = _replace_with_newlines(question, label_spans)
    question = _remove_instructions(question)
    if question == text and not _VIDEO_PREAMBLE.match(text):
        return text, []
    # Without spans, `remove_spans` only cleans up the punctuation.
    question = _VIDEO_PREAMBLE.sub("", remove_spans(question, []))
    if not question:
        return text, []
    return question, options


def _extract_options(text: str) -> tuple[list[str], str]:
    """Return the non-empty options in `text`, and `text` without its list of options."""
    masked_text = mask_quotations(text)
    markers = _find_option_markers(masked_text)
    if not markers:
        return [], text
    list_stop = _find_last_option_stop(masked_text, markers[-1].end())
    stops = [marker.start() for marker in markers[1:]] + [list_stop]
    options = [text[marker.end() : stop].strip(" \n\r,;.") for marker, stop in zip(markers, stops, strict=True)]
    return [option for option in options if option], _replace_with_newlines(text, [(markers[0].start(), list_stop)])


def _find_option_markers(text: str) -> list[re.Match[str]]:
    """Return the markers "A.", "B.", ... or "1.", "2.", ... if there are several and they follow a sentence."""
    for option_names in _OPTION_NAME_SEQUENCES:
        markers: list[re.Match[str]] = []
        for marker in _OPTION_MARKER.finditer(text):
            name = (marker[1] or marker[2]).lower()
            is_next_option = option_names.startswith(name, len(markers))
            if is_next_option and (markers or _SENTENCE_END.search(text[: marker.start()])):
                markers.append(marker)
        if len(markers) >= _MIN_OPTIONS:
            return markers
    return []


def _find_last_option_stop(text: str, start: int) -> int:
    """Return the offset at which the option at `start` ends: at a label, an instruction or the end of the line."""
    line_stop = start + len(text[start:].partition("\n")[0])
    for capital in _WORD_INITIAL_CAPITAL.finditer(text, start + 1, line_stop):
        line_remainder = text[capital.start() : line_stop]
        if _LABEL.match(line_remainder) or _INSTRUCTION.fullmatch(line_remainder):
            return capital.start()
    return line_stop


def _remove_instructions(text: str) -> str:
    """Return `text` without the sentences that are instructions, unless it consists only of those."""
    sentences = _SENTENCE.finditer(mask_quotations(text))
    instruction_spans = [sentence.span() for sentence in sentences if _INSTRUCTION.fullmatch(sentence[0])]
    remainder = _replace_with_newlines(text, instruction_spans)
    return remainder if has_alphanumeric(remainder) else text


def _replace_with_newlines(text: str, spans: list[TextSpan]) -> str:
    """Replace each of `spans`, which must be in order, with a line break."""
    for start, stop in reversed(spans):
        text = text[:start] + "\n" + text[stop:]
    return text
