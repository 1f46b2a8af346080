import math
import threading
import time

import anyio
import pytest

from twm_hf.server.background import BackgroundTasks, PendingError


class EndlessWork:
    """Reports progress until that raises an exception."""

    def __init__(self):
        self.has_started = threading.Event()
        self.has_stopped = threading.Event()

    def __call__(self, progress):
        self.has_started.set()
        try:
            while True:
                progress(0.5)
                time.sleep(0.01)
        finally:
            self.has_stopped.set()


async def ignore_status(_):
    pass


def test_task_with_cancelled_call_stops():
    work = EndlessWork()

    async def cancel_call():
        async with anyio.create_task_group() as group:
            group.start_soon(BackgroundTasks(math.inf).run_task, "key", work, ignore_status)
            await anyio.to_thread.run_sync(work.has_started.wait)
            group.cancel_scope.cancel()

    anyio.run(cancel_call)
    assert work.has_stopped.wait(60)


def test_task_past_timeout_runs_until_expiry(monkeypatch):
    work = EndlessWork()
    with pytest.raises(PendingError):
        anyio.run(BackgroundTasks(0.01).run_task, "key", work, ignore_status)
    assert work.has_started.wait(60)
    assert not work.has_stopped.wait(0.1)
    monkeypatch.setattr("twm_hf.server.background.EXPIRY_SECONDS", 0)
    assert work.has_stopped.wait(60)


def test_task_without_progress_repeats_status(monkeypatch):
    monkeypatch.setattr("twm_hf.server.background.HEARTBEAT_SECONDS", 0)
    monkeypatch.setattr("twm_hf.server.background.POLL_SECONDS", 0.01)
    statuses = []
    is_released = threading.Event()

    async def record_status(status):
        statuses.append(status)
        if len(statuses) == 5:
            is_released.set()

    assert anyio.run(BackgroundTasks(60).run_task, "key", lambda _: is_released.wait(30), record_status)
