"""How a chat part names its video, and the cache that lets a later request name it by UUID."""

import threading
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from cachetools import TTLCache

_UUID_CACHE_BYTES = 1 << 29
_UUID_EXPIRY_SECONDS = 3600
# Each entry counts as at least this, which bounds their number.
_UUID_ENTRY_BYTES = 1 << 14


@dataclass(frozen=True)
class VideoReference:
    """The video that a chat part names.

    Attributes:
        url: Any string that `open_video` accepts. None if the part has only an identifier.
        uuid: vLLM's identifier, by which a later request can name the same video.
        frame_metadata: As for `decode_data_url`.
    """

    url: str | None
    uuid: str | None = None
    frame_metadata: Mapping[str, Any] = field(default_factory=dict)


class UuidCache:
    """Stores recent videos by UUID, in memory only. The upstream cannot cache them, since it gets only frames."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._references: TTLCache[tuple[str, str], VideoReference] = TTLCache(
            _UUID_CACHE_BYTES, _UUID_EXPIRY_SECONDS, getsizeof=_estimate_size
        )

    def resolve_reference(self, reference: VideoReference, credential: str) -> VideoReference:
        """Store a reference that has a URL and a UUID, or look up one that has only a UUID.

        Args:
            reference: From a chat part.
            credential: The request's Authorization header. Clients with different keys share no UUIDs.

        Returns:
            The stored reference if `reference` has no URL and its UUID is known, and otherwise `reference`.
        """
        if reference.uuid is None:
            return reference
        key = credential, reference.uuid
        with self._lock:
            if reference.url is None:
                return self._references.get(key, reference)
            self._references.pop(key, None)
            if _estimate_size(reference) <= _UUID_CACHE_BYTES:
                self._references[key] = reference
        return reference


def _estimate_size(reference: VideoReference) -> int:
    """Return the approximate memory use of a cache entry, in bytes."""
    return _UUID_ENTRY_BYTES + len(reference.url or "") + len(reference.uuid or "") + len(str(reference.frame_metadata))
