import os
import sys
import threading
from base64 import b64decode
from io import BytesIO
from unittest.mock import Mock

import anyio
import numpy as np
import pytest
from mcp import Client, StdioServerParameters
from PIL import Image

from twm_hf import VideoIndex
from twm_hf.evidence.speech import SpeechEvidence
from twm_hf.indexing.indexed_video import IndexedVideo
from twm_hf.server.access import Access
from twm_hf.server.tools import Tools
from twm_hf.types import Moment, Moments

from ..videos import render_scene, write_video

SUBTITLES = "1\n00:00:01,000 --> 00:00:04,000\nHello.\n\n2\n00:00:20,000 --> 00:00:22,000\nThe code is 4711.\n"


class ToolClient:
    """Calls tools synchronously through the official client. `progress_values` is what the last call reported."""

    def __init__(self, server):
        self.progress_values = []
        self._server = server

    def call_tool(self, name, **arguments):
        self.progress_values = []
        return anyio.run(self._call_tool_async, name, arguments)

    def fetch_document(self, name, **arguments):
        """Call a tool, and return its structured result."""
        return self.call_tool(name, **arguments).structured_content

    async def _call_tool_async(self, name, arguments):
        async with Client(self._server) as client:
            return await client.call_tool(name, arguments, progress_callback=self._record_progress)

    async def _record_progress(self, progress, *_):
        self.progress_values.append(progress)


@pytest.fixture
def tool_client(stubbed_memory, video_path):
    return ToolClient(Tools(lambda: stubbed_memory, Access([video_path.parent])).server())


def join_text(result):
    return " ".join(part.text for part in result.content if part.type == "text")


def contains_scenes(result, *seeds):
    """Return whether the images of `result` are exactly the scenes `seeds`, in order."""
    images = [Image.open(BytesIO(b64decode(part.data))) for part in result.content if part.type == "image"]
    return all(
        abs(np.asarray(image, float) - render_scene(seed)).mean() < 20
        for image, seed in zip(images, seeds, strict=True)
    )


def test_find_moments_with_query_returns_matches_and_reports_progress(tool_client):
    result = tool_client.fetch_document("find_moments", video="video.mp4", query="scene 7")
    assert sorted(round(moment["start"]) for moment in result["moments"]) == [6, 36]
    assert len(tool_client.progress_values) > 1
    assert tool_client.progress_values == sorted(set(tool_client.progress_values))
    result = tool_client.fetch_document("find_moments", video="video.mp4", query="scene 99", evidence=["picture"])
    assert not result["found"]


def test_look_at_frames_with_query_or_times_returns_those_frames(tool_client):
    assert contains_scenes(tool_client.call_tool("look_at_frames", video="video.mp4", query="scene 3", num_frames=1), 3)
    result = tool_client.call_tool("look_at_frames", video="video.mp4", times=["0:31", 13])
    assert contains_scenes(result, 2, 5)
    assert "Frame at 13.0 s: Frame at 31.0 s:" in join_text(result)
    assert "lasts 48" in join_text(tool_client.call_tool("look_at_frames", video="video.mp4", times=[60]))
    assert "alone" in join_text(tool_client.call_tool("look_at_frames", video="video.mp4", times=[1], query="a"))


def test_read_transcript_above_page_size_returns_pages(tool_client, video_path, monkeypatch):
    video_path.with_suffix(".srt").write_text(SUBTITLES)
    monkeypatch.setattr("twm_hf.server.transcripts.MAX_PAGE_CHARACTERS", 60)
    first_page = tool_client.fetch_document("read_transcript", video=str(video_path))
    assert first_page == {"lines": [{"start": 1, "end": 4, "text": "Hello."}], "next_start": 20}
    second_page = tool_client.fetch_document("read_transcript", video=str(video_path), start=first_page["next_start"])
    assert [line["text"] for line in second_page["lines"]] == ["The code is 4711."]
    assert second_page["next_start"] is None


def test_search_folder_after_changes_reflects_them_without_adding_files(tool_client, video_path):
    def search_paths(query):
        result = tool_client.fetch_document("search_folder", query=query)
        return [match["video"] for match in result["matches"]]

    other_path = write_video(video_path.with_name("other.mp4"), [(40, 6), (41, 6)])
    broken_path = video_path.with_name("broken.mp4")
    broken_path.write_text("no")
    initial_files = sorted(video_path.parent.iterdir())
    assert search_paths("scene 41") == [str(other_path)]
    assert tool_client.progress_values
    assert sorted(video_path.parent.iterdir()) == initial_files
    result = tool_client.fetch_document("search_folder", query="scene 7")
    assert list(result["skipped"]) == [str(broken_path)]
    other_path.symlink_to(other_path.rename(video_path.parents[1] / "moved.mp4"))
    assert search_paths("scene 41") == []
    assert search_paths("scene 7") == [str(video_path)]
    secret_path = video_path.parents[1] / "secret.srt"
    secret_path.write_text(SUBTITLES)
    video_path.with_suffix(".srt").symlink_to(secret_path)
    result = tool_client.fetch_document("search_folder", query="scene 7")
    assert not result["matches"]
    assert "outside the allowed" in result["skipped"][str(video_path)]


