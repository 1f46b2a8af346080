"""An output directory keeps its inputs, and contains no stale or partial result."""

import json
import os
from unittest.mock import Mock

import av
import numpy as np
import pytest
from PIL import Image

from twm_hf import Selection, export
from twm_hf.types import Moment, Moments

from ..unicode_names import NFC_NAME, NFD_NAME
from ..videos import generate_tone
from .clips import open_clip


def list_saved_queries(directory):
    return [json.loads(path.read_text())["query"] for path in sorted(directory.rglob("selection.json"))]


def read_all_files(directory):
    return {path: path.read_bytes() for path in directory.rglob("*") if path.is_file()}


@pytest.mark.parametrize(("old_queries", "new_queries"), [("123", "45"), ("12", "4"), ("1", "45")])
def test_select_with_other_query_count_and_overwrite_leaves_only_new_results(
    twm, scene_video, output_directory, old_queries, new_queries
):
    twm("select", scene_video, *old_queries, "-k", 1, "--out", output_directory)
    twm("select", scene_video, *new_queries, "-k", 1, "--out", output_directory, "--overwrite")
    assert list_saved_queries(output_directory) == list(new_queries)
    assert len(list(output_directory.rglob("*.jpg"))) == len(new_queries)


@pytest.mark.parametrize(("old_queries", "new_queries"), [("12", "4"), ("1", "45")])
def test_select_with_other_query_count_without_overwrite_is_refused(
    twm, scene_video, output_directory, old_queries, new_queries
):
    twm("select", scene_video, *old_queries, "-k", 1, "--out", output_directory)
    assert "--overwrite" in twm("select", scene_video, *new_queries, "--out", output_directory, expected_status=1).err


def test_select_with_separately_saved_subdirectories_is_refused(twm, scene_video, output_directory):
    for name in "12":
        twm("select", scene_video, name, "-k", 1, "--out", output_directory / name)
    twm("select", scene_video, "4", "--out", output_directory, "--overwrite", expected_status=1)
    assert list_saved_queries(output_directory) == ["1", "2"]


@pytest.mark.parametrize("create_link", [None, os.symlink, os.link])
@pytest.mark.parametrize("subdirectory", ["1", pytest.param("3", marks=pytest.mark.slow)])
def test_select_with_query_image_in_output_is_refused(twm, scene_video, output_directory, subdirectory, create_link):
    twm("select", scene_video, *"123", "-k", 1, "--out", output_directory)
    expected_files = read_all_files(output_directory)
    image = output_directory / subdirectory / "frame_0000.jpg"
    if create_link:
        create_link(image, scene_video.with_name("link.jpg"))
        image = scene_video.with_name("link.jpg")
    output = twm(
        "select", scene_video, "4", "--image", image, "--out", output_directory, "--overwrite", expected_status=1
    )
    assert "is an input" in output.err
    assert read_all_files(output_directory) == expected_files


def test_save_with_query_image_in_output_raises(stubbed_memory, scene_video, output_directory):
    stubbed_memory.select(scene_video, "1", 1).save(output_directory)
    selection = stubbed_memory.select(scene_video, output_directory / "frame_0000.jpg", 2)
    with pytest.raises(FileExistsError, match="is an input"):
        selection.save(output_directory, overwrite=True)


def test_save_with_write_error_leaves_no_directory(stubbed_memory, scene_video, output_directory, monkeypatch):
    monkeypatch.setattr(Selection, "picture", Mock(side_effect=OSError("disk full")))
    with pytest.raises(OSError, match="disk full"):
        stubbed_memory.select(scene_video, "1", 1).save(output_directory)
    assert not output_directory.exists()


def test_find_with_fewer_queries_and_overwrite_leaves_only_new_clips(twm, scene_video, output_directory):
    twm("find", scene_video, "7", "3", "--out", output_directory)
    twm("find", scene_video, "3", "--out", output_directory, "--overwrite")
    assert [path.suffix for path in sorted(output_directory.glob("*/*"))] == [".mp4", ".json"]


