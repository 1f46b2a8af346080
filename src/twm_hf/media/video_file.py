"""Random access to the frames of a video file, with a pool of decoders."""

import math
import threading
from collections.abc import Generator, Iterator
from contextlib import closing, contextmanager
from itertools import chain

import numpy as np
from av import VideoFrame
from numpy.typing import NDArray

from .._utils.concurrency import get_thread_count, map_ahead
from .decoder import Decoder, group_by_keyframe
from .display_times import Timestamps
from .errors import NoVideoError
from .frame_converter import FrameConverter, PlaneConverter
from .metadata import FileTimeline
from .probe import probe_media
from .source import Source
from .timeline import Frame, Timeline

# From this size on, converting a frame can take longer than decoding it.
_LARGE_PIXELS = 1920 * 1080
_MAX_CONVERTER_THREADS = 8
_MAX_CODEC_THREADS = 16
# The memory limits of one read: for converted frames that have not been yielded yet, and for decoders.
_MAX_BUFFERED_FRAME_BYTES = 128 << 20
_MAX_DECODER_BYTES = 640 << 20
# The estimated memory of a decoder: its reference frames, and the container's index.
_DECODER_BYTES_PER_PIXEL = 14
_DECODER_BYTES_PER_PACKET = 80
# Passes that alternate, such as the scan and OCR, each resume a separate decoder in a long keyframe interval.
_MAX_SUSPENDED_DECODERS = 3
# Reentrant, since the garbage collector can end a read at any time.
_LOCK = threading.RLock()


