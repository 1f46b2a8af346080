"""Building and searching a `VideoIndex`. A query is the seed of the scene that it matches."""

import json
import ntpath
import os
import shutil
import sqlite3
from contextlib import closing
from pathlib import Path, PureWindowsPath
from types import SimpleNamespace
from unittest.mock import DEFAULT, Mock

import numpy as np
import pytest

from twm_hf import SAMPLE_VIDEO, Track, VideoIndex, WorkingMemory
from twm_hf.cli import main
from twm_hf.encoders.sentence_matcher import SentenceMatcher
from twm_hf.indexing.index_store import IndexEntry, IndexStore
from twm_hf.indexing.scanner import Scanner
from twm_hf.search import index_paths
from twm_hf.storage.file_discovery import list_video_files
from twm_hf.types import VISUAL_KIND

from ..tiers import mark_slow_except
from ..videos import render_scene, write_video
from .stubs import install_speech_stubs, write_subtitles


@pytest.fixture
def library(manifest, tmp_path):
    """A directory with the 11-second videos a.mp4 to l.mp4, which show the scenes 0 to 11."""
    return shutil.copytree(manifest.parent, tmp_path / "videos")


def build_index(memory, directory):
    index = VideoIndex(directory / "index", memory)
    index.add(directory)
    return index


def list_video_names(matches):
    return [Path(match.video).stem for match in matches]


def test_add_after_file_changes_indexes_only_changed_files(memory, library):
    (library / "bad.MP4").write_text("not a video")
    (library / "._a.mp4").write_text("macOS metadata")
    index = VideoIndex(library / "index", memory)
    report = index.add(library)
    assert report.added == 12
    assert list(report.skipped) == [str(library / "bad.MP4")]

    (library / "a.mp4").unlink()
    write_video(library / "b.mp4", [(50, 3)])
    (library / "c.mp4").write_bytes(b"")
    assert len(index) == 12
    report = index.add(library)
    assert (report.added, report.unchanged, report.removed, len(report.skipped)) == (1, 9, 1, 2)
    assert len(index) == 11


def test_search_with_found_only_returns_only_matching_videos(stubbed_memory, library):
    write_video(library / "m.mp4", [(40, 6), (3, 6), (41, 6)])
    index = build_index(stubbed_memory, library)
    best_spans = {Path(match.video).stem: match.moments[0][:2] for match in index.search("3")}
    assert best_spans == {"d": (0, 11), "m": (6, 12)}
    assert index.search("500") == []
    assert len(index.search("500", found_only=False)) == 5


@pytest.mark.parametrize(
    "overwrite_file",
    [
        pytest.param(lambda path: write_video(path, [(50, 11)]), id="other video"),
        pytest.param(lambda path: path.write_text("corrupt"), id="not a video", marks=pytest.mark.slow),
    ],
)
def test_search_with_changed_file_returns_next_match(stubbed_memory, library, caplog, overwrite_file):
    write_video(library / "m.mp4", [(40, 6), (3, 6)])
    index = build_index(stubbed_memory, library)
    (first_match,) = index.search("3", 1)
    overwrite_file(Path(first_match.video))
    assert set(list_video_names([first_match, *index.search("3", 1)])) == {"d", "m"}
    assert "has changed" in caplog.text


@pytest.mark.parametrize(
    ("new_scenes", "expected_names"),
    [
        pytest.param([(3, 11)], ["d"], id="copy"),
        pytest.param([(50, 11)], [], id="other scene"),
        pytest.param([(3, 8)], [], id="shorter", marks=pytest.mark.slow),
    ],
)
def test_search_with_format_1_entry_distinguishes_copy_from_edit(stubbed_memory, library, new_scenes, expected_names):
    index = build_index(stubbed_memory, library)
    with closing(sqlite3.connect(index.path)) as database, database:
        database.execute("UPDATE videos SET content = NULL")
    os.utime(write_video(library / "d.mp4", new_scenes, fps=2), (0, 0))
    assert list_video_names(index.search("3")) == expected_names


def test_search_with_new_mtime_or_unreachable_file_returns_it(stubbed_memory, library):
    index = build_index(stubbed_memory, library)
    os.utime(library / "d.mp4", (0, 0))
    (library / "e.mp4").unlink()
    assert list_video_names(index.search("3")) == ["d"]
    assert list_video_names(index.search("4")) == ["e"]


def test_commands_with_indexed_video_do_not_scan_it_again(encoder, video, tmp_path, monkeypatch):
    (tmp_path / "videos").mkdir()
    path = shutil.copy(video, tmp_path / "videos")
    model_arguments = ["--model", encoder("siglip")]
    assert main(["index", str(tmp_path / "videos"), *model_arguments]) == 0
    monkeypatch.setattr(Scanner, "__call__", Mock(side_effect=AssertionError))
    assert main(["select", path, "a cat", *model_arguments]) == 0
    assert main(["find", path, "a cat", "--start", "70", *model_arguments]) == 0


