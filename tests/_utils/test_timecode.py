import pytest
from hypothesis import given
from hypothesis import strategies as st

from twm_hf._utils.timecode import format_time, parse_time


@given(st.integers(0, 10**7))
def test_parse_time_of_formatted_time_returns_seconds(hundredths):
    assert parse_time(format_time(hundredths / 100, decimals=2)) == pytest.approx(hundredths / 100)


@pytest.mark.parametrize("text", ["", "1:75", "1:2:3:4", "-1", "soon"])
def test_parse_time_with_invalid_text_raises(text):
    with pytest.raises(ValueError, match="not a time"):
        parse_time(text)
