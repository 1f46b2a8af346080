import json
import re
import shutil

import pytest
import torch
from safetensors.torch import load_file
from transformers import AutoModel, AutoProcessor, pipeline

from twm_hf import BASE_CHECKPOINT, SAMPLE_VIDEO, TWMModel, TWMProcessor, VideoIndex, WorkingMemory
from twm_hf.indexing.index_store import IndexStore
from twm_hf.model import DEFAULT_ENCODER, base_checkpoint, base_models
from twm_hf.model.base_checkpoint import resolve_recorded_model, save_base_checkpoint
from twm_hf.search.index_keys import compute_track_key

from ..videos import write_video

FILE_NAMES = {"README.md", "config.json", "model.safetensors", "processor_config.json", "twm_shim.py"}


def list_file_names(directory):
    return {path.name for path in directory.iterdir() if path.is_file()}


def test_base_checkpoint_in_package_is_small_and_has_no_local_path():
    file_names = list_file_names(BASE_CHECKPOINT)
    assert file_names == FILE_NAMES | {"fixed_text_embeddings.npz"}
    assert sum((BASE_CHECKPOINT / name).stat().st_size for name in file_names) < 1 << 20
    contents = [(BASE_CHECKPOINT / name).read_bytes() for name in file_names if name.endswith((".md", ".json"))]
    assert not re.search(rb'["`]/\w', b"".join(contents))
    config = json.loads((BASE_CHECKPOINT / "config.json").read_bytes())
    assert config["base_models"]["vision"]["name"] == DEFAULT_ENCODER


def test_save_base_checkpoint_with_hub_encoder_stores_no_encoder_projection_or_tokenizer(tiny_base_checkpoint):
    assert list_file_names(tiny_base_checkpoint) == FILE_NAMES
    weight_names = load_file(tiny_base_checkpoint / "model.safetensors")
    assert {name.partition(".")[0] for name in weight_names} == {"scoring_head", "log_temperature", "pairs_trained"}
    assert "image_processor" not in json.loads((tiny_base_checkpoint / "processor_config.json").read_bytes())


def test_auto_classes_with_base_checkpoint_restore_head_projection_and_processor(tiny_base_checkpoint, memory):
    model, loading_info = AutoModel.from_pretrained(tiny_base_checkpoint, output_loading_info=True)
    assert not any(loading_info.values())
    assert model.scoring_head.spans.get_values()["mean_weight"] == pytest.approx(0.25)
    torch.testing.assert_close(model.projection.state_dict(), memory.model.projection.state_dict(), rtol=0, atol=0)
    processor = AutoProcessor.from_pretrained(tiny_base_checkpoint)
    assert processor.to_json_string() == memory.processor.to_json_string()
    assert processor(text="a cat")["input_ids"].equal(memory.processor(text="a cat")["input_ids"])
    assert pipeline("twm-frame-selection", tiny_base_checkpoint).memory.encoder.digest == memory.encoder.digest


def test_from_pretrained_with_cached_commit_makes_no_request_and_builds_no_second_encoder(
    tiny_base_checkpoint, local_hub, monkeypatch
):
    monkeypatch.delattr(base_models, "load_encoder")
    request_count = local_hub.request_count
    WorkingMemory.from_pretrained(tiny_base_checkpoint)
    assert local_hub.request_count == request_count


def test_from_pretrained_with_empty_cache_downloads_all_files_for_offline_use(
    tiny_base_checkpoint, local_hub, hub_encoder, memory, tmp_path
):
    replace_main_branch(local_hub, hub_encoder, tmp_path)
    assert WorkingMemory.from_pretrained(tiny_base_checkpoint).encoder.digest == memory.encoder.digest
    request_count = local_hub.request_count
    WorkingMemory.from_pretrained(tiny_base_checkpoint)
    assert local_hub.request_count == request_count


def test_save_pretrained_with_half_precision_source_references_converted_weights(local_hub, memory, tmp_path):
    memory.model.vision_encoder.half().save_pretrained(tmp_path / "half")
    local_hub.add_repository("org/half", tmp_path / "half")
    model = TWMModel.from_encoders("org/half")
    model.save_pretrained(tmp_path / "saved", store_encoders=False)
    assert "weights_file" not in model.config.base_models["vision"]
    loaded = TWMModel.from_pretrained(tmp_path / "saved")
    torch.testing.assert_close(loaded.state_dict(), model.state_dict(), rtol=0, atol=0)


