"""Downloading and caching of videos by URL."""

import io
import json
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import numpy as np
import pytest
from PIL import Image

from twm_hf import FrameList, MediaError, WorkingMemory
from twm_hf.cli import main
from twm_hf.media.downloads import download

from ..mock_hub import MockHub, build_hub_environment
from ..videos import write_video
from .test_live import FileRequestHandler, certificate, no_proxies, serve_directory  # noqa: F401

HUB_SELECT_SCRIPT = """
import json, os, sys
from twm_hf import MediaError, WorkingMemory
memory = WorkingMemory.from_pretrained(sys.argv[1])
results = [memory.select("hf://org/clips/a.mp4").duration]
os.environ["TWM_DOWNLOAD_GIGABYTES"] = "1e-7"
for name in ("b", "absent"):
    try:
        memory.select(f"hf://org/clips/{name}.mp4")
    except MediaError as error:
        results.append(error.cause)
print(json.dumps(results))
"""


@pytest.fixture
def server(tmp_path, certificate, monkeypatch):  # noqa: F811
    """A trusted HTTPS server for `tmp_path`, which contains the video a.mp4."""
    write_video(tmp_path / "a.mp4", [(1, 4)])
    monkeypatch.setenv("SSL_CERT_FILE", str(certificate))
    with serve_directory(tmp_path, certificate) as https_server:
        yield https_server


def test_select_with_changed_url_reads_new_video(memory, encoder, server, tmp_path, capsys):
    url = f"{server.address}/a.mp4"
    assert memory.select(url, "a cat").seconds == memory.select(tmp_path / "a.mp4", "a cat").seconds
    assert main(["select", url, "--model", encoder("siglip"), "--json"]) == 0
    assert json.loads(capsys.readouterr().out)["duration"] == 4
    write_video(tmp_path / "a.mp4", [(1, 4), (2, 4)])
    assert memory.select(url).duration == 8
    assert WorkingMemory(memory.model, memory.processor, cache_dir=False).select(url).duration == 8


def test_select_with_rejected_urls_leaks_no_file_or_query(memory, server, tmp_path, monkeypatch):
    (tmp_path / "list.mp4").write_text(f"#EXTM3U\n#EXTINF:4,\n{server.address}/a.mp4\n")
    with pytest.raises(MediaError, match="playlist"):
        memory.select(f"{server.address}/list.mp4")
    assert server.requested_paths == ["/list.mp4"]
    with pytest.raises(MediaError, match="404") as error_info:
        memory.select(f"{server.address}/absent.mp4?key=secret")
    assert "secret" not in str(error_info.value)
    monkeypatch.setenv("TWM_DOWNLOAD_GIGABYTES", "1e-7")
    with pytest.raises(MediaError, match="larger than"):
        memory.select(f"{server.address}/a.mp4")
    downloaded_paths = [path for path in (memory.cache.folder / "downloads").iterdir() if path.suffix != ".lock"]
    assert len(downloaded_paths) == 1


def test_select_with_redirect_from_https_to_http_raises_without_request(memory, server, tmp_path, monkeypatch):
    with serve_directory(tmp_path) as http_server:

        def send_redirect(handler):
            handler.server.requested_paths.append(handler.path)
            handler.send_response(302)
            handler.send_header("Location", f"{http_server.address}/a.mp4")
            handler.end_headers()

        monkeypatch.setattr(FileRequestHandler, "do_GET", send_redirect)
        with pytest.raises(MediaError, match="away from HTTPS"):
            memory.select(f"{server.address}/a.mp4")
        assert not http_server.requested_paths


@pytest.mark.slow
def test_select_with_hub_url_reads_video_and_rejects_oversized_or_missing_file(encoder, fork, tmp_path):
    with MockHub() as hub:
        threading.Thread(target=hub.serve_forever, daemon=True).start()
        hub.repos["org/clips"] = {
            "a.mp4": write_video(tmp_path / "a.mp4", [(1, 4)]).read_bytes(),
            "b.mp4": write_video(tmp_path / "b.mp4", [(1, 5)]).read_bytes(),
        }
        output = fork(
            "-c", HUB_SELECT_SCRIPT, encoder("siglip"), HF_HOME=str(tmp_path / "home"), **build_hub_environment(hub)
        )
        hub.shutdown()
    duration, oversized_file_cause, missing_file_cause = json.loads(output)
    assert duration == 4
    assert "larger than" in oversized_file_cause
    assert "cannot be downloaded" in missing_file_cause


OLD_DATE = "Mon, 01 Jan 2024 00:00:00 GMT"
RESPONSE_DATE = "Tue, 02 Jan 2024 00:00:00 GMT"


class MockHandler(BaseHTTPRequestHandler):
    """Serves `server.routes`, a mapping of path to (status, headers, body). HEAD is not supported."""

    def do_GET(self):
        status, headers, body = self.server.routes[self.path]
        if "ETag" in headers and self.headers["If-None-Match"] == headers["ETag"]:
            status = 304
            body = b""
        self.server.statuses.append(status)
        self.send_response_only(status)
        for name, value in ({"Date": RESPONSE_DATE, "Content-Length": len(body)} | headers).items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(body)


@pytest.fixture
def origin():
    """An HTTP server whose responses a test sets in `routes`. It records the status of each in `statuses`."""
    with ThreadingHTTPServer(("127.0.0.1", 0), MockHandler) as http_server:
        http_server.routes = {"/a.mp4": (200, {"ETag": '"1"'}, b"old")}
        http_server.statuses = []
        http_server.url = f"http://127.0.0.1:{http_server.server_port}/a.mp4"
        threading.Thread(target=http_server.serve_forever, args=(0.01,), daemon=True).start()
        yield http_server
        http_server.shutdown()


