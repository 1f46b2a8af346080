"""Everything that reads a superseded stored format. `tests/stored` has a sample of each released one."""

import hashlib
import json
import re
import sqlite3
from collections.abc import Collection
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

import xxhash

LEGACY_RUN_FILE_NAME = "_recipe.json"

# Checkpoint format 2 can refer to frozen encoders instead of storing them. Format 3 adds the scoring head, the search
# settings and the commits of the auxiliary models. An older checkpoint gets their initial values.
_FIRST_FORMAT_WITH_SCORING_HEAD = 3
_SCORING_HEAD_PREFIX = "scoring_head."

# Index format 2 adds the tracks of other kinds than the visual one, and each video's content identity. Format 3 has
# the same schema, and stores texts with variable width, which `Track.from_arrays` tells from their dtype.
_INDEX_2_STATEMENTS = (
    "CREATE TABLE tracks (id INTEGER REFERENCES videos ON DELETE CASCADE, kind TEXT, identity TEXT, arrays BLOB,"
    " PRIMARY KEY (kind, id))",
    "CREATE INDEX tracks_by_video ON tracks (id)",
    "ALTER TABLE videos ADD COLUMN content TEXT",
)
_EXPORT_1_RETRIEVAL_HOSTS = ("vindlu", "testa", "movieseq")
_EXPORT_1_HOSTS = ("clips", "lavish", "dg-sct", "last-att", "git", "akgnn", "cen", *_EXPORT_1_RETRIEVAL_HOSTS)
_FIRST_RELEASE_RUN_FILES = re.compile(r"checkpoint-\d+/.*|_unreadable\.json")


def list_missing_weight_patterns(format_version: int) -> list[str]:
    """Return regular expressions for the names of the weights that a checkpoint of `format_version` lacks."""
    return [f"^{re.escape(_SCORING_HEAD_PREFIX)}"] if format_version < _FIRST_FORMAT_WITH_SCORING_HEAD else []


def predates_scoring_head(weight_names: Collection[str]) -> bool:
    """Return whether `weight_names` are those of a TWM checkpoint of a format that has no scoring head."""
    return "pairs_trained" in weight_names and not any(name.startswith(_SCORING_HEAD_PREFIX) for name in weight_names)


def upgrade_index(database: sqlite3.Connection, version: int) -> None:
    """Bring the schema of an index of format `version` up to date, in the transaction of `database`."""
    if version < 2:
        for statement in _INDEX_2_STATEMENTS:
            database.execute(statement)


def upgrade_selection_document(document: dict[str, Any]) -> dict[str, Any]:
    """Return the content of a `selection.json` of any released format, with defaults for the keys that it lacks."""
    defaults: dict[str, Any] = {
        "found": None,
        "confidence": None,
        "frame_indices": [],
        "moment_evidence": [[] for _ in document["moments"]],
        "lines": [],
        "written": [],
        "reading": {},
        "skipped_evidence": [],
        "warnings": [],
    }
    return defaults | document


def list_legacy_selection_files(directory: Path) -> list[str]:
    """Return the names of the files of a format 1 selection in `directory`, which has no `FileRecord`."""
    document = json.loads((directory / "selection.json").read_bytes())
    if document["format_version"] != 1 or not document["strategy"]:
        return []
    return ["selection.json", "selection.png", *document["frames"], *document["audio"]]


def list_legacy_export_files(directory: Path) -> list[str]:
    """Return the names of the files of a format 1 export in `directory`, which has no `FileRecord`."""
    host = json.loads((directory / "twm_export.json").read_bytes())["host"]
    if host not in _EXPORT_1_HOSTS:
        return []
    names = ["twm_export.json", "export.json"]
    if host in _EXPORT_1_RETRIEVAL_HOSTS:
        names.append("annotations.json")
    for path in directory.glob("records/*.json"):
        with suppress(ValueError, LookupError, TypeError):  # A user's file is not an item's record.
            record = json.loads(path.read_bytes())
            if record["id"] == path.stem and record["identity"]:
                names += [f"records/{path.name}", *record["files"]]
    return names


def list_legacy_evaluation_files(directory: Path) -> list[str]:
    """Return the names of the files of evaluation results in `directory` that were written without a `FileRecord`."""
    arms = json.loads((directory / "results.json").read_bytes())["experiment"]["arms"]
    # An arm with external predictions wrote no file.
    arm_names = [name for name, arm in arms.items() if arm and not arm["predictions"]]
    prediction_files = [f"predictions/{name}.jsonl" for name in arm_names]
    return ["items.jsonl", "results.json", "results.md", *prediction_files]


class LegacyRun(NamedTuple):
    """A training run that was recorded in `_recipe.json`.

    Attributes:
        settings: The stage and the model settings.
        file_names: The files that are as the run wrote them.
        unfinished_subdirectory: Where the run was writing when it was killed, or "".
    """

    settings: dict[str, Any]
    file_names: list[str]
    unfinished_subdirectory: str


def read_legacy_run(directory: Path, settings: dict[str, Any], file_names: Collection[str]) -> LegacyRun | None:
    """Read the record of a training run that was started before runs had a `FileRecord`.

    Args:
        directory: The run's output directory.
        settings: The stage and the model settings of the run that is about to start.
        file_names: The existing files that training could replace.

    Returns:
        The earlier run, or None if `directory` has no such record.
    """
    try:
        record = json.loads((directory / LEGACY_RUN_FILE_NAME).read_bytes())
        if record == settings:  # The first release recorded the settings alone.
            return LegacyRun(settings, [name for name in file_names if _FIRST_RELEASE_RUN_FILES.fullmatch(name)], "")
        digests = record["written"]
        unchanged_names = [name for name in file_names if _matches_legacy_digest(directory / name, digests.get(name))]
        return LegacyRun(record["recipe"], unchanged_names, record["writing"] or "")
    except FileNotFoundError, ValueError, KeyError, TypeError, AttributeError:
        return None


def _matches_legacy_digest(path: Path, digest: str | None) -> bool:
    """Compare a file with its 64-bit `digest`. None stands for an unlisted file, and "" for one that was not hashed."""
    if not digest:
        return digest is not None
    if not path.is_file():
        return False
    with path.open("rb") as file:
        return hashlib.file_digest(file, xxhash.xxh3_64).hexdigest() == digest
