"""Transformers pipelines. Importing this package registers them."""

from transformers.pipelines import PIPELINE_REGISTRY

from ..storage.package_files import BASE_CHECKPOINT
from .answering import CaptioningPipeline, QuestionAnsweringPipeline
from .frame_selection import FrameSelectionPipeline, ModelLoader

_PIPELINE_BY_TASK = {
    "twm-frame-selection": FrameSelectionPipeline,
    "twm-question-answering": QuestionAnsweringPipeline,
    "twm-captioning": CaptioningPipeline,
}

for _task, _pipeline in _PIPELINE_BY_TASK.items():
    PIPELINE_REGISTRY.register_pipeline(
        _task, _pipeline, pt_model=ModelLoader, default={"model": (str(BASE_CHECKPOINT), "main")}
    )

__all__ = ["CaptioningPipeline", "FrameSelectionPipeline", "QuestionAnsweringPipeline"]
