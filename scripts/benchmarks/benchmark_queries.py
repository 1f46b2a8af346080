"""Measure how often selected frames satisfy queries with times, order, negation, answer options or an image.

The video is a haystack from make_haystack.py. Every other clip is for tuning (--half 0). "A then B" is searched in a
short video that contains the pair in both orders.
"""

import argparse
import random
import re
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path

import numpy as np
from embedding_store import load_memory
from json_lines import Row, read_json_lines
from labelled import Label, read_labels
from reporting import format_interval, to_percent

from twm_hf import FrameList, IndexedVideo, WorkingMemory
from twm_hf._utils.timecode import format_time
from twm_hf.evaluation.report import format_markdown_table

# The name of a table row, and whether one case satisfied it.
Outcome = tuple[str, bool]

_MEASURES = ("times", "neighbours", "order", "picture", "negation")
# A subject, and the kind of it that the query excludes.
_NEGATIONS = [
    ("an animal", "a dog"),
    ("an animal", "a horse"),
    ("a vehicle", "a car"),
    ("a sports match", "basketball"),
    ("a sports match", "soccer"),
    ("a video game", "minecraft"),
    ("a cartoon", "spongebob"),
    ("a musician", "a guitar"),
]
# A time range starts within the first fraction of the video, and lasts for the second.
_RANGE_START_FRACTION = 0.8
_RANGE_LENGTH_FRACTION = 0.2
# The video for "A then B" has six clips of two frames each, so a pair of clips lasts for four frames.
_ORDER_FRAME_SECONDS = 3.0
_ORDER_PAIR_SECONDS = 4 * _ORDER_FRAME_SECONDS


