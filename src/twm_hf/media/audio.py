"""Reading time ranges of a file's audio as mono samples, on the video's clock."""

import math
from collections.abc import Callable, Generator, Hashable, Iterable, Iterator
from contextlib import contextmanager
from functools import partial
from itertools import chain
from typing import Protocol

import av
import numpy as np
import torch
from av.container import InputContainer
from numpy.typing import NDArray
from torchaudio.functional import resample

from ..types import Samples
from .metadata import MAX_DURATION_SECONDS, AudioMetadata, MediaMetadata
from .mono import MonoChunk, MonoDecoder
from .packet_table import NO_TIMESTAMP, TICK_SECONDS, TableReader
from .source import Source
from .tracks import (
    AudioTrack,
    Packet,
    TrackChoice,
    build_missing_track_error,
    choose_track,
    demux,
    list_audio_streams,
    select_streams,
)

# How long before the target time a seek aims, on each attempt. Decoders need pre-roll, and some containers seek late.
_SEEK_MARGINS_SECONDS = (0.5, 4, 16)
# Up to this far ahead, decoding sequentially is faster than seeking.
_MAX_SEQUENTIAL_SECONDS = 3
# One chunk after a time may have a corrupt timestamp. This many in a row indicate a gap in the track.
_GAP_CHUNK_COUNT = 4
_MIN_SAMPLE_RATE_GCD = 10
# The track index of a part that has no decodable audio.
_NO_TRACK = -1


class AudioSource(Protocol):
    """Audio that can be read by time: a file's audio track, or a stream's ring buffer."""

    @property
    def identity(self) -> Hashable:
        """A value that changes with the audio's content, for cache keys."""

    def read(self, spans: Iterable[tuple[float, float]], sample_rate: int) -> Generator[Samples]:
        """Yield mono samples at `sample_rate` for each (start, end) in `spans`."""


