import json
import socket
import threading
import time
from contextlib import ExitStack, contextmanager, suppress
from email.message import Message
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import NamedTuple

import httpx2
import pytest
import uvicorn

from twm_hf.server.access import Access
from twm_hf.server.proxy import Proxy
from twm_hf.server.upstream import Upstream

from ..media.test_live import no_proxies  # noqa: F401
from ..videos import generate_tone, write_video

TIMEOUT_SECONDS = 60


def wait_until(condition, timeout_seconds=TIMEOUT_SECONDS):
    deadline = time.monotonic() + timeout_seconds
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.01)


class RecordedRequest(NamedTuple):
    method: str
    path: str
    headers: Message
    body: bytes


class MockUpstream(ThreadingHTTPServer):
    """An OpenAI-compatible server on loopback, whose answer is "A cat.".

    Attributes:
        address: Its URL.
        requests: A `RecordedRequest` for each request.
        model_names: What /models lists.
        response: The status, JSON document and optional headers that replace the answer, if set.
        go_on: A streamed answer pauses after its first chunk until this event is set.
        client_disconnected: Is set when a client disconnects during a streamed answer.
    """

    def __init__(self):
        super().__init__(("127.0.0.1", 0), MockUpstreamHandler)
        self.address = f"http://127.0.0.1:{self.server_port}"
        self.requests = []
        self.model_names = ["tiny"]
        self.response = None
        self.resume_stream = threading.Event()
        self.client_disconnected = threading.Event()


class MockUpstreamHandler(BaseHTTPRequestHandler):
    def handle_request(self):
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        self.server.requests.append(RecordedRequest(self.command, self.path, self.headers, body))
        if self.path.endswith("/models"):
            self.send_json(200, {"data": [{"id": name} for name in self.server.model_names]})
        elif self.server.response:
            self.send_json(*self.server.response)
        elif b'"stream": true' in body or b'"stream":true' in body:
            self.stream_answer()
        else:
            self.send_json(200, {"choices": [{"message": {"content": " A cat."}, "finish_reason": "stop"}]})

    do_GET = do_POST = do_DELETE = handle_request

    def send_json(self, status, document, headers=()):
        self.send_response(status)
        for header in [("Content-Type", "application/json"), *headers]:
            self.send_header(*header)
        self.end_headers()
        with suppress(OSError):
            self.wfile.write(json.dumps(document).encode())

    def stream_answer(self):
        self.send_response(200)
        self.send_header("Content-Type", "text/event-stream")
        self.end_headers()
        try:
            self.send_chunk("A")
            while not self.server.resume_stream.wait(0.01):
                self.wfile.write(b": waiting\n\n")
            self.send_chunk(" cat.")
            self.wfile.write(b"data: [DONE]\n\n")
        except OSError:
            self.server.client_disconnected.set()

    def send_chunk(self, text):
        chunk = {"choices": [{"delta": {"content": text}}]}
        self.wfile.write(f"data: {json.dumps(chunk)}\n\n".encode())

    def log_message(self, *_):
        pass


@contextmanager
def run_mock_upstream():
    """Run a `MockUpstream` on a thread."""
    with MockUpstream() as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield server
        server.resume_stream.set()
        server.shutdown()


@pytest.fixture
def upstream():
    with run_mock_upstream() as server:
        yield server


@pytest.fixture(scope="session")
def video_bytes(tmp_path_factory):
    """A 48 s video of six-second scenes. Scene 7 is shown from 6 to 12 s and from 36 to 42 s."""
    scenes = [(seed, 6) for seed in (1, 7, 2, 3, 4, 5, 7, 6)]
    path = tmp_path_factory.mktemp("server") / "video.mp4"
    return write_video(path, scenes, sound=generate_tone(440, 48)).read_bytes()


@pytest.fixture
def video_path(tmp_path, video_bytes):
    """The file "videos/video.mp4". The sibling directory "videos private" has a copy."""
    for name in ("videos", "videos private"):
        (tmp_path / name).mkdir()
        (tmp_path / name / "video.mp4").write_bytes(video_bytes)
    return tmp_path / "videos/video.mp4"


@pytest.fixture(scope="module")
def module_cleanup():
    with ExitStack() as stack:
        yield stack


@pytest.fixture
def proxy_factory(stubbed_memory, upstream, module_cleanup):
    """A function that starts a proxy on loopback in front of `upstream`, and returns an HTTP client for it."""
    with ExitStack() as test_cleanup:

        def start_proxy(
            directories=(),
            hosts=(),
            *,
            memory=stubbed_memory,
            upstream_url=upstream.address,
            upstream_key=None,
            api_key=None,
            max_megabytes=500,
            **options,
        ):
            options.setdefault("defaults", {"evidence": ["picture"]})
            proxy = Proxy(memory, Upstream(upstream_url, upstream_key), Access(directories, hosts), **options)
            app = proxy.app(api_key=api_key, max_megabytes=max_megabytes)
            server = uvicorn.Server(uvicorn.Config(app, log_config=None, access_log=False, ws="none"))
            listener = module_cleanup.enter_context(socket.create_server(("127.0.0.1", 0)))
            # Nagle's algorithm would delay each response by 40 ms.
            listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            thread = threading.Thread(target=server.run, args=([listener],), daemon=True)
            thread.start()
            test_cleanup.callback(setattr, server, "should_exit", True)
            # uvicorn sleeps for 0.2 s as it shuts down, which the next test need not wait for.
            module_cleanup.callback(thread.join, TIMEOUT_SECONDS)
            proxy_url = f"http://127.0.0.1:{listener.getsockname()[1]}"
            return test_cleanup.enter_context(httpx2.Client(base_url=proxy_url, timeout=TIMEOUT_SECONDS))

        yield start_proxy
