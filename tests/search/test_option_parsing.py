import pytest

from twm_hf.search.option_parsing import parse_audio_track, parse_evidence


@pytest.mark.parametrize(("text", "expected"), [("picture, text,", ["picture", "text"]), ("", None), (" , ", None)])
def test_parse_evidence_with_text_returns_names_or_none(text, expected):
    assert parse_evidence(text) == expected


@pytest.mark.parametrize(("text", "expected"), [("0", 0), ("12", 12), (" eng ", "eng"), (" ", None)])
def test_parse_audio_track_with_text_returns_index_language_or_none(text, expected):
    assert parse_audio_track(text) == expected
