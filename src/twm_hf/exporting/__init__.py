"""Selections as files: clips, frames, and the input formats of downstream models."""
