import pytest
import torch

from .chat_requests import CHAT_PATH, build_chat, get_error_message


@pytest.mark.parametrize(
    ("error", "expected_status", "expected_text"),
    [
        (torch.OutOfMemoryError("CUDA out of memory."), 503, "--device cpu"),
        (RuntimeError("DefaultCPUAllocator: can't allocate memory"), 503, "--device cpu"),
        (MemoryError(), 503, "--device cpu"),
        (KeyError("secret"), 500, "Internal error (KeyError)"),
    ],
)
@pytest.mark.parametrize("route", [CHAT_PATH, "/select"])
def test_route_with_unexpected_error_returns_json(
    proxy_factory, stubbed_memory, video_path, monkeypatch, route, error, expected_status, expected_text
):
    def raise_error(*_, **__):
        raise error

    monkeypatch.setattr(stubbed_memory, "select", raise_error)
    response = proxy_factory([video_path.parent]).post(
        route, json=build_chat(video_path) if route == CHAT_PATH else {"video": str(video_path)}
    )
    assert response.status_code == expected_status
    assert expected_text in get_error_message(response)


@pytest.mark.parametrize("field", ["video", "start", "evidence", "audio_track", "unknown"])
@pytest.mark.parametrize("value", ["A" * 20_000, "a.b/" * 100_000], ids=["base64", "path"])
def test_select_with_long_value_returns_short_error(proxy_factory, video_path, field, value):
    fields = {"video": str(video_path), "query": "scene 2"} | ({value: 1} if field == "unknown" else {field: value})
    response = proxy_factory([video_path.parent]).post("/select", json=fields)
    assert response.is_client_error
    assert len(get_error_message(response)) <= 600
