"""Error messages for the demo's users."""

import logging
import textwrap
from pathlib import Path

import torch

from ..media import MediaError

logger = logging.getLogger(__name__)

_MAX_MESSAGE_CHARACTERS = 600


def describe_error(error: Exception, video: Path) -> str:
    """Return a message for the user that reveals none of the server's paths, and log `error` if it is unexpected.

    Args:
        error: Any exception raised while processing `video`.
        video: The uploaded file. The message has only its name.

    Returns:
        Plain text.
    """
    if isinstance(error, MediaError):
        return f"Cannot read {video.name}: {error.cause}."
    if isinstance(error, FileNotFoundError) and not video.exists():
        return "That upload has expired. Upload the video again."
    if isinstance(error, ValueError):
        message = str(error).replace(str(video), video.name)
        return textwrap.shorten(message, _MAX_MESSAGE_CHARACTERS)
    logger.error("The demo failed on %r.", video.name, exc_info=error)
    if isinstance(error, MemoryError | torch.OutOfMemoryError):
        return "The server ran out of memory. Try again, or use fewer frames."
    return "Internal error. The server's log has the traceback."
