from .clips import assert_clips_contain_scene


def test_export_with_matching_query_writes_clip(twm, scene_video, output_directory):
    twm("export", scene_video, "3", "--out", output_directory)
    assert_clips_contain_scene(output_directory, seed=3, clip_count=1)


def test_export_with_absent_query_writes_no_clip(twm, scene_video, output_directory):
    assert "0 exported, 0 skipped, 1 not found" in twm("export", scene_video, "500", "--out", output_directory).out
    assert not list(output_directory.rglob("*.mp4"))
