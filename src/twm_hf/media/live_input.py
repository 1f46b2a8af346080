"""Opening live sources as FFmpeg containers: pipes, growing files, cameras and URLs."""

import errno
import io
import os
import shutil
import stat
import tempfile
import time
from collections.abc import Callable, Generator, Iterator
from contextlib import ExitStack, closing, contextmanager
from typing import IO, Any
from urllib.parse import urlsplit

import av
from av.container import InputContainer

from .completeness import HEADER_BYTES, is_mp4
from .defects import Defect
from .errors import MediaError
from .network import HLS_SIGNATURE, NetworkReader, open_url
from .parts import PartReader, choose_join_finder
from .source import ALLOWED_FORMATS

LiveSource = str | os.PathLike[str] | IO[bytes]

_SUPPORTED_SCHEMES = ("http", "https", "rtmp", "rtmps", "rtsp", "rtsps", "srt", "tcp", "udp")
# These protocols deliver a plain byte stream, as a pipe does.
_BYTE_STREAM_SCHEMES = ("http", "https", "srt", "tcp", "udp")
_LIVE_FORMATS = f"{ALLOWED_FORMATS},h264,hevc,mjpeg,jpeg_pipe,mpjpeg,nut,yuv4mpegpipe"
# HLS opens each of its renditions, including those of raw audio and of subtitles.
_NETWORK_FORMATS = f"{_LIVE_FORMATS},hls,rtsp,sdp,ac3,eac3,webvtt"
_DEFAULT_DEVICE_FORMAT = "v4l2"
_SDP_SIGNATURE = b"v=0"
# This much more of an MP4 is read to look for the `mvex` box, which marks a fragmented file.
_MP4_HEADER_BYTES = 1 << 14
_POLL_INTERVAL_SECONDS = 0.1


def describe_live_source(source: LiveSource) -> str:
    """Return the name of `source` for messages. A URL loses its credentials, path and query, which may be secret."""
    if not isinstance(source, str | os.PathLike):
        return str(getattr(source, "name", "<stream>"))
    location = os.fspath(source)
    if "://" not in location:
        return location
    url_parts = urlsplit(location)
    host_and_port = url_parts.netloc.rpartition("@")[2]
    return f"{url_parts.scheme}://{host_and_port}"


def describe_timeout(timeout_seconds: float) -> str:
    """Return the cause to report when a source has sent nothing for `timeout_seconds`."""
    return f"no data received within the timeout of {timeout_seconds:g} seconds"


def open_live_source(
    source: LiveSource, input_format: str | None, timeout_seconds: float, report_defect: Callable[[Defect], object]
) -> Generator[InputContainer]:
    """Open a source for one sequential pass.

    Args:
        source: A binary pipe, a URL, or the path of a device or of a file that may still grow.
        input_format: The name of an FFmpeg demuxer, or None to detect the format. With one, a path is a device.
        timeout_seconds: How long to wait for data from a URL or from a growing file.
        report_defect: Called if a file that was growing ends by the timeout.

    Yields:
        A container for each part, open until the next is requested. Only concatenated streams have several parts.

    Raises:
        MediaError: If the source cannot be opened.
        TypeError: If `source` is open in text mode.
    """
    name = describe_live_source(source)
    if isinstance(source, io.TextIOBase):
        raise TypeError("`source` is open in text mode. Pass a binary stream, such as sys.stdin.buffer.")
    if not isinstance(source, str | os.PathLike):
        yield from _open_byte_stream(source, name, input_format, timeout_seconds)
        return
    location = os.fspath(source)
    if "://" in location:
        yield from _open_network_source(location, name, input_format, timeout_seconds)
    else:
        yield from _open_local_source(location, name, input_format, timeout_seconds, report_defect)


@contextmanager
def _translate_open_errors(name: str, timeout_seconds: float, *, uses_tls: bool = False) -> Iterator[None]:
    """Convert an error of FFmpeg or of the operating system to a `MediaError` about the source `name`."""
    try:
        yield
    except av.ProtocolNotFoundError:
        scheme = name.partition(":")[0]
        workaround = "pipe it in with `ffmpeg -i URL -c copy -f mpegts -`"
        raise MediaError(name, f"the FFmpeg in this build of PyAV has no {scheme} support; {workaround}") from None
    except av.ExitError:
        raise MediaError(name, describe_timeout(timeout_seconds)) from None
    except (av.FFmpegError, OSError) as error:
        if uses_tls and error.errno == errno.EIO:
            cause = "the TLS connection failed; for a self-signed certificate or a private CA, set SSL_CERT_FILE"
        elif isinstance(error, av.InvalidDataError | av.ArgumentError | av.EOFError):
            cause = "it is not a video stream in a supported format"
        else:
            cause = str(error.strerror).lower()
        raise MediaError(name, cause) from None


def _open_local_source(
    path: str, name: str, input_format: str | None, timeout_seconds: float, report_defect: Callable[[Defect], object]
) -> Iterator[InputContainer]:
    """Yield the container of a capture device, or those of a named pipe or of a file that may still grow."""
    device_or_file: InputContainer | _GrowingFile
    with _translate_open_errors(name, timeout_seconds):
        if input_format:
            device_or_file = av.open(path, "r", input_format)
        else:
            path = os.path.expanduser(path)
            is_device = stat.S_ISCHR(os.stat(path).st_mode)
            device_or_file = (
                av.open(path, "r", _DEFAULT_DEVICE_FORMAT) if is_device else _GrowingFile(path, timeout_seconds)
            )
    with device_or_file:
        if isinstance(device_or_file, InputContainer):
            yield device_or_file
            return
        yield from _open_byte_stream(device_or_file, name, None, timeout_seconds)
        if device_or_file.has_grown():
            report_defect(Defect(f"reading ended because the file did not grow for {timeout_seconds:g} seconds"))


