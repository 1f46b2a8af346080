import pytest

from twm_hf.query.overview_requests import is_overview_request


@pytest.mark.parametrize(
    "text",
    [
        "",
        " ",
        "Summary",
        "TL;DR",
        "Summarise this video.",
        "summarize",
        "Sum it up, please",
        "Summarise the plot",
        "What's happening in this clip?",
        "What happens?",
        "What is this video about?",
        "What\u2019s going on here?",
        "Describe the video in detail",
        "Could you please briefly describe what happens in the video?",
        "Give me a short summary of the whole video",
        "Write a caption for this video.",
        "an overview of this lecture",
        "What does the video show?",
        "What is the plot of this movie?",
        "What are the main points?",
        "Tell me what this video is about in one sentence",
        "Show me the highlights",
        "What do you see in the video?",
    ],
)
def test_is_overview_request_with_summary_request_returns_true(text):
    assert is_overview_request(text)


@pytest.mark.parametrize(
    "text",
    [
        "describe the dog",
        "a key",
        "what is on the table?",
        "猫",
        "🐈",
        "a movie",
        "describe 🐈",
        "?",
        "what",
        "What does the plot show?",
        "What is the sum?",
        "Explain the plot",
        "What is the caption?",
        "the outline",
        "What is the key?",
        "What do you write?",
        "What are the points?",
        "What is the description?",
        "a caption",
        "What movie is on?",
        "What show is this?",
        "What is the key for?",
        "What is up?",
        "the summary slide",
        "What happens to the film?",
        "Summarise what the doctor says",
        "What happens in the video after the goal?",
    ],
)
def test_is_overview_request_with_specific_query_returns_false(text):
    assert not is_overview_request(text)
