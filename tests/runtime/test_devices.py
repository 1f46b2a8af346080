import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch
from torch.nn.modules.module import register_module_forward_pre_hook

from twm_hf import SAMPLE_VIDEO, WorkingMemory
from twm_hf.runtime import devices

from ..encoders.tiny_whisper import save_whisper
from ..evidence.stubs import write_subtitles
from ..videos import render_scene

CPU = torch.device("cpu")


def is_device_locked():
    """Return whether another thread would have to wait for the device."""

    def try_to_lock():
        lock = devices.lock_device(CPU)
        is_acquired = lock.acquire(blocking=False)
        if is_acquired:
            lock.release()
        return not is_acquired

    with ThreadPoolExecutor(1) as executor:
        return executor.submit(try_to_lock).result()


@pytest.mark.slow
def test_select_on_serialized_device_holds_lock_in_every_model(encoder, monkeypatch, tmp_path):
    monkeypatch.setattr(devices, "SERIALIZED_DEVICE_TYPES", {"cpu"})
    whisper_path = save_whisper(tmp_path / "whisper")
    memory = WorkingMemory.from_pretrained(encoder("siglip"), device="cpu", transcriber=whisper_path)
    lock_states = {}

    def record_lock_state(module, _):
        name = type(module).__name__
        if name.endswith(("Model", "Encoder", "Projection")):
            lock_states[name] = lock_states.get(name, True) and is_device_locked()

    subtitles = write_subtitles(tmp_path / "subtitles.srt")
    with register_module_forward_pre_hook(record_lock_state):
        memory.select(SAMPLE_VIDEO, "the oven", speech=subtitles, end=9)
        memory.select(SAMPLE_VIDEO.with_name("lecture.mp4"), "a bell", evidence=["picture", "speech", "sound"], end=9)
    assert {"SiglipEncoder", "Projection", "WhisperEncoder", "BertEncoder"} <= lock_states.keys()
    assert any("Gemma" in name for name in lock_states)
    assert [name for name, is_locked in lock_states.items() if not is_locked] == []
    assert not is_device_locked()


def test_lock_device_on_thread_safe_device_admits_two_threads():
    barrier = threading.Barrier(2, timeout=10)

    def wait_inside_lock(_):
        with devices.lock_device(CPU):
            return barrier.wait()

    with ThreadPoolExecutor(2) as executor:
        assert sorted(executor.map(wait_inside_lock, range(2))) == [0, 1]


def limit_batch_size(max_batch_size):
    """Return a context in which a larger batch of frames raises `torch.OutOfMemoryError`."""

    def raise_above_limit(module, inputs):
        if isinstance(module, torch.nn.Conv2d) and len(inputs[0]) > max_batch_size:
            raise torch.OutOfMemoryError("CUDA out of memory.")

    return register_module_forward_pre_hook(raise_above_limit)


def test_encode_frames_when_out_of_memory_retries_smaller_batches(encoder):
    frame_encoder = WorkingMemory.from_pretrained(encoder("siglip"), dtype="float32").encoder
    frames = [render_scene(seed) for seed in range(11)]
    expected = frame_encoder.encode_frames(frames)
    with limit_batch_size(2):
        np.testing.assert_allclose(frame_encoder.encode_frames(frames), expected, atol=1e-5)
    with limit_batch_size(0), pytest.raises(torch.OutOfMemoryError):
        frame_encoder.encode_frames(frames)


@pytest.mark.parametrize(("free_bytes", "expected"), [(2 << 30, "cpu"), (6 << 30, "cuda")])
def test_choose_device_with_min_free_bytes_avoids_full_gpu(monkeypatch, free_bytes, expected):
    monkeypatch.setattr(torch.accelerator, "current_accelerator", lambda **_: torch.device("cuda"))
    monkeypatch.setattr(torch.cuda, "mem_get_info", lambda: (free_bytes, 24 << 30))
    assert devices.choose_device(min_free_bytes=4 << 30).type == expected
    assert devices.choose_device().type == "cuda"
