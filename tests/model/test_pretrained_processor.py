import json

import pytest
from transformers import AutoProcessor

from twm_hf import TWMModel, TWMProcessor, WorkingMemory


def read_references(directory):
    return json.loads((directory / "processor_config.json").read_bytes()).get("base_models", {})


def test_save_pretrained_without_stored_encoders_references_tokenizer_of_fine_tuned_encoder(
    hub_encoder, local_hub, tmp_path
):
    memory = WorkingMemory.from_pretrained(hub_encoder)
    memory.model.vision_encoder.logit_scale.data += 1
    memory.processor.segment_seconds = 3
    memory.save_pretrained(tmp_path / "saved", store_encoders=False)
    reference = {"name": hub_encoder, "revision": local_hub.compute_commit_hash(hub_encoder)}
    assert read_references(tmp_path / "saved") == {"image_processor": reference, "tokenizer": reference}
    assert not list((tmp_path / "saved").glob("tokenizer*"))
    assert AutoProcessor.from_pretrained(tmp_path / "saved").segment_seconds == 3
    assert AutoProcessor.from_pretrained(tmp_path / "saved", segment_seconds=4).segment_seconds == 4


def test_save_pretrained_with_changed_image_processor_stores_it(hub_encoder, tmp_path):
    memory = WorkingMemory.from_pretrained(hub_encoder)
    memory.processor.image_processor.resample = 0
    memory.save_pretrained(tmp_path / "saved", store_encoders=False)
    assert list(read_references(tmp_path / "saved")) == ["tokenizer"]
    assert AutoProcessor.from_pretrained(tmp_path / "saved").image_processor.resample == 0


def test_save_pretrained_with_added_token_stores_tokenizer(hub_encoder, tmp_path):
    memory = WorkingMemory.from_pretrained(hub_encoder)
    memory.processor.tokenizer.add_tokens("<added>")
    memory.save_pretrained(tmp_path / "saved", store_encoders=False)
    assert "<added>" in AutoProcessor.from_pretrained(tmp_path / "saved").tokenizer.get_vocab()


@pytest.mark.parametrize("is_local", [True, False])
def test_save_pretrained_with_local_encoder_or_default_options_stores_tokenizer(
    hub_encoder, encoder, tmp_path, is_local
):
    memory = WorkingMemory.from_pretrained(encoder("siglip") if is_local else hub_encoder)
    memory.save_pretrained(tmp_path / "saved", store_encoders=False if is_local else None)
    assert not read_references(tmp_path / "saved")
    assert (tmp_path / "saved/tokenizer.json").is_file()


def test_save_pretrained_with_encoder_origins_attribute_references_text_encoder(local_hub, encoder, tmp_path):
    local_hub.add_repository("org/text", encoder("bert"))
    processor = TWMProcessor.from_encoders(encoder("vit"), "org/text")
    processor.encoder_origins = TWMModel.from_encoders(encoder("vit"), "org/text").encoder_origins
    processor.save_pretrained(tmp_path / "saved")
    assert read_references(tmp_path / "saved")["tokenizer"]["revision"] == local_hub.compute_commit_hash("org/text")
    loaded = TWMProcessor.from_pretrained(tmp_path / "saved")
    assert loaded(text="a cat")["input_ids"].equal(processor(text="a cat")["input_ids"])
