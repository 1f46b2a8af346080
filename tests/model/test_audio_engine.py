import numpy as np
import pytest
import torch
from transformers import AutoModel, AutoProcessor

from twm_hf import TWMModel, TWMProcessor

from ..videos import generate_tone


def generate_batch(count, seed, *, related):
    """Return frames with audio states that are correlated with them if `related`, and otherwise noise."""
    generator = torch.Generator().manual_seed(seed)
    frames = torch.randn(count, 1, 16, generator=generator)
    states = torch.randn(count, 1, 20, 192, generator=generator)
    if related:
        states[..., :16] += frames[:, :, None]
    return {"frame_features": frames, "audio_states": states, "audio_mask": torch.ones(count, 1, 20, dtype=torch.bool)}


def train_model(encoder, *, related):
    torch.manual_seed(0)
    model = TWMModel.from_encoders(encoder("siglip")).train()
    model.add_audio("mel", visual_query=True)
    optimizer = torch.optim.Adam(model.audio_engine.parameters(), 3e-3)
    for step in range(150):
        optimizer.zero_grad()
        model(**generate_batch(24, step, related=related)).loss.backward()
        optimizer.step()
    return model.eval()


@torch.no_grad()
def measure_accuracy(model, *, related, shuffle=False):
    hits = []
    for seed in range(1000, 1050):
        batch = generate_batch(12, seed, related=related)
        if shuffle:
            batch["audio_states"] = batch["audio_states"].roll(1, 0)
        hits.append(model(**batch).audio_scores.argmax(dim=1) == torch.arange(12))
    return torch.cat(hits).float().mean()


def compute_outputs(model, processor, segments):
    """Return the trunk's states, their mask and the engine's scores for `segments`."""
    inputs = processor.create_audio_preparer()(segments)
    states = model.get_audio_states(inputs["audio_inputs"], inputs["audio_share"])
    mask = inputs["audio_mask"]
    return states, mask, model.audio_engine(torch.ones(1, 16), states, mask)


@pytest.mark.slow
def test_engine_trained_on_related_audio_is_accurate_unless_audio_is_shuffled(encoder):
    model = train_model(encoder, related=True)
    assert measure_accuracy(model, related=True) > 0.8
    assert measure_accuracy(model, related=True, shuffle=True) < 0.12


@pytest.mark.slow
def test_engine_trained_on_noise_has_chance_accuracy(encoder):
    model = train_model(encoder, related=False)
    assert measure_accuracy(model, related=False) == pytest.approx(1 / 12, abs=0.04)


@pytest.mark.parametrize("training", [False, True])
def test_engine_with_padding_returns_same_scores(encoder, training):
    model = TWMModel.from_encoders(encoder("siglip")).train(training)
    model.add_audio("mel", visual_query=True)
    model.audio_engine.dropout.p = 0
    batch = generate_batch(4, 0, related=True)
    batch["audio_mask"][0, 0, 7:] = False
    expected = model(**batch).audio_scores
    batch["audio_states"][0, 0, 7:] = 1000
    padded = {name: torch.cat([tensor, torch.zeros_like(tensor)], dim=1) for name, tensor in batch.items()}
    torch.testing.assert_close(model(**padded).audio_scores, expected)


def test_audio_loss_with_overlapping_segments_excludes_them_from_negatives(encoder):
    model = TWMModel.from_encoders(encoder("siglip"), audio="mel")
    batch = generate_batch(2, 0, related=True) | {"video_ids": torch.zeros(2)}
    assert model(**batch, audio_places=torch.tensor([[0], [0.5]])).loss == 0
    assert model(**batch, audio_places=torch.tensor([[0], [1.0]])).loss > 0


@pytest.mark.parametrize(
    "trunk", ["mel", "whisper", *(pytest.param(name, marks=pytest.mark.slow) for name in ("ast", "wav2vec2", "clap"))]
)
@torch.no_grad()
def test_trunk_states_are_independent_of_batch_and_equal_after_reload(encoder, tmp_path, trunk):
    names = encoder("siglip"), None, trunk if trunk == "mel" else encoder(trunk)
    model = TWMModel.from_encoders(*names)
    processor = TWMProcessor.from_encoders(*names)
    sample_rate = processor.create_audio_preparer().sample_rate
    segments = [
        generate_tone(300, 2 * sample_rate / 16_000),
        np.random.default_rng(0).normal(0, 0.1, 5 * sample_rate).astype(np.float32),
    ]
    states, mask, scores = compute_outputs(model, processor, segments)
    assert mask.sum(dim=1).tolist() == [8, 20]
    unbatched_states, _, _ = compute_outputs(model, processor, segments[:1])
    torch.testing.assert_close(unbatched_states, states[:1], atol=1e-3, rtol=1e-3)

    model.save_pretrained(tmp_path)
    processor.save_pretrained(tmp_path)
    loaded, loading_info = AutoModel.from_pretrained(tmp_path, output_loading_info=True)
    assert not any(loading_info.values())
    assert not loaded.has_trained_audio
    loaded_outputs = compute_outputs(loaded, AutoProcessor.from_pretrained(tmp_path), segments)
    torch.testing.assert_close(loaded_outputs, (states, mask, scores))