class AudioFile:
    """One audio track of a file, read by time range. Create it with `AudioFile.open`.

    Args:
        source: The file.
        metadata: Its audio tracks and packet table.
        track_indices: The index of the track to read in each part. Only a concatenated file has several parts.
        origin: The video's time zero, in seconds on the container's clock.
    """

    def __init__(self, source: Source, metadata: AudioMetadata, track_indices: list[int], origin: float) -> None:
        self.source = source
        self.origin = origin
        self._metadata = metadata
        self._track_indices = track_indices

    @classmethod
    def open(cls, source: Source, metadata: MediaMetadata, track: TrackChoice = None) -> AudioFile | None:
        """Choose an audio track of a file.

        Args:
            source: The file.
            metadata: The result of `probe_media` for it.
            track: A track index or a language tag. None chooses the default track, as does a part without `track`.

        Returns:
            The track, or None if `track` is None and the file has no decodable audio.

        Raises:
            MediaError: If no part of the file has a decodable track that matches `track`.
        """
        tracks_by_part = metadata.audio.tracks
        if all(choose_track(tracks, track) is None for tracks in tracks_by_part):
            if track is None:
                return None
            raise build_missing_track_error(source.name, max(tracks_by_part, key=len), track)
        track_indices = []
        for tracks in tracks_by_part:
            track_index = choose_track(tracks, track, fall_back_to_default=True)
            track_indices.append(_NO_TRACK if track_index is None else track_index)
        return cls(source, metadata.audio, track_indices, metadata.origin)

    @property
    def identity(self) -> str:
        """A value that changes with the file's content and with the track, for cache keys."""
        return f"{self.source.identity}:{','.join(map(str, self._track_indices))}"

    def read(self, spans: Iterable[tuple[float, float]], sample_rate: int) -> Generator[Samples]:
        """Decode time ranges of the track.

        Args:
            spans: (start, end) in seconds, sorted by start. They may overlap.
            sample_rate: The sample rate of the result, in hertz.

        Yields:
            The mono samples of each span. They are zero where the track has no data.

        Raises:
            MediaError: If the file cannot be read, or has changed since it was opened.
        """
        with self._open_decoder() as decode_from:
            chunks: Iterator[MonoChunk] = iter(())
            buffered_chunks: list[MonoChunk] = []
            decoded_until = -math.inf
            for span_start, span_end in spans:
                start = span_start + self.origin
                end = span_end + self.origin
                if start > decoded_until + _MAX_SEQUENTIAL_SECONDS:
                    chunks = decode_from(start)
                    buffered_chunks = []
                buffered_chunks = [chunk for chunk in buffered_chunks if chunk.end > start]
                while not _has_reached_time(buffered_chunks, end):
                    chunk = next(chunks, None)
                    if chunk is None:
                        break
                    if chunk.end > start:
                        buffered_chunks.append(chunk)
                decoded_until = max(decoded_until, end, self.origin)
                self.source.check_unchanged()
                yield _merge_chunks(buffered_chunks, start, end, sample_rate)

    @contextmanager
    def _open_decoder(self) -> Iterator[Callable[[float], Iterator[MonoChunk]]]:
        """Open the file, and provide a function that decodes from shortly before a time on the container's clock."""
        parts = self._metadata.parts
        if not len(parts):
            with self.source.open() as container:
                yield partial(self._decode_after_seek, container)
            return

        track_indices, byte_offsets, timestamps = self._metadata.packets.T
        part_indices = np.searchsorted(parts[:, 0], byte_offsets, side="right") - 1
        is_in_track = track_indices == np.take(self._track_indices, part_indices)
        with TableReader(self.source, parts, byte_offsets[is_in_track], self._get_stream) as reader:
            timestamps = timestamps[is_in_track]
            yield partial(_decode_from_table, reader, timestamps, np.maximum.accumulate(timestamps))

    def _get_stream(self, container: InputContainer, part_index: int) -> av.AudioStream:
        return list_audio_streams(container, self.source.name)[self._track_indices[part_index]]

    def _decode_after_seek(self, container: InputContainer, time: float) -> Iterator[MonoChunk]:
        """Seek with growing margins until the first chunk starts by `time`, and return the chunks from there on."""
        stream = self._get_stream(container, 0)
        # `read` requests a time near the start only before anything has been read, so that needs no seek.
        needs_seek = time > self.origin + _MAX_SEQUENTIAL_SECONDS
        for margin in (*_SEEK_MARGINS_SECONDS, MAX_DURATION_SECONDS):
            if needs_seek:
                # FFmpeg seeks by a selected stream, and Matroska indexes only the video stream.
                select_streams(container, list(container.streams))
                container.seek(max(0, round((time - margin) * av.time_base)))
            chunks = MonoDecoder(stream).decode_all(demux(container, [stream]))
            first_chunk = next(chunks, None)
            starts_in_time = first_chunk is not None and first_chunk.start <= time
            is_past_end = first_chunk is None and margin >= _SEEK_MARGINS_SECONDS[-1]
            if not needs_seek or starts_in_time or is_past_end:
                break
        return chunks if first_chunk is None else chain([first_chunk], chunks)


def choose_default_audio_stream(container: InputContainer) -> av.AudioStream | None:
    """Return the audio stream that a player would play, or None if `container` has no decodable one."""
    streams = list_audio_streams(container, container.name)
    track_index = choose_track([AudioTrack.from_stream(stream) for stream in streams], None)
    return None if track_index is None else streams[track_index]


def resample_audio(samples: Samples, sample_rate: int, target_sample_rate: int) -> Samples:
    """Return mono `samples` converted from `sample_rate` to `target_sample_rate`."""
    if sample_rate == target_sample_rate or not len(samples):
        return samples
    # The filter's size grows with the reduced ratio of the rates, so an unusual rate is rounded, by at most 0.1%.
    if math.gcd(sample_rate, target_sample_rate) < _MIN_SAMPLE_RATE_GCD:
        sample_rate = round(sample_rate, -1)
    return np.asarray(resample(torch.from_numpy(samples), sample_rate, target_sample_rate).numpy())


