import json
import wave

import numpy as np
import pytest
from PIL import Image

from twm_hf import FeatureCache, VideoIndex, WorkingMemory, export
from twm_hf.cli import main
from twm_hf.exporting import exporter
from twm_hf.exporting.presets import EXPORT_PRESETS
from twm_hf.media.reader import MediaReader

from ..media.cases import read_time_code
from ..search.stubs import install_speech_stubs, write_subtitles
from ..videos import write_video

# One host for each of JPEG images, a video without repeated frames, and chat messages runs in the default tier.
DEFAULT_TIER_HOSTS = ("git", "akgnn", "trl")
HOSTS = [host if host in DEFAULT_TIER_HOSTS else pytest.param(host, marks=pytest.mark.slow) for host in EXPORT_PRESETS]


class UnexpectedSearchError(Exception):
    """Raised in place of a search, to show whether an item was exported again."""


def fail_search(*args, **kwargs):
    raise UnexpectedSearchError


def read_exported_images(paths):
    """Return the pixels of the JPEG files among `paths`, or else of each frame of the first file."""
    image_paths = [path for path in paths if path.suffix == ".jpg"]
    if image_paths:
        return [np.array(Image.open(path)) for path in image_paths]
    video = MediaReader(paths[0], FeatureCache(False)).required_video
    frame_indices = np.arange(len(video.timeline.seconds))
    return [frame.pixels for frame in video.read(frame_indices)]


def read_modification_times(directory):
    return {path: path.stat().st_mtime_ns for path in directory.iterdir()}


@pytest.fixture
def output_directory(tmp_path):
    return tmp_path / "out"


@pytest.mark.parametrize("host", HOSTS)
@pytest.mark.parametrize("name", ["no_audio.mp4", "one_frame.mp4"])
def test_export_for_host_writes_frames_at_recorded_times(memory, cases, output_directory, host, name):
    preset = EXPORT_PRESETS[host]
    row = {"video": cases[name]["path"], "text": "a cat", "answer": "yes"}

    (item,) = export(memory, [row], output_directory, host)["items"]

    images = read_exported_images([output_directory / file_name for file_name in item["files"]])
    expected_count = 1 if name == "one_frame.mp4" and not preset.repeats_frames else preset.frame_count
    expected_query = "a cat" if preset.task == "questions" else None
    assert len(images) == expected_count
    assert [read_time_code(image) for image in images] == pytest.approx(item["frame_seconds"])
    assert item["query"] == expected_query


@pytest.mark.parametrize("host", ["lavish", "dg-sct"])
def test_export_for_audio_host_writes_windows_at_recorded_times(memory, cases, output_directory, host):
    row = {"video": cases["plain.mp4"]["path"], "text": "a cat"}

    (item,) = export(memory, [row], output_directory, host)["items"]

    audio_path = output_directory / item["files"][-1]
    if host == "lavish":
        with wave.open(str(audio_path)) as file:
            assert file.getframerate() == 16_000
            assert file.getnframes() == 313_600
            windows = np.frombuffer(file.readframes(312_000), "<i2").reshape(10, -1) / 32767
    else:
        windows = np.load(audio_path)
        assert windows.shape == (10, 32_000)
    for window, (start, end) in zip(windows, item["audio_windows"], strict=True):
        # The source's tone starts at 2 seconds.
        if start < 1.95 < end - 0.1:
            onset_fraction = np.argmax(np.abs(window) > 0.1) / len(window)
            assert start + onset_fraction * (end - start) == pytest.approx(2, abs=0.05)
    assert np.abs(windows).max() > 0.2


def test_export_from_manifest_writes_each_question_once(encoder, manifest, tmp_path, output_directory, capsys):
    video_path = manifest.with_name("a.mp4")
    csv_path = tmp_path / "m.csv"
    csv_path.write_text(f"video,question\n{video_path},Who?\n{video_path},Where?\n{video_path},Who?\nabsent.mp4,Who?")
    command = ["export", str(csv_path), "--out", str(output_directory), "--model", encoder("siglip"), "--json"]

    assert main(command) == 0
    summary = json.loads(capsys.readouterr().out)
    assert [item["query"] for item in summary["items"]] == ["Who?", "Where?"]
    assert len(summary["skipped"]) == 1
    modification_times = read_modification_times(output_directory / "clips")
    item_ids = {path.name.rpartition("_")[0] for path in modification_times}
    assert len(item_ids) == 2

    assert main(command) == 0
    assert read_modification_times(output_directory / "clips") == modification_times

    assert main([*command, "--host", "git"]) == 1
    assert main([*command, "--host", "git", "--overwrite"]) == 0


def test_export_to_directory_with_foreign_file_raises_and_keeps_file(memory, video, output_directory):
    output_directory.mkdir()
    (output_directory / "export.json").write_text("user data")
    with pytest.raises(FileExistsError):
        export(memory, [{"video": video}], output_directory, "git")
    assert (output_directory / "export.json").read_text() == "user data"


