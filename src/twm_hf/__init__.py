"""Temporal Working Memory: the frames and sound of a long video that matter to a query."""

import sys
from importlib import import_module
from pathlib import Path
from typing import TYPE_CHECKING, Any

from .storage.package_files import BASE_CHECKPOINT

if TYPE_CHECKING:
    from .evidence.kind import EvidenceKind as EvidenceKind
    from .exporting.exporter import export as export
    from .hosts.host import Host as Host
    from .hosts.inputs import host_inputs as host_inputs
    from .hosts.messages import openai_messages as openai_messages
    from .hosts.remote import RemoteHost as RemoteHost
    from .indexing.frame_source import Block as Block
    from .indexing.indexed_video import IndexedVideo as IndexedVideo
    from .media import FrameList as FrameList
    from .media import MediaError as MediaError
    from .model import TWMAnswerModel as TWMAnswerModel
    from .model import TWMConfig as TWMConfig
    from .model import TWMModel as TWMModel
    from .model import TWMProcessor as TWMProcessor
    from .query.parser import Query as Query
    from .search.streaming import StreamingMemory as StreamingMemory
    from .search.video_index import VideoIndex as VideoIndex
    from .search.working_memory import WorkingMemory as WorkingMemory
    from .search_settings import SamplingConfig as SamplingConfig
    from .search_settings import SelectionConfig as SelectionConfig
    from .selection import Selection as Selection
    from .storage.feature_cache import FeatureCache as FeatureCache
    from .training import ChatCollator as ChatCollator
    from .training import MomentDataset as MomentDataset
    from .training import SoundPairs as SoundPairs
    from .training import TextPairs as TextPairs
    from .training import TWMCollator as TWMCollator
    from .training import TWMTrainer as TWMTrainer
    from .training import answer_inputs as answer_inputs
    from .training import collate_answers as collate_answers
    from .types import Evidence as Evidence
    from .types import Moment as Moment
    from .types import Track as Track

SAMPLE_VIDEO = Path(__file__).parent / "sample" / "sample.mp4"

_MODULES = {
    "Block": "indexing.frame_source",
    "ChatCollator": "training",
    "Evidence": "types",
    "EvidenceKind": "evidence.kind",
    "FeatureCache": "storage.feature_cache",
    "FrameList": "media",
    "Host": "hosts.host",
    "IndexedVideo": "indexing.indexed_video",
    "MediaError": "media",
    "Moment": "types",
    "MomentDataset": "training",
    "Query": "query.parser",
    "RemoteHost": "hosts.remote",
    "SamplingConfig": "search_settings",
    "Selection": "selection",
    "SelectionConfig": "search_settings",
    "SoundPairs": "training",
    "StreamingMemory": "search.streaming",
    "TWMAnswerModel": "model",
    "TWMCollator": "training",
    "TWMConfig": "model",
    "TWMModel": "model",
    "TWMProcessor": "model",
    "TWMTrainer": "training",
    "TextPairs": "training",
    "Track": "types",
    "VideoIndex": "search.video_index",
    "WorkingMemory": "search.working_memory",
    "answer_inputs": "training",
    "collate_answers": "training",
    "export": "exporting.exporter",
    "host_inputs": "hosts.inputs",
    "openai_messages": "hosts.messages",
}
# `import *` must work without the extras.
__all__ = ["BASE_CHECKPOINT", "SAMPLE_VIDEO"]
__all__ += [name for name, module in _MODULES.items() if module != "training"]


def __getattr__(name: str) -> Any:
    if name not in _MODULES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f".{_MODULES[name]}", __name__), name)


def __dir__() -> list[str]:
    return sorted(__all__)


# This registers the Auto classes and the pipelines. It takes seconds, which `twm --help` must not.
if "twm_command" not in sys.modules:
    import_module(".pipelines", __name__)
