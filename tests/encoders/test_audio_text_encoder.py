from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch

from twm_hf import FeatureCache, WorkingMemory
from twm_hf.encoders import audio_text_encoder
from twm_hf.encoders.audio_text_encoder import AudioTextEncoder
from twm_hf.encoders.checkpoint import Checkpoint

from .signals import mix_tones, write_wav


@pytest.fixture
def audio_path(tmp_path):
    return write_wav(tmp_path / "tones.wav", mix_tones([(300, 8, 3), (2000, 34, 3), (5000, 50, 1)]))


def test_embed_from_threads_loads_model_once_without_vision_or_float16(
    memory, auxiliary_model_paths, audio_path, monkeypatch
):
    loaded_names = []
    monkeypatch.setattr(audio_text_encoder, "resolve_float_dtype", lambda *_: torch.float16)
    monkeypatch.setattr(Checkpoint, "warn_about_download", lambda self: loaded_names.append(self.name))
    model_path = auxiliary_model_paths["sound_encoder"]
    encoder = AudioTextEncoder(Checkpoint(model_path, {}), torch.device("cpu"), FeatureCache(False))
    audio = memory.open(audio_path).audio
    spans = np.array([[8, 8.3], [33, 39]])
    with ThreadPoolExecutor(4) as executor:
        embeddings, *other_results = executor.map(lambda _: np.stack(list(encoder.embed(audio, spans))), range(4))

    assert all(np.array_equal(embeddings, result) for result in other_results)
    assert np.linalg.norm(embeddings, axis=1) == pytest.approx([1, 1])
    assert loaded_names == [model_path]
    assert encoder.model.vision_tower is None
    assert encoder.model.dtype == torch.float32
    padded_embedding = encoder.embed_texts(("a", "a longer text"))[0]
    assert padded_embedding == pytest.approx(encoder.embed_texts(("a",))[0], abs=1e-5)


def test_select_with_cached_embeddings_loads_no_model(encoder, audio_path, monkeypatch):
    def search_with_new_memory():
        memory = WorkingMemory.from_pretrained(encoder("siglip"))
        return memory.select(audio_path, "a whistle", evidence="sound").moments

    expected = search_with_new_memory()
    monkeypatch.setattr(Checkpoint, "warn_about_download", lambda self: pytest.fail("The model was loaded."))
    assert search_with_new_memory() == expected


def test_select_with_unsupported_sound_encoder_raises_value_error(encoder, audio_path):
    memory = WorkingMemory.from_pretrained(encoder("siglip"), sound_encoder=encoder("whisper"))
    with pytest.raises(ValueError, match="takes an EmbeddingGemma 2 model"):
        memory.select(audio_path, "a whistle", evidence="sound")
