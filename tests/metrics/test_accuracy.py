import pytest

from twm_hf.metrics.accuracy import group_by_type, is_correct, parse_choice


@pytest.mark.parametrize(
    ("first", "second"),
    [
        *(("2", text) for text in ("2.0", "2,00", "02", "+2", "2.", "Two.", "2.00E+00", '"2"')),
        *(("yes", text) for text in ("TRUE", "True", "Yes!", "**yes**", "\uff59\uff45\uff53")),
        ("no", "FALSE"),
        ("1000", "1,000"),
        ("0.5", ".5"),
        ("-2", "\u22122.0"),
        ("more than ten", "More_than_10"),
    ],
)
def test_is_correct_with_equivalent_answers_returns_true(first, second):
    assert is_correct(first, second)
    assert is_correct(second, first)


@pytest.mark.parametrize(
    ("first", "second"),
    [("2", "-2"), ("5", ".5"), ("2", "20"), ("1", "1,000"), ("1", "yes"), ("no", "TRUE"), ("?", "!")],
)
def test_is_correct_with_different_answers_returns_false(first, second):
    assert not is_correct(first, second)
    assert not is_correct(second, first)


@pytest.mark.parametrize(
    "text",
    [
        *(
            "B",
            "b",
            "(b)",
            "b)",
            "[B]",
            "**B**",
            '"B"',
            "B:",
            "(B) a dog",
            "B - a dog",
            "B a dog",
            "b. A dog.",
            "A dog.",
        ),
        *("Answer: B.", "**Answer:** b", "The best answer is (B).", "Option b", "The answer is a dog."),
        *("<answer>B</answer>", r"$\boxed{B}$", "B. It barks.", "B\nIt barks.", "B. A tail wags.", "B.It barks"),
    ],
)
def test_parse_choice_with_letter_or_text_returns_choice(text):
    assert parse_choice(text, ["a cat", "a dog"]) == "a dog"


@pytest.mark.parametrize(
    "text", ["", "C", "A bird", "A or B", "(A) or (B)", "A, B", "A/B", "A. a dog", "a.m.", "B-roll"]
)
def test_parse_choice_with_no_or_several_choices_returns_none(text):
    assert parse_choice(text, ["a cat", "a dog"]) is None


def test_group_by_type_with_type_named_accuracy_preserves_overall_group():
    assert group_by_type(["Accuracy", None]) == {"Accuracy": [0, 1], "Accuracy (type)": [0]}
