import pytest
from datasets import Dataset, Video

from twm_hf.data.clips import load_clips, split_validation_clips


def test_load_clips_with_video_feature_returns_paths_and_bytes(manifest):
    path = manifest.with_name("a.mp4")
    cells = [{"path": str(path), "bytes": None}, {"path": None, "bytes": path.read_bytes()}]
    data = Dataset.from_dict({"clip": cells, "caption": [["x", "y"], ["z"]]}).cast_column("clip", Video())
    clips = load_clips(data, video_column="clip", text_column="caption")
    assert [(clip.file, clip.texts) for clip in clips] == [(str(path), ["x", "y"]), (path.read_bytes(), ["z"])]
    with pytest.raises(ValueError, match="no column 'video'"):
        load_clips(data)


def test_split_validation_clips_assigns_each_file_to_one_split():
    data = Dataset.from_list([{"video": f"{n // 3}.mp4", "text": "x", "start": n, "end": n + 1} for n in range(30)])
    training_clips, validation_clips = split_validation_clips(load_clips(data), 0.3, 0)
    training_files = {clip.name for clip in training_clips}
    validation_files = {clip.name for clip in validation_clips}
    assert len(training_files) == 7
    assert len(validation_files) == 3
    assert training_files.isdisjoint(validation_files)
