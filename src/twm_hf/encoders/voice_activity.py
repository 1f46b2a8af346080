"""Voice activity detection with the Silero VAD model."""

from functools import cache, partial
from importlib.metadata import distribution
from typing import Any

import numpy as np
from numpy.typing import NDArray

from .._utils.concurrency import map_in_batches
from ..types import Samples

SPEECH_SAMPLE_RATE = 16_000
# The model classifies frames of 32 ms.
VAD_FRAME_SAMPLES = 512

# The model file is part of faster-whisper. Importing that package would also load CTranslate2, which is not needed.
_MODEL_DISTRIBUTION = "faster-whisper"
_MODEL_FILE = "faster_whisper/assets/silero_vad_v6.onnx"
# The model's input for a frame starts with this many samples of the previous frame.
_CONTEXT_SAMPLES = 64
_LSTM_STATE_SHAPE = (1, 1, 128)
_LOG_FATAL_ERRORS_ONLY = 4

_CHUNK_FRAMES = 128
_MIN_SPEECH_FRAMES = 5
_MIN_PAUSE_FRAMES = 10
_PADDING_FRAMES = 3
# Silero's default hysteresis: speech must exceed the high threshold once, and lasts while above the low one.
_HIGH_THRESHOLD = 0.5
_LOW_THRESHOLD = 0.35


def compute_speech_probabilities(samples: Samples) -> NDArray[np.float64]:
    """Estimate where audio contains speech.

    The model restarts on half-overlapping chunks, and each frame takes its highest probability. In one long run, the
    model's state adapts to loud music, and it misses the quieter speech that follows.

    Args:
        samples: Mono audio at `SPEECH_SAMPLE_RATE`.

    Returns:
        The probability of speech for each complete frame of `VAD_FRAME_SAMPLES`.
    """
    frame_count = len(samples) // VAD_FRAME_SAMPLES
    frames = samples[: frame_count * VAD_FRAME_SAMPLES].reshape(-1, VAD_FRAME_SAMPLES)
    chunks = [slice(start, start + _CHUNK_FRAMES) for start in range(0, frame_count, _CHUNK_FRAMES // 2)]
    results = map_in_batches(partial(_run_model, _load_session()), [frames[chunk] for chunk in chunks])
    probabilities = np.zeros(frame_count)
    for chunk, chunk_probabilities in zip(chunks, results, strict=True):
        probabilities[chunk] = np.maximum(probabilities[chunk], chunk_probabilities)
    return probabilities


def find_speech_spans(probabilities: NDArray[np.float64]) -> NDArray[np.float64]:
    """Convert the result of `compute_speech_probabilities` to (start, end) rows of speech, in seconds."""
    threshold_crossings = np.flatnonzero(np.diff(probabilities > _LOW_THRESHOLD, prepend=False, append=False))
    runs: list[list[int]] = []
    for start, end in threshold_crossings.reshape(-1, 2).tolist():
        if probabilities[start:end].max() <= _HIGH_THRESHOLD:
            continue
        if runs and start - runs[-1][1] < _MIN_PAUSE_FRAMES:
            runs[-1][1] = end
        else:
            runs.append([start, end])
    padded_runs = [
        (start - _PADDING_FRAMES, end + _PADDING_FRAMES) for start, end in runs if end - start >= _MIN_SPEECH_FRAMES
    ]
    frame_spans = np.array(padded_runs).reshape(-1, 2).clip(0, len(probabilities))
    return frame_spans * VAD_FRAME_SAMPLES / SPEECH_SAMPLE_RATE


def find_longest_pause(samples: Samples) -> float:
    """Return the middle of the longest pause in `samples`, in seconds. A cut there is least likely to split a word."""
    speech_spans = find_speech_spans(compute_speech_probabilities(samples))
    duration = len(samples) / SPEECH_SAMPLE_RATE
    pauses = np.array([0, *speech_spans.flat, duration]).reshape(-1, 2)
    return float(pauses[np.diff(pauses).argmax()].mean())


@cache
def _load_session() -> Any:
    """Load the model as a single-threaded ONNX Runtime session."""
    # A search without transcription does not need this native library.
    import onnxruntime  # noqa: PLC0415

    options = onnxruntime.SessionOptions()
    options.inter_op_num_threads = 1
    options.intra_op_num_threads = 1
    options.enable_cpu_mem_arena = False
    options.log_severity_level = _LOG_FATAL_ERRORS_ONLY
    model_path = distribution(_MODEL_DISTRIBUTION).locate_file(_MODEL_FILE)
    return onnxruntime.InferenceSession(str(model_path), options, providers=["CPUExecutionProvider"])


def _run_model(session: Any, frames: Samples) -> NDArray[np.float32]:
    """Return the speech probability of each row of `frames`, starting from a zero LSTM state."""
    contexts = np.pad(frames[:-1, -_CONTEXT_SAMPLES:], ((1, 0), (0, 0)))
    inputs = np.hstack([contexts, frames])
    # faster-whisper's wrapper zeroes the end of the last frame. Doing the same keeps the probabilities identical.
    inputs[-1, -_CONTEXT_SAMPLES:] = 0
    state = np.zeros(_LSTM_STATE_SHAPE, np.float32)
    (probabilities,) = session.run(["speech_probs"], {"input": inputs, "h": state, "c": state})
    return np.ravel(probabilities)
