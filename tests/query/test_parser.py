import json

import pytest
from benchmark_parsing import is_parsed_correctly
from hypothesis import given, settings
from hypothesis import strategies as st
from json_lines import DATA_DIRECTORY, read_json_lines

from twm_hf import Query

WORDS = """what happens at after before between from to and the first last second half minute 5 2:15 99:59:59 1.5
    seconds end start of video not without then followed by every time
    a dog A. B. (a) (b) Answer: Question: ? , " or few"""
TOKENS = [*WORDS.split(), "\n", "İ", "٣"]


@pytest.mark.parametrize(("group", "max_error_rate"), [("before", 0), ("after", 0.03)])
def test_parse_with_benchmark_queries_matches_labels(group, max_error_rate):
    """`group` says whether the queries were written before or after the rules."""
    rows = [row for row in read_json_lines(DATA_DIRECTORY / "readings.jsonl") if row["written"] == group]
    misparsed_queries = [row["query"] for row in rows if not is_parsed_correctly(row)]
    assert len(rows) >= 100
    assert len(misparsed_queries) <= max_error_rate * len(rows), misparsed_queries


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("a cat in the second half", [(150, 200)]),
        ("a cat in the first ten seconds", [(100, 110)]),
        ("a cat from 1:00 to 2:00", [(100, 120)]),
        ("a cat from 2:00 to 1:50", [(110, 120)]),
        ("a cat at 2:00 and 2:01 and 3:00", [(118, 123), (178, 182)]),
    ],
)
def test_get_ranges_with_offset_span_resolves_relative_and_absolute_times(text, expected):
    query = Query.parse(text)
    assert query.get_ranges((100, 200)) == expected
    narrowed_span = expected[0][0], expected[-1][1]
    assert query.clip_to_span((100, 200)).get_ranges(narrowed_span) == expected


def test_captions_with_reversed_options_are_reversed():
    assert Query.parse("What is the pet?\nA. cat\nB. dog").captions == ["the pet cat", "the pet dog"]
    assert Query.parse("What is the pet?\nA. dog\nB. cat").captions == ["the pet dog", "the pet cat"]


@settings(derandomize=True, max_examples=400)
@given(st.lists(st.sampled_from(TOKENS), max_size=12).map(" ".join) | st.text())
def test_parse_with_any_text_returns_ranges_inside_video(text):
    query = Query.parse(text)
    assert all(0 <= start < end <= 600 for start, end in query.get_ranges((0, 600)))
    assert all(target.text.strip() for target in (*query.targets, *query.parts, *query.without))
    json.dumps(query.describe((0, 600)), allow_nan=False)
