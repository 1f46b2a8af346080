import json

import pytest

from twm_hf import TWMModel
from twm_hf.scoring.head import ScoringHead

from ..videos import write_video


def write_labels(directory, video_names):
    """Write videos of 24 s, each with a description and a question, and return the path of their label file."""
    directory.mkdir()
    rows = []
    for index, name in enumerate(video_names):
        write_video(directory / f"{name}.mp4", [(10 * index + seed, 4) for seed in range(6)], fps=2)
        rows.append({"video": f"{name}.mp4", "set": "description", "query": name * 3, "spans": [[0, 12]]})
        rows.append({"video": f"{name}.mp4", "set": "question", "query": name * 5, "spans": [[12, 20]]})
    path = directory / "spans.jsonl"
    path.write_text("\n".join(map(json.dumps, rows)))
    return path


@pytest.mark.slow
def test_recipe_with_other_encoder_saves_fitted_head_and_card(encoder, python, request, tmp_path):
    label_paths = write_labels(tmp_path / "short", "ab"), write_labels(tmp_path / "news", "cde")
    options = "--encoder", encoder("siglip"), "--output", tmp_path / "fitted", "--validation-video", "e.mp4"
    python(request.config.rootpath / "scripts/fit_base_checkpoint.py", *label_paths, *options)

    model = TWMModel.from_pretrained(tmp_path / "fitted")
    (run,) = model.config.training_runs
    assert model.scoring_head.spans.get_values() != ScoringHead().spans.get_values()
    initial_values = ScoringHead().visual.get_values()
    changed_values = model.scoring_head.visual.get_values().items() - initial_values.items()
    assert [name for name, _ in changed_values] == ["base_threshold"]
    assert model.pairs_trained == 0
    # Each of the two training programmes has its two queries and the other one's description.
    assert "6 on 2 news programmes" in run["settings"]["Training data"]
    assert run["settings"]["Validation data"].startswith("4 items from 1 ")
    card = (tmp_path / "fitted/README.md").read_text()
    assert "non-commercial" in card
    assert str(tmp_path) not in card
