"""A result is a function of the video, the query, the options and the checkpoint."""

import random

import pytest
import torch
from transformers import Trainer, TrainingArguments

from twm_hf import TWMModel, TWMProcessor, WorkingMemory
from twm_hf.encoders.ocr_engine import OcrEngine
from twm_hf.encoders.transcriber import Transcriber
from twm_hf.selection import serialize_moments
from twm_hf.types import Line

from ..evidence.stubs import CUES
from ..stubs import create_stubbed_memory
from ..tiers import mark_slow_except
from ..videos import generate_tone, write_video

QUERIES = [
    "scene 4",
    "scene 41",
    "agenda",
    "a giraffe",
    "interest rates",
    "when does she talk about the oven",
    "where is 4,217 shown",
    "the sound of a siren",
    "scene 7 after scene 3",
    "summarise this video",
]
OPTIONS = [{}, {}, {"evidence": "text"}, {"evidence": "sound"}, {"speech": True}, {"start": 20, "end": 250}]


@pytest.fixture(scope="module")
def long_video(tmp_path_factory):
    """Longer than `dense_seconds`, so that re-ranking is covered."""
    path = tmp_path_factory.mktemp("determinism") / "video.mp4"
    samples = generate_tone(200, 270)
    samples[16_000 * 30 :] = 0
    return write_video(path, [(seed, 6) for seed in range(45)], fps=2, sound=samples)


@pytest.fixture
def short_video(tmp_path):
    return write_video(tmp_path / "short.mp4", [(seed, 3) for seed in range(4)])


@pytest.fixture
def stubbed_recognizers(monkeypatch):
    """Replace Whisper and the OCR engine. The caches in front of them stay in use."""
    monkeypatch.setattr(Transcriber, "transcribe_samples", lambda *_: [Line(*cue) for cue in CUES])
    monkeypatch.setattr(OcrEngine, "read", lambda _, frames: [[f"Agenda {frame[0, 0, 0]}"] for frame in frames])


def run_request(memory, video, method, query, options):
    if method == "find":
        return serialize_moments(query, memory.find(video, query, **options))
    selection = memory.select(video, query, 3, **options)
    return selection.to_dict(), selection.relevance.tolist(), selection.frames.tobytes()


@pytest.mark.parametrize("seed", mark_slow_except(range(3), 1))
@pytest.mark.usefixtures("stubbed_recognizers")
def test_search_in_any_order_with_any_cache_gives_identical_results(encoder, long_video, tmp_path, seed):
    """Seed 0 uses the tiny model, and the other seeds use `SceneBackend`."""

    def load_memory(cache_dir):
        create_memory = WorkingMemory.from_pretrained if seed == 0 else create_stubbed_memory
        return create_memory(encoder("siglip"), cache_dir=cache_dir)

    generator = random.Random(seed)
    requests = []
    for query in generator.sample(QUERIES, 7):
        method = "select" if query.startswith("summarise") else generator.choice(["select", "find"])
        requests.append((method, query, generator.choice(OPTIONS)))
    requests += [("select", "agenda", {}), ("select", "agenda", {"evidence": "text"})]
    expected = [run_request(load_memory(False), long_video, *request) for request in requests]

    cold_memory = load_memory(tmp_path / "cache")
    warm_memory = load_memory(tmp_path / "cache")
    uncached_memory = load_memory(False)
    opened_video = uncached_memory.open(long_video)
    for memory, video in ((cold_memory, long_video), (warm_memory, long_video), (uncached_memory, opened_video)):
        for index in generator.sample(range(len(requests)), len(requests)):
            assert run_request(memory, video, *requests[index]) == expected[index], requests[index]


def score_frames(memory, video):
    return memory.select(video, "a cat", evidence="picture").relevance.tolist()


def load_uncached_copy(memory, directory):
    memory.save_pretrained(directory)
    return WorkingMemory.from_pretrained(directory, cache_dir=False)


def run_fused_optimizer(model):
    parameters = list(model.parameters())
    for parameter in parameters:
        parameter.grad = torch.randn_like(parameter)
    torch.optim.AdamW(parameters, lr=0.01, fused=True).step()


def run_fused_optimizer_on_single_value(model):
    weight = model.projection.weight
    weight.grad = torch.zeros_like(weight)
    weight.grad[0, 1] = 1
    torch.optim.SGD([weight], lr=0.5, fused=True).step()


def write_through_data(model):
    weight = model.vision_encoder.vision_model.encoder.layers[0].mlp.fc1.weight
    weight.data += torch.randn_like(weight)


