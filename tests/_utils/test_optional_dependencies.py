import sys

import pytest

from twm_hf.cli import main
from twm_hf.metrics import metric_path


@pytest.mark.parametrize(
    ("command", "package", "extra"),
    [
        (["train", __file__], "accelerate", "train"),
        (["evaluate", __file__], "omegaconf", "train"),
        (["demo"], "gradio", "demo"),
        (["serve"], "starlette", "serve"),
        (["mcp"], "mcp", "mcp"),
    ],
)
def test_command_without_its_extra_names_install_command(monkeypatch, capsys, command, package, extra):
    monkeypatch.setitem(sys.modules, package, None)
    monkeypatch.delitem(sys.modules, "twm_hf.demo", raising=False)
    assert main(command) == 1
    assert f'pip install ".[{extra}]"' in capsys.readouterr().err


def test_metric_path_without_its_extra_names_install_command(monkeypatch):
    monkeypatch.setitem(sys.modules, "evaluate", None)
    with pytest.raises(ModuleNotFoundError, match=r"\.\[evaluate\]"):
        metric_path("cider")
