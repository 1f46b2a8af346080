import pytest

from twm_hf.cli import main
from twm_hf.training.config import DEFAULT_DATA_NAME, TrainingConfig
from twm_hf.training.config_loader import load_config


@pytest.mark.parametrize(
    ("override", "expected_text"),
    [
        ("data.frame_per_clip=2", "frame_per_clip"),
        ("training.learning_rat=1", "learning_rat"),
        ("modle.text=x", "modle"),
        ("data.workers=many", "workers"),
        ("training.learning_rate=fast", "learning_rate"),
        ("training.hub_token=x", "HF_TOKEN"),
        ("oops", "oops"),
    ],
)
def test_train_command_with_invalid_override_names_key(config_path, capsys, override, expected_text):
    assert main(["train", config_path, override]) == 1
    assert expected_text in capsys.readouterr().err


def test_packaged_configs_cover_presets_and_name_no_data(request):
    paths = (request.config.rootpath / "src/twm_hf/configs").glob("*.yaml")
    configs = [load_config(TrainingConfig, path) for path in paths]
    assert {config.model.preset for config in configs} == {"msr-vtt", "cmd", "music-avqa", None}
    # A configured name would appear on the model card even if the user trains on other data.
    assert {config.data.name for config in configs} == {DEFAULT_DATA_NAME}
