"""The Transformers classes. Nothing here opens a media file."""

from transformers import AutoConfig, AutoModel, AutoProcessor

from .answer_model import TWMAnswerConfig, TWMAnswerModel
from .configuration_twm import TWMConfig
from .encoder_adapters import DEFAULT_ENCODER
from .modeling_twm import TWMModel
from .processing_twm import TWMProcessor

AutoConfig.register(TWMConfig.model_type, TWMConfig, exist_ok=True)
AutoModel.register(TWMConfig, TWMModel, exist_ok=True)
AutoProcessor.register(TWMConfig, TWMProcessor, exist_ok=True)
AutoConfig.register(TWMAnswerConfig.model_type, TWMAnswerConfig, exist_ok=True)
AutoModel.register(TWMAnswerConfig, TWMAnswerModel, exist_ok=True)

__all__ = ["DEFAULT_ENCODER", "TWMAnswerConfig", "TWMAnswerModel", "TWMConfig", "TWMModel", "TWMProcessor"]
