import numpy as np
import pytest
import torch
from torch.nn.functional import cosine_similarity, normalize

from twm_hf import SAMPLE_VIDEO, TWMModel, WorkingMemory
from twm_hf.media import Source, VideoFile
from twm_hf.runtime import fast_vision
from twm_hf.runtime.fast_vision import FastVision

requires_int8 = pytest.mark.skipif(not torch.cpu.get_capabilities().get("avx2"), reason="int8 is for x86")


@pytest.mark.parametrize("name", ["siglip", "clip"])
@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16, torch.float16])
def test_fast_vision_with_float_dtype_matches_original_without_modifying_it(encoder, name, dtype):
    model = TWMModel.from_encoders(encoder(name))
    pixel_values = torch.randn(2, 3, 56, 56)
    expected = model.get_frame_features(pixel_values)
    assert cosine_similarity(FastVision(model, dtype)(pixel_values), expected).min() > 0.999
    assert torch.equal(model.get_frame_features(pixel_values), expected)


@pytest.mark.parametrize("needs_every_position", [False, True])
def test_has_low_resolution_when_omitted_positions_matter_returns_false(encoder, needs_every_position):
    model = TWMModel.from_encoders(encoder("siglip"))
    position_embeddings = model.vision_encoder.vision_model.embeddings.position_embedding.weight.data
    position_embeddings[:] = 0
    position_embeddings[:, 0] = 10
    register_positions = [0, 6, 42, 48]
    position_embeddings[register_positions, 0] = 200
    if needs_every_position:
        # A 5 by 5 grid omits these rows and columns of the 7 by 7 grid.
        grid = position_embeddings.view(7, 7, -1)
        grid[[1, 5], :, 1] = 100
        grid[:, [1, 5], 1] = 100
    assert FastVision(model, "float32").has_low_resolution() != needs_every_position


def test_select_with_cached_features_does_not_optimize_encoder(encoder, video, monkeypatch):
    expected = WorkingMemory.from_pretrained(encoder("siglip")).select(video, "a cat").seconds
    monkeypatch.setattr(fast_vision, "align_weights", lambda *_: pytest.fail("The encoder was optimized."))
    assert WorkingMemory.from_pretrained(encoder("siglip")).select(video, "a cat").seconds == expected


@pytest.fixture(scope="module")
def sample_frames():
    return [frame.pixels for frame in VideoFile(Source(SAMPLE_VIDEO)).read(np.array([180, 300, 400, 480]))]


@pytest.mark.real_weights
@pytest.mark.parametrize("dtype", ["auto", pytest.param("int8", marks=requires_int8)])
def test_fast_vision_with_real_weights_matches_original_at_both_resolutions(real_memory, sample_frames, dtype):
    model = real_memory.model
    pixel_values = real_memory.processor(images=sample_frames)["pixel_values"]
    expected = model.get_frame_features(pixel_values.to(model.device))
    vision = FastVision(model, dtype)
    full_features = vision(pixel_values)
    low_features = vision(pixel_values, low_resolution=True)
    assert cosine_similarity(full_features, expected).mean() > 0.99
    assert not torch.equal(low_features, full_features)
    assert cosine_similarity(low_features, expected).min() > 0.9
    assert (low_features @ normalize(expected).T).argmax(dim=1).tolist() == [0, 1, 2, 3]


@pytest.mark.real_weights
def test_has_low_resolution_with_missing_registers_returns_false(real_memory, monkeypatch):
    monkeypatch.setattr(fast_vision, "REGISTER_COUNT", 1)
    # An 8 by 8 grid omits two of the register positions.
    monkeypatch.setattr(fast_vision, "LOW_RESOLUTION_SCALE", 8 / 14)
    assert not FastVision(real_memory.model).has_low_resolution()
