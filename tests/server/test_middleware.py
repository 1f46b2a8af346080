"""Authentication. test_limits.py covers the limits on a body."""

import logging

import pytest

from .chat_requests import CHAT_PATH


def test_authentication_without_key_rejects_remote_host_and_origin(proxy_factory, upstream):
    client = proxy_factory()
    for headers in ({"Host": "rebound.invalid"}, {"Origin": "https://page.invalid"}, {"Origin": "null"}, {"Host": "["}):
        assert client.get("/v1/models", headers=headers).status_code == 403
    assert not upstream.requests
    assert client.get("/v1/models", headers={"Origin": "http://localhost:3000"}).is_success


@pytest.mark.parametrize("upstream_key", [None, "secret-upstream"])
def test_authentication_with_key_requires_it_without_forwarding_or_logging_it(
    proxy_factory, upstream, caplog, upstream_key
):
    caplog.set_level(logging.DEBUG, "twm_hf")
    client = proxy_factory(api_key="secret-proxy", upstream_key=upstream_key)
    for value in (b"", b"Bearer secret-wrong", b"Basic secret-proxy", "Bearer é".encode()):
        assert client.get("/v1/models", headers={"Authorization": value}).status_code == 401
    assert client.post("/select", json={}).status_code == 401
    assert not upstream.requests
    headers = {"Authorization": "Bearer secret-proxy", "Host": "far"}
    assert client.get("/v1/models?key=secret", headers=headers).is_success
    assert upstream.requests[0].headers["Authorization"] == (f"Bearer {upstream_key}" if upstream_key else None)
    assert "'/v1/models' 200" in caplog.text
    assert "secret" not in caplog.text


@pytest.mark.parametrize("origin", ["app://obsidian.md", "tauri://localhost", "vscode-webview://1a2b", "file://"])
def test_authentication_without_key_accepts_desktop_origin(proxy_factory, origin):
    assert proxy_factory().get("/v1/models", headers={"Origin": origin}).is_success


def test_authentication_with_key_answers_preflight_itself(proxy_factory, upstream):
    headers = {"Origin": "https://page.invalid", "Access-Control-Request-Method": "POST"}
    response = proxy_factory(api_key="key").options(
        CHAT_PATH, headers=headers | {"Access-Control-Request-Headers": "authorization"}
    )
    assert response.headers["access-control-allow-headers"] == "authorization"
    assert not upstream.requests


@pytest.mark.parametrize(
    ("method", "path", "expected_status"), [("GET", "/health", 200), ("POST", "/health", 401), ("GET", "/metrics", 401)]
)
def test_authentication_with_key_exempts_only_health_probes(proxy_factory, method, path, expected_status):
    assert proxy_factory(api_key="key").request(method, path).status_code == expected_status


@pytest.mark.parametrize(("key", "expected_status"), [("secret", 200), ("wrong", 401)])
def test_authentication_with_x_api_key_checks_and_removes_it(proxy_factory, upstream, key, expected_status):
    assert proxy_factory(api_key="secret").get("/v1/models", headers={"X-Api-Key": key}).status_code == expected_status
    assert not any("X-Api-Key" in request.headers for request in upstream.requests)
