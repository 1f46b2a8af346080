"""Fit the scoring head of `twm_hf.BASE_CHECKPOINT`, or that of any other encoder, on short videos and news.

Each label file is JSON Lines with `video` (relative to the file), `query` and `spans`. A news row also has `set`.
"""

import argparse
import json
import tempfile
from pathlib import Path
from typing import Any

import numpy as np
from benchmarks.embedding_store import load_memory
from benchmarks.json_lines import read_json_lines
from torch.utils.data import ConcatDataset

from twm_hf import BASE_CHECKPOINT, TWMModel, WorkingMemory
from twm_hf.model import DEFAULT_ENCODER
from twm_hf.model.base_checkpoint import save_base_checkpoint
from twm_hf.model.card import CARD_NAME, build_model_card
from twm_hf.training import MomentDataset, TWMTrainer
from twm_hf.training.config import TrainingConfig
from twm_hf.training.config_loader import load_config
from twm_hf.training.moment_validation import decode_queries

type Row = dict[str, Any]

_CONFIG_PATH = "configs/base_checkpoint.yaml"
# The other weights keep their initial values. If they are fitted too, every moment in a long video becomes as long as
# a news story, and short videos lose hits and mIoU. Those of `visual` were fitted on more kinds of queries than these.
_FITTED_WEIGHTS = ("spans.dip_penalty", "spans.wide_rise_weight", "presence.confidence_slope")
# The presence threshold is set so that this fraction of the short videos' queries is found.
_FOUND_FRACTION = 0.91
_TERMS = "non-commercial research only"
_DATASETS = (
    "ActivityNet Captions (Krishna et al. 2017)",
    "UCA over UCF-Crime (Yuan et al. 2024; Sultani et al. 2018)",
    "Charades-STA (Gao et al. 2017)",
    "QVHighlights (Lei et al. 2021)",
    "COIN",
    "HTV news, through the Ho Chi Minh City AI Challenge, with the labels of nguyennhan2006/AIC2026_Nam_thang_ay",
)


def read_rows(path: Path) -> list[Row]:
    """Return the rows of the label file at `path`, with the video paths resolved."""
    return [row | {"video": str(path.parent / row["video"])} for row in read_json_lines(path)]


def build_news_rows(rows: list[Row], videos: set[str], source_videos: set[str]) -> list[Row]:
    """Return the `rows` of `videos`, and for each video the descriptions of the other `source_videos` as absent.

    Only a description names one story. The other queries, such as "segments with natural hazards", recur.
    """
    descriptions = [row for row in rows if row["set"] == "description" and row["video"] in source_videos]
    present_rows = [row for row in rows if row["video"] in videos]
    absent_rows = [
        row | {"video": video, "spans": []} for video in sorted(videos) for row in descriptions if row["video"] != video
    ]
    return present_rows + absent_rows


def calibrate_threshold(model: TWMModel, dataset: MomentDataset) -> None:
    """Shift `visual.base_threshold` until `_FOUND_FRACTION` of the present queries of `dataset` are found."""
    present_logits = [result.presence_logit for result in decode_queries(model, dataset) if result.true_spans]
    offset = float(np.quantile(present_logits, 1 - _FOUND_FRACTION))
    visual = model.scoring_head.visual
    visual.set_values(base_threshold=visual.get_values()["base_threshold"] + offset)


