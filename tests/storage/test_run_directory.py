import json

import pytest
import xxhash

from twm_hf.storage.run_directory import RunDirectory

SETTINGS = {"stage": "visual", "model": {"vision": "org/encoder"}}
STATE = json.dumps({"global_step": 1})


def write_files(directory, contents):
    for name, content in contents.items():
        (directory / name).parent.mkdir(parents=True, exist_ok=True)
        (directory / name).write_text(content)


def write_checkpoint(directory):
    run = RunDirectory(directory, SETTINGS)
    run.begin_write("checkpoint-1")
    write_files(directory, {"checkpoint-1/trainer_state.json": STATE, "checkpoint-1/model.safetensors": "weights"})
    run.finish_write()
    return run


def find_checkpoint(directory, settings=SETTINGS):
    return RunDirectory(directory, settings).find_resume_checkpoint(resume=True)


def test_find_resume_checkpoint_after_killed_write_returns_last_complete_one(tmp_path):
    write_checkpoint(tmp_path).begin_write("checkpoint-2")
    write_files(tmp_path, {"checkpoint-2/model.safetensors": "partial"})
    assert find_checkpoint(tmp_path) == str(tmp_path / "checkpoint-1")


def test_find_resume_checkpoint_with_other_settings_raises(tmp_path):
    write_checkpoint(tmp_path)
    with pytest.raises(ValueError, match="another stage or model"):
        find_checkpoint(tmp_path, SETTINGS | {"stage": "audio"})


def test_find_resume_checkpoint_with_user_file_under_deleted_name_raises(tmp_path):
    run = write_checkpoint(tmp_path)
    (tmp_path / "checkpoint-1/model.safetensors").unlink()
    run.finish_write()
    write_files(tmp_path, {"checkpoint-1/model.safetensors": "mine"})
    with pytest.raises(FileExistsError, match="not as this run wrote it"):
        find_checkpoint(tmp_path)


def write_legacy_run(directory):
    """Write a run with the record that commit 048ddaf kept in `_recipe.json`."""
    contents = {"checkpoint-1/trainer_state.json": STATE, "README.md": "card"}
    digests = {name: xxhash.xxh3_64_hexdigest(content.encode()) for name, content in contents.items()}
    record = {"recipe": SETTINGS, "written": digests | {"checkpoint-1/model.safetensors": ""}, "writing": None}
    write_files(directory, contents | {"checkpoint-1/model.safetensors": "weights", "_recipe.json": json.dumps(record)})


def test_run_directory_with_legacy_record_resumes_and_migrates_it(tmp_path):
    write_legacy_run(tmp_path)
    assert find_checkpoint(tmp_path) == str(tmp_path / "checkpoint-1")
    RunDirectory(tmp_path, SETTINGS).begin_write("checkpoint-2")
    (tmp_path / "_recipe.json").unlink()
    assert find_checkpoint(tmp_path) == str(tmp_path / "checkpoint-1")


@pytest.mark.parametrize("name", ["README.md", "checkpoint-1/notes.txt"])
def test_run_directory_with_legacy_record_and_user_file_raises(tmp_path, name):
    write_legacy_run(tmp_path)
    write_files(tmp_path, {name: "mine"})
    with pytest.raises(FileExistsError, match="not as this run wrote it"):
        find_checkpoint(tmp_path)
