from pathlib import Path

import pytest
from huggingface_hub import hf_hub_download
from transformers import pipeline

from twm_hf import TWMModel, TWMProcessor, WorkingMemory
from twm_hf.model.hub import resolve_loading_options, resolve_tokenizer_options

REPOSITORY_FILES = ("config.json", "tokenizer_config.json", "tokenizer.json")


@pytest.fixture
def hub(local_hub):
    local_hub.repos["org/model"] = dict.fromkeys(REPOSITORY_FILES, b"{}")
    return local_hub


def test_resolve_loading_options_is_local_only_for_cached_model_and_unreachable_hub(hub):
    hf_hub_download("org/model", "config.json")
    assert not resolve_loading_options("org/model")["local_files_only"]
    hub.shutdown()
    hub.server_close()
    assert resolve_loading_options("org/model")["local_files_only"]
    assert not resolve_loading_options("org/other")["local_files_only"]
    assert not resolve_loading_options("not/a/name")["local_files_only"]


def test_resolve_tokenizer_options_is_local_only_for_complete_and_current_cache(hub):
    for file in REPOSITORY_FILES:
        assert not resolve_tokenizer_options("org/model")["local_files_only"]
        hf_hub_download("org/model", file)
    assert resolve_tokenizer_options("org/model")["local_files_only"]
    hub.repos["org/model"]["tokenizer.json"] = b"[]"
    options = resolve_tokenizer_options("org/model")
    assert not options["local_files_only"]
    assert options["revision"].resolved == hub.compute_commit_hash("org/model")


def read_files(directory):
    return {path.name: path.read_bytes() for path in Path(directory).iterdir()}


@pytest.fixture(params=["dual encoder", "checkpoint"])
def private_hub(request, hub, encoder, memory, host, tmp_path):
    """The revision "v2" is a SigLIP, and the main branch a CLIP."""
    memory.save_pretrained(tmp_path / "checkpoint")
    hub.repos["org/model@v2"] = read_files(
        tmp_path / "checkpoint" if request.param == "checkpoint" else encoder("siglip")
    )
    hub.repos["org/model"] = read_files(encoder("clip"))
    hub.repos["org/host"] = read_files(host)
    hub.token = "hf_test"
    return hub


@pytest.mark.slow
def test_from_pretrained_with_revision_and_token_applies_them_to_every_component(private_hub, memory, video, tmp_path):
    options = {"revision": "v2", "token": "hf_test"}
    answering_pipeline = pipeline("twm-question-answering", model="org/model", host="org/host", **options)
    for loaded in (answering_pipeline.memory, WorkingMemory.from_pretrained("org/model", **options)):
        assert loaded.select(video, "A cat").to_dict() == memory.select(video, "A cat").to_dict()
        assert loaded.hub_options == {"token": "hf_test"}
        assert loaded.model.origin == ("org/model", private_hub.compute_commit_hash("org/model@v2"))
        loaded.save_pretrained(tmp_path / "saved")
        assert b"hf_test" not in b"".join(read_files(tmp_path / "saved").values())


@pytest.mark.slow
def test_origin_with_unreachable_hub_has_cached_commit(private_hub):
    origin = WorkingMemory.from_pretrained("org/model", revision="v2", token="hf_test").model.origin
    private_hub.shutdown()
    private_hub.server_close()
    for revision in ("v2", origin.revision):
        assert WorkingMemory.from_pretrained(origin.name, revision=revision).model.origin == origin


def test_origin_of_directory_is_absolute_path(encoder, monkeypatch):
    monkeypatch.chdir(encoder("siglip"))
    assert WorkingMemory.from_pretrained(".").model.origin == (encoder("siglip"), None)
    assert TWMModel.from_encoders(encoder("vit"), encoder("bert")).origin is None


@pytest.mark.parametrize("trust", [True, False])
def test_from_pretrained_with_trust_remote_code_stores_option(memory, encoder, tmp_path, monkeypatch, trust):
    monkeypatch.setattr("transformers.dynamic_module_utils.HF_MODULES_CACHE", str(tmp_path / "modules"))
    memory.save_pretrained(tmp_path / "checkpoint")
    for name in (encoder("siglip"), tmp_path / "checkpoint"):
        loaded = WorkingMemory.from_pretrained(name, trust_remote_code=trust)
        assert type(loaded.processor) is TWMProcessor
        assert loaded.hub_options == {"trust_remote_code": trust}
