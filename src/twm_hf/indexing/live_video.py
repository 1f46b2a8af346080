"""The `FrameSource` of a stream, which retains only some of its frames, audio and track rows."""

import math
from collections.abc import Callable, Generator, Hashable, Iterable, Iterator, Sequence
from typing import Any

import numpy as np
import xxhash
from cachetools import LRUCache

from .._utils.time_indexing import find_frame_indices
from ..media import Frame, Source, Timeline
from ..media.live import LiveFrame, PacketRow
from ..media.timeline import compute_step_index
from ..search_settings import BLOCK_SECONDS
from ..storage.feature_cache import Arrays, FeatureCache
from ..types import Floats, Indices, Pixels, Samples, Seconds, Span, Track
from .audio_buffer import AudioRingBuffer
from .frame_source import Block, TrackBuilder
from .sampling import compute_block_indices, compute_step_seconds
from .scanner import Scanner

# Audio may arrive this long before the frames of the same time.
MAX_AUDIO_LEAD_SECONDS = 10
# Each track retains this many of its latest rows, and the rows within `_RETAINED_RADIUS_SECONDS` of a retained frame.
RECENT_ROW_COUNT = 2048

_RETAINED_RADIUS_SECONDS = 30
# A block ends early once its frames have this many pixels: just over a minute of 1080p at one frame per second.
_MAX_BLOCK_PIXELS = 61 * 1920 * 1080
_FEATURE_CACHE_SIZE = 512
_TIME_TOLERANCE_SECONDS = 1e-6
# A frame and a packet belong together if their times are equal to this many decimals.
_PACKET_TIME_DECIMALS = 4


