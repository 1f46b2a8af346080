"""One script for `evaluate.load` per metric. It copies them elsewhere, so their imports are absolute."""
