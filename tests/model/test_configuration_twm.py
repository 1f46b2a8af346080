import json

import pytest
from transformers import BertConfig

from twm_hf import TWMConfig, WorkingMemory


def test_config_with_invalid_encoder_temperature_or_format_raises(memory, tmp_path):
    with pytest.raises(ValueError, match="does not encode both"):
        TWMConfig(vision_config=BertConfig())
    with pytest.raises(ValueError, match="temperature"):
        TWMConfig(temperature=0)
    memory.save_pretrained(tmp_path)
    config = tmp_path / "config.json"
    config.write_text(json.dumps(json.loads(config.read_text()) | {"format_version": 99}))
    with pytest.raises(ValueError, match="Upgrade"):
        WorkingMemory.from_pretrained(tmp_path)
