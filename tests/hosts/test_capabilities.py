"""Detecting whether a host accepts audio."""

import pytest
from transformers import AutoProcessor, Gemma4AudioConfig

from twm_hf import host_inputs
from twm_hf.hosts.capabilities import supports_audio
from twm_hf.hosts.messages import UnheardAudioWarning

from . import tiny_hosts
from .samples import TWO_FRAMES_WITH_AUDIO


def test_host_inputs_for_gemma4_without_config_omits_audio():
    _, processor = tiny_hosts.build_seeded_host(tiny_hosts.build_gemma4_without_audio_tower)
    with pytest.warns(UnheardAudioWarning):
        assert "input_features" not in host_inputs(processor, TWO_FRAMES_WITH_AUDIO)


@pytest.mark.parametrize("has_audio_tower", [False, True])
def test_supports_audio_for_gemma4_reads_stored_config(tmp_path, has_audio_tower):
    model, processor = tiny_hosts.build_seeded_host(tiny_hosts.build_gemma4_without_audio_tower)
    model.config.audio_config = Gemma4AudioConfig() if has_audio_tower else None
    model.config.save_pretrained(tmp_path)
    processor.save_pretrained(tmp_path)
    assert supports_audio(AutoProcessor.from_pretrained(tmp_path)) is has_audio_tower
