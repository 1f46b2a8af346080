import json

from .clips import assert_clips_contain_scene


def test_find_with_repeated_scene_reports_each_occurrence_once(twm, scene_video, output_directory):
    result = json.loads(twm("find", scene_video, "7", "--json", "--out", output_directory).out)
    moments = sorted((moment["start"], moment["end"], *moment["evidence"]) for moment in result["moments"])
    assert moments == [(6, 12, "picture"), (36, 42, "picture")]
    assert result["found"]
    assert_clips_contain_scene(output_directory, seed=7, clip_count=2)


def test_find_with_start_omits_earlier_occurrence(twm, scene_video):
    (line,) = twm("find", scene_video, "7", "--start", "0:20").out.splitlines()
    assert "0:36.0 to 0:42.0" in line


def test_find_with_absent_query_reports_not_found(twm, scene_video, output_directory):
    assert tuple(twm("find", scene_video, "500")) == ("", "twm: not found.\n")
    result = json.loads(twm("find", scene_video, "500", "--json", "--out", output_directory).out)
    assert result["found"] is False
    assert result["moments"] == []
    assert not list(output_directory.rglob("*.mp4"))


def test_find_with_absent_query_after_match_empties_export_listing(twm, scene_video, output_directory):
    for query in ("7", "500"):
        twm("find", scene_video, query, "--out", output_directory)
    assert json.loads((output_directory / "export.json").read_text())["items"] == []
