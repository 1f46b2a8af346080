"""Every command that writes, run in a directory of users' files whose names are those of our outputs."""

import json
import shutil
import tempfile
from pathlib import Path

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from twm_hf.cli import main

from ..videos import generate_tone, write_video

STAGING_NAME = "." + "0" * 32
OUTPUT_NAMES = {
    "select": "selection.json selection.png frame_0000.jpg frame_0009.jpg audio_0000.wav audio_0007.wav",
    "export": "export.json twm_export.json annotations.json records/a.json records/b.json videos/a.mp4 clips/a_1.mp4",
    "index": "twm_index.sqlite a.mp4",
    "evaluate": "results.json results.md items.jsonl predictions/uniform.jsonl twm_work/a.pt",
    "train": "_recipe.json _unreadable.json README.md config.json model.safetensors checkpoint-1/trainer_state.json",
    "demo": "app.py README.md requirements.txt twm_hf/__init__.py",
}
COMMON_NAMES = ["twm_files.jsonl", f"{STAGING_NAME}.json", f"{STAGING_NAME}/files/a.jpg", "notes.txt"]
CONTENTS = [b"mine", b"{}", b"[1]", json.dumps({"frames": ["notes.txt"], "files": ["notes.txt"], "id": "b"}).encode()]
COMMAND_NAMES = [*OUTPUT_NAMES, "select live", "select ask", "export vindlu", "export find", "export search"]

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def commands(encoder, host, tmp_path_factory):
    """Each command's arguments, with "{}" for the output directory, and the flag that permits replacing a result."""
    clip = write_video(tmp_path_factory.mktemp("input") / "a.mp4", [(0, 2), (1, 2)], sound=generate_tone(440, 4))
    manifest = clip.with_name("m.csv")
    manifest.write_text("id,video,text\na,a.mp4,a cat\n")
    gallery = tmp_path_factory.mktemp("gallery") / "m.csv"
    write_video(gallery.with_name("b.mp4"), [(2, 2)])
    gallery.write_text(f"id,video,text\na,{clip},a cat\nb,b.mp4,a dog\n")
    model = ["--model", encoder("siglip")]
    budget = ["-k", "2"]
    arms = ["data.text_column=text", "arms.paper=null", "arms.auto=null", "arms.index=null"]
    evaluation = [f"model={encoder('siglip')}", f"data.manifest={gallery}", *arms]
    training = [f"model.vision={encoder('siglip')}", f"data.train={gallery}", "training.num_train_epochs=1"]
    assert main(["index", str(clip.parent), *model]) == 0
    return {
        "select": (["select", clip, "a cat", *budget, *model, "--out", "{}"], "--overwrite"),
        "select live": (["select", clip, "--live", "--patience", 0, *budget, *model, "--out", "{}"], "--overwrite"),
        "select ask": (["ask", clip, "Who?", "--host", host, *budget, *model, "--out", "{}"], "--overwrite"),
        "export": (["export", manifest, "--num-clips", 1, *model, "--out", "{}"], "--overwrite"),
        "export vindlu": (["export", manifest, "--host", "vindlu", *budget, *model, "--out", "{}"], "--overwrite"),
        "export find": (["find", clip, "a cat", *model, "--out", "{}"], "--overwrite"),
        "export search": (["search", clip.parent, "a cat", "--out", "{}"], "--overwrite"),
        "index": (["index", "{}", *model], "--prune"),
        "evaluate": (["evaluate", "configs/evaluation/clips_retrieval.yaml", *evaluation, "output_dir={}"], "--json"),
        "train": (["train", "configs/msrvtt.yaml", *training, "output_dir={}"], "--resume"),
        "demo": (["demo", "--save-space", "{}"], "--public"),
    }


def run_in_directory(arguments, directory):
    return main([str(argument).replace("{}", str(directory)) for argument in arguments])


@pytest.mark.parametrize("name", COMMAND_NAMES)
@settings(max_examples=8, suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(data=st.data())
def test_command_among_foreign_files_leaves_them_unchanged(commands, tmp_path, name, data):
    arguments, overwrite_flag = commands[name]
    directory = Path(tempfile.mkdtemp(dir=tmp_path))
    earlier_result = tmp_path / "earlier"
    if not earlier_result.exists():
        earlier_result.mkdir()
        assert run_in_directory(arguments, earlier_result) == 0
    if data.draw(st.booleans(), label="beside an earlier result"):
        shutil.copytree(earlier_result, directory, dirs_exist_ok=True)
    clip_names = sorted(path.relative_to(earlier_result).as_posix() for path in earlier_result.glob("clips/*"))
    if name in ("export find", "export search"):
        assert clip_names

    file_names = st.sampled_from([*clip_names, *OUTPUT_NAMES[name.split()[0]].split(), *COMMON_NAMES])
    foreign_files = data.draw(st.dictionaries(file_names, st.sampled_from(CONTENTS), min_size=1, max_size=3))
    for file_name, content in foreign_files.items():
        (directory / file_name).parent.mkdir(parents=True, exist_ok=True)
        (directory / file_name).write_bytes(content)
    for flags in ([], [overwrite_flag]):
        assert run_in_directory([*arguments, *flags], directory) in (0, 1)
        assert {file_name: (directory / file_name).read_bytes() for file_name in foreign_files} == foreign_files
