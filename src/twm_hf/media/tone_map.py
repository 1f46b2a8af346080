"""Convert high dynamic range to standard dynamic range (SDR), following ITU-R BT.2100 and BT.2408.

FFmpeg's scaler can do this too, but builds its tables for a second or more each time a file is opened.
"""

from functools import cache

import numpy as np
from av.video.reformatter import ColorTrc
from numpy.typing import NDArray
from PIL.ImageFilter import Color3DLUT

# The number of points on each axis of a lookup table.
_LUT_SIZE = 65
# Linear light above this level is compressed. Reference white is 1.
_KNEE = 0.75
_BT2020_TO_BT709 = np.array([[1.6605, -0.5876, -0.0728], [-0.1246, 1.1329, -0.0083], [-0.0182, -0.1006, 1.1187]])
# These matrices are scaled by `_MATRIX_SCALE`, as in BT.2100.
_MATRIX_SCALE = 4096
_BT2020_TO_LMS = np.array([[1688, 2146, 262], [683, 2951, 462], [99, 309, 3688]])
_LMS_TO_ICTCP = {
    int(ColorTrc.SMPTE2084): np.array([[2048, 2048, 0], [6610, -13613, 7003], [17933, -17390, -543]]),
    int(ColorTrc.ARIB_STD_B67): np.array([[2048, 2048, 0], [3625, -7465, 3840], [9500, -9212, -288]]),
}


def _convert_pq_to_linear(signal: NDArray[np.float64]) -> NDArray[np.float64]:
    """Apply BT.2100's PQ EOTF, scaled so that reference white, 203 of 10,000 cd/m2, is 1."""
    root = signal ** (1 / 78.84375)
    ratio = np.maximum(root - 0.8359375, 0) / (18.8515625 - 18.6875 * root)
    return 10_000 / 203 * ratio ** (1 / 0.1593017578125)


def _convert_hlg_to_linear(signal: NDArray[np.float64]) -> NDArray[np.float64]:
    """Apply BT.2100's inverse HLG OETF, scaled so that reference white, 0.265, is 1."""
    lower_half = signal**2 / 3
    upper_half = (np.exp((signal - 0.55991073) / 0.17883277) + 0.28466892) / 12
    return np.where(signal <= 0.5, lower_half, upper_half) / 0.265


# For each transfer function: the conversion to linear light, and the gamma that encodes the result as SDR.
# PQ encodes display light and HLG scene light, so their gammas differ.
_TRANSFERS = {
    int(ColorTrc.SMPTE2084): (_convert_pq_to_linear, 2.4),
    int(ColorTrc.ARIB_STD_B67): (_convert_hlg_to_linear, 2.0),
}


@cache
def build_tone_map(transfer: int) -> Color3DLUT | None:
    """Return the lookup table from BT.2020 RGB to SDR for FFmpeg's `transfer` code, or None unless it is PQ or HLG."""
    if transfer not in _TRANSFERS:
        return None
    steps = np.linspace(0, 1, _LUT_SIZE)
    signal = np.stack(np.meshgrid(steps, steps, steps, indexing="ij")[::-1], axis=-1)
    return Color3DLUT(_LUT_SIZE, _convert_to_sdr(signal, transfer, _BT2020_TO_BT709).astype(np.float32))


def convert_ictcp_to_rgb(ictcp: NDArray[np.float64], transfer: int) -> NDArray[np.float64]:
    """Convert `ictcp`, [..., 3], to SDR RGB from 0 to 1. A `transfer` other than HLG is treated as PQ."""
    transfer = transfer if transfer in _TRANSFERS else int(ColorTrc.SMPTE2084)
    lms = np.clip(ictcp @ np.linalg.inv(_LMS_TO_ICTCP[transfer] / _MATRIX_SCALE).T, 0, 1)
    return _convert_to_sdr(lms, transfer, _BT2020_TO_BT709 @ np.linalg.inv(_BT2020_TO_LMS / _MATRIX_SCALE))


def _convert_to_sdr(signal: NDArray[np.float64], transfer: int, to_bt709: NDArray[np.float64]) -> NDArray[np.float64]:
    """Linearize `signal`, convert it with the matrix `to_bt709`, compress the highlights and apply the gamma."""
    to_linear, gamma = _TRANSFERS[transfer]
    light = np.maximum(to_linear(signal) @ to_bt709.T, 0)
    # Highlights roll off above the knee. All channels scale together, which keeps the hue.
    peak = np.maximum(light.max(axis=-1, keepdims=True), _KNEE)
    excess = (peak - _KNEE) / (1 - _KNEE)
    light *= (_KNEE + (1 - _KNEE) * excess / (1 + excess)) / peak
    return np.asarray(light ** (1 / gamma))
