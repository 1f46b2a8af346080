"""The `Answer` type, and the prompt and answer handling that local and remote hosts share."""

import re
from collections.abc import Sequence
from dataclasses import replace

from ..selection import Selection

CAPTION_PROMPT = "Describe this video in one sentence."
DEFAULT_MAX_NEW_TOKENS = 64

# Matches up to the end of the last complete sentence. A period after a short word or a number does not count, because
# it may belong to "Dr." or to a numbered list. The escapes are the CJK period, exclamation mark and question mark.
_COMPLETE_SENTENCES = re.compile(r".*(?:[^\W\d]{4}[.!?][\"')]?(?=\s|$)|[\u3002\uff01\uff1f])", re.DOTALL)


class Answer(str):
    """A host's answer: a `str` with attributes that report incomplete generation or an incomplete search.

    Attributes:
        truncated: Whether generation stopped before the end of the answer, usually at `max_new_tokens`.
        skipped_evidence: The selection's `skipped_evidence`.
        warnings: The selection's `warnings`.
    """

    truncated: bool = False
    skipped_evidence: Sequence[str] = ()
    warnings: Sequence[str] = ()


def build_answer(text: str, *, truncated: bool) -> Answer:
    """Return `text` as an `Answer`. If it is `truncated`, its incomplete last sentence is removed or marked."""
    text = text.strip()
    answer = Answer(truncate_to_sentence(text) if truncated else text)
    answer.truncated = truncated
    return answer


def add_diagnostics(text: str, selection: Selection) -> Answer:
    """Return `text` as an `Answer` with the `skipped_evidence` and `warnings` of `selection`."""
    answer = Answer(text)
    answer.truncated = isinstance(text, Answer) and text.truncated
    answer.skipped_evidence = list(selection.skipped_evidence)
    answer.warnings = list(selection.warnings)
    return answer


def truncate_to_sentence(text: str) -> str:
    """Return `text` up to its last complete sentence. If that removes half of it or more, append "…" instead."""
    match = _COMPLETE_SENTENCES.match(text)
    if match and 2 * len(match[0]) > len(text):
        return match[0]
    return f"{text}…"


def resolve_prompts(
    batch: Sequence[Selection], questions: Sequence[str] | None, caption_prompt: str = CAPTION_PROMPT
) -> tuple[list[Selection], list[str]]:
    """Pair each selection with its prompt.

    Args:
        batch: The selections.
        questions: One for each selection, or None for captions.
        caption_prompt: The prompt for a caption.

    Returns:
        The selections and their prompts. A caption asks for nothing that could be absent, so its selection is a copy
        with `found=None`.

    Raises:
        ValueError: The numbers of selections and questions differ.
    """
    if not questions:
        return [replace(selection, found=None) for selection in batch], [caption_prompt] * len(batch)
    prompts = [questions] * len(batch) if isinstance(questions, str) else list(questions)
    if len(prompts) != len(batch):
        raise ValueError(f"There are {len(batch)} selections but {len(prompts)} questions.")
    return list(batch), prompts
