"""Splitting of a text that describes several moments into one clause for each."""

import re

from .grammar import (
    SUBORDINATORS,
    can_start_subject,
    find_main_verb,
    has_animate_subject,
    is_animate,
    is_singular,
    split_words,
)
from .text_spans import mask_matches, mask_quotations

_MAX_CLAUSES = 4
# A phrase with this many words can be a clause without a known verb.
_MIN_CLAUSE_WORDS = 3
# The length limit of a subject that starts with no determiner or pronoun, like "heavy rain" in "heavy rain falls".
_MAX_BARE_SUBJECT_WORDS = 2

# A colour's name: "grey".
_COLOUR = r"(?:black|white|gr[ae]y|red|orange|yellow|green|blue|purple|pink|brown|gold|silver)"
# A phrase that is never split: "(left and right)", "black and white".
_ATOMIC_PHRASE = re.compile(rf"\(.*?\)|\[.*?\]|\b{_COLOUR} and {_COLOUR}\b", re.DOTALL | re.IGNORECASE)
# A possible boundary between clauses: ". " (group "stop"), ", then " (group "then"), " and ", or a line break.
_SEPARATOR = re.compile(
    r"(?P<stop>[.;!?]+\s+)|(?P<then>(?:,?\s+and\s+|,\s*)(?:then|after that),?\s+|\s+then\s+)|,?\s+and\s+|\s*\n\s*",
    re.IGNORECASE,
)
# By the group of `_SEPARATOR` that matched.
_SEPARATOR_STRENGTHS = {None: 0, "then": 1, "stop": 2}
# A final full stop that does not end a sentence: "Dr.", "J.", "...".
_ABBREVIATION = re.compile(
    r"""(?:\b(?:\w|mrs?|ms|dr|prof|st|mt|jr|sr|vs|etc|no|nr|fig|eq|vol|ch|approx|ca|cf|ft|feat|inc|ltd|co|corp|dept|ave
    |rd|blvd|gen|col|capt|lt|sgt|sen|gov|rev|pres|oz|lbs?|tbsp|tsp|min|sec|hrs?|incl|esp|ph\.d)|\.)\.$""",
    re.IGNORECASE | re.VERBOSE,
)
# A final short word with a capital, which may be a title that `_ABBREVIATION` lacks: "Amb" in "Amb. Jones".
_POSSIBLE_TITLE = re.compile(r"\b[A-Z]\w{0,4}$")
# Text after which "then" does not mean "next": "if it is red then", "every now and then".
_NON_SEQUENTIAL_CONTEXT = re.compile(r"\bif\b|\b(?:now|back|since|until|by|even|just|only)$", re.IGNORECASE)

# After these words, "and" usually joins two nouns: "wearing a hat and a coat", "with a cup and a plate".
_ENUMERATING_VERBS = ("wearing", "holding", "carrying", "showing", "shows")
_ENUMERATING_PREPOSITIONS = ("with", "of", "between")


def split_clauses(text: str) -> list[str]:
    """Split `text` at the separators that have an independent clause on each side.

    Args:
        text: A description, such as "a dog runs, then a man cooks".

    Returns:
        From two to `_MAX_CLAUSES` substrings of `text`. Empty if it has one clause or too many. An ambiguous separator
        does not split.
    """
    text = text.strip()
    masked_text = mask_matches(_ATOMIC_PHRASE, mask_quotations(text))
    separators = list(_SEPARATOR.finditer(masked_text))
    clauses = []
    clause_start = 0
    for index, separator in enumerate(separators):
        # The right side extends to the next separator that is at least as strong.
        strength = _get_strength(separator)
        right_stops = (later.start() for later in separators[index + 1 :] if _get_strength(later) >= strength)
        left_text = masked_text[clause_start : separator.start()]
        right_text = masked_text[separator.end() : next(right_stops, None)]
        if _is_clause_boundary(left_text, separator, right_text):
            clauses.append(text[clause_start : separator.start()])
            clause_start = separator.end()
    clauses.append(text[clause_start:])
    return clauses if 1 < len(clauses) <= _MAX_CLAUSES else []


def _get_strength(separator: re.Match[str]) -> int:
    return _SEPARATOR_STRENGTHS[separator.lastgroup]


