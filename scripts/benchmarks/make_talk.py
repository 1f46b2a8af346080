"""Make a talk with a still image and synthesised speech, and write the span of each query to OUT.jsonl.

Needs espeak-ng, or `pip install piper-tts` for a more natural voice. The text comes from data/talk_topics.json.
"""

import argparse
import json
import subprocess
import sys
import tempfile
import wave
from pathlib import Path

import imageio_ffmpeg
from huggingface_hub import hf_hub_download
from json_lines import DATA_DIRECTORY, Row, write_json_lines

# Both synthesisers write 16-bit mono audio at this rate.
_SAMPLE_RATE = 22_050
_SAMPLE_BYTES = 2
_PAUSE_SECONDS = 1
_PIPER_REPOSITORY = "rhasspy/piper-voices"


def build_speech_command(piper_voice: str | None) -> list[str]:
    """Return a command that synthesises its standard input. The path of the output WAV file must be appended."""
    if piper_voice is None:
        return ["espeak-ng", "-v", "en-us", "-s", "122", "--stdin", "-w"]
    # The voice "en_US-john-medium" is stored as "en/en_US/john/medium/en_US-john-medium.onnx".
    language = piper_voice.partition("_")[0]
    voice_path = "/".join([language, *piper_voice.split("-"), piper_voice])
    model_path = hf_hub_download(_PIPER_REPOSITORY, f"{voice_path}.onnx")
    # Piper reads this config from beside the model.
    hf_hub_download(_PIPER_REPOSITORY, f"{voice_path}.onnx.json")
    return [sys.executable, "-m", "piper_tts", "--sentence-silence", "0.4", "-m", model_path, "-f"]


def write_speech(topics: list[Row], speech_command: list[str], output_path: Path) -> list[Row]:
    """Write each topic's text and a pause to the WAV file at `output_path`. Return the span of each query."""
    topic_path = output_path.with_stem("topic")
    pause = bytes(_PAUSE_SECONDS * _SAMPLE_RATE * _SAMPLE_BYTES)
    spans = []
    with wave.open(str(output_path), "wb") as talk:
        talk.setnchannels(1)
        talk.setsampwidth(_SAMPLE_BYTES)
        talk.setframerate(_SAMPLE_RATE)
        for topic in topics:
            subprocess.run([*speech_command, topic_path], input=topic["text"].encode(), check=True)
            start = talk.tell() / _SAMPLE_RATE
            with wave.open(str(topic_path)) as passage:
                talk.writeframes(passage.readframes(passage.getnframes()) + pause)
            end = talk.tell() / _SAMPLE_RATE
            spans += [{"query": query, "start": start, "end": end} for query in topic["queries"]]
    return spans


def encode_video(speech_path: Path, duration: float, output_path: Path) -> None:
    """Encode the audio at `speech_path` with a still test pattern."""
    command = [imageio_ffmpeg.get_ffmpeg_exe(), "-v", "error", "-y", "-i", speech_path]
    command += ["-f", "lavfi", "-i", "smptebars=size=640x360:rate=5"]
    command += ["-t", str(duration), "-preset", "veryfast", output_path.absolute()]
    subprocess.run(command, check=True)


def main() -> None:
    """Write the talk and its labels."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("out", type=Path)
    parser.add_argument("--piper", metavar="VOICE", help="a voice of medium quality, such as en_US-john-medium")
    arguments = parser.parse_args()
    speech_command = build_speech_command(arguments.piper)
    topics = json.loads((DATA_DIRECTORY / "talk_topics.json").read_bytes())["topics"]
    with tempfile.TemporaryDirectory() as directory:
        speech_path = Path(directory, "talk.wav")
        spans = write_speech(topics, speech_command, speech_path)
        encode_video(speech_path, spans[-1]["end"], arguments.out)
    write_json_lines(arguments.out.with_suffix(".jsonl"), spans)


if __name__ == "__main__":
    main()
