"""When index entries are removed, refreshed and completed."""

import shutil
from pathlib import Path
from unittest.mock import Mock

import pytest
import torch

from twm_hf import VideoIndex
from twm_hf.encoders.sentence_matcher import SentenceMatcher
from twm_hf.evidence.speech import SpeechEvidence
from twm_hf.evidence.visual import VisualEvidence
from twm_hf.indexing.index_store import IndexStore
from twm_hf.search import index_keys

from ..unicode_names import NFC_NAME, NFD_NAME
from ..videos import write_video
from .stubs import install_speech_stubs, write_subtitles


@pytest.fixture
def library(tmp_path):
    directory = tmp_path / "library"
    (directory / "mount").mkdir(parents=True)
    for seed, name in enumerate(["a", "b", "c", f"mount/{NFD_NAME}"]):
        write_video(directory / f"{name}.mp4", [(seed, 6)])
    return directory


@pytest.fixture
def index(stubbed_memory, library, tmp_path, monkeypatch):
    install_speech_stubs(monkeypatch)
    video_index = VideoIndex(tmp_path / "index.sqlite", stubbed_memory)
    video_index.add(library)
    return video_index


def list_videos(matches):
    return [Path(match.video) for match in matches]


def test_retain_with_empty_mount_keeps_all_entries(index, library):
    shutil.rmtree(library)
    library.mkdir()
    assert index.retain([]).missing == 4
    assert len(index) == 4


def test_retain_with_empty_mount_in_subdirectory_keeps_its_entry(index, library):
    (library / f"mount/{NFD_NAME}.mp4").unlink()
    assert index.retain(library.glob("*.mp4")).unreachable == [str(library / f"mount/{NFD_NAME}.mp4")]


def test_retain_with_prune_removes_unreachable_entries(index, library):
    shutil.rmtree(library)
    assert index.retain([], prune=True).removed == 4


def test_retain_with_deleted_and_unlisted_files_removes_them(index, library):
    (library / "a.mp4").unlink()
    assert index.retain([library / "b.mp4", library / f"mount/{NFC_NAME}.mp4"]).removed == 2


def test_add_with_one_of_two_roots_unmounted_keeps_its_entries(index, library):
    (library / f"mount/{NFD_NAME}.mp4").rename(library / "mount/placeholder.txt")
    assert index.add([library, library / "mount"]).removed == 0


def test_add_with_entry_in_recycle_bin_removes_it(index, library):
    (library / "#recycle").mkdir()
    index.add(write_video(library / "#recycle/old.mp4", [(9, 3)]))
    assert index.add(library).removed == 1


def test_add_with_prune_after_rename_removes_old_paths(index, library):
    renamed = library.rename(library.with_name("renamed"))
    assert index.add(renamed).missing == 4
    assert index.add(renamed, prune=True).removed == 4


def test_add_with_prune_keeps_entries_of_other_unreachable_directory(index, library, tmp_path):
    shutil.rmtree(library)
    (tmp_path / "other").mkdir()
    write_video(tmp_path / "other/new.mp4", [(9, 3)])
    assert index.add(tmp_path / "other", prune=True).removed == 0


def test_add_after_normalization_change_keeps_entry(index, library):
    (library / f"mount/{NFD_NAME}.mp4").rename(library / f"mount/{NFC_NAME}.mp4")
    assert index.add(library).unchanged == 4
    assert len(index) == 4


def test_search_after_normalization_change_returns_existing_file(index, library):
    (library / f"mount/{NFD_NAME}.mp4").rename(library / f"mount/{NFC_NAME}.mp4")
    assert list_videos(index.search("3"))[0].exists()


@pytest.mark.parametrize("change", ["sampler", "version", "preprocessing"])
def test_add_after_feature_change_refreshes_entries(memory, library, tmp_path, monkeypatch, change):
    index = VideoIndex(tmp_path / "index.sqlite", memory)
    index.add(library, evidence="picture")
    matches = index.search("1")
    if change == "sampler":
        memory.model.config.sampling = {"cut_cost": 0.4}
    elif change == "version":
        monkeypatch.setitem(index_keys.FEATURE_VERSIONS, "picture", 99)
    else:
        index.memory.processor.image_processor.resample = 0
    assert list_videos(index.search("1")) == list_videos(matches)
    assert index.add(library).added == 4
    assert index.add(library).unchanged == 4


