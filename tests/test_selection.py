import io

import numpy as np
import pytest
from PIL import Image

from twm_hf import SAMPLE_VIDEO, Selection


def read_files(directory):
    return {path.name: path.read_bytes() for path in directory.iterdir()}


def test_load_after_save_restores_selection(memory, video, tmp_path):
    selection = memory.select(video, "a <b>cat</b> $x$ 猫")
    selection.save(tmp_path)
    loaded = Selection.load(tmp_path)
    assert loaded.to_dict() == selection.to_dict()
    assert np.abs(loaded.frames.astype(int) - selection.frames).mean() < 5


@pytest.mark.parametrize(("query", "found"), [("7", True), ("500", False), (None, None)])
def test_load_after_save_restores_presence_and_evidence(stubbed_memory, video, tmp_path, query, found):
    selection = stubbed_memory.select(video, query, 3, end=60)
    selection.save(tmp_path)
    loaded = Selection.load(tmp_path)
    assert loaded.found is found
    assert loaded.confidence == selection.confidence
    assert loaded.frame_indices == selection.frame_indices
    if found:
        assert loaded.seconds[loaded.best] // 6 == 7
    else:
        assert loaded.best is None
    assert loaded.moments[0].evidence == (("picture",) if query else ())


def test_save_over_earlier_selection_requires_overwrite(memory, video, tmp_path):
    (tmp_path / "frame_notes.jpg").write_text("mine")
    memory.select(video, None, 5).save(tmp_path)
    smaller = memory.select(video, None, 2)
    with pytest.raises(FileExistsError):
        smaller.save(tmp_path)
    assert len(Selection.load(tmp_path)) == 5
    smaller.save(tmp_path, overwrite=True)
    names = sorted(path.name for path in tmp_path.glob("frame_*"))
    assert names == ["frame_0000.jpg", "frame_0001.jpg", "frame_notes.jpg"]


@pytest.mark.parametrize("name", ["frame_0000.jpg", "frame_0031.jpg", "selection.json", "twm_files.jsonl"])
def test_save_with_overwrite_over_foreign_file_raises(memory, video, tmp_path, name):
    directory = tmp_path / "mine"
    directory.mkdir()
    (directory / name).write_text('{"frames": ["frame_0000.jpg"]}')
    expected_files = read_files(directory)
    with pytest.raises(FileExistsError, match="not written by twm"):
        memory.select(video, None, 2).save(directory, overwrite=True)
    assert read_files(directory) == expected_files


def test_save_with_overwrite_over_input_or_edited_frame_raises(memory, tmp_path):
    directory = tmp_path / "selection"
    selection = memory.select(SAMPLE_VIDEO, None, 2)
    selection.save(directory)
    with pytest.raises(FileExistsError, match="is an input"):
        memory.select(directory / "audio_0001.wav", num_audio_segments=1).save(directory, overwrite=True)
    (directory / "frame_0001.jpg").write_text("retouched")
    expected_files = read_files(directory)
    with pytest.raises(FileExistsError, match="changed since"):
        selection.save(directory, overwrite=True)
    assert read_files(directory) == expected_files


@pytest.mark.parametrize("frame_count", [1, 8, 200])
def test_repr_png_with_any_frame_count_shows_contact_sheet(memory, video, frame_count):
    image = Image.open(io.BytesIO(memory.select(video, "a cat", frame_count)._repr_png_()))
    assert image.width == 1200
    assert len(image.getcolors(10**6)) > 500
