"""Search the videos from make_sounds.py: how often the selected audio segment has the sound, and the false positives.

A segment contains a sound if it covers at least half of the sound's span. With --time, the first query on each file is
timed against a baseline that encodes every 5-second segment with the same encoder. The baseline runs on --segments
segments, and its time is scaled to the whole file.
"""

import argparse
import tempfile
import time
from collections import defaultdict
from collections.abc import Callable, Iterator
from functools import partial
from itertools import product
from pathlib import Path

import numpy as np
from json_lines import Row, read_json_lines
from reporting import format_interval, to_percent

from twm_hf import FeatureCache, IndexedVideo, WorkingMemory
from twm_hf._utils.time_indexing import build_segment_grid
from twm_hf.encoders.audio_text_encoder import AudioTextEncoder
from twm_hf.encoders.checkpoint import Checkpoint
from twm_hf.encoders.suite import DEFAULT_AUXILIARY_MODELS

# Model-written queries. A label that is not listed is its own query.
_QUERIES_BY_LABEL = {
    "baby cry": "a baby crying",
    "chainsaw": "a chainsaw",
    "clock tick": "a clock ticking",
    "dog bark": "a dog barking",
    "fire crackling": "a crackling fire",
    "helicopter": "a helicopter",
    "person sneeze": "someone sneezing",
    "rooster": "a rooster crowing",
}
# These describe scenes, and match no sound in any video.
_SCENE_QUERIES = ("a giraffe", "a man opens a door", "a green tractor parked by a barn", "a woman reads a newspaper")
_BASELINE_SEGMENT_SECONDS = 5


def contains_sound(segments: list[tuple[float, float]], sounds: list[Row]) -> bool:
    """Return whether any of `segments` covers at least half of any of `sounds`."""
    for (start, end), sound in product(segments, sounds):
        overlap = min(end, sound["end"]) - max(start, sound["start"])
        if overlap >= (sound["end"] - sound["start"]) / 2:
            return True
    return False


def measure_video(
    memory: WorkingMemory, video: IndexedVideo, sounds: list[Row], labels: list[str], evidence: list[str]
) -> Iterator[tuple[str, bool]]:
    """Search `video`, which contains `sounds`, for each of `labels`. Yield each case's measure name and outcome."""
    options = {"evidence": evidence, "progress": False}
    for label in [*labels, *_SCENE_QUERIES]:
        query = _QUERIES_BY_LABEL.get(label, label)
        selection = memory.select(video, query, 1, num_audio_segments=1, **options)
        is_found_by_audio = bool(selection.found) and "sound" in selection.moments[0].evidence
        matching_sounds = [sound for sound in sounds if sound["label"] == label]
        if matching_sounds:
            yield "The kept segment holds the sound", contains_sound(selection.audio_spans, matching_sounds)
            yield "Found by sound", is_found_by_audio
        elif label in _SCENE_QUERIES:
            yield "Falsely found: a scene", is_found_by_audio
        else:
            yield "Falsely found: another class", is_found_by_audio
    for segment in memory.select(video, "What is that noise?", 1, **options).audio_spans:
        yield "'What is that noise?' keeps a sound", contains_sound([segment], sounds)


def report_accuracy(memory: WorkingMemory, directory: Path, evidence: list[str]) -> None:
    """Print a table row for each measure, over the videos that make_sounds.py wrote to `directory`."""
    sounds = read_json_lines(directory / "sounds.jsonl")
    labels = sorted({sound["label"] for sound in sounds})
    cases_by_measure = defaultdict(list)
    for video_name in dict.fromkeys(sound["video"] for sound in sounds):
        video = memory.open(directory / video_name)
        video_sounds = [sound for sound in sounds if sound["video"] == video_name]
        for measure, outcome in measure_video(memory, video, video_sounds, labels, evidence):
            cases_by_measure[measure].append((to_percent(outcome), video_name))
    for measure, cases in sorted(cases_by_measure.items(), reverse=True):
        percents, video_names = zip(*cases, strict=True)
        print(f"| {directory.name} | {measure} | {len(cases)} | {format_interval(percents, video_names)} |", flush=True)


def measure_wall_and_cpu_seconds(function: Callable[[], object]) -> np.ndarray:
    """Call `function`, and return its wall-clock seconds and its CPU seconds."""
    start_times = time.perf_counter(), time.process_time()
    function()
    end_times = time.perf_counter(), time.process_time()
    return np.subtract(end_times, start_times)


def report_speed(loaded_memory: WorkingMemory, path: Path, segment_count: int) -> None:
    """Print the time of a first search by sound in the file at `path`, against encoding every segment.

    Both methods start with an empty cache, and both times include loading the audio encoder and embedding the query.
    """
    query = _QUERIES_BY_LABEL["dog bark"]
    memory = WorkingMemory(loaded_memory.model, loaded_memory.processor, cache_dir=False)
    memory.encoder.embed_query(query)
    checkpoint = Checkpoint(DEFAULT_AUXILIARY_MODELS["sound_encoder"], {})
    baseline_encoder = AudioTextEncoder(checkpoint, memory.model.device, FeatureCache(False))
    search_times = measure_wall_and_cpu_seconds(partial(memory.find, path, query, evidence="sound", progress=False))

    video = memory.open(path)
    segments = build_segment_grid(0, video.duration, _BASELINE_SEGMENT_SECONDS)

    def start_baseline() -> None:
        baseline_encoder.embed_texts((query,))
        list(baseline_encoder.embed(video.audio, segments[:1]))

    def encode_sampled_segments() -> None:
        list(baseline_encoder.embed(video.audio, segments[1 : 1 + segment_count]))

    scale = max(1, (len(segments) - 1) / segment_count)
    baseline_times = measure_wall_and_cpu_seconds(start_baseline)
    baseline_times += measure_wall_and_cpu_seconds(encode_sampled_segments) * scale
    for clock, search, baseline in zip(("clock", "CPU"), search_times, baseline_times, strict=True):
        print(f"| {path.name} | {clock} | {search:.1f} | {baseline:.0f} | {baseline / search:.1f}x |", flush=True)


def main() -> None:
    """Print the accuracy table, the speed table, or both."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("directories", nargs="*", type=Path, help="output directories of make_sounds.py")
    parser.add_argument("--evidence", nargs="+", default=["auto"])
    parser.add_argument("--time", nargs="+", type=Path, default=[], metavar="FILE", help="files to time a search on")
    parser.add_argument("--segments", type=int, default=20, help="how many segments the baseline is timed on")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as cache_dir:
        memory = WorkingMemory.from_pretrained(cache_dir=cache_dir)
        if arguments.directories:
            print("| Videos | Measure | Cases | % (95%, over videos) |\n|---|---|---|---|")
        for directory in arguments.directories:
            report_accuracy(memory, directory, arguments.evidence)
        if arguments.time:
            print(f"\n| File | Seconds | Search | Every segment, scaled from {arguments.segments} | Ratio |")
            print("|---|---|---|---|---|")
        for path in arguments.time:
            report_speed(memory, path, arguments.segments)


if __name__ == "__main__":
    main()