def test_tools_with_path_outside_allowed_directories_deny_it(tool_client, video_path):
    private_directory = video_path.parent.with_name("videos private")
    video_path.with_name("link.mp4").symlink_to(private_directory / "video.mp4")
    video_path.with_name("linked").symlink_to(private_directory)
    assert tool_client.fetch_document("list_videos") == {"videos": [str(video_path)], "count": 1}
    for video in (str(private_directory / "video.mp4"), "link.mp4", "linked/video.mp4", "../videos private/video.mp4"):
        for name, arguments in {"find_moments": {"query": "a"}, "look_at_frames": {}, "read_transcript": {}}.items():
            assert "outside the allowed" in join_text(tool_client.call_tool(name, video=video, **arguments))
    for directory in (str(private_directory), "linked", ".."):
        assert "outside the allowed" in join_text(tool_client.call_tool("search_folder", query="a", folder=directory))
        assert "outside the allowed" in join_text(tool_client.call_tool("list_videos", folder=directory))


@pytest.mark.slow
def test_mcp_command_over_stdio_serves_every_tool(encoder, video_path, tmp_path):
    video_path.with_suffix(".srt").write_text(SUBTITLES)
    subdirectory = video_path.with_name("subdirectory")
    subdirectory.mkdir()
    write_video(subdirectory / "a.mp4", [(1, 4)])
    arguments = [
        "mcp",
        "--allow-folder",
        video_path.parent,
        "--model",
        encoder("siglip"),
        "--cache-dir",
        tmp_path / "mcp_cache",
    ]
    command_arguments = ["-c", "import twm_command; twm_command.run()", *map(str, arguments)]
    arguments_by_tool = {
        "list_videos": {},
        "find_moments": {"video": "video.mp4", "query": "a cat", "evidence": ["picture"]},
        "look_at_frames": {"video": "video.mp4", "times": [1]},
        "read_transcript": {"video": "video.mp4"},
        "search_folder": {"query": "a cat", "folder": "subdirectory"},
    }

    parameters = StdioServerParameters(command=sys.executable, args=command_arguments, env={"HF_HUB_OFFLINE": "1"})

    async def call_all_tools():
        async with Client(parameters) as client:
            assert [tool.name for tool in (await client.list_tools()).tools] == list(arguments_by_tool)
            return {
                name: await client.call_tool(name, tool_arguments) for name, tool_arguments in arguments_by_tool.items()
            }

    results = anyio.run(call_all_tools)
    assert not [join_text(result) for result in results.values() if result.is_error]
    assert contains_scenes(results["look_at_frames"], 1)
    assert "4711" in join_text(results["read_transcript"])


def count_index_entries(memory):
    (path,) = (memory.cache.folder / "indexes").glob("*.sqlite")
    return len(VideoIndex(path, memory))


def test_search_folder_on_empty_mount_keeps_index_and_warns(tool_client, stubbed_memory, video_path):
    tool_client.call_tool("search_folder", query="scene 7")
    video_path.parent.rename(video_path.parent.with_name("unmounted"))
    video_path.parent.mkdir()
    result = tool_client.fetch_document("search_folder", query="scene 7")
    assert count_index_entries(stubbed_memory) == 1
    assert "unreachable" in result["warnings"][0]
    assert [match["reachable"] for match in result["matches"]] == [False]


@pytest.mark.skipif(sys.platform != "linux", reason="Other systems reject file names that are not Unicode")
def test_tools_with_non_utf8_name_accept_listed_path(tool_client, video_path):
    directory = video_path.parent / os.fsdecode(b"\xe9t\xe9 100%E9")
    directory.mkdir()
    video_path.rename(directory / os.fsdecode(b"caf\xe9.mp4"))
    (directory / os.fsdecode(b"vid\xe9.mp4")).write_text("not a video")
    name, broken_name = tool_client.fetch_document("list_videos")["videos"]
    assert tool_client.fetch_document("find_moments", video=name, query="scene 7")["found"]
    assert contains_scenes(tool_client.call_tool("look_at_frames", video=name, times=[1]), 1)
    assert "Cannot read" in join_text(tool_client.call_tool("read_transcript", video=broken_name))
    result = tool_client.fetch_document("search_folder", query="scene 7", folder=name.rpartition("/")[0])
    assert [match["video"] for match in result["matches"]] == [name]
    assert list(result["skipped"]) == [broken_name]


