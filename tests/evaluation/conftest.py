import json

import pytest

from twm_hf import Host
from twm_hf.cli import main
from twm_hf.evaluation.experiment import Arm, EvaluationDataConfig, Experiment, SelectionConfig
from twm_hf.evaluation.run import evaluate_experiment
from twm_hf.hosts.answers import Answer

from ..data.official import write_msrvtt
from ..evidence.stubs import install_word_encoder, write_subtitles
from ..videos import write_video
from .helpers import CONFIG_DIRECTORY

DEFAULT_ARMS = {strategy: Arm(strategy) for strategy in ("uniform", "paper", "auto")}
DEFAULT_MANIFESTS = {
    "questions": "video,question,answer\na.mp4,Which interest rates?,high\n",
    "captioning": "video,caption\na.mp4,high interest rates\n",
    "retrieval": "video,query\na.mp4,x\nb.mp4,y\nc.mp4,z\n",
}


@pytest.fixture
def evaluate_command(encoder, tmp_path, capsys):
    """A function that runs `twm evaluate` on a packaged configuration with tiny weights, and returns the results.

    It writes to `tmp_path / "out"`. If the command fails, it raises `ValueError` with the error output.
    """

    def run_command(config_name, *overrides):
        defaults = [f"model={encoder('siglip')}", f"output_dir={tmp_path / 'out'}"]
        status = main(["evaluate", str(CONFIG_DIRECTORY / f"{config_name}.yaml"), *defaults, *overrides, "--json"])
        output = capsys.readouterr()
        if status:
            raise ValueError(output.err)
        return json.loads(output.out)

    return run_command


@pytest.fixture
def dataset_overrides(manifest, tmp_path):
    """Overrides for an official data set with annotations in `tmp_path / "data"`, and the videos a to l."""
    return f"data.annotations={tmp_path / 'data'}", f"data.videos={manifest.parent}"


@pytest.fixture
def captioning_arguments(dataset_overrides, host, tmp_path):
    """Arguments of `evaluate_command` that caption five videos and a missing one, in three batches."""
    write_msrvtt(tmp_path / "data", dict.fromkeys([*"abcde", "absent"], "test"))
    overrides = [f"host={host}", "select.num_frames=2", "max_new_tokens=4", "batch_size=2"]
    return "table2_msrvtt", *dataset_overrides, *overrides


@pytest.fixture
def task_runner(encoder, host, tmp_path, monkeypatch):
    """A function that evaluates a task on the videos a.mp4, b.mp4 and c.mp4. Only a.mp4 has subtitles."""
    install_word_encoder(monkeypatch)
    for index, name in enumerate("abc"):
        write_video(tmp_path / f"{name}.mp4", [(index, 5), (index + 3, 5)])
    write_subtitles(tmp_path / "a.srt", [(1, 4, "High interest rates"), (6, 9, "A cat sleeps")])

    def run_task(task, arms=DEFAULT_ARMS, manifest=None, max_new_tokens=48, **selection_options):
        manifest_path = tmp_path / "manifest.csv"
        manifest_path.write_text(manifest or DEFAULT_MANIFESTS[task])
        experiment = Experiment(
            task,
            output_dir=str(tmp_path / "out"),
            data=EvaluationDataConfig(str(manifest_path)),
            arms=arms,
            select=SelectionConfig(num_frames=2, **selection_options),
            model=encoder("siglip"),
            host=host,
            max_new_tokens=max_new_tokens,
        )
        return evaluate_experiment(experiment)

    return run_task


@pytest.fixture
def host_selections(monkeypatch):
    """The selections that the host receives. It answers "high" to each."""
    selections = []

    def record_selections(_host, batch, *_arguments, **_options):
        selections.extend(batch)
        return [Answer("high")] * len(batch)

    monkeypatch.setattr(Host, "answer", record_selections)
    return selections