def test_add_after_sampler_change_keeps_speech_track(index, library, monkeypatch):
    write_subtitles(library / "a.mp4", "violins", 1)
    index.add(library)
    index.memory.model.config.sampling = {"cut_cost": 0.4}
    monkeypatch.setattr(SpeechEvidence, "track", Mock(side_effect=AssertionError))
    index.add(library)
    assert list_videos(index.search("violins")) == [library / "a.mp4"]


def test_search_after_speech_version_change_uses_stored_track(index, library, monkeypatch):
    write_subtitles(library / "a.mp4", "violins", 1)
    index.add(library)
    monkeypatch.setitem(index_keys.FEATURE_VERSIONS, "speech", 99)
    assert list_videos(index.search("violins")) == [library / "a.mp4"]
    assert index.add(library).added == 1


def test_add_with_weights_changed_during_run_raises_and_stores_nothing(memory, library, tmp_path):
    def update_weights(_fraction):
        with torch.no_grad():
            next(memory.model.vision_encoder.parameters()).add_(0.1)

    index = VideoIndex(tmp_path / "index.sqlite", memory)
    with pytest.raises(ValueError, match="other weights"):
        index.add(library, evidence="picture", progress=update_weights)
    assert len(index) == 1


def test_search_after_fused_optimizer_step_raises(memory, library, tmp_path):
    index = VideoIndex(tmp_path / "index.sqlite", memory)
    index.add(library / "a.mp4", evidence="picture")
    weight = next(memory.model.vision_encoder.parameters())
    weight.grad = torch.ones_like(weight)
    torch.optim.AdamW([weight], lr=0.1, fused=True).step()
    with pytest.raises(ValueError, match="other weights"):
        index.search("a cat")


@pytest.fixture
def incomplete_report(index, library, monkeypatch):
    """The report of an `add` during which the sentence encoder was unavailable."""
    write_subtitles(library / "a.mp4", "violins", 1)
    with monkeypatch.context() as patch:
        patch.setattr(SentenceMatcher, "embed", Mock(side_effect=OSError("offline")))
        return index.add(library)


def test_add_with_unavailable_model_reports_skipped_kind(incomplete_report, library):
    assert incomplete_report.skipped_evidence == {str(library / "a.mp4"): ["speech"]}
    assert "offline" in incomplete_report.warnings[0]


@pytest.mark.usefixtures("incomplete_report")
def test_search_with_incomplete_entry_reports_skipped_kind_every_time(index):
    assert [index.search("violins").skipped_evidence for _ in range(2)] == [["speech"]] * 2


@pytest.mark.usefixtures("incomplete_report")
def test_add_with_incomplete_entry_completes_it_without_encoding_frames(index, library, monkeypatch):
    monkeypatch.setattr(VisualEvidence, "tracks", Mock(side_effect=AssertionError))
    assert index.add(library, evidence="picture").added == 1
    matches = index.search("violins")
    assert list_videos(matches) == [library / "a.mp4"]
    assert matches.skipped_evidence == []


def test_search_with_unavailable_model_reports_skipped_kind(index, library, monkeypatch):
    write_subtitles(library / "a.mp4", "violins", 1)
    index.add(library)
    monkeypatch.setattr(SentenceMatcher, "match", Mock(side_effect=OSError("offline")))
    assert index.search("violins").skipped_evidence == ["speech"]


def test_search_with_unreachable_file_flags_match(index, library):
    (library / "b.mp4").unlink()
    matches = index.search("1")
    assert not matches[0].reachable
    assert "b.mp4' is unreachable" in matches.warnings[0]


def test_search_after_index_is_rebuilt_uses_new_tracks(stubbed_memory, library, tmp_path, monkeypatch):
    install_speech_stubs(monkeypatch)
    index = VideoIndex(tmp_path / "index.sqlite", stubbed_memory)
    for name, word in (("a", "violins"), ("b", "volcanoes")):
        index.path.unlink(missing_ok=True)
        write_subtitles(library / f"{name}.mp4", word, 1)
        index.add(library / f"{name}.mp4")
        assert list_videos(index.search(word)) == [library / f"{name}.mp4"]
        assert index.search(word).warnings == []


def test_add_after_earlier_queries_stores_same_tracks(index, stubbed_memory, library, tmp_path):
    stubbed_memory.select(library / "a.mp4", "violins", evidence=["picture", "speech", "text"])
    later_index = VideoIndex(tmp_path / "later.sqlite", stubbed_memory)
    later_index.add(library)
    assert IndexStore(later_index.path).load_identities() == IndexStore(index.path).load_identities()
    assert later_index.search("0") == index.search("0")
