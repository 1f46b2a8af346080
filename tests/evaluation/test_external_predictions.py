"""Scoring the predictions of external models, without videos or weights."""

import json

import pytest

from twm_hf.evaluation.experiment import Arm, EvaluationDataConfig, Experiment
from twm_hf.evaluation.external_predictions import read_predictions
from twm_hf.evaluation.items import Item
from twm_hf.evaluation.run import evaluate_experiment

from ..data.official import write_json, write_msrvtt

QUESTIONS = "id,video,question,answer\na,a.mp4,how many?,2\nb,b.mp4,is it red?,yes\n"
CAPTIONS = "id,video,caption\na,a.mp4,a dog runs\nb,b.mp4,a man cooks\n"


@pytest.fixture
def scorer(tmp_path):
    """A function that returns the first metric of predictions: a string is written as is, and anything else as JSON."""

    def score_predictions(predictions, manifest=QUESTIONS, task="questions", file_name=None, **data_options):
        is_text = isinstance(predictions, str)
        predictions_path = tmp_path / (file_name or ("predictions.csv" if is_text else "predictions.json"))
        predictions_path.write_text(predictions if is_text else json.dumps(predictions), encoding="utf-8")
        manifest_path = tmp_path / "manifest.csv"
        manifest_path.write_text(manifest, encoding="utf-8")
        data_config = EvaluationDataConfig(str(manifest_path), **data_options)
        arms = {"external": Arm(predictions=str(predictions_path))}
        results = evaluate_experiment(Experiment(task, str(tmp_path / "out"), data_config, arms))
        first_metric = next(iter(results["arms"]["external"]["metrics"].values()))
        return first_metric["mean"]

    return score_predictions


@pytest.mark.parametrize(
    ("predictions", "expected"),
    [
        ("id,answer,pred\na,2,7\nb,yes,no\n", 0),
        ("id,answer,prediction\na,2,\nb,yes,no\n", 0),
        ("id,answer,prediction\na,2\nb,yes,yes\n", 50),
        ("id,response,prediction\na,2,\nb,no,yes\n", 50),
        ([{"id": "a", "answer": 2}, {"id": "b", "answer": "yes", "prediction": "no"}], 0),
        ([{"question_id": "a", "answer": 2}, {"question_id": "b", "answer": "no"}], 50),
    ],
)
def test_evaluate_with_several_columns_reads_same_column_for_all_rows(scorer, predictions, expected):
    assert scorer(predictions) == expected


@pytest.mark.parametrize(
    ("task", "predictions", "message"),
    [
        ("questions", QUESTIONS, "id, video, question, answer"),
        ("questions", QUESTIONS.replace("id", "question_id", 1), "question_id, video"),
        ("questions", "id,answer\na,2\nb,yes\n", "id, answer"),
        ("questions", "question_id,answer,custom\na,2,\nb,yes,\n", "answer, custom"),
        ("questions", "id,answer,prediction\na,2,\nb,yes,\n", 'no "prediction" for any'),
        ("questions", "id,pred,output\na,2,3\n", "both 'pred' and 'output'"),
        ("captioning", CAPTIONS, "id, video, caption"),
        ("captioning", "image_id,caption,custom\na,a dog runs,zzz\n", "caption, custom"),
        ("captioning", [{"image_id": "a", "id": 1, "caption": "a dog runs"}], "image_id, id, caption"),
    ],
)
def test_evaluate_with_possible_ground_truth_column_names_it_in_error(scorer, task, predictions, message):
    with pytest.raises(ValueError, match=message):
        scorer(predictions, QUESTIONS if task == "questions" else CAPTIONS, task)


def test_read_predictions_with_reference_column_named_like_prediction_raises(tmp_path):
    (tmp_path / "manifest.csv").write_text("id,video,Output\na,a.mp4,a dog runs\n")
    with pytest.raises(ValueError, match="not the ground truth"):
        read_predictions(tmp_path / "manifest.csv", [Item("a", "a.mp4")], "Output")


