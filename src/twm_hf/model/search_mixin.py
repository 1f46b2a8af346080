"""The search methods of `TWMModel`, in a mixin like Transformers' `GenerationMixin`.

This is the only module that imports from a higher layer. The import runs on the first search.
"""

from functools import cached_property
from typing import TYPE_CHECKING, Any, overload

from ..types import Moments
from .processing_twm import TWMProcessor

if TYPE_CHECKING:
    from ..search.working_memory import QueryInput, WorkingMemory
    from ..selection import Selection


class SearchMixin:
    """Adds `select` and `find` to `TWMModel`. Both delegate to `memory`."""

    _hub_options: dict[str, Any]

    @cached_property
    def memory(self: Any) -> WorkingMemory:
        """A `WorkingMemory` of this model, created on first use with the processor of `TWMProcessor.from_model`."""
        from ..search.working_memory import WorkingMemory  # noqa: PLC0415

        processor = TWMProcessor.from_model(self, **self._hub_options)
        return WorkingMemory(self, processor, hub_options=self._hub_options)

    @overload
    def select(
        self, video: Any, query: QueryInput | None = None, num_frames: int | None = None, **options: Any
    ) -> Selection: ...
    @overload
    def select(
        self, video: Any, query: list[Any], num_frames: int | None = None, **options: Any
    ) -> list[Selection]: ...
    def select(
        self, video: Any, query: Any = None, num_frames: int | None = None, **options: Any
    ) -> Selection | list[Selection]:
        """Select the frames and audio segments of `video` that are most relevant to `query`.

        Args:
            video: Any input that `WorkingMemory.select` accepts.
            query: A query, a list of queries, or None for an overview of the video.
            num_frames: The number of frames to select. By default that of `config.selection`.
            **options: For `WorkingMemory.select`.

        Returns:
            The selection, or a selection for each query of a list.

        Raises:
            ValueError: No processor can be loaded for this model.
        """
        return self.memory.select(video, query, num_frames, **options)

    @overload
    def find(self, video: Any, query: QueryInput, **options: Any) -> Moments: ...
    @overload
    def find(self, video: Any, query: list[Any], **options: Any) -> list[Moments]: ...
    def find(self, video: Any, query: Any, **options: Any) -> Moments | list[Moments]:
        """Find every moment of `video` that matches `query`.

        Args:
            video: Any input that `WorkingMemory.find` accepts.
            query: A query or a list of queries.
            **options: For `WorkingMemory.find`.

        Returns:
            The moments, or the moments for each query of a list.

        Raises:
            ValueError: No processor can be loaded for this model.
        """
        return self.memory.find(video, query, **options)

    def __getstate__(self: Any) -> dict[str, Any]:
        """Return the state to pickle, without `memory`, which is created again on first use."""
        state: dict[str, Any] = super().__getstate__()  # type: ignore[assignment]
        state.pop("memory", None)
        return state
