"""Ordered maps on threads, and a generator that runs on its own thread."""

import threading
from collections.abc import Callable, Generator, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, suppress
from itertools import batched
from queue import Empty, Queue

_BATCH_ITEMS_PER_THREAD = 4
_QUEUE_SIZE = 16
_POLL_INTERVAL_SECONDS = 0.1


def get_thread_count() -> int:
    """Return how many threads to use: torch's count, which `OMP_NUM_THREADS` and `DataLoader` workers set."""
    import torch  # noqa: PLC0415  (commands validate their files before they import it)

    return torch.get_num_threads()


def map_ahead[Item, Result](
    function: Callable[[Item], Result], items: Iterable[Item], thread_count: int, buffer_size: int = 0
) -> Generator[Result]:
    """Yield `function(item)` for each item in order, computed on threads ahead of the consumer.

    Args:
        function: The function to apply.
        items: Its arguments. They are consumed lazily.
        thread_count: The number of threads. With one thread and no buffer, the caller's own thread does the work.
        buffer_size: How many results, beyond one for each thread, may wait for the consumer.

    Yields:
        The results. Closing the generator cancels the calls that have not started.
    """
    max_pending_count = thread_count + buffer_size
    if max_pending_count <= 1:
        yield from map(function, items)
        return
    executor = ThreadPoolExecutor(thread_count)
    try:
        # `Executor.map` submits one more call each time that it waits for a result.
        yield from executor.map(function, items, buffersize=max_pending_count - 1)
    finally:
        executor.shutdown(cancel_futures=True)


def map_in_batches[Item, Result](function: Callable[[Item], Result], items: Sequence[Item]) -> Iterator[Result]:
    """Yield `function(item)` in order. A batch is computed on all threads, which then idle while it is consumed.

    An encoder on the CPU uses every core in lockstep, so a thread that runs beside it costs more than it gains.
    """
    for batch in batched(items, _BATCH_ITEMS_PER_THREAD * get_thread_count(), strict=False):
        thread_count = min(get_thread_count(), len(batch))
        buffer_size = len(batch) if thread_count > 1 else 0
        yield from list(map_ahead(function, batch, thread_count, buffer_size))


class BackgroundIterator[Item]:
    """Runs a generator on a daemon thread. The generator may block forever, so the thread is never joined.

    Args:
        items: The generator. It must not yield None or an exception.

    Attributes:
        is_finished: Whether the generator has ended or failed, or `close` was called.
    """

    def __init__(self, items: Generator[Item]) -> None:
        # None marks the end.
        self._queue: Queue[Item | Exception | None] = Queue(_QUEUE_SIZE)
        self._is_closed = False
        self.is_finished = False
        threading.Thread(target=self._fill_queue, args=(items,), daemon=True).start()

    def iterate_until(self, stop_event: threading.Event) -> Iterator[Item]:
        """Yield items until they end or `stop_event` is set, and re-raise the generator's error. It can be resumed."""
        while not (stop_event.is_set() or self.is_finished):
            try:
                item = self._queue.get(timeout=_POLL_INTERVAL_SECONDS)
            except Empty:
                continue
            if item is None:
                self.is_finished = True
            elif isinstance(item, Exception):
                self.is_finished = True
                raise item
            else:
                yield item

    def close(self) -> None:
        """Make the thread close the generator after its next item."""
        self._is_closed = True
        self.is_finished = True
        # Draining the queue unblocks the thread.
        with suppress(Empty):
            while True:
                self._queue.get_nowait()

    def _fill_queue(self, items: Generator[Item]) -> None:
        try:
            with closing(items):
                for item in items:
                    self._queue.put(item)
                    if self._is_closed:
                        return
            self._queue.put(None)
        except Exception as error:
            self._queue.put(error)