def test_find_moments_with_blank_arguments_uses_defaults(tool_client):
    result = tool_client.call_tool("find_moments", video="video.mp4", query="scene 7", start="", end=" ", evidence=[])
    assert len(result.structured_content["moments"]) == 2


def test_tool_with_long_argument_returns_short_error(tool_client):
    result = tool_client.call_tool("find_moments", video="video.mp4", query="scene 7", start="x" * 50_000)
    assert len(join_text(result)) < 700


def test_tool_out_of_memory_returns_cause(tool_client, stubbed_memory, monkeypatch):
    monkeypatch.setattr(stubbed_memory, "find", Mock(side_effect=MemoryError))
    assert "out of memory" in join_text(tool_client.call_tool("find_moments", video="video.mp4", query="scene 7"))


@pytest.mark.parametrize("tool", ["find_moments", "look_at_frames"])
def test_tool_with_unavailable_model_reports_cause(tool_client, monkeypatch, tool):
    monkeypatch.setattr(SpeechEvidence, "track", Mock(side_effect=OSError("no weights")))
    result = tool_client.call_tool(tool, video="video.mp4", query='When does someone say "99"?')
    assert "no weights" in join_text(result)


def test_look_at_frames_with_noisy_frames_fits_one_megabyte(tool_client, monkeypatch):
    frames = np.random.default_rng(0).integers(0, 256, (16, 432, 768, 3), np.uint8)
    monkeypatch.setattr(IndexedVideo, "read_frames_at", lambda *_: enumerate(frames))
    result = tool_client.call_tool("look_at_frames", video="video.mp4", times=list(range(16)))
    assert len(result.model_dump_json()) < 1_000_000
    assert sum(part.type == "image" for part in result.content) == 16
    assert "downscaled" in join_text(result)


def test_find_moments_with_many_matches_fits_one_megabyte(tool_client, stubbed_memory, monkeypatch):
    moments = Moments(Moment(index, index + 0.5, 0.9, ["picture"]) for index in range(20_000))
    monkeypatch.setattr(stubbed_memory, "find", Mock(return_value=moments))
    result = tool_client.call_tool("find_moments", video="video.mp4", query="scene 7")
    assert len(result.model_dump_json()) < 1_000_000
    assert "of 20000 entries" in result.structured_content["warnings"][0]


def test_read_transcript_with_full_page_skips_rest_of_video(tool_client, stubbed_memory, video_path, monkeypatch):
    video_path.with_suffix(".srt").write_text(SUBTITLES)
    monkeypatch.setattr("twm_hf.server.transcripts.MAX_PAGE_CHARACTERS", 60)
    monkeypatch.setattr("twm_hf.server.transcripts.FIRST_WINDOW_SECONDS", 3)
    monkeypatch.setattr(stubbed_memory, "transcribe", Mock(wraps=stubbed_memory.transcribe))
    page = tool_client.fetch_document("read_transcript", video="video.mp4")
    assert page == {"lines": [{"start": 1, "end": 4, "text": "Hello."}], "next_start": 20}
    assert stubbed_memory.transcribe.call_args.kwargs["end"] < 30


def test_tool_past_timeout_continues_and_repeated_call_gets_result(stubbed_memory, video_path, monkeypatch):
    is_released = threading.Event()
    monkeypatch.setattr(stubbed_memory, "find", Mock(wraps=stubbed_memory.find))

    def load_memory():
        assert is_released.wait(60)
        return stubbed_memory

    async def call_until_done():
        arguments = {"video": "video.mp4", "query": "scene 7"}
        async with Client(Tools(load_memory, Access([video_path.parent]), 0.05).server()) as client:
            result = await client.call_tool("find_moments", arguments)
            assert result.structured_content["status"] == "in_progress"
            assert "in_progress" in join_text(await client.call_tool("look_at_frames", arguments))
            is_released.set()
            with anyio.fail_after(60):
                while "status" in result.structured_content:
                    result = await client.call_tool("find_moments", arguments)
                while "in_progress" in join_text(await client.call_tool("look_at_frames", arguments)):
                    pass
            return result.structured_content

    assert len(anyio.run(call_until_done)["moments"]) == 2
    assert stubbed_memory.find.call_count == 1


def test_search_folder_with_unreadable_file_keeps_its_entry(tool_client, stubbed_memory, video_path):
    tool_client.call_tool("search_folder", query="scene 7")
    video_path.write_bytes(b"")
    assert str(video_path) in tool_client.fetch_document("search_folder", query="scene 7")["skipped"]
    assert count_index_entries(stubbed_memory) == 1