def test_add_with_speech_evidence_indexes_subtitles_and_tracks_their_edits(stubbed_memory, library, monkeypatch):
    install_speech_stubs(monkeypatch)
    videos = [library / "a.mp4", library / "b.mp4"]
    write_subtitles(videos[0], "violins", 1)
    write_subtitles(videos[1], "volcanoes", 2)
    index = VideoIndex(library / "index", stubbed_memory)
    index.add(videos, evidence="picture")
    assert index.search("volcanoes") == []
    with pytest.raises(ValueError, match="holds no speech"):
        index.search("volcanoes", evidence="speech")

    assert index.add(videos, evidence="speech").added == 2
    assert index.add(videos).unchanged == 2
    (match,) = index.search("volcanoes")
    assert list_video_names([match]) == ["b"]
    assert match.moments[0][:2] == (2, 6)
    assert match.moments[0].evidence == ("speech",)
    assert 2 <= match.seconds < 6
    assert list_video_names(index.search("volcanoes", evidence="speech")) == ["b"]
    assert index.search("volcanoes", evidence="picture") == []
    assert index.search("1", evidence="speech") == []

    write_subtitles(videos[1], "vaccines", 6)
    assert index.search("volcanoes") == []
    assert index.add(videos).added == 1
    assert index.search("vaccines")[0].moments[0][:2] == (6, 10)


def test_search_with_speech_from_another_model_skips_it_until_reindexed(stubbed_memory, library, monkeypatch, caplog):
    install_speech_stubs(monkeypatch)
    write_subtitles(library / "a.mp4", "violins", 1)
    VideoIndex(library / "index", stubbed_memory).add(library / "a.mp4", evidence="speech")
    monkeypatch.setattr(SentenceMatcher, "identity", "another")
    index = VideoIndex(library / "index", stubbed_memory)
    assert index.search("violins") == []
    assert "another model" in caplog.text
    assert index.add(library / "a.mp4").added == 1
    assert list_video_names(index.search("violins")) == ["a"]


def test_video_index_without_memory_loads_stored_model_revision(local_hub, encoder, library):
    for repository, encoder_name in {"org/model": "clip", "org/model@v2": "siglip"}.items():
        local_hub.repos[repository] = {path.name: path.read_bytes() for path in Path(encoder(encoder_name)).iterdir()}
    VideoIndex(library / "index", name="org/model", revision="v2").add(library / "a.mp4")
    assert list_video_names(VideoIndex(library / "index").search("a cat")) == ["a"]


@pytest.mark.parametrize(
    "failure", mark_slow_except(["empty", "broken link", "majority deleted", "unreadable"], "empty")
)
def test_add_with_unreachable_videos_keeps_entries_until_pruned(memory, library, tmp_path, monkeypatch, failure):
    disk = tmp_path / "disk"
    disk.mkdir()
    moved_names = "abcdefgh" if failure == "majority deleted" else "ab"
    for name in moved_names:
        (library / f"{name}.mp4").rename(disk / f"{name}.mp4")
    (disk / "notes.txt").touch()
    (library / "disk").symlink_to(disk)
    index = VideoIndex(tmp_path / "index", memory)
    assert index.add(library).added == 12

    for name in moved_names:
        (disk / f"{name}.mp4").unlink()
    if failure in ("empty", "broken link"):
        (disk / "notes.txt").unlink()
    if failure == "broken link":
        disk.rmdir()
    if failure == "unreadable":
        monkeypatch.setattr(Path, "iterdir", Mock(side_effect=PermissionError))
    assert index.add(library).missing == len(moved_names)
    assert len(index) == 12
    assert index.add(library, prune=True).removed == len(moved_names)
    assert len(index) == 12 - len(moved_names)


def test_add_with_temporarily_unreadable_file_keeps_its_entry(memory, library, tmp_path):
    index = VideoIndex(tmp_path / "index", memory)
    index.add(library)
    (library / "a.mp4").rename(tmp_path / "a.mp4")
    (library / "a.mp4").touch()
    assert list(index.add(library).skipped) == [str(library / "a.mp4")]
    (tmp_path / "a.mp4").replace(library / "a.mp4")
    assert index.add(library).unchanged == 12


