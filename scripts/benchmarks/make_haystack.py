"""Concatenate captioned clips into one long video, a haystack, in which the span of every caption is known.

Usage: make_haystack.py CLIPS.jsonl OUT.mp4 [options]

CLIPS.jsonl has one clip per line: `video` (relative to that file), `query` and `source`. One clip per source is used. A
fifth of the clips are trimmed to 2 s and a fifth to 5 s, so that a fixed stride cannot find them all. A slow pan makes
every frame differ from the previous one. Keyframes lie on a fixed grid, and so do not reveal the cuts, unless
--scene-cut is set.

With --background, that video is looped and a clip interrupts it about once a minute, as with a fixed camera or a
lecture. With --videos N, the clips are distributed over N videos, named OUT_00.mp4 and so on.

OUT.jsonl gets one line per clip: `video`, `clip`, `query`, `start` and `end` (in seconds, with the end excluded).
"""

import argparse
import random
import subprocess
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import imageio_ffmpeg
import numpy as np
from json_lines import Row, read_json_lines, write_json_lines
from numpy.typing import NDArray

# Clips are decoded at this size and rate, and then scaled up to the output's.
_SOURCE_WIDTH = 400
_SOURCE_HEIGHT = 224
_SOURCE_FPS = 3
_OUTPUT_FPS = 24
# Each clip is trimmed to a random choice of these. None leaves it whole.
_DEFAULT_CLIP_SECONDS = (2, 5, None, None, None)
_MIN_BACKGROUND_SECONDS = 30
_MAX_BACKGROUND_SECONDS = 90
# x264's default. Zero disables keyframes at scene cuts.
_SCENE_CUT_THRESHOLD = 40


class Segment(NamedTuple):
    """Consecutive frames of the output, with the `clip` and `query` that label them. Background has no label."""

    frames: NDArray[np.uint8]
    label: dict[str, str] | None


def read_frames(path: Path) -> NDArray[np.uint8]:
    """Return the RGB frames of the video at `path` at the source size and rate, [frames, height, width, 3]."""
    filters = f"fps={_SOURCE_FPS},scale={_SOURCE_WIDTH}:{_SOURCE_HEIGHT}"
    command = [imageio_ffmpeg.get_ffmpeg_exe(), "-v", "error", "-i", str(path), "-vf", filters]
    command += ["-f", "rawvideo", "-pix_fmt", "rgb24", "-"]
    pixel_bytes = subprocess.run(command, check=True, capture_output=True).stdout
    return np.frombuffer(pixel_bytes, np.uint8).reshape(-1, _SOURCE_HEIGHT, _SOURCE_WIDTH, 3)


