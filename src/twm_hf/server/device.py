"""The default device of `twm serve`, which may share its GPU with the upstream server."""

import logging
import socket

import torch

from ..hosts.remote import is_loopback, normalize_base_url
from ..runtime.devices import choose_device

logger = logging.getLogger(__name__)

# The default models' weights and the CUDA context take about 2.3 GB. The rest is for batches.
_REQUIRED_BYTES = 4 << 30
# The part of that which PyTorch's allocator does not count.
_CONTEXT_BYTES = 1 << 30
# vLLM's default `--gpu-memory-utilization`. It refuses to start if less than this fraction is free.
_UPSTREAM_MEMORY_FRACTION = 0.92
_CONNECT_TIMEOUT_SECONDS = 2


def choose_server_device(upstream_url: str | None) -> torch.device:
    """Return the accelerator if it has enough memory beside the upstream server, and otherwise the CPU.

    A local upstream that is not listening yet may still allocate its fraction of a CUDA device. That is then
    reserved for it, by limiting this process's allocator to the remainder.

    Args:
        upstream_url: The value of `--upstream`, or None.

    Returns:
        The device for the encoders.
    """
    device = choose_device(min_free_bytes=_REQUIRED_BYTES)
    if device.type != "cuda" or upstream_url is None or not _is_local_and_not_listening(upstream_url):
        return device
    _, total_bytes = torch.cuda.mem_get_info()
    remaining_bytes = total_bytes * (1 - _UPSTREAM_MEMORY_FRACTION)
    if remaining_bytes < _REQUIRED_BYTES:
        logger.warning("Running on the CPU, so that the upstream server can start on the GPU. --device overrides this.")
        return torch.device("cpu")
    torch.cuda.set_per_process_memory_fraction((remaining_bytes - _CONTEXT_BYTES) / total_bytes)
    return device


def _is_local_and_not_listening(upstream_url: str) -> bool:
    url = normalize_base_url(upstream_url)
    if not (is_loopback(url.host) or url.host in ("0.0.0.0", "::", socket.gethostname().lower())):
        return False
    port = url.port or (443 if url.scheme == "https" else 80)
    try:
        socket.create_connection((url.host, port), _CONNECT_TIMEOUT_SECONDS).close()
    except OSError:
        return True
    return False
