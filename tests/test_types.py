import io
import tracemalloc

import numpy as np
import pytest

from twm_hf import Track


def create_track(texts):
    return Track([(index, index + 1) for index in range(len(texts))], texts=texts)


def test_track_with_one_long_text_takes_linear_memory():
    texts = ["short"] * 2000 + ["long " * 1000]
    tracemalloc.start()
    try:
        track = create_track(texts)
        Track.from_arrays(Track.concatenate([track, track.clip(1, 3000)]).to_arrays())
        _, peak_bytes = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert peak_bytes < 5_000_000


@pytest.mark.parametrize("texts", [[], [""], ['"a"\nb', "", "東京 \U0001f600", "end\0"]])
def test_from_arrays_after_savez_restores_texts(texts):
    file = io.BytesIO()
    np.savez(file, allow_pickle=False, **create_track(texts).to_arrays())
    file.seek(0)
    assert Track.from_arrays(np.load(file)).texts.tolist() == texts


def test_from_arrays_with_fixed_width_texts_reads_them():
    arrays = create_track(["", ""]).to_arrays() | {"texts": np.array(["a", "café"])}
    assert Track.from_arrays(arrays).texts.tolist() == ["a", "café"]
