import torch

from twm_hf import answer_inputs


def test_answer_inputs_with_audio_only_selection_keeps_audio_positions(memory, manifest):
    video = manifest.with_name("a.mp4")

    def get_audio_positions(keep):
        return answer_inputs(memory, "what?", video, memory.select(video, "a", keep=keep))["audio_places"]

    expected_positions = get_audio_positions("both")
    positions = get_audio_positions("auditory")
    assert torch.equal(positions, expected_positions)
    assert 0 < positions.max() < 1
