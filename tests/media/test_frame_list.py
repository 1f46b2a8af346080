"""Videos that are passed as a list of images or image files."""

import base64
from pathlib import Path

import numpy as np
import pytest
import torch
from PIL import Image

from twm_hf import FrameList
from twm_hf.media.frame_list import is_frame

PIXELS = np.random.default_rng(0).integers(0, 256, (3, 8, 10, 3), np.uint8)


@pytest.mark.parametrize(
    "frames", [PIXELS, list(map(Image.fromarray, PIXELS)), torch.from_numpy(PIXELS).permute(0, 3, 1, 2)]
)
def test_frame_list_with_array_images_or_tensor_reads_same_pixels(frames):
    video = FrameList(frames, fps=2)
    (frame,) = video.read(np.array([2]))
    assert frame.seconds == 1
    assert video.timeline.duration == 1.5
    assert np.array_equal(frame.pixels, PIXELS[2])


@pytest.mark.parametrize(
    ("frames", "options", "message"),
    [
        ([], {}, "no frames"),
        (PIXELS / 255, {}, "uint8"),
        (PIXELS, {"fps": 0}, "positive"),
        (PIXELS, {"seconds": [0, 2, 1]}, "ascending"),
    ],
)
def test_frame_list_with_invalid_argument_raises_value_error(frames, options, message):
    with pytest.raises(ValueError, match=message):
        FrameList(frames, **options)


def encode_data_url(path):
    return f"data:image/png;base64,{base64.b64encode(path.read_bytes()).decode()}"


@pytest.mark.parametrize("get_location", [str, Path, Path.as_uri, encode_data_url])
def test_frame_list_with_image_locations_reads_pixels(tmp_path, get_location):
    paths = [tmp_path / "red.png", tmp_path / "blue.png"]
    for path in paths:
        Image.new("RGB", (8, 6), path.stem).save(path)
    frames = FrameList([get_location(path) for path in paths]).read(np.arange(2))
    assert [frame.pixels[0, 0].tolist() for frame in frames] == [[255, 0, 0], [0, 0, 255]]


def test_frame_list_with_video_path_names_file(tmp_path):
    (tmp_path / "clip.mp4").write_bytes(b"not an image")
    with pytest.raises(ValueError, match=r"clip\.mp4.*not an image"):
        FrameList([str(tmp_path / "clip.mp4")])


@pytest.mark.parametrize("value", ["a.JPG", Path("a.png"), "https://example.com/a.jpg?key=1", "data:image/png;base64,"])
def test_is_frame_with_image_location_is_true(value):
    assert is_frame(value)


@pytest.mark.parametrize("value", ["a.mp4", "a.gif", "https://example.com/a?b.jpg", b"bytes", np.zeros((2, 4, 4, 3))])
def test_is_frame_with_video_is_false(value):
    assert not is_frame(value)


def test_frame_list_with_mixed_frames_lists_local_paths(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    path = tmp_path / "a b.png"
    Image.new("RGB", (8, 6)).save(path)
    with Image.open(path) as image:
        frames = [path.name, path.as_uri(), image, image.copy(), encode_data_url(path), PIXELS[0]]
        assert FrameList(frames).paths == (path, path, path)
