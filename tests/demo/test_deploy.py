import os
import shutil
import signal
import subprocess
import sys
import threading
from importlib.metadata import version
from unittest.mock import ANY, Mock

import httpx2
import pytest
from gradio_client import Client, handle_file
from huggingface_hub import HfApi, RepoCard
from huggingface_hub.errors import HfHubHTTPError

from twm_hf.cli import main
from twm_hf.hosts.host import DEFAULT_HOST

from ..mock_hub import MockHub
from ..tiny_package import replace_base_checkpoint


@pytest.mark.slow
def test_saved_space_when_run_answers_and_deletes_uploads_on_sigterm(tmp_path, encoder, host, video):
    space_directory = tmp_path / "space"
    upload_directory = tmp_path / "uploads"
    assert main(["demo", "--save-space", str(space_directory)]) == 0
    assert main(["demo", "--save-space", str(space_directory)]) == 1
    metadata = RepoCard.load(space_directory / "README.md").data
    assert (metadata["sdk"], metadata["sdk_version"], metadata["app_file"]) == ("gradio", version("gradio"), "app.py")
    requirements = (space_directory / "requirements.txt").read_text()
    assert "transformers" in requirements
    assert "pytest" not in requirements

    # A directory named like a model replaces it. The marker shows that the Space runs its copy of the package.
    shutil.copytree(host, space_directory / DEFAULT_HOST)
    replace_base_checkpoint(space_directory / "twm_hf", encoder("siglip"))
    with (space_directory / "twm_hf/demo/results.html").open("a") as template:
        template.write("space marker")
    environment = {"GRADIO_TEMP_DIR": str(upload_directory), "GRADIO_SERVER_NAME": "localhost", "HF_HUB_OFFLINE": "1"}
    command = [sys.executable, "-u", "app.py"]
    with subprocess.Popen(
        command, stdout=subprocess.PIPE, text=True, cwd=space_directory, env=os.environ | environment
    ) as space:
        try:
            url = next(line.split()[-1] for line in space.stdout if "http://" in line)
            client = Client(url, analytics_enabled=False)
            status, results = client.predict(handle_file(video), "", 1, api_name="/find")
            assert list(upload_directory.rglob(video.name))
        finally:
            space.send_signal(signal.SIGTERM)
        assert space.wait(60) == 128 + signal.SIGTERM
    assert url.startswith("http://localhost:")
    assert not status.strip()
    assert results.count('"twm-answer"') == 2
    assert "space marker" in results
    assert not list(upload_directory.rglob(video.name))
    assert video.exists()


def test_demo_command_with_options_passes_them_to_launch(encoder, host, monkeypatch):
    launch = Mock()
    monkeypatch.setattr("twm_hf.demo.launch", launch)
    assert main(["demo", "--model", encoder("siglip"), "--host", host, "--port", "8123", "--max-upload", "5"]) == 0
    launch.assert_called_once_with(ANY, max_upload_megabytes=5, server_name="127.0.0.1", server_port=8123)
    (demo_pipeline,) = launch.call_args.args
    assert demo_pipeline.host.model.name_or_path == host


def test_push_space_with_mock_hub_uploads_app_and_preserves_other_space(monkeypatch, capsys):
    with MockHub() as hub:
        threading.Thread(target=hub.serve_forever, daemon=True).start()
        monkeypatch.setattr("huggingface_hub.constants.ENDPOINT", hub.address)
        monkeypatch.setattr("huggingface_hub.constants.HF_HUB_DISABLE_XET", True)
        monkeypatch.setattr("twm_hf.demo.deploy.HfApi", lambda: HfApi(hub.address, token="mock-token"))
        hub.repos["org/other"] = {"index.html": b"other app"}
        statuses = [main(["demo", "--push-space", name]) for name in ("org/twm", "org/twm", "org/other")]
        hub.shutdown()
    assert statuses == [0, 0, 1], capsys.readouterr().err
    assert {"app.py", "requirements.txt", "README.md", "twm_hf/sample/sample.mp4"} <= hub.repos["org/twm"].keys()
    assert "twm_hf/base_checkpoint/model.safetensors" in hub.repos["org/twm"]
    assert hub.private["org/twm"]
    assert hub.repos["org/other"] == {"index.html": b"other app"}


def test_push_space_on_free_plan_explains_requirement(monkeypatch, capsys):
    response = httpx2.Response(402, request=httpx2.Request("POST", "http://hub.invalid/api/repos/create"))
    monkeypatch.setattr(HfApi, "create_repo", Mock(side_effect=HfHubHTTPError("Payment required", response=response)))
    assert main(["demo", "--push-space", "org/twm"]) == 1
    assert "paid Hugging Face plan" in capsys.readouterr().err
