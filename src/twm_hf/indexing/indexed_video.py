"""An opened video that computes its tracks on demand and caches them."""

import threading
from collections.abc import Callable, Generator, Hashable, Iterable, Iterator, Sequence
from contextlib import AbstractContextManager, closing, nullcontext
from dataclasses import dataclass
from functools import cached_property, partial
from itertools import batched, pairwise
from typing import Any
from weakref import WeakValueDictionary

import numpy as np
from cachetools import LRUCache

from .._utils.concurrency import map_ahead
from .._utils.heap import trim_heap
from .._utils.progress import ProgressCallback
from .._utils.time_indexing import find_frame_indices
from ..media import Frame, VideoFile
from ..media.reader import MediaReader, VideoInput
from ..media.tracks import TrackChoice
from ..search_settings import SamplingConfig
from ..storage.feature_cache import Arrays, FeatureCache, InMemoryCache
from ..types import Floats, Pixels, Seconds, Span, Track
from .frame_source import Block, TrackBuilder
from .sampling import compute_block_indices
from .scanner import Scanner

# This many blocks are decoded together, and then encoded together.
BLOCKS_PER_BATCH = 8

_BATCHES_PER_HEAP_TRIM = 4
_MAX_ARRAY_CACHE_BYTES = 512 * 2**20
_MAX_FRAME_CACHE_BYTES = 32 * 2**20

# One lock per cache and file. Of two threads that scan the same file, the second then finds the tracks in the cache.
_SCAN_LOCKS: WeakValueDictionary[Hashable, threading.RLock] = WeakValueDictionary()
_SCAN_LOCKS_MUTEX = threading.Lock()


