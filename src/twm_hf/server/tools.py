"""The tools of `twm mcp`. Their docstrings are what an agent reads."""

import logging
import threading
from collections.abc import Callable, Hashable
from functools import cache
from importlib.metadata import version
from itertools import count
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal

import numpy as np
from mcp.server.mcpserver import Context, Image, MCPServer
from mcp.server.mcpserver.exceptions import ToolError
from mcp.types import ToolAnnotations
from pydantic import BeforeValidator, Field

from .._utils.progress import ProgressCallback
from .._utils.timecode import parse_time
from ..hosts.control_tokens import escape_all_tags
from ..hosts.conversations import format_evidence_text
from ..hosts.messages import build_timed_parts, scale_frames
from ..search.options import SearchOptions
from ..selection import Selection, serialize_moments
from .access import Access
from .background import BackgroundTasks, PendingError
from .client_messages import describe_unexpected_error, is_out_of_memory, truncate_text
from .directory_search import list_allowed_videos, resolve_directories, resolve_video_paths, update_and_search_index
from .path_encoding import encode_path
from .result_limits import encode_images, limit_document, limit_warnings
from .transcripts import read_transcript_page

if TYPE_CHECKING:
    from ..search.working_memory import WorkingMemory

logger = logging.getLogger(__name__)

_MAX_FRAMES = 16
_MAX_LISTED_VIDEOS = 200
_MAX_EVIDENCE_TEXT_CHARACTERS = 10_000
_PENDING_MESSAGE = (
    "There is no result yet. The work continues in the background: call this tool again with the same arguments."
)
# Models often fill an optional argument with an empty string.
_BLANK_AS_NONE = BeforeValidator(lambda value: None if isinstance(value, str) and not value.strip() else value)

VideoArgument = Annotated[str, Field(description="The file's path, absolute or within an allowed folder")]
DirectoryArgument = Annotated[
    str | None, Field(description="A folder within the allowed ones. By default all of those")
]
TimeArgument = Annotated[float | str | None, Field(description='Seconds, or like "1:20"'), _BLANK_AS_NONE]
EvidenceArgument = Annotated[
    list[Literal["picture", "text", "speech", "sound"]] | None,
    Field(description="What to search by. By default what the query and the video call for"),
    _BLANK_AS_NONE,
]


