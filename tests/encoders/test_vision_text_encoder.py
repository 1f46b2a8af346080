"""The embeddings of fixed texts that the base checkpoint stores."""

import numpy as np
import pytest
import torch

from twm_hf import WorkingMemory
from twm_hf.encoders import vision_text_encoder
from twm_hf.encoders.fixed_texts import CLASS_PROMPTS, REFERENCE_TEXTS


@pytest.fixture
def base_memory(encoder, tmp_path, monkeypatch):
    """A memory without a disk cache, whose fixed embeddings are stored as those of the base checkpoint."""
    memory = WorkingMemory.from_pretrained(encoder("siglip"), cache_dir=False)
    memory.encoder.save_fixed_embeddings(tmp_path)
    monkeypatch.setattr(vision_text_encoder, "BASE_CHECKPOINT", tmp_path)
    return memory


def record_embedded_texts(memory, monkeypatch):
    embedded_texts = []
    embed_texts = memory.encoder.embed_texts

    def embed_and_record(texts):
        embedded_texts.extend(texts)
        return embed_texts(texts)

    monkeypatch.setattr(memory.encoder, "embed_texts", embed_and_record)
    return embedded_texts


def test_reference_embeddings_after_projection_training_are_not_computed(base_memory, monkeypatch):
    expected = base_memory.encoder.embed_texts(REFERENCE_TEXTS)
    with torch.no_grad():
        base_memory.model.projection.weight.add_(0.1)
    embedded_texts = record_embedded_texts(base_memory, monkeypatch)
    np.testing.assert_array_equal(base_memory.encoder.reference_embeddings, expected)
    assert not set(embedded_texts) & set(REFERENCE_TEXTS)


@pytest.mark.parametrize("is_token_update", [False, True])
def test_reference_embeddings_after_text_encoder_update_are_computed(base_memory, is_token_update):
    original = base_memory.encoder.reference_embeddings
    text_model = base_memory.model.vision_encoder.text_model
    # The letter "j" occurs in a reference text, and not in the probe text.
    token_id = base_memory.processor(text="j")["input_ids"][0, 0]
    weight = text_model.embeddings.token_embedding.weight[token_id] if is_token_update else text_model.head.bias
    weight.detach().add_(torch.arange(len(weight)))
    encoder = base_memory.encoder
    np.testing.assert_array_equal(encoder.reference_embeddings, encoder.embed_texts(REFERENCE_TEXTS))
    assert not np.allclose(encoder.reference_embeddings, original)


@pytest.mark.real_weights
def test_base_checkpoint_for_current_fixed_texts_stores_their_embeddings(monkeypatch):
    memory = WorkingMemory.from_pretrained(device="cpu", cache_dir=False)
    embedded_texts = record_embedded_texts(memory, monkeypatch)
    stored_rows = [memory.encoder.embed_fixed_texts(texts)[-1] for texts in (REFERENCE_TEXTS, CLASS_PROMPTS)]
    assert len(embedded_texts) == 1
    expected = memory.encoder.embed_texts([REFERENCE_TEXTS[-1], CLASS_PROMPTS[-1]])
    np.testing.assert_allclose(stored_rows, expected, atol=1e-5)
