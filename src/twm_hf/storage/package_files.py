"""The locations of data that is installed with the package."""

from pathlib import Path

# The default model. It stores the scoring head, and refers to its base encoder for everything else.
BASE_CHECKPOINT = Path(__file__).absolute().parents[1] / "base_checkpoint"
# Replaces that path wherever a model's name is stored or shown.
BASE_CHECKPOINT_NAME = "twm_hf.BASE_CHECKPOINT"
