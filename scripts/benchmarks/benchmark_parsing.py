"""Count the queries in data/readings.jsonl that are parsed correctly, for a one-hour video. They are model-written.

A row marked "trap" only resembles a query with a time, an order or a negation, and must be searched for unchanged. For
any other row, each field of its "reading" must have the listed value, and no other field may restrict the search.
"""

from collections import defaultdict
from typing import Any

from json_lines import DATA_DIRECTORY, Row, read_json_lines

from twm_hf import Query

_VIDEO_SPAN = (0, 3600)


def describe_query(text: str) -> dict[str, Any]:
    """Parse `text`, and return its fields in the format of a row's "reading"."""
    return {"look_for": ""} | Query.parse(text).describe(_VIDEO_SPAN)


def is_parsed_correctly(row: Row) -> bool:
    """Return whether the query of `row` is parsed as the row expects."""
    expected_fields = {"look_for": row["query"]} if row["trap"] else row["reading"]
    # These fields are compared only if the row lists them.
    optional_names = {"look_for", "parts"}
    if "times" in expected_fields:
        optional_names.add("ranges")
    ignored_names = optional_names - expected_fields.keys()
    actual_fields = {name: value for name, value in describe_query(row["query"]).items() if name not in ignored_names}
    return actual_fields == expected_fields


def main() -> None:
    """Print each wrongly parsed query, and then the accuracy by group."""
    outcomes_by_group = defaultdict(list)
    for row in read_json_lines(DATA_DIRECTORY / "readings.jsonl"):
        is_correct = is_parsed_correctly(row)
        outcomes_by_group["all"].append(is_correct)
        outcomes_by_group[f"written {row['written']}"].append(is_correct)
        if row["trap"]:
            outcomes_by_group["traps"].append(is_correct)
        if not is_correct:
            print(f"{row['query']!r} is parsed as {describe_query(row['query'])}")
    for group, outcomes in outcomes_by_group.items():
        correct_count = outcomes.count(True)
        print(f"{group}: {correct_count} of {len(outcomes)}, {correct_count / len(outcomes):.1%}")


if __name__ == "__main__":
    main()
