import json

import pytest

from twm_hf import WorkingMemory
from twm_hf.cli import main
from twm_hf.pipelines import QuestionAnsweringPipeline

from .chat_requests import extract_frame_seconds, get_forwarded_chat

pytestmark = pytest.mark.filterwarnings("ignore::twm_hf.hosts.messages.UnheardAudioWarning")


@pytest.fixture
def ask_command(stubbed_memory, upstream, video_path, monkeypatch, capsys):
    """A function that runs `twm ask` against `upstream`, checks the exit status, and returns the captured output."""
    monkeypatch.setattr(WorkingMemory, "from_pretrained", lambda *_, **__: stubbed_memory)

    def run_command(*arguments, expected_status=0):
        assert main(["ask", str(video_path), "scene 2", "--host", upstream.address, *arguments]) == expected_status
        return capsys.readouterr()

    return run_command


def test_ask_with_single_remote_model_sends_it_selected_frames(ask_command, upstream, monkeypatch):
    monkeypatch.setenv("TWM_UPSTREAM_KEY", "secret")
    result = json.loads(ask_command("--json", "--max-new-tokens", "9").out)
    chat = get_forwarded_chat(upstream)
    assert result["answer"] == "A cat."
    assert (chat["model"], chat["max_tokens"]) == ("tiny", 9)
    assert {time // 6 for time in extract_frame_seconds(chat["messages"][0])} == {2}
    assert upstream.requests[-1].headers["Authorization"] == "Bearer secret"


def test_ask_with_several_remote_models_requires_host_model(ask_command, upstream):
    upstream.model_names = ["one", "two"]
    assert "one, two" in ask_command(expected_status=1).err
    assert ask_command("--host-model", "two").out.startswith("A cat.")
    assert get_forwarded_chat(upstream)["model"] == "two"


@pytest.mark.parametrize(
    ("response", "expected_text"),
    [
        ((401, {"error": "secret is wrong"}), "replied 401"),
        ((200, {"choices": []}), "no answer"),
        ((200, {"choices": [{"message": {"content": None}, "finish_reason": "length"}]}), "all 64 tokens"),
    ],
)
def test_ask_with_upstream_failure_prints_cause_without_key(
    ask_command, upstream, monkeypatch, response, expected_text
):
    monkeypatch.setenv("TWM_UPSTREAM_KEY", "secret")
    upstream.response = response
    error = ask_command(expected_status=1).err
    assert expected_text in error
    assert "secret" not in error


def test_pipeline_with_host_url_returns_remote_answer(stubbed_memory, upstream, video_path):
    upstream.response = 200, {"choices": [{"message": {"content": "It is a"}, "finish_reason": "length"}]}
    pipeline = QuestionAnsweringPipeline(stubbed_memory, host=upstream.address)
    assert pipeline(video_path, "scene 2")["answer"] == "It is a…"
