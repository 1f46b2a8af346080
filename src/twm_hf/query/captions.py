"""Conversion of a question to a caption, the kind of text on which image-text encoders are trained."""

from .grammar import list_content_words
from .text_spans import compile_pattern

# An auxiliary verb: "is", "does".
_AUXILIARY = r"(?:is|are|was|were|does|do|did|can|has|have)"
# The "in " of "in which room".
_OPTIONAL_PREPOSITION = r"(?:(?:in|on|at|for|from|with|to) )?"
# Each is removed from the start of the text, in this order.
_QUESTION_PREFIXES = tuple(
    compile_pattern(rf"^\s*{expression}")
    for expression in (
        # "Can you show me the part where "
        r"(?:(?:can|could) you |please )?(?:find|show me|locate|tell me|describe)(?: (?:the \w+ )?(?:where|when))? ",
        # "What happens when "
        r"what (?:happens|happened|is happening) (?:when|while|as|during|to) ",
        # "What colour is "
        rf"(?:what|which) colou?rs? {_AUXILIARY} ",
        # "Where is ", "Why are there "
        rf"{_OPTIONAL_PREPOSITION}(?:what|where|when|why|how|whom?) {_AUXILIARY}(?: there)? ",
        # "What kind of "
        rf"{_OPTIONAL_PREPOSITION}(?:what|which) (?:kind|sort|type)s? of ",
        # "Which ", "How many "
        rf"{_OPTIONAL_PREPOSITION}(?:what|which|who|how many) ",
        # "Is there ", if a question mark follows
        rf"{_AUXILIARY}(?: there)? (?=.*\?)",
    )
)


def to_caption(text: str) -> str:
    """Remove the question words from `text`: "What colour is the car?" becomes "the car".

    A statement is returned unchanged, and so is a question of which no content word would remain.
    """
    caption = text
    for prefix in _QUESTION_PREFIXES:
        caption = prefix.sub("", caption)
    if caption != text and list_content_words(caption):
        return caption.rstrip(" ?")
    return text
