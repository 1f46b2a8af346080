"""The demo without a browser."""

import json
import socket
from urllib.error import HTTPError
from urllib.request import Request, urlopen

import pytest
from gradio_client import Client, handle_file

from twm_hf.demo.answering import answer_question, combine_progress_passes
from twm_hf.demo.job import QuestionJob
from twm_hf.hosts.remote import RemoteHost
from twm_hf.indexing.scanner import Scanner

from ..cache_contents import SECRET, contains_text, stub_transcript
from ..server.conftest import run_mock_upstream
from ..videos import generate_tone, write_video


def test_repeated_upload_is_not_scanned_again(app, tmp_path, monkeypatch):
    path = write_video(tmp_path / "again.mp4", [(20, 6), (21, 6)])
    client = Client(app.local_url, analytics_enabled=False)
    client.predict(handle_file(path), "scene 20", 2, api_name="/find")
    monkeypatch.setattr(Scanner, "__call__", None)
    _, results = client.predict(handle_file(path), "scene 20", 2, api_name="/find")
    assert "1 moment" in results


def test_upload_leaves_no_text_in_cache_directory(app, pipeline, tmp_path, monkeypatch):
    monkeypatch.delattr(pipeline.memory.encoders.transcriber, "transcribe")
    stub_transcript(pipeline.memory, monkeypatch)
    path = write_video(tmp_path / "private.mp4", [(22, 6)], sound=generate_tone(440, 6))
    client = Client(app.local_url, analytics_enabled=False)
    _, results = client.predict(handle_file(path), 'When does someone say "the password is"?', 2, api_name="/find")
    assert SECRET in results
    assert not contains_text(pipeline.memory.cache.folder, SECRET)


def test_answer_question_with_remote_host_answers_both_panels(pipeline, video):
    job = QuestionJob(video, "", 3)
    with run_mock_upstream() as upstream:
        answer_question(pipeline.memory, RemoteHost(upstream.address, "any"), job)
    assert [request.body.count(b"Frame at") for request in upstream.requests] == [3, 3]
    assert job.results_html.count(">A cat.<") == 2


def test_combine_progress_passes_with_restarts_never_decreases():
    fractions = []
    progress = combine_progress_passes(fractions.append)
    for fraction in (0, 0.5, 1, 0, 0.5, 0.25, 1):
        progress(fraction)
    assert fractions == sorted(fractions)
    assert len(set(fractions)) == 6
    assert fractions[-1] < 1


def test_app_by_default_is_local_and_opens_only_uploads(app, video):
    def call_find(*data):
        body = json.dumps({"data": data}).encode()
        headers = {"Content-Type": "application/json"}
        with urlopen(Request(f"{app.local_url}gradio_api/call/find", body, headers)) as response:
            event_id = json.load(response)["event_id"]
        with urlopen(f"{app.local_url}gradio_api/call/find/{event_id}") as response:
            return response.read().decode()

    def build_file_data(path, **fields):
        return {"path": str(path), "meta": {"_type": "gradio.FileData"}, **fields}

    assert app.server_name == "127.0.0.1"
    assert app.analytics_enabled is False
    assert app.share is False
    assert "Upload a video" in call_find(None, "see http://example.invalid", 2)
    for file_data in (build_file_data(video), build_file_data(video, is_stream=True), {"path": str(video)}, str(video)):
        assert "event: error" in call_find(file_data, "a cat", 2)
    with socket.create_server(("127.0.0.1", 0)) as server:
        url = f"http://127.0.0.1:{server.getsockname()[1]}/a.mp4"
        for send_request in (
            lambda: call_find(build_file_data(url), "a cat", 2),
            lambda: call_find(None, build_file_data(url), 2),
            lambda: urlopen(f"{app.local_url}gradio_api/file={url}"),
        ):
            with pytest.raises(HTTPError) as error:
                send_request()
            assert error.value.read() == b"Only uploaded files are opened."
