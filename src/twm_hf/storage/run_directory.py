"""The output directory of a training run, whose files `Trainer` writes directly."""

import json
from fnmatch import fnmatch
from pathlib import Path
from typing import Any

from .file_discovery import list_entry_names
from .file_record import RECORD_FILE_NAME, FileRecord, hash_file
from .migrations import LEGACY_RUN_FILE_NAME, read_legacy_run

UNREADABLE_FILE_NAME = "_unreadable.json"

# The names that `Trainer` and `save_pretrained` replace or delete without a check.
_REPLACEABLE_PATTERNS = (
    *("checkpoint-*", "readme.md", "config.json", "*_config.json", "model*.safetensors*", "training_args.bin"),
    *("token*.json", "*_tokens*.json", "vocab.*", "merges.txt", "*.model", "*.jinja", "twm_shim.py"),
    UNREADABLE_FILE_NAME,
)
_SETTINGS_KEY = "/run_settings"
_UNFINISHED_KEY = "/unfinished_subdirectory"
# Recorded in place of a digest.
_NOT_HASHED = "not hashed"
_DELETED = "deleted"


class RunDirectory:
    """Keeps a training run from replacing or deleting a file that it did not write.

    `Trainer` cannot write through `OutputDirectory.stage_files`, so the same `FileRecord` is updated around each of its
    writes: call `begin_write` before, and `finish_write` after.

    Args:
        path: The directory.
        settings: The stage and the model settings. A run can be resumed only with equal ones.

    Raises:
        FileExistsError: The directory has a foreign file with the record's name.
    """

    def __init__(self, path: Path, settings: dict[str, Any]) -> None:
        self.path = path
        self._settings = settings
        self._record = FileRecord(path)
        # What is known of the directory, as entries of the record.
        self._values = self._record.get_latest_values()
        if _SETTINGS_KEY not in self._values:
            self._values |= self._read_legacy_values()

    def find_resume_checkpoint(self, resume: bool) -> str | None:
        """Check that the directory is empty or holds this run, and find the checkpoint to resume from.

        Args:
            resume: Whether the directory may hold an earlier part of this run.

        Returns:
            The path of the last complete checkpoint, or None if there is none.

        Raises:
            FileExistsError: The directory has foreign or edited files, or has a run and `resume` is false.
            ValueError: The directory has a run with other settings.
        """
        names = list_entry_names(self.path)
        if not self._record:  # A full disk may have left an empty record.
            names.discard(RECORD_FILE_NAME)
        if names and _SETTINGS_KEY not in self._values:
            raise FileExistsError(f"{self.path} holds other files. Choose an empty output_dir.")
        if names - {RECORD_FILE_NAME, LEGACY_RUN_FILE_NAME, UNREADABLE_FILE_NAME}:
            if not resume:
                raise FileExistsError(
                    f"{self.path} holds an earlier run. Continue it with --resume, or choose another output_dir."
                )
            if json.loads(self._values[_SETTINGS_KEY]) != self._settings:
                raise ValueError(f"{self.path} holds a run of another stage or model. Choose another output_dir.")
        self._check_files(self._hash_replaceable_files())

        checkpoints_by_step = {}
        # The state is the last file of a checkpoint to be written.
        for state_path in self.path.glob("checkpoint-*/trainer_state.json"):
            try:
                step = json.loads(state_path.read_bytes())["global_step"]
            except json.JSONDecodeError:
                continue
            checkpoints_by_step[step] = str(state_path.parent)
        return checkpoints_by_step[max(checkpoints_by_step)] if checkpoints_by_step else None

    def begin_write(self, subdirectory: str) -> None:
        """Record that the run is about to write to `subdirectory`, so that the files of a killed write are its own.

        Args:
            subdirectory: A checkpoint's name, or "." for the top level.

        Raises:
            FileExistsError: A file that training could replace is not as this run wrote it.
        """
        digests = self._hash_replaceable_files()
        self._check_files(digests)
        self._update_record(digests, subdirectory)

    def finish_write(self) -> None:
        """Record the files that were written or deleted since `begin_write`."""
        self._update_record(self._hash_replaceable_files(), "")

    def _update_record(self, digests: dict[str, str], unfinished_subdirectory: str) -> None:
        recorded_values = self._record.get_latest_values()
        deleted_names = [name for name in recorded_values if _is_replaceable(name) and name not in digests]
        self._values = {
            _SETTINGS_KEY: json.dumps(self._settings),
            **dict.fromkeys(deleted_names, _DELETED),
            **digests,
            # This comes last: until it is written, the previous write still counts as unfinished.
            _UNFINISHED_KEY: unfinished_subdirectory,
        }
        self._record.append(entry for entry in self._values.items() if recorded_values.get(entry[0]) != entry[1])

    def _check_files(self, digests: dict[str, str]) -> None:
        for name, digest in digests.items():
            is_unfinished = Path(name).parent.as_posix() == self._values.get(_UNFINISHED_KEY)
            if self._values.get(name) != digest and not is_unfinished:
                raise FileExistsError(
                    f"{self.path / name} is not as this run wrote it, and training could replace or delete it. "
                    "Move it out of the directory, then --resume."
                )

    def _hash_replaceable_files(self) -> dict[str, str]:
        """Return a digest for each path that training could replace. A checkpoint's large files are only listed."""
        digests = {}
        for name in sorted(filter(_is_replaceable, list_entry_names(self.path))):
            top_level_path = self.path / name
            if top_level_path.is_file():
                digests[name] = hash_file(top_level_path)
                continue
            for path in top_level_path.rglob("[!.]*"):
                digest = hash_file(path) if path.suffix == ".json" else _NOT_HASHED
                digests[path.relative_to(self.path).as_posix()] = digest
        return digests

    def _read_legacy_values(self) -> dict[str, str]:
        if not (self.path / LEGACY_RUN_FILE_NAME).exists():
            return {}
        digests = self._hash_replaceable_files()
        run = read_legacy_run(self.path, self._settings, digests)
        if run is None:
            return {}
        values = {name: digests[name] for name in run.file_names}
        return values | {_SETTINGS_KEY: json.dumps(run.settings), _UNFINISHED_KEY: run.unfinished_subdirectory}


def _is_replaceable(name: str) -> bool:
    """Return whether the relative path `name` is, or is inside, an entry that training could replace."""
    top_level_name = name.partition("/")[0].lower()
    return any(fnmatch(top_level_name, pattern) for pattern in _REPLACEABLE_PATTERNS)
