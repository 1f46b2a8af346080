"""Read and write the JSON Lines files that the benchmarks exchange."""

import json
from collections.abc import Iterable
from pathlib import Path
from typing import Any

# The questions, slides and texts that are checked in.
DATA_DIRECTORY = Path(__file__).with_name("data")

Row = dict[str, Any]


def read_json_lines(path: Path) -> list[Row]:
    """Return the object on each line of the file at `path`."""
    return [json.loads(line) for line in path.read_bytes().splitlines()]


def write_json_lines(path: Path, rows: Iterable[Row]) -> None:
    """Write each of `rows` as one line of the file at `path`."""
    path.write_text("".join(json.dumps(row) + "\n" for row in rows), encoding="utf-8")
