"""No request reads a file or reaches a host outside the allowlist."""

import json
import socket
from pathlib import PureWindowsPath
from unicodedata import normalize

import pytest

from twm_hf.cli import main
from twm_hf.media import Source
from twm_hf.server.access import Access, is_on_allowed_drive

from ..media.test_live import FileRequestHandler, serve_directory
from .chat_requests import CHAT_PATH, build_chat, encode_data_url, get_error_message


@pytest.fixture
def opened_paths(monkeypatch):
    """The paths of all media and subtitle files that are opened."""
    paths = []
    initialize_source = Source.__init__

    def record_path(source, file, **options):
        if not isinstance(file, bytes):
            paths.append(file)
        initialize_source(source, file, **options)

    monkeypatch.setattr(Source, "__init__", record_path)
    return paths


def collect_statuses(client, video):
    """Send `video` to the chat, select and find routes, and return the set of status codes."""
    fields = {"video": str(video), "query": "scene 2"}
    responses = [
        client.post(CHAT_PATH, json=build_chat(video)),
        client.post("/select", json=fields),
        client.post("/find", json=fields),
    ]
    return {response.status_code for response in responses}


@pytest.mark.usefixtures("local_hub")
def test_proxy_by_default_denies_all_files_and_hosts(proxy_factory, video_path, opened_paths, monkeypatch):
    monkeypatch.chdir(video_path.parent)
    client = proxy_factory()
    with serve_directory(video_path.parent) as file_server:
        for video in (
            video_path,
            video_path.as_uri(),
            video_path.name,
            f"{file_server.address}/video.mp4",
            "hf://org/clips/a.mp4",
        ):
            assert collect_statuses(client, video) == {403}
        escaped_body = json.dumps(build_chat(video_path)).replace("video_url", r"video\u005furl")
        assert client.post(CHAT_PATH, content=escaped_body).status_code == 403
    assert not opened_paths
    assert not file_server.requested_paths


def test_proxy_with_symlink_or_dot_segments_stays_in_allowed_directory(proxy_factory, video_path, opened_paths):
    directory = video_path.parent
    private_directory = video_path.parent.with_name("videos private")
    (directory / "link.mp4").symlink_to(private_directory / "video.mp4")
    (directory / "linked").symlink_to(private_directory)
    client = proxy_factory([directory])
    for video in (
        private_directory / "video.mp4",
        private_directory / "absent.mp4",
        "../videos private/video.mp4",
        f"{directory.as_uri()}/%2e%2e/videos%20private/video.mp4",
        f"file://127.0.0.1{video_path}",
        "link.mp4",
        "linked/video.mp4",
        "linked/../videos private/video.mp4",
        "absent/../linked/video.mp4",
        "..",
    ):
        assert collect_statuses(client, video) == {403}, video
    assert not opened_paths
    (directory / "inner.mp4").symlink_to(video_path)
    special_path = directory / "100%41 #é?.mp4"
    special_path.write_bytes(video_path.read_bytes())
    for video in ("inner.mp4", "linked/../videos/video.mp4", special_path.as_uri(), f"file://{special_path}"):
        assert collect_statuses(client, video) == {200}, video
    assert opened_paths
    assert all(path.parent == directory for path in opened_paths)


def test_proxy_with_subtitles_or_option_outside_allowed_directory_denies_request(
    proxy_factory, upstream, video_path, opened_paths
):
    secret_path = video_path.parents[1] / "secret.srt"
    secret_path.write_text("1\n00:00:01,000 --> 00:00:04,000\nThe code is 4711.\n")
    client = proxy_factory([video_path.parent], defaults={})
    assert client.post(CHAT_PATH, json=build_chat(video_path, speech=str(secret_path))).status_code == 400
    fields = {"video": str(video_path), "query": {"path": str(secret_path)}}
    assert client.post("/select", json=fields).status_code == 400
    video_path.with_suffix(".srt").symlink_to(secret_path)
    assert collect_statuses(client, video_path) == {403}
    assert not opened_paths
    assert not upstream.requests


def test_proxy_with_playlist_opens_no_entry(proxy_factory, video_path):
    with serve_directory(video_path.parent) as file_server:
        client = proxy_factory([video_path.parent], [file_server.address.removeprefix("http://")])
        for text in (
            f"#EXTM3U\n#EXTINF:4,\n{file_server.address}/video.mp4\n",
            f"ffconcat version 1.0\nfile '{video_path}'\n",
        ):
            response = client.post(CHAT_PATH, json=build_chat(encode_data_url(text.encode())))
            assert "playlist" in get_error_message(response)
    assert not file_server.requested_paths