class VideoFile:
    """A video file, read lazily. Nothing stays open between reads, except within `keep_open`.

    Args:
        source: The file.
        timeline: An earlier result of `probe_media` for this file, which saves a pass over its packets.

    Raises:
        NoVideoError: The file has no video stream.
        MediaError: The file cannot be read.
    """

    def __init__(self, source: Source, timeline: FileTimeline | None = None) -> None:
        self.source = source
        self.name = source.name
        timeline = timeline or probe_media(source).timeline
        if timeline is None:
            raise NoVideoError(self.name, "it has no video stream")
        self.file_timeline = timeline
        self.timeline: Timeline = self.file_timeline
        self.frames_decoded = 0
        self._idle_decoders: list[Decoder] = []
        self._keep_open_count = 0

    @contextmanager
    def keep_open(self) -> Iterator[None]:
        """Keep decoders open for reuse by all reads in the `with` block.

        Each new decoder parses the file's index, and the allocator does not return that memory.
        """
        with _LOCK:
            self._keep_open_count += 1
        try:
            yield
        finally:
            with _LOCK:
                self._keep_open_count -= 1
            self._release_decoders([])

    def read(
        self,
        indices: NDArray[np.int64],
        *,
        size: tuple[int, int] | None = None,
        converter_class: type[FrameConverter | PlaneConverter] = FrameConverter,
    ) -> Generator[Frame]:
        """Decode frames by index. Keyframe intervals are decoded in parallel, as far as memory limits allow.

        Args:
            indices: Ascending indices into `timeline`.
            size: The output (width, height). The default is the display size.
            converter_class: The converter class, which determines the pixel format.

        Yields:
            One frame for each index. A damaged frame is replaced by an adjacent one, with that frame's time.

        Raises:
            MediaError: The file has changed or cannot be decoded.
        """
        timeline = self.file_timeline
        size = size or (timeline.width, timeline.height)
        pixel_count = math.prod(size)
        converter = converter_class(timeline.orientation, size)
        groups = group_by_keyframe(timeline, timeline.stamps[indices])
        max_group_length = max((len(timestamps) for _, timestamps in groups), default=1)
        max_buffered_groups = _MAX_BUFFERED_FRAME_BYTES // (3 * pixel_count * max_group_length)
        decoder_count = max(1, min(self._compute_max_decoders(), len(groups), max_buffered_groups))
        codec_threads = min(get_thread_count() // decoder_count, _MAX_CODEC_THREADS)
        decoders_by_thread: dict[int, Decoder] = {}

        def decode_group(group: tuple[int, Timestamps]) -> Iterator[tuple[int, VideoFrame]]:
            keyframe_index, timestamps = group
            thread_id = threading.get_ident() if decoder_count > 1 else 0
            with _LOCK:
                self._release_decoders([decoders_by_thread.pop(thread_id)] if thread_id in decoders_by_thread else [])
                decoder = self._acquire_idle_decoder(keyframe_index, int(timestamps[0]), codec_threads)
            decoders_by_thread[thread_id] = decoder or Decoder(self.source, timeline, codec_threads)
            return decoders_by_thread[thread_id].read_frames_at(keyframe_index, timestamps)

        def convert_frame(timed_frame: tuple[int, VideoFrame]) -> Frame:
            timestamp, frame = timed_frame
            index = np.searchsorted(timeline.stamps, timestamp, side="right") - 1
            return Frame(float(timeline.seconds[index]), converter(frame))

        def read_group(group: tuple[int, Timestamps]) -> list[Frame]:
            return [*map(convert_frame, decode_group(group))]

        with self.keep_open():
            try:
                if decoder_count > 1:
                    batches = map_ahead(read_group, groups, decoder_count, max_buffered_groups - decoder_count)
                    with closing(batches):
                        yield from chain.from_iterable(batches)
                else:
                    is_large = pixel_count >= _LARGE_PIXELS
                    converter_threads = min(get_thread_count(), _MAX_CONVERTER_THREADS) if is_large else 1
                    lookahead = 1 if converter_threads > 1 else 0
                    timed_frames = chain.from_iterable(map(decode_group, groups))
                    yield from map_ahead(convert_frame, timed_frames, converter_threads, lookahead)
            finally:
                self._release_decoders(list(decoders_by_thread.values()))

    def _acquire_idle_decoder(self, keyframe_index: int, timestamp: int, thread_count: int) -> Decoder | None:
        """Return the decoder that can resume nearest to `timestamp`, else a reusable one, else None.

        The caller must hold `_LOCK`.
        """
        distances = {decoder: decoder.get_resume_distance(keyframe_index, timestamp) for decoder in self._idle_decoders}
        resumable = {decoder: distance for decoder, distance in distances.items() if distance is not None}
        reusable = [decoder for decoder in self._idle_decoders if not decoder.is_suspended]
        if resumable:
            decoder = min(resumable, key=resumable.__getitem__)
        elif reusable:
            decoder = reusable[-1]
        elif len(self._idle_decoders) >= _MAX_SUSPENDED_DECODERS:
            decoder = self._idle_decoders[0]
        else:
            return None
        self._idle_decoders.remove(decoder)
        if resumable or decoder.thread_count == thread_count:
            return decoder
        decoder.close()
        return None

    def _release_decoders(self, decoders: list[Decoder]) -> None:
        """Return `decoders` to the pool. Outside `keep_open`, close all idle decoders."""
        with _LOCK:
            for decoder in decoders:
                self.frames_decoded += decoder.frames_decoded
                decoder.frames_decoded = 0
            self._idle_decoders += decoders
            if self._keep_open_count:
                return
            unused_decoders, self._idle_decoders = self._idle_decoders, []
        for decoder in unused_decoders:
            decoder.close()

    def _compute_max_decoders(self) -> int:
        """Return how many decoders the thread count and `_MAX_DECODER_BYTES` allow."""
        if not self.source.is_shareable:
            return 1
        reference_bytes = _DECODER_BYTES_PER_PIXEL * self.timeline.width * self.timeline.height
        index_bytes = _DECODER_BYTES_PER_PACKET * len(self.timeline.seconds)
        return min(get_thread_count(), _MAX_DECODER_BYTES // (reference_bytes + index_bytes))
