"""Detect truncation in formats that do not state their size. Demuxers read such a file as a shorter one."""

import re
from typing import IO

from .completeness import MATROSKA_SEGMENT_ID, MATROSKA_SIGNATURE, is_mp4, read_boxes

_TAIL_BYTES = 1 << 17
# The size of a transport stream packet, and the offset of its sync byte.
_TS_LAYOUTS = ((188, 0), (192, 4), (204, 0))
_TS_SYNC_RUN = b"G" * 3
_PES_HEADER = re.compile(rb"(?s)\0\0\x01[\xbb-\xff](..)")
_OGG_PAGE_HEADER_BYTES = 27
_FLV_TAG_HEADER_BYTES = 11
_EBML_HEADER_BYTES = 12


def is_truncated(file: IO[bytes], size: int, header: bytes, format_name: str) -> bool:
    """Check whether a file ends inside one of its container's units. A cut between two units is not detectable.

    Args:
        file: The seekable file.
        size: Its size in bytes.
        header: Its first bytes.
        format_name: FFmpeg's name for its demuxer.

    Returns:
        Whether the last unit is incomplete. False for formats that are not checked.
    """
    if is_mp4(header):
        return _has_incomplete_fragment(file, size)
    if header.startswith(MATROSKA_SIGNATURE):
        return _has_incomplete_element(file, size)
    tail_start = file.seek(max(0, size - _TAIL_BYTES))
    tail = file.read(size - tail_start)
    if format_name == "mpegts":
        return _has_incomplete_ts_packet(tail)
    if format_name == "mpeg":
        packet_ends = [match.end() + int.from_bytes(match[1]) for match in _PES_HEADER.finditer(tail)]
        return bool(packet_ends) and packet_ends[-1] > len(tail) and len(tail) not in packet_ends
    if format_name == "ogg":
        return _has_incomplete_ogg_page(tail)
    if format_name in ("flv", "live_flv"):
        return _has_incomplete_flv_tag(file, size, int.from_bytes(tail[-4:]))
    return False


def _has_incomplete_fragment(file: IO[bytes], size: int) -> bool:
    boxes = list(read_boxes(file, size))
    if not any(box_type == b"moof" for box_type, _, _ in boxes):
        return False
    box_type, start, length = boxes[-1]
    file.seek(start + length + 4)
    return box_type == b"moof" or file.read(4) in (b"moof", b"mdat")


def _has_incomplete_element(file: IO[bytes], size: int) -> bool:
    """Skip each EBML element of known size, and enter those of unknown size."""
    position = 0
    while position < size:
        file.seek(position)
        header = file.read(_EBML_HEADER_BYTES).ljust(_EBML_HEADER_BYTES, b"\xff")
        id_bytes = 9 - header[0].bit_length()
        if id_bytes > 4 or not header[id_bytes]:
            return False
        size_bytes = 9 - header[id_bytes].bit_length()
        unknown_size = (1 << 7 * size_bytes) - 1
        element_size = int.from_bytes(header[id_bytes : id_bytes + size_bytes]) & unknown_size
        position += id_bytes + size_bytes
        if element_size != unknown_size:
            position += element_size
            if header.startswith(MATROSKA_SEGMENT_ID):
                break
    return position > size


def _has_incomplete_ts_packet(tail: bytes) -> bool:
    """Return whether `tail` lacks sync bytes at whole numbers of packets from its end."""
    sync_runs = (tail[sync_offset - packet_bytes :: -packet_bytes] for packet_bytes, sync_offset in _TS_LAYOUTS)
    return not any(run.startswith(_TS_SYNC_RUN) for run in sync_runs)


def _has_incomplete_ogg_page(tail: bytes) -> bool:
    page = tail[max(tail.rfind(b"OggS\0"), 0) :]
    if len(page) < _OGG_PAGE_HEADER_BYTES:
        return True
    table_end = _OGG_PAGE_HEADER_BYTES + page[_OGG_PAGE_HEADER_BYTES - 1]
    return table_end + sum(page[_OGG_PAGE_HEADER_BYTES:table_end]) > len(page)


def _has_incomplete_flv_tag(file: IO[bytes], size: int, tag_bytes: int) -> bool:
    """Return whether `tag_bytes`, the size that follows the last tag, differs from the size in that tag's header."""
    if tag_bytes + 4 > size:
        return True
    file.seek(size - 4 - tag_bytes + 1)
    return int.from_bytes(file.read(3)) + _FLV_TAG_HEADER_BYTES != tag_bytes
