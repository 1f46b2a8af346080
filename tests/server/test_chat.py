"""The proxy accepts the requests that upstream servers accept."""

import gzip
import json
from base64 import b64encode, urlsafe_b64encode
from compression import zstd
from io import BytesIO
from urllib.parse import quote

import pytest
from PIL import Image

from ..videos import render_scene
from .chat_requests import (
    CHAT_PATH,
    build_chat,
    build_chat_with_part,
    build_video_part,
    encode_data_url,
    get_error_message,
    get_forwarded_chat,
)

RESPONSES_PATH = "/v1/responses"


def get_reports(response):
    assert response.status_code == 200, response.text
    return json.loads(response.headers["x-twm-selections"])


def get_scene_indices(response):
    """Return the indices of the video's six-second scenes that the first video's frames come from."""
    return {time // 6 for time in get_reports(response)[0]["seconds"]}


def build_frame_list_url(seeds):
    frames = []
    for seed in seeds:
        buffer = BytesIO()
        Image.fromarray(render_scene(seed)).save(buffer, "JPEG", quality=95)
        frames.append(b64encode(buffer.getvalue()).decode())
    return "data:video/jpeg;base64," + ",".join(frames)


@pytest.mark.parametrize(
    "encode_url",
    [
        pytest.param(lambda data: f"data:video/mp4;codecs=avc1,mp4a;base64,{b64encode(data).decode()}", id="codecs"),
        pytest.param(lambda data: f"DATA:;BASE64,{b64encode(data).decode()}", id="no media type"),
        pytest.param(lambda data: f"data:video/mp4;base64,{quote(b64encode(data))}", id="percent-encoded"),
        pytest.param(
            lambda data: f"data:video/mp4;base64,{urlsafe_b64encode(data).decode().rstrip('=')}", id="URL-safe"
        ),
        pytest.param(lambda data: b64encode(data).decode(), id="bare"),
    ],
)
def test_chat_with_base64_variant_selects_frames(proxy_factory, video_bytes, encode_url):
    assert get_scene_indices(proxy_factory().post(CHAT_PATH, json=build_chat(encode_url(video_bytes)))) == {2}


@pytest.mark.parametrize("key", ["data", "url"])
def test_chat_with_input_video_part_selects_frames(proxy_factory, upstream, video_bytes, key):
    part = {"type": "input_video", "input_video": {key: b64encode(video_bytes).decode()}}
    assert get_scene_indices(proxy_factory().post(CHAT_PATH, json=build_chat_with_part(part))) == {2}
    assert "input_video" not in json.dumps(get_forwarded_chat(upstream))


def test_chat_with_input_video_outside_allowed_directories_is_rejected(proxy_factory, video_path):
    part = {"type": "input_video", "input_video": {"url": video_path.as_uri()}}
    assert proxy_factory().post(CHAT_PATH, json=build_chat_with_part(part)).status_code == 403


def test_chat_with_relative_file_url_selects_frames(proxy_factory, video_path):
    client = proxy_factory([video_path.parent])
    response = client.post(CHAT_PATH, json=build_chat("file://video.mp4"))
    assert get_scene_indices(response) == {2}


@pytest.mark.parametrize(
    ("metadata", "expected_seconds"),
    [({}, 2), ({"fps": 0.5}, 4), ({"fps": 10, "frames_indices": [0, 0, 70, 90]}, 7)],
)
def test_chat_with_frame_list_uses_request_timestamps(proxy_factory, metadata, expected_seconds):
    chat = build_chat(build_frame_list_url([1, 1, 2, 3]), num_frames=1) | {"media_io_kwargs": {"video": metadata}}
    assert get_reports(proxy_factory().post(CHAT_PATH, json=chat))[0]["seconds"] == [expected_seconds]


def test_chat_with_corrupt_frame_names_its_index(proxy_factory):
    response = proxy_factory().post(CHAT_PATH, json=build_chat(build_frame_list_url([1]) + ",AAAA"))
    assert "Frame 1 of the data URL" in get_error_message(response)


@pytest.mark.parametrize("text", ["scene 2 \ud83d", "word " * 2100 + "scene 2"], ids=["lone surrogate", "long"])
def test_chat_with_unusual_text_forwards_it_unchanged(proxy_factory, upstream, video_path, text):
    client = proxy_factory([video_path.parent])
    response = client.post(CHAT_PATH, content=json.dumps(build_chat(video_path, text)))
    assert get_scene_indices(response) == {2}
    assert get_forwarded_chat(upstream)["messages"][0]["content"][-1]["text"] == text


def test_chat_with_long_question_reports_truncation(proxy_factory, video_path):
    (report,) = get_reports(
        proxy_factory([video_path.parent]).post(CHAT_PATH, json=build_chat(video_path, "scene 2 " + "word " * 2100))
    )
    assert "Only its start and end" in report["warnings"][0]


def test_chat_with_invalid_utf8_selects_frames(proxy_factory, video_path):
    body = json.dumps(build_chat(video_path) | {"user": "cafe"}).encode().replace(b'"cafe"', b'"caf\xe9"')
    assert get_scene_indices(proxy_factory([video_path.parent]).post(CHAT_PATH, content=body)) == {2}


@pytest.mark.parametrize(("encoding", "compress"), [("gzip", gzip.compress), ("zstd", zstd.compress)])
def test_chat_with_compressed_body_selects_frames(proxy_factory, upstream, video_path, encoding, compress):
    body = compress(json.dumps(build_chat(video_path)).encode())
    client = proxy_factory([video_path.parent])
    response = client.post(CHAT_PATH, content=body, headers={"Content-Encoding": encoding})
    assert get_scene_indices(response) == {2}
    assert "Content-Encoding" not in upstream.requests[-1].headers


@pytest.mark.parametrize(
    ("encoding", "body", "expected_status"),
    [("gzip", gzip.compress(bytes(200_000)), 413), ("gzip", b"{}", 400), ("zstd", b"{}", 400), ("br", b"{}", 415)],
    ids=["too large", "corrupt gzip", "corrupt zstd", "unsupported"],
)
def test_chat_with_bad_compressed_body_is_rejected(proxy_factory, encoding, body, expected_status):
    response = proxy_factory(max_megabytes=0.1).post(CHAT_PATH, content=body, headers={"Content-Encoding": encoding})
    assert response.status_code == expected_status


def test_chat_with_known_uuid_searches_earlier_video(proxy_factory, video_bytes):
    client = proxy_factory()
    client.post(CHAT_PATH, json=build_chat_with_part(build_video_part(encode_data_url(video_bytes)) | {"uuid": "a"}))
    part = {"type": "video_url", "video_url": {}, "uuid": "a"}
    assert get_scene_indices(client.post(CHAT_PATH, json=build_chat_with_part(part, "scene 3"))) == {3}


def test_chat_with_other_clients_uuid_forwards_part_with_warning(proxy_factory, upstream, video_bytes):
    client = proxy_factory()
    first_chat = build_chat_with_part(build_video_part(encode_data_url(video_bytes)) | {"uuid": "a"})
    client.post(CHAT_PATH, json=first_chat, headers={"Authorization": "Bearer other"})
    chat = build_chat_with_part({"type": "video_url", "video_url": None, "uuid": "a"})
    assert "without a search" in get_reports(client.post(CHAT_PATH, json=chat))[0]["warnings"][0]
    assert get_forwarded_chat(upstream) == chat


@pytest.mark.parametrize("is_flat", [False, True])
def test_responses_request_with_video_forwards_input_images(proxy_factory, upstream, video_path, is_flat):
    parts = [build_video_part(video_path), {"type": "input_text", "text": "scene 2"}]
    request = {"input": parts if is_flat else [{"role": "user", "content": parts}]}
    assert get_scene_indices(proxy_factory([video_path.parent]).post(RESPONSES_PATH, json=request)) == {2}
    items = get_forwarded_chat(upstream)["input"]
    forwarded_parts = items if is_flat else items[0]["content"]
    assert {part["type"] for part in forwarded_parts} == {"input_text", "input_image"}
    assert forwarded_parts[2]["image_url"].startswith("data:image/jpeg")


def test_chat_with_many_videos_has_bounded_header(proxy_factory, video_path):
    chat = build_chat(video_path, num_frames=1)
    chat["messages"][0]["content"][:1] *= 40
    response = proxy_factory([video_path.parent]).post(CHAT_PATH, json=chat)
    assert get_reports(response)[0]["found"] is True
    assert len(response.headers["x-twm-selections"]) <= 3072