class LiveVideo[Kind: TrackBuilder]:
    """Buffers a stream's sampled frames until they form a block, which is then scanned like a file's. Not thread-safe.

    Before each `add_frame`, the caller tests `is_block_boundary`. At a boundary it scores `build_current_tracks`, and
    passes the times of the frames to retain to `finish_block`. `FrameSource` documents the other members.

    Args:
        kinds: The kinds of evidence to build tracks for.
        scanner: Groups the frames of a block into shots.
        segment_seconds: The duration of the segments in which audio is retained.
        max_step_seconds: Shortens the sampling step, for the clips of a video encoder.

    Attributes:
        start: The start of the audio segment that contains the earliest frame or sample. Infinite before there is one.
        duration: The time up to which the stream has been received. The caller advances it for frames.
        step_seconds: The duration of a sampling step.
        pending_frames: The frames of the unfinished block, by time.
    """

    name = "<stream>"
    source: Source | None = None
    time_origin = 0.0
    frames_decoded = 0

    def __init__(
        self, kinds: Sequence[Kind], scanner: Scanner, segment_seconds: float, max_step_seconds: float = math.inf
    ) -> None:
        self.start = math.inf
        self.duration = 0.0
        self.frames_encoded = 0
        self.step_seconds = min(compute_step_seconds(scanner.effort), max_step_seconds)
        self.cache = FeatureCache(False)
        self.pending_frames: dict[float, LiveFrame] = {}
        self.warnings: list[str] = []
        self._scanner = scanner
        self._audio_buffer = AudioRingBuffer(segment_seconds)
        # The retained frames of finished blocks, followed by the pending ones.
        self._frames: dict[float, LiveFrame] = {}
        self._packets: list[PacketRow] = []
        self._feature_cache: LRUCache[Hashable, Floats] = LRUCache(_FEATURE_CACHE_SIZE)
        # The tracks of the finished blocks.
        self._tracks = {kind: Track([]) for kind in kinds}
        self._frame_kinds = [kind for kind in kinds if kind.needs_pictures]
        self._audio_kinds = [kind for kind in kinds if not kind.needs_pictures]
        self._block_start = 0.0
        self._block_index = 0
        # Audio can continue while no frames arrive, so the unfinished block of the audio kinds has a separate start.
        self._audio_block_start = math.inf

    @property
    def audio(self) -> AudioRingBuffer | None:
        """The retained audio, or None if none has arrived."""
        return self._audio_buffer if len(self._audio_buffer) else None

    @property
    def size(self) -> tuple[int, int]:
        """The (width, height) of the latest frame."""
        return next(reversed(self._frames.values())).size

    def get_frame_times(self, span: Span) -> Seconds:
        """Return the times of the retained and pending frames within `span`."""
        start, end = span
        return np.array([seconds for seconds in self._frames if start <= seconds < end])

    def get_frame_indices(self, seconds: Sequence[float]) -> list[int]:
        """Return an empty list: a stream's frames are not numbered."""
        return []

    def read_frames_at(self, seconds: Seconds, size: tuple[int, int] | None = None) -> Generator[Frame]:
        """Yield the last retained or pending frame at or before each time, at `size` or else at `self.size`."""
        frame_times = np.array(list(self._frames))
        for time in frame_times[find_frame_indices(frame_times, seconds)].tolist():
            yield Frame(time, self._frames[time].pixels(size or self.size))

    def read_pixels_at(self, seconds: Seconds, size: tuple[int, int]) -> Iterator[Pixels]:
        """Yield the pixels of `read_frames_at(seconds, size)`."""
        return (frame.pixels for frame in self.read_frames_at(seconds, size))

    def has_audio_at(self, seconds: float) -> bool:
        """Return whether the audio at time `seconds` is retained."""
        return self._audio_buffer.has_segment_at(seconds)

    def fetch(self, key: object, compute: Callable[[], Arrays]) -> Arrays:
        """Return `compute()`. A stream stores nothing under `key`."""
        return compute()

    def fetch_each(self, key: Hashable, seconds: Seconds, compute: Callable[[Seconds], Iterable[Floats]]) -> Floats:
        """Return the rows of `compute(seconds)`. A stream stores nothing by time."""
        return np.stack(list(compute(seconds)))

    def fetch_frame_features(
        self, key: Hashable, frames: list[Pixels], encode: Callable[[list[Pixels]], Floats]
    ) -> Floats:
        """Encode the `frames` whose pixels were not encoded recently. Each query scans the unfinished block again."""
        frame_keys = [(key, xxhash.xxh3_128_digest(np.ascontiguousarray(frame).data)) for frame in frames]
        features = {frame_key: self._feature_cache.get(frame_key) for frame_key in frame_keys}
        frames_by_key = dict(zip(frame_keys, frames, strict=True))
        missing_keys = [frame_key for frame_key, row in features.items() if row is None]
        if missing_keys:
            rows = encode([frames_by_key[frame_key] for frame_key in missing_keys])
            new_features = dict(zip(missing_keys, rows, strict=True))
            features.update(new_features)
            self._feature_cache.update(new_features.items())
        return np.array([features[frame_key] for frame_key in frame_keys])

    def is_block_boundary(self, frame: LiveFrame) -> bool:
        """Return whether the pending block must be finished before `frame` is added."""
        if not self.pending_frames:
            return False
        pixel_count = sum(math.prod(pending_frame.size) for pending_frame in self.pending_frames.values())
        return self._compute_block_index(frame) > self._block_index or pixel_count >= _MAX_BLOCK_PIXELS

    def add_packets(self, packets: Sequence[PacketRow]) -> None:
        """Record the times and sizes of `packets`, which control the sampling as they do for a file."""
        self._packets += packets

    def add_frame(self, frame: LiveFrame) -> None:
        """Append `frame` to the pending block. A second frame in a sampling step, its keyframe, replaces the first."""
        self._update_start(frame.seconds)
        if self.pending_frames:
            last_time = max(self.pending_frames)
            if compute_step_index(last_time, self.step_seconds) == compute_step_index(frame.seconds, self.step_seconds):
                del self.pending_frames[last_time]
                del self._frames[last_time]
        else:
            self._block_start = frame.seconds
            self._block_index = self._compute_block_index(frame)
        frame = frame._replace(packets=())
        self.pending_frames[frame.seconds] = frame
        self._frames[frame.seconds] = frame
        self.frames_decoded += 1

    def add_audio(self, seconds: float, sample_rate: int, samples: Samples) -> None:
        """Store mono `samples` that start at time `seconds`, and evict the audio that no frame or track needs."""
        self._update_start(seconds)
        previous_segment_count = len(self._audio_buffer)
        self._audio_buffer.write(seconds, sample_rate, samples)
        self.duration = max(self.duration, seconds + len(samples) / sample_rate - MAX_AUDIO_LEAD_SECONDS)
        if len(self._audio_buffer) > previous_segment_count:
            self._finish_overdue_audio_blocks()
            self._evict_audio()

    def build_current_tracks(self) -> dict[Kind, Track]:
        """Return each kind's track up to `duration`: the retained rows, followed by those of the pending block."""
        self._finish_overdue_audio_blocks()
        blocks = {}
        if self._audio_block_start < self.duration:
            blocks = self._build_audio_blocks(self.duration)
        if self.pending_frames and self._frame_kinds:
            reader = _PendingBlockReader(self, self._block_start, self._packets)
            (block,) = self._scanner(self, reader, [reader.frame_range])
            blocks |= dict.fromkeys(self._frame_kinds, block)
        return self._extend_tracks(blocks)

    def finish_block(self, tracks: dict[Kind, Track], retained_times: set[float]) -> None:
        """End the pending block at `duration`.

        Args:
            tracks: The result of `build_current_tracks`.
            retained_times: The times of the frames to retain, from this or an earlier block. All others are dropped.
        """
        self._frames = {seconds: frame for seconds, frame in self._frames.items() if seconds in retained_times}
        self.pending_frames = {}
        next_block_start = self.duration - _TIME_TOLERANCE_SECONDS
        self._packets = [
            (time, is_keyframe, size) for time, is_keyframe, size in self._packets if time >= next_block_start
        ]
        # An incomplete audio segment belongs to the next block.
        self._audio_block_start = max(self._audio_block_start, self._get_segment_start(self.duration))
        audio_tracks = {kind: tracks[kind].clip(0, self._audio_block_start) for kind in self._audio_kinds}
        self._store_tracks(tracks | audio_tracks)

    def _compute_block_index(self, frame: LiveFrame) -> int:
        """Return the index of the block of `frame`. In a stream without packets, every frame counts as a keyframe."""
        keyframe_time = frame.seconds
        if self._packets:
            max_time = frame.seconds + 10**-_PACKET_TIME_DECIMALS
            keyframe_times = [time for time, is_keyframe, _ in self._packets if is_keyframe and time <= max_time]
            keyframe_time = max(keyframe_times, default=0)
        return int(compute_block_indices(np.array(frame.seconds), np.array(keyframe_time), self._scanner.sampling))

    def _get_segment_start(self, seconds: float) -> float:
        """Return the start of the audio segment that contains the time `seconds`."""
        return max(0, seconds - seconds % self._audio_buffer.segment_seconds)

    def _update_start(self, seconds: float) -> None:
        """Lower `start` to include a frame or sample at time `seconds`. The first call also starts the audio block."""
        segment_start = self._get_segment_start(seconds)
        if self.start == math.inf:
            self._audio_block_start = segment_start
        self.start = min(self.start, segment_start)

    def _evict_audio(self) -> None:
        """Evict the audio that is neither at a retained frame nor needed for the tracks of the unfinished block."""
        if not self._audio_kinds:
            self._audio_buffer.evict_segments(self._frames.keys(), math.inf)
            return
        # A spoken line or a sound may extend into the segments before and after that of its frame.
        segment_seconds = self._audio_buffer.segment_seconds
        retained_times = [time + offset for time in self._frames for offset in (-segment_seconds, 0, segment_seconds)]
        self._audio_buffer.evict_segments(retained_times, self._audio_block_start)

    def _finish_overdue_audio_blocks(self) -> None:
        """Build and store the audio kinds' tracks for the blocks that no frame has ended, as behind a still image."""
        while self._audio_kinds:
            block_end = self._audio_block_start + BLOCK_SECONDS
            if block_end + MAX_AUDIO_LEAD_SECONDS >= self.duration:
                return
            self._store_tracks(self._extend_tracks(self._build_audio_blocks(block_end)))
            self._audio_block_start = block_end

    def _build_audio_blocks(self, end: float) -> dict[Kind, Block]:
        """Map each audio kind to the block of the unprocessed audio up to `end`."""
        return dict.fromkeys(self._audio_kinds, Block(self, self._audio_block_start, end, is_isolated=True))

    def _extend_tracks(self, blocks: dict[Kind, Block]) -> dict[Kind, Track]:
        """Return a copy of the stored tracks, in which each kind in `blocks` also has the rows of its block."""
        tracks = dict(self._tracks)
        for kind, block in blocks.items():
            block_track = kind.track(block).clip(block.start, block.end)
            tracks[kind] = Track.concatenate([tracks[kind], block_track])
        return tracks

    def _store_tracks(self, tracks: dict[Kind, Track]) -> None:
        """Replace the stored tracks by the rows of `tracks` that are recent, or near a retained frame."""
        frame_times = np.array([*self._frames, np.inf])
        for kind, track in tracks.items():
            starts, ends = track.spans.T
            next_frame_times = frame_times[frame_times.searchsorted(starts - _RETAINED_RADIUS_SECONDS)]
            is_near_frame = next_frame_times < ends + _RETAINED_RADIUS_SECONDS
            is_recent = np.arange(len(track)) >= len(track) - RECENT_ROW_COUNT
            self._tracks[kind] = track[is_near_frame | is_recent]


