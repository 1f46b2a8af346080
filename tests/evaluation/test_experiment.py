from dataclasses import replace

import pytest

from twm_hf.evaluation.experiment import Arm, EvaluationDataConfig, Experiment
from twm_hf.search.options import SearchOptions
from twm_hf.training.config_loader import load_config

from .helpers import CONFIG_DIRECTORY


@pytest.mark.parametrize("path", sorted(CONFIG_DIRECTORY.iterdir()), ids=lambda path: path.stem)
def test_experiment_from_packaged_config_has_uniform_arm(path):
    assert load_config(Experiment, path).enabled_arms["uniform"].strategy == "uniform"


def test_build_search_options_without_overrides_uses_search_defaults_without_audio():
    arm = Arm()
    experiment = Experiment("questions", "out", EvaluationDataConfig("manifest.csv"), {"arm": arm})
    expected = replace(SearchOptions(), num_audio_segments=0, evidence=["auto"])
    assert experiment.build_search_options(arm, arm.strategy) == expected


@pytest.mark.parametrize(
    ("override", "message"),
    [
        ("task=singing", "Choose from: questions"),
        ("arms.auto.strategy=best", "Unknown strategy"),
        ("arms.auto.index=true", "is for retrieval"),
        ("selct.num_frames=3", "selct"),
        ("data.manifest=x.csv", "either data.manifest"),
        ("data.videos=nowhere", "None of the videos"),
    ],
)
def test_evaluate_command_with_invalid_override_reports_cause(
    evaluate_command, captioning_arguments, override, message
):
    with pytest.raises(ValueError, match=message):
        evaluate_command(*captioning_arguments, override)
