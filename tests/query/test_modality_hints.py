import pytest

from twm_hf import Query
from twm_hf.query.modality_hints import is_about_sound


@pytest.mark.parametrize(
    ("text", "requested_kinds", "exclusive_kind"),
    [
        ("where is 4,217 shown", "text", "text"),
        ("the number 7", "text", "text"),
        ("player number 23 scores", "text", None),
        ("a sign that says STOP", "text", None),
        ("the slide about enzymes", "text", None),
        ("What is written on the truck?", "text", None),
        ('"hello world"', "text speech", None),
        ("When does she talk about sound waves?", "speech", "speech"),
        ('when does he say "thank you"', "speech", "speech"),
        ("she mentions the exam", "speech", None),
        ("What does the man say when he opens the door?", "speech", None),
        ("a dog barking", "sound", None),
        ("What is that noise?", "sound", None),
        ("a man talks about a car", "", None),
        ("someone is talking about a car", "", None),
        ("young men discuss a video game", "", None),
        ("2 men walk for 30 seconds", "", None),
        ("what happens at 1:20", "", None),
        ("a 3D film in 4K", "", None),
        ("the man's dog and the woman's cat", "", None),
        ("the ball is knocking down two pins", "", None),
        ("a child goes down the slide", "", None),
    ],
)
def test_hints_with_query_text_report_requested_and_exclusive_kinds(text, requested_kinds, exclusive_kind):
    hints = Query(text).hints
    assert hints.requested_kinds == set(requested_kinds.split())
    assert hints.exclusive_kind == exclusive_kind


@pytest.mark.parametrize(
    ("text", "topic"),
    [
        ("When does she talk about the test date?", "the test date"),
        ("when is the exam mentioned?", "when is the exam"),
        ("the slide about enzymes", "enzymes"),
        ("What does the woman say?", ""),
        ("a cat", "a cat"),
    ],
)
def test_hints_with_query_text_report_topic_without_introduction(text, topic):
    assert Query(text).hints.topic == topic


@pytest.mark.parametrize("text", ["a dog barking", "applause", "when do we hear a cat", "music", "the crowd cheers"])
def test_is_about_sound_with_sound_or_hearing_returns_true(text):
    assert is_about_sound(text)


@pytest.mark.parametrize("text", ["Is there a cat?", "a helicopter", "a single red balloon", "a stream", "the moon"])
def test_is_about_sound_with_visible_subject_returns_false(text):
    assert not is_about_sound(text)
