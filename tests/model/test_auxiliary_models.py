import pytest
from huggingface_hub import hf_hub_download

from twm_hf import TWMConfig, WorkingMemory
from twm_hf.encoders.checkpoint import Checkpoint
from twm_hf.model.auxiliary_models import DEFAULT_AUXILIARY_MODELS, DEFAULT_REVISIONS

NAME = "org/whisper"
# Read on import, before a fixture replaces the defaults with tiny models.
DEFAULT_TRANSCRIBER = DEFAULT_AUXILIARY_MODELS["transcriber"]


@pytest.fixture
def old_commit(local_hub):
    """A commit of `NAME` that is not the one of its main branch."""
    local_hub.repos[f"{NAME}@old"] = {"config.json": b"{}"}
    local_hub.repos[NAME] = {"config.json": b"{ }"}
    return local_hub.compute_commit_hash(f"{NAME}@old")


def test_from_pretrained_after_new_commit_loads_transcriber_at_saved_commit(local_hub, encoder, tmp_path):
    local_hub.repos[NAME] = {"config.json": b"{}"}
    saved_commit = local_hub.compute_commit_hash(NAME)
    WorkingMemory.from_pretrained(encoder("siglip"), transcriber=NAME).save_pretrained(tmp_path / "saved")
    local_hub.repos[f"{NAME}@old"] = local_hub.repos[NAME]
    local_hub.repos[NAME] = {"config.json": b"{ }"}
    loaded = WorkingMemory.from_pretrained(tmp_path / "saved")
    assert loaded.encoders.transcriber.identity == (NAME, saved_commit)
    loaded.save_pretrained(tmp_path / "copy")
    assert TWMConfig.from_pretrained(tmp_path / "copy").auxiliary_revisions == {NAME: saved_commit}


def test_save_pretrained_with_default_transcriber_records_its_name_and_commit(memory, tmp_path, monkeypatch):
    monkeypatch.setitem(DEFAULT_AUXILIARY_MODELS, "transcriber", DEFAULT_TRANSCRIBER)
    memory.model.save_pretrained(tmp_path)
    config = TWMConfig.from_pretrained(tmp_path)
    assert config.transcriber == DEFAULT_TRANSCRIBER
    assert config.auxiliary_revisions == {DEFAULT_TRANSCRIBER: DEFAULT_REVISIONS[DEFAULT_TRANSCRIBER]}


def test_checkpoint_with_default_revision_loads_that_commit(old_commit, monkeypatch):
    monkeypatch.setitem(DEFAULT_REVISIONS, NAME, old_commit)
    checkpoint = Checkpoint(NAME, {})
    assert checkpoint.local_identity == (NAME, None)
    assert checkpoint.identity == checkpoint.local_identity == (NAME, old_commit)


def test_checkpoint_with_unserved_commit_loads_main_branch_with_warning(old_commit, local_hub, caplog):
    del local_hub.repos[f"{NAME}@old"]
    checkpoint = Checkpoint(NAME, {}, old_commit)
    assert checkpoint.identity == checkpoint.local_identity == (NAME, local_hub.compute_commit_hash(NAME))
    assert f"Commit {old_commit} of {NAME} is unavailable" in caplog.text


@pytest.mark.parametrize("cached_branch", ["old", "main"])
def test_checkpoint_with_unreachable_hub_loads_cached_commit(old_commit, local_hub, cached_branch):
    hf_hub_download(NAME, "config.json", revision=cached_branch)
    local_hub.shutdown()
    local_hub.server_close()
    expected_commit = old_commit if cached_branch == "old" else local_hub.compute_commit_hash(NAME)
    assert Checkpoint(NAME, {}, old_commit).identity == (NAME, expected_commit)
