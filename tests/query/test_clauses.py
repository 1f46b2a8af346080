import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from twm_hf.query.clauses import split_clauses


@pytest.mark.parametrize(
    ("first", "separator", "second"),
    [
        ("a dog runs outside", " and ", "a man cooks rice"),
        ("a dog runs", ", then ", "a man cooks"),
        ("a man cooking", " and ", "a dog running"),
        ("A red car", ". ", "Then a black and white cat"),
        ("a red car", " and then ", "a blue bus"),
        ("a kitchen", ", then ", "a garden"),
        ("a woman plays in a field", ", then ", "screen cast of a game"),
        ("The door opens", " and ", "two children are laughing"),
        ("A man and a woman are talking", ", and ", "a black and white cat sleeps"),
        ("The woman in red closed the box", " and ", "the man looked around"),
        ("Dr. Lee walks down Main St. in the rain", "; ", "she waves"),
        ('A sign says "Stop. Look and listen" in red', ". ", "A train passes."),
        ("a man is singing", "\n", "a crowd cheers at him"),
    ],
)
def test_split_clauses_with_independent_clauses_returns_both(first, separator, second):
    assert split_clauses(first + separator + second) == [first, second]


@pytest.mark.parametrize(
    "text",
    [
        "A man in a black and white striped shirt",
        "a man is wearing a black and white striped shirt",
        "a man is singing and playing the guitar",
        "a man opens the door and walks to the car",
        "a man opens the door, then sits down on a chair",
        "a tall man and a young woman are dancing",
        "the video shows a man and a woman dancing",
        "a man wearing a hat and a long coat walks in",
        "a man wearing a hat and a woman wearing a dress walk in",
        "a man who wears a hat and a long coat is walking",
        "a dog barks while a man and a woman walked by",
        "a woman holds a cup and a plate covered in crumbs",
        "a woman holds a cup and a plate and is smiling",
        "a man shows a bike and a red sports car",
        "a girl shows her room and the dance moves of her team",
        "a chef cuts an onion and the tomatoes he has bought",
        "a woman is talking about jars and what she uses them for",
        "reporters are talking to a nurse and a child during a party",
        "he adds the flour, then the brown sugar",
        "Where are the old man and the little girl standing?",
        "a black car followed by a police van",
        "every now and then a dog barks",
        "if the light is red then the cars are waiting",
        "a speech by Dr. Martin Luther King is shown",
        "the dome of St. Paul is seen at night",
        "a talk by Amb. Jones is starting",
        "a book by J. K. Rowling is on a shelf",
        "a flag of the U.S. The wind moves it",
        "a poster for Panic! At the Disco",
        "the man says 'I came and I saw it' to the crowd",
        "a slide titled \u201cThe cat sits. The dog runs\u201d",
        "a man is holding\na big red cup",
        "What colour is the car? Answer with one word.",
        "Ein Hund rennt schnell. Ein Mann kocht Reis.",
        "a dog runs. " * 5,
    ],
)
def test_split_clauses_with_single_moment_returns_empty_list(text):
    assert split_clauses(text) == []


TOKENS = ["a", "man", "dog", "runs", "is", "and", "then", "while", "slowly", *".,;\"'(\n", ""]


@settings(derandomize=True)
@given(st.lists(st.sampled_from(TOKENS)).map(" ".join))
def test_split_clauses_with_any_text_returns_non_blank_substrings(text):
    for clause in split_clauses(text):
        assert clause.strip()
        assert clause in text
