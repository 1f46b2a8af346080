import numpy as np

from twm_hf.demo.view import ResultPanel, render_results_html
from twm_hf.hosts.answers import Answer
from twm_hf.selection import Selection


def render_results(answer=None, **fields):
    selection = Selection([1.0], np.zeros((1, 8, 8, 3), np.uint8), [0.0], [], 2.0, "a cat", **fields)
    return render_results_html([ResultPanel("Working memory", selection, answer)], "a.mp4")


def test_results_with_skipped_evidence_state_incomplete_search():
    html = render_results(skipped_evidence=["speech"])
    assert "Incomplete search" in html
    assert "Not searched: speech." in html


def test_results_with_warning_show_it_escaped_and_without_directories():
    html = render_results(found=False, warnings=["Cannot read /srv/uploads/1f/<b>.mp4 with openai/whisper-base"])
    assert "Cannot read &lt;b&gt;.mp4 with openai/whisper-base" in html


def test_results_with_truncated_answer_flag_it():
    answer = Answer("A cat")
    assert "truncated" not in render_results(answer)
    answer.truncated = True
    assert "truncated" in render_results(answer)
