"""The ASGI application of `twm serve`."""

import json
import re
from collections.abc import AsyncIterator, Awaitable, Callable, Mapping
from contextlib import AsyncExitStack, ExitStack, asynccontextmanager
from dataclasses import dataclass, field
from functools import partial
from io import BytesIO
from typing import IO, Any

import anyio
from starlette.applications import Starlette
from starlette.datastructures import MutableHeaders, UploadFile
from starlette.exceptions import HTTPException
from starlette.middleware import Middleware
from starlette.middleware.cors import CORSMiddleware
from starlette.requests import ClientDisconnect, Request
from starlette.responses import JSONResponse, Response
from starlette.routing import Route

from .._utils.progress import ProgressCallback
from ..hosts.messages import DEFAULT_MAX_IMAGES, encode_jpeg_url, encode_wav_base64, scale_frames
from ..search.working_memory import WorkingMemory
from ..selection import Selection, serialize_moments
from .access import Access
from .bodies import MAX_IN_MEMORY_BYTES, decompress_body, parse_json_object, receive_fields, spool_body
from .chat import replace_videos
from .errors import ErrorMiddleware, build_error_response
from .middleware import HEALTH_PATHS, AuthenticationMiddleware, BodyLimitMiddleware, RequestLogMiddleware
from .request_options import FindOptions, SelectOptions
from .request_queue import RequestQueue
from .selections_header import HEADER_NAME, format_selections_header
from .upstream import Upstream
from .video_references import UuidCache, VideoReference
from .videos import RequestVideo, open_video

_FORWARDED_METHODS = ("GET", "HEAD", "POST", "PUT", "PATCH", "DELETE", "OPTIONS")
# The last alternative matches a letter written as a JSON escape, which could be part of either name.
_VIDEO_PART_PATTERN = re.compile(rb"video_url|input_video|\\u00[5-7]")
# Longer than any match of that pattern, so that a match across two chunks is found.
_CHUNK_OVERLAP_BYTES = 16

# Searches a video with the other fields of a request, and returns the response's JSON document.
_DocumentBuilder = Callable[[RequestVideo, dict[str, Any], ProgressCallback], dict[str, Any]]


