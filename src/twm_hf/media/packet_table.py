"""Random access to formats without an index, by the byte offsets of their packets.

FFmpeg seeks in them by searching for a time, which fails once times restart, wrap or are missing.
"""

from collections.abc import Callable, Iterator
from contextlib import ExitStack
from itertools import chain
from typing import Any

import numpy as np
from av.container import InputContainer
from numpy.typing import NDArray

from .source import Source
from .tracks import Packet, demux

# The unit of a table's timestamps, in seconds on the clock of a `TimestampNormalizer`.
TICK_SECONDS = 1e-6
NO_TIMESTAMP = np.iinfo(np.int64).min

# The parser needs preceding data to find a packet boundary. A seek starts this many distinct offsets early,
# with the next value after each failure.
_PREROLL_STEPS = (1, 4, 16)


class TableReader(ExitStack):
    """Reads one track, starting at any packet. A row is a packet's index in the track.

    Close it, or use it as a context manager.

    Args:
        source: The file.
        parts: The start and end byte offsets of each part, [parts, 2].
        positions: For each row, the packet's offset in the file or else the latest offset before it.
        choose_stream: Returns the track's stream, given a part's container and its index.

    Attributes:
        stream: The track's stream in the part that was last read.
        end_row: The exclusive end of that part's rows.
    """

    def __init__(
        self,
        source: Source,
        parts: NDArray[np.int64],
        positions: NDArray[np.int64],
        choose_stream: Callable[[InputContainer, int], Any],
    ) -> None:
        super().__init__()
        self._source = source
        self._parts = parts
        self._positions = positions
        self._choose_stream = choose_stream
        self._part_index: int | None = None

    def read_packets_from(self, row: int) -> Iterator[tuple[int, Packet]]:
        """Seek to `row`, which resets the decoder, and update `stream` and `end_row`.

        Args:
            row: The first packet to read.

        Returns:
            The row and the packet, from `row` to the end of its part.
        """
        part_index = int(np.searchsorted(self._parts[:, 0], self._positions[row], side="right")) - 1
        first_row, self.end_row = np.searchsorted(self._positions, self._parts[part_index]).tolist()
        seek_row = self._find_row(self._positions[row])
        for step_count in range(1, _PREROLL_STEPS[-1] + 1):
            if seek_row <= first_row:
                break
            seek_row = self._find_row(self._positions[seek_row - 1])
            if step_count not in _PREROLL_STEPS:
                continue
            if part_index != self._part_index:
                self._open_part(part_index)
            position = int(self._positions[seek_row])
            self._container.seek(position - self._part_start, unsupported_byte_offset=True)
            packets = self._enumerate_packets(None, position)
            first_entry = next(packets, None)
            if first_entry is not None and first_entry[0] <= row:
                return _skip_to_row(row, chain([first_entry], packets))
        self._open_part(part_index)
        return _skip_to_row(row, self._enumerate_packets(first_row - 1, int(self._positions[first_row])))

    def _find_row(self, position: int) -> int:
        """Return the first row whose offset is at least `position`."""
        return int(self._positions.searchsorted(position))

    def _enumerate_packets(self, row: int | None, last_position: int) -> Iterator[tuple[int, Packet]]:
        """Yield the packets with their rows, counting on from `row`. While `row` is None, packets are skipped.

        Each offset after `last_position` that is in the table resynchronizes the count.
        """
        part_start = self._part_start
        end_row = self.end_row
        for packet in demux(self._container, [self.stream]):
            if row is not None:
                row += 1
            offset = packet.pos
            if offset is not None and part_start + offset > last_position:
                last_position = part_start + offset
                table_row = self._find_row(last_position)
                if table_row < end_row and self._positions[table_row] == last_position:
                    row = table_row
            if row is not None:
                if row >= end_row:
                    return
                yield row, packet

    def _open_part(self, part_index: int) -> None:
        self.close()
        self._part_start, part_end = self._parts[part_index].tolist()
        self._container = self.enter_context(self._source.open((self._part_start, part_end)))
        self.stream = self._choose_stream(self._container, part_index)
        self._part_index = part_index


def _skip_to_row(start_row: int, packets: Iterator[tuple[int, Packet]]) -> Iterator[tuple[int, Packet]]:
    return ((row, packet) for row, packet in packets if row >= start_row)
