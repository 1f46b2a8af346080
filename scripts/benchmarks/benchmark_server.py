"""Time `twm serve` against `select` on a cached video, and monitor it under load. The upstream replies immediately."""

import argparse
import json
import os
import random
import socket
import subprocess
import sys
import tempfile
import threading
import time
from base64 import b64encode
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from functools import partial
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from statistics import median
from typing import NamedTuple

import httpx2
import psutil
from reporting import measure_seconds

from twm_hf import BASE_CHECKPOINT, WorkingMemory
from twm_hf.evaluation.report import format_markdown_table

_CHAT_PATH = "/v1/chat/completions"
_SUBJECTS = ("dog", "car", "child", "kitchen", "ball", "horse", "stage", "boat", "guitar", "road", "cake", "crowd")
_CLIENT_COUNT = 8
_LOAD_PHASE_COUNT = 4
_INVALID_VIDEO_BYTES = 1 << 21
_MEGABYTE = 10**6


class RunningProxy(NamedTuple):
    """A `twm serve` process, and an HTTP client for it."""

    client: httpx2.Client
    process: psutil.Process


class LoadRequest(NamedTuple):
    """One type of request in the load test. `send` returns whether the response had the expected status."""

    category: str
    send: Callable[[], bool]


class EmptyUpstreamHandler(BaseHTTPRequestHandler):
    """Replaces the model server, so that only the proxy is timed."""

    def do_POST(self) -> None:
        """Read the request, and send an empty response."""
        self.rfile.read(int(self.headers["Content-Length"]))
        self.send_response(200)
        self.end_headers()

    def log_message(self, *_: object) -> None:
        """Log nothing."""


@contextmanager
def run_proxy(temporary_directory: Path, options: list[str]) -> Iterator[RunningProxy]:
    """Run `twm serve` with `options` on a free loopback port. Its temporary files go to `temporary_directory`."""
    with ThreadingHTTPServer(("127.0.0.1", 0), EmptyUpstreamHandler) as upstream:
        threading.Thread(target=upstream.serve_forever, daemon=True).start()
        upstream_url = f"http://127.0.0.1:{upstream.server_port}"
        command = [Path(sys.executable).with_name("twm"), "serve", "--upstream", upstream_url, "--port=0", *options]
        environment = os.environ | {"TMPDIR": str(temporary_directory)}
        with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL, env=environment) as process:
            try:
                # The first line of output ends with the proxy's URL.
                base_url = process.stdout.readline().decode().split()[-1].removesuffix("/v1")
                with httpx2.Client(base_url=base_url, timeout=None, trust_env=False) as client:
                    yield RunningProxy(client, psutil.Process(process.pid))
            finally:
                process.terminate()
                upstream.shutdown()


def build_chat_body(video_url: str, question: str) -> bytes:
    """Return the JSON body of a chat request with one video and one question."""
    content = [{"type": "video_url", "video_url": {"url": video_url}}, {"type": "text", "text": question}]
    return json.dumps({"messages": [{"role": "user", "content": content}]}).encode()


def to_data_url(video_bytes: bytes) -> str:
    """Return an MP4 file as a base64 data URL."""
    return f"data:video/mp4;base64,{b64encode(video_bytes).decode()}"


def post_chat(client: httpx2.Client, body: bytes) -> None:
    """Send a chat request, and raise an exception for an error status."""
    client.post(_CHAT_PATH, content=body).raise_for_status()


def measure_overhead(
    path_client: httpx2.Client, data_url_client: httpx2.Client, memory: WorkingMemory, video: Path, round_count: int
) -> str:
    """Return a table of the median seconds for a new and for a repeated question, in Python and through the proxy.

    Each arm has its own process and cache, gets the same questions, and runs in every round. An extra first round
    scans the video, and is not counted.
    """
    data_url = to_data_url(video.read_bytes())
    select_frames = partial(memory.select, video, evidence="picture", num_audio_segments=0, progress=False)
    timings = {"New": defaultdict(list), "Repeated": defaultdict(list)}
    for subject in _SUBJECTS[: 1 + round_count]:
        question = f"Where is the {subject}?"
        arms = {
            "select": partial(select_frames, question),
            "Proxy, path": partial(post_chat, path_client, build_chat_body(str(video), question)),
            "Proxy, data URL": partial(post_chat, data_url_client, build_chat_body(data_url, question)),
        }
        for seconds_by_arm in timings.values():
            for name, run_arm in arms.items():
                seconds_by_arm[name].append(measure_seconds(run_arm))
    rows = []
    for question_type, seconds_by_arm in timings.items():
        medians = {name: f"{median(seconds[1:]):.3f}" for name, seconds in seconds_by_arm.items()}
        rows.append({"Question": question_type} | medians)
    return format_markdown_table(rows)


