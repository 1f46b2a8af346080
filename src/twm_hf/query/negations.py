"""Parsing of what a match must not show, as in "a street without cars"."""

import re

from .text_spans import compile_pattern, get_original_group, mask_quotations, remove_spans

# A negation, with what it negates in the group "phrase": " without cars", " who is not wearing a hat".
_NEGATION = compile_pattern(
    r"(?:,? (?:but |and )?(?:without|with no|except(?: for)?|other than|excluding|apart from)|(?:,| but| and) not?"
    r"|(?: (?:who|that|which))?(?: (?:is|are))?(?: not|n't) (?:wearing|holding|carrying|using)"
    r"| (?:that|which) (?:is|are)(?: not|n't)) (?:any )?(?P<phrase>\w[^,.?!]*?)"
    r"(?= (?:in|on|at|is|are|who|that|while|\w+ing|(?:walk|run|stand|sit|enter|ride)s?)\b|[,.?!]|$)"
)
# A negated phrase that names nothing visible: "(without) looking", "(not) only", "(no) sound".
_NON_VISUAL_PHRASE = compile_pattern(r"(?:\w+ing|only|one|body|longer|yet|(?:a )?doubt|entry|sounds?|audio)\b")
# The start of a question in which a negation is what is asked about: "Why is he not wearing a hat?"
_QUESTION_START = compile_pattern(r"\W*(?:why|how|is|are|does|do|did|can)\b")
# The separator in "cars or buses".
_DISJUNCTION = re.compile(r" n?or (?=\w)")


def extract_negations(text: str) -> tuple[list[str], str]:
    """Find the phrases that a query negates.

    Args:
        text: A query, such as "a street without cars or buses".

    Returns:
        The negated phrases, and `text` without the negations.
    """
    negations = [
        negation
        for negation in _NEGATION.finditer(mask_quotations(text))
        if not _NON_VISUAL_PHRASE.match(negation["phrase"])
    ]
    if not negations or _QUESTION_START.match(text):
        return [], text
    phrases = []
    for negation in negations:
        phrases += _DISJUNCTION.split(get_original_group(text, negation, "phrase"))
    return phrases, remove_spans(text, [negation.span() for negation in negations])
