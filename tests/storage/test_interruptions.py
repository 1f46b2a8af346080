"""A full disk or a kill loses nothing that was finished, and leaves nothing that disturbs a second run."""

import json
import os
import resource
from contextlib import contextmanager

import pytest

from twm_hf import Selection, VideoIndex
from twm_hf.cli import main

# Runs each command in a child process, which is killed at the n-th call of the named function.
KILL_SCRIPT = """
import json, os, signal, sys
import torch
import twm_hf.evaluation.run, twm_hf.training.run
from twm_hf.cli import main
from twm_hf.indexing import index_store

modules = {"replace": os, "compute_chapter_embeddings": index_store, "save": torch}
for command, function_name, fatal_call_number in json.loads(sys.argv[1]):
    if not os.fork():
        function = getattr(modules[function_name], function_name)
        permitted_calls = iter(range(1, fatal_call_number))

        def call_or_kill(*arguments, **options):
            if next(permitted_calls, None) is None:
                os.kill(os.getpid(), signal.SIGKILL)
            return function(*arguments, **options)

        setattr(modules[function_name], function_name, call_or_kill)
        os._exit(main(command))
    assert os.wait()[1] == signal.SIGKILL, command
"""
# `Trainer` calls `torch.save` four times for a checkpoint, so the sixth call is in the middle of the second one.
KILL_POINTS = {"index": ("compute_chapter_embeddings", 5), "train": ("save", 6)}
FULL_DISK_BYTES = {"select": 2000, "index": 20_000, "export": 4000, "train": 20_000, "evaluate": 4000}


@contextmanager
def limit_file_size(max_bytes):
    """Simulate a full disk: writing past `max_bytes` of any file fails."""
    soft_limit, hard_limit = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (max_bytes, hard_limit))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, (soft_limit, hard_limit))


@pytest.fixture
def command_builder(encoder, manifest, video):
    """A function from an output directory to the arguments of each command that writes."""

    def build_commands(directory):
        model = ["--model", encoder("siglip")]
        training = f"model.vision={encoder('siglip')}", f"data.train={manifest}", "training.num_train_epochs=3"
        evaluation = f"model={encoder('siglip')}", f"data.manifest={manifest}", "data.text_column=text"
        arguments_by_command = {
            "select": [video, "a cat", *model, "--cache-dir", directory / "cache"],
            "index": [manifest.parent, "--out", directory / "index", *model, "--evidence", "picture"],
            "export": [manifest, "--out", directory / "export", "--host", "vindlu", *model, "--no-cache"],
            "train": ["configs/msrvtt.yaml", *training, f"output_dir={directory / 'train'}", "--resume"],
            "evaluate": [
                *("configs/evaluation/clips_retrieval.yaml", *evaluation, "arms.paper=null"),
                *(f"output_dir={directory / 'evaluate'}", "--no-cache"),
            ],
        }
        return {name: [name, *map(str, arguments), "--json"] for name, arguments in arguments_by_command.items()}

    return build_commands


def run_to_completion(build_commands, directory, memory, capsys):
    """Run every command. Return the deterministic part of each output, and the number of videos already indexed."""
    results = {}
    for name, command in build_commands(directory).items():
        capsys.readouterr()
        assert main(command) == 0, capsys.readouterr().err
        results[name] = json.loads(capsys.readouterr().out)
    outputs = {
        "select": results["select"],
        "index": VideoIndex(directory / "index", memory).search("a cat", 12),
        "export": [(directory / "export" / item["files"][0]).read_bytes() for item in results["export"]["items"]],
        "train": results["train"]["results"],
        "evaluate": [arm["metrics"] for arm in results["evaluate"]["arms"].values()],
    }
    return outputs, results["index"]["unchanged"]


@pytest.mark.slow
def test_commands_after_full_disk_or_kill_give_uninterrupted_results(command_builder, memory, fork, tmp_path, capsys):
    expected, _ = run_to_completion(command_builder, tmp_path / "uninterrupted", memory, capsys)

    for name, command in command_builder(tmp_path / "full").items():
        with limit_file_size(FULL_DISK_BYTES[name]):
            status = main(command)
        # `select` writes only to the cache, which is optional.
        assert status == (0 if name == "select" else 1), name
        if status:
            assert capsys.readouterr().err.splitlines()[-1].startswith("twm: ")
    outputs, _ = run_to_completion(command_builder, tmp_path / "full", memory, capsys)
    assert outputs == expected

    commands = command_builder(tmp_path / "killed")
    kill_plan = [(command, *KILL_POINTS.get(name, ("replace", 4))) for name, command in commands.items()]
    fork("-c", KILL_SCRIPT, json.dumps(kill_plan))
    outputs, indexed_count = run_to_completion(command_builder, tmp_path / "killed", memory, capsys)
    assert outputs == expected
    assert indexed_count == 4


def test_save_on_full_disk_keeps_earlier_selection(memory, video, tmp_path):
    directory = tmp_path / "selection"
    earlier = memory.select(video, "a cat", 3)
    earlier.save(directory)
    names = sorted(os.listdir(directory))
    later = memory.select(video, "a dog", 2)
    with pytest.raises(OSError), limit_file_size(8000):
        later.save(directory, overwrite=True)
    assert Selection.load(directory).seconds == earlier.seconds
    assert sorted(os.listdir(directory)) == names
