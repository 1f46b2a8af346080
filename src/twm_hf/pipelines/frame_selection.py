"""The frame selection pipeline, which is also the base class of the other pipelines."""

import os
import threading
from collections.abc import Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import replace
from inspect import signature
from itertools import batched
from typing import Any

from transformers import Pipeline

from ..indexing.indexed_video import IndexedVideo
from ..media.reader import is_single_video, unwrap_dataset_video
from ..model import TWMModel, TWMProcessor
from ..model.hub import HUB_OPTIONS
from ..runtime.loading import load_model
from ..search.working_memory import CacheDir, WorkingMemory
from ..selection import Selection

# A video under the key "video", with its options.
Item = dict[str, Any]

SELECT_OPTIONS = frozenset(signature(WorkingMemory.select).parameters) - {"self", "video"}

_OPEN_VIDEO_LOCK = threading.Lock()


class ModelLoader:
    """Replaces an Auto class, because `pipeline` passes `token` and `device_map` only to the model's loader."""

    @staticmethod
    def from_pretrained(name: str, *, dtype: Any = None, _from_pipeline: Any = None, **options: Any) -> TWMModel:
        """Load the model `name`, and store `options` on it for the pipeline, which loads its other models with them.

        `dtype` is ignored here, because the pipeline receives it directly.
        """
        model = load_model(name, device=None if "device_map" in options else "cpu", **options)
        model._pipeline_options = options
        return model


