"""Split concatenated files into parts, within each of which the set of streams is constant.

A demuxer detects its streams once. Where their ids or codecs change, it drops the packets or passes them to the wrong
decoder, so each part gets a separate demuxer.
"""

import re
import zlib
from collections.abc import Callable, Iterator

import numpy as np
from av.container import InputContainer

from .errors import MediaError

# Takes `data` and its `offset` within the current part. Returns the index in `data` where the next part starts, or
# None. The data of consecutive calls overlaps by up to `_OVERLAP_BYTES`.
JoinFinder = Callable[[bytes, int], int | None]

_OVERLAP_BYTES = 1024
_DRAIN_BYTES = 1 << 16
_TS_PACKET_BYTES = 188
_M2TS_PACKET_BYTES = 192
_TS_SYNC_BYTE = 0x47
_REVERSED_BITS = bytes(int(f"{byte:08b}"[::-1], 2) for byte in range(256))


class _TransportStreamJoinFinder:
    """Finds where the tables of an MPEG transport stream start to list other programs or streams."""

    # Five sync bytes ("G") at intervals of 188, 192 or 204 bytes, in a file that has no other signature.
    signature = re.compile(
        rb"(?s)(?!.{4}ftyp|RIFF|FORM|ID3|FLV)[^G]{0,203}G(?!G)((.{187}G){4}|(.{191}G){4}|(.{203}G){4})"
    )

    def __init__(self) -> None:
        self._last_payloads: dict[bytes, bytes] = {}
        self._table_entries: dict[bytes, set[bytes]] = {}

    def __call__(self, data: bytes, offset: int) -> int | None:
        packet_starts = self._find_table_packets(data)
        for packet_start in packet_starts:
            pid = data[packet_start + 1 : packet_start + 3]
            payload = data[packet_start + 5 : packet_start + _TS_PACKET_BYTES]
            if payload == self._last_payloads.get(pid):
                continue
            self._last_payloads[pid] = payload
            # Programs may share a PID, so the program number is part of the key.
            is_program_map = payload[0] != 0
            table_key = pid + payload[3:5] if is_program_map else pid
            entries = self._parse_table_entries(payload)
            if entries and self._table_entries.setdefault(table_key, entries) != entries:
                # Include the program association table, which comes just before a program map table.
                return next(start for start in packet_starts if start > packet_start - 4 * _TS_PACKET_BYTES)
        return None

    @staticmethod
    def _find_table_packets(data: bytes) -> list[int]:
        """Return the offsets of the complete packets that start a program association or program map table."""
        array = np.frombuffer(data, np.uint8)
        end = max(0, len(data) - _TS_PACKET_BYTES + 1)
        alignments = (
            (first_offset, stride)
            for stride in (_TS_PACKET_BYTES, _M2TS_PACKET_BYTES)
            for first_offset in np.flatnonzero(array[:stride] == _TS_SYNC_BYTE).tolist()
            if (array[first_offset:end:stride] == _TS_SYNC_BYTE).all()
        )
        # Without a regular alignment, every byte is a candidate.
        first_offset, stride = next(alignments, (0, 1))
        starts = first_offset + stride * np.flatnonzero(array[first_offset:end:stride] == _TS_SYNC_BYTE)
        # The transport error flag is clear, and the payload unit start flag is set.
        starts = starts[array[starts + 1] & 0xC0 == 0x40]
        # Bytes 3 to 6: unscrambled without an adaptation field, pointer 0, table id 0 or 2, and the section flags.
        headers = array[starts[:, None] + np.arange(3, 7)] & np.array([0xF0, 0xFF, 0xFD, 0xFC], np.uint8)
        return list(starts[(headers == (0x10, 0, 0, 0xB0)).all(axis=1)].tolist())

    @staticmethod
    def _parse_table_entries(payload: bytes) -> set[bytes] | None:
        """Return a table's programs, or its streams with their types. None if it is damaged or not current."""
        size = 3 + _read_length_field(payload, 1)
        table = payload[: size - 4]
        # MPEG's checksum is zlib's with the bits in reverse order. A table that spans packets is not checked.
        is_damaged = size <= len(payload) and zlib.crc32(payload[:size].translate(_REVERSED_BITS)) != 0xFFFFFFFF
        if size < 16 or is_damaged:
            return None
        is_current = table[5] & 1
        is_first_section = table[6] == 0
        if not (is_current and is_first_section):
            return None
        is_program_association = table[0] == 0
        if is_program_association:
            return {table[position : position + 4] for position in range(8, len(table), 4)}
        streams = set()
        position = 12 + _read_length_field(table, 10)
        while position + 5 <= len(table):
            streams.add(table[position : position + 3])
            position += 5 + _read_length_field(table, position + 3)
        return streams


def _read_length_field(table: bytes, position: int) -> int:
    """Return the low 12 bits of the two bytes at `position`."""
    return int.from_bytes(table[position : position + 2], "big") & 0xFFF


