"""Activation checkpointing in the encoders of a `TWMModel`."""

import pytest
import torch
from peft import LoraConfig, get_peft_model
from transformers import Trainer, TrainingArguments

from tests.videos import render_scene
from twm_hf import TextPairs, TWMCollator, WorkingMemory

pytestmark = pytest.mark.filterwarnings("ignore:.*gradient_checkpointing.*deprecated:FutureWarning")

LORA_SETTINGS = {"r": 2, "target_modules": ["q_proj", "v_proj"], "init_lora_weights": False}


def select_trainable_weights(model, mode):
    """Configure `model` for the training `mode`, and return the object to train."""
    torch.manual_seed(0)
    if mode == "get_peft_model":
        return get_peft_model(model, LoraConfig(**LORA_SETTINGS))
    if mode == "add_lora":
        model.add_lora(**LORA_SETTINGS)
    else:
        model.freeze_encoders(mode == "frozen")
    return model


def run_backward(model, inputs):
    """Return the gradients by parameter name, and the number of elements that autograd saved."""
    saved_sizes = []

    def record_size(tensor):
        saved_sizes.append(tensor.numel())
        return tensor

    model.train().zero_grad()
    with torch.autograd.graph.saved_tensors_hooks(record_size, lambda tensor: tensor):
        loss = model(**inputs).loss
    loss.backward()
    gradients = {name: weight.grad for name, weight in model.named_parameters() if weight.grad is not None}
    return gradients, sum(saved_sizes)


@pytest.mark.parametrize("use_reentrant", [False, True])
@pytest.mark.parametrize(
    ("name", "mode"),
    [
        ("siglip", "frozen"),
        ("siglip", "unfrozen"),
        ("siglip", "add_lora"),
        ("siglip", "get_peft_model"),
        ("xclip", "add_lora"),
        ("videoprism", "get_peft_model"),
    ],
)
def test_checkpointing_enabled_gives_equal_gradients_from_fewer_activations(encoder, name, mode, use_reentrant):
    memory = WorkingMemory.from_pretrained(encoder(name))
    model = select_trainable_weights(memory.model, mode)
    inputs = memory.processor(images=[render_scene(0), render_scene(1)], text=["a cat", "a dog"])
    # The first training step replaces the pretrained logit scale by the temperature, which changes the graph.
    run_backward(model, inputs)
    expected_gradients, full_size = run_backward(model, inputs)

    model.gradient_checkpointing_enable({"use_reentrant": use_reentrant})
    gradients, checkpointed_size = run_backward(model, inputs)
    torch.testing.assert_close(gradients, expected_gradients)
    assert checkpointed_size == full_size if mode == "frozen" else checkpointed_size < full_size

    model.gradient_checkpointing_disable()
    assert run_backward(model, inputs)[1] == full_size


def test_checkpointing_enabled_before_add_lora_gives_adapter_gradients(memory):
    memory.model.gradient_checkpointing_enable({"use_reentrant": True})
    model = select_trainable_weights(memory.model, "add_lora")
    inputs = memory.processor(images=[render_scene(0), render_scene(1)], text=["a cat", "a dog"])
    gradients, _ = run_backward(model, inputs)
    assert {name for name, _ in model.named_parameters() if ".lora_" in name} <= gradients.keys()


@pytest.mark.parametrize("mode", ["frozen", "add_lora"])
def test_trainer_with_checkpointing_trains_equal_weights(encoder, manifest, tmp_path, mode):
    weights = []
    for is_enabled in (False, True):
        memory = WorkingMemory.from_pretrained(encoder("siglip"))
        model = select_trainable_weights(memory.model, mode)
        arguments = TrainingArguments(
            tmp_path, max_steps=2, save_strategy="no", use_cpu=True, gradient_checkpointing=is_enabled
        )
        dataset = TextPairs(manifest, memory, frames_per_clip=1, workers=1)
        Trainer(model, arguments, data_collator=TWMCollator(memory.processor), train_dataset=dataset).train()
        assert model.is_gradient_checkpointing == is_enabled
        weights.append(model.state_dict())
    torch.testing.assert_close(*weights)