def test_proxy_with_redirect_reaches_only_allowed_hosts(proxy_factory, video_path, monkeypatch):
    serve_file = FileRequestHandler.do_GET

    def redirect_or_serve(handler):
        target = handler.path.partition("?to=")[2] or handler.server.redirect_url
        if target:
            handler.send_response(302)
            handler.send_header("Location", target)
            handler.end_headers()
        else:
            serve_file(handler)

    monkeypatch.setattr(FileRequestHandler, "do_GET", redirect_or_serve)
    monkeypatch.setattr(FileRequestHandler, "do_HEAD", redirect_or_serve)
    with serve_directory(video_path.parent) as allowed_server, serve_directory(video_path.parent) as other_server:
        allowed_server.redirect_url = None
        other_server.redirect_url = None
        allowed_host = allowed_server.address.removeprefix("http://")
        other_host = other_server.address.removeprefix("http://")
        client = proxy_factory(hosts=[allowed_host, "127.0.0.1"])
        assert collect_statuses(client, f"{allowed_server.address}/a?to=/video.mp4") == {200}
        for url in (
            f"{other_server.address}/video.mp4",
            f"http://{allowed_host}@{other_host}/video.mp4",
            f"http://{other_host}\\@{allowed_host}/video.mp4",
            f"{allowed_server.address}/a?to={other_server.address}/video.mp4",
            f"{allowed_server.address}/a?to=//{other_host}/video.mp4",
            f"ftp://{allowed_host}/video.mp4",
        ):
            assert collect_statuses(client, url) == {403}, url
        assert collect_statuses(client, f"{allowed_server.address}/a?to={video_path.as_uri()}") == {400}
        assert collect_statuses(client, f"{allowed_server.address}/video.mp4") == {200}
        allowed_server.redirect_url = f"{other_server.address}/video.mp4"
        assert collect_statuses(client, f"{allowed_server.address}/video.mp4") == {403}
    assert not other_server.requested_paths


def test_proxy_with_unusual_request_target_reaches_only_upstream(proxy_factory, upstream, video_path):
    client = proxy_factory(upstream_url=f"{upstream.address}/team/v1")
    with serve_directory(video_path.parent) as other_server:
        upstream.response = 302, {}, [("Location", f"{other_server.address}/video.mp4")]
        assert client.get("/v1/a").status_code == 302
        host = other_server.address.removeprefix("http://")
        for target in (
            f"{other_server.address}/video.mp4",
            f"//{host}/video.mp4",
            f"@{host}/",
            "/../a",
            "/v1/%2e%2e/%2e%2e/a",
        ):
            with socket.create_connection(("127.0.0.1", client.base_url.port)) as connection:
                connection.sendall(f"GET {target} HTTP/1.1\r\nHost: localhost\r\n\r\n".encode())
                expected_statuses = [b"400"] if "/a" in target else [b"302", b"400", b"404"]
                assert connection.recv(12)[9:] in expected_statuses
    assert not other_server.requested_paths
    assert all(request.path.startswith("/team/") for request in upstream.requests)


@pytest.mark.parametrize(
    ("arguments", "expected_text"),
    [
        (["--listen", "0.0.0.0"], "TWM_API_KEY"),
        (["--listen", ""], "TWM_API_KEY"),
        (["--upstream", "localhost:8000"], "must be an HTTP or HTTPS URL"),
        (["--allow-folder", "absent"], "not a directory"),
        (["--allow-host", "*"], "in full"),
        (["--concurrency", "0"], "at least 1"),
    ],
)
def test_serve_command_with_invalid_option_fails_before_listening(capsys, monkeypatch, arguments, expected_text):
    monkeypatch.delenv("TWM_API_KEY", raising=False)
    monkeypatch.setattr(socket, "create_server", None)
    assert main(["serve", *arguments]) == 1
    assert expected_text in capsys.readouterr().err


def test_check_url_with_allowed_host_requires_exact_name_and_port():
    access = Access(hosts=["Videos.invalid", "[::1]:81"])
    for url in ("https://videos.invalid/a", "http://VIDEOS.invalid:80", "http://[::1]:81/a"):
        access.check_url(url)
    for host in ("videos.invalid:22", "videos.invalid:0", "a.videos.invalid", "videos.invalid.invalid", "[::1]", ""):
        with pytest.raises(PermissionError):
            access.check_url(f"https://{host}/a")


@pytest.mark.parametrize(("stored_form", "request_form"), [("NFC", "NFD"), ("NFD", "NFC")])
def test_access_with_other_unicode_normalization_finds_file(tmp_path, stored_form, request_form):
    video = tmp_path / normalize(stored_form, "vidéos/café.mp4")
    video.parent.mkdir()
    video.touch()
    access = Access([normalize(request_form, str(video.parent))])
    assert access.resolve_video_path(normalize(request_form, video.name)).samefile(video)
    assert access.resolve_video_path(normalize(request_form, str(video))).samefile(video)


def test_access_with_other_unicode_normalization_refuses_link_to_outside(video_path):
    video_path.with_name(normalize("NFD", "café.mp4")).symlink_to(
        video_path.parent.with_name("videos private") / "video.mp4"
    )
    with pytest.raises(PermissionError):
        Access([video_path.parent]).resolve_video_path(normalize("NFC", "café.mp4"))


def test_access_with_mapped_drive_keeps_both_spellings(tmp_path):
    (tmp_path / "share").mkdir()
    (tmp_path / "mapped").symlink_to(tmp_path / "share")
    assert set(Access([tmp_path / "mapped"]).roots) == {tmp_path / "share", tmp_path / "mapped"}


@pytest.mark.parametrize(
    ("path", "expected"),
    [(r"z:\videos\a.mp4", True), (r"\\nas\share\videos\a.mp4", True), ("a.mp4", True), (r"\\other\share\a.mp4", False)],
)
def test_is_on_allowed_drive_accepts_mapped_drive_and_its_share(path, expected):
    roots = [PureWindowsPath(r"\\nas\share\videos"), PureWindowsPath(r"Z:\videos")]
    assert is_on_allowed_drive(PureWindowsPath(path), roots) is expected
