"""Tool calls that keep running after their request has been answered, so that a client's timeout loses no work."""

import threading
import time
from collections.abc import Awaitable, Callable, Hashable
from concurrent.futures import Future, wait
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, field
from functools import partial
from typing import Any

from anyio import to_thread

from .._utils.cancellation import CancellationToken
from .._utils.progress import ProgressCallback
from .request_queue import QueueFullError

POLL_SECONDS = 0.25
# An unchanged status is reported again after this interval.
HEARTBEAT_SECONDS = 5
# A task that no call has polled for this long is cancelled, and its result is discarded.
EXPIRY_SECONDS = 600

_CONCURRENCY = 2
_MAX_TASKS = 34


class PendingError(Exception):
    """The task did not finish within the timeout and is still running. The message is its status."""


@dataclass(eq=False)
class _Task:
    """The state that a worker thread shares with the calls that wait for it."""

    future: Future[Any] = field(default_factory=Future)
    status: str = "Queued"
    polled_at: float = field(default_factory=time.monotonic)
    waiter_count: int = 0
    cancellation: CancellationToken = field(default_factory=CancellationToken)

    @property
    def is_abandoned(self) -> bool:
        return self.cancellation.is_cancelled or time.monotonic() - self.polled_at > EXPIRY_SECONDS

    def set_status(self, status: str) -> None:
        """Record `status`, or raise `CancelledError` in the worker thread if the task is abandoned."""
        if self.is_abandoned:
            self.cancellation.cancel()
        self.cancellation.raise_if_cancelled()
        self.status = status

    def run_work(self, work: Callable[[ProgressCallback], Any], slot: AbstractContextManager[Any]) -> None:
        """Acquire `slot`, call `work`, and store its result or exception in `future`."""
        try:
            with slot:
                self.set_status("Loading models and opening the input")
                result = work(lambda fraction: self.set_status(f"Scanning: {fraction:.0%}"))
        except BaseException as error:
            self.future.set_exception(error)
        else:
            self.future.set_result(result)


class BackgroundTasks:
    """Runs work on daemon threads. Calls with equal keys share one task. Use it from one event loop at a time.

    Args:
        timeout_seconds: How long one call waits for its task.
    """

    def __init__(self, timeout_seconds: float) -> None:
        self._timeout_seconds = timeout_seconds
        self._semaphore = threading.Semaphore(_CONCURRENCY)
        self._tasks: dict[Hashable, _Task] = {}

    async def run_task[T](
        self,
        key: Hashable,
        work: Callable[[ProgressCallback], T],
        report_status: Callable[[str], Awaitable[None]],
        *,
        is_queued: bool = True,
    ) -> T:
        """Start `work`, or join the task with the same `key`, and wait for its result.

        Cancelling the last call that waits for a task stops `work` when it next reports progress.

        Args:
            key: Identifies the tool and its arguments.
            work: Is called with a progress callback.
            report_status: Is awaited when the status changes, and at a fixed interval while it does not.
            is_queued: Whether `work` counts towards the concurrency limit.

        Returns:
            The result of `work`, whose exceptions propagate.

        Raises:
            PendingError: The timeout passed. A later call with the same `key` gets the result.
            QueueFullError: Too many tasks are unfinished.
        """
        self._tasks = {task_key: task for task_key, task in self._tasks.items() if not task.is_abandoned}
        slot = self._semaphore if is_queued else nullcontext()
        task = self._tasks.get(key) or self._start_task(key, work, slot)
        is_pending = False
        task.waiter_count += 1
        try:
            await self._wait_for_task(task, report_status)
            is_pending = not task.future.done()
        finally:
            task.waiter_count -= 1
            # The task is removed once its result is delivered, or its last waiting call is cancelled.
            if not is_pending and (task.future.done() or task.waiter_count == 0):
                task.cancellation.cancel()
                self._tasks = {task_key: other for task_key, other in self._tasks.items() if other is not task}
        if is_pending:
            raise PendingError(task.status)
        return task.future.result()

    def _start_task(
        self, key: Hashable, work: Callable[[ProgressCallback], Any], slot: AbstractContextManager[Any]
    ) -> _Task:
        unfinished_tasks = [task for task in self._tasks.values() if not task.future.done()]
        if len(unfinished_tasks) >= _MAX_TASKS:
            raise QueueFullError(f"The task queue is full ({_MAX_TASKS} unfinished calls). Retry later.")
        task = _Task()
        self._tasks[key] = task
        threading.Thread(target=task.run_work, args=(work, slot), daemon=True).start()
        return task

    async def _wait_for_task(self, task: _Task, report_status: Callable[[str], Awaitable[None]]) -> None:
        """Return when `task` is done or the timeout has passed, and report its status meanwhile."""
        deadline = time.monotonic() + self._timeout_seconds
        reported_status = None
        reported_at = 0.0
        while True:
            task.polled_at = time.monotonic()
            is_done = task.future.done()
            if task.status != reported_status or task.polled_at - reported_at >= HEARTBEAT_SECONDS:
                reported_status = task.status
                reported_at = task.polled_at
                await report_status(reported_status)
            remaining_seconds = deadline - time.monotonic()
            if is_done or remaining_seconds <= 0:
                return
            poll = partial(wait, [task.future], min(POLL_SECONDS, remaining_seconds))
            await to_thread.run_sync(poll, abandon_on_cancel=True)