class Tools:
    """The MCP tools, which search the videos that `access` allows.

    Args:
        load: Returns the working memory. It is called once, when a tool first needs the model.
        access: The allowed directories.
        timeout_seconds: How long a call waits before it reports that its work is in progress. The default is below
            the 60 seconds after which clients built on the TypeScript SDK cancel a request.
    """

    def __init__(self, load: Callable[[], WorkingMemory], access: Access, timeout_seconds: float = 45) -> None:
        self._load_memory = cache(load)
        self._access = access
        self._tasks = BackgroundTasks(timeout_seconds)
        self._load_lock = threading.Lock()
        self._index_lock = threading.Lock()

    def server(self) -> MCPServer[Any]:
        """Build an MCP server that has every tool registered."""
        directory_names = ", ".join(map(encode_path, self._access.directories)) or "none"
        instructions = (
            "Finds moments in long videos by what is seen, written, said and heard. Times are in seconds. The first "
            "search of a video scans it, and later ones are quick. If a result's status is in_progress, repeat the "
            f"call with the same arguments. Allowed folders: {directory_names}."
        )
        server: MCPServer[Any] = MCPServer(
            "twm", instructions=instructions, version=version("twm_hf"), log_level="WARNING"
        )
        tools = (self.list_videos, self.find_moments, self.look_at_frames, self.read_transcript, self.search_folder)
        for tool in tools:
            server.add_tool(tool, annotations=ToolAnnotations(read_only_hint=True, open_world_hint=False))
        return server

    async def list_videos(self, context: Context[Any, Any], folder: DirectoryArgument = None) -> dict[str, Any]:
        """List the videos in a folder and its subfolders: the first 200, and how many there are."""

        def build_listing(_: ProgressCallback) -> dict[str, Any]:
            directories = resolve_directories(self._access, folder)
            videos, unreadable_directories = list_allowed_videos(self._access, directories)
            document = {"videos": list(map(encode_path, videos[:_MAX_LISTED_VIDEOS])), "count": len(videos)}
            if unreadable_directories:
                document["warnings"] = [
                    f"Cannot list {name}: {cause}." for name, cause in unreadable_directories.items()
                ]
            return limit_document(document, "videos")

        return await self._run_task(context, ("list_videos", folder), build_listing, is_queued=False)

    async def find_moments(
        self,
        context: Context[Any, Any],
        video: VideoArgument,
        query: str,
        start: TimeArgument = None,
        end: TimeArgument = None,
        evidence: EvidenceArgument = None,
    ) -> dict[str, Any]:
        """Find every moment of a video that matches a description or a question, best first, or none.

        Each has its start, end, confidence from 0 to 1, and the kinds of evidence for it.
        """

        def search_video(progress: ProgressCallback) -> dict[str, Any]:
            path = self._access.resolve_video_path(video)
            moments = self._get_memory().find(
                path, query, start=start, end=end, evidence=evidence or SearchOptions.evidence, progress=progress
            )
            return limit_document(serialize_moments(query, moments), "moments")

        task_key = ("find_moments", video, query, start, end, repr(evidence))
        return await self._run_task(context, task_key, search_video)

    async def look_at_frames(
        self,
        context: Context[Any, Any],
        video: VideoArgument,
        query: str | None = None,
        times: Annotated[list[float | str] | None, Field(max_length=_MAX_FRAMES), _BLANK_AS_NONE] = None,
        start: TimeArgument = None,
        end: TimeArgument = None,
        num_frames: Annotated[int, Field(ge=1, le=_MAX_FRAMES)] = 4,
        longest_side: Annotated[int, Field(ge=16, le=2048, description="In pixels. Raise it for small text")] = 768,
    ) -> list[str | Image]:
        """See frames of a video: those that a query needs, or those at some times, or with neither an overview.

        Each comes after its time. The words that match the query, said or on screen, follow.
        """

        def build_content(progress: ProgressCallback) -> list[str | Image]:
            path = self._access.resolve_video_path(video)
            if times and (query or start is not None or end is not None):
                raise ValueError("Pass `times` alone, without `query`, `start` or `end`.")
            memory = self._get_memory()
            if times:
                selection = _read_frames_at(memory, path, times)
            else:
                selection = memory.select(
                    path, query, num_frames, start=start, end=end, num_audio_segments=0, progress=progress
                ).surest()
            return _build_frame_content(selection, longest_side)

        task_key = ("look_at_frames", video, query, repr(times), start, end, num_frames, longest_side)
        result = await self._run_task(context, task_key, build_content)
        # This tool returns content blocks, so a status document becomes text.
        if isinstance(result, dict):
            return [f"Status: in_progress ({result['progress']}). {_PENDING_MESSAGE}"]
        return result

    async def read_transcript(
        self, context: Context[Any, Any], video: VideoArgument, start: TimeArgument = None, end: TimeArgument = None
    ) -> dict[str, Any]:
        """Read what is said in a video, from its subtitles or else by speech recognition.

        If there is too much for one result, `next_start` is the start for the next call.
        """

        def read_page(progress: ProgressCallback) -> dict[str, Any]:
            path = self._access.resolve_video_path(video)
            memory = self._get_memory()
            # Under --no-cache this selects the in-process cache, which paging needs.
            indexed_video = memory.open(path, disk_cache=memory.cache.folder is not None)
            page = read_transcript_page(memory, indexed_video, indexed_video.resolve_span(start, end), progress)
            return limit_document(page, "lines")

        return await self._run_task(context, ("read_transcript", video, start, end), read_page)

    async def search_folder(
        self,
        context: Context[Any, Any],
        query: str,
        folder: DirectoryArgument = None,
        num_videos: Annotated[int, Field(ge=1, le=50)] = 5,
    ) -> dict[str, Any]:
        """Find the videos in a folder that match a query, best first, with the moments in them.

        New and changed videos are indexed first, which takes long for a large folder and is resumed if stopped.
        """

        def search_directories(progress: ProgressCallback) -> dict[str, Any]:
            directories = resolve_directories(self._access, folder)
            listed_videos, unreadable_directories = list_allowed_videos(self._access, directories)
            videos, denied_videos = resolve_video_paths(self._access, listed_videos)
            memory = self._get_memory()
            # Reject an invalid query before the indexing, which is slow.
            memory.parse(query)
            with self._index_lock:
                document = update_and_search_index(
                    memory,
                    directories,
                    videos,
                    query,
                    num_videos=num_videos,
                    skipped_paths=unreadable_directories | denied_videos,
                    progress=progress,
                )
            return limit_document(document, "skipped")

        return await self._run_task(context, ("search_folder", query, folder, num_videos), search_directories)

    def _get_memory(self) -> WorkingMemory:
        """Return the working memory, which the first call loads."""
        with self._load_lock:
            return self._load_memory()

    async def _run_task[T](
        self,
        context: Context[Any, Any],
        task_key: Hashable,
        work: Callable[[ProgressCallback], T],
        *,
        is_queued: bool = True,
    ) -> T | dict[str, Any]:
        """Return the result of `work`, or a status document if it is still running at the timeout.

        Calls with an equal `task_key` share one run. Any exception becomes a `ToolError` with a bounded message.
        """
        # A search makes several passes, while the protocol requires a number that only grows.
        progress_counter = count(1)

        async def report_status(status: str) -> None:
            await context.report_progress(next(progress_counter), None, status)

        try:
            return await self._tasks.run_task(task_key, work, report_status, is_queued=is_queued)
        except PendingError as pending:
            return {"status": "in_progress", "progress": str(pending), "message": _PENDING_MESSAGE}
        except Exception as error:
            if isinstance(error, ValueError | OSError) and not is_out_of_memory(error):
                raise ToolError(truncate_text(str(error))) from None
            logger.exception("The tool call failed.")
            raise ToolError(describe_unexpected_error(error)) from None


