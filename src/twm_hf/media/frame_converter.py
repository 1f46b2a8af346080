"""Convert decoded frames to upright, resized images in approximately sRGB."""

import struct
import threading
from typing import Any

import numpy as np
from av import VideoFrame
from av.video.reformatter import ColorRange, Colorspace, Interpolation, VideoReformatter
from numpy.typing import NDArray
from PIL import Image

from .tone_map import build_tone_map, convert_ictcp_to_rgb

# Whether to transpose, then whether to flip left-right, then whether to flip top-bottom.
Orientation = tuple[bool, bool, bool]

_TRANSPOSE_METHODS = {
    (False, True, False): Image.Transpose.FLIP_LEFT_RIGHT,
    (False, False, True): Image.Transpose.FLIP_TOP_BOTTOM,
    (False, True, True): Image.Transpose.ROTATE_180,
    (True, False, False): Image.Transpose.TRANSPOSE,
    (True, True, False): Image.Transpose.ROTATE_270,
    (True, False, True): Image.Transpose.ROTATE_90,
    (True, True, True): Image.Transpose.TRANSVERSE,
}
# Matrix coefficients, as ITU-T H.273 numbers them. FFmpeg's scaler rejects all but `_SCALER_MATRICES`.
_SCALER_MATRICES = (0, 1, 4, 5, 6, 7, 9)
_YCGCO = 8
_ICTCP = 14
# Constant luminance and related matrices are approximated by the standard BT.2020 matrix.
_BT2020_LIKE_MATRICES = (10, 11, 13, 15)
_BT2020_PRIMARIES = 9
_YCGCO_TO_RGB = np.array([[1, -1, 1], [1, 1, 0], [1, -1, -1]])
# Tone mapping would magnify the rounding of the scaler's fast path.
_ACCURATE_FLAGS = Interpolation.BILINEAR | Interpolation.ACCURATE_RND | Interpolation.FULL_CHR_H_INT
_MIN_HD_WIDTH = 1280
_MAX_SD_HEIGHT = 576


def get_orientation(frame: VideoFrame) -> Orientation:
    """Return the transform that makes `frame` upright, from its display matrix, which can mirror as well as rotate."""
    matrix = frame.side_data.get("DISPLAYMATRIX")
    if matrix is None:
        return False, False, False
    a, b, _, c, d = struct.unpack_from("=5i", bytes(matrix))
    return (True, c < 0, b < 0) if abs(b) > abs(a) else (False, a < 0, d < 0)


class FrameConverter:
    """Converts the decoded frames of one video to RGB arrays, with tone mapping for HDR. Thread-safe.

    Args:
        orientation: The result of `get_orientation`.
        size: The output (width, height), after applying `orientation`.
    """

    def __init__(self, orientation: Orientation, size: tuple[int, int]) -> None:
        self._transpose_method = _TRANSPOSE_METHODS.get(orientation)
        self._width, self._height = orient_size(size, orientation)
        self._thread_state = threading.local()

    def __call__(self, frame: VideoFrame) -> NDArray[np.uint8]:
        """Return `frame` as upright RGB, [height, width, 3]."""
        tone_map = build_tone_map(frame.color_trc)
        if frame.colorspace == _ICTCP and not frame.format.is_rgb:
            pixels = _to_uint8(convert_ictcp_to_rgb(self._extract_components(frame), frame.color_trc))
            tone_map = None  # The conversion includes it.
        elif frame.colorspace == _YCGCO and not frame.format.is_rgb:
            pixels = _to_uint8(self._extract_components(frame) @ _YCGCO_TO_RGB.T)
        else:
            flags = _ACCURATE_FLAGS if tone_map else None
            pixels = self._rescale_frame(frame, "rgb24", _choose_fallback_matrix(frame), flags).to_ndarray()
        if tone_map is None and self._transpose_method is None:
            return np.ascontiguousarray(pixels, np.uint8)
        image = Image.fromarray(pixels)
        if tone_map is not None:
            image = image.filter(tone_map)
        if self._transpose_method is not None:
            image = image.transpose(self._transpose_method)
        return np.array(image)

    def _rescale_frame(self, frame: VideoFrame, pixel_format: str, matrix: Colorspace | None, flags: int | None) -> Any:
        if not hasattr(self._thread_state, "scaler"):
            self._thread_state.scaler = VideoReformatter()
        scaler = self._thread_state.scaler
        return scaler.reformat(frame, self._width, self._height, pixel_format, matrix, matrix, flags, threads=1)

    def _extract_components(self, frame: VideoFrame) -> NDArray[np.float64]:
        """Resize `frame` without color conversion. The first component is in [0, 1], the others in [-0.5, 0.5]."""
        scaled = self._rescale_frame(frame, "yuv444p16le", Colorspace.ITU709, _ACCURATE_FLAGS)
        planes = [np.frombuffer(plane, "<u2").reshape(self._height, -1)[:, : self._width] for plane in scaled.planes]
        levels = np.stack(planes, axis=-1) / 256
        is_full_range = scaled.color_range == ColorRange.JPEG
        if is_full_range:
            return np.asarray((levels - (0, 128, 128)) / 255)
        return np.asarray((levels - (16, 128, 128)) / (219, 224, 224))


