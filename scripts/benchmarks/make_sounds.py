"""Mix sounds of different classes into videos, and write OUT/sounds.jsonl with the video, label and span of each.

Each line of the manifest has an `audio` file and a `label`. No clip is used twice. With --minutes, the output is audio.
"""

import argparse
import subprocess
from collections import defaultdict
from pathlib import Path

import imageio_ffmpeg
import numpy as np
from json_lines import read_json_lines, write_json_lines

from twm_hf import FeatureCache
from twm_hf.media.reader import MediaReader

_SAMPLE_RATE = 16_000
_NOISE_PERIOD_SAMPLES = 60 * _SAMPLE_RATE
# The spectrum of the noise is flat below this frequency.
_MIN_NOISE_HERTZ = 50
# Clips are padded with silence, so a label spans the middle 90% of a clip's energy.
_LABEL_ENERGY_QUANTILES = (0.05, 0.95)


def generate_pink_noise(sample_count: int, level_dbfs: float, generator: np.random.Generator) -> np.ndarray:
    """Return `sample_count` samples of pink noise with an RMS level of `level_dbfs`. It repeats after a minute."""
    frequencies = np.fft.rfftfreq(_NOISE_PERIOD_SAMPLES, 1 / _SAMPLE_RATE)
    white_spectrum = np.fft.rfft(generator.normal(size=_NOISE_PERIOD_SAMPLES))
    noise = np.fft.irfft(white_spectrum / np.sqrt(frequencies.clip(_MIN_NOISE_HERTZ)))
    scaled_noise = noise / noise.std() * 10 ** (level_dbfs / 20)
    return np.resize(scaled_noise.astype(np.float32), sample_count)


def read_clips_by_label(manifest: Path, pattern: str, generator: np.random.Generator) -> dict[str, list[Path]]:
    """Return the audio files of `manifest` that match the glob `pattern`, in random order, by label."""
    clips_by_label = defaultdict(list)
    for row in generator.permutation(read_json_lines(manifest)):
        path = manifest.parent / row["audio"]
        if path.match(pattern):
            clips_by_label[row["label"]].append(path)
    return clips_by_label


def choose_labels(unused_clips: dict[str, list[Path]], count: int, generator: np.random.Generator) -> list[str]:
    """Return the `count` labels with the most unused clips, in random order. Labels repeat only once all are used."""
    shuffled_labels = generator.permutation(list(unused_clips)).tolist()
    ranked_labels = sorted(shuffled_labels, key=lambda label: -len(unused_clips[label]))
    return generator.permutation(np.resize(ranked_labels, count)).tolist()


def mix_clip(
    audio: np.ndarray, clip_path: Path, slot_start: float, slot_seconds: float, generator: np.random.Generator
) -> list[float]:
    """Add the clip at `clip_path` to `audio` in place, at a random time within its slot. Return its labelled span."""
    clip = MediaReader(clip_path, FeatureCache(False))
    (samples,) = clip.audio.read([(0, clip.duration)], _SAMPLE_RATE)
    start = round(slot_start + generator.uniform(0, slot_seconds - clip.duration), 2)
    start_index = round(start * _SAMPLE_RATE)
    audio[start_index : start_index + len(samples)] += samples
    cumulative_energy = np.square(samples, dtype=np.float64).cumsum()
    edge_indices = cumulative_energy.searchsorted(cumulative_energy[-1] * np.array(_LABEL_ENERGY_QUANTILES))
    return (start + edge_indices / _SAMPLE_RATE).round(3).tolist()


def write_media(audio: np.ndarray, video: str | None, output_path: Path) -> None:
    """Encode `audio` as AAC to `output_path`, together with a copy of the video stream of `video` if there is one."""
    command = [imageio_ffmpeg.get_ffmpeg_exe(), "-v", "error", "-y", "-f", "f32le", "-ar", str(_SAMPLE_RATE), "-i", "-"]
    if video:
        command += ["-i", video, "-map", "0:a", "-map", "1:v", "-c:v", "copy"]
    command += ["-aac_coder", "fast", output_path]
    subprocess.run(command, input=audio.tobytes(), check=True)


def build_parser() -> argparse.ArgumentParser:
    """Return the parser of the command line."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("manifest", type=Path)
    parser.add_argument("out", type=Path, help="the output directory")
    duration_options = parser.add_mutually_exclusive_group(required=True)
    duration_options.add_argument("--video", help="provides the frames and the duration")
    duration_options.add_argument("--minutes", type=float, help="the duration of an audio-only file")
    parser.add_argument("--clips", default="*", help="a pattern for the files to use, such as '3-*' for an ESC fold")
    parser.add_argument("--videos", type=int, default=13, help="how many files to write")
    parser.add_argument("--sounds", type=int, default=6, help="per file; classes repeat only once all are used")
    parser.add_argument("--noise", type=float, help="the level of room noise in dBFS, such as -50")
    parser.add_argument("--seed", type=int, default=0)
    return parser


def main() -> None:
    """Write the files and their labels. Each file is divided into equal slots, with one sound in each."""
    parser = build_parser()
    arguments = parser.parse_args()
    generator = np.random.default_rng(arguments.seed)
    unused_clips = read_clips_by_label(arguments.manifest, arguments.clips, generator)
    clip_count = sum(len(clips) for clips in unused_clips.values())
    if clip_count < arguments.videos * arguments.sounds:
        parser.error(f"{clip_count} clips are too few for --videos {arguments.videos} and --sounds {arguments.sounds}")
    if arguments.video:
        duration = MediaReader(arguments.video, FeatureCache(False)).duration
        suffix = ".mp4"
    else:
        duration = 60 * arguments.minutes
        suffix = ".m4a"
    slot_seconds = duration / arguments.sounds
    arguments.out.mkdir(parents=True, exist_ok=True)

    rows = []
    for file_index in range(arguments.videos):
        file_name = f"{file_index}{suffix}"
        audio = np.zeros(round(duration * _SAMPLE_RATE), np.float32)
        if arguments.noise is not None:
            audio += generate_pink_noise(len(audio), arguments.noise, generator)
        for slot_index, label in enumerate(choose_labels(unused_clips, arguments.sounds, generator)):
            clip_path = unused_clips[label].pop()
            start, end = mix_clip(audio, clip_path, slot_index * slot_seconds, slot_seconds, generator)
            rows.append({"video": file_name, "label": label, "start": start, "end": end, "clip": clip_path.name})
        write_media(audio, arguments.video, arguments.out / file_name)
    write_json_lines(arguments.out / "sounds.jsonl", rows)


if __name__ == "__main__":
    main()
