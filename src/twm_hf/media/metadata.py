"""The result of `probe_media`, and its conversion to arrays for the cache."""

import json
from collections.abc import Mapping
from dataclasses import dataclass, fields
from typing import Any

import numpy as np
from numpy.typing import NDArray

from .defects import Defect
from .frame_converter import Orientation
from .timeline import Timeline
from .tracks import AudioTrack

MAX_DURATION_SECONDS = 7 * 24 * 3600


@dataclass(frozen=True)
class FileTimeline(Timeline):
    """A timeline with the data needed to decode its frames. The last frame is displayed until the audio ends.

    The field names are keys in the cache.

    Attributes:
        stamps: Each frame's timestamp, in the stream's time base or, if `parts` is not empty, in units of
            `TICK_SECONDS`.
        key_stamps: The timestamps of the keyframes, including those that an edit list hides.
        reorder_delay: -1 if packets have presentation times. Otherwise, as in AVI, the n-th decoded frame has the
            n-th timestamp, and this is the number of packets by which the decoder's output lags its input.
        origin: The first displayed frame's time on the container's clock, in seconds.
        orientation: The transform that makes a decoded frame upright.
        parts: The byte range of each part, for a `TableReader`. Empty, like the fields below, if the container can
            seek by time.
        positions: The byte offset of each video packet, for a `TableReader`.
        packet_stamps: The timestamp of each packet in `positions`.
        key_rows: For each of `key_stamps`, the index of its packet in `positions`.
    """

    stamps: NDArray[np.int64]
    key_stamps: NDArray[np.int64]
    reorder_delay: int
    origin: float
    orientation: Orientation
    parts: NDArray[np.int64]
    positions: NDArray[np.int64]
    packet_stamps: NDArray[np.int64]
    key_rows: NDArray[np.int64]


@dataclass(frozen=True)
class AudioMetadata:
    """A file's audio tracks.

    Attributes:
        tracks: The audio tracks of each part.
        parts: As in `FileTimeline`.
        packets: The track index, byte offset and timestamp of each packet, [packets, 3]. Empty if `parts` is.
    """

    tracks: list[list[AudioTrack]]
    parts: NDArray[np.int64]
    packets: NDArray[np.int64]


@dataclass(frozen=True)
class MediaMetadata:
    """The properties of a file's video and audio.

    Attributes:
        timeline: The video frames, or None for an audio-only file.
        audio: The audio tracks.
        origin: Time zero on the container's clock: the first frame, or without video the first sample.
        duration: The seconds from `origin` to the end of the longest stream.
        defects: What is omitted or replaced, with times counted from `origin`.
    """

    timeline: FileTimeline | None
    audio: AudioMetadata
    origin: float
    duration: float
    defects: list[Defect]

    def to_arrays(self) -> dict[str, Any]:
        """Return the metadata as keyword arguments for `numpy.savez`."""
        timeline_arrays = vars(self.timeline) if self.timeline else {"parts": self.audio.parts}
        return timeline_arrays | {
            "origin": self.origin,
            "duration": self.duration,
            "defects": json.dumps(self.defects),
            "tracks": json.dumps(self.audio.tracks),
            "sound_packets": self.audio.packets,
        }

    @classmethod
    def from_arrays(cls, arrays: Mapping[str, NDArray[Any]]) -> MediaMetadata:
        """Rebuild the metadata from the saved `arrays` of `to_arrays`."""
        values: dict[str, Any] = {name: array if array.ndim else array.item() for name, array in arrays.items()}
        timeline = None
        if "stamps" in values:
            values["orientation"] = tuple(values["orientation"].tolist())
            timeline = FileTimeline(**{field.name: values[field.name] for field in fields(FileTimeline)})
        tracks = [[AudioTrack(*track) for track in part] for part in json.loads(values["tracks"])]
        audio = AudioMetadata(tracks, values["parts"], values["sound_packets"])
        defects = [Defect(*defect) for defect in json.loads(values["defects"])]
        return cls(timeline, audio, values["origin"], values["duration"], defects)
