import pytest
import torch

from twm_hf.encoders import minilm
from twm_hf.encoders.checkpoint import Checkpoint

from .sentences import ENGLISH_TEXTS, GERMAN_TEXTS


@pytest.mark.real_weights
@pytest.mark.parametrize("name", minilm.MAX_TOKENS_BY_MODEL)
def test_encode_document_in_float32_matches_sentence_transformers(name, monkeypatch):
    from sentence_transformers import SentenceTransformer  # noqa: PLC0415

    monkeypatch.setattr(minilm, "supports_int8", lambda: False)
    model = minilm.MiniLM(Checkpoint(name, {}), torch.device("cpu"))
    reference_model = SentenceTransformer(name, device="cpu")
    texts = [*ENGLISH_TEXTS, " ".join(GERMAN_TEXTS), "Yes."]
    expected = reference_model.encode(texts, normalize_embeddings=True)
    assert (model.encode_document(texts) * expected).sum(axis=1).min() > 0.9999
    assert model.max_seq_length == reference_model.max_seq_length