class IndexedVideo(MediaReader):
    """The result of `WorkingMemory.open`, and the `FrameSource` of a file or of frames in memory. Thread-safe.

    Tracks are computed when first needed. They are cached per block, and blocks have fixed positions in the video, so
    searches of different time ranges share them.

    Args:
        video: A path, a URL, bytes, a binary file or frames.
        cache: The cache for the features of a file. Those of frames in memory are kept by this object only.
        audio_track: The audio track's zero-based index, or its language. By default the one a player would play.

    Attributes:
        cache: Where features that are derived from this video may be stored.
        frames_encoded: How many of its frames have gone through the vision encoder.
    """

    def __init__(self, video: VideoInput, cache: FeatureCache, *, audio_track: TrackChoice = None) -> None:
        super().__init__(video, cache, audio_track=audio_track)
        self.frames_encoded = 0
        self.cache = cache if self.source else FeatureCache(False)
        self._array_cache: LRUCache[Hashable, Arrays] = LRUCache(_MAX_ARRAY_CACHE_BYTES, _count_array_bytes)
        # The representative frames of recently scanned shots, by time and size.
        self._frame_cache: LRUCache[Hashable, Pixels] = LRUCache(_MAX_FRAME_CACHE_BYTES, lambda pixels: pixels.nbytes)
        self._cache_lock = threading.Lock()
        self._scan_lock = threading.RLock()
        cache_identity = self.cache if isinstance(self.cache, InMemoryCache) else self.cache.folder
        if self.source and cache_identity:
            with _SCAN_LOCKS_MUTEX:
                self._scan_lock = _SCAN_LOCKS.setdefault((cache_identity, self.source.identity), self._scan_lock)

    @property
    def frames_decoded(self) -> int:
        """How many of its frames have been decoded."""
        return self.video.frames_decoded if self.video else 0

    @property
    def time_origin(self) -> float:
        """The timestamp, on the container's clock, of time zero."""
        if isinstance(self.video, VideoFile):
            return self.video.file_timeline.origin
        return self.audio.origin if self.audio else 0

    def get_frame_indices(self, seconds: Sequence[float]) -> list[int]:
        """Return the zero-based index of the frame at each time in `seconds`. An audio file has none."""
        if self.video is None:
            return []
        return [int(index) for index in self.video.timeline.seconds.searchsorted(seconds)]

    def read_frames_at(self, seconds: Seconds, size: tuple[int, int] | None = None) -> Generator[Frame]:
        """Yield the frame displayed at each ascending time, at `size` (width, height) or else at display size."""
        return self.required_video.read(find_frame_indices(self.required_video.timeline.seconds, seconds), size=size)

    def read_pixels_at(self, seconds: Seconds, size: tuple[int, int]) -> Iterator[Pixels]:
        """Yield the pixels of `read_frames_at(seconds, size)`. Frames from a recent scan are not decoded again."""
        with self._cache_lock:
            cached_pixels = [self._frame_cache.get((time, size)) for time in seconds.tolist()]
        is_missing = [pixels is None for pixels in cached_pixels]
        with closing(self.read_frames_at(seconds[is_missing], size)) as decoded_frames:
            for pixels in cached_pixels:
                yield next(decoded_frames).pixels if pixels is None else pixels

    def keep_open(self) -> AbstractContextManager[None]:
        """Return a context manager within which consecutive reads reuse the open file and its decoders."""
        return self.video.keep_open() if isinstance(self.video, VideoFile) else nullcontext()

    def has_audio_at(self, seconds: float) -> bool:
        """Return whether the video has audio. All of a file's audio is readable, so `seconds` is ignored."""
        return self.audio is not None

    def fetch(self, key: Hashable, compute: Callable[[], Arrays]) -> Arrays:
        """Return the arrays that are cached for this video under `key`, or else cache and return `compute()`."""
        arrays = self._load_arrays(key)
        if arrays is None:
            arrays = compute()
            self._store_arrays(key, arrays)
        return arrays

    def fetch_each(self, key: Hashable, seconds: Seconds, compute: Callable[[Seconds], Iterable[Floats]]) -> Floats:
        """Return one row for each time in `seconds`. `compute` receives the times that are not cached under `key`."""
        times = seconds.tolist()
        rows_by_time = {}
        for time in times:
            if arrays := self._load_arrays((key, time)):
                rows_by_time[time] = arrays["row"]
        missing_times = [time for time in times if time not in rows_by_time]
        if missing_times:
            for time, row in zip(missing_times, compute(np.array(missing_times)), strict=True):
                rows_by_time[time] = row
                self._store_arrays((key, time), {"row": row})
        return np.stack([rows_by_time[time] for time in times])

    def fetch_frame_features(
        self, key: Hashable, frames: list[Pixels], encode: Callable[[list[Pixels]], Floats]
    ) -> Floats:
        """Return `encode(frames)`. A file's features are cached by time instead: see `fetch` and `build_tracks`."""
        return encode(frames)

    def build_tracks(
        self, kinds: Sequence[TrackBuilder], span: Span, scanner: Scanner, progress: ProgressCallback
    ) -> list[Track]:
        """Compute tracks, or load them from the cache. A block that several kinds lack is scanned only once.

        Args:
            kinds: The kinds of evidence.
            span: The time range to cover.
            scanner: Finds the shots, for the kinds that need frames.
            progress: A callback for the completed fraction of each pass.

        Returns:
            The track of each kind, clipped to `span`. For an audio file, it is empty if the kind needs frames.

        Raises:
            MediaError: The file cannot be read.
        """
        frame_kinds = [kind for kind in kinds if kind.needs_pictures]
        tracks = dict.fromkeys(frame_kinds, Track([]))
        with self._scan_lock, self.keep_open():
            if frame_kinds and self.video:
                frame_ranges = self._list_frame_ranges(span, scanner.sampling)
                tracks |= self._build_frame_tracks(frame_kinds, frame_ranges, scanner, progress)
            for kind in kinds:
                if not kind.needs_pictures:
                    tracks[kind] = kind.track(Block(self, *span, progress=progress))
        return [tracks[kind].clip(*span) for kind in kinds]

    def _build_frame_tracks(
        self, kinds: list[TrackBuilder], frame_ranges: list[slice], scanner: Scanner, progress: ProgressCallback
    ) -> dict[TrackBuilder, Track]:
        """Return the tracks of `kinds`, which need frames, over the blocks with these `frame_ranges`."""
        digests = {kind: kind.compute_digest(self.source.path if self.source else None) for kind in kinds}
        scanner_key = scanner.get_cache_key(*self.size)

        def build_key(kind: TrackBuilder, frame_range: slice) -> Hashable:
            return kind.name, digests[kind] or kind, scanner_key, frame_range.start

        # The arrays of each kind's track in each block, or None. A kind without a digest is cached by this object only.
        block_arrays: dict[TrackBuilder, dict[slice, Arrays | None]] = {kind: {} for kind in kinds}
        for kind in kinds:
            for frame_range in frame_ranges:
                key = build_key(kind, frame_range)
                block_arrays[kind][frame_range] = self._load_arrays(key, is_shared=bool(digests[kind]))

        def is_complete(frame_range: slice) -> bool:
            return all(block_arrays[kind][frame_range] is not None for kind in kinds)

        incomplete_ranges = [frame_range for frame_range in frame_ranges if not is_complete(frame_range)]
        complete_count = len(frame_ranges) - len(incomplete_ranges)
        if incomplete_ranges:
            progress(complete_count / len(frame_ranges))
        with closing(self._scan_in_batches(incomplete_ranges, scanner)) as batches:
            for blocks in batches:
                for kind in kinds:
                    missing_ranges = [frame_range for frame_range in blocks if block_arrays[kind][frame_range] is None]
                    tracks = kind.tracks([blocks[frame_range] for frame_range in missing_ranges])
                    for frame_range, track in zip(missing_ranges, tracks, strict=True):
                        arrays = track.to_arrays()
                        block_arrays[kind][frame_range] = arrays
                        self._store_arrays(build_key(kind, frame_range), arrays, is_shared=bool(digests[kind]))
                        if is_complete(frame_range):
                            complete_count += 1
                            progress(complete_count / len(frame_ranges))
        return {kind: _concatenate_block_arrays(block_arrays[kind].values()) for kind in kinds}

    def _scan_in_batches(self, frame_ranges: list[slice], scanner: Scanner) -> Generator[dict[slice, Block]]:
        """Yield the blocks of `frame_ranges`, `BLOCKS_PER_BATCH` at a time.

        An encoder on the CPU needs all cores, so decoding pauses while the caller encodes a batch. With an accelerator,
        the next batch is decoded meanwhile.
        """
        can_prefetch = scanner.is_accelerated and (self.source is None or self.source.is_shareable)
        thread_count = 2 if can_prefetch else 1
        range_batches = batched(frame_ranges, BLOCKS_PER_BATCH, strict=False)
        with closing(map_ahead(partial(self._scan_blocks, scanner=scanner), range_batches, thread_count)) as batches:
            for batch_number, blocks in enumerate(batches, 1):
                if batch_number % _BATCHES_PER_HEAP_TRIM == 0:
                    trim_heap()
                yield blocks

    def _scan_blocks(self, frame_ranges: Sequence[slice], scanner: Scanner) -> dict[slice, Block]:
        """Return the block of each of `frame_ranges`. One whose shots are cached decodes frames only on access."""
        frame_size = scanner.compute_frame_size(*self.size)
        scanner_key = scanner.get_cache_key(*self.size)
        blocks = {}
        for frame_range in frame_ranges:
            if arrays := self._load_arrays(("shots", scanner_key, frame_range.start)):
                shots = Track.from_arrays(arrays)
                start, _ = shots.get_span(0)
                _, end = shots.get_span(-1)
                blocks[frame_range] = Block(self, start, end, shots, _LazyFrames(self, shots.seconds, frame_size))

        missing_ranges = [frame_range for frame_range in frame_ranges if frame_range not in blocks]
        if missing_ranges:
            for frame_range, block in zip(
                missing_ranges, scanner(self, self.required_video, missing_ranges), strict=True
            ):
                blocks[frame_range] = block
                self._store_arrays(("shots", scanner_key, frame_range.start), block.shots.to_arrays())
                with self._cache_lock:
                    for time, pixels in zip(block.shots.seconds.tolist(), block.pictures, strict=True):
                        self._frame_cache[time, frame_size] = pixels
        return {frame_range: blocks[frame_range] for frame_range in frame_ranges}

    def _list_frame_ranges(self, span: Span, sampling: SamplingConfig) -> list[slice]:
        """Return the range of frame indices of each block that overlaps `span`."""
        timeline = self.required_video.timeline
        keyframe_seconds = np.maximum.accumulate(np.where(timeline.is_keyframe, timeline.seconds, 0))
        block_indices = compute_block_indices(timeline.seconds, keyframe_seconds, sampling)
        block_starts = np.flatnonzero(np.diff(block_indices, prepend=-1)).tolist()
        span_frames = timeline.find_frames_in(*span)
        return [
            slice(start, stop)
            for start, stop in pairwise([*block_starts, len(block_indices)])
            if start < span_frames.stop and stop > span_frames.start
        ]

    def _load_arrays(self, key: Hashable, *, is_shared: bool = True) -> Arrays | None:
        """Return the arrays under `key` from this object, or with `is_shared` from `self.cache`, or else None."""
        with self._cache_lock:
            arrays = self._array_cache.get(key)
        if arrays is None and is_shared and self.source:
            arrays = self.cache.get((self.source.identity, key))
            if arrays:
                self._store_arrays(key, arrays, is_shared=False)
        return arrays

    def _store_arrays(self, key: Hashable, arrays: Arrays, *, is_shared: bool = True) -> None:
        """Store `arrays` under `key` in this object, and with `is_shared` also in `self.cache`."""
        with self._cache_lock:
            self._array_cache[key] = arrays
        if is_shared and self.source:
            self.cache.put((self.source.identity, key), arrays)


@dataclass
class _LazyFrames(Sequence[Pixels]):
    """The frames of `video` at the times `seconds`, which are all decoded when the first one is accessed."""

    video: IndexedVideo
    seconds: Seconds
    size: tuple[int, int]

    def __len__(self) -> int:
        return len(self.seconds)

    def __getitem__(self, index: Any) -> Any:
        return self._decoded_frames[index]

    @cached_property
    def _decoded_frames(self) -> list[Pixels]:
        return list(self.video.read_pixels_at(self.seconds, self.size))


def _count_array_bytes(arrays: Arrays) -> int:
    return sum(array.nbytes for array in arrays.values())


def _concatenate_block_arrays(block_arrays: Iterable[Arrays | None]) -> Track:
    """Join the serialized tracks of consecutive blocks into one track."""
    return Track.concatenate([Track.from_arrays(arrays) for arrays in block_arrays if arrays])
