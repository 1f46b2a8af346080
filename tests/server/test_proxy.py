import json
import socket
from base64 import b64decode
from io import BytesIO

import numpy as np
import openai
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from twm_hf.selection import Selection
from twm_hf.server.chat import replace_videos

from ..videos import render_scene
from .chat_requests import (
    CHAT_PATH,
    build_chat,
    build_video_part,
    encode_data_url,
    extract_frame_seconds,
    get_error_message,
    get_forwarded_chat,
)
from .conftest import TIMEOUT_SECONDS


def decode_image_url(url):
    return np.asarray(Image.open(BytesIO(b64decode(url.partition(",")[2]))), float)


def test_chat_with_openai_client_streams_answer_from_selected_frames(proxy_factory, upstream, video_bytes):
    base_url = f"{proxy_factory().base_url}/v1"
    client = openai.OpenAI(base_url=base_url, api_key="client-key", max_retries=0, timeout=TIMEOUT_SECONDS)
    chat = build_chat(encode_data_url(video_bytes), num_frames=2)
    with client, client.chat.completions.create(**chat, stream=True) as chunks:
        assert next(chunks).choices[0].delta.content == "A"  # The upstream has not sent the rest yet.
        upstream.resume_stream.set()
        assert [chunk.choices[0].delta.content for chunk in chunks] == [" cat."]
        (report,) = json.loads(chunks.response.headers["x-twm-selections"])
    (message,) = get_forwarded_chat(upstream)["messages"]
    assert report["found"]
    assert extract_frame_seconds(message) == pytest.approx(report["seconds"], abs=0.06)
    assert all(12 <= time < 18 for time in report["seconds"])
    assert message["content"][-1]["text"] == "scene 2"
    assert abs(decode_image_url(message["content"][2]["image_url"]["url"]) - render_scene(2)).mean() < 20
    assert upstream.requests[-1].headers["Authorization"] == "Bearer client-key"


