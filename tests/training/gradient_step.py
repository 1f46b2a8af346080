"""Computes the loss and the gradients of one training step. As a script, it runs in each of several processes."""

import sys
from pathlib import Path

import torch
from torch.utils.data import Subset
from transformers import Trainer, TrainerCallback, TrainingArguments, set_seed

from twm_hf import SoundPairs, TextPairs, TWMCollator, TWMModel, TWMProcessor, WorkingMemory

TOTAL_BATCH_SIZE = 12


class GradientRecorder(TrainerCallback):
    def on_pre_optimizer_step(self, args, state, control, model, **kwargs):
        self.gradients = {
            name: weight.grad.clone() for name, weight in model.named_parameters() if weight.grad is not None
        }


def compute_gradients(encoder_path, manifest, output_directory, process_count, modality):
    """Return the "loss" and each parameter's gradient for one batch, which is divided among the processes."""
    arguments = TrainingArguments(
        output_directory,
        max_steps=1,
        logging_steps=1,
        per_device_train_batch_size=TOTAL_BATCH_SIZE // process_count,
        use_cpu=True,
        max_grad_norm=0,
        save_strategy="no",
    )
    assert arguments.world_size == process_count
    set_seed(0)
    model = TWMModel.from_encoders(encoder_path, audio="mel")
    processor = TWMProcessor.from_encoders(encoder_path, audio="mel")
    model.audio_engine.dropout.p = 0
    model.freeze_encoders(modality == "audio")
    memory = WorkingMemory(model, processor)
    dataset = SoundPairs(manifest, memory) if modality == "audio" else TextPairs(manifest, memory, frames_per_clip=2)
    recorder = GradientRecorder()
    batch = Subset(dataset, range(TOTAL_BATCH_SIZE))
    trainer = Trainer(model, arguments, TWMCollator(processor), batch, callbacks=[recorder])
    loss = trainer.train().training_loss
    return {"loss": torch.tensor(loss), **recorder.gradients}


def main():
    encoder_path, manifest, output_directory, process_count = sys.argv[1:]
    results = {
        modality: compute_gradients(encoder_path, manifest, output_directory, int(process_count), modality)
        for modality in ("text", "audio")
    }
    if torch.distributed.get_rank() == 0:
        torch.save(results, Path(output_directory, "results.pt"))
    torch.distributed.destroy_process_group()


if __name__ == "__main__":
    main()
