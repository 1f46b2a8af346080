import json

from ..videos import write_video
from .clips import assert_clips_contain_scene


def test_search_with_two_videos_lists_and_exports_only_match(twm, scene_video, output_directory):
    library = scene_video.parent
    write_video(library / "other.mp4", [(20, 6), (21, 6)])
    twm("index", library)

    (match,) = json.loads(twm("search", library, "3", "--json", "--out", output_directory).out)["matches"]
    assert match["video"] == str(scene_video)
    assert match["moments"][0][:2] == [18, 24]
    assert match["moment_evidence"][0] == ["picture"]
    assert_clips_contain_scene(output_directory, seed=3, clip_count=1)

    assert tuple(twm("search", library, "500", "--evidence", "picture")) == ("", "twm: not found.\n")
    assert len(twm("search", library, "500", "--all").out.splitlines()) == 2


def test_search_with_unreachable_file_reports_it(twm, scene_video):
    twm("index", scene_video.parent)
    scene_video.unlink()
    assert "(unreachable)" in twm("search", scene_video.parent, "3").out
    assert "unreachable" in json.loads(twm("search", scene_video.parent, "3", "--json").out)["warnings"][0]
