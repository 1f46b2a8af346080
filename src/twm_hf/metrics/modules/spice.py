"""SPICE for `evaluate.load`."""

from twm_hf.metrics import base_classes, captions


class Spice(base_classes.CaptionMetric):
    """SPICE, from 0 to 1. Pass `tokenized=True` for text that is already split by spaces."""

    result_key = "spice"
    score = staticmethod(captions.compute_spice)
