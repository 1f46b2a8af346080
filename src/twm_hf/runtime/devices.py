"""Device selection, and safe concurrent use of a device."""

import logging
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from typing import Any

import torch

logger = logging.getLogger(__name__)

# On MPS, tensor operations from two threads abort or hang the process.
SERIALIZED_DEVICE_TYPES = {"mps"}

_DEVICE_LOCK = threading.RLock()


def choose_device(min_free_bytes: int = 0) -> torch.device:
    """Return the accelerator (CUDA, MPS and others), or the CPU if there is none.

    Args:
        min_free_bytes: Return the CPU too if a CUDA device has less free memory than this.
    """
    device = torch.accelerator.current_accelerator(check_available=True)
    if device is None:
        return torch.device("cpu")
    if device.type != "cuda" or not min_free_bytes:
        return device
    try:
        free_bytes, _ = torch.cuda.mem_get_info()
    except torch.AcceleratorError:  # The query creates a CUDA context, which needs device memory itself.
        free_bytes = 0
    if free_bytes >= min_free_bytes:
        return device
    message = "Running on the CPU: the GPU has %.1f GiB free, and %.1f GiB are required."
    logger.warning(message, free_bytes / 2**30, min_free_bytes / 2**30)
    return torch.device("cpu")


def lock_device(device: torch.device) -> AbstractContextManager[Any]:
    """Return the process-wide re-entrant lock if `device` is not thread-safe, and otherwise a no-op context."""
    return _DEVICE_LOCK if device.type in SERIALIZED_DEVICE_TYPES else nullcontext()


def create_model_lock(device: torch.device) -> threading.RLock:
    """Return a re-entrant lock for one model on `device`.

    Where `lock_device` locks, all models share that lock, so there is no lock order to violate.
    """
    return _DEVICE_LOCK if device.type in SERIALIZED_DEVICE_TYPES else threading.RLock()


@contextmanager
def run_inference(device: torch.device) -> Iterator[None]:
    """Hold `lock_device`, and disable gradients and the caller's autocast, which would change cached features."""
    with lock_device(device), torch.inference_mode(), torch.autocast(device.type, enabled=False):
        yield


def map_within_memory[Item, Result](
    function: Callable[[Sequence[Item]], Result], batch: Sequence[Item]
) -> list[Result]:
    """Call `function` on `batch`. If the device runs out of memory, call it on each half instead, recursively.

    Returns:
        The result of each successful call, in the order of the items.

    Raises:
        torch.OutOfMemoryError: A single item does not fit.
    """
    try:
        return [function(batch)]
    except torch.OutOfMemoryError:
        if len(batch) == 1:
            raise
    # The retry is outside the handler, whose traceback keeps the failed call's tensors alive.
    middle = len(batch) // 2
    return map_within_memory(function, batch[:middle]) + map_within_memory(function, batch[middle:])
