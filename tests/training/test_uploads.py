"""Publishing a trained model to a mock Hub. The scripts run in new processes, which read its URL on import."""

import json
import threading
from pathlib import Path

import pytest
from huggingface_hub import hf_hub_download
from safetensors.torch import load_file

from twm_hf import WorkingMemory
from twm_hf.model import DEFAULT_ENCODER

from ..mock_hub import MockHub, build_hub_environment

pytestmark = pytest.mark.slow

PUBLISH_SCRIPT = """
import sys
from twm_hf import TWMModel, TWMProcessor
from twm_hf.cli import main
config_path, run_directory = sys.argv[1:]
assert main(["train", config_path, "training.push_to_hub=true", "training.hub_model_id=org/twm-msrvtt"]) == 0
TWMModel.from_pretrained(run_directory).push_to_hub("org/by-parts")
TWMProcessor.from_pretrained(run_directory).push_to_hub("org/by-parts")
"""

DOWNLOAD_AND_SELECT_SCRIPT = """
import json, sys
from transformers import AutoModel, AutoProcessor
remote_code_model = AutoModel.from_pretrained("org/by-parts", trust_remote_code=True)
from twm_hf import WorkingMemory
models = {"org/by-parts": remote_code_model, "org/twm-msrvtt": AutoModel.from_pretrained("org/twm-msrvtt")}
memories = [WorkingMemory(models[name], AutoProcessor.from_pretrained(name), cache_dir=False) for name in models]
print(json.dumps([memory.select(sys.argv[1], "cccc").to_dict() for memory in memories]))
"""

PUBLISH_WITH_PRIVATE_FILES_SCRIPT = """
import sys
from pathlib import Path
from transformers import Trainer, TrainingArguments
from twm_hf import TWMTrainer, WorkingMemory
from twm_hf.cli import main
config_path, run_directory, host, questions_path = sys.argv[1:]
original_train = Trainer.train
def write_private_files_and_train(trainer, *arguments, **options):
    for name in ("notes.txt", ".env", "data/clips.csv"):
        path = Path(trainer.args.output_dir, name)
        path.parent.mkdir(exist_ok=True)
        path.write_text("private")
    return original_train(trainer, *arguments, **options)
Trainer.train = write_private_files_and_train
command = ["train", config_path, "training.num_train_epochs=1", "training.push_to_hub=true"]
assert main([*command, "training.hub_model_id=org/pairs", "training.hub_strategy=checkpoint"]) == 0
command += ["stage=host", f"model.host={host}", f"model.checkpoint={run_directory}", f"output_dir={run_directory}-host"]
assert main([*command, f"data.train={questions_path}", "data.validation=null", "training.hub_model_id=org/host"]) == 0
memory = WorkingMemory.from_pretrained(run_directory)
arguments = TrainingArguments(run_directory, hub_model_id="org/later")
TWMTrainer(memory.model, arguments, processing_class=memory.processor).push_to_hub(blocking=False).result()
"""

PUBLISH_WITHOUT_ENCODERS_SCRIPT = """
import sys
from twm_hf.cli import main
overrides = ["model.store_encoders=false", "training.push_to_hub=true", "training.hub_model_id=org/small"]
assert main(["train", *sys.argv[1:], *overrides]) == 0
"""

DOWNLOAD_WITHOUT_ENCODERS_SCRIPT = """
import json, sys
from transformers import AutoModel
model = AutoModel.from_pretrained("org/small", trust_remote_code=True)
print(json.dumps([int(model.pairs_trained), model.select(sys.argv[1], "cccc", 2).seconds]))
"""


@pytest.fixture
def hub():
    with MockHub() as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield server
        server.shutdown()


def install_cached_model(hub, name, home_directory):
    """Link the cached model `name` into `home_directory`. `hub` then needs to serve only its commit, and no files."""
    snapshot_directory = Path(hf_hub_download(name, "config.json")).parent
    repository_directory = snapshot_directory.parents[1]
    (home_directory / "hub").mkdir(parents=True)
    (home_directory / "hub" / repository_directory.name).symlink_to(repository_directory)
    hub.repos[name] = {}
    get_commit = hub.compute_commit_hash
    hub.compute_commit_hash = lambda repository: (
        snapshot_directory.name if repository == name else get_commit(repository)
    )


