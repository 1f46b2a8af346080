"""Time one `twm` command, excluding the import of torch and Transformers, and report its peak memory (Linux only).

Usage: benchmark_command.py COMMAND [ARGUMENT ...]
"""

import gc
import resource
import sys
import time
from contextlib import redirect_stdout
from importlib import import_module

_LIBRARIES = ("torch", "transformers.modeling_utils", "transformers.processing_utils")


def import_libraries() -> None:
    """Import `_LIBRARIES`, and exclude their objects from garbage collection, as the command itself does."""
    gc.disable()
    for library in _LIBRARIES:
        import_module(library)
    gc.freeze()
    gc.enable()


def main() -> int:
    """Run the command, print its seconds and gigabytes, and return its exit status."""
    import_libraries()
    start_time = time.perf_counter()
    with redirect_stdout(sys.stderr):
        exit_status = import_module("twm_command").main(sys.argv[1:])
    peak_kibibytes = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    print(f"{time.perf_counter() - start_time:.1f} s, {peak_kibibytes * 1024 / 1e9:.2f} GB")
    return exit_status


if __name__ == "__main__":
    sys.exit(main())
