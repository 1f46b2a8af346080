import json

import pytest
import yaml

from ..videos import write_video


@pytest.fixture
def config_path(encoder, manifest, tmp_path):
    """The path of a configuration that trains tiny encoders for 3 epochs of 3 steps, into `tmp_path / "run"`."""
    config = {
        "output_dir": str(tmp_path / "run"),
        "model": {"vision": encoder("dinov2"), "text": encoder("bert")},
        "data": {"train": str(manifest), "validation": str(manifest), "frames_per_clip": 2, "name": "Blocks"},
        "training": {"num_train_epochs": 3, "per_device_train_batch_size": 8, "learning_rate": 0.01},
    }
    path = tmp_path / "config.yaml"
    path.write_text(yaml.safe_dump(config))
    return str(path)


@pytest.fixture(scope="session")
def moment_rows(tmp_path_factory):
    """Two queries on each of four videos of 6 to 9 scenes. A scene lasts 4 s, and a span 16 s."""
    directory = tmp_path_factory.mktemp("moments")
    rows = []
    for index, letter in enumerate("abcd"):
        video = write_video(directory / f"{letter}.mp4", [(10 * index + seed, 4) for seed in range(6 + index)], fps=2)
        rows.append({"video": str(video), "text": letter * 4, "spans": [[0, 16]]})
        rows.append({"video": str(video), "text": f"Where is the {letter * 7}?", "spans": [[8, 24]]})
    return rows


@pytest.fixture
def moment_config_path(encoder, moment_rows, tmp_path):
    """The path of a configuration of the stage "moments", for 3 epochs of 3 steps, into `tmp_path / "run"`."""
    manifest_path = tmp_path / "moments.jsonl"
    manifest_path.write_text("\n".join(map(json.dumps, moment_rows)))
    config = {
        "output_dir": str(tmp_path / "run"),
        "stage": "moments",
        "model": {"vision": encoder("siglip")},
        "data": {"train": str(manifest_path), "validation": str(manifest_path), "name": "Scenes"},
        "training": {"num_train_epochs": 3, "per_device_train_batch_size": 4, "learning_rate": 0.003},
    }
    path = tmp_path / "moments.yaml"
    path.write_text(yaml.safe_dump(config))
    return str(path)