@pytest.mark.usefixtures("unpatched_visual_evidence")
def test_published_model_in_another_cache_gives_same_selection(hub, config_path, fork, video, tmp_path):
    environment = build_hub_environment(hub)
    fork("-c", PUBLISH_SCRIPT, config_path, tmp_path / "run", HF_HOME=str(tmp_path / "publisher"), **environment)
    output = fork("-c", DOWNLOAD_AND_SELECT_SCRIPT, video, HF_HOME=str(tmp_path / "downloader"), **environment)

    expected_selection = WorkingMemory.from_pretrained(tmp_path / "run").select(video, "cccc").to_dict()
    assert json.loads(output) == [expected_selection] * 2
    assert hub.private["org/twm-msrvtt"]
    for repository, files in hub.repos.items():
        card = files["README.md"].decode()
        assert f'from_pretrained("{repository}")' in card
        assert "recall_at_10" in card
        assert not [name for name in files if name.startswith(("_", "checkpoint", "twm_files"))]


def test_push_with_foreign_files_in_output_dir_omits_them(hub, config_path, host, manifest, fork, tmp_path):
    questions_path = tmp_path / "questions.csv"
    questions_path.write_text(f"video,question,answer\n{manifest.with_name('a.mp4')},a?,b\n")
    environment = build_hub_environment(hub) | {"HF_HOME": str(tmp_path / "home")}
    fork("-c", PUBLISH_WITH_PRIVATE_FILES_SCRIPT, config_path, tmp_path / "run", host, questions_path, **environment)

    assert hub.repos.keys() == {"org/pairs", "org/host", "org/later"}
    for files in hub.repos.values():
        assert files.keys() >= {"README.md", "config.json", "model.safetensors", "tokenizer.json"}
        assert [name for name, content in files.items() if content == b"private"] == []
    assert "last-checkpoint/optimizer.pt" in hub.repos["org/pairs"]
    assert hub.repos["org/host"]["model.safetensors"] == (tmp_path / "run-host/model.safetensors").read_bytes()
    assert (tmp_path / "run/notes.txt").read_text() == "private"


@pytest.mark.parametrize("uses_real_weights", [False, pytest.param(True, marks=pytest.mark.real_weights)])
def test_push_without_stored_encoders_publishes_loadable_projection(
    request, hub, config_path, manifest, encoder, fork, tmp_path, uses_real_weights
):
    environment = build_hub_environment(hub) | {"HF_HOME": str(tmp_path / "home")}
    encoder_name = DEFAULT_ENCODER if uses_real_weights else "org/encoder"
    if uses_real_weights:
        request.getfixturevalue("real_memory")  # Downloads the encoder.
        install_cached_model(hub, encoder_name, tmp_path / "home")
    else:
        hub.repos[encoder_name] = {path.name: path.read_bytes() for path in Path(encoder("siglip")).iterdir()}
    video = manifest.with_name("a.mp4")
    manifest_path = tmp_path / "two_clips.csv"
    manifest_path.write_text(f"video,text\n{video},a\n{manifest.with_name('b.mp4')},b\n")
    overrides = [f"model.vision={encoder_name}", "model.text=null", f"data.train={manifest_path}"]
    fork("-c", PUBLISH_WITHOUT_ENCODERS_SCRIPT, config_path, *overrides, "data.validation=null", **environment)

    files = hub.repos["org/small"]
    assert sum(map(len, files.values())) < 20e6
    assert hub.compute_commit_hash(encoder_name) in files["README.md"].decode()
    for path in (tmp_path / "run").rglob("model.safetensors"):
        assert not [key for key in load_file(path) if "encoder" in key]
    pair_count, frame_times = json.loads(fork("-c", DOWNLOAD_WITHOUT_ENCODERS_SCRIPT, video, **environment))
    assert pair_count == 6
    assert len(frame_times) == 2
