"""Search in a live stream, with a fixed amount of memory."""

import math
import os
import threading
import weakref
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import chain
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from .._utils.concurrency import BackgroundIterator
from ..indexing.live_video import MAX_AUDIO_LEAD_SECONDS, LiveVideo
from ..indexing.sampling import compute_decode_end
from ..media.defects import Defect, append_warning
from ..media.frame_list import as_image, resize_image
from ..media.live import AudioChunk, EndOfStream, LiveFrame, read_live
from ..media.live_input import LiveSource, describe_live_source
from ..media.mono import as_mono
from ..media.timeline import compute_step_index
from ..media.tracks import TrackChoice
from ..query.parser import Query
from ..selection import Selection, check_selection_size
from ..types import SAMPLE_RATE, Seconds
from .context import SelectionContext
from .options import EvidenceOption, resolve_search_options
from .pipeline import run_search
from .selection_builder import build_selection
from .strategies.auto import select_auto_frames
from .track_sources import StoredTrackSource
from .working_memory import WorkingMemory

_Event = LiveFrame | AudioChunk | EndOfStream

# Stream times are rounded to microseconds.
_TIME_DECIMALS = 6
# A frame may be this far before time zero, from a rounding error.
_TIME_TOLERANCE_SECONDS = 1e-9


@dataclass
class _OpenSource:
    """The state of a source that `watch` is reading, or can resume.

    Attributes:
        events: The frames, audio and defects of the source, which a background thread decodes.
        offset_seconds: Added to the source's times to convert them to stream times.
        suspended_frame_time: The time of the stream's last frame when `watch` last returned from this source.
        pending_event: An event that was taken from `events` and not yet added to the stream.
    """

    events: BackgroundIterator[_Event | Defect]
    offset_seconds: float
    suspended_frame_time: float
    pending_event: _Event | None = None


