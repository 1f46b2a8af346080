"""Detection of whether a query refers to written text, speech or sound, and of the words to match."""

import re
from typing import NamedTuple

from ..types import AUDIO_KIND, OCR_KIND, SPEECH_KIND
from .grammar import is_person_description, list_content_words
from .text_spans import compile_pattern

# A closed quotation, with its content in group 1 for double quotes or group 2 for single ones: "thank you".
_QUOTATION = compile_pattern(r"""["“„«]([^"“”«»]+)["”“»]|(?<!\w)['\u2018]([^'\u2018\u2019]+)['\u2019](?!\w)""")
# A number that is not part of a word: "4,217", "71.3", but not "3D".
_NUMBER = compile_pattern(r"(?<![\w.,:])\d+(?:[.,:]\d+)*(?!\w|[.,:]\d)")
# A number that is a time in the video, or that counts or measures something visible: "at 1:20", "2 men".
_COUNT_OR_TIME = compile_pattern(
    r"\b(?:at|after|before|until|around) \d+:\d\d\b|\b\d+[ -](?:seconds?|minutes?|years?[ -]old|people|men|women)\b"
)
# The start of a question: "when", "does", "the part".
_QUESTION_START = compile_pattern(
    r"\s*(?:when|where|what|who|why|how|which|does|did|do|is|was|are|find|show|at what|the part)\b"
)
# A definite speaker before a verb: "she ", "the teacher is ". "She talks about a car" requests speech, whereas
# "a man talks about a car" describes a scene.
_SPEAKER = compile_pattern(r"(?!\s*(?:an?|two|some|someone is|people)\b)\s*(?:(?:the )?\w+ )?(?:(?:is|are|was|were) )?")
# A word that refers to another event: "when" in "what does he say when he opens the door".
_TEMPORAL_CONJUNCTION = compile_pattern(r"\b(?:when|while|as|after|before|during)\b")

# Something that bears text: "sign", "whiteboard".
_TEXT_SURFACE = (
    r"(?:slides?|signs?|labels?|banners?|posters?|(?:white|black)?boards?|screen|text|captions?|titles?|shirt)"
)
# The introduction of written text: "sign that says", "slide titled".
_SURFACE_TEXT_CUE = compile_pattern(
    rf"\b{_TEXT_SURFACE} (?:that |which )?(?:says?|saying|reads?|titled|mentions?|mentioning)\b"
)
# The introduction of a slide's topic: "slide about".
_SLIDE_TOPIC_CUE = compile_pattern(r"\bslides? (?:about|on|showing|listing|that (?:shows|lists))\b")
# Another reference to written text: "written", "licence plate".
_WRITING_CUE = compile_pattern(r"\b(?:written|spel(?:led|t)|(?:which|what) slide|(?:licen[cs]e|number) plate)\b")
# A word that marks a number or a quotation as visible: "shown", "number".
_DISPLAY_CUE = compile_pattern(
    r"\b(?:shown|written|displayed|printed|appears?|visible|screen|slide|number|words?|text|see)\b"
)
# A verb that introduces what is said: "talks about", "mentioned".
_SPEECH_VERB = compile_pattern(
    r"\b(?:(?:talk(?:s|ed|ing)?|speak(?:s|ing)?|spoke|ask(?:s|ed)?|t(?:ells?|old)(?: us)?|say(?:s|ing)?|said)"
    r"(?: \w+thing)? about|says?|said|mention(?:s|ed)?|discuss(?:es|ed)?|explain(?:s|ed)?|announce[sd]?"
    r"|refer(?:s|red)? to|br(?:ings?|ought) up)\b"
)
# A general word for sound: "noise", "heard".
_HEARING_CUE = compile_pattern(r"\b(?:sounds?|noises?|hears?|heard|audible)\b")
# A specific sound: "barking", "applause".
_SOUND_EVENT = compile_pattern(
    r"\b(?:(?:bark|growl|howl|meow|purr|chirp|quack|crow|roar|scream|cough|snor|sneez|whistl|honk|beep|buzz|crackl"
    r"|rumbl|rustl|creak|hiss|squeak|screech)(?:e?s|ed|e|ing)?|cr(?:ies|ying)|knock(?:s|ing)? (?:on|at)"
    r"|knocking(?! (?:down|over|out|off))|tick(?:s|ing)|ringing|(?:bell|phone|alarm) rings|applause|laughter"
    r"|sirens?|alarm|doorbell|thunder|gunshots?|footsteps|loud(?:ly|est)?)\b"
)
# Something that is mainly heard. It is common in descriptions of scenes too, and so does not request audio evidence.
_AUDIBLE_CUE = compile_pattern(
    r"\b(?:(?:sing|clap|cheer|laugh|giggl|shout|yell|whisper|chant|applaud|moo|bleat|neigh|oink|grunt|cluck|croak"
    r"|tweet|sob|sigh|burp|hiccup|bang|crash|smash|shatter|splash|drip|rattl|clatter|clang|click|slam|explod|thud"
    r"|chim|rev|humm?|drum|strum|flush|sizzl|whirr?|listen)(?:e?s|e|(?:p|b|m|v|d)?(?:ed|ing))?"
    r"|music\w*|songs?|melod(?:y|ies)|tune|jingle|choir|voices?|audio|echo\w*|explosions?|gunfire|horns?|buzzer|bells?|gong|ringtone"
    r"|(?:glass|window) break(?:s|ing)|breaking glass|(?:engine|motor|water) (?:running|starting|starts|idling)"
    r"|(?:piano|guitar|violin|trumpet|flute|radio) play(?:s|ing))\b"
)
# The description of a scene, an image or a layout, as opposed to a subject: "a tractor", "the red arrow".
_APPEARANCE_CUE = compile_pattern(
    r"^\s*(?:(?:is|are) there |find |show (?:me )?|where is )?an? (?!slide about)"
    r"|\b(?:photo|photograph|picture|image|drawing|illustration|diagram|chart|graph|plot|table|figure|icon|logo|arrow"
    r"|formula|equation|screenshot|animation|cursor|handwriting|colou?r|wear|wearing|look|visible|shown|showing"
    r"|red|orange|yellow|green|blue|purple|pink|brown|black|white|gr[ae]y)s?\b"
)


