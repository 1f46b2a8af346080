"""Omitted metrics, reports of incomplete work, and the output directory."""

import pytest

from twm_hf.evaluation.experiment import Arm

from .helpers import patch_selection_fields


@pytest.mark.parametrize("second_video", ["a.mp4", "absent.mp4"])
def test_evaluate_retrieval_with_single_readable_video_raises(task_runner, second_video):
    with pytest.raises(ValueError, match="at least 2 distinct videos"):
        task_runner("retrieval", manifest=f"video,query\na.mp4,x\n{second_video},y\n")


def test_evaluate_retrieval_with_three_videos_reports_only_recall_at_1(task_runner, tmp_path):
    results = task_runner("retrieval")
    assert list(results["arms"]["auto"]["metrics"]) == ["R@1"]
    assert "5 is omitted" in (tmp_path / "out/results.md").read_text()


def test_evaluate_retrieval_with_time_ranges_states_that_they_are_unused(task_runner):
    results = task_runner("retrieval", manifest="video,query,spans\na.mp4,x,1-2\nb.mp4,y,\n")
    assert "time ranges of 1 queries" in results["warnings"][-1]


def test_evaluate_captioning_with_single_item_omits_cider_and_interval(task_runner, host_selections):
    metrics = task_runner("captioning")["arms"]["auto"]["metrics"]
    assert list(metrics) == ["ROUGE-L"]
    assert metrics["ROUGE-L"]["low"] is None


def test_evaluate_with_skipped_evidence_counts_it(task_runner, host_selections, tmp_path, monkeypatch):
    patch_selection_fields(monkeypatch, skipped_evidence=["speech"])
    results = task_runner("questions", {"auto": Arm()})
    assert results["arms"]["auto"]["skipped_evidence"] == {"speech": 1}
    assert "lack the speech evidence" in (tmp_path / "out/results.md").read_text()


def test_evaluate_with_token_limit_counts_truncated_answers(task_runner):
    results = task_runner("captioning", {"auto": Arm()}, max_new_tokens=1)
    assert results["arms"]["auto"]["truncated"] == 1


def test_evaluate_command_with_foreign_file_in_output_dir_preserves_it(
    evaluate_command, captioning_arguments, tmp_path
):
    foreign_path = tmp_path / "out/results.md"
    foreign_path.parent.mkdir()
    foreign_path.write_text("user content")
    with pytest.raises(ValueError, match="holds other files"):
        evaluate_command(*captioning_arguments)
    assert foreign_path.read_text() == "user content"
