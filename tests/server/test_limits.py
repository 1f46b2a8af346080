import json
import socket
import tempfile
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import psutil
import pytest

from twm_hf.indexing.scanner import Scanner
from twm_hf.server.request_queue import RequestQueue

from .chat_requests import CHAT_PATH, build_chat, encode_data_url, get_error_message
from .conftest import TIMEOUT_SECONDS, wait_until


@contextmanager
def send_raw_chat(client, body, fraction=1.0):
    """Send the first `fraction` of a chat request's body, yield the socket, and disconnect on exit."""
    data = json.dumps(body).encode()
    with socket.create_connection(("127.0.0.1", client.base_url.port), TIMEOUT_SECONDS) as connection:
        connection.sendall(
            f"POST {CHAT_PATH} HTTP/1.1\r\nHost: localhost\r\nContent-Length: {len(data)}\r\n\r\n".encode()
        )
        connection.sendall(data[: int(fraction * len(data))])
        yield connection


class BlockedSearch:
    """Wraps `select`, so that each call only reports progress until `resume` is set or the call is cancelled."""

    def __init__(self, select):
        self.resume = threading.Event()
        self.unblocked_calls = []
        self._select = select
        self._started_calls = threading.Semaphore(0)

    def __call__(self, *arguments, progress, **options):
        self._started_calls.release()
        try:
            while not self.resume.wait(0.01):
                progress(0)
        finally:
            self.unblocked_calls.append(arguments)
        return self._select(*arguments, progress=progress, **options)

    def wait_for_call(self):
        assert self._started_calls.acquire(timeout=TIMEOUT_SECONDS)


@pytest.fixture
def blocked_search(stubbed_memory, monkeypatch):
    search = BlockedSearch(stubbed_memory.select)
    monkeypatch.setattr(stubbed_memory, "select", search)
    yield search
    search.resume.set()


def test_proxy_with_oversized_body_returns_413(proxy_factory, upstream):
    client = proxy_factory(max_megabytes=0.1)
    for response in (
        client.post(CHAT_PATH, json=build_chat(encode_data_url(bytes(100_000)))),
        client.post(CHAT_PATH, content=(bytes(10_000) for _ in range(11))),
        client.post("/select", files={"video": bytes(100_001)}),
    ):
        assert response.status_code == 413
        assert "0.1 MB" in get_error_message(response)
    assert not upstream.requests


def test_proxy_with_full_queue_rejects_only_videos_until_clients_disconnect(
    proxy_factory, upstream, video_path, blocked_search
):
    request_queue = RequestQueue(concurrency=1, queue=1)
    client = proxy_factory([video_path.parent], jobs=request_queue)
    with send_raw_chat(client, build_chat(video_path)):
        blocked_search.wait_for_call()
        with send_raw_chat(client, build_chat(video_path)):
            wait_until(lambda: request_queue.request_count == 2)
            rejection = client.post(CHAT_PATH, json=build_chat(video_path))
            assert rejection.status_code == 503
            assert rejection.headers["Retry-After"]
            assert "concurrency=1, queue=1" in get_error_message(rejection)
            assert client.post(CHAT_PATH, json={"messages": []}).is_success
        wait_until(lambda: request_queue.request_count == 1)
        assert not blocked_search.unblocked_calls
    wait_until(lambda: request_queue.request_count == 0)
    assert len(blocked_search.unblocked_calls) == 1
    assert len(upstream.requests) == 1
    blocked_search.resume.set()
    assert client.post(CHAT_PATH, json=build_chat(video_path)).is_success


def test_proxy_with_stalled_upload_returns_408_and_releases_slot(proxy_factory, video_bytes, monkeypatch):
    monkeypatch.setattr("twm_hf.server.middleware.RECEIVE_TIMEOUT_SECONDS", 0.2)
    request_queue = RequestQueue()
    client = proxy_factory(jobs=request_queue)
    with send_raw_chat(client, build_chat(encode_data_url(video_bytes)), 0.5) as connection:
        assert connection.recv(12).endswith(b"408")
        assert request_queue.request_count == 0


def test_proxy_with_concurrent_requests_for_same_video_scans_it_once(proxy_factory, video, blocked_search, monkeypatch):
    scanned_starts = []
    scan_blocks = Scanner.__call__

    def record_blocks(scanner, indexed_video, reader, blocks):
        scanned_starts.extend(block.start for block in blocks)
        return scan_blocks(scanner, indexed_video, reader, blocks)

    monkeypatch.setattr(Scanner, "__call__", record_blocks)
    client = proxy_factory()
    url = encode_data_url(video.read_bytes())
    with ThreadPoolExecutor() as pool:
        futures = [pool.submit(client.post, CHAT_PATH, json=build_chat(url, f"scene {seed}")) for seed in (2, 30)]
        blocked_search.wait_for_call()
        blocked_search.wait_for_call()
        blocked_search.resume.set()
    assert all(future.result().is_success for future in futures)
    assert len(scanned_starts) == len(set(scanned_starts)) > 1


@pytest.mark.slow
def test_proxy_under_mixed_concurrent_load_leaks_no_slots_or_files(
    proxy_factory, video_path, video_bytes, tmp_path, monkeypatch
):
    temporary_directory = tmp_path / "temporary"
    temporary_directory.mkdir()
    monkeypatch.setattr(tempfile, "tempdir", str(temporary_directory))
    request_queue = RequestQueue()
    client = proxy_factory([video_path.parent], max_megabytes=2, jobs=request_queue)
    large_chat = build_chat(encode_data_url(video_bytes)) | {"user": "a" * 1_500_000}

    def send_and_disconnect(fraction):
        with send_raw_chat(client, large_chat, fraction):
            return True

    def is_scene_selected(seed, url):
        (report,) = json.loads(
            client.post(CHAT_PATH, json=build_chat(url, f"scene {seed}")).headers["x-twm-selections"]
        )
        return {time // 6 for time in report["seconds"]} == {seed}

    scenarios = [
        lambda: is_scene_selected(2, video_path),
        lambda: is_scene_selected(3, encode_data_url(video_bytes)),
        lambda: client.post("/find", data={"query": "scene 7"}, files={"video": video_bytes}).json()["found"],
        lambda: client.post(CHAT_PATH, json=large_chat).is_success,
        lambda: client.post(CHAT_PATH, json={"messages": []}).is_success,
        lambda: client.post(CHAT_PATH, json=build_chat(encode_data_url(video_bytes[:2000]))).status_code == 400,
        lambda: client.post("/select", files={"video": bytes(1_500_000)}).status_code == 400,
        lambda: client.post("/select", files={"video": bytes(2_500_000)}).status_code == 413,
        lambda: send_and_disconnect(0.9),
        lambda: send_and_disconnect(1),
    ]
    with ThreadPoolExecutor(8) as pool:
        assert all(pool.map(lambda scenario: scenario(), scenarios * 20))
    wait_until(lambda: request_queue.request_count == 0)
    wait_until(lambda: not [file for file in psutil.Process().open_files() if str(tmp_path) in file.path])
    assert not list(temporary_directory.iterdir())