def update_single_token_embedding(model):
    """The letter "j" occurs in a generic text, and neither in the probe text nor in the query."""
    token_id = model.memory.processor(text="j")["input_ids"][0, 0]
    with torch.no_grad():
        model.vision_encoder.text_model.embeddings.token_embedding.weight[token_id] += torch.arange(16.0)


@pytest.mark.parametrize("update", [run_fused_optimizer, run_fused_optimizer_on_single_value, write_through_data])
def test_select_after_weight_update_equals_reloaded_checkpoint(encoder, short_video, tmp_path, update):
    torch.manual_seed(0)
    memory = WorkingMemory.from_pretrained(encoder("siglip"))
    memory.model.freeze_encoders(False)
    original_scores = score_frames(memory, short_video)
    update(memory.model)
    updated_scores = score_frames(memory, short_video)
    assert updated_scores != original_scores
    assert updated_scores == score_frames(load_uncached_copy(memory, tmp_path / "updated"), short_video)
    assert score_frames(WorkingMemory.from_pretrained(encoder("siglip")), short_video) == original_scores


def test_generic_embedding_after_sparse_update_is_not_read_from_cache(memory, tmp_path):
    original = memory.encoder.reference_embeddings.tolist()
    update_single_token_embedding(memory.model)
    expected = load_uncached_copy(memory, tmp_path / "updated").encoder.reference_embeddings.tolist()
    assert memory.encoder.reference_embeddings.tolist() == expected
    assert expected != original


def test_encoder_after_step_of_unrelated_optimizer_is_reused(memory):
    original_encoder = memory.encoder
    run_fused_optimizer(torch.nn.Linear(2, 2))
    assert memory.encoder is original_encoder


def test_select_after_preprocessing_change_equals_reloaded_checkpoint(memory, short_video, tmp_path):
    original_scores = score_frames(memory, short_video)
    memory.processor.image_processor.image_mean = (0.1, 0.1, 0.1)
    expected = score_frames(load_uncached_copy(memory, tmp_path / "updated"), short_video)
    assert score_frames(memory, short_video) == expected
    assert expected != original_scores


def test_select_when_weights_change_during_scan_raises_and_keeps_cache_clean(encoder, memory, short_video):
    with pytest.raises(RuntimeError, match="weights changed"):
        memory.select(short_video, progress=lambda _: write_through_data(memory.model))
    cached_memory = WorkingMemory.from_pretrained(encoder("siglip"))
    uncached_memory = WorkingMemory.from_pretrained(encoder("siglip"), cache_dir=False)
    assert score_frames(cached_memory, short_video) == score_frames(uncached_memory, short_video)


def test_select_in_training_mode_under_autocast_equals_evaluation_mode(encoder, short_video):
    names = encoder("siglip"), encoder("bert")
    model = TWMModel.from_encoders(*names)
    model.pairs_trained += 1
    processor = TWMProcessor.from_encoders(*names)
    expected = score_frames(WorkingMemory(model, processor, cache_dir=False), short_video)
    model.freeze_encoders(False)
    model.train()
    with torch.autocast("cpu"):
        assert score_frames(WorkingMemory(model, processor, cache_dir=False), short_video) == expected
    assert model.text_encoder.training


def get_auxiliary_names(memory):
    config = memory.model.config
    return config.transcriber, config.speech_matcher, config.sound_encoder


def test_save_pretrained_with_auxiliary_models_restores_them(memory, encoder, local_hub, tmp_path):
    names = {"transcriber": "org/whisper", "speech_matcher": encoder("t5"), "sound_encoder": "org/sounds"}
    WorkingMemory(memory.model, memory.processor, **names).save_pretrained(tmp_path / "saved")
    assert get_auxiliary_names(memory) == (None, None, None)

    loaded = WorkingMemory.from_pretrained(tmp_path / "saved")
    assert get_auxiliary_names(loaded) == tuple(names.values())
    for restored in (loaded, TWMModel.from_pretrained(tmp_path / "saved").memory):
        (speech,) = restored.plan_evidence("speech").required
        assert encoder("t5") in repr(speech.matcher.identity)

    overridden = WorkingMemory.from_pretrained(tmp_path / "saved", transcriber="org/other")
    arguments = TrainingArguments(tmp_path / "trained", use_cpu=True)
    Trainer(overridden.model, arguments).save_model()
    assert TWMModel.from_pretrained(tmp_path / "trained").config.transcriber == "org/other"
