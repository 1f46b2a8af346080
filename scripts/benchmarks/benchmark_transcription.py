"""Compare the speed and word error rate of transcription with a Transformers baseline, on talks from make_talk.py.

The baseline cuts the audio at quiet moments into windows of 24 to 30 seconds, and calls `generate` on five minutes of
them at a time, in the device's fastest floating-point type. Model loading is timed separately, since it does not grow
with the talk. Texts are compared after Whisper's own normalisation of English.
"""

import argparse
import json
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import NamedTuple

import jiwer
import numpy as np
import torch
from json_lines import DATA_DIRECTORY
from transformers import AutoModelForSpeechSeq2Seq, AutoProcessor, logging

from twm_hf import FeatureCache
from twm_hf._utils.time_indexing import build_segment_grid
from twm_hf.encoders.checkpoint import Checkpoint
from twm_hf.encoders.suite import DEFAULT_AUXILIARY_MODELS
from twm_hf.encoders.transcriber import Transcriber
from twm_hf.encoders.voice_activity import SPEECH_SAMPLE_RATE
from twm_hf.media.audio import AudioFile
from twm_hf.media.reader import MediaReader
from twm_hf.runtime.devices import choose_device
from twm_hf.runtime.loading import load_generator
from twm_hf.runtime.precision import choose_native_dtype
from twm_hf.types import Samples

# From the audio and its duration to the transcribed passages.
TranscribeFunction = Callable[[AudioFile, float], list[str]]
# From a model's name and a device to its loaded `TranscribeFunction`.
LoadFunction = Callable[[str, torch.device], TranscribeFunction]

_MIN_WINDOW_SAMPLES = 24 * SPEECH_SAMPLE_RATE
_MAX_WINDOW_SAMPLES = 30 * SPEECH_SAMPLE_RATE
_ENERGY_STEP_SAMPLES = SPEECH_SAMPLE_RATE // 5
_BATCH_SECONDS = 300
_MAX_NEW_TOKENS = 224


class Measurement(NamedTuple):
    """The transcript of one method, and its times. `wall_seconds` and `cpu_seconds` exclude loading."""

    transcript: str
    wall_seconds: float
    cpu_seconds: float
    load_seconds: float

    @property
    def total_seconds(self) -> float:
        """The wall-clock seconds of loading and transcribing."""
        return self.wall_seconds + self.load_seconds


def split_at_pauses(samples: Samples) -> Iterator[Samples]:
    """Yield windows of at most 30 seconds. Each but the last ends at its quietest moment after 24 seconds."""
    while len(samples) > _MAX_WINDOW_SAMPLES:
        candidates = samples[_MIN_WINDOW_SAMPLES:_MAX_WINDOW_SAMPLES]
        energies = np.square(candidates).reshape(-1, _ENERGY_STEP_SAMPLES).sum(axis=1)
        pause_offset = int(energies.argmin()) * _ENERGY_STEP_SAMPLES + _ENERGY_STEP_SAMPLES // 2
        window, samples = np.split(samples, [_MIN_WINDOW_SAMPLES + pause_offset])
        yield window
    yield samples


def load_baseline(model_name: str, device: torch.device) -> TranscribeFunction:
    """Load Whisper with Transformers, and return a function that transcribes with `generate`."""
    dtype = choose_native_dtype(device)
    model, processor = load_generator(AutoModelForSpeechSeq2Seq, model_name, device=device, dtype=dtype)

    @torch.inference_mode()
    def transcribe(audio: AudioFile, duration: float) -> list[str]:
        texts = []
        batch_spans = build_segment_grid(0, duration, _BATCH_SECONDS).tolist()
        for samples in audio.read(batch_spans, SPEECH_SAMPLE_RATE):
            windows = list(split_at_pauses(samples))
            inputs = processor(
                windows, sampling_rate=SPEECH_SAMPLE_RATE, return_tensors="pt", return_attention_mask=True
            ).to(device, model.dtype)
            tokens = model.generate(**inputs, return_timestamps=True, max_new_tokens=_MAX_NEW_TOKENS)
            texts += processor.batch_decode(tokens, skip_special_tokens=True)
        return texts

    return transcribe


def load_transcriber(model_name: str, device: torch.device) -> TranscribeFunction:
    """Load the package's `Transcriber`, and return a function that transcribes with it, without a cache."""
    transcriber = Transcriber(Checkpoint(model_name, {}), device)
    # The first access loads the model.
    _ = transcriber.whisper

    def transcribe(audio: AudioFile, duration: float) -> list[str]:
        lines = transcriber.transcribe(audio, duration, (0, duration), FeatureCache(False), lambda _: None)
        return [line.text for line in lines]

    return transcribe


def measure_method(load: LoadFunction, model_name: str, device: torch.device, talk: MediaReader) -> Measurement:
    """Load a method with `load`, and transcribe `talk` with it."""
    load_start = time.perf_counter()
    transcribe = load(model_name, device)
    wall_start = time.perf_counter()
    cpu_start = time.process_time()
    texts = transcribe(talk.audio, talk.duration)
    wall_seconds = time.perf_counter() - wall_start
    cpu_seconds = time.process_time() - cpu_start
    return Measurement(" ".join(texts), wall_seconds, cpu_seconds, load_seconds=wall_start - load_start)


def main() -> None:
    """Print the times and word error rates of both methods for each talk."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("talks", nargs="+", type=Path)
    parser.add_argument("--transcriber", default=DEFAULT_AUXILIARY_MODELS["transcriber"])
    parser.add_argument("--device", type=torch.device, default=choose_device())
    arguments = parser.parse_args()
    logging.set_verbosity_error()
    # Neither method's time should include a download or the first import.
    AutoModelForSpeechSeq2Seq.from_pretrained(arguments.transcriber)
    normalize_text = AutoProcessor.from_pretrained(arguments.transcriber).tokenizer.normalize
    topics = json.loads((DATA_DIRECTORY / "talk_topics.json").read_bytes())["topics"]
    reference_text = normalize_text(" ".join(topic["text"] for topic in topics))

    for path in arguments.talks:
        talk = MediaReader(path, FeatureCache(False))
        if talk.audio is None:
            parser.error(f"{path} has no audio track.")
        print(f"{path.name}: {talk.duration / 60:.1f} minutes, {len(reference_text.split())} words")
        measurements = []
        for name, load in (("baseline", load_baseline), ("twm", load_transcriber)):
            result = measure_method(load, arguments.transcriber, arguments.device, talk)
            measurements.append(result)
            error_rate = jiwer.wer(reference_text, normalize_text(result.transcript))
            times = f"{result.wall_seconds:.1f} s ({result.cpu_seconds:.1f} s of CPU)"
            loading = f"after {result.load_seconds:.1f} s of loading"
            print(f"  {name}: {times} {loading}, word error rate {error_rate:.2%}", flush=True)
        baseline, twm = measurements
        speedup = baseline.wall_seconds / twm.wall_seconds
        total_speedup = baseline.total_seconds / twm.total_seconds
        print(f"  {speedup:.1f} times as fast, or {total_speedup:.1f} with loading")


if __name__ == "__main__":
    main()
