"""Reading request bodies: spooling, decompression and parsing."""

import gzip
import json
import zlib
from codecs import BOM_UTF8
from collections.abc import AsyncIterator, Callable
from compression import zstd
from contextlib import asynccontextmanager
from tempfile import SpooledTemporaryFile
from typing import IO, Any

from anyio import to_thread
from pydantic_core import from_json
from starlette.exceptions import HTTPException
from starlette.requests import Request

# A larger body is spooled to an unnamed temporary file.
MAX_IN_MEMORY_BYTES = 1 << 20

_CHUNK_BYTES = 1 << 18
_MAX_FORM_FIELDS = 32
# Makes an infinite `max_megabytes` convertible to an integer.
_MAX_FIELD_MEGABYTES = 1e6
_DECOMPRESSORS: dict[str, Callable[[IO[bytes]], Any]] = {"gzip": gzip.open, "x-gzip": gzip.open, "zstd": zstd.open}


@asynccontextmanager
async def spool_body(chunks: AsyncIterator[bytes]) -> AsyncIterator[IO[bytes]]:
    """Store `chunks` in a temporary file, and yield it positioned at its start."""
    with SpooledTemporaryFile(MAX_IN_MEMORY_BYTES) as body:
        async for chunk in chunks:
            body.write(chunk)
        body.seek(0)
        yield body


async def decompress_body(body: IO[bytes], encoding: str, max_megabytes: float) -> AsyncIterator[bytes]:
    """Decompress a stored body.

    Args:
        body: The compressed bytes.
        encoding: The request's Content-Encoding, in lower case.
        max_megabytes: The limit on the decompressed size.

    Yields:
        Decompressed chunks.

    Raises:
        HTTPException: 415 for an unsupported `encoding`, 413 above `max_megabytes`, or 400 for corrupt data.
    """
    if encoding not in _DECOMPRESSORS:
        raise HTTPException(415, f"Content-Encoding {encoding!r} is not supported. Use gzip, zstd or none.")
    with _DECOMPRESSORS[encoding](body) as reader:
        try:
            while chunk := await to_thread.run_sync(reader.read, _CHUNK_BYTES):
                if reader.tell() > max_megabytes * 1e6:
                    raise HTTPException(413, f"The decompressed request exceeds --max-upload ({max_megabytes:g} MB).")
                yield chunk
        except (gzip.BadGzipFile, EOFError, zlib.error, zstd.ZstdError) as error:
            raise HTTPException(400, f"The request is not valid {encoding} data: {error}.") from None


@asynccontextmanager
async def receive_fields(request: Request, max_megabytes: float) -> AsyncIterator[Callable[[], dict[str, Any]]]:
    """Store a multipart form or a JSON body.

    Args:
        request: A request whose body is unread.
        max_megabytes: The limit on the size of one form field.

    Yields:
        A function that returns the fields. A JSON body is loaded into memory only when it is called.
    """
    if request.headers.get("content-type", "").lower().startswith("multipart/"):
        max_field_bytes = int(min(max_megabytes, _MAX_FIELD_MEGABYTES) * 1e6)
        async with request.form(max_files=1, max_fields=_MAX_FORM_FIELDS, max_part_size=max_field_bytes) as form:
            yield lambda: dict(form)
        return
    async with spool_body(request.stream()) as body:
        yield lambda: parse_json_object(body.read())


def parse_json_object(body: bytes) -> dict[str, Any]:
    """Parse a request body as leniently as upstream servers do.

    Args:
        body: UTF-8 JSON. Lone surrogate escapes are kept, and invalid bytes become U+FFFD.

    Returns:
        The top-level object.

    Raises:
        ValueError: `body` is not a JSON object.
    """
    body = body.removeprefix(BOM_UTF8)
    try:
        # Many times as fast as the standard parser on a data URL, but stricter.
        document = from_json(body, cache_strings=False)
    except ValueError:
        try:
            document = json.loads(body.decode(errors="replace"))
        except (ValueError, RecursionError) as error:
            raise ValueError(f"The request is not JSON: {error}.") from None
    if not isinstance(document, dict):
        raise ValueError(f"The request must be a JSON object, got {type(document).__name__}.")
    return document