def test_evaluate_with_coco_results_scores_captions(scorer):
    assert scorer([{"image_id": "a", "caption": "a dog runs", "score": 0.3}], CAPTIONS, "captioning") == 50


@pytest.mark.parametrize(
    "predictions",
    [
        "id,prediction\na,2.0\nb,TRUE\n",
        'Question ID;Model Answer\nA;"2,0"\nB;Yes.\n',
        "id,prediction\na,[2]\nb,['yes']\n",
        ",qid,pred\n0,a,two\n1,b,true\n",
        "id,question_id,prediction\n0,a,2\n1,b,yes\n",
        "video,prediction\nclips\\a.mp4,2\nb,yes\n",
        [{"id": "a", "prediction": 2.0}, {"id": "b", "prediction": True}],
        [{"questionId": "a", "prediction": ["2"]}, {"questionId": "b", "prediction": [{"generated_text": "yes"}]}],
        {"a": 2, "b": "yes"},
        {"a": {"pred": 2}, "b": {"pred": "yes"}},
        {"a": {"answer": 7, "prediction": 2}, "b": {"answer": "no", "prediction": "yes"}},
        {"model": "custom", "predictions": {"a": 2, "b": ["yes"]}},
        {"id": "run 1", "results": [{"id": "a", "prediction": 2}, {"id": "b", "prediction": "yes"}]},
        {"id": ["a", "b"], "prediction": [2, "yes"]},
        {"id": {"0": "a", "1": "b"}, "prediction": {"1": "yes", "0": 2}},
        {"columns": ["id", "prediction"], "index": [0, 1], "data": [["a", 2], ["b", "yes"]]},
    ],
    ids=str,
)
def test_evaluate_with_correct_answers_in_any_layout_scores_100(scorer, predictions):
    assert scorer(predictions) == 100


@pytest.mark.parametrize(
    ("item_ids", "row_ids", "expected"),
    [
        (("007", "008"), ("7", "8.0"), 100),
        (("7", "8"), ("007", "008"), 100),
        (("7", "007"), ("7", "007"), 100),
        (("7", "007"), ("007", "7"), 0),
        (("7", "8"), ("7", "007"), 50),
        (("1.1", "1.10"), ("1.1", "1.10"), 100),
    ],
)
def test_evaluate_with_reformatted_ids_matches_items(scorer, item_ids, row_ids, expected):
    manifest = "id,video,question,answer\n{},a.mp4,q,x\n{},b.mp4,q,y\n".format(*item_ids)
    assert scorer("id,prediction\n{},x\n{},y\n".format(*row_ids), manifest) == expected


@pytest.mark.parametrize(
    ("predictions", "message"),
    [
        ("id,prediction\n7.0,A\n", "row 2: '7.0' is ambiguous: it matches 007 and 7"),
        ("id,prediction\n", "lists no predictions"),
        ("id,prediction\n7,A\n7,B\n", "row 3: the id '7'"),
        ("video,prediction\na.mp4,A\n", "is ambiguous"),
        ("id,question_id,prediction\n7,8,A\n8,7,B\n", "both 'id' and 'question_id'"),
        ("id,prediction\n7,1\n8,1\n", "count from 0 or from 1"),
        ({"7": ["A", "B"]}, "'7'.* is not a single value"),
        ("id,prediction\n7,\"['A', 'B']\"\n", "is not a single value"),
        ({"results": [{"id": 7, "pred": "A"}], "data": [{"id": 7, "pred": "B"}]}, "both 'results' and 'data'"),
        ({"id": [7, 8], "prediction": ["A"]}, "differ in length"),
        ({"annotations": [{"question_id": 7, "answer": "A"}]}, "not the ground truth"),
        ({"7": {"answer": 1}}, "not the ground truth"),
    ],
    ids=str,
)
def test_evaluate_with_ambiguous_predictions_raises(scorer, predictions, message):
    manifest = "id,video,question,choices,answer\n7,a.mp4,q,x|y,A\n007,a.mp4,q,x|y,A\n8,a.mp4,q,x|y,A\n"
    with pytest.raises(ValueError, match=message):
        scorer(predictions, manifest)


