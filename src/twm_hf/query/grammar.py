"""A minimal English grammar: word classes, and heuristics that find the verb after a subject."""

import re
from typing import Literal, NamedTuple

# "singular" is "runs" or "is", and "plural" is "run" or "are". "finite" agrees with any subject, like "ran" and "can".
VerbForm = Literal["singular", "plural", "finite", "participle"]


class Verb(NamedTuple):
    """A verb in a clause. `subject` is all the words before it."""

    subject: list[str]
    word: str
    form: VerbForm


def _to_word_set(text: str) -> frozenset[str]:
    return frozenset(text.split())


NUMBERS = dict(
    zip(
        """one two three four five six seven eight nine ten eleven twelve thirteen fourteen fifteen sixteen seventeen
        eighteen nineteen twenty thirty forty fifty sixty seventy eighty ninety""".split(),  # noqa: SIM905
        [*range(1, 20), *range(20, 100, 10)],
        strict=True,
    )
)
# Counted from 1, with -1 for the last.
ORDINALS = {"first": 1, "second": 2, "third": 3, "fourth": 4, "fifth": 5, "sixth": 6, "last": -1, "final": -1}

_SINGULAR_DETERMINERS = _to_word_set("a an one another each every this")
_DETERMINERS = _SINGULAR_DETERMINERS | _to_word_set(
    "the these those his her its their my our your some several many two three four five six"
)
_SUBJECT_PRONOUNS = _to_word_set("he she they we i you")
_PRONOUNS = _SUBJECT_PRONOUNS | _to_word_set("it someone somebody everyone everybody something there")
# Nouns that are usually the agent of an action.
_ANIMATE_SINGULARS = _to_word_set(
    """man woman person boy girl guy lady child kid baby toddler player chef teacher student singer speaker reporter
    worker customer driver character model mother father mom dad friend wife husband dog cat bird horse camera crowd"""
)
_ANIMATE_PLURALS = _to_word_set("men women people children ladies babies others they we") | {
    f"{noun}s" for noun in _ANIMATE_SINGULARS
}
_PREPOSITIONS = _to_word_set(
    """about above across against along around at behind below beside between by down during for from in inside into
    near of off on onto out outside over through to toward towards under up with without"""
)
# The words that start a subordinate clause.
SUBORDINATORS = _to_word_set(
    "who whom whose which that what where when while as how why if whether because before after until"
)
_AUXILIARIES: dict[str, VerbForm] = {
    **dict.fromkeys(_to_word_set("is was has does isn't doesn't"), "singular"),
    **dict.fromkeys(_to_word_set("are were have do aren't don't"), "plural"),
    **dict.fromkeys(_to_word_set("had did could would"), "finite"),
}
# Verbs for visible actions. Those whose "-s" form is mostly a noun, like "plants", are omitted.
_VERBS = _to_word_set(
    """add appear apply approach argue arrive ask bark begin bring carry catch chase chat clap clean climb close come
    continue cook crash cry cut dance demonstrate describe disappear discuss dive draw drink drive drop eat enter exit
    explain explode fall fight fill fly fold follow get give go grab hit hold hug jump kick kiss laugh leave lift listen
    look make meet mix move narrate open pass perform pick play point pour prepare pull push put reach read remove
    return ride rise run say score scream see shake shoot shout show sing sit sleep slice smile speak spin stand start
    stir stop swim take talk teach tell throw touch try turn use wait walk wash watch wave wear write"""
)
# The verbs that are also common nouns.
_NOUN_HOMOGRAPHS = _to_word_set(
    "cut dance drink drop exit fight fly hit look move pass play point ride score show slice stand wave"
)
_IRREGULAR_PAST_FORMS = _to_word_set(
    "ate began came drank drove fell flew gave got ran rode said sang sat spoke stood swam threw took went"
)
_NON_NOUNS = _DETERMINERS | _PREPOSITIONS | SUBORDINATORS | _to_word_set(", and or but s few")
_FUNCTION_WORDS = (
    _NON_NOUNS
    | _PRONOUNS
    | set(_AUXILIARIES)
    | _to_word_set("be been can will me us him them anything find show part speaker")
)

