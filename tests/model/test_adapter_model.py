"""peft adapters on a `TWMModel`: search, training, saving and loading, by each way of adding one."""

import json
import pickle
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import pytest
import torch
from peft import IA3Config, LoraConfig, PeftModel, get_peft_model
from safetensors.torch import load_file
from transformers import AutoModel, Trainer, TrainingArguments

from tests.tiers import mark_slow_except
from tests.videos import render_scene, write_video
from twm_hf import MomentDataset, TextPairs, TWMCollator, TWMModel, VideoIndex, WorkingMemory
from twm_hf.model.adapter_layers import get_active_module
from twm_hf.runtime.int8 import supports_int8

pytestmark = pytest.mark.usefixtures("unpatched_visual_evidence")

ROUTES = ["add_lora", "add_adapter", "get_peft_model"]
TARGET_MODULES = ["q_proj", "v_proj"]
FRAMES = [render_scene(seed, (56, 56)) for seed in range(3)]


def add_adapter(model, route, **settings):
    """Add a LoRA adapter with random weights, and return the object that a user of `route` trains."""
    torch.manual_seed(1)
    settings = {"r": 2, "init_lora_weights": False} | settings
    if route == "add_lora":
        model.add_lora(**settings)
        return model
    config = LoraConfig(**{"target_modules": TARGET_MODULES} | settings)
    if route == "get_peft_model":
        return get_peft_model(model, config)
    model.add_adapter(config)
    return model


@contextmanager
def disable_adapter(model):
    if isinstance(model, PeftModel):
        with model.disable_adapter():
            yield
    else:
        model.disable_adapters()
        yield
        model.enable_adapters()


def compute_cosines(memory):
    """Return the cosines of `FRAMES` to a text, as search computes them."""
    encoder = memory.encoder
    return encoder.project(encoder.encode_frames(FRAMES)) @ encoder.embed_query("a cat")


@torch.no_grad()
def compute_forward_cosines(memory):
    """Return the same cosines from the model's own forward pass."""
    output = memory.model.eval()(**memory.processor(images=FRAMES, text="a cat"))
    return (output.video_embeds @ output.text_embeds[0]).numpy()


def search_video(memory, video):
    selection = memory.select(video, "a cat", 2, evidence="picture")
    return np.asarray(selection.relevance).tolist(), selection.confidence


def create_trainer(model, memory, manifest, output_directory, **options):
    options = {"max_steps": 2, "learning_rate": 1e-2, "save_strategy": "no", "per_device_train_batch_size": 4} | options
    arguments = TrainingArguments(output_directory, use_cpu=True, disable_tqdm=True, **options)
    dataset = TextPairs(manifest, memory, frames_per_clip=1, workers=1)
    return Trainer(model, arguments, data_collator=TWMCollator(memory.processor), train_dataset=dataset)


def list_trainable_names(model):
    return [name for name, weight in model.named_parameters() if weight.requires_grad]


@pytest.fixture
def short_video(tmp_path):
    return write_video(tmp_path / "short.mp4", [(seed, 2) for seed in range(4)])


@pytest.fixture
def checkpoint(memory, tmp_path):
    memory.save_pretrained(tmp_path / "base")
    return tmp_path / "base"


@pytest.mark.parametrize("route", ROUTES)
def test_adapter_by_default_trains_lora_projection_and_head_only(memory, route):
    add_adapter(memory.model, route)
    groups = {"lora" if ".lora_" in name else name.split(".default.")[0] for name in list_trainable_names(memory.model)}
    assert groups == {"lora", "projection.modules_to_save", "scoring_head.modules_to_save"}


def test_adapter_with_empty_modules_to_save_trains_lora_only(memory):
    add_adapter(memory.model, "get_peft_model", modules_to_save=[])
    assert all(".lora_" in name for name in list_trainable_names(memory.model))


@pytest.mark.parametrize(("dtype", "tolerance"), [("float32", 1e-5), ("int8", 0.05)])
@pytest.mark.parametrize("route", ["add_lora", "get_peft_model"])
def test_search_with_adapter_disabled_and_enabled_follows_adapter(encoder, short_video, route, dtype, tolerance):
    if dtype == "int8" and not supports_int8():
        pytest.skip("int8 is not supported on this CPU")
    memory = WorkingMemory.from_pretrained(encoder("siglip"), dtype=dtype)
    base_result = search_video(memory, short_video)
    base_cosines = compute_cosines(memory)
    base_keys = memory.encoder.identity, memory.encoder.digest

    model = add_adapter(memory.model, route)
    adapted_result = search_video(memory, short_video)
    assert adapted_result != base_result
    assert memory.encoder.precision == dtype
    assert compute_cosines(memory) != pytest.approx(base_cosines, abs=2 * tolerance)
    assert compute_cosines(memory) == pytest.approx(compute_forward_cosines(memory), abs=tolerance)
    assert set(base_keys).isdisjoint([memory.encoder.identity, memory.encoder.digest])

    with disable_adapter(model):
        assert search_video(memory, short_video) == base_result
        assert (memory.encoder.identity, memory.encoder.digest) == base_keys
    assert search_video(memory, short_video) == adapted_result


