import shutil

from ..search.stubs import install_speech_stubs, write_subtitles


def test_index_with_prune_and_deleted_directory_removes_entries(twm, scene_video, tmp_path):
    arguments = "index", scene_video.parent, "--out", tmp_path / "index.sqlite"
    twm(*arguments)
    shutil.rmtree(scene_video.parent)
    twm(*arguments, expected_status=1)
    assert "1 removed, 0 skipped" in twm(*arguments, "--prune").out


def test_index_with_speech_evidence_makes_subtitles_searchable(twm, scene_video, monkeypatch):
    install_speech_stubs(monkeypatch)
    write_subtitles(scene_video, "violins", 20)
    twm("index", scene_video.parent, "--evidence", "picture,speech")
    assert "0:20 to 0:24" in twm("search", scene_video.parent, "violins").out
    assert twm("search", scene_video.parent, "violins", "--evidence", "picture").out == ""