@dataclass
class Proxy:
    """Serves POST /select and POST /find, and forwards all other requests with videos replaced by selected frames.

    Attributes:
        memory: Runs the searches.
        upstream: The server that requests are forwarded to. Without one, only /select and /find are served.
        access: The files and hosts that requests may name.
        jobs: The queue that bounds running and waiting searches.
        defaults: Keyword arguments of `WorkingMemory.select`, for requests that do not set them.
        audio: Whether the upstream also gets the selected audio.
        longest_side: The frames' size in pixels, as for `openai_messages`.
        max_images: The maximum number of images per request, as for `openai_messages`.
    """

    memory: WorkingMemory
    upstream: Upstream | None = None
    access: Access = field(default_factory=Access)
    jobs: RequestQueue = field(default_factory=RequestQueue)
    defaults: dict[str, Any] = field(default_factory=dict)
    audio: bool = False
    longest_side: int | None = None
    max_images: int | None = DEFAULT_MAX_IMAGES
    _uuid_cache: UuidCache = field(default_factory=UuidCache, init=False, repr=False)

    def app(self, *, api_key: str | None = None, max_megabytes: float = 500) -> Starlette:
        """Build the ASGI application.

        Args:
            api_key: The key that clients must send. Without one, only local clients are served.
            max_megabytes: The maximum size of a request body.

        Returns:
            The application, for an ASGI server such as uvicorn.
        """
        middleware = [
            Middleware(RequestLogMiddleware),
            Middleware(AuthenticationMiddleware, api_key),
            Middleware(BodyLimitMiddleware, max_megabytes),
            Middleware(ErrorMiddleware),
        ]
        if api_key:
            # A browser sends its preflight without the key. Any origin is safe, since the request itself needs it.
            cors = Middleware(
                CORSMiddleware, allow_origins=["*"], allow_methods=["*"], allow_headers=["*"], expose_headers=["*"]
            )
            middleware.insert(0, cors)
        handle_select = partial(self._handle_search, self._build_selection_document, max_megabytes)
        handle_find = partial(self._handle_search, self._build_moments_document, max_megabytes)
        return Starlette(
            routes=[
                Route("/select", handle_select, methods=["POST"]),
                Route("/find", handle_find, methods=["POST"]),
                Route("/{path:path}", partial(self._forward_request, max_megabytes), methods=_FORWARDED_METHODS),
            ],
            middleware=middleware,
            exception_handlers={HTTPException: lambda _, error: build_error_response(error)},
            lifespan=self._close_upstream_on_shutdown,
        )

    @asynccontextmanager
    async def _close_upstream_on_shutdown(self, _: Starlette) -> AsyncIterator[None]:
        yield
        if self.upstream:
            await self.upstream.client.aclose()

    async def _forward_request(self, max_megabytes: float, request: Request) -> Response:
        """Send `request` to the upstream and relay the response. Videos in a chat request are replaced first."""
        path = request.scope["path"].rstrip("/")
        if self.upstream is None:
            if path in HEALTH_PATHS:
                return JSONResponse({"status": "ok"})
            raise HTTPException(404, "Without --upstream, there are only POST /select and POST /find.")
        is_responses_api = path.endswith("/responses")
        is_chat = request.method == "POST" and (is_responses_api or path.endswith("/chat/completions"))
        async with AsyncExitStack() as spooled_files:
            with _BodyInspector(self.jobs, is_chat=is_chat) as inspector:
                chunks = inspector.inspect_chunks(request.stream())
                body = await spooled_files.enter_async_context(spool_body(chunks))
                encoding = request.headers.get("content-encoding", "").strip().lower()
                if is_chat and encoding not in ("", "identity"):
                    chunks = inspector.inspect_chunks(decompress_body(body, encoding, max_megabytes))
                    body = await spooled_files.enter_async_context(spool_body(chunks))
                    del MutableHeaders(scope=request.scope)["content-encoding"]
                response_headers: dict[str, str] = {}
                if inspector.may_contain_video:
                    credential = request.headers.get("authorization", "")
                    work = partial(self._rewrite_chat_body, body, credential, is_responses_api)
                    body, response_headers = await _run_until_disconnect(request, self.jobs.run_in_thread, work)
            return await _run_until_disconnect(request, self.upstream.forward_request, request, body, response_headers)

    def _rewrite_chat_body(
        self, body: IO[bytes], credential: str, is_responses_api: bool, progress: ProgressCallback
    ) -> tuple[IO[bytes], dict[str, str]]:
        """Return `body` with its videos replaced by frames, and the response headers that report the selections."""

        def select_frames(reference: VideoReference, options: SelectOptions) -> Selection | None:
            reference = self._uuid_cache.resolve_reference(reference, credential)
            if reference.url is None:
                return None
            if not self.audio:
                options = options.model_copy(update={"num_audio_segments": 0})
            return self._search_video(self.memory.select, reference.url, options, progress, reference.frame_metadata)

        chat = parse_json_object(body.read())
        reports = replace_videos(
            chat,
            select_frames,
            max_images=self.max_images,
            is_responses_api=is_responses_api,
            audio=self.audio,
            longest_side=self.longest_side,
        )
        if not reports:
            return body, {}
        return BytesIO(json.dumps(chat).encode()), {HEADER_NAME: format_selections_header(reports)}

    async def _handle_search(
        self, build_document: _DocumentBuilder, max_megabytes: float, request: Request
    ) -> Response:
        """Respond to /select or /find with the JSON that `build_document` returns on a worker thread."""

        def build_response(read_fields: Callable[[], dict[str, Any]], progress: ProgressCallback) -> Response:
            fields = read_fields()
            video = fields.pop("video", None)
            if not (video and isinstance(video, str | UploadFile)):
                raise ValueError('The field "video" must be an upload, a data URL, a path or a URL.')
            document = build_document(video if isinstance(video, str) else video.file, fields, progress)
            # ASCII JSON can represent the lone surrogates of a file name that is not UTF-8.
            return Response(json.dumps(document, allow_nan=False, separators=(",", ":")), media_type="application/json")

        with self.jobs.reserve_slot():
            async with receive_fields(request, max_megabytes) as read_fields:
                work = partial(build_response, read_fields)
                return await _run_until_disconnect(request, self.jobs.run_in_thread, work)

    def _build_selection_document(
        self, video: RequestVideo, fields: dict[str, Any], progress: ProgressCallback
    ) -> dict[str, Any]:
        selection = self._search_video(self.memory.select, video, SelectOptions.model_validate(fields), progress)
        frame_urls = [encode_jpeg_url(frame) for frame in scale_frames(selection, self.longest_side)]
        audio_urls = [f"data:audio/wav;base64,{encode_wav_base64(samples)}" for samples in selection.audio]
        return selection.to_dict() | {"frames": frame_urls, "audio": audio_urls}

    def _build_moments_document(
        self, video: RequestVideo, fields: dict[str, Any], progress: ProgressCallback
    ) -> dict[str, Any]:
        options = FindOptions.model_validate(fields)
        moments = self._search_video(self.memory.find, video, options, progress)
        return serialize_moments(options.query, moments)

    def _search_video[T](
        self,
        search: Callable[..., T],
        video: RequestVideo,
        options: FindOptions,
        progress: ProgressCallback,
        frame_metadata: Mapping[str, Any] | None = None,
    ) -> T:
        """Open `video` and call `search` on it, which is `memory.select` or `memory.find`."""
        keywords = options.to_keywords(self.defaults)
        query = keywords.pop("query", None)
        audio_track = keywords.pop("audio_track", None)
        indexed_video = open_video(self.memory, self.access, video, audio_track, frame_metadata)
        return search(indexed_video, query, **keywords, progress=progress)


