import os
import shutil
from importlib.resources import files

import numpy as np
import pytest

from twm_hf.encoders.ocr_engine import RECOGNIZER_LANGUAGES, OcrEngine

from .slides import RUSSIAN_TEXT, render_multilingual_slide, render_slide

BUNDLED_MODEL = files("rapidocr") / "models" / "PP-OCRv6_rec_small.onnx"


def test_read_with_unchanged_line_recognizes_it_once(monkeypatch):
    engine = OcrEngine()
    recognize_box = engine.recognize_box
    recognized_boxes = []

    def record_box(box):
        recognized_boxes.append(box)
        return recognize_box(box)

    monkeypatch.setattr(engine, "recognize_box", record_box)
    counts = 38, 38, 88
    frames = [render_slide("Results", f"Errors: {count}", scene_seed=count) for count in counts]
    assert list(engine.read(frames)) == [["Results", f"Errors: {count}"] for count in counts]
    assert len(recognized_boxes) == 3


@pytest.mark.parametrize("size", [(1, 1), (16, 2000), (2000, 8)])
def test_read_with_extreme_frame_shape_returns_no_lines(size):
    assert list(OcrEngine().read([np.zeros((*size, 3), np.uint8)])) == [[]]


@pytest.mark.slow
def test_import_without_environment_variable_disables_onnx_runtime_telemetry(fork, monkeypatch):
    monkeypatch.delenv("ORT_DISABLE_TELEMETRY", raising=False)
    assert "ORT_DISABLE_TELEMETRY" not in os.environ
    assert fork("-c", "import os, twm_hf.encoders; print(os.environ['ORT_DISABLE_TELEMETRY'])") == "1"


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        (RUSSIAN_TEXT, [""]),
        ("Ετήσια έκθεση", [""]),
        ("Οικονομία και ανάπτυξη", [""]),
        ("รายงานประจำปี", [""]),
        ("Выручка выросла 4,217", ["4,217", ""]),
        ("वार्षिक रिपोर्ट 2024", ["2024", ""]),
    ],
)
def test_read_with_unsupported_script_returns_only_numbers(text, expected):
    assert list(OcrEngine().read([render_multilingual_slide(text)])) == [expected]


@pytest.mark.parametrize("text", ["Größe der Städte", "2μm"])
def test_read_with_supported_letters_returns_whole_line(text):
    assert list(OcrEngine().read([render_multilingual_slide(text)])) == [[text]]


@pytest.mark.parametrize(
    ("text", "expected"), [("cafe\u0301 β 東京", ""), ("da да", "да"), ("θεση", "θεση"), ("한글", "한글")]
)
def test_find_unsupported_letters_with_default_recognizer_lists_other_scripts(text, expected):
    assert OcrEngine().find_unsupported_letters(text) == expected


def test_ocr_engine_with_unknown_recognizer_lists_names():
    with pytest.raises(ValueError, match=r"'russian'.*cyrillic"):
        OcrEngine("russian")


def test_ocr_engine_with_model_path_loads_that_file(tmp_path):
    path = shutil.copy(BUNDLED_MODEL, tmp_path / "custom.onnx")
    engine = OcrEngine(path)
    _, recognizer = engine.load_models()
    assert recognizer.session.session._model_path == str(path)
    assert len({engine.identity, OcrEngine().identity, OcrEngine("greek").identity}) == 3


@pytest.mark.parametrize("name", RECOGNIZER_LANGUAGES)
def test_ocr_engine_with_failed_download_raises_os_error(name, tmp_path, monkeypatch):
    from rapidocr.utils.download_file import DownloadFile, DownloadFileException  # noqa: PLC0415

    def fail_download(url, _logger):
        raise DownloadFileException(url)

    monkeypatch.setattr("platformdirs.user_cache_path", lambda _: tmp_path)
    monkeypatch.setattr("rapidocr.ch_ppocr_rec.main.validate_rtl_dependency", lambda: None)
    monkeypatch.setattr(DownloadFile, "_make_http_request", fail_download)
    with pytest.raises(OSError, match=f"{RECOGNIZER_LANGUAGES[name]}_PP-OCRv5_rec_mobile.onnx"):
        OcrEngine(name).load_models()
    assert (tmp_path / "recognizers").is_dir()