class _PendingBlockReader:
    """The pending block of a `LiveVideo`, as a `Video` for the scanner.

    The timeline has a row for every packet, but only one frame per sampling step exists. It replaces the step's others.

    Attributes:
        timeline: The times and packet sizes of the block.
        frame_range: The rows of `timeline` that are before the stream's `duration`. There is at least one.
    """

    name = LiveVideo.name
    frames_decoded = 0

    def __init__(self, video: LiveVideo[Any], start: float, packets: list[PacketRow]) -> None:
        self._video = video
        # A frame without a packet counts as a keyframe of one byte.
        rows = {round(time, _PACKET_TIME_DECIMALS): (time, True, 1) for time in (start, *video.pending_frames)}
        for packet in packets:
            time = packet[0]
            if start - _TIME_TOLERANCE_SECONDS <= time < video.duration + _TIME_TOLERANCE_SECONDS:
                rows[round(time, _PACKET_TIME_DECIMALS)] = packet
        seconds, is_keyframe, packet_bytes = map(np.array, zip(*sorted(rows.values()), strict=True))
        self.timeline = Timeline(seconds, is_keyframe, packet_bytes, video.duration, *video.size)
        frame_count = int(seconds.searchsorted(video.duration - _TIME_TOLERANCE_SECONDS))
        self.frame_range = slice(0, max(frame_count, 1))

    def read(self, indices: Indices, *, size: tuple[int, int] | None = None) -> Generator[Frame]:
        """Yield, for each timeline row in `indices`, the last pending frame up to the end of its sampling step."""
        step_seconds = self._video.step_seconds
        pending_times = np.array(list(self._video.pending_frames))
        pending_steps = compute_step_index(pending_times, step_seconds)
        requested_steps = compute_step_index(self.timeline.seconds[indices], step_seconds)
        positions = pending_steps.searchsorted(requested_steps, "right") - 1
        return self._video.read_frames_at(pending_times[positions], size)