class _BodyInspector(ExitStack):
    """Inspects a body as it arrives, and reserves a queue slot until exit once it is large or may contain a video.

    Small requests without a video need no slot, so they are forwarded even when the queue is full.
    """

    def __init__(self, request_queue: RequestQueue, *, is_chat: bool) -> None:
        super().__init__()
        self.may_contain_video = False
        self._request_queue = request_queue
        self._is_chat = is_chat
        self._has_slot = False

    async def inspect_chunks(self, chunks: AsyncIterator[bytes]) -> AsyncIterator[bytes]:
        """Yield `chunks` unchanged, and update `may_contain_video` and the reservation."""
        byte_count = 0
        search_window = b""
        async for chunk in chunks:
            if self._is_chat and not self.may_contain_video:
                search_window = search_window[-_CHUNK_OVERLAP_BYTES:] + chunk
                self.may_contain_video = bool(_VIDEO_PART_PATTERN.search(search_window))
            byte_count += len(chunk)
            needs_slot = self.may_contain_video or byte_count > MAX_IN_MEMORY_BYTES
            if needs_slot and not self._has_slot:
                self.enter_context(self._request_queue.reserve_slot())
                self._has_slot = True
            yield chunk


async def _run_until_disconnect[T](request: Request, function: Callable[..., Awaitable[T]], *arguments: Any) -> T:
    """Return `await function(*arguments)`, or cancel it and raise `ClientDisconnect` if the client disconnects first.

    The body of `request` must already have been read.
    """

    async def cancel_on_disconnect() -> None:
        while (await request.receive())["type"] != "http.disconnect":
            pass
        task_group.cancel_scope.cancel()

    try:
        async with anyio.create_task_group() as task_group:
            task_group.start_soon(cancel_on_disconnect)
            result = await function(*arguments)
            task_group.cancel_scope.cancel()
            return result
    except ExceptionGroup as group:
        raise group.exceptions[0] from None
    raise ClientDisconnect
