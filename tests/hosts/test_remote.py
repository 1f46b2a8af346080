"""`RemoteHost` against a local mock server."""

import json
import pickle
import threading
from dataclasses import replace
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

from twm_hf import RemoteHost, WorkingMemory
from twm_hf.cli import main
from twm_hf.pipelines import QuestionAnsweringPipeline

from .samples import THREE_FRAMES


class MockHandler(BaseHTTPRequestHandler):
    def do_POST(self):
        body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        self.server.bodies.append(body)
        self.server.last_headers = self.headers
        self.server.last_path = self.path
        status, document = self.server.respond(body)
        self.send_response(status)
        self.send_header("Retry-After", "0.01")
        self.end_headers()
        self.wfile.write(json.dumps(document).encode())

    def log_message(self, *_):
        pass


def build_completion(content="A cat.", finish_reason="stop", **message):
    return 200, {"choices": [{"message": {"content": content, **message}, "finish_reason": finish_reason}]}


def build_error(message, status=400, param=None):
    return status, {"error": {"message": message, "param": param}}


@pytest.fixture
def server():
    with ThreadingHTTPServer(("127.0.0.1", 0), MockHandler) as mock:
        mock.bodies = []
        mock.respond = lambda _: build_completion()
        mock.url = f"http://127.0.0.1:{mock.server_port}/v1"
        threading.Thread(target=mock.serve_forever, args=(0.01,), daemon=True).start()
        yield mock
        mock.shutdown()


def request_answer(server, selection=THREE_FRAMES, **options):
    return RemoteHost(server.url, "model", **options).answer([selection], ["What animal?"])[0]


def respond_as_openai_reasoning_model(body):
    if "chat_template_kwargs" in body:
        return build_error("Unknown parameter: 'chat_template_kwargs'.", param="chat_template_kwargs")
    for name in ("max_tokens", "temperature", "reasoning_effort"):
        if name in body:
            return build_error("Unsupported with this model.", param=name)
    return build_completion() if body["max_completion_tokens"] > 500 else build_completion("", "length")


def respond_as_ollama_thinking_model(body):
    if body.get("reasoning_effort") == "none":
        return build_completion()
    return build_completion("", "length", reasoning="The user asks")


def respond_as_vllm_without_reasoning_parser(body):
    if body.get("chat_template_kwargs") == {"enable_thinking": False}:
        return build_completion()
    return build_completion("The user asks", "length")


def respond_as_vllm_with_short_context(body):
    limit = body.get("max_tokens") or body.get("max_completion_tokens")
    if limit is None:
        return build_completion(reasoning="It has fur.")
    if limit > 1000:
        return build_error("'max_tokens' or 'max_completion_tokens' is too large")
    return build_completion(None, "length", reasoning="It has")


def respond_as_strict_server(body):
    unknown_names = sorted(body.keys() - {"model", "messages", "stream", "max_tokens", "temperature"})
    return (422, {"detail": f"Unexpected fields: {unknown_names}"}) if unknown_names else build_completion()


def respond_with_output_limit_error(body):
    if body["max_tokens"] > 500:
        return build_completion()
    return build_error("Could not finish the message because max_tokens or model output limit was reached.")


def respond_with_inline_reasoning(body):
    if body["max_tokens"] > 500:
        return build_completion("<think>It has fur.</think>\n\nA cat.")
    return build_completion("<think>It has", "length")


@pytest.mark.parametrize(
    "respond",
    [
        respond_as_openai_reasoning_model,
        respond_as_ollama_thinking_model,
        respond_as_vllm_without_reasoning_parser,
        respond_as_vllm_with_short_context,
        respond_as_strict_server,
        respond_with_output_limit_error,
        respond_with_inline_reasoning,
        lambda _: build_completion("It has fur.\n</think>\n\nA cat."),
        lambda _: build_completion([{"type": "thinking", "thinking": []}, {"type": "text", "text": "A cat."}]),
    ],
)
def test_answer_with_default_request_returns_only_the_answer(server, respond):
    server.respond = respond
    assert request_answer(server) == "A cat."


def test_answer_after_rejected_parameters_omits_them(server):
    server.respond = respond_as_strict_server
    host = RemoteHost(server.url, "model")
    host.answer([THREE_FRAMES], None)
    server.bodies.clear()
    host.answer([THREE_FRAMES], None)
    assert len(server.bodies) == 1


def test_answer_with_extra_body_replaces_defaults(server):
    request_answer(server, extra_body={"reasoning_effort": "high", "temperature": None})
    (body,) = server.bodies
    assert body["reasoning_effort"] == "high"
    assert body.keys() == {"model", "messages", "stream", "max_tokens", "reasoning_effort"}