# The noun of a subject is expected within this many words: "a tall man".
_MAX_SUBJECT_WORDS = 3
_MAX_NOUN_PHRASE_WORDS = 4

# A word, with its apostrophes and hyphens, or a comma: "man's", "close-up", ",".
_WORD_OR_COMMA = re.compile(r"\w[\w'-]*|,")
# A contraction of "is": "she's".
_CONTRACTED_IS = re.compile(r"\b(he|she|it|there)'s\b")
# An adverb: "then", "slowly".
_ADVERB = re.compile(r"then|also|just|still|now|first|later|next|(?!family$)\w{3,}ly")
# The ending of "runs", but not of "glass", "bus", "man's" or "tennis".
_THIRD_PERSON_ENDING = re.compile(r"[^su'i]s$")
# What a final "y" becomes before a suffix: the "ie" of "tries", the "i" of "tried".
_INFLECTED_Y = re.compile(r"ie?$")


def split_words(text: str) -> list[str]:
    """Return the lowercase words and commas of `text`, with "'s" and "'re" expanded and adverbs removed."""
    text = text.lower().replace("\u2019", "'")
    text = _CONTRACTED_IS.sub(r"\1 is", text).replace("'re ", " are ")
    return [word for word in _WORD_OR_COMMA.findall(text) if not _ADVERB.fullmatch(word)]


def list_content_words(text: str) -> list[str]:
    """Return the lowercase words of `text` that are neither function words nor adverbs."""
    return [word for word in split_words(text) if word not in _FUNCTION_WORDS]


def is_function_word(word: str) -> bool:
    """Return whether the lowercase `word` has only a grammatical role, like "the" or "does"."""
    return word in _FUNCTION_WORDS


def is_animate(word: str) -> bool:
    """Return whether `word` is a noun or pronoun for an agent, such as "man", "dogs" or "she"."""
    return word in _ANIMATE_SINGULARS or word in _ANIMATE_PLURALS or word in _SUBJECT_PRONOUNS or word == "someone"


def has_animate_subject(words: list[str]) -> bool:
    """Return whether one of the first `_MAX_SUBJECT_WORDS` of `words` is animate."""
    return any(map(is_animate, words[:_MAX_SUBJECT_WORDS]))


def is_person_description(text: str) -> bool:
    """Return whether `text` starts with an animate subject and continues, like "a man opens the door"."""
    words = split_words(text)
    has_subject = has_animate_subject(words) or "everyone" in words[:_MAX_SUBJECT_WORDS]
    return has_subject and len(words) > _MAX_SUBJECT_WORDS


def is_short_noun_phrase(text: str) -> bool:
    """Return whether `text` has few words and no verb, like "the second goal"."""
    words = split_words(text)
    return len(words) <= _MAX_NOUN_PHRASE_WORDS and not find_main_verb(words)


def can_start_subject(word: str) -> bool:
    """Return whether `word` is a determiner, a pronoun or an animate noun."""
    return word in _DETERMINERS or word in _PRONOUNS or is_animate(word)


def is_singular(subject: list[str]) -> bool:
    """Return whether `subject` is unambiguously singular: "a red car", but not "a group of people"."""
    return "of" not in subject and (subject[0] in _SINGULAR_DETERMINERS or subject[-1] in _ANIMATE_SINGULARS)


def find_main_verb(words: list[str]) -> Verb | None:
    """Find the verb of the first clause. A word that is not listed here counts only if its context implies a verb.

    Args:
        words: The result of `split_words`. The first is taken as part of the subject.

    Returns:
        The first finite verb before another clause starts, or else the first participle, or None.
    """
    first_participle = None
    for index in range(1, len(words)):
        word = words[index]
        if word in SUBORDINATORS or word in _SUBJECT_PRONOUNS:
            break
        subject = words[:index]
        next_word = words[index + 1] if index + 1 < len(words) else ""
        form = _classify_verb(subject, word, next_word)
        if form == "participle":
            first_participle = first_participle or Verb(subject, word, form)
        elif form:
            return Verb(subject, word, form)
    return first_participle