@pytest.mark.parametrize(
    "config",
    [
        LoraConfig(r=2, target_modules="all-linear", init_lora_weights=False),
        LoraConfig(r=2, target_modules=["fc1", "patch_embedding"], use_dora=True, init_lora_weights=False),
        LoraConfig(r=2, target_modules=["out_proj"], lora_dropout=0.5, init_lora_weights=False),
        LoraConfig(r=2, target_modules=["q_proj"], modules_to_save=["post_layernorm"], init_lora_weights=False),
        IA3Config(target_modules=["v_proj", "fc2"], feedforward_modules=["fc2"], init_ia3_weights=False),
    ],
    ids=["all-linear", "dora", "out_proj", "modules_to_save", "ia3"],
)
def test_search_with_other_adapter_types_equals_forward_and_reloaded_model(encoder, config, tmp_path):
    memory = WorkingMemory.from_pretrained(encoder("siglip"), dtype="float32")
    get_peft_model(memory.model, config)
    cosines = compute_cosines(memory)
    assert cosines == pytest.approx(compute_forward_cosines(memory), abs=1e-5)
    with memory.model.use_interim_format():
        memory.save_pretrained(tmp_path)
    assert compute_cosines(WorkingMemory.from_pretrained(tmp_path, dtype="float32")) == pytest.approx(cosines, abs=1e-6)


def test_search_after_adapter_is_switched_or_rescaled_equals_forward(encoder):
    memory = WorkingMemory.from_pretrained(encoder("siglip"), dtype="float32")
    model = add_adapter(memory.model, "get_peft_model")
    model.add_adapter("second", LoraConfig(r=2, target_modules=["fc1"], init_lora_weights=False))
    layer = memory.model.vision_encoder.vision_model.encoder.layers[0].mlp.fc1
    digests = {memory.encoder.digest}
    for change_adapter in (lambda: model.set_adapter("second"), lambda: layer.set_scale("second", 0.5)):
        change_adapter()
        assert compute_cosines(memory) == pytest.approx(compute_forward_cosines(memory), abs=1e-5)
        digests.add(memory.encoder.digest)
    assert len(digests) == 3


def test_search_with_merged_adapter_equals_unmerged_and_disabled_equals_base(encoder, tmp_path):
    memory = WorkingMemory.from_pretrained(encoder("siglip"), dtype="float32")
    base_cosines = compute_cosines(memory)
    model = add_adapter(memory.model, "get_peft_model")
    adapted_cosines = compute_cosines(memory)

    model.merge_adapter()
    assert compute_cosines(memory) == pytest.approx(adapted_cosines, abs=1e-5)
    with pytest.raises(ValueError, match=r"\['default'\] are merged"):
        memory.save_pretrained(tmp_path)
    with model.disable_adapter():
        assert compute_cosines(memory) == pytest.approx(base_cosines, abs=1e-5)


def test_index_built_without_adapter_accepts_only_disabled_adapter(memory, short_video, tmp_path):
    index = VideoIndex(tmp_path / "videos.index", memory)
    index.add(short_video, evidence="picture")
    model = add_adapter(memory.model, "get_peft_model")
    with pytest.raises(ValueError, match="other weights"):
        index.search("a cat", evidence="picture")
    with model.disable_adapter():
        assert len(index.search("a cat", evidence="picture", found_only=False)) == 1


@pytest.mark.parametrize("route", mark_slow_except(ROUTES, "add_lora"))
def test_trained_adapter_reloads_with_equal_results_and_disables_to_base(
    checkpoint, manifest, short_video, tmp_path, route
):
    memory = WorkingMemory.from_pretrained(checkpoint)
    base_result = search_video(memory, short_video)
    model = add_adapter(memory.model, route, init_lora_weights=True)
    create_trainer(model, memory, manifest, tmp_path / "run").train()
    get_active_module(memory.model.scoring_head).spans.set_values(cut_weight=0.123)
    trained_result = search_video(memory, short_video)
    assert trained_result != base_result
    assert memory.model.active_pairs_trained > 0

    model.save_pretrained(tmp_path / "trained")
    loaded = AutoModel.from_pretrained(tmp_path / "trained")
    assert loaded.active_pairs_trained == memory.model.active_pairs_trained
    assert loaded.scoring_head.spans.get_values() == memory.model.scoring_head.spans.get_values()
    assert search_video(WorkingMemory(loaded, memory.processor, cache_dir=False), short_video) == trained_result
    with disable_adapter(model):
        assert memory.model.active_pairs_trained == 0
        assert search_video(memory, short_video) == base_result


