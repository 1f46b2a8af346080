import pytest
from huggingface_hub import ModelCard, constants

RUN = {"stage": "visual", "data": "Blocks", "settings": {"Seed": 0, "Epochs": 1}, "before": {}, "results": {}}


@pytest.fixture
def hub(local_hub, monkeypatch):
    monkeypatch.setenv("HF_TOKEN", "hf_test")
    monkeypatch.setattr(constants, "HF_HUB_DISABLE_XET", True)
    return local_hub


def read_card(hub):
    return ModelCard(hub.repos["org/model"]["README.md"].decode())


def test_push_to_hub_with_tags_adds_them_to_card(hub, memory):
    memory.model.add_model_tags("first")
    memory.model.push_to_hub("org/model", tags=["second"])
    assert set(read_card(hub).data.tags) >= {"twm", "first", "second"}


def test_push_to_hub_with_max_shard_size_uploads_shards(hub, memory):
    memory.model.push_to_hub("org/model", max_shard_size="20KB")
    assert "model.safetensors.index.json" in hub.repos["org/model"]


def test_push_to_hub_with_new_revision_commits_to_that_branch(hub, memory):
    memory.model.push_to_hub("org/model", revision="v2")
    assert "model.safetensors" in hub.repos["org/model@v2"]
    assert hub.repos["org/model"] == {}


def test_push_to_hub_with_edited_card_keeps_it(hub, memory):
    memory.model.push_to_hub("org/model")
    hub.repos["org/model"]["README.md"] += b"\nAn added paragraph.\n"
    memory.model.push_to_hub("org/model")
    assert "An added paragraph." in read_card(hub).text


def test_push_to_hub_with_generated_card_updates_text_and_keeps_metadata(hub, memory):
    memory.model.config.training_runs = [RUN]
    memory.model.push_to_hub("org/model")
    files = hub.repos["org/model"]
    files["README.md"] = files["README.md"].replace(b"---\n", b"---\nlicense: mit\n", 1)
    memory.model.config.training_runs = [RUN | {"data": "Circles"}]
    memory.model.push_to_hub("org/model")
    assert "Circles" in read_card(hub).text
    assert read_card(hub).data.license == "mit"


def test_push_to_hub_after_processor_replaces_placeholder_card(hub, memory):
    memory.processor.push_to_hub("org/model")
    memory.model.push_to_hub("org/model")
    assert "Temporal Working Memory" in read_card(hub).text


def test_processor_save_pretrained_with_push_to_hub_uploads_shim(hub, memory, tmp_path):
    memory.processor.save_pretrained(tmp_path / "processor", push_to_hub=True, repo_id="org/model")
    assert "twm_shim.py" in hub.repos["org/model"]
