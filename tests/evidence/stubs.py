"""Subtitles and fake sentence encoders, for tests of speech, OCR and audio evidence."""

import re
import zlib

import numpy as np
import pysubs2

from twm_hf import TWMModel, TWMProcessor, WorkingMemory
from twm_hf.encoders.sentence_matcher import SentenceMatcher

from ..stubs import create_stubbed_memory

BANK = "The central bank raised interest rates."
OVEN = "Preheat the oven."
GOAL = "Our goalkeeper saved two penalties."
# Each is (start, end, text).
CUES = [(2, 6, OVEN), (23.5, 31.25, BANK), (45, 49, GOAL)]


def write_subtitles(path, cues=CUES):
    subtitles = pysubs2.SSAFile()
    subtitles.extend(pysubs2.SSAEvent(round(1000 * start), round(1000 * end), text) for start, end, text in cues)
    subtitles.save(path)
    return path


def install_word_encoder(monkeypatch):
    """Replace the sentence encoder with one in which texts match by their common words of four or more letters."""

    def embed_text(text):
        words = re.findall(r"\w{4,}", text.lower()) or [text]
        total = sum(np.random.default_rng(zlib.crc32(word.encode())).normal(size=512) for word in words)
        return total / np.linalg.norm(total)

    def encode_texts(self, texts, role):
        return np.array([embed_text(text) for text in texts], np.float32)

    monkeypatch.setattr(SentenceMatcher, "encode_texts", encode_texts)


def get_speech_model_options(encoder):
    """Return `WorkingMemory` options that select tiny local speech models, so that no Hub request is made."""
    return {"speech_matcher": encoder("bert"), "transcriber": encoder("whisper")}


def create_word_memory(encoder, monkeypatch):
    """Return a memory like the fixture `stubbed_memory`, after calling `install_word_encoder`."""
    install_word_encoder(monkeypatch)
    return create_stubbed_memory(encoder("siglip"), **get_speech_model_options(encoder))


def create_memory_with_audio_encoder(encoder, audio_encoder_name):
    """Return a memory of the tiny SigLIP, whose model has the audio encoder `audio_encoder_name`."""
    names = encoder("siglip"), None, audio_encoder_name
    return WorkingMemory(TWMModel.from_encoders(*names), TWMProcessor.from_encoders(*names))
