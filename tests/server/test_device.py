"""The server's default device, on a simulated GPU."""

import socket

import pytest
import torch

from twm_hf.server.device import choose_server_device

GIB = 1 << 30


@pytest.fixture
def gpu_simulator(monkeypatch):
    """Return a function that sets the GPU's memory, and returns the list of allocator limits that get applied."""

    def set_memory(free_gib, total_gib):
        fractions = []
        monkeypatch.setattr(torch.accelerator, "current_accelerator", lambda **_: torch.device("cuda"))
        monkeypatch.setattr(torch.cuda, "mem_get_info", lambda *_: (free_gib * GIB, total_gib * GIB))
        monkeypatch.setattr(torch.cuda, "set_per_process_memory_fraction", fractions.append)
        return fractions

    return set_memory


@pytest.fixture
def stopped_upstream_url():
    with socket.socket() as reserved:
        reserved.bind(("127.0.0.1", 0))
        yield f"http://127.0.0.1:{reserved.getsockname()[1]}"


@pytest.mark.parametrize(("free_gib", "expected"), [(2, "cpu"), (12, "cuda")])
def test_device_beside_running_upstream_depends_on_free_memory(gpu_simulator, upstream, free_gib, expected):
    gpu_simulator(free_gib, 24)
    assert choose_server_device(upstream.address).type == expected


def test_device_before_upstream_starts_on_small_gpu_is_cpu(gpu_simulator, stopped_upstream_url):
    gpu_simulator(24, 24)
    assert choose_server_device(stopped_upstream_url).type == "cpu"


def test_device_before_upstream_starts_on_large_gpu_has_limited_allocator(gpu_simulator, stopped_upstream_url):
    fractions = gpu_simulator(80, 80)
    assert choose_server_device(stopped_upstream_url).type == "cuda"
    assert fractions == [pytest.approx(0.08 - 1 / 80)]


def test_device_without_upstream_is_gpu(gpu_simulator):
    gpu_simulator(24, 24)
    assert choose_server_device(None).type == "cuda"
