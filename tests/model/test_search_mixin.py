import copy
import pickle
from types import SimpleNamespace

import pandas as pd
import pytest
from datasets import Dataset, Features, Video
from transformers import AutoModel
from transformers.pipelines.pt_utils import KeyDataset

from twm_hf.pipelines import FrameSelectionPipeline


@pytest.mark.parametrize("with_processor", [True, False])
def test_select_and_find_on_loaded_model_equal_working_memory(memory, video, tmp_path, with_processor):
    (memory if with_processor else memory.model).save_pretrained(tmp_path)
    model = AutoModel.from_pretrained(tmp_path, token="hf_secret").to(memory.model.device)
    if not with_processor:
        with pytest.raises(ValueError, match="No processor"):
            model.select(video)
        model = memory.model
    expected = memory.select(video, "a cat", 3)
    assert model.select(video, "a cat", 3).seconds == expected.seconds
    assert model.find(video, "a cat") == memory.find(video, "a cat")
    assert b"hf_secret" not in pickle.dumps(model)
    assert copy.deepcopy(model).select(video, "a cat", 3).seconds == expected.seconds


def test_select_with_datasets_video_cells_equals_select_with_path(memory, manifest):
    path = manifest.with_name("a.mp4")
    cells = [{"path": str(path), "bytes": None}, {"path": "a.mp4", "bytes": path.read_bytes()}]
    data = Dataset.from_dict({"video": cells}, Features({"video": Video(decode=False)}))
    expected = memory.select(path, "a cat", 2).seconds
    mapped = data.map(lambda row: {"seconds": memory.select(row["video"], "a cat", 2).seconds})
    assert list(mapped["seconds"]) == [expected] * 2
    pipeline = FrameSelectionPipeline(memory)
    decoded = SimpleNamespace(_hf_encoded=cells[1])
    for videos in (KeyDataset(data, "video"), [decoded, cells[0]], pd.Series([str(path)] * 2)):
        assert [selection.seconds for selection in pipeline(videos, "a cat", num_frames=2)] == [expected] * 2
    assert pipeline(cells[0], "a cat", num_frames=2).seconds == expected
