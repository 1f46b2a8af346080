"""Error and warning text that is safe to send to a client."""

import errno
import re

MAX_MESSAGE_CHARACTERS = 600

_ELLIPSIS = " ... "
# PyTorch reports failed allocations on the CPU and on MPS as a plain RuntimeError, as do cuBLAS and ONNX Runtime.
_OUT_OF_MEMORY_PATTERN = re.compile(r"out of memory|not enough memory|allocate memory|ALLOC_FAILED|bad.alloc", re.I)


def truncate_text(text: str, max_characters: int = MAX_MESSAGE_CHARACTERS) -> str:
    """Bound a text's length by removing its middle, which keeps both the subject and the cause of a message.

    Args:
        text: Any string. Lone surrogates, which UTF-8 cannot encode, become backslash escapes.
        max_characters: The maximum length of the result.

    Returns:
        The text, with an ellipsis where characters were removed.
    """
    text = text.encode(errors="backslashreplace").decode()
    if len(text) <= max_characters:
        return text
    half_length = (max_characters - len(_ELLIPSIS)) // 2
    return text[:half_length] + _ELLIPSIS + text[-half_length:]


def is_out_of_memory(error: Exception) -> bool:
    """Return whether `error` reports a failed allocation of host or device memory."""
    if isinstance(error, OSError):
        return error.errno == errno.ENOMEM
    if isinstance(error, MemoryError):
        return True
    return not isinstance(error, ValueError) and bool(_OUT_OF_MEMORY_PATTERN.search(str(error)))


def describe_unexpected_error(error: Exception) -> str:
    """Return a client's message for an `error` that its input did not cause, without the server's internals."""
    if is_out_of_memory(error):
        return "The search ran out of memory. Retry, or restart twm with --device cpu or on a device with more memory."
    return f"Internal error ({type(error).__name__}). The server's log has the traceback."