def _read_frames_at(memory: WorkingMemory, path: Path, times: list[float | str]) -> Selection:
    """Return the frames that are displayed at `times`, in temporal order, without a search."""
    video = memory.open(path)
    target_seconds = np.unique([parse_time(time) if isinstance(time, str) else time for time in times])
    if not 0 <= target_seconds[0] <= target_seconds[-1] <= video.duration:
        raise ValueError(f"`times` must lie within the video, which lasts {video.duration:g} s, got {times}.")
    frame_seconds, frames = zip(*video.read_frames_at(target_seconds), strict=True)
    scores = [0.0] * len(frames)
    return Selection(list(frame_seconds), np.stack(frames), scores, [], video.duration, warnings=list(video.warnings))


def _build_frame_content(selection: Selection, longest_side: int) -> list[str | Image]:
    """Return each frame after its label, then the matching lines, then what was not searched or returned."""
    frames = scale_frames(selection, longest_side)
    jpeg_files, warnings = encode_images(frames)
    remaining_files = iter(jpeg_files)
    content: list[str | Image] = [
        part["text"].strip() if "text" in part else Image(data=next(remaining_files), format="jpeg")
        for part in build_timed_parts(selection, frames, audio=False)
    ]
    evidence_text = escape_all_tags(format_evidence_text(selection))
    if evidence_text:
        content.append(truncate_text(evidence_text, _MAX_EVIDENCE_TEXT_CHARACTERS))
    if len(evidence_text) > _MAX_EVIDENCE_TEXT_CHARACTERS:
        warnings.append("The matching lines were truncated. read_transcript returns all speech.")
    if selection.skipped_evidence:
        warnings.append(f"Not searched: {', '.join(selection.skipped_evidence)}.")
    warnings = limit_warnings([*warnings, *selection.warnings])
    return content + [f"Warning: {warning}" for warning in warnings]
