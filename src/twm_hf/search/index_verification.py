"""Check that a file is still the video from which its `VideoIndex` entry was computed.

The special cases of entries that were written in index format 1 are all here.
"""

from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from .._utils.time_indexing import sample_uniform_indices
from ..indexing.index_store import IndexEntry
from ..indexing.indexed_video import IndexedVideo
from ..media import MediaError, Source
from ..types import VISUAL_KIND, Track
from .working_memory import WorkingMemory

# To compare a file with an entry of format 1, this many frames are encoded again. Each must exceed the cosine.
_COMPARED_FRAME_COUNT = 3
_MIN_SAME_FRAME_COSINE = 0.8
_DURATION_TOLERANCE_SECONDS = 0.1


class VerifiedFile(NamedTuple):
    """The result of `verify_file`.

    Attributes:
        has_changed: Whether the file differs from the one that was indexed. False if it is unreachable.
        video: The opened file. For an unchanged file, None means that it is unreachable.
    """

    has_changed: bool
    video: IndexedVideo | None


def verify_file(memory: WorkingMemory, entry: IndexEntry, file: Path) -> VerifiedFile:
    """Compare `file` with its index entry, and open it unless it is known to have changed.

    Args:
        memory: Opens the file, and encodes frames if the stored identities are inconclusive.
        entry: The stored entry.
        file: The current path of the entry's video.

    Returns:
        Whether the file has changed, and the opened video. A `MediaError` is not raised.
    """
    has_changed = False
    video = None
    with suppress(MediaError):
        source = Source(file)
        has_changed = entry.content != source.content_identity and entry.identity != source.portable_identity
        if not has_changed:
            video = memory.open(file)
        elif _is_format_1(entry):
            # Without a content identity, a copy with a new modification time is indistinguishable from an edit.
            video = memory.open(file)
            has_changed = not _has_same_frames(memory, video, entry.tracks[VISUAL_KIND])
    return VerifiedFile(has_changed, video)


def needs_reranking(entry: IndexEntry) -> bool:
    """Return whether `entry` may have low-resolution features. Format 1 encoded all frames at full resolution."""
    return not _is_format_1(entry)


def _is_format_1(entry: IndexEntry) -> bool:
    """Return whether `entry` was written in index format 1, which has no content identity."""
    return not entry.content


def _has_same_frames(memory: WorkingMemory, video: IndexedVideo, shots: Track) -> bool:
    """Return whether `video` is long enough for the stored `shots`, and a few of its frames match their embeddings."""
    compared_shots = shots[sample_uniform_indices(len(shots), _COMPARED_FRAME_COUNT)]
    embeddings = memory.visual_evidence.embed(video, compared_shots.seconds)
    cosines = (embeddings * compared_shots.features).sum(axis=1)
    is_long_enough = shots.spans[-1, 1] < video.duration + _DURATION_TOLERANCE_SECONDS
    return bool(is_long_enough and cosines.min() > _MIN_SAME_FRAME_COSINE)
