"""The feature cache saves work, and never changes a result."""

import os
import shutil
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context

import numpy as np
import pytest
import torch

from twm_hf import FeatureCache, WorkingMemory
from twm_hf.search.options import STRATEGY_NAMES
from twm_hf.storage.fingerprint import PACKAGE_DIRECTORY

from ..tiers import mark_slow_except
from ..videos import write_video


def count_encoded_frames(memory, video, query=None, **options):
    return memory.select(video, query, **options).cost.frames_encoded


@pytest.mark.parametrize("strategy", mark_slow_except(STRATEGY_NAMES, "auto", "paper"))
def test_select_with_partial_or_full_cache_equals_uncached(encoder, memory, video, strategy):
    memory.select(video, "another query", strategy=strategy)
    partly_cached = memory.select(video, "a cat", strategy=strategy)
    fully_cached = WorkingMemory.from_pretrained(encoder("siglip")).select(video, "a cat", strategy=strategy)
    uncached_memory = WorkingMemory.from_pretrained(encoder("siglip"), cache_dir=False)
    uncached = uncached_memory.select(video, "a cat", strategy=strategy)
    assert partly_cached.to_dict() == fully_cached.to_dict() == uncached.to_dict()
    assert fully_cached.cost.frames_encoded == 0
    assert uncached.cost.frames_encoded > 0


@pytest.mark.parametrize(("start", "end"), [(10, None), (61.3, 200), ("1:20", "3:00")])
def test_select_in_range_of_cached_video_encodes_nothing(memory, video, start, end):
    memory.select(video)
    assert count_encoded_frames(memory, video, start=start, end=end) == 0


def test_select_after_range_search_encodes_only_remaining_blocks(memory, video):
    range_count = count_encoded_frames(memory, video, end=100)
    remaining_count = count_encoded_frames(memory, video)
    uncached_count = count_encoded_frames(memory, video.read_bytes())
    assert 0 < range_count < remaining_count
    assert range_count + remaining_count == uncached_count


def test_select_on_open_video_without_cache_reuses_features(encoder, video):
    memory = WorkingMemory.from_pretrained(encoder("siglip"), cache_dir=False)
    opened_video = memory.open(video)
    first_count = count_encoded_frames(memory, opened_video)
    assert first_count > 0
    assert count_encoded_frames(memory, opened_video) == 0
    assert count_encoded_frames(memory, video) == first_count


def test_select_after_replacement_with_same_size_and_mtime_scans_again(memory, tmp_path):
    path = write_video(tmp_path / "a.ts", [(1, 9)])
    replacement = write_video(tmp_path / "b.ts", [(2, 9)])
    size = max(path.stat().st_size, replacement.stat().st_size)
    for file in (path, replacement):
        os.truncate(file, size)
    original_scores = memory.select(path, "a cat").scores
    status = path.stat()
    shutil.copyfile(replacement, path)
    os.utime(path, ns=(status.st_atime_ns, status.st_mtime_ns))
    scores = memory.select(path, "a cat").scores
    assert scores == memory.select(replacement, "a cat").scores
    assert scores != original_scores


def test_select_after_weight_or_preprocessing_change_encodes_again(memory, video):
    original = memory.select(video, "a cat")
    bias = memory.model.vision_encoder.vision_model.post_layernorm.bias
    with torch.no_grad():
        bias.add_(torch.arange(16.0, device=memory.model.device))
    updated = memory.select(video, "a cat")
    assert updated.cost.frames_encoded >= 60
    assert updated.scores != original.scores
    memory.processor.image_processor.image_mean = (0.1, 0.1, 0.1)
    assert count_encoded_frames(WorkingMemory(memory.model, memory.processor), video, "a cat") >= 60


def test_select_after_interrupted_scan_resumes(memory, video):
    def raise_at_half(fraction):
        if fraction >= 0.5:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        memory.select(video, progress=raise_at_half)
    remaining_count = count_encoded_frames(memory, video)
    uncached_count = count_encoded_frames(memory, video.read_bytes())
    assert 0.4 < remaining_count / uncached_count < 0.6


@pytest.mark.parametrize(
    "corrupt_data",
    [lambda data: b"", lambda data: data[:-40], lambda data: data[:400] + b"\xff" * 8 + data[408:]],
    ids=["empty", "truncated", "overwritten"],
)
def test_select_with_corrupt_cache_entries_recomputes_them(memory, video, corrupt_data):
    expected = memory.select(video, "a cat")
    for path in memory.cache.folder.iterdir():
        path.write_bytes(corrupt_data(path.read_bytes()))
    assert memory.select(video, "a cat").to_dict() == expected.to_dict()
    assert count_encoded_frames(memory, video, "a cat") == 0


def test_select_with_unwritable_cache_directory_returns_same_result(encoder, memory, video):
    uncached_memory = WorkingMemory.from_pretrained(encoder("siglip"), cache_dir=video / "not a directory")
    assert uncached_memory.select(video, "a cat").to_dict() == memory.select(video, "a cat").to_dict()


def test_feature_cache_above_max_bytes_evicts_unused_entries_and_keeps_other_files(tmp_path):
    cache = FeatureCache(tmp_path, max_bytes=1_000_000)
    user_file = tmp_path / "notes.twm"
    user_file.write_text("notes")
    for key in range(40):
        cache.put(key, {"values": np.zeros(100_000, np.uint8)})
        assert cache.get(0) is not None
        assert sum(path.stat().st_size for path in tmp_path.iterdir()) <= 1_000_000
    assert cache.get(1) is None
    assert user_file.read_text() == "notes"


def verify_fetches_under_eviction(directory):
    """Fetch nine entries repeatedly from a cache that is too small for them. Return whether all values are correct."""
    cache = FeatureCache(directory, max_bytes=400_000)
    for iteration in range(300):
        key = iteration % 9
        arrays = cache.fetch(key, lambda key=key: {"values": np.full(9000, key)})
        if (arrays["values"] != key).any():
            return False
    return True


@pytest.mark.slow
def test_feature_cache_shared_by_processes_returns_correct_values(tmp_path):
    with ProcessPoolExecutor(3, get_context("fork" if hasattr(os, "fork") else "spawn")) as executor:
        assert all(executor.map(verify_fetches_under_eviction, [tmp_path] * 3))


@pytest.mark.slow
@pytest.mark.parametrize(
    ("old_text", "new_text", "expected"),
    [
        ('"""Scan a file or a stream', '# A comment.\n\n"""Another docstring', "hit"),
        ("import math\n", "import math\n\nANOTHER_CONSTANT = 3\n", "miss"),
    ],
)
def test_feature_cache_after_source_edit_misses_only_if_code_changed(python, tmp_path, old_text, new_text, expected):
    package = shutil.copytree(
        PACKAGE_DIRECTORY, tmp_path / "twm_hf", ignore=shutil.ignore_patterns("sample", "__pycache__")
    )
    (package / "__init__.py").write_text("")
    script = """
from twm_hf.storage.feature_cache import FeatureCache
cache = FeatureCache()
print("hit" if cache.get("key") else "miss")
cache.put("key", {"value": [1]})
"""
    assert python("-c", script, PYTHONPATH=str(tmp_path)) == "miss"
    module = package / "indexing/scanner.py"
    assert old_text in module.read_text()
    module.write_text(module.read_text().replace(old_text, new_text))
    assert python("-c", script, PYTHONPATH=str(tmp_path)) == expected
