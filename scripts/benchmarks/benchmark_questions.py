"""Answer the questions from make_questions.py with the frames of `twm ask`, spaced top-k, uniform sampling, or none.

Every arm has the same host model, prompt and frame budget. Spaced top-k searches for the question without its choices.
"""

import argparse
import json
import warnings
from collections.abc import Callable
from functools import cache, partial
from pathlib import Path

import numpy as np
from embedding_store import load_memory
from json_lines import read_json_lines
from reporting import format_interval, to_percent
from search_arms import BASELINE, Arm, VideoArms

from twm_hf import Host, Selection, WorkingMemory
from twm_hf.evaluation.generation import format_prompt
from twm_hf.evaluation.items import Item
from twm_hf.evaluation.report import format_markdown_table
from twm_hf.hosts.host import DEFAULT_HOST
from twm_hf.hosts.messages import UnheardAudioWarning
from twm_hf.metrics.accuracy import parse_choice
from twm_hf.pipelines import QuestionAnsweringPipeline

_MAX_NEW_TOKENS = 6


def create_answer_functions(memory: WorkingMemory, host: Host, num_frames: int) -> dict[str, Callable[[Item], str]]:
    """Return, by arm name, a function from a question to the answer of `host`. Each video is scanned once."""
    pipeline = QuestionAnsweringPipeline(memory, host=host, max_new_tokens=_MAX_NEW_TOKENS)
    open_video = cache(memory.open)

    @cache
    def get_search_arms(video_path: str) -> dict[str, Arm]:
        return VideoArms(memory, Path(video_path), num_frames, effort=1, evidence=["picture"]).by_name

    def answer_with_pipeline(item: Item) -> str:
        return pipeline(open_video(item.video), format_prompt(item), num_frames=num_frames, progress=False)["answer"]

    def answer_with_search_arm(arm_name: str, item: Item) -> str:
        video = open_video(item.video)
        search_arm = get_search_arms(item.video)[arm_name]
        frame_times = sorted(search_arm(item.text).seconds)
        frames = np.stack([frame.pixels for frame in video.read_frames_at(np.array(frame_times))])
        selection = Selection(frame_times, frames, scores=[0] * len(frames), moments=[], duration=video.duration)
        return host.answer([selection], [format_prompt(item)], max_new_tokens=_MAX_NEW_TOKENS)[0]

    def answer_without_video(item: Item) -> str:
        return host.answer_without_video([format_prompt(item)], max_new_tokens=_MAX_NEW_TOKENS)[0]

    return {
        "auto": answer_with_pipeline,
        BASELINE: partial(answer_with_search_arm, BASELINE),
        "uniform": partial(answer_with_search_arm, "uniform"),
        "no video": answer_without_video,
    }


def format_report(scores_by_arm: dict[str, list[int]]) -> str:
    """Return a Markdown table of each arm's accuracy, and of its paired difference from the first arm."""
    reference_scores = next(iter(scores_by_arm.values()))
    rows = [
        {
            "Arm": name,
            "Accuracy %": format_interval(scores),
            "Against the first": format_interval(np.subtract(scores, reference_scores), signed=True),
        }
        for name, scores in scores_by_arm.items()
    ]
    return format_markdown_table(rows)


def main() -> None:
    """Print the accuracy of each arm."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("questions", type=Path, help="the file that make_questions.py wrote")
    parser.add_argument("--host", default=DEFAULT_HOST, help="the model that answers")
    parser.add_argument("--num-frames", type=int, default=4)
    parser.add_argument("--arms", nargs="+", help="by default all")
    parser.add_argument("--store", type=Path, help="store embeddings in this directory for reuse")
    parser.add_argument("--records", type=Path, help="write each answer's score, 0 or 100, to this JSON file")
    arguments = parser.parse_args()
    warnings.simplefilter("ignore", UnheardAudioWarning)

    memory = load_memory(store_directory=arguments.store, cache_dir=arguments.store)
    host = Host.from_pretrained(arguments.host)
    rows = read_json_lines(arguments.questions)
    scores_by_arm = {}
    for name, answer_question in create_answer_functions(memory, host, arguments.num_frames).items():
        if arguments.arms and name not in arguments.arms:
            continue
        scores_by_arm[name] = []
        for row in rows:
            item = Item(row["id"], row["video"], row["question"], row["choices"])
            choice = parse_choice(answer_question(item), item.choices)
            scores_by_arm[name].append(to_percent(choice == row["answer"]))
    print(f"{len(rows)} questions\n\n{format_report(scores_by_arm)}")
    if arguments.records:
        arguments.records.write_text(json.dumps(scores_by_arm), encoding="utf-8")


if __name__ == "__main__":
    main()
