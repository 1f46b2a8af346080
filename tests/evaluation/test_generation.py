"""What a generative host receives under each arm."""

from dataclasses import replace

import pytest

from twm_hf import WorkingMemory
from twm_hf.evaluation.experiment import Arm
from twm_hf.hosts.conversations import format_evidence_text
from twm_hf.selection import Selection

from .helpers import patch_selection_fields, read_prediction_rows


@pytest.mark.parametrize("task", ["questions", "captioning"])
def test_evaluate_with_subtitles_gives_no_arm_any_text(task_runner, host_selections, task):
    task_runner(task)
    assert list(map(format_evidence_text, host_selections)) == ["", "", ""]


@pytest.mark.parametrize("task", ["questions", "captioning"])
@pytest.mark.parametrize("selection_options", [{"speech": True}, {"evidence": "picture,speech"}], ids=str)
def test_evaluate_with_speech_selected_gives_all_arms_same_lines(task_runner, host_selections, task, selection_options):
    task_runner(task, **selection_options)
    (evidence_text,) = set(map(format_evidence_text, host_selections))
    assert "High interest rates" in evidence_text


def test_evaluate_with_nothing_found_informs_only_arm_with_notes(task_runner, host_selections, monkeypatch):
    patch_selection_fields(monkeypatch, found=False)
    task_runner("questions", {"auto": Arm(), "notes": Arm(notes=True)})
    assert [selection.found for selection in host_selections] == [None, False]


def test_evaluate_with_surest_drops_frames_only_in_that_arm(task_runner, host_selections, monkeypatch):
    monkeypatch.setattr(Selection, "surest", lambda selection: replace(selection, seconds=selection.seconds[:1]))
    task_runner("questions", {"auto": Arm(), "surest": Arm(surest=True)})
    assert list(map(len, host_selections)) == [2, 1]


@pytest.mark.parametrize("evidence", ["picture,speech", "picture,text"])
def test_evaluate_with_selected_evidence_absent_scores_item(task_runner, host_selections, evidence):
    manifest = "video,question,answer\nb.mp4,Which interest rates?,high\n"
    assert task_runner("questions", manifest=manifest, evidence=evidence)["scored"] == 1


@pytest.mark.slow
def test_evaluate_command_for_captioning_selects_without_references(
    evaluate_command, captioning_arguments, monkeypatch
):
    select = WorkingMemory.select
    queries = set()

    def record_query(memory, video, query, *arguments, **options):
        queries.add(query)
        return select(memory, video, query, *arguments, **options)

    monkeypatch.setattr(WorkingMemory, "select", record_query)
    evaluate_command(*captioning_arguments)
    assert queries == {None}


@pytest.mark.slow
def test_evaluate_command_with_choices_selects_by_question_and_choices(evaluate_command, host, video, tmp_path, memory):
    manifest_path = tmp_path / "questions.csv"
    manifest_path.write_text(f"video,question,choices,answer\n{video},Who is it?,a cat | a dog,B\n")
    results = evaluate_command("haystack_questions", f"data.manifest={manifest_path}", f"host={host}")
    expected_selection = memory.select(video, "Who is it? (a) a cat (b) a dog", 4)
    assert list(results["arms"]) == ["uniform", "paper", "auto", "no video"]
    assert read_prediction_rows(tmp_path / "out", "auto")[0]["seconds"] == expected_selection.seconds
    assert "seconds" not in read_prediction_rows(tmp_path / "out", "no video")[0]