class _ProgramStreamJoinFinder:
    """Finds a system header of an MPEG program stream that lists other streams, or whose clock has restarted.

    The header does not distinguish the audio tracks of a DVD, so they may differ after any restart.
    """

    signature = re.compile(rb"\0*\0\0\x01\xba")
    _PACK_START_CODE = b"\0\0\x01\xba"
    _SYSTEM_HEADER_ID = 0xBB
    _MAX_PACK_HEADER_BYTES = 21
    # Headers within this many bytes are not joins: a Video CD starts with one for video and one for audio.
    _INITIAL_BYTES = 8192
    # The encoding of the last minutes before MPEG-2's clock wraps.
    _NEAR_WRAP_CLOCK = b"\x7f\xf0"

    def __init__(self) -> None:
        self._stream_lists: set[bytes] = set()
        # The offset and the clock reference of the latest header.
        self._latest_header = (0, b"")

    def __call__(self, data: bytes, offset: int) -> int | None:
        for header_start in self._find_system_headers(data):
            search_start = max(0, header_start - self._MAX_PACK_HEADER_BYTES)
            pack_start = data.rfind(self._PACK_START_CODE, search_start, header_start)
            if pack_start < 0:
                continue
            stream_list = data[header_start + 12 : header_start + 6 + data[header_start + 5]]
            clock = data[pack_start + 4 : pack_start + 8]
            header_offset = offset + header_start
            latest_offset, latest_clock = self._latest_header
            has_restarted = header_offset > latest_offset and clock < latest_clock < self._NEAR_WRAP_CLOCK
            has_new_streams = stream_list not in self._stream_lists
            if header_offset > self._INITIAL_BYTES and self._stream_lists and (has_restarted or has_new_streams):
                return pack_start
            self._stream_lists.add(stream_list)
            self._latest_header = max(self._latest_header, (header_offset, clock))
        return None

    def _find_system_headers(self, data: bytes) -> list[int]:
        """Return the offsets of the system header start codes, except near the end, where a header may be partial."""
        array = np.frombuffer(data, np.uint8)
        starts = np.flatnonzero(array[3:-_TS_PACKET_BYTES] == self._SYSTEM_HEADER_ID)
        return list(starts[(array[starts + 2] == 1) & (array[starts + 1] == 0)].tolist())


class _OggJoinFinder:
    """Finds the next link of a chained Ogg stream. A link starts with the first pages of all its streams."""

    signature = re.compile(rb"OggS")
    # The group is the size of the page's only segment.
    _FIRST_PAGE = re.compile(rb"(?s)OggS\0\x02.{20}\x01(.)")

    def __init__(self) -> None:
        self._first_pages_end = 0

    def __call__(self, data: bytes, offset: int) -> int | None:
        for page in self._FIRST_PAGE.finditer(data):
            if offset + page.start() > self._first_pages_end:
                return page.start()
            segment_bytes = page[1][0]
            self._first_pages_end = max(self._first_pages_end, offset + page.end() + segment_bytes)
        return None


class _Id3JoinFinder:
    """Finds the ID3 tag that starts another MP3 or ADTS file. A demuxer would read its cover art as audio."""

    signature = re.compile(rb"ID3|\xff[\xe0-\xff]")
    _TAG = re.compile(rb"(?s)ID3[\x02-\x04]\0[\0\x10\x20\x40\x80\xc0][\0-\x7f]{4}[A-Z][A-Z0-9]{2}")

    def __call__(self, data: bytes, offset: int) -> int | None:
        # The tag at offset 0 belongs to the current part.
        tag = self._TAG.search(data, 0 if offset else 1)
        return tag.start() if tag else None


def choose_join_finder(header: bytes) -> Callable[[], JoinFinder] | None:
    """Return the `JoinFinder` class for a file that starts with `header`, or None if its format cannot be joined."""
    for finder_class in (_ProgramStreamJoinFinder, _OggJoinFinder, _TransportStreamJoinFinder, _Id3JoinFinder):
        if finder_class.signature.match(header):
            return finder_class
    return None


class PartReader:
    """A non-seekable file object that reports end of file at the end of each part of a byte stream.

    Args:
        read: Returns up to the requested number of bytes of the stream.
        create_finder: Returns a new `JoinFinder`. It is called once for each part.

    Attributes:
        start: The offset of the current part's first byte.
        end: The offset after the last byte read. Once the part is exhausted, the offset of its end.
    """

    def __init__(self, read: Callable[[int], bytes], create_finder: Callable[[], JoinFinder]) -> None:
        self.start = 0
        self.end = 0
        self._read = read
        self._create_finder = create_finder
        self._find_join = create_finder()
        self._buffer = b""
        self._overlap = b""
        # The bytes already read of the next part, or None until a join is found.
        self._next_part_data: bytes | None = None

    def read(self, size: int, /) -> bytes:
        """Return up to `size` bytes of the current part, or no bytes at its end."""
        if self._next_part_data is not None:
            return b""
        chunk = self._buffer[:size] or self._read(size)
        self._buffer = self._buffer[size:]
        data = self._overlap + chunk
        data_offset = self.end - len(self._overlap)
        join_index = self._find_join(data, data_offset - self.start) if chunk else None
        if join_index is not None and data_offset + join_index > self.start:
            self._next_part_data = data[join_index:] + self._buffer
            self.end = data_offset + join_index
            return data[len(self._overlap) : join_index]
        self._overlap = data[-_OVERLAP_BYTES:]
        self.end += len(chunk)
        return chunk

    def open_containers(self, open_part: Callable[[PartReader], InputContainer]) -> Iterator[InputContainer]:
        """Open each part in order, skipping those that cannot be opened, such as very short ones.

        Args:
            open_part: Opens this object as a container, or raises `MediaError`.

        Yields:
            Each part's container, which is closed when the next one is requested.

        Raises:
            MediaError: No part can be opened.
        """
        has_opened = False
        while True:
            try:
                container = open_part(self)
            except MediaError:
                if not has_opened and self._next_part_data is None:
                    raise
            else:
                has_opened = True
                with container:
                    yield container
            while self.read(_DRAIN_BYTES):
                pass
            if self._next_part_data is None:
                return
            self.start = self.end
            self._buffer = self._next_part_data
            self._next_part_data = None
            self._overlap = b""
            self._find_join = self._create_finder()
