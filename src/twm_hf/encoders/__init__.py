"""Inference wrappers that convert frames, text and audio to embeddings, transcripts and recognized text."""

import os

# ONNX Runtime, which runs voice activity detection and OCR, sends telemetry by default.
os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")
