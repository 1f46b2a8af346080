"""The interfaces between a video and the code that builds tracks from it."""

from collections.abc import Callable, Generator, Hashable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Protocol

from .._utils.progress import ProgressCallback, ignore_progress
from ..media import Frame, Source
from ..media.audio import AudioSource
from ..storage.feature_cache import Arrays, FeatureCache
from ..types import Floats, Pixels, Seconds, Span, Track


class FrameSource(Protocol):
    """A video whose frames and audio can be read by time: an `IndexedVideo` for a file, a `LiveVideo` for a stream.

    Attributes:
        name: The name to use in messages.
        duration: The length in seconds. For a stream, the length so far.
        source: The file. None for a stream, and for frames in memory.
        cache: Where features that are derived from this video may be stored.
        warnings: One sentence for each part of the video that was omitted or replaced.
        frames_encoded: How many frames have gone through the vision encoder.
    """

    name: str
    duration: float
    source: Source | None
    cache: FeatureCache
    warnings: list[str]
    frames_encoded: int

    @property
    def audio(self) -> AudioSource | None:
        """The audio, or None if there is none."""

    @property
    def size(self) -> tuple[int, int]:
        """The display size of a frame, as (width, height)."""

    @property
    def frames_decoded(self) -> int:
        """How many frames have been decoded."""

    @property
    def time_origin(self) -> float:
        """The timestamp, on the container's clock, of time zero."""

    def get_frame_times(self, span: Span) -> Seconds:
        """Return the times of the readable frames that are displayed during `span`."""

    def get_frame_indices(self, seconds: Sequence[float]) -> list[int]:
        """Return the zero-based index of the frame at each time, or an empty list if frames are not numbered."""

    def has_audio_at(self, seconds: float) -> bool:
        """Return whether the audio at time `seconds` can be read."""

    def read_frames_at(self, seconds: Seconds, size: tuple[int, int] | None = None) -> Generator[Frame]:
        """Yield the frame displayed at each ascending time, at `size` (width, height) or else at display size."""

    def read_pixels_at(self, seconds: Seconds, size: tuple[int, int]) -> Iterator[Pixels]:
        """Yield the pixels of the frames that `read_frames_at` yields."""

    def fetch(self, key: Hashable, compute: Callable[[], Arrays]) -> Arrays:
        """Return the arrays that are cached for this video under `key`, or else the result of `compute`."""

    def fetch_each(self, key: Hashable, seconds: Seconds, compute: Callable[[Seconds], Iterable[Floats]]) -> Floats:
        """Return one row for each time in `seconds`. `compute` receives the times that are not cached under `key`."""

    def fetch_frame_features(
        self, key: Hashable, frames: list[Pixels], encode: Callable[[list[Pixels]], Floats]
    ) -> Floats:
        """Return one row for each frame. `encode` receives the frames that were not encoded under `key` recently."""


@dataclass(frozen=True)
class Block:
    """An interval of a video, from which an `EvidenceKind` builds a `Track`.

    Attributes:
        video: The video, for its `audio`, and for `read_frames_at` to read larger frames.
        start: The start time in seconds.
        end: The end time in seconds.
        shots: The span of each shot, and the time of its representative frame.
        pictures: The representative frames, as uint8 RGB at the vision encoder's input size.
        progress: A callback that slow work can call with the completed fraction.
        is_isolated: True if the audio outside the block may be unreadable, as in a stream.
    """

    video: FrameSource
    start: float
    end: float
    shots: Track = field(default_factory=lambda: Track([]))
    pictures: Sequence[Pixels] = ()
    progress: ProgressCallback = ignore_progress
    is_isolated: bool = False


class TrackBuilder(Protocol):
    """The query-independent half of an `EvidenceKind`, which documents the members."""

    @property
    def name(self) -> str:
        """The name of the kind."""

    @property
    def needs_pictures(self) -> bool:
        """Whether blocks must have shots and frames."""

    def track(self, block: Block) -> Track:
        """Build the track of one block."""

    def tracks(self, blocks: Sequence[Block]) -> Iterator[Track]:
        """Yield the track of each block."""

    def compute_digest(self, path: Path | None) -> str | None:
        """Return the cache key of the tracks of the video at `path`, or None if they must not be stored."""

    def __hash__(self) -> int:
        """Return a hash. The tracks of a kind without a digest are cached in memory under the kind itself."""