class ModalityHints(NamedTuple):
    """What the wording of a query implies about the evidence to search.

    Attributes:
        topic: The query without an introduction such as "when does she talk about". Empty for "what does she say".
        literals: Its quotations and numbers, which must match verbatim.
        requested_kinds: The non-visual kinds of evidence that it refers to.
        exclusive_kind: The only kind that can answer it, if there is one.
    """

    topic: str
    literals: tuple[str, ...] = ()
    requested_kinds: frozenset[str] = frozenset()
    exclusive_kind: str | None = None


def parse_modality_hints(text: str) -> ModalityHints:
    """Detect the kinds of evidence that a query refers to.

    Args:
        text: The query's subject, such as "when does she mention the 20 percent tax".

    Returns:
        The hints. A text without any cue or literal is its own topic, and requests no kind.
    """
    unquoted_text = _QUOTATION.sub(" ", text)
    quotations = [double_quoted or single_quoted for double_quoted, single_quoted in _QUOTATION.findall(text)]
    has_display_cue = bool(_DISPLAY_CUE.search(unquoted_text))
    numbers = _NUMBER.findall(_COUNT_OR_TIME.sub(" ", unquoted_text))
    # A single digit is a literal only with a cue, as in "the number 7".
    literals = (*quotations, *(number for number in numbers if len(number) > 1 or has_display_cue))

    screen_cue = _SURFACE_TEXT_CUE.search(text) or _SLIDE_TOPIC_CUE.search(text)
    speech_cue = None if screen_cue else _find_speech_cue(text, has_quotation=bool(quotations))
    requested_kinds = set()
    if screen_cue or _WRITING_CUE.search(unquoted_text) or (literals and not speech_cue):
        requested_kinds.add(OCR_KIND)
    if speech_cue or (quotations and not screen_cue and not has_display_cue):
        requested_kinds.add(SPEECH_KIND)
    if _HEARING_CUE.search(unquoted_text) or _SOUND_EVENT.search(unquoted_text):
        requested_kinds.add(AUDIO_KIND)

    topic = text
    exclusive_kind = None
    if screen_cue:
        topic = _extract_topic(text, screen_cue, default=text)
    elif speech_cue:
        topic = _extract_topic(text, speech_cue, default="")
        if _QUESTION_START.match(text) and not _TEMPORAL_CONJUNCTION.search(text[speech_cue.end() :]):
            exclusive_kind = SPEECH_KIND
    elif literals and SPEECH_KIND not in requested_kinds and not _has_scene_description(unquoted_text):
        exclusive_kind = OCR_KIND
    if exclusive_kind:
        requested_kinds = {exclusive_kind}
    return ModalityHints(topic, literals, frozenset(requested_kinds), exclusive_kind)


def is_about_sound(text: str) -> bool:
    """Return whether the English `text` names a sound or refers to hearing, as "music" does and "a cat" does not."""
    return any(pattern.search(text) for pattern in (_HEARING_CUE, _SOUND_EVENT, _AUDIBLE_CUE))


def is_about_appearance(text: str) -> bool:
    """Return whether the English `text` describes what can be seen, like "a bar chart" and unlike "tax reform"."""
    return bool(_APPEARANCE_CUE.search(text)) or is_person_description(text)


def _find_speech_cue(text: str, *, has_quotation: bool) -> re.Match[str] | None:
    """Return the first speech verb in `text`, unless `text` only describes a scene in which someone talks."""
    verb = _SPEECH_VERB.search(text)
    if verb and (has_quotation or _QUESTION_START.match(text) or _SPEAKER.fullmatch(text[: verb.start()])):
        return verb
    return None


def _extract_topic(text: str, cue: re.Match[str], default: str) -> str:
    """Return the text after `cue`, or before a passive one ("when is the exam mentioned"), or else `default`."""
    candidates = [text[cue.end() :]]
    if cue[0].endswith(("ed", "said")):
        candidates.append(text[: cue.start()])
    topic = next((candidate for candidate in candidates if list_content_words(candidate)), default)
    return topic.strip(" ?.!")


def _has_scene_description(text: str) -> bool:
    """Return whether `text` has a content word besides numbers and display cues, unlike "where is 4,217 shown"."""
    return bool(list_content_words(_DISPLAY_CUE.sub(" ", _NUMBER.sub(" ", text))))
