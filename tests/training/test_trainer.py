import shutil

import pytest
import torch
from huggingface_hub import ModelCard
from safetensors.torch import load_file
from transformers import AutoModel, Trainer, TrainingArguments

from twm_hf import SoundPairs, TextPairs, TWMCollator, TWMModel, TWMTrainer
from twm_hf.data.clips import load_clips
from twm_hf.model import base_models


@pytest.fixture
def arguments_factory(tmp_path):
    """A function that returns `TrainingArguments` for one epoch. With `metric`, the best checkpoint is loaded."""

    def build_arguments(metric=None, **options):
        if metric:
            options |= {"eval_strategy": "epoch", "load_best_model_at_end": True, "metric_for_best_model": metric}
        return TrainingArguments(tmp_path / "run", num_train_epochs=1, save_strategy="epoch", use_cpu=True, **options)

    return build_arguments


@pytest.fixture
def pairs_factory(memory, manifest):
    """A function that returns the `TextPairs` of the first `clip_count` clips of `manifest`."""
    return lambda clip_count: TextPairs(load_clips(manifest)[:clip_count], memory, frames_per_clip=1)


@pytest.mark.parametrize("score", [1.0, float("nan")])
@pytest.mark.parametrize("is_dict", [False, True])
def test_train_without_improvement_keeps_starting_weights(memory, arguments_factory, pairs_factory, score, is_dict):
    pairs = pairs_factory(3)
    initial_weight = memory.model.projection.weight.clone()
    arguments = arguments_factory("subset_score" if is_dict else "score")
    validation = {"subset": pairs} if is_dict else pairs
    TWMTrainer(memory.model, arguments, None, pairs, validation, compute_metrics=lambda _: {"score": score}).train()
    assert memory.model.projection.weight.equal(initial_weight)


def test_train_with_worse_checkpoints_restores_starting_weights(memory, manifest, tmp_path):
    pairs = TextPairs(manifest, memory, frames_per_clip=1)
    initial_weight = memory.model.projection.weight.clone()
    arguments = TrainingArguments(
        tmp_path,
        num_train_epochs=2,
        learning_rate=0.01,
        eval_strategy="epoch",
        save_strategy="epoch",
        load_best_model_at_end=True,
        metric_for_best_model="loss",
        greater_is_better=True,  # Training reduces the loss, so every checkpoint counts as worse.
    )
    TWMTrainer(memory.model, arguments, None, pairs, pairs, memory.processor).train()
    assert memory.model.projection.weight.equal(initial_weight)
    assert "starting weights" in memory.model.config.training_runs[0]["settings"]["Weights kept"]


def test_train_with_cutoff_covering_all_clips_compares_recall_at_1(memory, arguments_factory, pairs_factory):
    pairs = pairs_factory(5)
    TWMTrainer(memory.model, arguments_factory("recall_at_5"), None, pairs, pairs).train()
    (run,) = memory.model.config.training_runs
    assert run["settings"]["Checkpoint metric"] == "recall_at_1"
    assert list(run["results"]) == ["recall_at_1"]


def test_train_with_single_validation_clip_raises(memory, arguments_factory, pairs_factory):
    trainer = TWMTrainer(memory.model, arguments_factory("recall_at_1"), None, pairs_factory(3), pairs_factory(1))
    with pytest.raises(ValueError, match="at least 2"):
        trainer.train()


def test_train_with_single_audio_validation_clip_raises(memory, manifest, arguments_factory):
    memory.model.add_audio("mel")
    pairs = SoundPairs(load_clips(manifest)[:1], memory)
    trainer = TWMTrainer(memory.model, arguments_factory("own_sound_accuracy"), None, pairs, pairs, memory.processor)
    with pytest.raises(ValueError, match="at least 2"):
        trainer.train()


def test_train_with_model_init_records_run_on_trained_model(encoder, arguments_factory, pairs_factory):
    trainer = TWMTrainer(
        args=arguments_factory(),
        train_dataset=pairs_factory(2),
        model_init=lambda: TWMModel.from_encoders(encoder("siglip")),
    )
    trainer.train()
    assert len(trainer.model.config.training_runs) == 1


def test_create_model_card_with_parent_arguments_writes_metadata(memory, arguments_factory, tmp_path):
    trainer = TWMTrainer(memory.model, arguments_factory())
    trainer.create_model_card(tags="first")
    trainer.create_model_card("en", "mit", ["second"], finetuned_from="org/base", dataset_tags="org/data")
    metadata = ModelCard.load(tmp_path / "run/README.md").data
    assert (metadata.language, metadata.license) == ("en", "mit")
    assert (metadata.base_model, metadata.datasets) == ("org/base", ["org/data"])
    assert metadata.tags[-2:] == ["first", "second"]


@pytest.fixture
def encoder_training(memory, arguments_factory, pairs_factory):
    """A function that changes the encoders with a fused optimizer, and freezes them again."""

    def train_encoders():
        memory.model.freeze_encoders(False)
        arguments = arguments_factory(optim="adamw_torch_fused", learning_rate=0.01)
        Trainer(memory.model, arguments, TWMCollator(memory.processor), pairs_factory(3)).train()
        memory.model.freeze_encoders(True)

    return train_encoders


@pytest.mark.parametrize("name", ["frame_features", "text_features"])
def test_text_pairs_after_fused_optimizer_have_new_features(pairs_factory, encoder_training, name):
    initial_features = pairs_factory(2)[0][name]
    encoder_training()
    assert (pairs_factory(2)[0][name] != initial_features).any()


def test_save_pretrained_after_fused_optimizer_stores_encoder(memory, encoder_training, tmp_path):
    with memory.model.use_interim_format():
        memory.model.save_pretrained(tmp_path / "before")
    encoder_training()
    with memory.model.use_interim_format():
        memory.model.save_pretrained(tmp_path / "after")
    torch.testing.assert_close(TWMModel.from_pretrained(tmp_path / "after").state_dict(), memory.model.state_dict())


def test_interim_checkpoint_loads_base_encoder_once_until_it_changes(encoder, tmp_path, monkeypatch):
    base_directory = shutil.copytree(encoder("siglip"), tmp_path / "base")
    model = TWMModel.from_encoders(str(base_directory))
    load_encoder = base_models.load_encoder
    load_calls = []

    def record_load(*arguments, **options):
        load_calls.append(arguments)
        return load_encoder(*arguments, **options)

    def save_and_list_encoder_keys():
        with model.use_interim_format():
            model.save_pretrained(tmp_path / "checkpoint")
        return [key for key in load_file(tmp_path / "checkpoint/model.safetensors") if "encoder" in key]

    monkeypatch.setattr(base_models, "load_encoder", record_load)
    assert not save_and_list_encoder_keys()
    assert not save_and_list_encoder_keys()
    assert len(load_calls) == 1

    changed_encoder = AutoModel.from_pretrained(base_directory)
    changed_encoder.logit_scale.detach().add_(1)
    changed_encoder.save_pretrained(tmp_path / "changed")
    (tmp_path / "changed/model.safetensors").replace(base_directory / "model.safetensors")
    assert save_and_list_encoder_keys()
