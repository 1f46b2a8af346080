"""Train the audio engine on one manifest, and measure on another how often a frame picks its own audio out of 12."""

import argparse
import sys
import tempfile
from contextlib import redirect_stdout
from itertools import product

import numpy as np
from reporting import format_interval
from transformers import set_seed

from twm_hf import BASE_CHECKPOINT, SoundPairs, TWMTrainer, WorkingMemory
from twm_hf.training.config import TrainingConfig
from twm_hf.training.config_loader import load_config


def train_audio_engine(memory: WorkingMemory, config: TrainingConfig, dataset: SoundPairs, seed: int) -> None:
    """Train `memory.model` on `dataset` with the settings of `config`, without saving checkpoints."""
    with tempfile.TemporaryDirectory() as output_directory, redirect_stdout(sys.stderr):
        config.output_dir = output_directory
        config.training |= {"seed": seed, "save_strategy": "no"}
        use_cpu = memory.model.device.type == "cpu"
        training_arguments = config.build_training_arguments(validation_clip_count=0, use_cpu=use_cpu)
        TWMTrainer(memory.model, training_arguments, processing_class=memory.processor, train_dataset=dataset).train()


def main() -> None:
    """Print the accuracy for each audio trunk, with and without the visual query."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("config", help="a training config, which names the training manifest")
    parser.add_argument("test", help="the test manifest")
    parser.add_argument("overrides", nargs="*", metavar="KEY=VALUE")
    parser.add_argument("--trunks", nargs="+", default=["mel", "openai/whisper-tiny"])
    parser.add_argument("--seeds", type=int, default=3, help="how many training runs each row averages")
    arguments = parser.parse_args()
    config = load_config(TrainingConfig, arguments.config, arguments.overrides)
    memory = WorkingMemory.from_pretrained(config.model.checkpoint or config.model.vision or BASE_CHECKPOINT)

    print("| Trunk | Visual query | Accuracy % (95%) | Each seed |\n|---|---|---|---|")
    for trunk, visual_query in product(arguments.trunks, (True, False)):
        accuracies_by_seed = []
        for seed in range(arguments.seeds):
            set_seed(seed)
            memory.model.add_audio(trunk, visual_query=visual_query)
            # The extracted features do not depend on the seed.
            if seed == 0:
                memory.processor.add_audio(trunk)
                train_dataset = SoundPairs(config.data.train, memory)
                test_dataset = SoundPairs(arguments.test, memory)
            train_audio_engine(memory, config, train_dataset, seed)
            accuracies_by_seed.append(100 * test_dataset.compute_audio_accuracy(memory.model.eval()))
        interval = format_interval(np.mean(accuracies_by_seed, axis=0))
        seed_means = ", ".join(f"{accuracies.mean():.1f}" for accuracies in accuracies_by_seed)
        print(f"| {trunk} | {'yes' if visual_query else 'no'} | {interval} | {seed_means} |", flush=True)


if __name__ == "__main__":
    main()
