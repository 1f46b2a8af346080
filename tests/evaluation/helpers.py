"""Paths, readers and patches that the evaluation tests share."""

import json
from dataclasses import replace
from pathlib import Path

from twm_hf import WorkingMemory

CONFIG_DIRECTORY = Path(__file__).parents[2] / "src/twm_hf/configs/evaluation"


def get_metrics_by_arm(results):
    return {name: arm["metrics"] for name, arm in results["arms"].items()}


def read_prediction_rows(output_directory, arm_name):
    lines = (output_directory / f"predictions/{arm_name}.jsonl").read_text().splitlines()
    return [json.loads(line) for line in lines]


def patch_selection_fields(monkeypatch, **fields):
    """Make `WorkingMemory.select` return selections with these values of `fields`."""
    select = WorkingMemory.select
    monkeypatch.setattr(WorkingMemory, "select", lambda *args, **kwargs: replace(select(*args, **kwargs), **fields))
