import pytest
from markdown_it import MarkdownIt

from twm_hf.evaluation.report import format_report


def render_report_texts(arm_name, metric_name):
    """Return the text of each cell and paragraph of a report, after asserting that none contains markup."""
    estimate = {"mean": 1, "low": 0, "high": 2}
    arms = {arm_name: {"metrics": {metric_name: estimate}, "cost": {"host_seconds": 3}, "unanswered": 1}}
    report = format_report({"arms": arms, "scored": 1, "items": 1, "missing": {}})
    blocks = [token.children for token in MarkdownIt("js-default", {"html": True}).parse(report) if token.children]
    assert {token.type for block in blocks for token in block} == {"text"}
    return ["".join(token.content for token in block) for block in blocks]


@pytest.mark.parametrize(
    "metric_name",
    ["<b>bold", "a|b", "a\\|b", "*a* __b__ ~~c~~ `d`", "![a](b.png)", "&lt;", "a\\", "two_words", "Arm", "Host s"],
)
def test_format_report_with_markup_in_metric_name_escapes_it(metric_name):
    expected = ["Arm", metric_name, "Host s", "custom", "1.0 (0.0, 2.0)", "3.00"]
    assert render_report_texts("custom", metric_name)[:6] == expected


def test_format_report_with_control_characters_replaces_them_with_spaces():
    assert render_report_texts("custom", "a\r\n\nb\x1bc")[1] == "a b c"


@pytest.mark.parametrize("arm_name", ["__custom__", "1. custom"])
def test_format_report_with_markup_in_arm_name_escapes_it(arm_name):
    texts = render_report_texts(arm_name, "Accuracy")
    assert texts[3] == arm_name
    assert texts[-1].startswith(f"{arm_name}: 1 items")