def trim_to_middle(frames: NDArray[np.uint8], seconds: int) -> NDArray[np.uint8]:
    """Return the middle `seconds` of `frames`, or all frames if the clip is shorter."""
    frame_count = seconds * _SOURCE_FPS
    start_index = max(0, (len(frames) - frame_count) // 2)
    return frames[start_index : start_index + frame_count]


def generate_segments(arguments: argparse.Namespace) -> Iterator[Segment]:
    """Yield the clips in random order, each after a segment of background if --background is set."""
    generator = random.Random(arguments.seed)
    clips_by_source = {clip["source"]: clip for clip in read_json_lines(arguments.clips)}
    clips = list(clips_by_source.values())
    generator.shuffle(clips)
    background = read_frames(arguments.background) if arguments.background else None
    background_index = 0
    for clip in clips:
        if background is not None:
            count = generator.randint(_MIN_BACKGROUND_SECONDS * _SOURCE_FPS, _MAX_BACKGROUND_SECONDS * _SOURCE_FPS)
            indices = np.arange(background_index, background_index + count)
            yield Segment(background.take(indices, axis=0, mode="wrap"), None)
            background_index += count
        frames = read_frames(arguments.clips.parent / clip["video"])
        clip_seconds = generator.choice(arguments.shot_seconds or _DEFAULT_CLIP_SECONDS)
        if clip_seconds:
            frames = trim_to_middle(frames, clip_seconds)
        yield Segment(frames, {"clip": Path(clip["video"]).stem, "query": clip["query"]})


def build_encoder_command(arguments: argparse.Namespace, output_path: Path) -> list[str]:
    """Return the FFmpeg command that encodes source frames from its standard input to `output_path`."""
    height = arguments.height
    width = round(height * 16 / 9 / 2) * 2
    # Frames are scaled with a margin, within which the crop pans. With a background, the camera is fixed.
    crop_position = "16:8" if arguments.background else "16+16*sin(t):8+8*cos(t)"
    filters = f"scale={width + 32}:{height + 16},format=yuv420p,fps={_OUTPUT_FPS},crop={width}:{height}:{crop_position}"
    keyframe_interval = round(arguments.gop_seconds * _OUTPUT_FPS)
    scene_cut_threshold = _SCENE_CUT_THRESHOLD if arguments.scene_cut else 0
    options = (
        f"-v error -y -f rawvideo -pix_fmt rgb24 -s {_SOURCE_WIDTH}x{_SOURCE_HEIGHT} -r {_SOURCE_FPS} -i -"
        f" -vf {filters} -c:v libx264 -preset veryfast -crf 23"
        f" -g {keyframe_interval} -sc_threshold {scene_cut_threshold}"
    )
    return [imageio_ffmpeg.get_ffmpeg_exe(), *options.split(), str(output_path.absolute())]


def write_video(arguments: argparse.Namespace, segments: Iterator[Segment], output_path: Path) -> list[Row]:
    """Consume `segments` until the video at `output_path` lasts --minutes, and return the spans of its clips."""
    spans = []
    frame_count = 0
    with subprocess.Popen(build_encoder_command(arguments, output_path), stdin=subprocess.PIPE) as encoder:
        for frames, label in segments:
            encoder.stdin.write(frames.tobytes())
            start = frame_count / _SOURCE_FPS
            frame_count += len(frames)
            if label is not None:
                spans.append({"video": output_path.name, **label, "start": start, "end": frame_count / _SOURCE_FPS})
            if frame_count >= arguments.minutes * 60 * _SOURCE_FPS:
                break
    if not frame_count:
        raise SystemExit(f"{output_path} was not written: {arguments.clips} has no unused clips.")
    if encoder.returncode:
        raise SystemExit(f"{output_path} was not written: FFmpeg exited with status {encoder.returncode}.")
    print(f"{output_path}: {frame_count / _SOURCE_FPS / 60:.1f} minutes, {len(spans)} queries")
    return spans


def main() -> None:
    """Write the videos and their labels."""
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("clips", type=Path)
    parser.add_argument("out", type=Path)
    parser.add_argument("--minutes", type=float, default=60, help="the duration of each video")
    parser.add_argument("--height", type=int, default=360)
    parser.add_argument("--gop-seconds", type=float, default=5, help="the keyframe interval")
    parser.add_argument("--shot-seconds", type=int, nargs="+", help="trim every clip to one of these lengths")
    parser.add_argument("--scene-cut", action="store_true", help="let the encoder add keyframes at cuts")
    parser.add_argument("--background", type=Path, help="a video to loop between the clips")
    parser.add_argument("--videos", type=int, default=0, help="distribute the clips over this many numbered videos")
    parser.add_argument("--seed", type=int, default=0)
    arguments = parser.parse_args()

    arguments.out.parent.mkdir(parents=True, exist_ok=True)
    numbered_paths = [arguments.out.with_stem(f"{arguments.out.stem}_{index:02d}") for index in range(arguments.videos)]
    segments = generate_segments(arguments)
    spans = []
    for output_path in numbered_paths or [arguments.out]:
        spans += write_video(arguments, segments, output_path)
    write_json_lines(arguments.out.with_suffix(".jsonl"), spans)


if __name__ == "__main__":
    main()
