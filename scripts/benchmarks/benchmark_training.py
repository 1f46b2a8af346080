"""Measure the text-to-video recall of checkpoints on a manifest, or time an epoch with and without cached features."""

import argparse
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager, redirect_stdout

from transformers import TrainingArguments

from twm_hf import TextPairs, TWMTrainer, WorkingMemory
from twm_hf.data.clips import Clip, load_clips

_BATCH_SIZE = 16


def prepare_dataset(memory: WorkingMemory, clips: list[Clip], frames_per_clip: int, *, cached: bool) -> TextPairs:
    """Return a dataset of cached features, or else of pixels. The encoders are frozen afterwards in both cases."""
    # The dataset caches features only if the encoders are frozen when it is built.
    memory.model.freeze_encoders(cached)
    dataset = TextPairs(clips, memory, frames_per_clip=frames_per_clip)
    memory.model.freeze_encoders()
    return dataset


@contextmanager
def create_trainer(memory: WorkingMemory, dataset: TextPairs) -> Iterator[TWMTrainer]:
    """Yield a trainer for one epoch over `dataset`, which saves nothing and logs to stderr."""
    with tempfile.TemporaryDirectory() as output_directory, redirect_stdout(sys.stderr):
        training_arguments = TrainingArguments(
            output_directory, num_train_epochs=1, per_device_train_batch_size=_BATCH_SIZE, save_strategy="no"
        )
        yield TWMTrainer(memory.model, training_arguments, processing_class=memory.processor, train_dataset=dataset)


def measure_recall(memory: WorkingMemory, dataset: TextPairs) -> str:
    """Return the recall at each rank, as in "R@1 25.0, R@5 60.0"."""
    with create_trainer(memory, dataset) as trainer:
        metrics = trainer.evaluate(dataset)
    recalls_by_rank = {name.rpartition("_")[2]: value for name, value in metrics.items() if "recall" in name}
    return ", ".join(f"R@{rank} {recall:.1f}" for rank, recall in recalls_by_rank.items())


def measure_epoch_seconds(memory: WorkingMemory, dataset: TextPairs) -> float:
    """Train for one epoch, and return the elapsed seconds."""
    with create_trainer(memory, dataset) as trainer:
        start_time = time.perf_counter()
        trainer.train()
        return time.perf_counter() - start_time


def main() -> None:
    """Print the requested measurement for each model."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("measure", choices=("recall", "epoch"))
    parser.add_argument("manifest")
    parser.add_argument("models", nargs="+")
    parser.add_argument("--frames-per-clip", type=int, default=4)
    arguments = parser.parse_args()
    clips = load_clips(arguments.manifest)
    cache_settings = (True,) if arguments.measure == "recall" else (True, False)
    for model_name in arguments.models:
        memory = WorkingMemory.from_pretrained(model_name)
        for cached in cache_settings:
            dataset = prepare_dataset(memory, clips, arguments.frames_per_clip, cached=cached)
            if arguments.measure == "recall":
                result = measure_recall(memory, dataset)
            else:
                result = f"{measure_epoch_seconds(memory, dataset):.2f} s, cached={cached}"
            print(f"{model_name}, {len(dataset)} texts, {len(dataset.clips)} clips: {result}", flush=True)


if __name__ == "__main__":
    main()
