import math
import sys
import types

import evaluate
import pytest
from hypothesis import given
from hypothesis import strategies as st

from twm_hf.metrics import metric_path
from twm_hf.metrics.captions import compute_cider, compute_rouge_l, compute_spice, supports_cider, tokenize

PREDICTIONS = ["a dog runs on the grass", "two men cook", "a a a cat", ""]
REFERENCES = [
    ["a brown dog runs on grass", "the dog is running", "a puppy on the grass"],
    ["two men cook rice in a small kitchen with a friend", "men cook"],
    ["a cat sleeps", "a cat on a sofa"],
    ["a bird sings"],
]


def test_cider_and_rouge_l_equal_pycocoevalcap():
    assert compute_cider(PREDICTIONS, REFERENCES) == pytest.approx([2.6636313, 2.5760459, 2.3590173, 0.0], abs=1e-6)
    assert compute_rouge_l(PREDICTIONS, REFERENCES) == pytest.approx([0.8333333, 1.0, 0.5865385, 0.0], abs=1e-6)


@pytest.mark.parametrize(
    ("caption", "words"),
    [
        ("The man's dog doesn\u2019t run.", "the man 's dog does n't run"),
        ('A well-known "sign",\r\non Main St. at 5:55!', "a well-known sign on main st. at 5:55"),
        (
            "I cannot see a fridge/freezer (white) -- 3.5 kg...",
            "i can not see a fridge/freezer -lrb- white -rrb- 3.5 kg",
        ),
        ("A\xa0cafe\u0301", "a café"),
        ("The dogs' bowls at six o'clock; U.S. #25", "the dogs bowls at six o'clock u.s. # 25"),
    ],
)
def test_tokenize_follows_penn_treebank_conventions(caption, words):
    assert tokenize(caption) == words.split()


@pytest.mark.parametrize("metric", [compute_cider, compute_rouge_l])
def test_metric_with_line_breaks_and_upper_case_returns_same_scores(metric):
    noisy_references = [[text.upper().replace(" ", "\r", 1) + ".\n" for text in texts] for texts in REFERENCES]
    assert metric([text.replace(" ", "\r\n") for text in PREDICTIONS], noisy_references) == metric(
        PREDICTIONS, REFERENCES
    )
    with pytest.raises(ValueError, match="list of at least one"):
        metric(["a"], ["a"])


@given(st.lists(st.tuples(st.text(), st.lists(st.text(), min_size=1, max_size=3)), min_size=1, max_size=4))
def test_metrics_with_any_text_return_scores_in_range(items):
    predictions, references = zip(*items, strict=True)
    if supports_cider(references):
        assert all(0 <= score <= 10 + 1e-9 for score in compute_cider(predictions, references))
    assert all(0 <= score <= 1 + 1e-9 for score in compute_rouge_l(predictions, references))


@pytest.mark.parametrize(("name", "metric"), [("cider", compute_cider), ("rouge_l", compute_rouge_l)])
def test_evaluate_caption_metric_returns_mean_under_metric_name(name, metric):
    module = evaluate.load(metric_path(name))
    for prediction, references in zip(PREDICTIONS, REFERENCES, strict=True):
        module.add(prediction=prediction, reference=references)
    assert module.compute()[name] == pytest.approx(math.fsum(metric(PREDICTIONS, REFERENCES)) / 4)


def test_evaluate_recall_and_accuracy_return_percentages():
    scores = [[0.9, 0.1, 0], [0.5, 0.5, 0]]
    assert evaluate.load(metric_path("recall_at_k")).compute(predictions=scores, references=[0, 0], k=[1, 2]) == {
        "recall_at_1": 50,
        "recall_at_2": 100,
    }
    assert evaluate.load(metric_path("accuracy_by_type")).compute(
        predictions=["Acoustic guitar.", "two", "no", ""],
        references=["acoustic_guitar", "three", "no", "left"],
        types=["Audio/Counting", "Audio/Counting", "Audio/Comparative", "Visual/Location"],
    ) == pytest.approx(
        {
            "Accuracy": 50,
            "Audio": 200 / 3,
            "Audio/Comparative": 100,
            "Audio/Counting": 50,
            "Visual": 0,
            "Visual/Location": 0,
        }
    )


def test_spice_with_missing_dependency_names_it(monkeypatch, tmp_path):
    monkeypatch.setitem(sys.modules, "pycocoevalcap", None)
    with pytest.raises(ModuleNotFoundError, match=r"\.\[spice\]"):
        evaluate.load(metric_path("spice")).compute(predictions=PREDICTIONS, references=REFERENCES)
    monkeypatch.setattr("twm_hf.metrics.captions.require_extra", lambda *_: None)
    scorer = types.SimpleNamespace(__file__=str(tmp_path / "spice.py"))
    monkeypatch.setitem(sys.modules, "pycocoevalcap.spice.spice", scorer)
    for java, message in ((None, "Java 8"), ("java", "get_stanford_models")):
        monkeypatch.setattr("shutil.which", lambda _, java=java: java)
        with pytest.raises(FileNotFoundError, match=message):
            compute_spice(PREDICTIONS, REFERENCES)


@pytest.mark.parametrize("references", [[["a dog runs"]], [["a dog runs"], ["A dog runs."]]])
def test_cider_without_different_references_raises(references):
    with pytest.raises(ValueError, match="at least 2 items"):
        compute_cider(["a dog runs"] * len(references), references)
