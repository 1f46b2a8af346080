"""An on-disk cache that makes an evaluation resumable and divides its work among processes."""

from collections.abc import Callable
from contextlib import suppress
from io import BytesIO
from pathlib import Path
from typing import Any, NamedTuple

import torch
from filelock import FileLock, Timeout

from ..storage.atomic_write import write_file_atomically
from ..storage.fingerprint import compute_code_digest, hash_key

_INCOMPLETE_SUFFIX = ".incomplete"


class EvaluationJob(NamedTuple):
    """A computation whose result is cached.

    Attributes:
        key: Everything that the result depends on, except this package's code. It must have a stable `repr`.
        compute: Returns the result, which `torch.load(weights_only=True)` must be able to read back.
        is_complete: If this returns False for the result, it is cached for the current run only.
    """

    key: object
    compute: Callable[[], Any]
    is_complete: Callable[[Any], bool] = lambda _: True


class ResultCache:
    """Stores the result of each job in a file in `directory`, so that it is computed once.

    A process claims a job with a file lock. The lock is released if the process is killed, so no job stays blocked.
    """

    def __init__(self, directory: Path) -> None:
        self._directory = directory

    def discard_incomplete_results(self) -> None:
        """Delete the incomplete results of earlier runs, so that their jobs run again."""
        for path in self._directory.glob(f"*{_INCOMPLETE_SUFFIX}"):
            path.unlink(missing_ok=True)

    def try_run_job(self, job: EvaluationJob) -> None:
        """Run `job`, unless its result is cached or another process is running it."""
        with suppress(Timeout):
            self._ensure_result_file(job, blocking=False)

    def get_result(self, job: EvaluationJob) -> Any:
        """Return the result of `job`. If it is not cached, run the job or wait for the process that is running it."""
        return torch.load(self._ensure_result_file(job, blocking=True), weights_only=True)

    def _ensure_result_file(self, job: EvaluationJob, *, blocking: bool) -> Path:
        """Return the path of the result, computing it if needed. Unless `blocking`, a locked job raises `Timeout`."""
        path = self._directory / f"{hash_key((compute_code_digest(), job.key))}.pt"
        incomplete_path = path.with_suffix(_INCOMPLETE_SUFFIX)
        if path.exists():
            return path
        with FileLock(path.with_suffix(".lock"), blocking=blocking):
            if not path.exists() and not incomplete_path.exists():
                result = job.compute()
                buffer = BytesIO()
                torch.save(result, buffer)
                write_file_atomically(path if job.is_complete(result) else incomplete_path, buffer.getvalue())
        return path if path.exists() else incomplete_path
