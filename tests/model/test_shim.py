"""Loading a saved checkpoint in new processes."""

import json

import pytest

RESAVE_SCRIPT = """
import json, sys
from transformers import AutoModel, AutoProcessor, pipeline
directory, output_directory, video, mode = sys.argv[1:]
if mode == "import":
    import twm_hf
flags = {"trust_remote_code": True} if mode == "remote" else {}
loaders = [
    lambda: pipeline("twm-frame-selection", model=directory, cache_dir=False, **flags),
    lambda: AutoProcessor.from_pretrained(directory, **flags),
    lambda: AutoModel.from_pretrained(directory, **flags),
]
select, processor, model = (load() for load in loaders)
select.save_pretrained(output_directory)
from twm_hf import WorkingMemory
direct = WorkingMemory(model.to(select.device), processor, cache_dir=False).select(video, "a cat")
print(json.dumps([select(video, query="a cat").to_dict(), direct.to_dict()]))
"""

AUTO_CLASS_SCRIPT = """
import sys, transformers
print(type(getattr(transformers, sys.argv[1]).from_pretrained(sys.argv[2], trust_remote_code=True)).__name__)
"""

PIPELINE_SCRIPT = (
    "import sys, transformers; print(type(transformers.pipeline(model=sys.argv[1], trust_remote_code=True)).__name__)"
)


@pytest.mark.slow
@pytest.mark.usefixtures("unpatched_visual_evidence")
def test_checkpoint_after_repeated_save_and_load_returns_same_selection(memory, video, fork, tmp_path):
    expected = memory.select(video, "a cat").to_dict()
    memory.save_pretrained(tmp_path / "0")
    environment = {"HF_MODULES_CACHE": str(tmp_path / "modules")}
    for step, mode in enumerate(["remote", "import", "remote"]):
        output = fork("-c", RESAVE_SCRIPT, tmp_path / str(step), tmp_path / str(step + 1), video, mode, **environment)
        assert json.loads(output) == [expected, expected]
    assert [path.name for path in (tmp_path / "3").glob("*.py")] == ["twm_shim.py"]
    for name in ("Model", "Processor"):
        assert fork("-c", AUTO_CLASS_SCRIPT, f"Auto{name}", tmp_path / "3", **environment) == f"TWM{name}"
    assert fork("-c", PIPELINE_SCRIPT, tmp_path / "3", **environment) == "FrameSelectionPipeline"