class PlaneConverter:
    """Converts decoded frames to BT.709 YUV 4:2:0, for encoding.

    Colors are converted and tone-mapped at half size, the chroma resolution of this format. The finer luma detail
    is added unchanged.

    Args:
        orientation: The result of `get_orientation`.
        size: The output (width, height), after applying `orientation`. Both must be even.
    """

    def __init__(self, orientation: Orientation, size: tuple[int, int]) -> None:
        self._transpose_method = _TRANSPOSE_METHODS.get(orientation)
        self._size = orient_size(size, orientation)
        self._half_size_converter = FrameConverter(orientation, (size[0] // 2, size[1] // 2))

    def __call__(self, frame: VideoFrame) -> NDArray[np.uint8]:
        """Return the three planes of `frame` as one array, [height * 3 / 2, width]."""
        half_size_frame = VideoFrame.from_ndarray(self._half_size_converter(frame), "rgb24")
        planes = half_size_frame.reformat(format="yuv444p", dst_colorspace=Colorspace.ITU709, threads=1).to_ndarray()
        gray = Image.fromarray(frame.reformat(*self._size, "gray", threads=1).to_ndarray())
        if self._transpose_method is not None:
            gray = gray.transpose(self._transpose_method)
        half_size_correction = planes[0].astype(np.int16) - np.asarray(gray.reduce(2))
        correction = half_size_correction.repeat(2, axis=1).repeat(2, axis=0)
        luma = (correction + np.asarray(gray)).clip(16, 235).astype(np.uint8)
        return np.concatenate([luma.ravel(), planes[1:].ravel()]).reshape(-1, gray.width)


def orient_size(size: tuple[int, int], orientation: Orientation) -> tuple[int, int]:
    """Return `size` with width and height swapped if `orientation` transposes."""
    is_transposed, _, _ = orientation
    return size[::-1] if is_transposed else size


def _choose_fallback_matrix(frame: VideoFrame) -> Colorspace | None:
    """Return a matrix for a `frame` whose tag is missing or unsupported by the scaler, and None for any other."""
    if frame.colorspace in _SCALER_MATRICES:
        return None
    if frame.colorspace in _BT2020_LIKE_MATRICES or frame.color_primaries == _BT2020_PRIMARIES:
        return Colorspace.BT2020
    # For untagged high definition, players assume BT.709 and FFmpeg would assume BT.601.
    is_high_definition = frame.width >= _MIN_HD_WIDTH or frame.height > _MAX_SD_HEIGHT
    return Colorspace.ITU709 if is_high_definition else Colorspace.ITU601


def _to_uint8(rgb: NDArray[np.float64]) -> NDArray[np.uint8]:
    return np.asarray((255 * rgb.clip(0, 1)).round(), np.uint8)