class HaystackBenchmark:
    """Runs the cases of each measure. A method with an `index` runs those for the clip `labels[index]`.

    Args:
        memory: Runs the searches.
        video: The opened haystack.
        labels: Its clips, in time order.
        num_frames: The frame budget.
    """

    def __init__(self, memory: WorkingMemory, video: IndexedVideo, labels: list[Label], num_frames: int) -> None:
        self._memory = memory
        self._video = video
        self._labels = labels
        self._num_frames = num_frames

    def measure_times(self, index: int) -> Iterator[Outcome]:
        """Check that a query for a time selects the frame at that time, and that one with a range stays within it."""
        label = self._labels[index]
        frame_times = self._video.required_video.timeline.seconds
        query_time = int(label.spans[0][0]) + 1
        expected_time = frame_times[frame_times.searchsorted(query_time + 1e-6) - 1]
        selected_times = self._select_times(f"What is shown at {format_time(query_time)}?")
        yield "A named time is kept", expected_time in selected_times

        start = random.Random(index).randrange(int(_RANGE_START_FRACTION * self._video.duration))
        end = start + int(_RANGE_LENGTH_FRACTION * self._video.duration)
        selected_times = self._select_times(f"{label.query} between {format_time(start)} and {format_time(end)}")
        yield "A range is obeyed", all(start <= seconds < end for seconds in selected_times)

    def measure_neighbours(self, index: int) -> Iterator[Outcome]:
        """Check that "after X" and "before X" hit the adjacent clips, if the query X hits its own clip."""
        label = self._labels[index]
        has_neighbours = 0 < index < len(self._labels) - 1
        if not (has_neighbours and self._is_hit(label.query, label)):
            return
        for relation, neighbour_index in (("after", index + 1), ("before", index - 1)):
            is_hit = self._is_hit(f"What happens {relation} {label.query}?", self._labels[neighbour_index])
            yield f"The clip {relation} X is kept, where X is hit", is_hit

    def measure_order(self, index: int) -> Iterator[Outcome]:
        """Check that "A, then B" selects the pair A B and not the pair B A. Two other clips separate the pairs."""
        generator = random.Random(index)
        first_clip = self._labels[index]
        second_clip, *separators = generator.sample(self._labels[:index] + self._labels[index + 1 :], 3)
        matching_pair = [first_clip, second_clip]
        reversed_pair = [second_clip, first_clip]
        if generator.random() < 0.5:
            clips = matching_pair + separators + reversed_pair
            start = 0.0
        else:
            clips = reversed_pair + separators + matching_pair
            start = 2 * _ORDER_PAIR_SECONDS

        frames = [frame for clip in clips for frame in self._read_two_frames(clip)]
        video = FrameList(frames, seconds=_ORDER_FRAME_SECONDS * np.arange(len(frames)))
        query = f"{first_clip.query}, then {second_clip.query}"
        selection = self._memory.select(video, query, 2, evidence="picture", progress=False)
        is_inside = all(start <= seconds < start + _ORDER_PAIR_SECONDS for seconds in selection.seconds)
        yield "A then B: both frames are of the pair in that order", is_inside

    def measure_image_query(self, index: int) -> Iterator[Outcome]:
        """Check that a random frame of the clip hits it, with a tenth cropped off its top and off its left side."""
        label = self._labels[index]
        seconds = random.Random(index).uniform(*label.spans[0])
        (frame,) = self._video.read_frames_at(np.array([seconds]))
        height, width, _ = frame.pixels.shape
        yield "A picture hits its clip", self._is_hit(frame.pixels[height // 10 :, width // 10 :], label)

    def measure_questions(self, questions: list[Row], labels_by_clip: dict[str, Label]) -> Iterator[Outcome]:
        """Check that each question hits its clip, both alone and inside a multiple-choice prompt."""
        for row in questions:
            label = labels_by_clip[row["id"]]
            choices = "".join(f"{letter}. {choice}\n" for letter, choice in zip("ABCD", row["choices"], strict=True))
            prompt = f"Question: {row['question']}\nOptions:\n{choices}Answer with the option's letter."
            yield "A question hits", self._is_hit(row["question"], label)
            yield "It hits inside a multiple-choice wrapper", self._is_hit(prompt, label)

    def measure_negation(self) -> Iterator[Outcome]:
        """Check whether each frame selected for "X", and for "X other than Y", is from a clip whose caption has Y."""
        for subject, excluded_subject in _NEGATIONS:
            pattern = rf"\b{excluded_subject.removeprefix('a ')}"
            excluded_labels = [label for label in self._labels if re.search(pattern, label.query)]
            for form, query in (("X", subject), ("X other than Y", f"{subject} other than {excluded_subject}")):
                for seconds in self._select_times(query):
                    is_excluded = any(label.contains(seconds) for label in excluded_labels)
                    yield f"A frame for {form} is of a clip captioned Y", is_excluded

    def _select_times(self, query: str | np.ndarray) -> list[float]:
        options = {"evidence": "picture", "keep": "visual", "progress": False}
        return self._memory.select(self._video, query, self._num_frames, **options).seconds

    def _is_hit(self, query: str | np.ndarray, label: Label) -> bool:
        return label.is_hit(self._select_times(query))

    def _read_two_frames(self, label: Label) -> list[np.ndarray]:
        """Return the frames at one third and at two thirds of a clip."""
        frame_times = np.linspace(*label.spans[0], 4)[1:3]
        return [frame.pixels for frame in self._video.read_frames_at(frame_times)]


def format_report(outcomes: list[Outcome]) -> str:
    """Return a Markdown table with the number of cases and the success rate for each name in `outcomes`."""
    percents_by_name = defaultdict(list)
    for name, is_success in outcomes:
        percents_by_name[name].append(to_percent(is_success))
    rows = [
        {"Measure": name, "Cases": str(len(percents)), "%": format_interval(percents)}
        for name, percents in percents_by_name.items()
    ]
    return format_markdown_table(rows)


def main() -> None:
    """Run the requested measures, and print their success rates."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("haystack", type=Path, help="the .jsonl file that make_haystack.py wrote")
    parser.add_argument("--questions", type=Path, help="the file that make_questions.py wrote")
    parser.add_argument("--measures", nargs="+", choices=_MEASURES, default=_MEASURES)
    parser.add_argument("--half", type=int, choices=(0, 1), default=1, help="the tuning clips (0), or the others (1)")
    parser.add_argument("--most", dest="max_clips", type=int, help="the maximum number of clips for each measure")
    parser.add_argument("--num-frames", type=int, default=4)
    parser.add_argument("--store", type=Path, help="store embeddings in this directory for reuse")
    arguments = parser.parse_args()

    memory = load_memory(store_directory=arguments.store, cache_dir=arguments.store)
    labels = read_labels(arguments.haystack)
    benchmark = HaystackBenchmark(memory, memory.open(labels[0].video), labels, arguments.num_frames)
    clip_measures = {
        "times": benchmark.measure_times,
        "neighbours": benchmark.measure_neighbours,
        "order": benchmark.measure_order,
        "picture": benchmark.measure_image_query,
    }
    clip_indices = range(arguments.half, len(labels), 2)[: arguments.max_clips]

    outcomes: list[Outcome] = []
    if "negation" in arguments.measures:
        outcomes += benchmark.measure_negation()
    for name in arguments.measures:
        if name in clip_measures:
            for index in clip_indices:
                outcomes += clip_measures[name](index)
    if arguments.questions:
        clip_names = [row["clip"] for row in read_json_lines(arguments.haystack)]
        labels_by_clip = dict(zip(clip_names, labels, strict=True))
        outcomes += benchmark.measure_questions(read_json_lines(arguments.questions), labels_by_clip)
    print(format_report(outcomes))


if __name__ == "__main__":
    main()