@pytest.mark.parametrize(
    ("item_ids", "message"),
    [
        (["../up"], "cannot be a file name"),
        (["a" * 101], "cannot be a file name"),
        (["a", "a"], "'a' is assigned to two different items"),
        (["a", "A"], "'a' and 'A' differ only in letter case"),
    ],
)
def test_export_with_invalid_ids_raises(memory, video, output_directory, item_ids, message):
    rows = [{"video": video, "id": item_id, "start": index} for index, item_id in enumerate(item_ids)]
    with pytest.raises(ValueError, match=message):
        export(memory, rows, output_directory, "git")


def test_export_over_its_input_raises_and_keeps_input(memory, video, output_directory):
    (item,) = export(memory, [{"video": video, "id": "a"}], output_directory, "vindlu")["items"]
    exported_path = output_directory / item["files"][0]
    original_bytes = exported_path.read_bytes()
    with pytest.raises(FileExistsError, match="is an input"):
        export(memory, [{"video": exported_path, "id": "a"}], output_directory, "vindlu", overwrite=True, num_frames=2)
    assert exported_path.read_bytes() == original_bytes


def test_export_with_fewer_frames_deletes_old_frames_and_keeps_foreign_files(memory, video, output_directory):
    rows = [{"video": video, "id": "a"}]
    export(memory, rows, output_directory, "git")
    for name in ("records/foreign.json", "frames/a/0099.jpg"):
        (output_directory / name).write_text("{}")

    export(memory, rows, output_directory, "git", overwrite=True, num_frames=2)

    file_names = sorted(path.name for path in output_directory.glob("*/**/*.j*"))
    assert file_names == ["0001.jpg", "0002.jpg", "0099.jpg", "a.json", "foreign.json"]


def test_export_after_file_deletion_or_code_change_rewrites_item(memory, video, output_directory, monkeypatch):
    def export_item():
        return export(memory, [{"video": video}], output_directory, "git")["items"][0]

    (output_directory / export_item()["files"][3]).unlink()
    assert (output_directory / export_item()["files"][3]).exists()

    monkeypatch.setattr(memory, "select", fail_search)
    export_item()

    monkeypatch.setattr(exporter, "compute_code_digest", lambda: "the digest of another release")
    with pytest.raises(UnexpectedSearchError):
        export_item()


@pytest.mark.parametrize(("name", "value"), [("strategy", "best"), ("evidence", "pictures"), ("num_clips", -1)])
def test_export_with_invalid_option_raises_and_writes_nothing(memory, video, output_directory, name, value):
    with pytest.raises(ValueError, match=name):
        export(memory, [{"video": video}], output_directory, **{name: value})
    assert not output_directory.exists()


def test_export_after_clip_deletion_or_subtitle_change_rewrites_clips(
    stubbed_memory, tmp_path, output_directory, monkeypatch
):
    install_speech_stubs(monkeypatch)
    video_path = write_video(tmp_path / "a.mp4", [(0, 30)])
    write_subtitles(video_path, "violins", 3)

    def export_item():
        rows = [{"video": video_path, "text": "violins"}]
        return export(stubbed_memory, rows, output_directory, speech=True)["items"][0]

    clip_path = output_directory / export_item()["files"][0]
    clip_path.unlink()
    assert export_item()["clip_spans"] == [[3, 7]]
    assert clip_path.exists()

    write_subtitles(video_path, "violins", 20)
    assert export_item()["clip_spans"] == [[20, 24]]

    write_subtitles(video_path, "volcanoes", 20)
    assert export_item()["files"] == []
    assert not clip_path.exists()


def test_export_of_index_match_selects_from_its_moment_once(
    stubbed_memory, video, tmp_path, output_directory, monkeypatch
):
    index = VideoIndex(tmp_path / "index", stubbed_memory)
    index.add(video)
    matches = index.search("50")

    summary = export(stubbed_memory, matches, output_directory, "git")

    (item,) = summary["items"]
    assert len(item["files"]) == 6
    assert all(300 <= seconds < 306 for seconds in item["frame_seconds"])
    monkeypatch.setattr(stubbed_memory, "select", fail_search)
    assert export(stubbed_memory, matches, output_directory, "git") == summary


def test_export_with_subtitle_path_takes_dialogue_from_that_file(memory, encoder, tmp_path, output_directory):
    speech_memory = WorkingMemory(memory.model, memory.processor, speech_matcher=encoder("bert"))
    video_path = write_video(tmp_path / "a.mp4", [(0, 4)])
    for stem in ("a", "other"):
        (tmp_path / f"{stem}.srt").write_text(f"1\n00:00:01,000 --> 00:00:02,000\nFrom {stem}\n")

    summary = export(
        speech_memory, [{"video": video_path}], output_directory, "movieseq", speech=tmp_path / "other.srt"
    )

    (item,) = summary["items"]
    assert "From other" in str(item["dialogue"])