@pytest.mark.parametrize("route", mark_slow_except(ROUTES, "add_lora"))
def test_trainer_with_adapter_resumes_to_equal_weights(encoder, manifest, tmp_path, route):
    weights = []
    for resumed_checkpoint in (None, str(tmp_path / "checkpoint-2")):
        memory = WorkingMemory.from_pretrained(encoder("siglip"))
        model = add_adapter(memory.model, route)
        trainer = create_trainer(model, memory, manifest, tmp_path, max_steps=4, save_strategy="steps", save_steps=2)
        trainer.train(resume_from_checkpoint=resumed_checkpoint)
        weights.append(memory.model.state_dict())
    torch.testing.assert_close(*weights)


def test_moment_training_with_frozen_adapter_changes_only_adapter_head(memory, short_video, tmp_path):
    base_result = search_video(memory, short_video)
    model = add_adapter(memory.model, "add_lora")
    model.freeze_encoders()
    initial_values = model.scoring_head.spans.get_values()
    dataset = MomentDataset([{"video": str(short_video), "text": "a cat", "spans": [[2, 4]]}], memory)
    arguments = TrainingArguments(tmp_path, max_steps=2, learning_rate=1e-3, save_strategy="no", use_cpu=True)
    Trainer(model, arguments, data_collator=TWMCollator(memory.processor), train_dataset=dataset).train()
    assert memory.encoder.head.spans.get_values() != pytest.approx(initial_values)
    with disable_adapter(model):
        assert search_video(memory, short_video) == base_result


def test_checkpoint_with_referenced_encoder_stores_only_adapter_weights(encoder, local_hub, tmp_path):
    local_hub.repos["org/encoder"] = {path.name: path.read_bytes() for path in Path(encoder("siglip")).iterdir()}
    memory = WorkingMemory.from_pretrained("org/encoder")
    add_adapter(memory.model, "add_lora")
    memory.save_pretrained(tmp_path / "small", store_encoders=False)

    encoder_names = [name for name in load_file(tmp_path / "small/model.safetensors") if "_encoder." in name]
    assert encoder_names
    assert all(".lora_" in name for name in encoder_names)
    loaded = AutoModel.from_pretrained(tmp_path / "small")
    torch.testing.assert_close(loaded.state_dict(), memory.model.state_dict(), rtol=0, atol=0)
    assert list_trainable_names(loaded) == list_trainable_names(memory.model)


def test_checkpoint_with_several_adapters_restores_active_and_frozen_state(checkpoint, tmp_path):
    memory = WorkingMemory.from_pretrained(checkpoint)
    add_adapter(memory.model, "add_adapter")
    with pytest.warns(UserWarning, match="multiple adapters"):
        memory.model.add_adapter(LoraConfig(r=1, target_modules=["fc1"], init_lora_weights=False), "second")
    memory.model.set_adapter("default")
    memory.model.freeze_encoders()
    memory.save_pretrained(tmp_path / "saved")

    assert str(tmp_path) not in (tmp_path / "saved/config.json").read_text()
    loaded = WorkingMemory.from_pretrained(tmp_path / "saved")
    assert loaded.encoder.digest == memory.encoder.digest
    assert list_trainable_names(loaded.model) == list_trainable_names(memory.model)
    loaded.model.add_lora()
    assert any("lora_A.default" in name for name in list_trainable_names(loaded.model))
    assert set(loaded.model.peft_config) == {"default", "second"}


@pytest.mark.parametrize("base_format", ["encoder", "checkpoint", "interim"])
def test_peft_directory_without_processor_loads_with_its_base(encoder, memory, short_video, tmp_path, base_format):
    base_name = encoder("siglip") if base_format == "encoder" else tmp_path / "base"
    if base_format == "interim":
        with memory.model.use_interim_format():
            memory.save_pretrained(base_name)
    elif base_format == "checkpoint":
        memory.save_pretrained(base_name)
    memory = WorkingMemory.from_pretrained(base_name)
    add_adapter(memory.model, "get_peft_model").save_pretrained(tmp_path / "adapter")

    loaded = WorkingMemory.from_pretrained(tmp_path / "adapter")
    assert loaded.encoder.digest == memory.encoder.digest
    VideoIndex(tmp_path / "videos.index", loaded).add(short_video, evidence="picture")
    assert VideoIndex(tmp_path / "videos.index").memory.encoder.digest == memory.encoder.digest
    if base_format != "encoder":
        assert AutoModel.from_pretrained(tmp_path / "adapter").memory.encoder.digest == memory.encoder.digest


