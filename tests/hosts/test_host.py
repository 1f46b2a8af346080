"""Loading a local `Host`, and generating answers with it."""

import pytest
import torch

from twm_hf import Host
from twm_hf.hosts.messages import UnheardAudioWarning

from . import tiny_hosts
from .samples import THREE_FRAMES, TWO_FRAMES_WITH_AUDIO

SMOLVLM_MODULES = [
    "lm_head",
    "model.connector",
    "model.vision_model",
    "model.text_model.embed_tokens",
    "model.text_model.layers",
    "model.text_model.norm",
    "model.text_model.rotary_emb",
]


def generate_captions(host):
    return host.answer([THREE_FRAMES], None, max_new_tokens=4)


@pytest.mark.parametrize("offloaded_module", ["model.vision_model", "model.text_model.layers"])
def test_answer_with_module_offloaded_to_disk_is_unchanged(host, tmp_path, offloaded_module):
    device_map = dict.fromkeys(SMOLVLM_MODULES, "cpu") | {offloaded_module: "disk"}
    in_memory_host = Host.from_pretrained(host, dtype="float32")
    offloaded_host = Host.from_pretrained(host, dtype="float32", device_map=device_map, offload_folder=tmp_path)
    assert any(weight.is_meta for weight in offloaded_host.model.parameters())
    assert generate_captions(offloaded_host) == generate_captions(in_memory_host)


def test_from_pretrained_with_float16_overflow_uses_float16_only_on_request(tmp_path, monkeypatch):
    model, processor = tiny_hosts.build_seeded_host(tiny_hosts.build_smolvlm)
    model.model.text_model.embed_tokens.weight.data *= 1e7
    model.bfloat16().save_pretrained(tmp_path)
    processor.save_pretrained(tmp_path)
    monkeypatch.setattr("twm_hf.runtime.precision.choose_native_dtype", lambda _: torch.float16)
    assert generate_captions(Host.from_pretrained(str(tmp_path))) != [""]
    with pytest.raises(ValueError, match="overflows"):
        generate_captions(Host.from_pretrained(str(tmp_path), dtype="float16"))


def test_answer_without_model_eos_token_stops_at_tokenizer_eos_token():
    model, processor = tiny_hosts.build_seeded_host(tiny_hosts.build_qwen_omni)
    model.thinker.generation_config.eos_token_id = None
    model.thinker.config.text_config.eos_token_id = None
    forced_token_ids = iter(processor.tokenizer.convert_tokens_to_ids(["a", "</s>", "b", "b"]))

    def force_next_token(_module, _inputs, logits):
        return logits.index_fill(-1, torch.tensor(next(forced_token_ids)), 99)

    model.thinker.lm_head.register_forward_hook(force_next_token)
    assert Host(model, processor).answer([THREE_FRAMES], ["What?"], max_new_tokens=4) == ["a"]


def test_answer_without_video_marks_only_answer_without_eos_token(host):
    loaded_host = Host.from_pretrained(host)
    assert loaded_host.answer_without_video(["Who?"], max_new_tokens=2)[0].endswith("…")

    vocabulary_size = loaded_host.model.config.get_text_config().vocab_size
    loaded_host.model.generation_config.eos_token_id = list(range(vocabulary_size))
    assert not loaded_host.answer_without_video(["Who?"], max_new_tokens=1)[0].endswith("…")


def test_answer_without_audio_tower_ignores_audio():
    host = Host(*tiny_hosts.build_seeded_host(tiny_hosts.build_gemma4_without_audio_tower))
    with pytest.warns(UnheardAudioWarning):
        assert len(host.answer([TWO_FRAMES_WITH_AUDIO], ["What?"], max_new_tokens=1)) == 1
