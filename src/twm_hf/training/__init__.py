"""Training with `transformers.Trainer`. Needs the `train` extra."""

from .answers import answer_inputs, collate_answers
from .chat import ChatCollator
from .collator import TWMCollator
from .moment_dataset import MomentDataset
from .moment_validation import compute_moment_metrics
from .pairs import SoundPairs, TextPairs
from .trainer import TWMTrainer

__all__ = [
    "ChatCollator",
    "MomentDataset",
    "SoundPairs",
    "TWMCollator",
    "TWMTrainer",
    "TextPairs",
    "answer_inputs",
    "collate_answers",
    "compute_moment_metrics",
]
