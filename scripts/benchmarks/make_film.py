"""Concatenate videos into one at 30 fps, with x264's default keyframes, and shift their labelled spans to match."""

import argparse
import subprocess
from collections.abc import Iterator
from pathlib import Path

import imageio_ffmpeg
from json_lines import Row, write_json_lines
from labelled import Label, read_labels

_FPS = 30
_RAW_VIDEO_OPTIONS = ("-f", "rawvideo", "-pix_fmt", "yuv420p")


def read_raw_frames(video: Path, width: int, height: int, max_frame_count: int) -> Iterator[bytes]:
    """Yield up to `max_frame_count` frames of `video` in YUV 4:2:0, resampled to the output's size and frame rate."""
    command = [imageio_ffmpeg.get_ffmpeg_exe(), "-v", "error", "-i", video.absolute()]
    command += ["-vf", f"fps={_FPS},scale={width}:{height}", "-frames:v", str(max_frame_count)]
    command += [*_RAW_VIDEO_OPTIONS, "-"]
    frame_bytes = width * height * 3 // 2
    with subprocess.Popen(command, stdout=subprocess.PIPE) as decoder:
        while frame := decoder.stdout.read(frame_bytes):
            yield frame


def shift_labels(labels: list[Label], video: Path, video_start: float, video_end: float) -> Iterator[Row]:
    """Yield the labels of `video` with their spans in output time. A label with a span past the end is dropped."""
    for label in labels:
        spans = [[video_start + start, min(video_start + end, video_end)] for start, end in label.spans]
        if label.video.samefile(video) and all(start < end for start, end in spans):
            yield {"query": label.query, "spans": spans, "set": label.group}


def main() -> None:
    """Write the video and its labels."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("out", type=Path, help="the output video; its labels are written beside it, as .jsonl")
    parser.add_argument("videos", nargs="+", type=Path)
    parser.add_argument("--labels", type=Path, help="JSON Lines of queries and spans, beside their videos")
    parser.add_argument("--height", type=int, default=1080)
    parser.add_argument("--minutes", type=float, default=20, help="the maximum duration")
    arguments = parser.parse_args()
    labels = read_labels(arguments.labels) if arguments.labels else []
    height = arguments.height
    # The even width that is nearest to 16:9.
    width = round(height * 8 / 9) * 2
    max_frame_count = round(arguments.minutes * 60 * _FPS)

    command = [imageio_ffmpeg.get_ffmpeg_exe(), "-v", "error", "-y", *_RAW_VIDEO_OPTIONS]
    command += ["-s", f"{width}x{height}", "-r", str(_FPS), "-i", "-", "-preset", "veryfast", arguments.out.absolute()]
    rows: list[Row] = []
    frame_count = 0
    with subprocess.Popen(command, stdin=subprocess.PIPE) as encoder:
        for video in arguments.videos:
            video_start = frame_count / _FPS
            for frame in read_raw_frames(video, width, height, max_frame_count - frame_count):
                encoder.stdin.write(frame)
                frame_count += 1
            rows += shift_labels(labels, video, video_start, frame_count / _FPS)
            if frame_count == max_frame_count:
                break
    write_json_lines(arguments.out.with_suffix(".jsonl"), rows)
    print(f"{arguments.out}: {frame_count / _FPS / 60:.1f} minutes, {len(rows)} queries")


if __name__ == "__main__":
    main()
