"""The entry points: imports, output streams and exit statuses."""

import io
import json
import os
import shutil
import subprocess
import sys

import pytest

from twm_hf.cli import main


@pytest.mark.slow
def test_main_with_invalid_option_does_not_import_torch(python):
    program = "import sys, twm_command; print(twm_command.main(['select', 'a.mp4', '-k', '0']), 'torch' in sys.modules)"
    assert python("-c", program) == "1 False"


def test_main_with_characters_outside_output_encoding_escapes_them(encoder, video, tmp_path, monkeypatch, capsys):
    library = tmp_path / "library"
    library.mkdir()
    shutil.copy(video, library / os.fsdecode(b"caf\xe9 \xe2\x99\xaa.mp4"))
    output = io.TextIOWrapper(io.BytesIO(), "cp1252", write_through=True)
    monkeypatch.setattr(sys, "stdout", output)

    assert main(["index", str(library), "--model", encoder("siglip")]) == 0
    assert main(["search", str(library), "a cat"]) == 0
    assert rb"caf\udce9 \u266a.mp4" in output.buffer.getvalue()

    assert main(["select", str(video), os.fsdecode(b"caf\xe9")]) == 1
    assert "not text" in capsys.readouterr().err


@pytest.mark.slow
@pytest.mark.parametrize("entry_point", [["-m", "twm_hf"], ["-c", "import twm_command; twm_command.run()"]])
def test_entry_point_at_exit_flushes_output_and_returns_status(encoder, video, entry_point):
    command = [sys.executable, *entry_point, "select", "--model", encoder("siglip"), "--json"]
    successful_process = subprocess.run([*command, video], capture_output=True, text=True)
    assert successful_process.returncode == 0
    assert len(json.loads(successful_process.stdout)["seconds"]) == 8
    assert "leaked" not in successful_process.stderr

    failed_process = subprocess.run([*command, "none.mp4"], capture_output=True, text=True)
    assert failed_process.returncode == 1


def test_main_with_closed_pipe_returns_141_without_message(twm, scene_video, monkeypatch):
    read_descriptor, write_descriptor = os.pipe()
    os.close(read_descriptor)
    pipe = io.TextIOWrapper(io.FileIO(write_descriptor, "w"), write_through=True)
    with pipe, monkeypatch.context() as patch:
        patch.setattr(sys, "stdout", pipe)
        assert not twm("select", scene_video, "7", expected_status=141).err
