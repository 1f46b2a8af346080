"""The error raised for media that cannot be read."""


class MediaError(ValueError):
    """A file or stream cannot be read. The message names it and the cause.

    Args:
        name: The path or URL, or a placeholder such as "<bytes>".
        cause: A clause without a final period.
    """

    def __init__(self, name: str, cause: str) -> None:
        super().__init__(name, cause)
        self.name = name
        self.cause = cause

    def __str__(self) -> str:
        return f"Cannot read {self.name!r}: {self.cause}"


class NoVideoError(MediaError):
    """A file has no video stream, though it may have audio."""
