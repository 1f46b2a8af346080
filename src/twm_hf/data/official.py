"""Official annotation files: MSR-VTT, MUSIC-AVQA and Condensed Movies."""

import json
import re
from collections.abc import Iterator
from typing import Any

from datasets import Dataset

from .annotation_files import Directory, build_dataset, lookup_split, open_annotation_json, read_annotation_table

_MSRVTT_TRAIN_FILE = "train_val_videodatainfo.json"
_MSRVTT_TEST_FILE = "test_videodatainfo.json"
_MSRVTT_SPLITS = {
    "train": {"train"},
    "validation": {"validate"},
    "test": {"test"},
    "all": {"train", "validate", "test"},
}
_MSRVTT_1KA_FILES = {
    "train": "MSRVTT_train.9k.csv",
    "train-7k": "MSRVTT_train.7k.csv",
    "test": "MSRVTT_JSFUSION_test.csv",
}
_AVQA_FILES = {"train": "avqa-train.json", "validation": "avqa-val.json", "test": "avqa-test.json"}
_AVQA_V2_STEMS = {
    "train": "train_balance",
    "test": "test_balance",
    "train-bias": "train_bias",
    "test-bias": "test_bias",
}
_CMD_SPLITS = {"train": "train", "validation": "val", "test": "test"}
_PLACEHOLDER = re.compile(r"<\w+>")


def load_msrvtt(annotations: Directory, videos: Directory, split: str = "test") -> Dataset:
    """Load MSR-VTT (Xu et al., 2016), with 20 captions for each video.

    Args:
        annotations: The directory that contains the official annotation files, at any depth.
        videos: The directory that contains the videos, at any depth.
        split: "train", "validation", "test" or "all".

    Returns:
        A data set with the columns of a manifest.

    Raises:
        FileNotFoundError: An annotation file is missing.
        ValueError: `split` is unknown or empty, or a file is not in the official format.
    """
    rows = _iterate_msrvtt_captions(annotations, lookup_split(_MSRVTT_SPLITS, split))
    return build_dataset(rows, videos)


def load_msrvtt_1ka(annotations: Directory, videos: Directory, split: str = "test") -> Dataset:
    """Load the 1k-A splits of MSR-VTT (Yu et al., 2018).

    Args:
        annotations: The directory that contains the official annotation files, at any depth.
        videos: The directory that contains the videos, at any depth.
        split: "test", with one query for each video, or "train" or "train-7k", with all captions.

    Returns:
        A data set with the columns of a manifest.

    Raises:
        FileNotFoundError: An annotation file is missing.
        ValueError: `split` is unknown or empty, or a file is not in the official format.
    """
    filename = lookup_split(_MSRVTT_1KA_FILES, split)
    if split == "test":
        queries = read_annotation_table(annotations, filename, "key", "video_id", "sentence")
        return build_dataset(({"id": key, "video": video, "text": text} for key, video, text in queries), videos)
    video_ids = {video for (video,) in read_annotation_table(annotations, filename, "video_id")}
    rows = _iterate_msrvtt_captions(annotations, _MSRVTT_SPLITS["all"])
    return build_dataset((row for row in rows if row["video"] in video_ids), videos)


def _iterate_msrvtt_captions(annotations: Directory, splits: set[str]) -> Iterator[dict[str, Any]]:
    """Yield the video id and the text of each MSR-VTT caption in the official `splits`."""
    filenames = {_MSRVTT_TEST_FILE if split == "test" else _MSRVTT_TRAIN_FILE for split in splits}
    for filename in sorted(filenames):
        with open_annotation_json(annotations, filename) as document:
            video_ids = {video["video_id"] for video in document["videos"] if video["split"] in splits}
            yield from (
                {"video": sentence["video_id"], "text": sentence["caption"].strip()}
                for sentence in document["sentences"]
                if sentence["video_id"] in video_ids
            )


def load_music_avqa(annotations: Directory, videos: Directory, split: str = "test") -> Dataset:
    """Load MUSIC-AVQA (Li et al., 2022). The corrected files in json_update/ have priority.

    Args:
        annotations: The directory that contains the official annotation files, at any depth.
        videos: The directory that contains the videos, at any depth.
        split: "train", "validation" or "test".

    Returns:
        A data set with the columns of a manifest.

    Raises:
        FileNotFoundError: An annotation file is missing.
        ValueError: `split` is unknown or empty, or a file is not in the official format.
    """
    name = lookup_split(_AVQA_FILES, split)
    return _load_avqa_questions(annotations, videos, split, f"json_update/{name}", name)


def load_music_avqa_v2(annotations: Directory, videos: Directory, split: str = "test") -> Dataset:
    """Load MUSIC-AVQA v2.0 (Liu et al., 2024).

    Args:
        annotations: The directory that contains the official annotation files, at any depth.
        videos: The directory that contains the videos, at any depth.
        split: The balanced "train" or "test", or "train-bias" or "test-bias".

    Returns:
        A data set with the columns of a manifest.

    Raises:
        FileNotFoundError: An annotation file is missing.
        ValueError: `split` is unknown or empty, or a file is not in the official format.
    """
    return _load_avqa_questions(annotations, videos, split, f"{lookup_split(_AVQA_V2_STEMS, split)}.json")


def _load_avqa_questions(annotations: Directory, videos: Directory, split: str, *patterns: str) -> Dataset:
    """Load the MUSIC-AVQA questions from the first file that matches one of `patterns`."""
    with open_annotation_json(annotations, *patterns) as questions:
        # Many questions of v2.0 have no question_id, so the index in the file is the id.
        rows = [
            {
                "id": f"{split}_{index}",
                "video": question["video_id"],
                "text": _fill_template(question["question_content"], _parse_list(question["templ_values"])),
                "answer": question["anser"],
                "type": "/".join(_parse_list(question["type"])),
            }
            for index, question in enumerate(questions)
            if not question.get("question_deleted")
        ]
    return build_dataset(rows, videos)


def _parse_list(value: Any) -> list[str]:
    """Return `value` as a list. Most lists in MUSIC-AVQA are JSON inside a string, but not all."""
    return list(json.loads(value) if isinstance(value, str) else value)


def _fill_template(template: str, values: list[str]) -> str:
    """Replace the placeholders of `template`, such as <Object>, with `values`, in order."""
    if len(_PLACEHOLDER.findall(template)) != len(values):
        raise ValueError(f"the values {values} do not fit the question {template!r}")
    value_iterator = iter(values)
    return _PLACEHOLDER.sub(lambda _: next(value_iterator).replace("_", " "), template).strip()


def load_cmd(annotations: Directory, videos: Directory, split: str = "test") -> Dataset:
    """Load the clips of Condensed Movies (Bain et al., 2020) that have a description.

    Args:
        annotations: The directory that contains the official annotation files, at any depth.
        videos: The directory that contains the videos, at any depth.
        split: "train", "validation" or "test".

    Returns:
        A data set with the columns of a manifest.

    Raises:
        FileNotFoundError: An annotation file is missing.
        ValueError: `split` is unknown or empty, or a file is not in the official format.
    """
    official_split = lookup_split(_CMD_SPLITS, split)
    movie_splits = read_annotation_table(annotations, "split.csv", "imdbid", "split")
    movies = {movie for movie, movie_split in movie_splits if movie_split == official_split}
    descriptions = read_annotation_table(annotations, "descriptions.csv", "imdbid", "videoid", "description")
    rows = ({"id": clip, "video": clip, "text": text} for movie, clip, text in descriptions if movie in movies)
    return build_dataset(rows, videos)
