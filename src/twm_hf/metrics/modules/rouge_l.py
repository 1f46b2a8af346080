"""COCO's ROUGE-L for `evaluate.load`."""

from twm_hf.metrics import base_classes, captions


class RougeL(base_classes.CaptionMetric):
    """COCO's ROUGE-L, from 0 to 1. Pass `tokenized=True` for text that is already split by spaces."""

    result_key = "rouge_l"
    score = staticmethod(captions.compute_rouge_l)