def build_load_requests(client: httpx2.Client, video: Path, oversized_bytes: int) -> list[LoadRequest]:
    """Return valid, malformed, oversized and cancelled requests. `oversized_bytes` must exceed the upload limit."""
    video_bytes = video.read_bytes()
    question = f"Where is the {_SUBJECTS[0]}?"
    path_body = build_chat_body(str(video), question)
    inline_body = build_chat_body(to_data_url(video_bytes), question)
    truncated_body = inline_body[:-9]

    def post_request(path: str, expected_status: int, **content: object) -> bool:
        return client.post(path, **content).status_code == expected_status

    def choose_query() -> str:
        return f"a {random.choice(_SUBJECTS)}"

    def cancel_request(sent_fraction: float) -> bool:
        """Send `sent_fraction` of a request's body, and disconnect without reading the response."""
        headers = f"POST {_CHAT_PATH} HTTP/1.1\r\nHost: localhost\r\nContent-Length: {len(inline_body)}\r\n\r\n"
        with socket.create_connection((client.base_url.host, client.base_url.port)) as connection:
            connection.sendall(headers.encode())
            connection.sendall(inline_body[: int(sent_fraction * len(inline_body))])
        return True

    senders_by_category = {
        "Good": [
            lambda: post_request(_CHAT_PATH, 200, content=path_body),
            lambda: post_request(_CHAT_PATH, 200, content=inline_body),
            lambda: post_request(_CHAT_PATH, 200, json={"messages": []}),
            lambda: post_request("/select", 200, data={"query": choose_query()}, files={"video": video_bytes}),
            lambda: post_request("/find", 200, json={"video": str(video), "query": choose_query()}),
        ],
        "Broken": [
            lambda: post_request(_CHAT_PATH, 400, content=truncated_body),
            lambda: post_request("/select", 400, files={"video": random.randbytes(_INVALID_VIDEO_BYTES)}),
        ],
        "Too large": [lambda: post_request(_CHAT_PATH, 413, content=bytes(oversized_bytes))],
        "Cancelled": [partial(cancel_request, 0.5), partial(cancel_request, 1)],
    }
    return [LoadRequest(category, send) for category, senders in senders_by_category.items() for send in senders]


def run_load_request(request: LoadRequest) -> str:
    """Send `request`, and return its category, or "Wrong" if the response had an unexpected status."""
    return request.category if request.send() else "Wrong"


def measure_load(proxy: RunningProxy, requests: list[LoadRequest], request_count: int) -> str:
    """Send `request_count` shuffled requests from concurrent clients, and return the proxy's state after each phase."""
    phase_requests = (requests * request_count)[: request_count // _LOAD_PHASE_COUNT]
    categories = ["Wrong", *(request.category for request in requests)]
    rows = []
    for phase_number in range(1, _LOAD_PHASE_COUNT + 1):
        shuffled_requests = random.sample(phase_requests, len(phase_requests))
        with ThreadPoolExecutor(_CLIENT_COUNT) as executor:
            counts = Counter(executor.map(run_load_request, shuffled_requests))
        # Let the proxy clean up after the cancelled requests.
        time.sleep(1)
        row = {"Requests": str(phase_number * len(phase_requests))}
        row |= {category: str(counts[category]) for category in categories}
        row["GB"] = f"{proxy.process.memory_info().rss / 1e9:.2f}"
        row["Open files"] = str(len(proxy.process.open_files()))
        rows.append(row)
    return format_markdown_table(rows)


def main() -> None:
    """Print the overhead table, the load table, and the number of temporary files that the proxies leaked."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("video", type=Path)
    parser.add_argument("--model", default=str(BASE_CHECKPOINT))
    parser.add_argument("--rounds", type=int, default=len(_SUBJECTS) - 1, help="questions to time, after the first")
    parser.add_argument("--requests", type=int, default=200, help="requests in the load test")
    arguments = parser.parse_args()
    random.seed(0)
    video = arguments.video.resolve()
    # The limit admits the video in base64, and the invalid upload.
    max_upload_megabytes = 2 * video.stat().st_size // _MEGABYTE + 3
    options = ["--model", arguments.model, "--evidence=picture"]
    options += ["--allow-folder", str(video.parent), "--max-upload", str(max_upload_megabytes)]

    with (
        tempfile.TemporaryDirectory() as cache_root,
        tempfile.TemporaryDirectory() as proxy_directory,
        run_proxy(Path(proxy_directory), [*options, f"--cache-dir={cache_root}/path"]) as proxy,
        run_proxy(Path(proxy_directory), [*options, f"--cache-dir={cache_root}/data"]) as data_url_proxy,
    ):
        initial_paths = set(Path(proxy_directory).rglob("*"))
        memory = WorkingMemory.from_pretrained(arguments.model, cache_dir=f"{cache_root}/python")
        overhead_table = measure_overhead(proxy.client, data_url_proxy.client, memory, video, arguments.rounds)
        print(overhead_table, end="\n\n", flush=True)
        requests = build_load_requests(proxy.client, video, oversized_bytes=(max_upload_megabytes + 1) * _MEGABYTE)
        print(measure_load(proxy, requests, arguments.requests))
        new_paths = set(Path(proxy_directory).rglob("*")) - initial_paths
        print(f"\nFiles left: {sum(path.is_file() for path in new_paths)}")


if __name__ == "__main__":
    main()
