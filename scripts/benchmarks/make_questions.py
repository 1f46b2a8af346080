"""Write multiple-choice questions about labelled videos as a manifest for `twm evaluate`.

The questions are model-labelled, from human captions: those about haystacks from MSR-VTT's (Xu et al., 2016), and
data/real_questions.jsonl from those of the real videos that docs/benchmarks.md credits.
"""

import argparse
import random
from pathlib import Path

from json_lines import DATA_DIRECTORY, Row, read_json_lines, write_json_lines


def build_manifest_rows(questions: list[Row], spans_path: Path, *, include_span: bool) -> list[Row]:
    """Return a manifest row for each of `questions` whose clip or video is listed in the file at `spans_path`.

    The wrong choices are shuffled, and the correct answer cycles through the positions.
    """
    spans_by_name = {span.get("clip", span["video"]): span for span in read_json_lines(spans_path)}
    generator = random.Random(0)
    rows: list[Row] = []
    for question in questions:
        span = spans_by_name.get(question.get("clip") or question["video"])
        if span is None:
            continue
        choices = generator.sample(question["wrong"], len(question["wrong"]))
        answer_index = len(rows) % (len(choices) + 1)
        choices.insert(answer_index, question["answer"])
        row = {
            "id": question.get("clip", str(len(rows))),
            "video": str(spans_path.absolute().parent / span["video"]),
            "question": question["question"],
            "choices": choices,
            "answer": question["answer"],
        }
        if include_span:
            row |= {"start": span["start"], "end": span["end"]}
        rows.append(row)
    return rows


def main() -> None:
    """Write the manifest."""
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("spans", type=Path, help="the .jsonl file from make_haystack.py, or that of the real videos")
    parser.add_argument("out", type=Path)
    parser.add_argument("--questions", type=Path, default=DATA_DIRECTORY / "haystack_questions.jsonl")
    parser.add_argument("--within-span", action="store_true", help="limit each question to its clip, as an upper bound")
    arguments = parser.parse_args()
    questions = read_json_lines(arguments.questions)
    rows = build_manifest_rows(questions, arguments.spans, include_span=arguments.within_span)
    write_json_lines(arguments.out, rows)
    print(f"{len(rows)} questions")


if __name__ == "__main__":
    main()
