import io
import pickle
import re
from itertools import product

import av
import numpy as np
import pytest
from av.video.reformatter import ColorRange, ColorTrc

from twm_hf.media import MediaError, Source, VideoFile
from twm_hf.media.frame_converter import FrameConverter

from ..tiers import mark_slow_except
from .cases import PATCH_COLORS, TO_BT2020, draw_frame, list_direct_clips, read_patch_colors, read_time_code

DERIVED_FILE_NAMES = [
    "edit_list.mp4",
    "size_change.webm",
    "size_change.ts",
    "two_audio.mkv",
    "latin1_title.avi",
    "cover_first.mp4",
    "cover_track_first.mkv",
]
READABLE = [clip.file for clip in list_direct_clips()] + DERIVED_FILE_NAMES
REJECTION_CAUSES = {
    "empty.mp4": "is empty",
    "text.mp4": "not a video",
    "no_moov.mp4": "moov box",
    "preallocated.mp4": "truncated",
    **{f"partial.{kind}": "truncated" for kind in ("mp4", "mkv", "webm", "avi", "flv", "wmv")},
    "song.mp3": "no video stream",
}


def test_cases_are_all_listed_as_readable_or_rejected(cases):
    assert set(cases) == {*READABLE, *REJECTION_CAUSES}


@pytest.mark.parametrize("name", READABLE)
def test_timeline_of_readable_file_matches_case_record(cases, name):
    case = cases[name]
    timeline = VideoFile(Source(case["path"])).timeline
    assert timeline.seconds == pytest.approx(case["frame_times"], abs=0.002)
    assert timeline.duration == pytest.approx(case["duration"], abs=0.1)
    assert [timeline.width, timeline.height] == case["display_size"]


@pytest.mark.parametrize(
    "name", mark_slow_except(READABLE, "open_gop.mp4", "edit_list.mp4", "start_offset.ts", "h264.avi", "vfr.mkv")
)
def test_read_any_indices_returns_frames_with_matching_time_codes(cases, name):
    video = VideoFile(Source(cases[name]["path"]))
    all_indices = np.arange(len(video.timeline.seconds))
    random_indices = np.unique(np.random.default_rng(0).choice(all_indices, 9))
    single_indices = [all_indices[-1:], *all_indices[::8, None], *all_indices[23:26, None]]
    for indices in (all_indices, random_indices, *single_indices):
        frames = list(video.read(indices))
        expected_seconds = video.timeline.seconds[indices]
        assert [frame.seconds for frame in frames] == expected_seconds.tolist()
        assert [read_time_code(frame.pixels) for frame in frames] == pytest.approx(expected_seconds, abs=0.002)
        assert {frame.pixels.shape[1::-1] for frame in frames} == {tuple(cases[name]["display_size"])}


@pytest.mark.parametrize("name", READABLE)
@pytest.mark.parametrize("size", [None, (120, 72)])
def test_read_at_any_size_preserves_patch_colors(cases, name, size):
    (frame,) = VideoFile(Source(cases[name]["path"])).read(np.array([0]), size=size)
    color_mode = cases[name]["colors"]
    expected = np.array(PATCH_COLORS, float)
    if color_mode == "grey":
        expected = (expected @ [0.299, 0.587, 0.114])[:, None]
    assert np.abs(read_patch_colors(frame.pixels) - expected).max() <= (14 if color_mode == "hdr" else 6)


@pytest.mark.parametrize(("name", "cause"), REJECTION_CAUSES.items())
def test_video_file_unreadable_input_raises_with_name_and_cause(cases, name, cause):
    with pytest.raises(MediaError, match=f"{re.escape(name)}.*{cause}") as raised:
        VideoFile(Source(cases[name]["path"]))
    assert str(pickle.loads(pickle.dumps(raised.value))) == str(raised.value)


@pytest.mark.parametrize("name", ["list.mp4", "list.m3u8", "list.ffconcat"])
@pytest.mark.parametrize(
    "text",
    ["ffconcat version 1.0\nfile secret.ts\n", "#EXTM3U\n#EXT-X-TARGETDURATION:4\n#EXTINF:4,\n{}\n#EXT-X-ENDLIST\n"],
)
def test_video_file_playlist_is_rejected(cases, tmp_path, name, text):
    (tmp_path / "secret.ts").write_bytes(cases["start_offset.ts"]["path"].read_bytes())
    (tmp_path / name).write_text(text.format(tmp_path / "secret.ts"))
    with pytest.raises(MediaError, match="playlist"):
        VideoFile(Source(tmp_path / name))


def test_source_missing_path_or_directory_raises(tmp_path):
    with pytest.raises(MediaError, match="no such file"):
        Source(tmp_path / "absent.mp4")
    with pytest.raises(MediaError, match="it is a directory"):
        Source(tmp_path)


def test_source_relative_path_with_colon_opens(cases, monkeypatch):
    path = next(case["path"] for name, case in cases.items() if name.startswith("Take2"))
    monkeypatch.chdir(path.parent)
    assert VideoFile(Source(path.name)).timeline.duration == 4


class NonSeekableFile(io.BytesIO):
    def seekable(self):
        return False


