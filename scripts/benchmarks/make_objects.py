"""Overlay a small drawn object on a fixed camera's video for a few seconds, once in each of several copies.

Usage: make_objects.py VIDEO OUT.jsonl

The copies are written beside OUT.jsonl, which gets the query and the span of each.
"""

import argparse
import random
import subprocess
from itertools import cycle, islice, product
from pathlib import Path

import imageio_ffmpeg
from json_lines import write_json_lines
from PIL import Image, ImageDraw

from twm_hf.media import Source, VideoFile

_SHAPES = ("bag", "ball")
_COLOURS = ("red", "blue", "green", "yellow", "pink")


def render_object(shape: str, colour: str, side_pixels: int) -> Image.Image:
    """Return a square image of a bag or a ball, with a transparent background."""
    image = Image.new("RGBA", (100, 100))
    canvas = ImageDraw.Draw(image)
    fill = "deeppink" if colour == "pink" else colour
    if shape == "bag":
        canvas.arc((28, 2, 72, 60), start=180, end=360, fill="black", width=7)
        canvas.rounded_rectangle((4, 30, 96, 98), radius=10, fill=fill, outline="black", width=2)
    else:
        canvas.ellipse((2, 2, 98, 98), fill=fill, outline="black", width=2)
        canvas.ellipse((22, 18, 40, 34), fill="white")
    return image.resize((side_pixels, side_pixels), Image.Resampling.LANCZOS)


def write_video_with_overlay(video: Path, image: Image.Image, overlay_filter: str, output_path: Path) -> None:
    """Write a copy of `video` to `output_path`, in which the FFmpeg filter `overlay_filter` adds `image`."""
    image_path = output_path.with_suffix(".png")
    image.save(image_path)
    command = [imageio_ffmpeg.get_ffmpeg_exe(), "-v", "error", "-nostdin", "-y", "-i", video.absolute()]
    command += ["-i", image_path, "-filter_complex", overlay_filter, "-preset", "veryfast", output_path]
    subprocess.run(command, check=True)
    image_path.unlink()


def main() -> None:
    """Write the copies and their labels. Each object gets a random time, and a random position in the lower half."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("video", type=Path)
    parser.add_argument("out", type=Path)
    parser.add_argument("--copies", type=int, default=20)
    parser.add_argument("--pixels", type=int, default=44, help="the width and height of the object")
    parser.add_argument("--seconds", type=float, default=8, help="how long the object is visible")
    parser.add_argument("--seed", type=int, default=0)
    arguments = parser.parse_args()
    timeline = VideoFile(Source(arguments.video)).timeline
    generator = random.Random(arguments.seed)
    objects = islice(cycle(product(_SHAPES, _COLOURS)), arguments.copies)
    rows = []
    for index, (shape, colour) in enumerate(objects):
        start = round(generator.uniform(0, timeline.duration - arguments.seconds), 1)
        end = start + arguments.seconds
        left = generator.randrange(timeline.width - arguments.pixels)
        top = generator.randrange(timeline.height // 2, timeline.height - arguments.pixels)
        image = render_object(shape, colour, arguments.pixels)
        overlay_filter = f"overlay={left}:{top}:enable='between(t,{start},{end})'"
        output_path = arguments.out.absolute().with_name(f"{arguments.out.stem}_{index:02d}.mp4")
        write_video_with_overlay(arguments.video, image, overlay_filter, output_path)
        rows.append({"video": output_path.name, "query": f"a {colour} {shape}", "start": start, "end": end})
    write_json_lines(arguments.out, rows)


if __name__ == "__main__":
    main()
