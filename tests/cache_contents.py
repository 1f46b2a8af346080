"""Helpers that check whether a video's text reaches the cache directory."""

from twm_hf.encoders.transcriber import Transcriber
from twm_hf.types import Line

SECRET = "swordfish"


def stub_transcript(memory, monkeypatch):
    """Make speech recognition and OCR both return `SECRET`, below the layers that cache them."""
    monkeypatch.setattr(Transcriber, "transcribe_samples", lambda *_: [Line(1, 3, f"The password is {SECRET}.")])
    monkeypatch.setattr(memory.encoders.ocr_engine, "read", lambda frames: ([f"Password {SECRET}"] for _ in frames))


def contains_text(directory, text):
    """Return whether any file under `directory` contains `text`, as UTF-8 or as a NumPy string."""
    contents = [path.read_bytes() for path in directory.rglob("*") if path.is_file()]
    return any(text.encode(encoding) in content for content in contents for encoding in ("utf-8", "utf-32-le"))
