"""Synthetic audio at 16 kHz, for the tests of the speech and audio encoders."""

import subprocess
import wave

import numpy as np

from twm_hf.encoders import voice_activity
from twm_hf.encoders.voice_activity import SPEECH_SAMPLE_RATE, VAD_FRAME_SAMPLES

from ..videos import generate_tone


def write_wav(path, samples):
    with wave.open(str(path), "wb") as file:
        file.setparams((1, 2, SPEECH_SAMPLE_RATE, 0, "NONE", ""))
        file.writeframes((samples * 32767).astype("<i2").tobytes())
    return path


def synthesize_speech(path, text, voice="en-us"):
    """Write `text`, spoken slowly by espeak-ng, to the WAV file `path`."""
    subprocess.run(["espeak-ng", "-v", voice, "-s", "140", "-w", path, text], check=True)
    return path


def generate_noise(seconds, level, smoothing_samples=1):
    white_noise = np.random.default_rng(0).normal(size=seconds * SPEECH_SAMPLE_RATE)
    samples = np.convolve(white_noise, np.ones(smoothing_samples), "same")
    return level * samples / samples.std()


def generate_music(seconds):
    """Return random chords from a pentatonic scale, two per second."""
    semitones = np.random.default_rng(0).choice([0, 2, 4, 7, 9], 2 * seconds)
    decay = np.exp(-4 * np.arange(SPEECH_SAMPLE_RATE // 2) / SPEECH_SAMPLE_RATE)
    chords = []
    for frequency in 220 * 2 ** (semitones / 12):
        chord = sum(generate_tone(ratio * frequency, 0.5) for ratio in (1, 1.5, 2))
        chords.append(decay * chord)
    return np.concatenate(chords)


def generate_fake_speech(seconds, *spans):
    """Return audio that `install_level_detector` classifies as speech. Span number n has the amplitude n / 100."""
    samples = np.zeros(seconds * SPEECH_SAMPLE_RATE, np.float32)
    for number, (start, end) in enumerate(spans, 1):
        samples[round(start * SPEECH_SAMPLE_RATE) : round(end * SPEECH_SAMPLE_RATE)] = number / 100
    return samples


def install_level_detector(monkeypatch):
    """Replace the voice activity detector: a frame is speech if its middle sample is positive."""

    def compute_probabilities(samples):
        frame_count = len(samples) // VAD_FRAME_SAMPLES
        middle_samples = samples[VAD_FRAME_SAMPLES // 2 :: VAD_FRAME_SAMPLES][:frame_count]
        return np.where(middle_samples > 0, 1.0, 0.0)

    monkeypatch.setattr(voice_activity, "compute_speech_probabilities", compute_probabilities)


def mix_tones(tones, seconds=60, noise_level=0.0):
    """Return white noise with `tones` added, each a tuple of (frequency, start, duration)."""
    samples = np.random.default_rng(0).normal(0, noise_level, seconds * SPEECH_SAMPLE_RATE).astype(np.float32)
    for frequency, start, duration in tones:
        tone_range = slice(start * SPEECH_SAMPLE_RATE, (start + duration) * SPEECH_SAMPLE_RATE)
        samples[tone_range] += generate_tone(frequency, duration)
    return samples
