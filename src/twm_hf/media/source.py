"""One interface to paths, bytes and file objects, which can be opened repeatedly and detects changes."""

import io
import os
import shutil
import stat
import tempfile
import weakref
from collections.abc import Generator, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext, suppress
from functools import cached_property
from pathlib import Path
from typing import IO, Any, NamedTuple, TypeGuard

import av
import xxhash
from av.container import InputContainer

from ..storage.file_discovery import resolve_unicode_path
from .completeness import HEADER_BYTES, contains_second_file, find_complete_fragments_end, is_mp4, read_stated_size
from .errors import MediaError
from .parts import PartReader, choose_join_finder
from .truncation import is_truncated

MediaFile = str | os.PathLike[str] | bytes | bytearray | memoryview | IO[bytes]

# Only self-contained formats: a playlist would make FFmpeg open other files.
ALLOWED_FORMATS = "mov,matroska,avi,mpegts,mpeg,mpegvideo,flv,live_flv,asf,ogg,mxf,dv,gif,mp3,wav,flac,aac,aiff"
JOINED_FILES_CAUSE = "its timestamps restart, as in joined files; join the originals with `ffmpeg -f concat` instead"
_PLAYLIST_SIGNATURES = (b"#EXTM3U", b"ffconcat", b"[playlist]", b"<MPD")
_BLOCK_BYTES = 1 << 16
_SAMPLED_BLOCK_COUNT = 16
_DEFAULT_BUFFER_BYTES = 1 << 15
_SCAN_BUFFER_BYTES = 1 << 18


def is_url(video: object) -> TypeGuard[str]:
    """Return whether `video` is a URL that can be downloaded."""
    return isinstance(video, str) and video.startswith(("https://", "hf://"))


class _FileStatus(NamedTuple):
    inode: int
    size: int
    modified_ns: int
    changed_ns: int