def test_chat_with_two_videos_searches_each_with_its_question_and_keeps_other_fields(
    proxy_factory, upstream, video_path
):
    image_part = {"type": "image_url", "image_url": {"url": "data:image/png;base64,AAAA", "detail": None}}
    other_parts = [image_part, {"type": "video", "path": str(video_path)}, "bare"]
    messages = [
        {"role": "system", "content": "scene 6"},
        {
            "role": "user",
            "content": [{"type": "text", "text": "scene 3"}, build_video_part(video_path, fps=2)],
            "name": "é",
        },
        {"role": "assistant", "content": None, "tool_calls": [{"id": "1"}]},
        {"role": "user", "content": [*other_parts, build_video_part(video_path.as_uri(), start="0:30")]},
        {"role": "user", "content": "scene 7"},
    ]
    other_fields = {"model": "tiny", "temperature": 0.1, "tools": [{"a": None}]}
    sampling_fields = {"media_io_kwargs": {"video": {"num_frames": 8}}}
    body = {"messages": messages} | other_fields | sampling_fields
    assert proxy_factory([video_path.parent]).post(CHAT_PATH, json=body).status_code == 200
    chat = get_forwarded_chat(upstream)
    forwarded_messages = chat.pop("messages")
    assert chat == other_fields
    assert forwarded_messages[::2] == messages[::2]
    assert forwarded_messages[1]["name"] == "é"
    assert forwarded_messages[3]["content"][:3] == other_parts
    assert {time // 6 for time in extract_frame_seconds(forwarded_messages[1])} == {3}
    assert {time // 6 for time in extract_frame_seconds(forwarded_messages[3])} == {6}


def test_chat_with_speech_or_absent_query_forwards_evidence_text(proxy_factory, upstream, video_path):
    video_path.with_suffix(".srt").write_text("1\n00:00:20,000 --> 00:00:22,000\nThe code is 4711.\n")
    client = proxy_factory([video_path.parent], defaults={})
    client.post(CHAT_PATH, json=build_chat(video_path, 'When does someone say "code is"?'))
    assert "Said at 20.0 s: The code is 4711." in json.dumps(get_forwarded_chat(upstream))
    response = client.post(CHAT_PATH, json=build_chat(video_path, "scene 99", evidence="picture"))
    assert "did not find" in json.dumps(get_forwarded_chat(upstream))
    assert '"found": false' in response.headers["x-twm-selections"]


@pytest.mark.parametrize(
    ("options", "image_count", "audio_count"), [({}, 3, 0), ({"max_images": None, "audio": True}, 8, 2)]
)
def test_chat_with_proxy_options_forwards_expected_image_and_audio_counts(
    proxy_factory, upstream, video_path, options, image_count, audio_count
):
    proxy_factory([video_path.parent], **options).post(CHAT_PATH, json=build_chat(video_path, "Summarise this video."))
    part_types = [part["type"] for part in get_forwarded_chat(upstream)["messages"][0]["content"]]
    assert part_types.count("image_url") == image_count
    assert part_types.count("input_audio") == audio_count


@pytest.mark.parametrize(
    ("method", "path", "body"),
    [
        ("POST", CHAT_PATH, b'{"messages": [ {"role":"user","content":"What is a video_url?"} ], "top_p": 1.00}'),
        ("POST", CHAT_PATH, b"not JSON"),
        ("POST", "/v1/embeddings?a=%2F&b", b"\xff video_url" * 200_000),
        ("DELETE", "/api/a%2Fb", b""),
    ],
    ids=["text", "invalid JSON", "large", "outside v1"],
)
def test_proxy_without_video_relays_request_and_error_unchanged(proxy_factory, upstream, method, path, body):
    headers = [("Retry-After", "7"), ("Set-Cookie", "a=1"), ("Set-Cookie", "b=2")]
    upstream.response = (429, {"error": "slow down"}, headers)
    client = proxy_factory()
    for _ in range(2):
        client.cookies.clear()
        response = client.request(method, path, content=body, headers={"X-Custom": "1"})
    assert response.status_code == 429
    assert response.json() == {"error": "slow down"}
    assert response.headers["Retry-After"] == "7"
    assert response.headers.get_list("Set-Cookie") == ["a=1", "b=2"]
    forwarded = upstream.requests[-1]
    assert (forwarded.method, forwarded.path, forwarded.body) == (method, path, body)
    assert forwarded.headers["X-Custom"] == "1"
    assert forwarded.headers["Cookie"] is None


@pytest.mark.parametrize(
    ("base", "path"),
    [("", "/v1/models"), ("/v1/", "/v1/models"), ("/v1/chat/completions", "/v1/models"), ("/a/b", "/a/b/models")],
)
def test_upstream_with_base_url_variant_gets_expected_path(proxy_factory, upstream, base, path):
    assert proxy_factory(upstream_url=upstream.address + base).get("/v1/models").json()["data"] == [{"id": "tiny"}]
    assert upstream.requests[-1].path == path


def test_proxy_on_client_disconnect_closes_upstream_stream(proxy_factory, upstream):
    with proxy_factory().stream("POST", CHAT_PATH, json={"stream": True}) as response:
        next(response.iter_raw())
    assert upstream.client_disconnected.wait(TIMEOUT_SECONDS)


def test_proxy_with_unreachable_upstream_returns_502_without_password(proxy_factory):
    with socket.socket() as unused_socket:
        unused_socket.bind(("127.0.0.1", 0))
        _, port = unused_socket.getsockname()
        response = proxy_factory(upstream_url=f"http://me:secret@127.0.0.1:{port}").get("/v1/models")
    assert response.status_code == 502
    assert "does not answer" in get_error_message(response)
    assert "secret" not in response.text


def test_search_routes_with_any_video_form_match_python_api(proxy_factory, stubbed_memory, video_path, video_bytes):
    client = proxy_factory([video_path.parent])
    expected = stubbed_memory.select(video_path, "scene 2", 3, evidence="picture", end=40)
    fields = {"query": "scene 2", "num_frames": 3, "end": 40}
    for response in (
        client.post("/select", json=fields | {"video": "video.mp4"}),
        client.post("/select", json=fields | {"video": encode_data_url(video_bytes)}),
        client.post("/select", data=fields | {"audio_track": 0}, files={"video": ("../a.mp4", video_bytes)}),
    ):
        document = response.json()
        frame_urls = document.pop("frames")
        audio_urls = document.pop("audio")
        assert document == json.loads(json.dumps(expected.to_dict()))
        assert len(audio_urls) == len(expected.audio) > 0
        assert abs(np.stack(list(map(decode_image_url, frame_urls))) - expected.frames).mean() < 20
    moments = client.post("/find", json={"video": str(video_path), "query": "scene 7"}).json()["moments"]
    assert sorted(round(moment["start"]) for moment in moments) == [6, 36]


def test_proxy_with_invalid_request_explains_error_without_forwarding(proxy_factory, upstream, video_path):
    client = proxy_factory([video_path.parent])
    for body, expected_text in [
        (build_chat(encode_data_url(b"not a video")), "the data URL"),
        (build_chat("data:video/mp4;base64,AAAAA"), "Base64"),
        (build_chat("data:video/mp4,abc"), "starts like"),
        (build_chat(video_path.with_name("absent.mp4")), "no such file"),
        (build_chat("a\0.mp4"), "null"),
        (build_chat(video_path, num_frames=65), "num_frames"),
        (build_chat(video_path, num_frames=0), "at least 1"),
        (build_chat(video_path, start=100), "leave nothing"),
        (build_chat(video_path, evidence="smell"), "Unknown evidence"),
        ({"messages": [{"content": [{"type": "video_url"}]}]}, "looks like"),
        ({"messages": [{"content": [build_video_part(video_path)] * 1000}]}, "1000 videos"),
        ('{"video_url": ', "not JSON"),
        ('{"video_url": ' + "[" * 200_000, "not JSON"),
        (["video_url"], "JSON object"),
    ]:
        response = client.post(CHAT_PATH, content=body if isinstance(body, str) else json.dumps(body))
        assert response.status_code == 400
        assert expected_text in get_error_message(response)
    assert "video" in get_error_message(client.post("/select", json={"query": "a"}))
    assert "frames" in get_error_message(client.post("/select", json={"video": str(video_path), "frames": 3}))
    assert "query" in get_error_message(client.post("/find", json={"video": str(video_path)}))
    assert client.post("/find", content=b"x", headers={"Content-Type": "multipart/form-data"}).status_code == 400
    assert not upstream.requests


JSON_STRINGS = st.sampled_from(["type", "video_url", "url", "text", "role", "user", "content", "video"])
JSON_VALUES = st.recursive(
    st.none() | st.integers() | JSON_STRINGS,
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(JSON_STRINGS, inner),
)


@given(
    st.lists(
        JSON_VALUES | st.fixed_dictionaries({"content": st.lists(JSON_VALUES | st.just(build_video_part("a")))}),
        max_size=3,
    )
)
def test_replace_videos_with_arbitrary_messages_raises_or_replaces_all(messages):
    chat = json.loads(json.dumps({"messages": messages}))
    selection = Selection([1.0], np.zeros((1, 8, 8, 3), np.uint8), [0.0], [], 2.0)
    try:
        reports = replace_videos(chat, lambda *_: selection, max_images=4)
    except ValueError:
        return
    assert json.dumps(chat).count("data:image/jpeg") == len(reports)
    assert replace_videos(chat, None, max_images=4) == []
    assert reports or chat == {"messages": messages}