class FrameSelectionPipeline(Pipeline):
    """The task "twm-frame-selection": `WorkingMemory.select` for one video or many.

    Args:
        model: A `TWMModel`, a dual encoder such as SigLIP, or a `WorkingMemory`.
        processor: The model's processor. A `WorkingMemory` has its own.
        cache_dir: See `WorkingMemory`.
        **kwargs: Arguments for `transformers.Pipeline`, Hub options such as `token`, and default options for each call.

    Raises:
        ValueError: `processor` is None, and `model` is not a `WorkingMemory`.

    Example:
        >>> select = pipeline("twm-frame-selection")
        >>> select("match.mp4", query="a penalty", num_frames=4).seconds
        >>> select([{"video": "a.mp4", "query": "a goal"}, {"video": "b.mp4", "query": "a foul"}])
    """

    _option_names = SELECT_OPTIONS
    _text_option_name = "query"

    # The components that `transformers.pipeline` loads.
    _load_processor = True
    _load_tokenizer = False
    _load_image_processor = False
    _load_feature_extractor = False
    _load_video_processor = False

    def __init__(self, model: Any, processor: Any = None, cache_dir: CacheDir = None, **kwargs: Any) -> None:
        self._loading_options = vars(model).pop("_pipeline_options", {})
        self._loading_options |= {key: kwargs.pop(key) for key in HUB_OPTIONS if key in kwargs}
        memory = model if isinstance(model, WorkingMemory) else None
        if memory:
            model = memory.model
            processor = memory.processor
            kwargs["device"] = memory.model.device
        elif not isinstance(model, TWMModel):
            model = TWMModel.wrap(model)
        if processor is None:
            raise ValueError("`processor` is required unless `model` is a `WorkingMemory`, got None.")
        if not isinstance(processor, TWMProcessor):
            config = model.config.text_config or model.config.vision_config
            processor = TWMProcessor.wrap(processor.image_processor, processor.tokenizer, config)
        super().__init__(model, processor=processor, **kwargs)
        self.memory = memory or WorkingMemory(
            model, processor, cache_dir=cache_dir, dtype=kwargs.get("dtype"), hub_options=self._loading_options
        )

    def __call__(self, inputs: Any, text: str | None = None, /, *, batch_size: int | None = None, **kwargs: Any) -> Any:
        """Process one video or many.

        Args:
            inputs: A video, a dict with "video" and options, or an iterable of those.
            text: The query, or for question answering, the question.
            batch_size: The number of items that a host processes together.
            **kwargs: Options for all items. An item's own options override them.

        Returns:
            One result for one video, and a list for a list or a tuple. Any other iterable, such as a dataset, gives an
            iterator.

        Raises:
            TypeError: An option is unknown.
            ValueError: A dict has no key "video".
        """
        kwargs.pop("num_workers", None)  # Each video is decoded by several threads already.
        if text is not None:
            kwargs[self._text_option_name] = text
        options = self._preprocess_params | self._sanitize_parameters(**kwargs)[0]
        if is_single_video(inputs):
            item = self._add_selection(self.preprocess(inputs, **options))
            return self._forward([item])[0]

        items = (self.preprocess(row, **options) for row in _disable_video_decoding(inputs))
        selected_items = self.memory.map_videos(self._add_selection, items)
        batches = batched(selected_items, batch_size or self._batch_size or 1, strict=False)
        results: Iterator[Any] = (result for batch in batches for result in self._forward(batch))
        return list(results) if isinstance(inputs, list | tuple) else results

    def _sanitize_parameters(self, **kwargs: Any) -> tuple[dict[str, Any], dict[str, Any], dict[str, Any]]:
        """Validate the option names, and assign all options to the `preprocess` step."""
        unknown_names = sorted(kwargs.keys() - self._option_names)
        if unknown_names:
            valid_names = ", ".join(sorted(self._option_names))
            raise TypeError(f"Unknown option {unknown_names[0]!r}. Choose from: {valid_names}.")
        return kwargs, {}, {}

    def preprocess(self, inputs: Any, **options: Any) -> Item:
        """Return the video of one input with its options.

        Args:
            inputs: A video, or a row with the key "video". Empty values and columns that are not options are ignored.
            **options: The options of the call. Those of the row override them.

        Returns:
            A dict with "video" and the merged options.

        Raises:
            ValueError: The row has no key "video".
        """
        inputs = unwrap_dataset_video(inputs)
        if not isinstance(inputs, Mapping):
            return {"video": inputs, **options}
        if "video" not in inputs:
            raise ValueError(f'An item needs the key "video", but has only {list(inputs)}.')
        row = {name: value for name, value in inputs.items() if not _is_empty(value)}
        row_options = {name: row[name] for name in self._option_names if name in row}
        return {"video": inputs["video"], **options, **self._get_text_options(row, options), **row_options}

    def _get_text_options(self, row: Item, options: Item) -> Item:
        """Return the option that the text column of `row` sets: "question" and "text" are synonyms of "query"."""
        text = row.get("question", row.get("text"))
        return {} if text is None else {"query": text}

    def _add_selection(self, item: Item) -> Item:
        """Return a copy of `item` with its `Selection` under the key "selection"."""
        with self._get_video_lock(item):
            return item | {"selection": self._select_for_item(item)}

    def _get_video_lock(self, item: Item) -> AbstractContextManager[Any]:
        """Return a lock if the video is a file object or an `IndexedVideo`, which items may share, or else a no-op."""
        is_open = hasattr(item["video"], "read") or isinstance(item["video"], IndexedVideo)
        return _OPEN_VIDEO_LOCK if is_open else nullcontext()

    def _select_for_item(self, item: Item) -> Selection:
        return self.memory.select(**item)

    def _forward(self, items: Sequence[Item]) -> list[Any]:
        """Return the result for each item of a batch. The items already have their selections."""
        return [item["selection"] for item in items]

    def postprocess(self, model_outputs: Any) -> Any:
        """Return `model_outputs` unchanged. `Pipeline` requires this method."""
        return model_outputs

    def save_pretrained(self, save_directory: str | os.PathLike[str], **kwargs: Any) -> None:
        """Save the model and the processor to `save_directory`, as `WorkingMemory.save_pretrained` does."""
        self.memory.save_pretrained(save_directory, **kwargs)


def _disable_video_decoding(inputs: Any) -> Any:
    """Return a dataset whose "video" column yields paths or bytes instead of decoders. Other inputs are unchanged."""
    video_feature: Any = getattr(inputs, "features", {}).get("video")
    if hasattr(video_feature, "decode"):
        return inputs.cast_column("video", replace(video_feature, decode=False))
    return inputs


def _is_empty(value: Any) -> bool:
    """Return whether `value` is None or a string of only whitespace."""
    return value is None or (isinstance(value, str) and not value.strip())
