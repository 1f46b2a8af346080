"""Seeded property tests of the query parser."""

import json
import random
import re
from pathlib import Path

import pytest

from twm_hf.query.parser import Query

SPAN = (0.0, 600.0)
READINGS_PATH = Path(__file__).parents[2] / "scripts/benchmarks/data/readings.jsonl"
# The non-ASCII letters that `re.IGNORECASE` matches with an ASCII letter.
CASE_VARIANTS = [("s", "\u017f"), ("k", "\u212a"), ("i", "\u0130"), ("i", "\u0131")]
# Arabic-Indic, Devanagari, fullwidth and mathematical bold.
ZERO_CODE_POINTS = [0x660, 0x966, 0xFF10, 0x1D7CE]
NOISE = [*"\n\t\0,.:;?!()[]\"'-@²½①ß\u00a0\u0301\u2019\U0001f600", "9" * 400, "0", "1.2.3", "1:", " and ", " then "]
QUERIES = [
    "a dog in the first six seconds",
    "a dog in the third minute",
    "a dog in the last third of the video",
    "the first time a dog barks",
    "a dog from 10 to 20 seconds",
    "a dog from the beginning to 1:25",
    "a dog since minute 3",
    "what happens 25 seconds after the goal",
    "the final goal",
]


def replace_digits(text, zero_code_point):
    return re.sub("[0-9]", lambda digit: chr(zero_code_point + int(digit[0])), text)


def get_constraints(text):
    query = Query.parse(text)
    return query.windows, query.gap, query.occurrence


def apply_random_mutation(text, other_text, generator):
    position = generator.randrange(len(text) + 1)
    mutations = [
        text.replace(*generator.choice(CASE_VARIANTS)),
        replace_digits(text, generator.choice(ZERO_CODE_POINTS)),
        re.sub(r"\d+", generator.choice(NOISE), text, count=1),
        text[:position] + generator.choice(NOISE) + text[position:],
        text[:position] + other_text[generator.randrange(len(other_text)) :],
        f"{text} {other_text}",
        text.upper(),
    ]
    return generator.choice(mutations)


@pytest.mark.parametrize("seed", range(4))
def test_parse_with_mutated_query_returns_valid_query(seed):
    generator = random.Random(seed)
    corpus = QUERIES + [json.loads(line)["query"] for line in READINGS_PATH.read_text("utf-8").splitlines()]
    corpus = list(filter(None, corpus))
    for _ in range(500):
        text = generator.choice(corpus)
        for _ in range(generator.randint(1, 4)):
            text = apply_random_mutation(text, generator.choice(corpus), generator)
        query = Query.parse(text)
        assert json.loads(json.dumps(query.describe(SPAN), allow_nan=False)) == query.describe(SPAN), text
        assert all(SPAN[0] <= start < end <= SPAN[1] for start, end in query.get_ranges(SPAN)), text
        assert query.requested_kinds <= {"text", "speech", "sound"}, text
        assert query.captions, text


@pytest.mark.parametrize(("letter", "variant"), CASE_VARIANTS)
def test_parse_with_case_variant_matches_ascii_constraints(letter, variant):
    actual = [get_constraints(text.replace(letter, variant)) for text in QUERIES]
    assert actual == list(map(get_constraints, QUERIES))


@pytest.mark.parametrize("zero_code_point", ZERO_CODE_POINTS)
def test_parse_with_non_ascii_digits_matches_ascii_constraints(zero_code_point):
    actual = [get_constraints(replace_digits(text, zero_code_point)) for text in QUERIES]
    assert actual == list(map(get_constraints, QUERIES))


@pytest.mark.parametrize("text", ["a dog in the first 0 seconds", "a dog in the last 0.0 minutes"])
def test_parse_with_zero_duration_has_empty_window(text):
    assert Query.parse(text).is_outside(SPAN)


@pytest.mark.parametrize("template", ["what happens {} seconds after the goal", "a dog in the {}th minute"])
def test_parse_with_overflowing_number_finds_no_time(template):
    assert get_constraints(template.format("9" * 400)) == (None, 0, None)


def test_parse_with_case_variant_keeps_subject_spelling():
    assert Query.parse("\u0130stanbul at 2:15").text == "\u0130stanbul"
