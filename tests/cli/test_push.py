import pytest
from huggingface_hub import ModelCard, constants

from twm_hf import WorkingMemory
from twm_hf.cli import main


@pytest.fixture
def hub(local_hub, monkeypatch):
    monkeypatch.setenv("HF_TOKEN", "hf_test")
    monkeypatch.setattr(constants, "HF_HUB_DISABLE_XET", True)
    return local_hub


def test_push_without_model_uploads_base_checkpoint_with_card(hub, tiny_base_checkpoint, monkeypatch, capsys):
    monkeypatch.setattr("twm_hf.cli.push.BASE_CHECKPOINT", tiny_base_checkpoint)
    assert main(["push", "org/base"]) == 0
    assert "/org/base/commit/" in capsys.readouterr().out
    assert hub.private["org/base"]
    assert hub.repos["org/base"].keys() == {path.name for path in tiny_base_checkpoint.iterdir()}
    card = ModelCard(hub.repos["org/base"]["README.md"].decode())
    assert 'from_pretrained("org/base")' in card.text
    assert card.data.license == "apache-2.0"
    model = WorkingMemory.from_pretrained("org/base").model
    assert list(model.config.base_models) == ["vision"]
    assert model.scoring_head.spans.get_values()["mean_weight"] == pytest.approx(0.25)


def test_push_with_model_directory_uploads_only_checkpoint_files(hub, memory, tmp_path):
    memory.save_pretrained(tmp_path / "run")
    (tmp_path / "run/notes.txt").write_text("private")
    assert main(["push", "org/model", "--model", str(tmp_path / "run"), "--public"]) == 0
    assert not hub.private["org/model"]
    assert "notes.txt" not in hub.repos["org/model"]
    assert WorkingMemory.from_pretrained("org/model").encoder.digest == memory.encoder.digest


@pytest.mark.parametrize(
    ("problem", "message"),
    [("missing", "checkpoint directory"), ("encoder", "is an encoder"), ("local transcriber", "`transcriber`")],
)
def test_push_with_invalid_model_fails_before_creating_repository(hub, encoder, tmp_path, capsys, problem, message):
    directory = encoder("siglip") if problem == "encoder" else tmp_path / "run"
    if problem == "local transcriber":
        WorkingMemory.from_pretrained(encoder("siglip"), transcriber=tmp_path).save_pretrained(directory)
    assert main(["push", "org/model", "--model", str(directory)]) == 1
    assert message in capsys.readouterr().err
    assert not hub.repos


def test_push_with_unreachable_hub_fails_with_one_line(hub, memory, tmp_path, capsys):
    memory.save_pretrained(tmp_path / "run")
    hub.shutdown()
    hub.server_close()
    assert main(["push", "org/model", "--model", str(tmp_path / "run")]) == 1
    assert "the Hub is unreachable" in capsys.readouterr().err.splitlines()[-1]
