"""Shortening an answer that reached its token limit."""

import pytest

from twm_hf.hosts.answers import truncate_to_sentence


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("The cat sits on a blue sofa. It is", "The cat sits on a blue sofa."),
        ("Sure. The cat sits on a blue", "Sure. The cat sits on a blue…"),
        ("The man at the desk is Dr. Lee", "The man at the desk is Dr. Lee…"),
    ],
)
def test_truncate_to_sentence_with_incomplete_sentence_removes_or_marks_it(text, expected):
    assert truncate_to_sentence(text) == expected