def _decode_from_table(
    reader: TableReader, timestamps: NDArray[np.int64], max_timestamps: NDArray[np.int64], time: float
) -> Iterator[MonoChunk]:
    """Yield the chunks from shortly before `time` to the end of the file, for a format without a seek index.

    Args:
        reader: Reads the track's packets by their row in the packet table.
        timestamps: The normalized timestamp of each row, in units of `TICK_SECONDS`.
        max_timestamps: The cumulative maximum of `timestamps`, which can be searched.
        time: Seconds on the container's clock.
    """
    target_row = max_timestamps.searchsorted(round((time - _SEEK_MARGINS_SECONDS[0]) / TICK_SECONDS))
    # Start at the last row before `target_row` that has a timestamp of its own.
    row = int(max_timestamps.searchsorted(max_timestamps[target_row - 1])) if target_row else 0
    while row < len(timestamps):
        indexed_packets = reader.read_packets_from(row)
        packets = _assign_timestamps(indexed_packets, timestamps, reader.stream)
        yield from MonoDecoder(reader.stream).decode_all(packets)
        row = reader.end_row


def _assign_timestamps(
    indexed_packets: Iterator[tuple[int, Packet]], timestamps: NDArray[np.int64], stream: av.AudioStream
) -> Iterator[Packet]:
    """Yield the packet of each (row, packet), with its `pts` set to `timestamps[row]` in the time base of `stream`."""
    scale = TICK_SECONDS / float(stream.time_base)
    for row, packet in indexed_packets:
        timestamp = timestamps.item(row)
        packet.pts = None if timestamp == NO_TIMESTAMP else round(timestamp * scale)
        yield packet


def _has_reached_time(chunks: list[MonoChunk], time: float) -> bool:
    """Return whether one of the last `chunks` contains `time`, or they all follow a gap that contains it."""
    last_chunks = chunks[-_GAP_CHUNK_COUNT:]
    if len(last_chunks) == _GAP_CHUNK_COUNT and all(chunk.start > time for chunk in last_chunks):
        return True
    return any(chunk.start - 1 / chunk.sample_rate <= time <= chunk.end for chunk in last_chunks)


def _merge_chunks(chunks: list[MonoChunk], start: float, end: float, sample_rate: int) -> Samples:
    """Return the samples of `chunks` from `start` to `end` at `sample_rate`, with zeros in the gaps.

    All chunks of one sample rate are resampled together. Resampling each would cause a click at every boundary.
    """
    merged_samples = np.zeros(round((end - start) * sample_rate), np.float32)
    for source_rate in {chunk.sample_rate for chunk in chunks}:
        matching_chunks = [chunk for chunk in chunks if chunk.sample_rate == source_rate]
        samples = _copy_sample_range(matching_chunks, round(start * source_rate), round(end * source_rate))
        samples = resample_audio(np.nan_to_num(samples), source_rate, sample_rate)[: len(merged_samples)]
        merged_samples[: len(samples)] += samples
    return merged_samples


def _copy_sample_range(chunks: list[MonoChunk], start_index: int, end_index: int) -> Samples:
    """Return the samples from `start_index` to `end_index` of `chunks`, which share one sample rate."""
    samples = np.zeros(end_index - start_index, np.float32)
    for chunk in chunks:
        chunk_offset = round(chunk.start * chunk.sample_rate)
        overlap_start = max(chunk_offset, start_index)
        overlap_end = min(chunk_offset + len(chunk.samples), end_index)
        if overlap_start < overlap_end:
            overlap = chunk.samples[overlap_start - chunk_offset : overlap_end - chunk_offset]
            samples[overlap_start - start_index : overlap_end - start_index] = overlap
    return samples