class StreamingMemory:
    """Retains the best-scoring frames of a stream, with their audio, and discards the rest. Thread-safe.

    Args:
        memory: Encodes frames, audio and queries.
        queries: The standing queries, for which frames are retained: one or several. None, alone or in a list, means
            an overview.
        capacity: How many frames are selected per standing query. By default the model's `num_frames`. Candidates for
            re-ranking are retained too: `rerank_count` of the model's `config.sampling`, times `effort`.
        diversity: See `WorkingMemory.select`.
        effort: See `WorkingMemory.select`.
        num_audio_segments: See `WorkingMemory.select`.
        evidence: See `WorkingMemory.select`. Here, "auto" depends only on the wording of the standing queries.

    Raises:
        ValueError: An option or a query is invalid.

    Example:
        >>> stream = StreamingMemory(WorkingMemory.from_pretrained(), "a fox")
        >>> stream.watch(sys.stdin.buffer)
        >>> stream.selection().seconds
    """

    def __init__(
        self,
        memory: WorkingMemory,
        queries: str | Sequence[str | None] | None = None,
        capacity: int | None = None,
        *,
        diversity: float | None = None,
        effort: float | None = None,
        num_audio_segments: int | None = None,
        evidence: EvidenceOption = "auto",
    ) -> None:
        self._options = resolve_search_options(
            memory.model.config.selection,
            num_frames=capacity,
            diversity=diversity,
            effort=effort,
            num_audio_segments=num_audio_segments,
        )
        self._visual = memory.visual_evidence
        self._scanner = memory.create_scanner(self._options.effort)
        self._plan = memory.plan_evidence(evidence)
        query_texts = [queries] if isinstance(queries, str) else queries or [None]
        self._queries = {text: self._parse_query(text) for text in query_texts}
        requested_names = {name for query in self._queries.values() for name in query.requested_kinds}
        kinds = self._plan.required + [kind for kind in self._plan.optional if kind.name in requested_names]
        self._needs_audio = self._options.num_audio_segments > 0 or not all(kind.needs_pictures for kind in kinds)
        processor = memory.processor
        self._video = LiveVideo(kinds, self._scanner, processor.segment_seconds, processor.clip_step_seconds)
        # For each standing query, the times of its frames from the finished blocks.
        self._retained_times: dict[str | None, list[float]] = {text: [] for text in query_texts}
        self._lock = threading.RLock()
        self._stop_event = threading.Event()
        self._last_frame_time = -math.inf
        # The default time of `push_audio`. None until there is a frame or audio.
        self._next_audio_time: float | None = None
        # The pipes from which `watch` returned before their end.
        self._suspended_sources: dict[object, _OpenSource] = {}

    @property
    def duration(self) -> float:
        """How many seconds of video have been received."""
        return self._video.duration

    def push(self, frame: Any, seconds: float) -> None:
        """Add a frame. Only the first frame of each sampling step is copied and processed.

        Args:
            frame: A PIL image, or a uint8 RGB array or tensor.
            seconds: The frame's time.

        Raises:
            ValueError: `frame` is not an image, or `seconds` is negative, not finite or not after the previous frame.
        """
        with self._lock:
            previous_time = self._last_frame_time
            if not max(previous_time, -_TIME_TOLERANCE_SECONDS) < seconds < math.inf:
                raise ValueError(f"`seconds` must be finite, at least 0 and after the previous frame, got {seconds}.")
            step_seconds = self._video.step_seconds
            is_first_frame = previous_time < 0
            step_index = compute_step_index(seconds, step_seconds)
            if is_first_frame or step_index > compute_step_index(previous_time, step_seconds):
                image = as_image(frame).copy()
                self._add_frame(LiveFrame(seconds, image.size, partial(resize_image, image)))
            self._last_frame_time = seconds
            frame_duration = min(seconds - previous_time, step_seconds)
            self._video.duration = round(seconds + frame_duration, _TIME_DECIMALS)

    def push_audio(self, samples: ArrayLike, seconds: float | None = None, sample_rate: int = SAMPLE_RATE) -> None:
        """Add audio.

        Args:
            samples: Floats from -1 to 1, or integer PCM, with any number of channels.
            seconds: The time of the first sample. By default the end of the previous audio, or else the first frame's.
            sample_rate: The number of samples per second.

        Raises:
            ValueError: `samples` is not audio, `seconds` is not finite, or `sample_rate` is not positive.
        """
        with self._lock:
            if seconds is None:
                seconds = self._next_audio_time or 0
            if not (math.isfinite(seconds) and sample_rate > 0):
                raise ValueError(
                    f"`seconds` must be finite and `sample_rate` positive, got {seconds} and {sample_rate}."
                )
            self._add_audio(AudioChunk(seconds, sample_rate, as_mono(samples)))

    def watch(
        self,
        source: LiveSource,
        *,
        end: float | None = None,
        input_format: str | None = None,
        patience: float = 10,
        audio_track: TrackChoice = None,
        progress: Callable[[float], object] = lambda _: None,
    ) -> None:
        """Read `source` until it ends or `stop` is called. Its times continue from `duration`.

        A pipe that is watched again resumes at its next frame.

        Args:
            source: A binary stream such as a pipe, a file that may still grow, a camera such as /dev/video0, or a URL
                (http, https, rtmp, rtmps, rtsp, rtsps, tcp, udp).
            end: Return when `duration` reaches this time.
            input_format: FFmpeg's name for the input format, such as "avfoundation" or "dshow" for a camera.
            patience: The timeout, in seconds, for a file to grow or a URL to send data.
            audio_track: See `WorkingMemory.select`.
            progress: A callback that receives `duration` after each sampled frame.

        Raises:
            MediaError: `source` cannot be read, or was interrupted. The retained frames remain usable.
        """
        self._stop_event.clear()
        self._release_closed_pipes(except_source=source)
        initial_duration = self.duration
        open_source = self._suspended_sources.pop(source, None)
        if open_source is None:
            open_source = self._open_source(source, input_format, patience, audio_track)
        elif open_source.suspended_frame_time != self._last_frame_time:
            # Frames from another source have been added meanwhile, and this one continues after them.
            suspended_time = max(open_source.suspended_frame_time, open_source.offset_seconds)
            open_source.offset_seconds += initial_duration - suspended_time

        offset_seconds = open_source.offset_seconds
        pending_events = [] if open_source.pending_event is None else [open_source.pending_event]
        try:
            for event in chain(pending_events, open_source.events.iterate_until(self._stop_event)):
                if isinstance(event, Defect):
                    with self._lock:
                        append_warning(self._video.warnings, describe_live_source(source), event.shift(offset_seconds))
                    continue
                # If `end` is reached or an exception occurs, the next call starts with this event.
                open_source.pending_event = event
                shifted_event = _shift_event(event, offset_seconds)
                with self._lock:
                    if end is not None and _is_past_end(shifted_event, end):
                        self._video.duration = max(end, initial_duration)
                        return
                    self._add_event(shifted_event)
                open_source.pending_event = None
                if isinstance(event, LiveFrame):
                    progress(self.duration)
        finally:
            self._close_or_suspend(source, open_source)

    def stop(self) -> None:
        """Make the running `watch` return. Call this from another thread, or from the `progress` callback."""
        self._stop_event.set()

    def selection(self, query: str | None = None, num_frames: int | None = None) -> Selection:
        """Select from the stream so far. This does not affect which frames are retained.

        Args:
            query: A standing query selects among its retained frames, and any other text among all retained frames.
                None means the standing query if there is exactly one, and else an overview.
            num_frames: The frame budget. By default `capacity`.

        Returns:
            The selection, which is empty before the first frame.

        Raises:
            ValueError: `query` or `num_frames` is invalid.
        """
        if query is None and len(self._queries) == 1:
            (query,) = self._queries
        parsed_query = self._queries[query] if query in self._queries else self._parse_query(query)
        options = self._options if num_frames is None else replace(self._options, num_frames=num_frames)
        with self._lock:
            candidate_times = self._get_candidate_times(query)
            if len(candidate_times) == 0:
                frames = np.zeros((0, 0, 0, 3), np.uint8)
                return Selection([], frames, [], [], self.duration, query, "stream", warnings=[*self._video.warnings])
            span = self._video.start, self.duration
            source = StoredTrackSource(self._video.build_current_tracks(), span, self._video)
            result = run_search(source, parsed_query, self._plan, options.effort)
            selected_times = select_auto_frames(result, parsed_query, span, candidate_times, options)
            context = SelectionContext(self._video, self._visual, span, parsed_query, query, options)
            return replace(build_selection(context, result, selected_times), strategy="stream")

    def _parse_query(self, text: str | None) -> Query:
        """Parse `text` and embed its targets, so that an unusable query fails before any frame is processed."""
        query = Query.parse(text)
        for target in query.targets:
            self._visual.embed_query(target)
        return query

    def _get_candidate_times(self, query_text: str | None) -> Seconds:
        """Return the times of a standing query's retained and pending frames. Any other query gets all frames."""
        if query_text in self._retained_times:
            return np.union1d(self._retained_times[query_text], list(self._video.pending_frames))
        return self._video.get_frame_times((0, np.inf))

    def _open_source(
        self, source: LiveSource, input_format: str | None, timeout_seconds: float, audio_track: TrackChoice
    ) -> _OpenSource:
        """Start decoding `source` in the background. Its time zero is the current `duration`."""
        offset_seconds = self.duration

        def compute_source_decode_end(seconds: Seconds, packet_bytes: NDArray[np.int32], end: float) -> float:
            """Apply `compute_decode_end`, which depends on stream times, to the times of `source`."""
            scanner = self._scanner
            decode_end = compute_decode_end(
                seconds + offset_seconds, packet_bytes, end + offset_seconds, scanner.effort, scanner.sampling
            )
            return decode_end - offset_seconds

        events = read_live(
            source,
            self._video.step_seconds,
            input_format=input_format,
            timeout_seconds=timeout_seconds,
            audio_track=audio_track,
            compute_decode_end=compute_source_decode_end,
        )
        open_source = _OpenSource(BackgroundIterator(events), offset_seconds, self._last_frame_time)
        weakref.finalize(open_source, open_source.events.close)
        return open_source

    def _close_or_suspend(self, source: LiveSource, open_source: _OpenSource) -> None:
        """Close a source that has ended or can be reopened by name. Keep an unfinished pipe for the next `watch`."""
        if open_source.events.is_finished or isinstance(source, str | os.PathLike):
            open_source.events.close()
        else:
            open_source.suspended_frame_time = self._last_frame_time
            self._suspended_sources[source] = open_source

    def _release_closed_pipes(self, except_source: LiveSource) -> None:
        """Stop decoding the suspended pipes that their owner has closed, other than `except_source`."""
        for pipe in list(self._suspended_sources):
            if pipe is not except_source and getattr(pipe, "closed", False):
                self._suspended_sources.pop(pipe).events.close()

    def _add_event(self, event: _Event) -> None:
        """Add a decoded `event`, whose times are stream times, and advance `duration`."""
        if isinstance(event, AudioChunk):
            self._add_audio(event)
        elif isinstance(event, EndOfStream):
            self._video.duration = event.seconds
        else:
            self._add_frame(event)
            self._last_frame_time = event.seconds
            self._video.duration = event.seconds + self._video.step_seconds

    def _add_frame(self, frame: LiveFrame) -> None:
        """Add a sampled `frame`. If it starts a new block, finish the pending block first."""
        check_selection_size(self._options.num_frames, *frame.size)
        self._video.add_packets(frame.packets)
        if self._next_audio_time is None:
            self._next_audio_time = frame.seconds
        if self._video.is_block_boundary(frame):
            self._finish_block(frame.seconds)
        self._video.add_frame(frame)

    def _add_audio(self, chunk: AudioChunk) -> None:
        """Store `chunk` if audio is selected or searched, and advance the default time of `push_audio`."""
        if self._needs_audio:
            self._video.add_audio(chunk.seconds, chunk.sample_rate, chunk.samples)
        self._next_audio_time = chunk.seconds + len(chunk.samples) / chunk.sample_rate

    def _finish_block(self, end: float) -> None:
        """End the pending block at time `end`, and discard all frames except the best for each standing query."""
        self._video.duration = end
        tracks = self._video.build_current_tracks()
        span = self._video.start, end
        retained_count = self._options.num_frames + round(self._options.effort * self._scanner.sampling.rerank_count)
        retained_times = {}
        for text, query in self._queries.items():
            # The source has no video, so nothing is re-ranked until `selection` is called.
            result = run_search(StoredTrackSource(tracks, span), query, self._plan)
            candidate_times = self._get_candidate_times(text)
            if result.ranking:
                retained_times[text] = result.ranking.select_top_frames(retained_count, candidate_times)
            else:
                retained_times[text] = select_auto_frames(result, query, span, candidate_times, self._options)
        self._video.finish_block(tracks, set(chain.from_iterable(retained_times.values())))
        self._retained_times = retained_times


def _shift_event(event: _Event, offset_seconds: float) -> _Event:
    """Return `event` with `offset_seconds` added to its time, and to those of its packets."""

    def shift_time(seconds: float) -> float:
        return round(seconds + offset_seconds, _TIME_DECIMALS)

    if isinstance(event, LiveFrame):
        packets = [(shift_time(seconds), is_keyframe, size) for seconds, is_keyframe, size in event.packets]
        return event._replace(seconds=shift_time(event.seconds), packets=packets)
    return event._replace(seconds=shift_time(event.seconds))


def _is_past_end(event: _Event, end: float) -> bool:
    """Return whether `event` shows that all frames before time `end` have arrived. Audio may arrive ahead of them."""
    if isinstance(event, AudioChunk):
        return event.seconds >= end + MAX_AUDIO_LEAD_SECONDS
    return event.seconds >= end
