import shutil

import pytest

from twm_hf import WorkingMemory
from twm_hf.cli import main

from ..videos import generate_tone, write_video


@pytest.fixture
def twm(stubbed_memory, monkeypatch, capsys):
    """A function that runs a command with `stubbed_memory`, asserts its exit status, and returns its output."""
    monkeypatch.setattr(WorkingMemory, "from_pretrained", lambda *_, **__: stubbed_memory)

    def run_command(*arguments, expected_status=0):
        assert main(list(map(str, arguments))) == expected_status
        return capsys.readouterr()

    return run_command


@pytest.fixture(scope="session")
def scene_video_template(tmp_path_factory):
    scenes = [(seed, 6) for seed in (1, 7, 2, 3, 4, 5, 7, 6)]
    return write_video(tmp_path_factory.mktemp("scene_video") / "scenes.mp4", scenes, sound=generate_tone(440, 48))


@pytest.fixture
def scene_video(scene_video_template, tmp_path):
    """A video in a directory of its own. Scene 3 is at 18 to 24 s, and scene 7 at 6 to 12 s and 36 to 42 s."""
    directory = tmp_path / "library"
    directory.mkdir()
    return shutil.copyfile(scene_video_template, directory / scene_video_template.name)


@pytest.fixture
def output_directory(tmp_path):
    return tmp_path / "output"
