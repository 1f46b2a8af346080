"""Helpers of the search tests: a pipe, fake speech models, and markers for parametrized tests."""

import os
import threading
from contextlib import contextmanager, suppress

import numpy as np

from twm_hf.encoders.sentence_matcher import SentenceMatcher, TextScores
from twm_hf.encoders.transcriber import Transcriber
from twm_hf.types import Line

KEYWORDS = ("vaccines", "volcanoes", "violins")


@contextmanager
def open_pipe(data):
    """Yield the read end of a pipe, into which a background thread writes `data`."""
    read_descriptor, write_descriptor = os.pipe()

    def write_data():
        with suppress(BrokenPipeError), open(write_descriptor, "wb") as pipe:
            pipe.write(data)

    threading.Thread(target=write_data, daemon=True).start()
    with open(read_descriptor, "rb") as pipe:
        yield pipe


def write_subtitles(video, word, start):
    """Write a sidecar file for `video`, with one four-second cue that contains `word`. `start` is below 56 seconds."""
    video.with_suffix(".srt").write_text(f"1\n00:00:{start:02d},000 --> 00:00:{start + 4:02d},000\nOn {word}.\n")


def install_speech_stubs(monkeypatch):
    """Make a line match a query with the same word of `KEYWORDS`, and transcribe loud audio as the first of them."""

    def embed_texts(texts):
        return np.array([[keyword in text for keyword in KEYWORDS] for text in texts], np.float32)

    def match_query(_, query, embeddings, texts, cache):
        cosines = embeddings @ embed_texts([query])[0]
        return TextScores(6 * cosines, cosines)

    def compare_words(_, words, others):
        return np.array([[word in other for other in others] for word in words], np.float32)

    def transcribe_span(_, audio, start, end):
        (samples,) = audio.read([(start, end)], 16_000)
        loud_times = start + np.flatnonzero(np.abs(samples) > 0.1) / 16_000
        return [Line(loud_times[0], loud_times[-1], f"On {KEYWORDS[0]}.")] if len(loud_times) else []

    monkeypatch.setattr(SentenceMatcher, "identity", "words")
    monkeypatch.setattr(SentenceMatcher, "embed", lambda _, texts, *__: embed_texts(texts))
    monkeypatch.setattr(SentenceMatcher, "match", match_query)
    monkeypatch.setattr(SentenceMatcher, "compare_words", compare_words)
    monkeypatch.setattr(Transcriber, "identity", "loudness")
    monkeypatch.setattr(Transcriber, "transcribe_span", transcribe_span)