def test_peft_repository_on_hub_loads_with_its_base(checkpoint, local_hub, tmp_path):
    local_hub.repos["org/base"] = {path.name: path.read_bytes() for path in checkpoint.iterdir()}
    memory = WorkingMemory.from_pretrained("org/base")
    add_adapter(memory.model, "add_lora").save_pretrained(tmp_path / "adapter", save_peft_format=True)
    local_hub.repos["org/adapter"] = {path.name: path.read_bytes() for path in (tmp_path / "adapter").iterdir()}
    assert "adapter_model.safetensors" in local_hub.repos["org/adapter"]
    assert WorkingMemory.from_pretrained("org/adapter").encoder.digest == memory.encoder.digest
    assert AutoModel.from_pretrained("org/adapter").memory.encoder.digest == memory.encoder.digest


@pytest.mark.parametrize("content", [json.dumps({"peft_type": "LORA"}), "[]", "{", ""])
def test_peft_directory_without_valid_base_name_raises(tmp_path, content):
    (tmp_path / "adapter_config.json").write_text(content)
    with pytest.raises(ValueError, match=r"adapter_config\.json"):
        WorkingMemory.from_pretrained(tmp_path)


@pytest.mark.parametrize("route", ["add_lora", "get_peft_model"])
def test_merged_model_has_plain_weights_and_equal_results(encoder, tmp_path, route):
    memory = WorkingMemory.from_pretrained(encoder("siglip"), dtype="float32")
    base_names = list(memory.model.state_dict())
    model = add_adapter(memory.model, route)
    memory.model.active_pairs_trained.add_(7)
    memory.model.projection.weight.data[0, 1] = 0.5
    adapted_cosines = compute_cosines(memory)

    merged = model.merge_and_unload() if route == "get_peft_model" else model.merge_adapters()
    assert list(merged.state_dict()) == base_names
    memory.save_pretrained(tmp_path)
    loaded = WorkingMemory.from_pretrained(tmp_path, dtype="float32")
    assert loaded.model.config.adapters is None
    assert loaded.model.pairs_trained == 7
    assert compute_cosines(loaded) == pytest.approx(adapted_cosines, abs=1e-5)


@pytest.mark.parametrize(("vision", "text"), [("vit", "bert"), ("dinov2", "t5"), ("xclip", None), ("videoprism", None)])
def test_add_lora_by_default_targets_both_encoders_and_not_audio(encoder, tmp_path, vision, text):
    model = TWMModel.from_encoders(encoder(vision), text and encoder(text), encoder("whisper"))
    model.add_lora()
    lora_names = [name for name in list_trainable_names(model) if ".lora_" in name]
    assert {"text" in name for name in lora_names} == {False, True}
    assert not any(name.startswith("audio") for name in lora_names)
    with model.use_interim_format():
        model.save_pretrained(tmp_path)
    torch.testing.assert_close(AutoModel.from_pretrained(tmp_path).state_dict(), model.state_dict(), rtol=0, atol=0)


@pytest.mark.parametrize(("settings", "message"), [({"rank": 2}, "rank"), ({"target_modules": ["absent"]}, "absent")])
def test_add_lora_with_invalid_settings_raises_and_leaves_model_usable(memory, settings, message):
    with pytest.raises(ValueError, match=message):
        memory.model.add_lora(**settings)
    memory.model.add_lora()
    assert set(memory.model.peft_config) == {"default"}


def test_train_with_adapter_keeps_frozen_batch_norm_in_evaluation_mode(encoder):
    model = TWMModel.from_encoders(encoder("resnet"), encoder("bert"))
    model.add_lora(target_modules=["convolution"])
    model.train()
    assert model.vision_encoder.training
    assert not any(module.training for module in model.modules() if isinstance(module, torch.nn.BatchNorm2d))


def test_pickled_model_with_adapter_keeps_adapter(memory):
    add_adapter(memory.model, "add_lora")
    copied_model = pickle.loads(pickle.dumps(memory.model))
    assert set(copied_model.peft_config) == {"default"}
    assert WorkingMemory(copied_model, memory.processor).encoder.digest == memory.encoder.digest
