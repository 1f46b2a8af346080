"""Runs the jobs of browser sessions on worker threads."""

import asyncio
from collections.abc import Callable
from concurrent.futures import CancelledError

from cachetools import TTLCache
from starlette.concurrency import run_in_threadpool

from .errors import describe_error
from .job import QuestionJob

_MAX_SESSIONS = 256
# Above 1, so that one user's long video does not block all others.
_MAX_CONCURRENT_JOBS = 2


class SessionManager:
    """Runs and stores the latest job of each browser session. Use it only on the server's event loop.

    Args:
        process_job: Processes one job, on a worker thread.
        expiry_seconds: How long a job is stored after it is queued. Beyond 256 sessions, the least recently used
            job is dropped earlier.
    """

    def __init__(self, process_job: Callable[[QuestionJob], None], expiry_seconds: float) -> None:
        self._process_job = process_job
        self._semaphore = asyncio.Semaphore(_MAX_CONCURRENT_JOBS)
        self._jobs_by_session: TTLCache[str | None, QuestionJob] = TTLCache(_MAX_SESSIONS, expiry_seconds)
        # The event loop keeps only weak references to its tasks.
        self._tasks: set[asyncio.Task[None]] = set()

    def get_job(self, session_id: str | None) -> QuestionJob | None:
        """Return the latest job of a session, or None. `session_id` is Gradio's session hash, which may be None."""
        return self._jobs_by_session.get(session_id)

    def find_job_by_token(self, download_token: str) -> QuestionJob | None:
        """Return the job that has `download_token`, or None if there is none or it was replaced or has expired."""
        return next((job for job in self._jobs_by_session.values() if job.download_token == download_token), None)

    def start_job(self, session_id: str | None, job: QuestionJob) -> asyncio.Task[None]:
        """Discard the session's previous job, queue `job`, and return the task that runs it."""
        self.discard_job(session_id)
        self._jobs_by_session[session_id] = job
        task = asyncio.create_task(self._schedule_job(job))
        self._tasks.add(task)
        task.add_done_callback(self._tasks.discard)
        return task

    def discard_job(self, session_id: str | None) -> None:
        """Stop and remove the session's job, if it has one, and clear its results."""
        job = self._jobs_by_session.pop(session_id, None)
        if job:
            job.finish()  # This also cancels its work.
            job.results_html = ""

    async def _schedule_job(self, job: QuestionJob) -> None:
        async with self._semaphore:
            await run_in_threadpool(self._run_job, job)

    def _run_job(self, job: QuestionJob) -> None:
        """Process `job` unless it was stopped while queued. An error becomes its final status."""
        try:
            job.cancellation.raise_if_cancelled()
            self._process_job(job)
            job.finish()
        except CancelledError:
            pass
        except Exception as error:
            job.finish(describe_error(error, job.video))
