"""Make a narrated lecture whose slides share one template, with the true span of each query.

Usage: make_lecture.py OUT.mp4 [--slides slides.json] [--dark] [--inset VIDEO]

Each slide has a `title`, `bullets` and its duration in `seconds`. It may have a `number` that it shows, and a narration
`said` with a paraphrase `asked` to search for. OUT.jsonl gets `query`, `kind` (title, number or speech), `start` and
`end`. Needs ffmpeg, espeak-ng, Pillow and the DejaVu fonts. The default slides and their queries are model-written.
"""

import argparse
import json
import subprocess
import tempfile
import wave
from pathlib import Path
from typing import Any, NamedTuple

from json_lines import DATA_DIRECTORY, Row, write_json_lines
from PIL import Image, ImageDraw, ImageFont

Slide = dict[str, Any]

# espeak-ng writes 16-bit mono audio at this rate.
_SAMPLE_RATE = 22_050
_BYTES_PER_SECOND = 2 * _SAMPLE_RATE
_NARRATION_DELAY_SECONDS = 1


class Theme(NamedTuple):
    """The colours and the font family of the slides."""

    background_colour: str
    banner_colour: str
    text_colour: str
    font_family: str


_LIGHT_THEME = Theme("white", "#14326e", "#141414", "DejaVuSans")
_DARK_THEME = Theme("#202428", "#303840", "#e8e8e8", "DejaVuSerif")


def render_slide(slide: Slide, theme: Theme) -> Image.Image:
    """Return a 1280x720 image of the title and bullets of `slide`."""
    title_font = ImageFont.truetype(f"{theme.font_family}-Bold.ttf", 50)
    bullet_font = ImageFont.truetype(f"{theme.font_family}.ttf", 36)
    image = Image.new("RGB", (1280, 720), theme.background_colour)
    canvas = ImageDraw.Draw(image)
    canvas.rectangle((0, 0, 1280, 120), fill=theme.banner_colour)
    canvas.text((60, 30), slide["title"], font=title_font, fill="white")
    for row, bullet in enumerate(slide["bullets"]):
        canvas.text((90, 190 + row * 80), f"• {bullet}", font=bullet_font, fill=theme.text_colour)
    return image


def synthesize_narration(slide: Slide, directory: Path) -> bytes:
    """Return the PCM samples of the narration of `slide` after a short silence, or no bytes if it has none."""
    if "said" not in slide:
        return b""
    wav_path = directory / "narration.wav"
    subprocess.run(["espeak-ng", "-v", "en-us+f3", "-s", "150", "-w", wav_path, slide["said"]], check=True)
    with wave.open(str(wav_path)) as wav_file:
        return bytes(_NARRATION_DELAY_SECONDS * _BYTES_PER_SECOND) + wav_file.readframes(wav_file.getnframes())


def build_queries(slides: list[Slide], narrations: list[bytes]) -> list[Row]:
    """Return a labelled query for each unique title, each number and each narration."""
    titles = [slide["title"] for slide in slides]
    queries = []
    start = 0
    for slide, narration in zip(slides, narrations, strict=True):
        slide_span = {"start": start, "end": start + slide["seconds"]}
        if titles.count(slide["title"]) == 1:
            queries.append({"query": f"the slide about {slide['title'].lower()}", "kind": "title", **slide_span})
        if "number" in slide:
            queries.append({"query": f"where is {slide['number']} shown", "kind": "number", **slide_span})
        if narration:
            speech_end = round(start + len(narration) / _BYTES_PER_SECOND, 2)
            speech_span = {"start": start + _NARRATION_DELAY_SECONDS, "end": speech_end}
            queries.append({"query": f"when does she talk about {slide['asked']}", "kind": "speech", **speech_span})
        start = slide_span["end"]
    return queries


def write_slide_list(slides: list[Slide], theme: Theme, directory: Path) -> Path:
    """Render `slides` into `directory`, and return the path of their list for FFmpeg's concat demuxer."""
    lines = []
    for index, slide in enumerate(slides):
        render_slide(slide, theme).save(directory / f"{index}.png")
        lines += [f"file '{index}.png'", f"duration {slide['seconds']}"]
    # The demuxer applies the last duration only if another file follows.
    lines.append(f"file '{len(slides) - 1}.png'")
    path = directory / "slides.txt"
    path.write_text("\n".join(lines) + "\n")
    return path


def write_audio(slides: list[Slide], narrations: list[bytes], directory: Path) -> Path:
    """Pad or truncate each narration to the duration of its slide, and return the path of the raw PCM file."""
    path = directory / "audio.raw"
    with path.open("wb") as file:
        for slide, narration in zip(slides, narrations, strict=True):
            byte_count = _BYTES_PER_SECOND * slide["seconds"]
            file.write(narration.ljust(byte_count, b"\0")[:byte_count])
    return path


def encode_video(slide_list: Path, audio: Path, inset_video: str | None, duration: int, output_path: Path) -> None:
    """Encode the slides and the audio at 10 fps, with `inset_video` looped in the bottom right corner."""
    command = ["ffmpeg", "-v", "error", "-nostdin", "-y", "-f", "concat", "-i", slide_list]
    command += ["-f", "s16le", "-ar", str(_SAMPLE_RATE), "-i", audio]
    filter_graph = "[0]fps=10"
    if inset_video:
        command += ["-stream_loop", "-1", "-i", inset_video]
        filter_graph += "[slides];[2:v]fps=10,scale=280:-2[camera];[slides][camera]overlay=W-w-20:H-h-20"
    command += ["-filter_complex", f"{filter_graph}[v]", "-map", "[v]", "-map", "1", "-t", str(duration)]
    command += ["-preset", "veryfast", "-pix_fmt", "yuv420p", output_path]
    subprocess.run(command, check=True)


def main() -> None:
    """Write the lecture and its labels."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("out", type=Path)
    parser.add_argument("--slides", type=Path, default=DATA_DIRECTORY / "lecture_slides.json")
    parser.add_argument("--dark", action="store_true", help="use light serif text on a dark background")
    parser.add_argument("--inset", help="a video to loop in a corner, as the speaker's camera")
    arguments = parser.parse_args()
    slides = json.loads(arguments.slides.read_text())
    theme = _DARK_THEME if arguments.dark else _LIGHT_THEME
    duration = sum(slide["seconds"] for slide in slides)
    with tempfile.TemporaryDirectory() as directory_name:
        directory = Path(directory_name)
        narrations = [synthesize_narration(slide, directory) for slide in slides]
        slide_list = write_slide_list(slides, theme, directory)
        audio = write_audio(slides, narrations, directory)
        encode_video(slide_list, audio, arguments.inset, duration, arguments.out)
    write_json_lines(arguments.out.with_suffix(".jsonl"), build_queries(slides, narrations))


if __name__ == "__main__":
    main()
