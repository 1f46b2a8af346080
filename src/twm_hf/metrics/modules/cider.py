"""CIDEr-D for `evaluate.load`."""

from twm_hf.metrics import base_classes, captions


class Cider(base_classes.CaptionMetric):
    """CIDEr-D, from 0 to 10. Pass `tokenized=True` for text that is already split by spaces."""

    result_key = "cider"
    score = staticmethod(captions.compute_cider)