@pytest.mark.parametrize("wrap", [bytes, bytearray, io.BytesIO, NonSeekableFile])
@pytest.mark.parametrize("name", ["long_gop.mp4", "start_offset.ts", "browser.webm"])
def test_read_from_bytes_or_file_object_returns_requested_frames(cases, name, wrap):
    frames = VideoFile(Source(wrap(cases[name]["path"].read_bytes()))).read(np.array([0, 60, 99]))
    assert [read_time_code(frame.pixels) for frame in frames] == [0, 2.4, 3.96]


def test_read_stream_without_its_start_begins_at_first_decodable_frame(cases):
    data = cases["start_offset.ts"]["path"].read_bytes()
    video = VideoFile(Source(data[len(data) // 188 // 3 * 188 :]))
    frames = list(video.read(np.arange(len(video.timeline.seconds))))
    offsets = {round(read_time_code(frame.pixels) - frame.seconds, 3) for frame in frames}
    assert frames[0].seconds == 0
    assert offsets == {2}


def test_read_damaged_file_returns_later_frames_intact(cases):
    data = bytearray(cases["no_audio.mp4"]["path"].read_bytes())
    data[len(data) // 3 : len(data) // 3 + 400] = bytes(400)
    frames = list(VideoFile(Source(data)).read(np.arange(100)))
    assert len(frames) == 100
    assert [read_time_code(frame.pixels) for frame in frames[75:]] == [frame.seconds for frame in frames[75:]]


def test_read_late_frame_decodes_only_from_its_keyframe(cases):
    video = VideoFile(Source(cases["plain.mp4"]["path"]))
    list(video.read(np.array([77])))
    assert video.frames_decoded == 3


@pytest.mark.parametrize("orientation", list(product((False, True), repeat=3)))
def test_frame_converter_any_orientation_returns_upright_image(orientation):
    pixels = np.random.default_rng(0).integers(0, 256, (4, 6, 3), np.uint8)
    transpose, flip_x, flip_y = orientation
    expected = (pixels.swapaxes(0, 1) if transpose else pixels)[:: -1 if flip_y else 1, :: -1 if flip_x else 1]
    image = FrameConverter(orientation, expected.shape[1::-1])(av.VideoFrame.from_ndarray(pixels, "rgb24"))
    assert (image == expected).all()


def test_read_large_size_returns_frames_in_order(cases):
    video = VideoFile(Source(cases["plain.mp4"]["path"]))
    indices = np.arange(0, 60, 5)
    frames = list(video.read(indices, size=(1920, 1080)))
    assert [read_time_code(frame.pixels) for frame in frames] == pytest.approx(
        video.timeline.seconds[indices], abs=0.002
    )


def to_ycgco(rgb):
    return rgb @ np.array([[1, 2, 1], [-1, 2, -1], [2, 0, -2]]).T / 4


def to_constant_luminance(rgb):
    luma = (rgb ** (1 / 0.45) @ [0.2627, 0.678, 0.0593]) ** 0.45
    blue, red = rgb[..., 2] - luma, rgb[..., 0] - luma
    return np.stack([luma, blue / np.where(blue > 0, 1.5816, 1.9404), red / np.where(red > 0, 0.9936, 1.7184)], -1)


def to_ictcp(rgb):
    lms = 0.0203 * rgb**2.4 @ TO_BT2020.T @ np.array([[1688, 2146, 262], [683, 2951, 462], [99, 309, 3688]]).T / 4096
    power = lms**0.1593017578125
    signal = ((0.8359375 + 18.8515625 * power) / (1 + 18.6875 * power)) ** 78.84375
    return signal @ np.array([[2048, 2048, 0], [6610, -13613, 7003], [17933, -17390, -543]]).T / 4096


@pytest.mark.parametrize("is_full_range", [False, True])
@pytest.mark.parametrize(
    ("matrix", "convert", "max_error"), [(8, to_ycgco, 2), (14, to_ictcp, 14), (10, to_constant_luminance, 60)]
)
def test_frame_converter_matrix_unsupported_by_scaler_preserves_colors(matrix, convert, max_error, is_full_range):
    gain, black = ((255, 255, 255), 0) if is_full_range else ((219, 224, 224), 16)
    levels = convert(draw_frame(0, (160, 96)) / 255) * gain + (black, 128, 128)
    frame = av.VideoFrame.from_ndarray(
        levels.round().clip(0, 255).astype(np.uint8).transpose(2, 0, 1).copy(), "yuv444p"
    )
    frame.colorspace = matrix
    frame.color_range = ColorRange.JPEG if is_full_range else ColorRange.MPEG
    frame.color_trc = ColorTrc.SMPTE2084 if convert is to_ictcp else ColorTrc.BT709
    image = FrameConverter((False, False, False), (100, 60))(frame)
    assert np.abs(read_patch_colors(image) - PATCH_COLORS).max() <= max_error


@pytest.mark.parametrize("pixel_format", ["yuv420p", "yuv420p10le", "gray", "gbrp"])
def test_frame_converter_any_matrix_tag_preserves_time_code(pixel_format):
    frame = av.VideoFrame.from_ndarray(draw_frame(1, (160, 96)), "rgb24").reformat(format=pixel_format)
    for colorspace in range(19):
        frame.colorspace = colorspace
        assert read_time_code(FrameConverter((False, False, False), (100, 60))(frame)) == 1
