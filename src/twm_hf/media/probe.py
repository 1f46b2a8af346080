"""Build a file's metadata from one pass over its packets: the time of every frame, and where the audio ends."""

from contextlib import closing
from itertools import chain

import numpy as np

from .defects import Defect
from .metadata import MAX_DURATION_SECONDS, FileTimeline, MediaMetadata
from .packet_scan import IS_HIDDEN, IS_KEYFRAME, TIMESTAMP, IndexedScan, PacketScan
from .source import Source
from .stream_scan import StreamScan
from .tracks import STREAM_FORMATS

# Encoders pad audio to whole packets. Audio that ends less than this after the video does not extend the duration.
_PADDING_SECONDS = 0.25
# Audio that starts less than this before the first frame is encoder delay or interleaving, and is not reported.
_AUDIO_LEAD_SECONDS = 1
# For a video of a single frame that states no duration.
_DEFAULT_FRAME_SECONDS = 1 / 25


def probe_media(source: Source) -> MediaMetadata:
    """Read the metadata of `source` from its packets, decoding only where timestamps are missing or suspect.

    Args:
        source: The file.

    Returns:
        Its timeline, audio tracks, duration and defects.

    Raises:
        MediaError: The file is damaged, has no decodable stream, or is longer than `MAX_DURATION_SECONDS`.
    """
    with source.translate_errors(), closing(source.open_parts()) as parts:
        start, container = next(parts)
        format_name = container.format.name
        scan: PacketScan
        if format_name in STREAM_FORMATS:
            scan = StreamScan(source, chain([(start, container)], parts))
        else:
            scan = IndexedScan(source, container)
        is_truncated = source.is_truncated(format_name)
        source.check_unchanged()
    return _build_metadata(scan, is_truncated=is_truncated)


def compute_total_duration(video_end: float, audio_end: float) -> float:
    """Return the later of `video_end` and `audio_end`, in seconds, ignoring the padding of the last audio packet."""
    return round(audio_end if audio_end > video_end + _PADDING_SECONDS else video_end, 6)


def _build_metadata(scan: PacketScan, *, is_truncated: bool) -> MediaMetadata:
    timeline = _build_timeline(scan) if scan.has_video else None
    if timeline is not None:
        origin = timeline.origin
        duration = timeline.duration
    elif scan.first_sample_time is not None:
        origin = scan.first_sample_time
        duration = round(scan.audio_end - origin, 6)
    else:
        raise scan.source.build_error(_describe_missing_streams(scan))

    if duration > MAX_DURATION_SECONDS:
        raise scan.source.build_error(
            f"it lasts {duration / 3600:,.0f} hours, above the limit of {MAX_DURATION_SECONDS // 3600}"
        )
    if duration <= 0:
        raise scan.source.build_error(f"its audio has no length (duration={duration} s)")

    defects = []
    if is_truncated:
        defects.append(Defect("the data is truncated or still being written, so nothing later is read", duration))
    audio_lead = origin - scan.audio_start
    if timeline is not None and audio_lead > _AUDIO_LEAD_SECONDS:
        defects.append(Defect(f"{audio_lead:.1f} s of audio before the first frame are omitted"))
    defects += (defect.shift(-origin) for defect in scan.defects)
    return MediaMetadata(timeline, scan.audio, origin, duration, defects)


def _describe_missing_streams(scan: PacketScan) -> str:
    """Return the error cause for a file that has neither video nor a decodable audio sample."""
    if any(track.codec for part_tracks in scan.audio.tracks for track in part_tracks):
        return "none of its audio can be decoded"
    if any(scan.audio.tracks):
        return "its audio codec is not supported"
    return "it has no video or audio stream"


def _build_timeline(scan: PacketScan) -> FileTimeline:
    """Sort the displayable packets of `scan` by time. Those before the first decodable frame are reported to `scan`."""
    table = scan.packet_table
    is_visible = table[:, IS_HIDDEN] == 0
    if scan.first_frame is None or not is_visible.any():
        raise scan.source.build_error("none of its frames can be decoded")

    keyframe_rows = np.flatnonzero(table[:, IS_KEYFRAME])
    keyframe_timestamps, keyframe_order = np.unique(table[keyframe_rows, TIMESTAMP], return_index=True)
    keyframe_rows = keyframe_rows[keyframe_order]
    first_timestamp = scan.first_frame_timestamp
    if first_timestamp is None:
        first_timestamp = int(keyframe_timestamps[0] if len(keyframe_timestamps) else table[0, TIMESTAMP])
    frame_table = table[is_visible & (table[:, TIMESTAMP] >= first_timestamp)]
    scan.report_undecodable_start(int(is_visible.sum()) - len(frame_table))

    timestamps, display_order = np.unique(frame_table[:, TIMESTAMP], return_index=True)
    _, durations, packet_bytes, is_keyframe, _ = frame_table[display_order].T
    origin = float(timestamps[0] * scan.time_base)
    seconds = np.round((timestamps - timestamps[0]) * scan.time_base, 6)
    if durations[-1] > 0:
        last_frame_seconds = durations[-1] * scan.time_base
    elif len(seconds) > 1:
        last_frame_seconds = float(np.median(np.diff(seconds)))
    else:
        last_frame_seconds = _DEFAULT_FRAME_SECONDS
    video_end = float(seconds[-1] + last_frame_seconds)

    reorder_delay = -1
    if scan.uses_decoding_order:
        reorder_delay = int(timestamps.searchsorted(scan.first_output_timestamp or timestamps[0]))
    has_positions = len(scan.positions) > 0
    width, height = scan.display_size
    return FileTimeline(
        seconds=seconds,
        is_keyframe=is_keyframe.astype(bool),
        packet_bytes=packet_bytes.astype(np.int32),
        duration=compute_total_duration(video_end, scan.audio_end - origin),
        width=width,
        height=height,
        stamps=timestamps,
        key_stamps=keyframe_timestamps,
        reorder_delay=reorder_delay,
        origin=origin,
        orientation=scan.orientation,
        parts=scan.audio.parts,
        positions=scan.positions,
        packet_stamps=table[:, TIMESTAMP].copy() if has_positions else np.zeros(0, np.int64),
        key_rows=keyframe_rows if has_positions else np.zeros(0, np.int64),
    )
