"""A file, the same file as a stream, and its index entry give the same results."""

import pytest

from twm_hf import StreamingMemory, VideoIndex

from ..media.cases import run_ffmpeg
from ..videos import write_video
from .stubs import open_pipe

SCENE_SECONDS = [4.25 + seed % 4 for seed in range(64)]


@pytest.mark.parametrize(
    "keyframe_options",
    [
        "-g 50",
        pytest.param("-force_key_frames 60.5,120.5,300.5 -g 999", marks=pytest.mark.slow),
        pytest.param("-g 7", marks=pytest.mark.slow),
    ],
)
def test_search_in_file_stream_and_index_returns_same_best_moment(stubbed_memory, tmp_path, keyframe_options):
    """Cuts and keyframes fall between sampled frames, and the last two minutes are scanned at low resolution."""
    original = write_video(tmp_path / "original.mp4", enumerate(SCENE_SECONDS))
    path = tmp_path / "a.ts"
    run_ffmpeg("-i", original, f"-r 8 -c:v libx264 -preset veryfast -sc_threshold 0 {keyframe_options}", path)
    scene_starts = {f"scene {seed}": sum(SCENE_SECONDS[:seed]) for seed in range(1, 64, 3)}
    stream = StreamingMemory(stubbed_memory, list(scene_starts), 1)
    with open_pipe(path.read_bytes()) as pipe:
        stream.watch(pipe)
    index = VideoIndex(tmp_path / "index", stubbed_memory)
    index.add(path)

    for query, scene_start in scene_starts.items():
        file_selection = stubbed_memory.select(path, query, 1)
        stream_selection = stream.selection(query)
        (match,) = index.search(query)
        moment = file_selection.moments[0]
        assert scene_start - 2 < moment.start < scene_start + 2 < moment.end
        assert moment[:2] == stream_selection.moments[0][:2] == match.moments[0][:2]
        assert file_selection.seconds == stream_selection.seconds == [match.seconds]
        assert stream_selection.confidence == pytest.approx(file_selection.confidence, abs=0.01)
        assert match.confidence == pytest.approx(file_selection.confidence, abs=0.01)
    assert stream_selection.relevance[:, :2].tolist() == file_selection.relevance[:, :2].tolist()
