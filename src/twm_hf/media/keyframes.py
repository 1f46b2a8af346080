"""Check keyframe flags against the bitstream. Containers also flag placeholders and gradual recovery points."""

import re
from collections.abc import Iterator

import av

from .tracks import Packet

PARSED_CODECS = ("h264", "hevc", "mpeg4", "mpeg1video", "mpeg2video")

_START_CODE = re.compile(rb"\0\0\x01")
_H264_SLICE = 1
_H264_IDR_SLICE = 5
_H264_SEI = 6
_H264_INTRA_SLICE_TYPES = (2, 4, 7, 9)
_H264_RECOVERY_POINT = 6
_HEVC_SLICE_TYPES = range(32)
_HEVC_RANDOM_ACCESS_TYPES = range(16, 24)
_MPEG2_PICTURE = 0x00
_MPEG4_PICTURE = 0xB6
_MPEG2_INTRA_TYPE = 1
_MPEG4_INTRA_TYPE = 0
# An MPEG-4 picture of at most this size is a header without data: the placeholder that follows a packed B-frame.
_MPEG4_PLACEHOLDER_BYTES = 8
_SLICE_HEADER_BYTES = 16
_SEI_BYTES = 4096


class PacketParser:
    """Reads the headers of one video stream's packets, without decoding.

    Args:
        context: The stream's codec context.
    """

    def __init__(self, context: av.VideoCodecContext) -> None:
        self._codec = context.codec.canonical_name
        self._length_bytes = _read_length_bytes(self._codec, context.extradata or b"")
        self._has_keyframe = False

    def update_keyframe_flag(self, packet: Packet) -> None:
        """Clear `packet.is_keyframe` unless decoding from there gives the same frames as a sequential decode.

        The first flagged packet keeps its flag, since a sequential decode starts there too.

        Args:
            packet: The stream's next packet.
        """
        if not packet.is_keyframe:
            return
        if self._has_keyframe and not self._is_random_access_point(memoryview(packet)):
            packet.is_keyframe = False
        self._has_keyframe = True

    def is_malformed(self, packet: Packet) -> bool:
        """Check the first NAL unit's length prefix, in a stream that has such prefixes.

        Args:
            packet: Any packet of the stream.

        Returns:
            Whether the length is zero or exceeds the packet.
        """
        if not self._length_bytes:
            return False
        unit_bytes = int.from_bytes(memoryview(packet)[: self._length_bytes])
        return not 0 < unit_bytes <= packet.size - self._length_bytes

    def _is_random_access_point(self, data: memoryview) -> bool:
        if self._codec not in PARSED_CODECS:
            return True
        units = (unit for unit in self._split_units(data) if len(unit) > 1)
        if self._codec == "h264":
            return _is_h264_random_access_point(units)
        if self._codec == "hevc":
            unit_types = (unit[0] >> 1 & 63 for unit in units)
            first_slice_type = next((unit_type for unit_type in unit_types if unit_type in _HEVC_SLICE_TYPES), None)
            return first_slice_type in _HEVC_RANDOM_ACCESS_TYPES
        picture_code = _MPEG4_PICTURE if self._codec == "mpeg4" else _MPEG2_PICTURE
        picture = next((unit for unit in units if unit[0] == picture_code), b"")
        if self._codec == "mpeg4":
            return len(picture) > _MPEG4_PLACEHOLDER_BYTES and picture[1] >> 6 == _MPEG4_INTRA_TYPE
        return len(picture) > 2 and picture[2] >> 3 & 7 == _MPEG2_INTRA_TYPE

    def _split_units(self, data: memoryview) -> Iterator[memoryview]:
        """Yield each unit without its prefix. After a start code, the view extends to the end of the packet."""
        if not self._length_bytes:
            yield from (data[match.end() :] for match in _START_CODE.finditer(data))
            return
        end = 0
        while end < len(data):
            start = end + self._length_bytes
            end = start + int.from_bytes(data[end:start])
            yield data[start:end]


def _read_length_bytes(codec: str, extradata: bytes) -> int:
    """Return the size of the NAL length prefix from an avcC or hvcC record, or 0 if the stream uses start codes."""
    offset = {"h264": 4, "hevc": 21}.get(codec)
    if offset is None or len(extradata) <= offset or extradata.startswith((b"\0\0\1", b"\0\0\0\1")):
        return 0
    return 1 + (extradata[offset] & 3)


def _is_h264_random_access_point(units: Iterator[memoryview]) -> bool:
    """Accept an IDR picture, or an intra picture whose recovery point is not delayed."""
    for unit in units:
        unit_type = unit[0] & 31
        if unit_type == _H264_IDR_SLICE:
            return True
        if unit_type == _H264_SEI and _has_delayed_recovery(bytes(unit[1:_SEI_BYTES])):
            return False
        if unit_type == _H264_SLICE:
            return _read_slice_type(bytes(unit[1:_SLICE_HEADER_BYTES])) in _H264_INTRA_SLICE_TYPES
    return False


def _has_delayed_recovery(sei: bytes) -> bool:
    """Return whether an SEI unit has a recovery point with `recovery_frame_cnt` above 0, which starts with a 0 bit."""
    messages = sei.partition(b"\0\0\1")[0].replace(b"\0\0\3", b"\0\0")
    while len(messages) > 2 and 255 not in messages[:2]:
        if messages[0] == _H264_RECOVERY_POINT:
            return messages[2] < 128
        messages = messages[2 + messages[1] :]
    return False


def _read_slice_type(header: bytes) -> int | None:
    """Return the second Exp-Golomb number of a slice header, or None if the header is too short."""
    bits = "".join(f"{byte:08b}" for byte in header)
    start = 2 * bits.find("1") + 1
    zero_count = bits[start:].find("1")
    if zero_count < 0:
        return None
    return int(bits[start : start + 2 * zero_count + 1], 2) - 1