def _open_network_source(
    url: str, name: str, input_format: str | None, timeout_seconds: float
) -> Iterator[InputContainer]:
    """Yield the containers at `url`.

    A plain byte stream is read like a pipe, so that it can be split into parts. FFmpeg itself opens any other URL:
    other protocols, and over HTTP a playlist, an SDP file or an MP4 that needs seeking.
    """
    scheme = urlsplit(url).scheme
    if scheme not in _SUPPORTED_SCHEMES:
        raise MediaError(name, f"a URL must start with one of {', '.join(_SUPPORTED_SCHEMES)}")

    if scheme in _BYTE_STREAM_SCHEMES and not input_format:
        with closing(NetworkReader.from_url(url, timeout_seconds)) as reader:
            header = _read_header(reader)
            with _translate_open_errors(name, timeout_seconds, uses_tls=scheme == "https"):
                reader.raise_if_failed()
            needs_url = header.startswith((HLS_SIGNATURE, _SDP_SIGNATURE)) or _needs_seeking(header)
            if not (needs_url and scheme.startswith("http")):
                yield from _open_byte_stream(_PrefixedPipe(header, reader), name, None, timeout_seconds)
                reader.raise_if_failed()
                return
        input_format = "hls" if header.startswith(HLS_SIGNATURE) else None

    with ExitStack() as stack:
        with _translate_open_errors(name, timeout_seconds, uses_tls=scheme in ("rtmps", "rtsps")):
            container = stack.enter_context(open_url(url, input_format, _NETWORK_FORMATS, timeout_seconds))
        yield container


def _open_byte_stream(
    file: Any, name: str, input_format: str | None, timeout_seconds: float
) -> Iterator[InputContainer]:
    """Yield a container for each part of `file`. FFmpeg may not open any URL or path that the content refers to."""

    def open_container(readable: Any) -> InputContainer:
        options = {"protocol_whitelist": "none", "format_whitelist": input_format or _LIVE_FORMATS}
        with _translate_open_errors(name, timeout_seconds):
            return av.open(readable, "r", input_format, container_options=options)

    is_seekable = file.seekable()
    header = _read_header(file)
    pipe = _PrefixedPipe(header, file)
    if create_join_finder := choose_join_finder(header):
        yield from PartReader(pipe.read, create_join_finder).open_containers(open_container)
    elif is_seekable:
        file.seek(-len(header), os.SEEK_CUR)
        with open_container(file) as container:
            yield container
    elif _needs_seeking(header):
        with tempfile.TemporaryFile() as temporary_file:
            shutil.copyfileobj(pipe, temporary_file)
            temporary_file.seek(0)
            with open_container(temporary_file) as container:
                yield container
    else:
        with open_container(pipe) as container:
            yield container


def _needs_seeking(header: bytes) -> bool:
    """Return whether `header` starts an unfragmented MP4, which is finite and cannot be read without seeking."""
    return is_mp4(header) and b"mvex" not in header


def _read_header(pipe: Any) -> bytes:
    """Read enough of `pipe` to detect its format, and whether an MP4 is fragmented."""
    header = _read_fully(pipe, HEADER_BYTES)
    if _needs_seeking(header):
        header += _read_fully(pipe, _MP4_HEADER_BYTES)
    return header


def _read_fully(pipe: IO[bytes], size: int) -> bytes:
    """Read `size` bytes from `pipe`, or fewer if it ends first."""
    data = b""
    while len(data) < size:
        chunk = pipe.read(size - len(data))
        if not chunk:
            break
        data += chunk
    return data


class _PrefixedPipe:
    """Reads `header`, which was already consumed from `pipe`, and then the rest of `pipe`."""

    def __init__(self, header: bytes, pipe: Any) -> None:
        self._header = io.BytesIO(header)
        # A buffered `read` blocks until it has all the requested bytes, which delays a slow stream. `read1` does not.
        self._read_pipe = getattr(pipe, "read1", pipe.read)

    def read(self, size: int = -1, /) -> bytes:
        return self._header.read(size) or self._read_pipe(size)

    def seekable(self) -> bool:
        return False


class _GrowingFile(io.FileIO):
    """A file that reports its end only once it has not been modified for `timeout_seconds`."""

    def __init__(self, path: str, timeout_seconds: float) -> None:
        super().__init__(path)
        self._timeout_seconds = timeout_seconds
        self._initial_size = os.fstat(self.fileno()).st_size

    def has_grown(self) -> bool:
        """Return whether the file is larger than when it was opened."""
        return os.fstat(self.fileno()).st_size > self._initial_size

    def seekable(self) -> bool:
        """Return False while the file may grow. FFmpeg would otherwise query its size, and stop reading there."""
        return super().seekable() and not self._is_recently_modified()

    def read(self, size: int | None = -1, /) -> bytes:
        """Read up to `size` bytes. At the end of a recently modified file, poll for more until the timeout."""
        deadline = time.monotonic() + self._timeout_seconds
        data = super().read(size)
        while not data and self._is_recently_modified() and time.monotonic() < deadline:
            time.sleep(_POLL_INTERVAL_SECONDS)
            data = super().read(size)
        return data

    def _is_recently_modified(self) -> bool:
        file_stat = os.fstat(self.fileno())
        return stat.S_ISREG(file_stat.st_mode) and time.time() - file_stat.st_mtime < self._timeout_seconds
