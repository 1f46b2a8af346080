"""The proxy's request queue, which bounds the number of running and waiting searches."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager

from anyio import CapacityLimiter, from_thread, to_thread

from .._utils.progress import ProgressCallback


class QueueFullError(ValueError):
    """No more work is accepted until some of the queued work finishes."""


class RequestQueue:
    """A bounded queue of searches that run on worker threads. Use it from one event loop.

    Args:
        concurrency: The maximum number of searches that run at once.
        queue: The maximum number of further requests that wait.

    Attributes:
        request_count: The number of reserved slots, for requests that are uploading, waiting or running.

    Raises:
        ValueError: `concurrency` is below 1, or `queue` is negative.
    """

    def __init__(self, concurrency: int = 2, queue: int = 32) -> None:
        if concurrency < 1 or queue < 0:
            raise ValueError(f"`concurrency` must be at least 1 and `queue` at least 0, got {concurrency} and {queue}.")
        self.request_count = 0
        self._concurrency = concurrency
        self._queue_size = queue
        self._limiter = CapacityLimiter(concurrency)

    @contextmanager
    def reserve_slot(self) -> Iterator[None]:
        """Reserve a slot for one request, from before its upload until its search ends.

        Raises:
            QueueFullError: All slots are reserved.
        """
        if self.request_count >= self._concurrency + self._queue_size:
            raise QueueFullError(
                f"Request queue is full (concurrency={self._concurrency}, queue={self._queue_size}). "
                "Retry later, or increase --queue."
            )
        self.request_count += 1
        try:
            yield
        finally:
            self.request_count -= 1

    async def run_in_thread[T](self, work: Callable[[ProgressCallback], T]) -> T:
        """Wait for a free worker thread, and call `work` on it.

        Args:
            work: Is called with a progress callback, which raises an exception once the awaiting task is cancelled.

        Returns:
            The result of `work`, whose exceptions propagate.
        """
        return await to_thread.run_sync(work, _raise_if_task_cancelled, limiter=self._limiter)


def _raise_if_task_cancelled(_fraction: float) -> None:
    from_thread.check_cancelled()