def test_find_with_fewer_queries_without_overwrite_keeps_and_reports_old_clips(twm, scene_video, output_directory):
    twm("find", scene_video, "7", "3", "--out", output_directory)
    assert "3 file(s) of an earlier export" in twm("find", scene_video, "3", "--out", output_directory).err


def test_find_with_query_image_in_earlier_export_keeps_image(twm, stubbed_memory, scene_video, output_directory):
    (item,) = export(stubbed_memory, [{"video": scene_video}], output_directory, "git", num_frames=2)["items"]
    image = output_directory / item["files"][0]
    twm("find", scene_video, "--image", image, "--out", output_directory, "--overwrite")
    assert list(output_directory.rglob("*.jpg")) == [image]
    Image.open(image).verify()


def test_export_with_other_host_and_overwrite_removes_old_listing(stubbed_memory, scene_video, output_directory):
    export(stubbed_memory, [{"video": scene_video, "id": "a"}], output_directory, "vindlu")
    export(stubbed_memory, [{"video": scene_video, "id": "b"}], output_directory, "git", overwrite=True)
    assert not (output_directory / "annotations.json").exists()
    assert not (output_directory / "videos").exists()


def test_export_with_unreachable_video_and_overwrite_keeps_its_files(stubbed_memory, scene_video, output_directory):
    items = [{"video": scene_video, "text": "3"}]
    export(stubbed_memory, items, output_directory)
    scene_video.unlink()
    export(stubbed_memory, items, output_directory, overwrite=True)
    assert len(list(output_directory.glob("clips/*"))) == 1


def test_export_after_normalization_change_keeps_item_id(stubbed_memory, scene_video, output_directory):
    items = [{"video": scene_video.with_stem(NFC_NAME), "text": "3"}]
    decomposed_path = scene_video.rename(scene_video.with_stem(NFD_NAME))
    (old_item,) = export(stubbed_memory, items, output_directory)["items"]
    decomposed_path.rename(scene_video.with_stem(NFC_NAME))
    (new_item,) = export(stubbed_memory, items, output_directory)["items"]
    assert new_item["id"] == old_item["id"]


@pytest.mark.parametrize("error_type", [ValueError, OSError])
def test_find_with_failing_clip_leaves_no_directory(twm, scene_video, output_directory, monkeypatch, error_type):
    monkeypatch.setattr("twm_hf.exporting.item_writer.write_clip", Mock(side_effect=error_type("cannot encode")))
    twm("find", scene_video, "3", "--out", output_directory, expected_status=1)
    assert not output_directory.exists()


def test_find_with_url_and_out_is_refused(twm, output_directory):
    assert (
        "not from URLs" in twm("find", "https://localhost/a.mp4", "3", "--out", output_directory, expected_status=1).err
    )


def test_find_with_mp3_writes_audio_clip(twm, stubbed_memory, tmp_path, output_directory, monkeypatch):
    samples = np.concatenate([np.zeros(32_000, np.float32), generate_tone(440, 4)])
    with av.open(str(tmp_path / "call.mp3"), "w") as container:
        stream = container.add_stream("mp3", 16_000, layout="mono")
        frame = av.AudioFrame.from_ndarray(samples[None], "fltp", "mono")
        frame.sample_rate = 16_000
        container.mux([*stream.encode(frame), *stream.encode()])
    monkeypatch.setattr(stubbed_memory, "find", lambda *_, **__: [Moments([Moment(1, 4, 0.9)])])
    twm("find", tmp_path / "call.mp3", "a tone", "--out", output_directory)
    (path,) = output_directory.glob("clips/*.m4a")
    clip = open_clip(path)
    (decoded,) = clip.audio.read([(0, 3)], 16_000)
    assert clip.duration == pytest.approx(3, abs=0.1)
    assert np.argmax(np.abs(decoded) > 0.1) / 16_000 == pytest.approx(1, abs=0.1)
