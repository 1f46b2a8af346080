"""Release of freed heap memory during long scans."""

import ctypes
import platform
import sys


def trim_heap() -> None:
    """Return freed memory to the system, on glibc. Small long-lived objects otherwise fragment its heaps."""
    if sys.platform == "linux" and platform.libc_ver()[0] == "glibc":
        ctypes.CDLL(None).malloc_trim(0)
