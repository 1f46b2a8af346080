"""Cooperative cancellation of work that runs on another thread."""

from concurrent.futures import CancelledError
from dataclasses import dataclass


@dataclass(eq=False)
class CancellationToken:
    """A flag that any thread can set, and that a worker thread checks, usually in its progress callback.

    A thread cannot be interrupted from outside, so the work continues until its next `raise_if_cancelled`.
    """

    is_cancelled: bool = False

    def cancel(self) -> None:
        """Request that the work stop. This cannot be undone."""
        self.is_cancelled = True

    def raise_if_cancelled(self) -> None:
        """Raise `concurrent.futures.CancelledError` if `cancel` has been called."""
        if self.is_cancelled:
            raise CancelledError
