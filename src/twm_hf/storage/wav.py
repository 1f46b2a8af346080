"""Mono audio as 16-bit WAV."""

import wave
from io import BytesIO
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from ..types import SAMPLE_RATE

_FULL_SCALE = 32767


def to_wav(samples: NDArray[np.float32], sample_rate: int = SAMPLE_RATE) -> bytes:
    """Return a 16-bit WAV file of mono `samples`, which are clipped to the range -1 to 1."""
    pcm_samples = (samples.clip(-1, 1) * _FULL_SCALE).round().astype("<i2")
    buffer = BytesIO()
    with wave.open(buffer, "wb") as file:
        file.setnchannels(1)
        file.setsampwidth(pcm_samples.itemsize)
        file.setframerate(sample_rate)
        file.writeframes(pcm_samples.tobytes())
    return buffer.getvalue()


def read_wav(path: Path) -> NDArray[np.float32]:
    """Return the samples of a file that `to_wav` produced."""
    with wave.open(str(path)) as file:
        pcm_samples = np.frombuffer(file.readframes(file.getnframes()), "<i2")
    return (pcm_samples / _FULL_SCALE).astype(np.float32)
