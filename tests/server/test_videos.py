"""Options, uploads and diagnostics of the routes."""

import json

import pytest

from twm_hf.evidence.ocr import OcrEvidence
from twm_hf.evidence.speech import SpeechEvidence
from twm_hf.indexing.scanner import Scanner
from twm_hf.search_settings import MAX_EFFORT
from twm_hf.server.access import Access
from twm_hf.server.request_options import SelectOptions
from twm_hf.server.videos import parse_file_url

from ..cache_contents import SECRET, contains_text, stub_transcript
from .chat_requests import CHAT_PATH, build_chat, encode_data_url


@pytest.mark.parametrize("value", ["", " "])
def test_select_with_blank_form_fields_uses_defaults(proxy_factory, video_bytes, value):
    client = proxy_factory()
    fields = dict.fromkeys(SelectOptions.model_fields, value) | {"query": "scene 2"}
    expected = client.post("/select", data={"query": "scene 2"}, files={"video": video_bytes}).raise_for_status()
    assert client.post("/select", data=fields, files={"video": video_bytes}).json() == expected.json()


@pytest.mark.parametrize("evidence", [[], "", ","])
def test_options_with_empty_evidence_use_server_default(evidence):
    assert SelectOptions(evidence=evidence).to_keywords({"evidence": ["text"]}) == {"evidence": ["text"]}


@pytest.mark.parametrize(("name", "value"), [("num_frames", 0), ("effort", MAX_EFFORT + 1), ("diversity", 2)])
def test_options_outside_search_limits_raise_error(name, value):
    with pytest.raises(ValueError, match=name):
        SelectOptions(**{name: value}).to_keywords({})


@pytest.mark.parametrize("path", [r"C:\videos\a b.mp4", "C:/videos/a.mp4"])
def test_parse_file_url_with_windows_drive_returns_path(path):
    assert parse_file_url(f"file://{path}", Access()) == path


def post_video(client, route, video, **options):
    if route == CHAT_PATH:
        return client.post(route, json=build_chat(encode_data_url(video), "scene 2", **options)).raise_for_status()
    return client.post(route, data={"query": "scene 2"} | options, files={"video": video}).raise_for_status()


@pytest.mark.parametrize("route", [CHAT_PATH, "/select", "/find"])
def test_upload_leaves_no_text_in_cache_directory(
    proxy_factory, stubbed_memory, video_path, video_bytes, monkeypatch, route
):
    stub_transcript(stubbed_memory, monkeypatch)
    client = proxy_factory([video_path.parent])
    post_video(client, route, video_bytes, evidence="picture,speech,text")
    assert not contains_text(stubbed_memory.cache.folder, SECRET)
    client.post("/select", json={"video": str(video_path), "query": "scene 2", "evidence": "speech"})
    assert contains_text(stubbed_memory.cache.folder, SECRET), "a file in an allowed directory is cached on disk"


def test_repeated_upload_is_not_scanned_again(proxy_factory, video_bytes, monkeypatch):
    client = proxy_factory()
    expected = post_video(client, "/find", video_bytes).json()
    monkeypatch.setattr(Scanner, "__call__", None)
    assert post_video(client, "/find", video_bytes).json() == expected


@pytest.mark.parametrize("route", [CHAT_PATH, "/select", "/find"])
def test_route_with_unavailable_model_reports_skipped_evidence(proxy_factory, video_bytes, monkeypatch, route):
    def raise_error(*_):
        raise OSError("no weights")

    monkeypatch.setattr(SpeechEvidence, "track", raise_error)
    monkeypatch.setattr(OcrEvidence, "track", raise_error)
    response = post_video(proxy_factory(defaults={}), route, video_bytes, query='When does someone say "99"?')
    result = json.loads(response.headers["x-twm-selections"])[0] if route == CHAT_PATH else response.json()
    assert "speech" in result["skipped_evidence"]
    assert "no weights" in " ".join(result["warnings"])
