from types import SimpleNamespace

import pytest
import torch
from torch.nn.functional import cosine_similarity

from twm_hf import Host, TWMModel, WorkingMemory
from twm_hf.runtime import precision
from twm_hf.runtime.fast_vision import FastVision
from twm_hf.runtime.int8 import Int8Linear, supports_int8

from ..videos import render_scene

pytestmark = pytest.mark.skipif(not torch.cpu.get_capabilities().get("avx2"), reason="int8 is for x86")


def test_int8_linear_with_outliers_offsets_and_constant_tokens_stays_accurate():
    torch.manual_seed(0)
    layer = torch.nn.Linear(256, 64)
    tokens = torch.randn(5, 256)
    tokens[0] *= 1000
    tokens[1] += 3
    tokens[2] = 0
    tokens[3] = 7
    quantized_layer = Int8Linear(layer)
    expected = layer(tokens)
    relative_errors = (quantized_layer(tokens) - expected).norm(dim=1) / expected.norm(dim=1)
    assert relative_errors.max() < 0.03
    assert torch.equal(quantized_layer(tokens)[4:], quantized_layer(tokens[4:]))


def test_working_memory_with_int8_dtype_quantizes_vision_encoder(encoder):
    int8_encoder = WorkingMemory.from_pretrained(encoder("clip"), device="cpu", dtype="int8").encoder
    float_encoder = WorkingMemory.from_pretrained(encoder("clip"), device="cpu", dtype="float32").encoder
    assert int8_encoder.precision == "int8"
    assert int8_encoder.identity != float_encoder.identity
    frames = [render_scene(0)]
    int8_features = torch.from_numpy(int8_encoder.encode_frames(frames))
    float_features = torch.from_numpy(float_encoder.encode_frames(frames))
    assert not torch.equal(int8_features, float_features)
    assert cosine_similarity(int8_features, float_features) > 0.99


def test_host_with_int8_dtype_has_int8_layers(host):
    model = Host.from_pretrained(host, device="cpu", dtype="int8").model
    assert Int8Linear in map(type, model.modules())


@pytest.mark.parametrize(
    "operators",
    [{}, {"qlinear_pointwise": lambda: None}, {"qlinear_pointwise": lambda tokens, *_: tokens.float()}],
    ids=["missing", "other arguments", "other results"],
)
def test_fast_vision_with_changed_int8_operator_falls_back_to_float32(encoder, monkeypatch, request, operators):
    onednn = SimpleNamespace(qlinear_prepack=torch.ops.onednn.qlinear_prepack, **operators)
    monkeypatch.setattr(torch.ops, "onednn", onednn)
    monkeypatch.setattr(precision, "MIN_INT8_HIDDEN_SIZE", 0)
    monkeypatch.setattr(torch.cpu, "get_capabilities", lambda: {"avx2": True})
    supports_int8.cache_clear()
    request.addfinalizer(supports_int8.cache_clear)
    model = TWMModel.from_encoders(encoder("siglip"))
    pixel_values = torch.ones(1, 3, 56, 56)
    torch.testing.assert_close(FastVision(model)(pixel_values), model.get_frame_features(pixel_values))
    with pytest.warns(UserWarning, match="float32"):
        assert FastVision(model, "int8").precision == "float32"