def fit_scoring_head(
    memory: WorkingMemory, config: TrainingConfig, short_rows: list[Row], news_rows: list[Row], validation_video: str
) -> dict[str, Any]:
    """Train `memory.model` in place on all rows but those of `validation_video`, and return the record of the run."""
    training_videos = {row["video"] for row in news_rows} - {validation_video}
    short_set = MomentDataset(short_rows, memory, absent_ratio=config.data.absent_ratio)
    news_set = MomentDataset(build_news_rows(news_rows, training_videos, training_videos), memory, absent_ratio=0)
    validation_rows = build_news_rows(news_rows, {validation_video}, training_videos)
    validation_set = MomentDataset(validation_rows, memory, absent_ratio=0)
    if unreadable_clips := short_set.unreadable + news_set.unreadable:
        raise ValueError(f"The recipe needs every video, but these cannot be read: {unreadable_clips}.")
    news_repeat_count = max(1, round(len(short_set) / len(news_set)))

    calibrate_threshold(memory.model, short_set)
    for name, weight in memory.model.scoring_head.named_parameters():
        weight.requires_grad_(name.replace(".raw_", ".") in _FITTED_WEIGHTS)
    memory.model.moment_loss = config.build_moment_loss()
    trainer = TWMTrainer(
        memory.model,
        config.build_training_arguments(validation_clip_count=0, use_cpu=memory.model.device.type == "cpu"),
        train_dataset=ConcatDataset([short_set, *[news_set] * news_repeat_count]),
        eval_dataset=validation_set,
        processing_class=memory.processor,
        data_name="short videos and television news",
    )
    trainer.train()

    record = memory.model.config.training_runs[-1]
    record["settings"]["Training data"] = (
        f"{len(short_set)} queries on {len(short_set.clips)} short videos; "
        f"{len(news_set)} on {len(news_set.clips)} news programmes, repeated {news_repeat_count} times"
    )
    record["settings"]["Fitted weights"] = ", ".join(["visual.base_threshold", *_FITTED_WEIGHTS])
    record["datasets"] = [{"name": name, "terms": _TERMS} for name in _DATASETS]
    record["evaluation"] = (
        f"Measured in percent on the news programme {Path(validation_video).stem}, which was left out of the fit. "
        "It did take part in choosing the hyperparameters and the initial presence thresholds, so the figures are "
        "optimistic."
    )
    return record


def main() -> None:
    """Fit the head, save the checkpoint with its card, and print the record of the run."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("short_labels", type=Path, help="the label file of the short videos")
    parser.add_argument("news_labels", type=Path, help="the label file of at least three news programmes")
    parser.add_argument("overrides", nargs="*", metavar="KEY=VALUE", help=f"overrides of {_CONFIG_PATH}")
    parser.add_argument("--encoder", default=DEFAULT_ENCODER, help="a dual encoder, or a trained TWM checkpoint")
    parser.add_argument("--validation-video", default="L21_V003.mp4", help="the news programme to leave out")
    parser.add_argument("--output", type=Path, help="save to this directory instead of replacing the base checkpoint")
    parser.add_argument("--store", type=Path, help="store embeddings in this directory for reuse")
    arguments = parser.parse_intermixed_args()
    if arguments.encoder != DEFAULT_ENCODER and arguments.output is None:
        parser.error(f"--encoder {arguments.encoder} needs --output, because the base checkpoint is {DEFAULT_ENCODER}.")
    short_rows = read_rows(arguments.short_labels)
    news_rows = read_rows(arguments.news_labels)
    validation_video = str(arguments.news_labels.parent / arguments.validation_video)
    if not any(row["video"] == validation_video for row in news_rows):
        parser.error(f"--validation-video {arguments.validation_video} is not in {arguments.news_labels}.")

    with tempfile.TemporaryDirectory() as run_directory:
        config = load_config(TrainingConfig, _CONFIG_PATH, [f"output_dir={run_directory}", *arguments.overrides])
        memory = load_memory(arguments.encoder, store_directory=arguments.store, cache_dir=arguments.store)
        record = fit_scoring_head(memory, config, short_rows, news_rows, validation_video)
    if arguments.output:
        memory.save_pretrained(arguments.output, store_encoders=False)
        build_model_card(memory.model.config, arguments.output.name).save(arguments.output / CARD_NAME)
    else:
        save_base_checkpoint(memory.model, memory.processor, BASE_CHECKPOINT)
        memory.encoder.save_fixed_embeddings(BASE_CHECKPOINT)
    print(json.dumps(record, indent=1))


if __name__ == "__main__":
    main()
