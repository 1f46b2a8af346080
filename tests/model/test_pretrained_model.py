import shutil

import pytest
import torch
from transformers import AutoModel

from twm_hf import TWMModel


def test_from_pretrained_with_state_dict_and_no_name_loads_weights(memory):
    model = TWMModel.from_pretrained(None, config=memory.model.config, state_dict=memory.model.state_dict())
    assert model.vision_encoder.logit_scale.equal(memory.model.vision_encoder.logit_scale)


def test_from_pretrained_without_stored_encoders_accepts_variant_and_config_fields(memory, tmp_path):
    with memory.model.use_interim_format():
        memory.model.save_pretrained(tmp_path, variant="ema")
    assert TWMModel.from_pretrained(tmp_path, variant="ema", preset="cmd").config.preset == "cmd"


def test_save_pretrained_with_changed_encoder_in_state_dict_stores_it(memory, tmp_path):
    state_dict = memory.model.state_dict()
    state_dict["vision_encoder.logit_scale"] = torch.full_like(state_dict["vision_encoder.logit_scale"], 7)
    with memory.model.use_interim_format():
        memory.model.save_pretrained(tmp_path, True, state_dict)
    assert TWMModel.from_pretrained(tmp_path).vision_encoder.logit_scale.item() == 7


def test_interim_checkpoint_references_unchanged_encoder_and_detects_modification(encoder, tmp_path):
    base = shutil.copytree(encoder("dinov2"), tmp_path / "base")
    model = TWMModel.from_encoders(str(base), encoder("bert"))
    model.text_encoder.embeddings.LayerNorm.bias.data += 1
    with model.use_interim_format():
        model.save_pretrained(tmp_path / "interim")
    loaded = AutoModel.from_pretrained(tmp_path / "interim")
    assert list(loaded.config.base_models) == ["vision"]
    assert loaded.config.format_version == 3
    torch.testing.assert_close(loaded.state_dict(), model.state_dict(), rtol=0, atol=0)

    loaded.save_pretrained(tmp_path / "complete", store_encoders=False)
    assert str(tmp_path) not in (tmp_path / "complete/config.json").read_text()
    modified_encoder = AutoModel.from_pretrained(encoder("dinov2"))
    modified_encoder.layernorm.bias.data += 1
    shutil.rmtree(base)
    modified_encoder.save_pretrained(base)
    with pytest.raises(ValueError, match="other weights"):
        AutoModel.from_pretrained(tmp_path / "interim")
    assert AutoModel.from_pretrained(tmp_path / "complete").config.base_models is None


def test_from_pretrained_with_format_3_and_missing_head_weight_reports_it(memory, tmp_path):
    state_dict = memory.model.state_dict()
    missing_name = next(name for name in state_dict if name.startswith("scoring_head."))
    del state_dict[missing_name]
    memory.model.save_pretrained(tmp_path, state_dict=state_dict)
    _, loading_info = TWMModel.from_pretrained(tmp_path, output_loading_info=True)
    assert set(loading_info["missing_keys"]) == {missing_name}