def test_evaluate_with_duplicate_json_key_raises(scorer):
    with pytest.raises(ValueError, match="key 'a' twice"):
        scorer('{"a": 2, "a": 3}', file_name="predictions.json")


def test_evaluate_with_irregular_question_manifest_normalizes_it(scorer):
    manifest = """question_id,video,caption,question,choices,answer,split
        1,a.mp4,,who?,['A. a cat' 'B. a dog'],b,Test
        2,a.mp4,a park,how many?,1|2|3,2.0,test.
        3,a.mp4,a park,which?,Mr. X|Mr X,B,test"""
    assert scorer({"1": "a dog", "2": 2, "3": "A"}, manifest, split="test") == pytest.approx(200 / 3)


@pytest.mark.parametrize(
    ("ranking", "expected"),
    [
        *((cell, 100) for cell in ("007|b", "007, b", "7;b", "7 b", "7.0", "[007, b]", "007.mp4|b|007")),
        *((cell, 100) for cell in ("['007', 'b']", "['007' 'b']", '["clips/007.mp4", "my c, d"]', "{'b': 1, 7: 2}")),
        *((cell, 100) for cell in ("[('b', 0.1), ('007', 0.9)]", '[{"video": "007"}]', "clips\\007.mp4|my c, d")),
        *((cell, 0) for cell in ("b,007", "['b' '007']", "my c, d", "{'b': 2, '007': 1}")),
    ],
)
def test_evaluate_with_ranking_in_cell_parses_it(scorer, ranking, expected):
    manifest = 'id,video,query\nq,clips/007.mp4,x\nr,clips/b.mp4,y\ns,"clips/my c, d.mp4",z\n'
    cell = ranking.replace('"', '""')
    other_rows = "r,b\ns,s\n" if expected else "r,\ns,\n"
    assert scorer(f'id,ranking\nq,"{cell}"\n{other_rows}', manifest, "retrieval") == expected


@pytest.mark.parametrize(("ranking", "message"), [("2|1", "'2' is ambiguous"), ("2.mp4|9.mp4", "not '9.mp4'")])
def test_evaluate_with_ambiguous_or_unknown_video_in_ranking_raises(scorer, ranking, message):
    with pytest.raises(ValueError, match=message):
        scorer(f"id,prediction\n1,{ranking}\n", "id,video,query\n1,2.mp4,x\n2,1.mp4,y\n", "retrieval")


def test_evaluate_command_with_only_external_arms_needs_no_videos_or_model(evaluate_command, tmp_path):
    write_msrvtt(tmp_path / "data", dict.fromkeys(["dog", "cat", "cow", "hen"], "test"))
    partial_path = tmp_path / "coco.json"
    write_json(partial_path, [{"image_id": video, "caption": f"{video} x"} for video in ("dog", "cat")])
    complete_path = tmp_path / "complete.csv"
    complete_path.write_text("ID;Prediction\nhen;hen y\ncow;cow y\ncat;cat y\ndog;dog y\n")
    overrides = [
        f"data.annotations={tmp_path / 'data'}",
        "model=absent",
        "arms.auto=null",
        f"arms.uniform.predictions={partial_path}",
        f"arms.paper.predictions={complete_path}",
    ]

    arms = evaluate_command("table2_msrvtt", *overrides)["arms"]
    assert arms["uniform"]["unanswered"] == 2
    assert arms["uniform"]["metrics"]["ROUGE-L"]["mean"] == 50
    assert arms["paper"]["metrics"]["ROUGE-L"]["gain"]["mean"] == 50

    for content, message in (("id,prediction\ndog,a\ndog,b", "row 3: the id 'dog'"), ("id,prediction\n7,a", "any of")):
        complete_path.write_text(content)
        with pytest.raises(ValueError, match=message):
            evaluate_command("table2_msrvtt", *overrides)
