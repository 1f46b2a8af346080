import pytest

from twm_hf.query.captions import to_caption


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("What colour is the car?", "the car"),
        ("Show me the part where a dog swims", "a dog swims"),
        ("Is there a fox?", "a fox"),
        ("What is it?", "What is it?"),
        ("a dog that swims", "a dog that swims"),
    ],
)
def test_to_caption_with_question_or_statement_returns_scene_description(text, expected):
    assert to_caption(text) == expected