@pytest.mark.parametrize("status", [408, 409, 429, 500, 503])
def test_answer_after_two_transient_errors_succeeds(server, status):
    server.respond = lambda _: build_completion() if len(server.bodies) > 2 else build_error("Busy.", status)
    assert request_answer(server) == "A cat."


@pytest.mark.parametrize(("status", "expected_count"), [(503, 3), (400, 1), (401, 1)])
def test_answer_with_persistent_error_limits_requests(server, status, expected_count):
    server.respond = lambda _: build_error("Refused.", status)
    with pytest.raises(ValueError, match=f"{status}.*Refused"):
        request_answer(server)
    assert len(server.bodies) == expected_count


@pytest.mark.parametrize(
    "document",
    [
        {"error": {"message": "Provider timed out"}},
        {"choices": [{"message": {"content": "A c"}, "error": {"message": "Provider timed out"}}]},
    ],
)
def test_answer_with_error_in_successful_response_raises_its_message(server, document):
    server.respond = lambda _: (200, document)
    with pytest.raises(ValueError, match="Provider timed out"):
        request_answer(server)


def test_answer_with_openai_environment_sends_none_of_it(server, monkeypatch):
    for name in ("OPENAI_API_KEY", "OPENAI_ADMIN_KEY", "OPENAI_ORG_ID", "OPENAI_PROJECT_ID"):
        monkeypatch.setenv(name, "private")
    monkeypatch.setenv("OPENAI_CUSTOM_HEADERS", "X-Token: private\nAuthorization: Bearer private")
    monkeypatch.delenv("TWM_UPSTREAM_KEY", raising=False)
    request_answer(server)
    assert "private" not in str(server.last_headers)
    assert "Authorization" not in server.last_headers


def test_answer_with_query_in_url_keeps_query(server):
    RemoteHost(f"{server.url}?api-version=1", "model").answer([THREE_FRAMES], None)
    assert server.last_path == "/v1/chat/completions?api-version=1"


@pytest.mark.parametrize(("finish_reason", "expected"), [("stop", False), ("length", True), ("content_filter", True)])
def test_answer_by_finish_reason_sets_truncated(server, finish_reason, expected):
    server.respond = lambda _: build_completion("It is a tabby.", finish_reason)
    assert request_answer(server).truncated is expected


def test_answer_after_pickling_keeps_selection_diagnostics(server):
    selection = replace(THREE_FRAMES, skipped_evidence=["speech"], warnings=["Speech was not searched."])
    answer = pickle.loads(pickle.dumps(request_answer(server, selection)))
    assert answer.skipped_evidence == ["speech"]
    assert answer.warnings == ["Speech was not searched."]


def test_pipeline_with_failing_item_keeps_earlier_results(server, stubbed_memory, video):
    server.respond = lambda _: build_completion() if len(server.bodies) < 3 else build_error("Refused.")
    ask = QuestionAnsweringPipeline(stubbed_memory, host=RemoteHost(server.url, "model"))
    with pytest.raises(ValueError, match="Refused") as raised:
        ask([video] * 4, "scene 2", num_frames=1, batch_size=4)
    assert [result["answer"] for result in raised.value.partial_results] == ["A cat."] * 2


def test_pipeline_with_skipped_evidence_reports_it(server, stubbed_memory, video, monkeypatch):
    selection = replace(THREE_FRAMES, skipped_evidence=["speech"], warnings=["Speech was not searched."])
    monkeypatch.setattr(WorkingMemory, "select", lambda *_, **__: selection)
    result = QuestionAnsweringPipeline(stubbed_memory, host=RemoteHost(server.url, "model"))(video, "Who?")
    assert result["skipped_evidence"] == ["speech"]
    assert result["warnings"] == ["Speech was not searched."]


@pytest.fixture
def caption_command(server, stubbed_memory, video, monkeypatch, capsys):
    monkeypatch.setattr(WorkingMemory, "from_pretrained", lambda *_, **__: stubbed_memory)

    def run_command(*options):
        assert main(["caption", str(video), "--host", server.url, "--host-model", "model", *options]) == 0
        return capsys.readouterr().out

    return run_command


def test_command_with_truncated_answer_reports_it(server, caption_command):
    server.respond = lambda _: build_completion("It is a tabby. It", "length")
    assert "\ntruncated " in caption_command()
    assert json.loads(caption_command("--json"))["truncated"] is True


def test_command_with_escape_code_in_answer_prints_no_escape_character(server, caption_command):
    server.respond = lambda _: build_completion("A \x1b[2Jcat.")
    assert "\x1b" not in caption_command()


@pytest.mark.parametrize(("max_images", "expected_count"), [("2", 2), ("0", 8)])
def test_command_with_max_images_sends_that_many(server, caption_command, max_images, expected_count):
    caption_command("--max-images", max_images, "-k", "8")
    parts = server.bodies[0]["messages"][0]["content"]
    assert len([part for part in parts if "image_url" in part]) == expected_count