def test_list_video_files_with_cyclic_and_duplicate_links_returns_each_video_once(library, tmp_path):
    external_directory = tmp_path / "external"
    external_directory.mkdir()
    (library / "a.mp4").rename(external_directory / "a.mp4")
    link_targets = {"first": external_directory, "second": external_directory, "self": library, "up": tmp_path}
    for name, target in link_targets.items():
        (library / name).symlink_to(target)
    assert sorted(path.stem for path in list_video_files(library)) == list("abcdefghijkl")


def test_index_paths_with_file_on_any_windows_drive_round_trips(monkeypatch):
    monkeypatch.setattr(index_paths, "os", SimpleNamespace(path=ntpath, fsencode=os.fsencode, fsdecode=os.fsdecode))
    monkeypatch.setattr(index_paths, "Path", PureWindowsPath)
    paths = index_paths.IndexPaths(PureWindowsPath("C:/indexes/index"))
    for file in map(PureWindowsPath, ("D:/films/a.mp4", "C:/films/a.mp4")):
        assert paths.to_path(paths.to_key(file)) == file


def test_video_index_after_directory_move_stays_valid_and_rejects_other_weights(encoder, memory, library, tmp_path):
    build_index(memory, library)
    moved_library = shutil.copytree(library, tmp_path / "moved")
    index = VideoIndex(moved_library / "index")
    assert index.add(moved_library).unchanged == 12
    assert index.search("a cat")[0].video.startswith(str(moved_library))
    with pytest.raises(ValueError, match="other weights"):
        VideoIndex(library / "index", WorkingMemory.from_pretrained(encoder("clip"))).search("a cat")


def test_add_after_interruption_keeps_finished_entries(memory, library, monkeypatch):
    index = VideoIndex(library / "index", memory)
    fail_after_five_videos = Mock(wraps=memory.create_source, side_effect=[DEFAULT] * 5 + [ZeroDivisionError] * 7)
    with monkeypatch.context() as patch, pytest.raises(ZeroDivisionError):
        patch.setattr(memory, "create_source", fail_after_five_videos)
        index.add(library)
    assert index.add(library).unchanged == 5
    assert len(index) == 12


@pytest.mark.slow
def test_index_command_in_two_processes_equals_single_process(encoder, memory, library, launch, tmp_path, capsys):
    assert "6 added" in launch("-m", "twm_hf", "index", library, "--model", encoder("siglip"))
    reference_index = VideoIndex(tmp_path / "reference", memory)
    reference_index.add(library)
    assert main(["search", str(library), "a cat", "-k", "20", "--json"]) == 0
    matches = json.loads(capsys.readouterr().out)["matches"]
    assert [match["video"] for match in matches] == [match.video for match in reference_index.search("a cat", 20)]


def test_video_index_with_other_file_or_newer_format_raises_without_writing(memory, library):
    original_bytes = (library / "clips.csv").read_bytes()
    with pytest.raises(OSError, match="not a database"):
        VideoIndex(library / "clips.csv", memory).add(library)
    assert (library / "clips.csv").read_bytes() == original_bytes

    VideoIndex(library / "index", memory).add(library / "a.mp4")
    with closing(sqlite3.connect(library / "index")) as database:
        database.execute("PRAGMA user_version = 99")
    with pytest.raises(ValueError, match="Upgrade"):
        VideoIndex(library / "index", memory).search("a cat")


def test_search_among_many_long_videos_finds_single_matching_shot(stubbed_memory, tmp_path):
    """The index has 400 videos of 40 shots. Only shot 17 of video 123 shows scene 0."""
    encoder = stubbed_memory.encoder
    scene_embeddings = encoder.project(encoder.encode_frames([render_scene(seed) for seed in range(300)]))
    seeds = np.random.default_rng(0).integers(1, 300, (400, 40))
    seeds[123, 17] = 0
    spans = [(start, start + 5) for start in range(0, 200, 5)]
    index = VideoIndex(tmp_path / "index", stubbed_memory)
    index.add([])
    IndexStore(index.path).put(
        IndexEntry(b"%d" % video_index, "", {VISUAL_KIND: Track(spans, scene_embeddings[video_seeds])})
        for video_index, video_seeds in enumerate(seeds)
    )
    best_match = index.search("0")[0]
    assert best_match.video == str(tmp_path / "123")
    assert best_match.seconds == 87.5
    assert best_match.moments[0][:2] == (85, 90)


@pytest.mark.real_weights
def test_search_with_real_weights_finds_video_and_moment(real_memory, tmp_path):
    index = VideoIndex(tmp_path / "index", real_memory)
    index.add([SAMPLE_VIDEO, write_video(tmp_path / "blocks.mp4", [(0, 3)])])
    best_match = index.search("a cat")[0]
    assert best_match.video == str(SAMPLE_VIDEO)
    assert 38 <= best_match.seconds < 42
