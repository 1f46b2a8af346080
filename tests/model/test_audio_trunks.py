import pytest
import torch
from torch.nn.functional import adaptive_avg_pool1d

from twm_hf import TWMModel, TWMProcessor
from twm_hf.model.audio_trunks import STEPS_PER_SEGMENT, pool_steps

from ..tiny_audio import save_sound_encoder
from ..videos import generate_tone


@pytest.mark.parametrize("length", [1, 7, 20, 250, 499, 500])
def test_pool_steps_with_any_length_equals_adaptive_avg_pool(length):
    series = torch.randn(2, 3, length, generator=torch.Generator().manual_seed(0))
    torch.testing.assert_close(pool_steps(series), adaptive_avg_pool1d(series, STEPS_PER_SEGMENT))


@pytest.mark.parametrize("trunk", ["mel", "whisper"])
def test_get_audio_states_avoids_adaptive_pooling_unsupported_on_mps(encoder, trunk):
    names = encoder("siglip"), None, trunk if trunk == "mel" else encoder(trunk)
    model = TWMModel.from_encoders(*names)
    inputs = TWMProcessor.from_encoders(*names).create_audio_preparer()([generate_tone(300, 5)])
    with torch.profiler.profile() as profile:
        assert model.get_audio_states(inputs["audio_inputs"], inputs["audio_share"]).shape[1] == STEPS_PER_SEGMENT
    assert not [event.name for event in profile.events() if "adaptive" in event.name]


def test_gemma_trunk_has_only_audio_tower_and_equal_states_after_reload(encoder, tmp_path):
    def compute_states(model, processor, segments):
        inputs = processor.create_audio_preparer()(segments)
        return model.get_audio_states(inputs["audio_inputs"], inputs["audio_share"])

    names = encoder("siglip"), None, save_sound_encoder(tmp_path / "gemma")
    model = TWMModel.from_encoders(*names)
    processor = TWMProcessor.from_encoders(*names)
    assert {name.split(".")[0] for name in model.audio_encoder.state_dict()} == {"audio_tower"}
    states = compute_states(model, processor, [generate_tone(300, 5), generate_tone(2000, 2)])
    assert states.shape == (2, STEPS_PER_SEGMENT, model.audio_engine.state_norm.num_features)
    assert not torch.allclose(states[0], states[1], atol=0.01)

    directory = tmp_path / "saved"
    model.save_pretrained(directory)
    processor.save_pretrained(directory)
    loaded_model = TWMModel.from_pretrained(directory)
    loaded_states = compute_states(loaded_model, TWMProcessor.from_pretrained(directory), [generate_tone(2000, 2)])
    torch.testing.assert_close(loaded_states[0], states[1], atol=1e-4, rtol=0)