def _classify_verb(subject: list[str], word: str, next_word: str) -> VerbForm | None:
    """Return the form of `word` between `subject` and `next_word`, or None if it is not a verb there."""
    previous_word = subject[-1]
    if word in _AUXILIARIES and previous_word not in (",", "and", "or", "but", "to"):
        return _AUXILIARIES[word]
    # Both can also be nouns: "a can", "Will Smith".
    if word in ("can", "will"):
        is_modal = next_word == "be" or (next_word in _VERBS and next_word not in _NOUN_HOMOGRAPHS)
        return "finite" if is_modal else None
    if word in _NON_NOUNS or not _can_end_subject(previous_word):
        return None
    if word.endswith("ing"):
        return "participle" if _is_agent(subject) or _find_stem(word, "ing") else None
    if word in _IRREGULAR_PAST_FORMS or word.endswith("ed"):
        return "finite" if _is_past_tense_verb(subject, word, next_word) else None
    is_plural_noun = next_word == "of" or next_word in _AUXILIARIES or word in _ANIMATE_PLURALS
    if _THIRD_PERSON_ENDING.search(word) and not is_plural_noun:
        return "singular" if _is_third_person_verb(subject, word, next_word) else None
    has_plural_subject = previous_word in _ANIMATE_PLURALS or (
        previous_word.endswith("s") and next_word in _DETERMINERS
    )
    return "plural" if word in _VERBS and has_plural_subject else None


def _can_end_subject(word: str) -> bool:
    """Return False for a word that a noun would follow: "the", "with", "man's", "wearing"."""
    is_possessive = word.endswith(("'s", "s'"))
    is_participle = word.endswith("ing") and _find_stem(word, "ing")
    return not (word in _NON_NOUNS or is_possessive or is_participle)


def _is_agent(subject: list[str]) -> bool:
    """Return whether `subject` ends in an animate noun or a pronoun, and has no preposition other than "of"."""
    has_preposition = any(word in _PREPOSITIONS and word != "of" for word in subject)
    return (is_animate(subject[-1]) or subject[-1] in _PRONOUNS) and not has_preposition


def _is_past_tense_verb(subject: list[str], word: str, next_word: str) -> bool:
    """Distinguish "a man waved" from the adjectives in "a table covered in paint" and "a man dressed in red"."""
    if word in _IRREGULAR_PAST_FORMS:
        return True
    # The second word is the noun in "the woman in red".
    second_word = subject[1] if len(subject) > 1 else ""
    if not (is_animate(subject[-1]) or is_animate(second_word) or subject[-1] in _PRONOUNS):
        return False
    has_object = next_word in _DETERMINERS
    return has_object or (_find_stem(word, "ed") is not None and next_word != "by")


def _is_third_person_verb(subject: list[str], word: str, next_word: str) -> bool:
    """Distinguish the verb in "a girl dances" from the plural noun in "the dance moves"."""
    has_object = next_word in _DETERMINERS
    has_singular_subject = subject[0] in _SINGULAR_DETERMINERS and _NON_NOUNS.isdisjoint(subject[1:])
    is_agent = _is_agent(subject)
    stem = _find_stem(word, "s")
    if stem and (stem not in _NOUN_HOMOGRAPHS or has_object or has_singular_subject or is_agent):
        return True
    is_singular_agent = is_agent and subject[-1] not in _ANIMATE_PLURALS
    if is_singular_agent and (has_singular_subject or has_object or subject[-1] in _PRONOUNS):
        return True
    return has_singular_subject and (has_object or next_word in _PREPOSITIONS)


def _find_stem(word: str, suffix: str) -> str | None:
    """Return the listed verb that `word` inflects with `suffix`, as "sitting", "tries" and "waved" do, or None."""
    base = word.removesuffix(suffix)
    candidates = base, base + "e", base[:-1], _INFLECTED_Y.sub("y", base)
    return next((stem for stem in candidates if stem in _VERBS), None)