class Source:
    """A media file. A file object is read from its start and is left open.

    It represents the content that the file had at construction. See `check_unchanged`.

    Args:
        file: A path, bytes, or a binary file object. One that cannot seek is copied to a temporary file.

    Attributes:
        name: The name for messages.
        size: The size in bytes at construction.

    Raises:
        MediaError: `file` is a URL, or is missing, empty or not a regular file.
        TypeError: `file` is open in text mode.
    """

    def __init__(self, file: MediaFile) -> None:
        self._file: Path | bytes | IO[bytes]
        if isinstance(file, str | os.PathLike):
            self.name = os.fspath(file)
            if "://" in self.name:
                raise self.build_error("URLs of this kind are not opened; download the file first")
            # The path must be absolute, or FFmpeg reads "Take2: x.mp4" as a protocol.
            self._file = resolve_unicode_path(Path(os.path.expanduser(file)).absolute())
        elif isinstance(file, bytes | bytearray | memoryview):
            self.name = "<bytes>"
            self._file = bytes(file)
        elif isinstance(file, io.TextIOBase):
            raise TypeError("The file is open in text mode. Open it with mode 'rb'.")
        else:
            self.name = str(getattr(file, "name", "<file object>"))
            self._file = file
            if not file.seekable():
                self._file = tempfile.TemporaryFile()  # noqa: SIM115
                weakref.finalize(self, self._file.close)
                shutil.copyfileobj(file, self._file)
        with self._open_reader() as reader:
            self._initial_status = self._verified_status = self._read_status()
            self._header = reader.read(HEADER_BYTES)
            self.size = reader.seek(0, os.SEEK_END)
        if not self.size:
            raise self.build_error("the file is empty")
        self._sampling_stride = max(_BLOCK_BYTES, self.size // _SAMPLED_BLOCK_COUNT)
        self._initial_digest = self._compute_sampled_digest()

    @property
    def path(self) -> Path | None:
        """The absolute path, or None for bytes and file objects."""
        return self._file if isinstance(self._file, Path) else None

    @property
    def is_shareable(self) -> bool:
        """Whether several threads can read it at once. A file object has only one position."""
        return isinstance(self._file, Path | bytes)

    def build_error(self, cause: str) -> MediaError:
        """Return a `MediaError` with this file's name and `cause`."""
        return MediaError(self.name, cause)

    @cached_property
    def identity(self) -> str:
        """A digest that changes when the content does.

        For a path it covers the file status and 16 sampled blocks. For any other source it covers every byte.
        """
        status = self._initial_status
        if self.path is None or status is None:
            return self._compute_digest((), _BLOCK_BYTES)
        return self._compute_digest((status.inode, status.changed_ns, self.portable_identity), None)

    @property
    def portable_identity(self) -> str:
        """Like `identity`, but the same for a file that was moved, or copied with its modification time."""
        return self._initial_digest

    @cached_property
    def content_identity(self) -> str:
        """A digest of the size and of 16 sampled blocks only, which is equal for all copies."""
        return self._compute_digest(self.size, self._sampling_stride)

    def check_unchanged(self) -> None:
        """Verify that the file still has its original content. Call it after reading and before using the data.

        Raises:
            MediaError: The file was replaced or rewritten. Appending to it is allowed.
        """
        previous = self._verified_status
        if previous is None:
            return
        current = self._read_status()
        if current is None or current == previous:
            return
        is_replaced = current.inode != previous.inode
        has_shrunk = current.size < previous.size
        is_overwritten = current.size == previous.size and current.modified_ns != previous.modified_ns
        if is_replaced or has_shrunk or is_overwritten or self._compute_sampled_digest() != self._initial_digest:
            raise self.build_error("the file changed while it was being read")
        self._verified_status = current

    def is_truncated(self, format_name: str) -> bool:
        """Check the end of a file whose format states no size.

        Args:
            format_name: FFmpeg's name for the demuxer that opened it.

        Returns:
            Whether it ends inside a packet, element or fragment.
        """
        with self._open_reader() as reader:
            return is_truncated(reader, self.size, self._header, format_name)

    def _read_status(self) -> _FileStatus | None:
        status = None
        if isinstance(self._file, Path):
            try:
                status = self._file.stat()
            except OSError as error:
                raise self.build_error(str(error.strerror).lower()) from error
        else:
            with suppress(AttributeError, OSError):
                status = os.fstat(self._file.fileno())  # type: ignore[union-attr]
        if status is None:
            return None
        return _FileStatus(status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns)

    def _compute_sampled_digest(self) -> str:
        """Hash the initial size, a path's initial modification time, and the current content of the sampled blocks."""
        modified_seconds = None
        if self.path is not None and self._initial_status is not None:
            modified_seconds = self._initial_status.modified_ns // 10**9
        return self._compute_digest((self.size, modified_seconds), self._sampling_stride)

    def _compute_digest(self, properties: object, stride: int | None) -> str:
        """Hash `repr(properties)` and one block at every `stride` bytes, or no blocks if `stride` is None.

        Indexes store these digests, so their values must not change.
        """
        digest = xxhash.xxh3_128(repr(properties).encode())
        offsets = range(0, self.size, stride) if stride else ()
        with self._open_reader() as reader:
            for offset in offsets:
                reader.seek(offset)
                digest.update(reader.read(min(_BLOCK_BYTES, self.size - offset)))
        return digest.hexdigest()

    @contextmanager
    def open(self, span: tuple[int, int] | None = None) -> Iterator[InputContainer]:
        """Open the file with FFmpeg.

        Args:
            span: The start and end byte offsets of the part to open, or None for the whole file.

        Yields:
            The container, which is closed on exit.

        Raises:
            MediaError: The file is unreadable or has changed, or FFmpeg raised an error in the `with` block.
        """
        with self._open_reader() as reader, self.translate_errors():
            container = self._open_whole(reader) if span is None else self._open_part(_FileSlice(reader, *span))
            with container:
                self.check_unchanged()
                yield container

    def open_parts(self) -> Generator[tuple[int, InputContainer]]:
        """Yield the byte offset and a container for each part of a joined file. Most files have one part.

        A container supports one sequential pass, and is closed when the next one is requested.
        """
        create_finder = choose_join_finder(self._header)
        if create_finder is None:
            with self.open() as container:
                yield 0, container
            return
        with self._open_reader() as reader:
            parts = PartReader(_FileSlice(reader, 0, self.size).read, create_finder)
            for container in parts.open_containers(lambda part: self._open_part(part, _SCAN_BUFFER_BYTES)):
                yield parts.start, container

    @contextmanager
    def translate_errors(self) -> Iterator[None]:
        """Convert FFmpeg's errors to `MediaError`. If the file has changed, report that instead of any other cause."""
        try:
            yield
        except av.FFmpegError as error:
            self.check_unchanged()
            raise self.build_error(f"the file is damaged ({error.strerror})") from error
        except MediaError:
            self.check_unchanged()
            raise

    def _open_whole(self, reader: IO[bytes]) -> InputContainer:
        """Open the file and check its stated size. A growing MP4 is opened up to its last complete fragment."""
        try:
            container = self._open_container(f"file:{self.path}" if self.path else _FileSlice(reader, 0, self.size))
            stated_size = read_stated_size(container, self._header)
            if stated_size > self.size:
                container.close()
                raise self.build_error(f"the file is truncated: it has {self.size:,} of {stated_size:,} bytes")
        except MediaError:
            fragments_end = find_complete_fragments_end(reader, self.size) if is_mp4(self._header) else None
            if fragments_end is None:
                raise
            return self._open_container(_FileSlice(reader, 0, fragments_end))
        if contains_second_file(reader, self.size, self._header, stated_size):
            container.close()
            raise self.build_error(JOINED_FILES_CAUSE)
        return container

    def _open_part(self, part: Any, buffer_size: int = _DEFAULT_BUFFER_BYTES) -> InputContainer:
        # Estimating the duration reads the end, and would find streams that a sequential pass does not.
        return self._open_container(part, buffer_size, skip_estimate_duration_from_pts="1")

    def _open_container(self, file: Any, buffer_size: int = _DEFAULT_BUFFER_BYTES, **options: str) -> InputContainer:
        options |= {"protocol_whitelist": "file", "format_whitelist": ALLOWED_FORMATS}
        try:
            return av.open(file, "r", container_options=options, buffer_size=buffer_size)
        except (av.FFmpegError, OSError) as error:
            raise self.build_error(self._describe_open_failure()) from error

    def _open_reader(self) -> AbstractContextManager[IO[bytes]]:
        if isinstance(self._file, bytes):
            return io.BytesIO(self._file)
        if not isinstance(self._file, Path):
            self._file.seek(0)
            return nullcontext(self._file)
        try:
            if not stat.S_ISREG(self._file.stat().st_mode):
                raise self.build_error("it is a directory or a device, not a file")
            return self._file.open("rb")
        except OSError as error:
            raise self.build_error(str(error.strerror).lower()) from error

    def _describe_open_failure(self) -> str:
        if is_mp4(self._header):
            return "its index (the moov box) is missing or damaged, as in an unfinished recording or download"
        if any(signature in self._header for signature in _PLAYLIST_SIGNATURES):
            return "it is a playlist, and the files it names are not opened"
        return "it is not a video or audio file in a supported format"


class _FileSlice:
    """A view of `file` from byte `start` to `end`. Each has a separate position, so several can share `file`."""

    def __init__(self, file: IO[bytes], start: int, end: int) -> None:
        self._file = file
        self._start = start
        self._size = end - start
        self._position = 0
        # FFmpeg detects some formats by the extension.
        self.name = str(getattr(file, "name", ""))

    def read(self, size: int, /) -> bytes:
        self._file.seek(self._start + self._position)
        data = self._file.read(max(0, min(size, self._size - self._position)))
        self._position += len(data)
        return data

    def seek(self, offset: int, whence: int = os.SEEK_SET, /) -> int:
        origins = {os.SEEK_SET: 0, os.SEEK_CUR: self._position, os.SEEK_END: self._size}
        self._position = max(0, origins[whence] + offset)
        return self._position

    def tell(self) -> int:
        return self._position
