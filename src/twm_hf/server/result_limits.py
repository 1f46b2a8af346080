"""Size limits for MCP tool results. Claude Desktop rejects a result above 1 MB."""

import json
import math
from collections.abc import Sequence
from io import BytesIO
from itertools import islice
from typing import Any

from PIL import Image

from .client_messages import truncate_text

# Base64 makes this 840 kB, which leaves room for the accompanying text.
MAX_IMAGE_BYTES = 630_000
# A document is sent twice: as structured content, and as an escaped JSON string.
MAX_DOCUMENT_BYTES = 300_000

_JPEG_QUALITIES = (90, 75, 60)
_MAX_WARNINGS = 20
# JPEG size is only roughly proportional to area, so each downscaling step goes slightly further than the estimate.
_DOWNSCALE_MARGIN = 0.95


def encode_images(images: Sequence[Image.Image]) -> tuple[list[bytes], list[str]]:
    """Encode images as JPEG within `MAX_IMAGE_BYTES` in total, lowering first the quality and then the resolution.

    Args:
        images: RGB images of one size.

    Returns:
        The JPEG files, and a warning if the resolution was lowered.
    """
    for quality in _JPEG_QUALITIES:
        files = [_encode_jpeg(image, quality) for image in images]
        if _count_bytes(files) <= MAX_IMAGE_BYTES:
            return files, []
    width, height = images[0].size
    while _count_bytes(files) > MAX_IMAGE_BYTES:
        scale = _DOWNSCALE_MARGIN * math.sqrt(MAX_IMAGE_BYTES / _count_bytes(files))
        width = max(1, int(width * scale))
        height = max(1, int(height * scale))
        files = [_encode_jpeg(image.resize((width, height)), _JPEG_QUALITIES[-1]) for image in images]
    warning = f"The frames were downscaled to {width}x{height} to fit a 1 MB result. Request fewer for more detail."
    return files, [warning]


def limit_warnings(warnings: Sequence[str]) -> list[str]:
    """Return `warnings` with a bounded count and length. A last entry counts those that were omitted."""
    limited_warnings = [truncate_text(warning) for warning in warnings[:_MAX_WARNINGS]]
    if len(warnings) > _MAX_WARNINGS:
        limited_warnings.append(f"{len(warnings) - _MAX_WARNINGS} more warnings were omitted.")
    return limited_warnings


def limit_document(document: dict[str, Any], key: str) -> dict[str, Any]:
    """Bound the size of a JSON result.

    Args:
        document: A tool's result.
        key: Names the list or dictionary in `document` that may lose its last entries.

    Returns:
        A copy within `MAX_DOCUMENT_BYTES`, whose `warnings` say how many entries remain if any were removed.
    """
    document = dict(document)
    if "warnings" in document:
        document["warnings"] = limit_warnings(document["warnings"])
    entries = document[key]
    entry_count = len(entries)
    while entry_count and len(json.dumps(document, indent=2)) > MAX_DOCUMENT_BYTES:
        entry_count = entry_count * 3 // 4
        is_mapping = isinstance(entries, dict)
        document[key] = dict(islice(entries.items(), entry_count)) if is_mapping else entries[:entry_count]
    if entry_count < len(entries):
        warning = f"`{key}` has only the first {entry_count} of {len(entries)} entries, to fit a 1 MB result."
        document["warnings"] = [*document.get("warnings", ()), warning]
    return document


def _count_bytes(files: list[bytes]) -> int:
    return sum(map(len, files))


def _encode_jpeg(image: Image.Image, quality: int) -> bytes:
    buffer = BytesIO()
    image.save(buffer, "JPEG", quality=quality, optimize=True)
    return buffer.getvalue()
