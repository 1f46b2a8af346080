import json

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from transformers import AutoTokenizer

from twm_hf import TWMProcessor
from twm_hf.model import DEFAULT_ENCODER

from ..tiny import CENTER_CROP_SIZES


@pytest.fixture(scope="module")
def processor(encoder):
    return TWMProcessor.from_encoders(encoder("siglip"))


def test_processor_with_siglip_lowercases_and_pads_without_mask(processor):
    inputs = processor(text=["A Cat", "a cat"])
    assert list(inputs) == ["input_ids"]
    assert inputs["input_ids"].shape == (2, 64)
    assert torch.equal(*inputs["input_ids"])


def test_processor_with_special_token_in_text_encodes_it_literally(processor):
    assert processor(text="a</s>b")["input_ids"][0].tolist().count(processor.tokenizer.eos_token_id) == 1


def test_processor_with_text_longer_than_window_raises(processor):
    with pytest.raises(ValueError, match="longer than"):
        processor(text="word " * 20)


@given(st.text("ab 東", max_size=400))
def test_split_text_returns_chunks_within_window_that_cover_text(processor, text):
    chunks = processor.split_text(text)
    assert "".join(chunks).replace(" ", "") == text.replace(" ", "")
    assert processor(text=chunks)["input_ids"].shape == (len(chunks), 64)


def assert_preserves_frame_edges(processor):
    frames = np.zeros((5, 90, 160, 3), np.uint8)
    frames[1, :, :4] = frames[2, :, -4:] = frames[3, :3] = frames[4, -3:] = 255
    blank, *marked = processor(images=list(frames))["pixel_values"]
    assert blank.shape == (3, 56, 56)
    assert processor.compute_frame_size(160, 90) == (56, 56)
    assert all((frame - blank).max() > 1 for frame in marked)


@pytest.mark.parametrize("name", ["siglip", "clip", "vit", "dinov2", "resnet"])
def test_processor_with_any_encoder_does_not_crop(encoder, name, tmp_path):
    processor = TWMProcessor.from_encoders(encoder(name))
    assert_preserves_frame_edges(processor)
    processor.save_pretrained(tmp_path)
    assert_preserves_frame_edges(TWMProcessor.from_pretrained(tmp_path))


def test_from_pretrained_with_saved_center_crop_does_not_crop(encoder, tmp_path):
    TWMProcessor.from_encoders(encoder("clip")).save_pretrained(tmp_path)
    file = tmp_path / "processor_config.json"
    settings = json.loads(file.read_text())
    settings["image_processor"] |= CENTER_CROP_SIZES | {"do_center_crop": True}
    file.write_text(json.dumps(settings))
    assert_preserves_frame_edges(TWMProcessor.from_pretrained(tmp_path))


@pytest.mark.real_weights
def test_default_tokenizer_equals_auto_tokenizer_before_and_after_saving(real_memory, tmp_path):
    texts = ["A red fox jumps.", "two  spaces\tand\n\nlines", "猫が好き 😀", "<eos> <pad> <b>x</b>", "ﬁ é \x00𠜎", ""]
    reference_processor = TWMProcessor(
        real_memory.processor.image_processor, AutoTokenizer.from_pretrained(DEFAULT_ENCODER), 64, True
    )
    real_memory.processor.save_pretrained(tmp_path)
    for processor in (real_memory.processor, TWMProcessor.from_pretrained(tmp_path)):
        assert type(processor.tokenizer) is not type(reference_processor.tokenizer)
        assert processor(text=texts)["input_ids"].tolist() == reference_processor(text=texts)["input_ids"].tolist()


@pytest.mark.parametrize(
    ("options", "token_count"),
    [
        ({"truncation": True}, 64),
        ({"truncation": True, "padding": True}, 64),
        ({"truncation": True, "padding": "max_length", "max_length": 8}, 8),
        ({"text_kwargs": {"truncation": True, "max_length": 8}}, 8),
    ],
    ids=str,
)
def test_processor_with_tokenizer_options_applies_them(memory, options, token_count):
    assert memory.processor(text="word " * 20, **options)["input_ids"].shape == (1, token_count)


def test_processor_with_image_options_applies_them(memory):
    inputs = memory.processor(images=np.zeros((8, 8, 3), np.uint8), do_resize=False)
    assert inputs["pixel_values"].shape == (1, 3, 8, 8)


def test_processor_with_third_positional_argument_reads_videos(memory, manifest):
    assert memory.processor(None, "a cat", manifest.with_name("a.mp4"))["frame_seconds"].shape == (1, 8)
