import ast

import pytest
from markdown_it import MarkdownIt

from twm_hf.model.card import build_model_card


@pytest.mark.parametrize("text", ["<img src=x> *a* _b_ [c](d) `e` &amp; \\ #", "two\n---\n# lines\n```", 'é "🎬"'])
def test_build_model_card_with_markup_in_name_and_data_escapes_it(memory, text):
    run = {"stage": "visual", "data": text, "settings": {}, "before": {}, "results": {"recall_at_1": 1.0}}
    memory.model.config.training_runs = [run]
    card = build_model_card(memory.model.config, text)
    single_line = " ".join(text.split())
    blocks = MarkdownIt().parse(card.text)
    rendered_texts = [block.children[0].content for block in blocks if len(block.children or []) == 1]
    assert rendered_texts[0] == single_line
    assert f"Data: {single_line}." in rendered_texts
    assert card.data.eval_results[0].dataset_name == f"{single_line} (validation)"
    (code,) = (block.content for block in blocks if block.type == "fence")
    assert ast.parse(code).body[1].value.args[0].value == text


def test_build_model_card_with_moments_stage_lists_metrics_and_dataset_terms(memory):
    dataset = {"name": "Clips | Set", "url": "https://example.org/a (b)", "terms": "CC BY 4.0", "use": "fit"}
    run = {"stage": "moments", "data": "Clips", "settings": {}, "before": {"miou": 20.0}, "results": {"miou": 25.0}}
    memory.model.config.training_runs = [run | {"datasets": [dataset], "evaluation": "Cross-validated by video."}]
    card = build_model_card(memory.model.config, "org/model")
    html = MarkdownIt().enable("table").render(card.text).replace("\n", "")
    assert '<a href="https://example.org/a%20%28b%29">Clips | Set</a></td><td>fit</td><td>CC BY 4.0</td>' in html
    assert "<td>miou</td><td>20.0</td><td>25.0</td>" in html
    assert "Cross-validated by video." in html
    assert card.data.eval_results[0].task_type == "video-moment-retrieval"