def replace_main_branch(hub, name, cache_directory, **files):
    """Update `files` of `name`, as on a mirror that serves only the latest commit, and delete its downloaded files."""
    hub.repos[name] |= files
    shutil.rmtree(cache_directory / f"models--{name.replace('/', '--')}")


def test_from_pretrained_without_recorded_commit_loads_main_branch_with_equal_weights(
    tiny_base_checkpoint, local_hub, hub_encoder, memory, tmp_path, caplog
):
    replace_main_branch(local_hub, hub_encoder, tmp_path, NOTICE=b"added")
    assert WorkingMemory.from_pretrained(tiny_base_checkpoint).encoder.digest == memory.encoder.digest
    assert "Using its main branch" in caplog.text


def test_from_pretrained_without_recorded_commit_rejects_main_branch_with_other_weights(
    tiny_base_checkpoint, local_hub, hub_encoder, memory, tmp_path
):
    memory.model.vision_encoder.logit_scale.data += 1
    memory.model.vision_encoder.save_pretrained(tmp_path / "changed")
    files = {"model.safetensors": (tmp_path / "changed/model.safetensors").read_bytes()}
    replace_main_branch(local_hub, hub_encoder, tmp_path, **files)
    with pytest.raises(ValueError, match="other weights"):
        TWMModel.from_pretrained(tiny_base_checkpoint)


@pytest.mark.parametrize(
    ("weight_name", "message"),
    [("projection.bias", "identity projection"), ("vision_encoder.logit_scale", "frozen and unchanged")],
)
def test_save_base_checkpoint_with_trained_weight_raises_and_writes_nothing(
    hub_encoder, tmp_path, weight_name, message
):
    model = TWMModel.from_encoders(hub_encoder)
    model.get_parameter(weight_name).data += 1
    with pytest.raises(ValueError, match=message):
        save_base_checkpoint(model, TWMProcessor.from_encoders(hub_encoder), tmp_path / "output")
    assert not (tmp_path / "output").exists()


@pytest.mark.parametrize("is_built_with_base_checkpoint", [True, False])
def test_video_index_of_base_encoder_records_no_path_and_opens_with_base_checkpoint(
    tiny_base_checkpoint, hub_encoder, tmp_path, monkeypatch, is_built_with_base_checkpoint
):
    monkeypatch.setattr(base_checkpoint, "BASE_CHECKPOINT", tiny_base_checkpoint)
    memory = WorkingMemory.from_pretrained(tiny_base_checkpoint if is_built_with_base_checkpoint else hub_encoder)
    index_path = tmp_path / "index.sqlite"
    VideoIndex(index_path, memory).add(write_video(tmp_path / "clip.mp4", [(1, 3)]), evidence="picture")
    assert IndexStore(index_path).settings["model"] == hub_encoder
    index = VideoIndex(index_path)
    assert index.memory.model.origin.name == str(tiny_base_checkpoint)
    assert len(index.search("a cat", found_only=False)) == 1


@pytest.mark.parametrize(
    ("name", "revision", "expected"),
    [
        (DEFAULT_ENCODER, None, {"name": BASE_CHECKPOINT}),
        (DEFAULT_ENCODER, "0" * 40, {"name": DEFAULT_ENCODER, "revision": "0" * 40}),
        ("org/other", "", {"name": "org/other"}),
    ],
)
def test_resolve_recorded_model_replaces_only_base_encoder_at_its_commit(name, revision, expected):
    assert resolve_recorded_model(name, revision) == expected


@pytest.mark.real_weights
def test_base_checkpoint_with_real_weights_is_complete_and_is_default(real_memory):
    _, loading_info = AutoModel.from_pretrained(BASE_CHECKPOINT, output_loading_info=True)
    assert not any(loading_info.values())
    assert real_memory.model.origin.name == str(BASE_CHECKPOINT)
    # The digest and the key in the indexes that earlier releases built with the default model.
    assert real_memory.encoder.digest == "e9c9d6df1c501198c23ebc8af54855dd"
    assert (
        compute_track_key(real_memory, real_memory.visual_evidence, SAMPLE_VIDEO) == "75970fe44f370159e83b82ecebbfad19"
    )
    selection = pipeline("twm-frame-selection")(SAMPLE_VIDEO, "a dog", num_frames=2)
    assert selection.seconds == real_memory.select(SAMPLE_VIDEO, "a dog", 2).seconds
