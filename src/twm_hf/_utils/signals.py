"""Graceful shutdown of a server."""

import signal
import sys
import threading


def exit_on_signals() -> None:
    """Make SIGTERM and SIGHUP raise `SystemExit`, so that exit handlers run. Existing handlers are left unchanged."""
    if threading.current_thread() is not threading.main_thread():
        return
    # Windows has no SIGHUP.
    for name in {"SIGTERM", "SIGHUP"} & signal.Signals.__members__.keys():
        if not signal.getsignal(signal.Signals[name]):
            signal.signal(signal.Signals[name], lambda signal_number, _: sys.exit(128 + signal_number))
