"""`twm train --resume`, and the protection of files that a run did not write."""

import shutil
from pathlib import Path

import pytest
import torch
from safetensors.torch import load_file
from transformers import Trainer

from twm_hf.cli import main
from twm_hf.storage.file_record import RECORD_FILE_NAME, FileRecord

USER_CONTENT = b"user content"
# `Trainer` saves this file after a checkpoint's weights, and before its trainer_state.json.
RNG_STATE_FILE_NAME = "rng_state.pth"

# Exits in the middle of saving checkpoint-9. As under SIGKILL, nothing is flushed or cleaned up.
EXIT_WHILE_SAVING_SCRIPT = f"""
import os, sys
from pathlib import Path
import torch
from twm_hf.cli import main
original_save = torch.save
def save_or_exit(value, file, **options):
    if Path(str(file)).parts[-2:] == ("checkpoint-9", "{RNG_STATE_FILE_NAME}"):
        os._exit(0)
    original_save(value, file, **options)
torch.save = save_or_exit
main(sys.argv[1:])
"""


def read_all_files(directory):
    return {path: path.read_bytes() for path in directory.rglob("*") if path.is_file()}


def write_user_file(path):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(USER_CONTENT)
    return path


@pytest.mark.parametrize("name", [RECORD_FILE_NAME, "_recipe.json", "_unreadable.json", "checkpoint-1/notes.txt"])
def test_train_command_with_foreign_file_of_reserved_name_preserves_it(config_path, tmp_path, name):
    path = write_user_file(tmp_path / "run" / name)
    assert main(["train", config_path]) == 1
    assert main(["train", config_path, "--resume"]) == 1
    assert read_all_files(tmp_path / "run") == {path: USER_CONTENT}


def test_resume_in_foreign_directory_preserves_readme(config_path, tmp_path):
    (tmp_path / "run").mkdir()
    shutil.copy(config_path, tmp_path / "run/README.md")
    assert main(["train", config_path, "--resume"]) == 1
    assert (tmp_path / "run/README.md").read_text() == Path(config_path).read_text()


def test_resume_with_edited_or_added_files_replaces_none_of_them(config_path, tmp_path, capsys):
    run_directory = tmp_path / "run"
    resume_arguments = ["train", config_path, "training.save_total_limit=1", "--resume"]
    assert main(["train", config_path, "training.num_train_epochs=1"]) == 0
    for name in ("README.md", "config.json", "checkpoint-1/a.txt", "checkpoint-3/a.txt", "checkpoint-best/config.json"):
        original_files = read_all_files(run_directory)
        path = write_user_file(run_directory / name)
        assert main(resume_arguments) == 1
        assert str(path) in capsys.readouterr().err
        assert read_all_files(run_directory) == original_files | {path: USER_CONTENT}
        if path in original_files:
            path.write_bytes(original_files[path])
        else:
            path.unlink()
    log_path = write_user_file(run_directory / "train.log")
    assert main(resume_arguments) == 0
    assert log_path.read_bytes() == USER_CONTENT


def test_train_command_with_file_added_during_run_preserves_it(config_path, tmp_path, monkeypatch):
    readme_path = tmp_path / "run/README.md"
    evaluate = Trainer.evaluate

    def write_readme_and_evaluate(*arguments, **options):
        write_user_file(readme_path)
        return evaluate(*arguments, **options)

    monkeypatch.setattr(Trainer, "evaluate", write_readme_and_evaluate)
    assert main(["train", config_path]) == 1
    assert readme_path.read_bytes() == USER_CONTENT


def test_resume_with_partial_checkpoint_succeeds(config_path, tmp_path, monkeypatch):
    save = torch.save

    def fail_for_rng_state(value, file, **options):
        if str(file).endswith(RNG_STATE_FILE_NAME):
            raise OSError("No space left on device")
        save(value, file, **options)

    with monkeypatch.context() as patch:
        patch.setattr(torch, "save", fail_for_rng_state)
        assert main(["train", config_path]) == 1
    assert (tmp_path / "run/checkpoint-3/model.safetensors").exists()
    assert main(["train", config_path, "--resume"]) == 0


def test_resume_with_record_of_first_release_succeeds(config_path, tmp_path):
    run_directory = tmp_path / "run"
    assert main(["train", config_path, "training.num_train_epochs=1"]) == 0
    settings_json = FileRecord(run_directory).get_latest_values()["/run_settings"]
    for path in run_directory.glob("*.*"):  # All top-level files, including the current record.
        path.unlink()
    (run_directory / "_recipe.json").write_text(settings_json)
    assert main(["train", config_path, "--resume"]) == 0


@pytest.mark.slow
def test_resume_after_kill_matches_uninterrupted_run(config_path, fork, tmp_path):
    arguments = [
        *("train", config_path, "training.num_train_epochs=5", "model.freeze_encoders=false"),
        *("data.validation=null", "data.validation_share=0"),
    ]
    fork("-c", EXIT_WHILE_SAVING_SCRIPT, *arguments)
    assert (tmp_path / "run/checkpoint-9/model.safetensors").exists()
    assert not (tmp_path / "run/model.safetensors").exists()

    assert main([*arguments, "--resume"]) == 0
    assert main([*arguments, f"output_dir={tmp_path / 'uninterrupted'}"]) == 0
    resumed_weights = load_file(tmp_path / "run/model.safetensors")
    expected_weights = load_file(tmp_path / "uninterrupted/model.safetensors")
    torch.testing.assert_close(resumed_weights, expected_weights, atol=0, rtol=0)
