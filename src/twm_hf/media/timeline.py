"""The interface of every video source: a timeline, and access to frames by their index in it."""

from collections.abc import Generator
from dataclasses import dataclass
from typing import NamedTuple, Protocol

import numpy as np
from numpy.typing import ArrayLike, NDArray

# Frame times are rounded, so one that is this close below a boundary counts as on it.
_STEP_TOLERANCE_SECONDS = 1e-4
_FRAME_TOLERANCE_SECONDS = 1e-6


def compute_step_index(seconds: ArrayLike, step: float) -> NDArray[np.int64]:
    """Return `floor(seconds / step)`, with a tolerance for the rounding of `seconds`."""
    return (np.add(seconds, _STEP_TOLERANCE_SECONDS) // step).astype(np.int64)


class Frame(NamedTuple):
    """An upright RGB image, [height, width, 3], and its presentation time."""

    seconds: float
    pixels: NDArray[np.uint8]


@dataclass(frozen=True)
class Timeline:
    """The properties of a video that need no decoding. Arrays have one entry per frame, in display order.

    Attributes:
        seconds: The presentation time of each frame.
        is_keyframe: Whether decoding can start at the frame.
        packet_bytes: The compressed size of the frame.
        duration: The length of the video, in seconds.
        width: The display width, after rotation and aspect ratio correction.
        height: The display height.
    """

    seconds: NDArray[np.float64]
    is_keyframe: NDArray[np.bool_]
    packet_bytes: NDArray[np.int32]
    duration: float
    width: int
    height: int

    def find_frames_in(self, start: float, end: float) -> slice:
        """Return the indices of the frames displayed from `start` to `end` seconds. There is at least one."""
        start_index = max(0, int(np.searchsorted(self.seconds, start + _FRAME_TOLERANCE_SECONDS, side="right")) - 1)
        end_index = int(np.searchsorted(self.seconds, end))
        return slice(start_index, max(start_index + 1, end_index))


class Video(Protocol):
    """A source of timed frames."""

    name: str
    timeline: Timeline
    frames_decoded: int

    def read(self, indices: NDArray[np.int64], *, size: tuple[int, int] | None = None) -> Generator[Frame]:
        """Yield one frame for each of the ascending `indices`, at `size` (width, height) or else at display size."""
