"""Detect partial downloads and concatenated files from their stated sizes. Demuxers open both without an error."""

import struct
from collections.abc import Iterator
from itertools import islice
from typing import IO

from av.container import InputContainer

HEADER_BYTES = 1024
MATROSKA_SIGNATURE = bytes.fromhex("1a45dfa3")
MATROSKA_SEGMENT_ID = bytes.fromhex("18538067")

_MAX_CHECKED_BOXES = 16
_MAX_SEGMENT_INDEX_BYTES = 1 << 20
_SEGMENT_INDEX_ENTRY_BYTES = 12
# Zeros appended to a header, so that a field near its end can be read.
_HEADER_PADDING_BYTES = 64
_ASF_FILE_PROPERTIES = bytes.fromhex("a1dcab8c47a9cf118ee400c00c205365")
_FLV_FILE_SIZE = b"\x00\x08filesize\x00"


def is_mp4(header: bytes) -> bool:
    """Return whether `header` is the start of an MP4 or QuickTime file."""
    return header[4:8] in (b"ftyp", b"moov", b"mdat", b"wide", b"free")


def find_complete_fragments_end(file: IO[bytes], size: int) -> int | None:
    """Find the end of the last complete fragment of a fragmented MP4, which may still be growing.

    Args:
        file: The seekable file.
        size: Its size in bytes.

    Returns:
        The byte offset. None if the file has no complete fragment, or if its segment index lists more than `size`.
    """
    end = None
    seen_types: set[bytes] = set()
    for box_type, start, length in read_boxes(file, size):
        is_first_index = box_type == b"sidx" and box_type not in seen_types
        if is_first_index and start + length + _sum_segment_sizes(file, start, length) > size:
            return None
        seen_types.add(box_type)
        if box_type == b"mdat" and b"moof" in seen_types:
            end = start + length
    return end


def contains_second_file(file: IO[bytes], size: int, header: bytes, stated_size: int) -> bool:
    """Detect a second file of the same format after the first. Demuxers would stop at the end of the first.

    Args:
        file: The seekable file.
        size: Its size in bytes.
        header: Its first bytes.
        stated_size: The result of `read_stated_size`.

    Returns:
        Whether a second file follows.
    """
    if is_mp4(header):
        box_types = [box_type for box_type, _, _ in islice(read_boxes(file, size), _MAX_CHECKED_BOXES)]
        # A fragmented recording of a live stream may repeat its header, and is still one file.
        return box_types.count(b"moov") > 1 and box_types.count(b"ftyp") > 1 and b"moof" not in box_types
    if stated_size <= 0:
        return False
    file.seek(stated_size)
    next_bytes = file.read(16)
    if header[8:12] == b"WAVE":
        return b"WAVE" in next_bytes
    return header.startswith((MATROSKA_SIGNATURE, b"FLV")) and next_bytes.startswith(header[:4])


def read_boxes(file: IO[bytes], size: int) -> Iterator[tuple[bytes, int, int]]:
    """Yield the type, offset and length of each complete top-level MP4 box in the first `size` bytes of `file`."""
    start = 0
    while start + 16 <= size:
        file.seek(start)
        length, box_type, extended_length = struct.unpack(">I4sQ", file.read(16).ljust(16, b"\0"))
        if length == 1:
            length = extended_length
        if not 8 <= length <= size - start:
            return
        yield box_type, start, length
        start += length


def read_stated_size(container: InputContainer, header: bytes) -> int:
    """Read the size that a file's header or index states.

    Args:
        container: The opened file.
        header: Its first `HEADER_BYTES` bytes.

    Returns:
        The size in bytes, or 0 if the file states none.
    """
    header = header.ljust(HEADER_BYTES + _HEADER_PADDING_BYTES, b"\0")
    if is_mp4(header):
        indexes = [stream.index_entries for stream in container.streams]
        return max((index[-1].pos + index[-1].size for index in indexes if len(index)), default=0)
    segment_offset = header.find(MATROSKA_SEGMENT_ID)
    if header.startswith(MATROSKA_SIGNATURE) and segment_offset > 0:
        return _read_matroska_size(header, segment_offset + len(MATROSKA_SEGMENT_ID))
    if header.startswith(b"RIFF"):
        size = int.from_bytes(header[4:8], "little")
        # A writer that cannot seek back leaves a placeholder near 2 or 4 GiB.
        is_placeholder = size % 2**31 >= 2**31 - 2**16 or 0 <= size - 2**31 < 64
        return 0 if is_placeholder else size + 7
    field_offset = header.find(_FLV_FILE_SIZE)
    if header.startswith(b"FLV") and field_offset > 0:
        (size,) = struct.unpack_from(">d", header, field_offset + len(_FLV_FILE_SIZE))
        return int(size) if 0 < size < 2**63 else 0
    properties_offset = header.find(_ASF_FILE_PROPERTIES)
    if properties_offset > 0:
        return int.from_bytes(header[properties_offset + 40 : properties_offset + 48], "little")
    return 0


def _read_matroska_size(header: bytes, field_offset: int) -> int:
    """Return the end of the segment whose variable-length size field is at `field_offset`, or 0 if it is unknown."""
    field_bytes = 9 - header[field_offset].bit_length()
    field_end = field_offset + field_bytes
    unknown_size = (1 << 7 * field_bytes) - 1
    segment_size = int.from_bytes(header[field_offset:field_end], "big") & unknown_size
    return 0 if segment_size == unknown_size else field_end + segment_size


def _sum_segment_sizes(file: IO[bytes], start: int, length: int) -> int:
    """Return the total size of the segments listed in the `sidx` box of `length` bytes at `start`."""
    file.seek(start + 8)
    box = file.read(min(length - 8, _MAX_SEGMENT_INDEX_BYTES))
    has_64_bit_fields = any(box[:1])
    entry_offsets = range(32 if has_64_bit_fields else 24, len(box), _SEGMENT_INDEX_ENTRY_BYTES)
    return sum(int.from_bytes(box[offset : offset + 4], "big") % 2**31 for offset in entry_offsets)
