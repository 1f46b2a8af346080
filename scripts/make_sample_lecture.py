"""Make the demo's lecture: five slides from benchmarks/make_lecture.py, in a small file. The text is model-written."""

import argparse
import json
import subprocess
import sys
import tempfile
from pathlib import Path

# The title, the bullets and the narration. No slide shows its narration, so each question needs one kind of evidence.
_SLIDES = (
    ("Keeping Bees", ["A first year with one hive"], "Welcome. Today I will tell you about my first year with bees."),
    ("The Colony", ["One queen", "42,000 workers", "300 drones"], "The workers find their way home by the sun."),
    ("Equipment", ["Smoker", "Veil and gloves", "Hive tool"], "Always move slowly when you open the box."),
    ("Harvest", ["Honey: 27 kg", "Wax: 2 kg"], "We sold most of it at the village market."),
    ("Next Week", ["Winter feeding", "Read chapter 6"], "Thank you, and see you again on Friday morning."),
)
_SLIDE_SECONDS = 9
_ENCODER_OPTIONS = "-vf scale=640:-2,fps=2 -crf 27 -preset slow -tune stillimage -ar 16000 -b:a 48k -movflags faststart"
_LECTURE_SCRIPT = Path(__file__).parent / "benchmarks" / "make_lecture.py"


def main() -> None:
    """Make the lecture at full size, and transcode it."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("out", type=Path)
    output_path = parser.parse_args().out.absolute()
    slides = [
        {"title": title, "bullets": bullets, "said": narration, "asked": narration, "seconds": _SLIDE_SECONDS}
        for title, bullets, narration in _SLIDES
    ]
    with tempfile.TemporaryDirectory() as directory:
        slides_path = Path(directory, "slides.json")
        slides_path.write_text(json.dumps(slides))
        full_size_path = Path(directory, "full_size.mp4")
        subprocess.run([sys.executable, _LECTURE_SCRIPT, full_size_path, "--slides", slides_path], check=True)
        command = ["ffmpeg", "-v", "error", "-nostdin", "-y", "-i", full_size_path]
        subprocess.run([*command, *_ENCODER_OPTIONS.split(), output_path], check=True)


if __name__ == "__main__":
    main()
