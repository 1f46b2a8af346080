import pytest
import torch

from twm_hf import TWMModel


@pytest.fixture
def model(encoder):
    return TWMModel.from_encoders(encoder("siglip"))


def test_text_loss_equals_equation_2(model):
    torch.manual_seed(0)
    frames = torch.randn(3, 2, 16)
    texts = torch.randn(3, 16)
    pretrained_temperature = 1 / model.vision_encoder.logit_scale.exp().item()
    terms = torch.exp(torch.cosine_similarity(frames[:, :, None], texts, dim=-1) / pretrained_temperature)
    expected = torch.stack([-torch.log(terms[item, :, item] / terms[item].sum(dim=1)) for item in range(3)]).mean()
    torch.testing.assert_close(model(frame_features=frames, text_features=texts).loss, expected, atol=1e-4, rtol=1e-4)


@pytest.mark.parametrize("id_argument", ["video_ids", "text_ids"])
def test_text_loss_with_equal_ids_excludes_items_from_negatives(model, id_argument):
    inputs = {"frame_features": torch.ones(2, 1, 16), "text_features": torch.ones(2, 16)}
    assert model(**inputs, **{id_argument: torch.tensor([4, 4])}).loss == 0
    assert model(**inputs, **{id_argument: torch.tensor([4, 5])}).loss.item() == pytest.approx(0.693, abs=1e-3)
