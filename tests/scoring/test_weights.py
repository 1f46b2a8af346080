"""The scalars of the scoring head: their storage, and their effect on a search."""

import pytest
import torch
from safetensors.torch import load_file, save_file

from twm_hf import TWMModel
from twm_hf.scoring.head import ScoringHead
from twm_hf.scoring.weights import ScalarWeights, Weight


class ExampleWeights(ScalarWeights):
    fine = Weight(0.5, scale=0.1)
    coarse = Weight(-8, scale=2)
    frozen = Weight(3)


def get_head_values(head):
    return {name: part.get_values() for name, part in head.named_children()}


def test_weight_with_one_adam_step_moves_in_proportion_to_its_scale():
    weights = ExampleWeights()
    optimizer = torch.optim.Adam(weights.parameters(), lr=1e-3)
    (weights.fine + weights.coarse).backward()
    optimizer.step()
    assert weights.get_values() == pytest.approx({"fine": 0.49, "coarse": -8.2, "frozen": 3})


def test_set_values_with_unknown_name_raises_error_listing_weights():
    with pytest.raises(ValueError, match=r"no weight 'fime'.*fine, coarse, frozen"):
        ExampleWeights().set_values(fime=1)


def test_copy_for_search_after_change_of_original_keeps_its_values():
    head = ScoringHead()
    expected = head.spans.get_values()
    search_head = head.copy_for_search()
    head.spans.set_values(cut_weight=2)
    assert search_head.spans.get_values() == pytest.approx(expected)
    assert head.spans.cut_weight.requires_grad


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_from_pretrained_in_any_dtype_restores_exact_head_values(encoder, tmp_path, dtype):
    model = TWMModel.from_encoders(encoder("siglip"))
    model.scoring_head.spans.set_values(mean_weight=0.1234567)
    model.scoring_head.fusion.set_values(slide_penalty=1.2345678)
    model.save_pretrained(tmp_path)
    loaded_model = TWMModel.from_pretrained(tmp_path, dtype=dtype)
    assert get_head_values(loaded_model.scoring_head) == get_head_values(model.scoring_head)


def test_from_pretrained_with_one_head_weight_missing_initializes_only_that_weight(encoder, tmp_path):
    model = TWMModel.from_encoders(encoder("siglip"))
    expected = model.scoring_head.spans.get_values() | {"mean_weight": 2}
    model.scoring_head.spans.set_values(mean_weight=2, peak_weight=2)
    model.save_pretrained(tmp_path)
    tensors = load_file(tmp_path / "model.safetensors")
    del tensors["scoring_head.spans.raw_peak_weight"]
    save_file(tensors, tmp_path / "model.safetensors", {"format": "pt"})
    assert TWMModel.from_pretrained(tmp_path).scoring_head.spans.get_values() == pytest.approx(expected)


def test_select_after_change_of_head_weight_uses_new_value(stubbed_memory, video):
    original = stubbed_memory.select(video, "50", 4)
    stubbed_memory.model.scoring_head.decoding.set_values(max_moment_count=1, min_remaining_probability=2)
    assert original.moments
    assert not stubbed_memory.select(video, "50", 4).moments