def _is_clause_boundary(left_text: str, separator: re.Match[str], right_text: str) -> bool:
    """Return whether the texts on the two sides of `separator` describe different moments."""
    left_words = split_words(left_text)
    right_words = split_words(right_text)
    sides = left_words, right_words
    # "A kitchen, then a garden" needs no verbs.
    is_scene_list = separator["then"] and all(len(words) > 1 and can_start_subject(words[0]) for words in sides)
    if not (is_scene_list or all(map(_can_be_clause, sides))):
        return False
    if separator["stop"]:
        ends_with_abbreviation = _ABBREVIATION.search(left_text + separator["stop"].rstrip())
        return not ends_with_abbreviation and _is_new_sentence(left_text, right_words)
    if separator["then"]:
        return _is_new_scene(left_words, right_words) and not _NON_SEQUENTIAL_CONTEXT.search(left_text)
    return _is_clause_conjunction(left_words, right_words)


def _can_be_clause(words: list[str]) -> bool:
    """Return whether `words` is long enough for a clause, or has a subject and a verb like "she waves"."""
    return len(words) >= _MIN_CLAUSE_WORDS or (find_main_verb(words) is not None and can_start_subject(words[0]))


def _is_new_sentence(left_text: str, right_words: list[str]) -> bool:
    """Return whether `right_words`, which follow `left_text` and a full stop, start a sentence."""
    if can_start_subject(right_words[0]) or right_words[0] in SUBORDINATORS:
        return True
    return not _POSSIBLE_TITLE.search(left_text) and find_main_verb(right_words) is not None


def _is_new_scene(left_words: list[str], right_words: list[str]) -> bool:
    """Return whether "then" starts a scene: "a red car, then a bus", but not "he adds the flour, then the sugar"."""
    if _has_explicit_subject(right_words):
        return True
    if can_start_subject(right_words[0]) and not find_main_verb(left_words):
        return True
    continues_predicate = _is_verb_first(right_words) or right_words[0].endswith("ed")
    return len(right_words) > _MIN_CLAUSE_WORDS and not continues_predicate


def _has_explicit_subject(words: list[str]) -> bool:
    """Return whether `words` starts with a subject and has its verb. "Sits down and a dog barks" has only a verb."""
    verb = find_main_verb(words)
    if verb is None:
        return False
    return can_start_subject(words[0]) or (len(verb.subject) <= _MAX_BARE_SUBJECT_WORDS and not _is_verb_first(words))


def _is_verb_first(words: list[str]) -> bool:
    """Return whether the first of `words` would be a verb after a pronoun."""
    return find_main_verb(["he", *words[:1]]) is not None


def _is_clause_conjunction(left_words: list[str], right_words: list[str]) -> bool:
    """Return whether "and" has a subject and a verb on each side. Otherwise it may join nouns, adjectives or verbs."""
    left_verb = find_main_verb(left_words)
    right_verb = find_main_verb(right_words)
    if not (left_verb and right_verb and can_start_subject(right_words[0])) or "," in right_verb.subject:
        return False
    # In "a dog barks while a man and a woman walked by", the last clause on the left has no verb yet.
    last_clause = _get_last_clause(left_words)
    if not (find_main_verb(last_clause) or _is_verb_first(last_clause)):
        return False
    # In "it shows a man and a woman are dancing", the verb on the right belongs to both nouns.
    if right_verb.form == "plural" and (is_singular(right_verb.subject) or is_animate(left_words[-1])):
        return False
    if "participle" not in (left_verb.form, right_verb.form):
        return True
    # "A man cooking and a dog running" is two scenes. "A man wearing a hat and a boy sitting down walk off" is one.
    left_predicate = left_words[len(left_verb.subject) :]
    return (
        has_animate_subject(right_verb.subject)
        and left_verb.word not in _ENUMERATING_VERBS
        and (left_verb.form != "participle" or right_verb.form in ("participle", "singular"))
        and not any(is_animate(word) or word in _ENUMERATING_PREPOSITIONS for word in left_predicate)
    )


def _get_last_clause(words: list[str]) -> list[str]:
    """Return the `words` after the last subordinator, or all if there is none."""
    start = max((index + 1 for index, word in enumerate(words) if word in SUBORDINATORS), default=0)
    return words[start:]