@pytest.mark.parametrize(
    ("old_headers", "new_headers"),
    [
        ({"ETag": '"1"'}, {"ETag": '"2"'}),
        ({"Last-Modified": OLD_DATE}, {"Last-Modified": OLD_DATE.replace("2024", "2018")}),
        ({"Last-Modified": RESPONSE_DATE}, {"Last-Modified": RESPONSE_DATE}),
        ({}, {}),
    ],
)
def test_download_after_change_of_equal_size_returns_new_content(origin, tmp_path, old_headers, new_headers):
    origin.routes["/a.mp4"] = 200, old_headers, b"old"
    old_path = download(origin.url, tmp_path)
    origin.routes["/a.mp4"] = 200, new_headers, b"new"
    assert download(origin.url, tmp_path).read_bytes() == b"new"
    assert not old_path.exists()


@pytest.mark.parametrize("headers", [{"ETag": '"1"'}, {"ETag": '"é"'}, {"Last-Modified": OLD_DATE}, {}])
def test_download_without_change_keeps_file(origin, tmp_path, headers):
    origin.routes["/a.mp4"] = 200, headers, b"old"
    inode = download(origin.url, tmp_path).stat().st_ino
    assert download(origin.url, tmp_path).stat().st_ino == inode


def test_download_with_current_etag_transfers_no_body(origin, tmp_path):
    for _ in range(3):
        assert download(origin.url, tmp_path).read_bytes() == b"old"
    assert origin.statuses == [200, 304, 304]


@pytest.mark.parametrize(
    ("status", "is_copy_retained"), [(401, False), (403, False), (404, False), (410, False), (503, True)]
)
def test_download_with_error_status_ignores_cached_copy(origin, tmp_path, status, is_copy_retained):
    path = download(origin.url, tmp_path)
    origin.routes["/a.mp4"] = status, {}, b""
    with pytest.raises(MediaError, match=f"status {status}"):
        download(origin.url, tmp_path)
    assert path.exists() == is_copy_retained


def test_download_with_new_redirect_target_ignores_equal_etag(origin, tmp_path):
    for name in ("one", "two"):
        origin.routes = {"/a.mp4": (302, {"Location": name}, b""), f"/{name}": (200, {"ETag": '"1"'}, name.encode())}
        assert download(origin.url, tmp_path).read_text() == name


def test_download_with_raw_utf8_location_follows_redirect(origin, tmp_path):
    location = "/café.mp4".encode().decode("latin-1")
    origin.routes = {"/a.mp4": (302, {"Location": location}, b""), "/caf%C3%A9.mp4": (200, {}, b"new")}
    assert download(origin.url, tmp_path).read_bytes() == b"new"


def test_download_with_refused_redirect_target_does_not_request_it(origin, tmp_path):
    def check_url(url):
        if url.endswith("/private"):
            raise PermissionError(url)

    origin.routes = {"/a.mp4": (302, {"Location": "/private"}, b""), "/private": (200, {}, b"secret")}
    with pytest.raises(PermissionError):
        download(origin.url, tmp_path, check_url)
    assert origin.statuses == [302]


def test_download_with_truncated_body_leaves_no_file(origin, tmp_path):
    origin.routes["/a.mp4"] = 200, {"Content-Length": 100}, b"old"
    with pytest.raises(MediaError, match="cannot be downloaded"):
        download(origin.url, tmp_path)
    assert {path.suffix for path in (tmp_path / "downloads").iterdir()} <= {".lock"}


def test_download_with_proxy_variable_uses_proxy(origin, tmp_path, monkeypatch):
    monkeypatch.setenv("http_proxy", origin.url.removesuffix("/a.mp4"))
    origin.routes[origin.url] = 200, {}, b"proxied"
    assert download(origin.url, tmp_path).read_bytes() == b"proxied"


@pytest.mark.parametrize("variable", ["REQUESTS_CA_BUNDLE", "CURL_CA_BUNDLE"])
def test_download_with_ca_variable_trusts_certificate(server, certificate, tmp_path, monkeypatch, variable):  # noqa: F811
    monkeypatch.delenv("SSL_CERT_FILE")
    with pytest.raises(MediaError, match="certificate verification failed"):
        download(f"{server.address}/a.mp4", tmp_path)
    monkeypatch.setenv(variable, str(certificate))
    assert download(f"{server.address}/a.mp4", tmp_path).read_bytes() == (tmp_path / "a.mp4").read_bytes()


@pytest.mark.slow
def test_download_from_hub_after_access_is_revoked_ignores_cached_copy(fork, tmp_path):
    script = """
from twm_hf.media.downloads import download
try:
    print(download("hf://org/clips/a.mp4", None).read_text())
except ValueError as error:
    print(error.cause)
"""
    with MockHub() as hub:
        threading.Thread(target=hub.serve_forever, daemon=True).start()
        hub.repos["org/clips"] = {"a.mp4": b"content"}
        environment = {"HF_HOME": str(tmp_path / "home"), **build_hub_environment(hub)}
        first_output = fork("-c", script, **environment)
        hub.token = "hf_other"
        second_output = fork("-c", script, **environment)
        hub.shutdown()
    assert first_output == "content"
    assert "cannot be downloaded" in second_output


def test_frame_list_with_image_url_reads_pixels(origin):
    file = io.BytesIO()
    Image.new("RGB", (8, 6), "red").save(file, "PNG")
    origin.routes["/a.png"] = 200, {"ETag": '"1"'}, file.getvalue()
    (frame,) = FrameList([origin.url.replace(".mp4", ".png")]).read(np.arange(1))
    assert frame.pixels[0, 0].tolist() == [255, 0, 0]
