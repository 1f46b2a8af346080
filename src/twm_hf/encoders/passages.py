"""Passages: runs of consecutive texts, joined by spaces, that give each text its context for embedding."""

from itertools import accumulate, pairwise

import numpy as np

_CONTEXT_CHARACTERS = 140


def build_passages(texts: list[str]) -> list[str]:
    """Return a passage for each of `texts`, without using times: the texts that start within 140 characters of it."""
    offsets = np.array(_compute_offsets(texts)[:-1])
    start_rows = offsets.searchsorted(offsets - _CONTEXT_CHARACTERS)
    end_rows = offsets.searchsorted(offsets + _CONTEXT_CHARACTERS)
    return [" ".join(texts[start:end]) for start, end in zip(start_rows, end_rows, strict=True)]


def merge_overlapping_passages(texts: list[str], passages: list[str]) -> list[str]:
    """Cover `texts` with as few of `passages` as possible, so that fewer must be embedded.

    Args:
        texts: Consecutive texts.
        passages: One passage for each text. A passage that is not a run of `texts` covers only its own text.

    Returns:
        For each text, the chosen passage that covers it.
    """
    candidates = _find_furthest_passages(texts, passages)
    chosen_passages: list[str] = []
    while len(chosen_passages) < len(texts):
        row = len(chosen_passages)
        end_row, passage = candidates[row]
        chosen_passages += [passage] * (end_row - row)
    return chosen_passages


def _find_furthest_passages(texts: list[str], passages: list[str]) -> list[tuple[int, str]]:
    """For each text, return (exclusive end row, passage) of the passage that contains it and extends furthest."""
    joined_text = " ".join(texts)
    offsets = _compute_offsets(texts)
    row_by_offset = {offset: row for row, offset in enumerate(offsets)}
    candidates = [(row + 1, passage) for row, passage in enumerate(passages)]
    for (text_offset, next_offset), passage in zip(pairwise(offsets), passages, strict=True):
        # Search only where the passage would contain its own text.
        min_offset = max(0, next_offset - 1 - len(passage))
        passage_offset = joined_text.find(passage, min_offset, text_offset + len(passage))
        start_row = row_by_offset.get(passage_offset)
        end_row = row_by_offset.get(passage_offset + len(passage) + 1)
        if start_row is None or end_row is None:
            continue
        for row in range(start_row, end_row):
            current_end_row, _ = candidates[row]
            if end_row > current_end_row:
                candidates[row] = end_row, passage
    return candidates


def _compute_offsets(texts: list[str]) -> list[int]:
    """Return the offset of each text in `" ".join(texts)`, followed by the offset that a further text would have."""
    return list(accumulate((len(text) + 1 for text in texts), initial=0))
