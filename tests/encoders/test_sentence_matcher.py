import json
import shutil
import sys
from unittest.mock import Mock

import numpy as np
import pytest
import torch
from transformers import AutoModel, AutoTokenizer

from twm_hf import FeatureCache, WorkingMemory
from twm_hf.encoders import minilm, whisper
from twm_hf.encoders.checkpoint import Checkpoint
from twm_hf.encoders.sentence_matcher import MULTILINGUAL_FALLBACKS, SentenceMatcher
from twm_hf.encoders.suite import DEFAULT_AUXILIARY_MODELS
from twm_hf.runtime import loading

from ..evidence.stubs import write_subtitles
from ..videos import write_video
from .sentences import ENGLISH_TEXTS, GERMAN_TEXTS


def create_matcher(name, cache):
    return SentenceMatcher(Checkpoint(str(name), {}), torch.device("cpu"), cache)


def match_texts(name, query, texts=ENGLISH_TEXTS, cache_directory=False):
    """Return the `TextScores` of `texts` for `query`, from a new matcher of the model `name`."""
    cache = FeatureCache(cache_directory)
    matcher = create_matcher(name, cache)
    return matcher.match(query, matcher.embed(texts, texts, cache), texts, cache)


def write_cls_pooling_config(directory, query_prompt):
    """Add the Sentence Transformers files that select pooling by the first token, and a prompt for queries."""
    contents = {
        "modules.json": [
            {"name": "Transformer", "path": "", "type": "sentence_transformers.models.Transformer"},
            {"name": "Pooling", "path": "pool", "type": "sentence_transformers.models.Pooling"},
        ],
        "pool/config.json": {
            "word_embedding_dimension": 16,
            "pooling_mode_cls_token": True,
            "pooling_mode_mean_tokens": False,
        },
        "config_sentence_transformers.json": {"prompts": {"query": query_prompt}},
    }
    (directory / "pool").mkdir()
    for name, content in contents.items():
        (directory / name).write_text(json.dumps(content))


def test_match_with_pooling_config_uses_its_pooling_and_prompts(encoder, tmp_path):
    directory = shutil.copytree(encoder("bert"), tmp_path / "matcher")
    model = AutoModel.from_pretrained(directory)
    tokenizer = AutoTokenizer.from_pretrained(directory)

    @torch.no_grad()
    def compute_cosines(query, pool_states):
        outputs = [model(**tokenizer(text, return_tensors="pt")) for text in (query, *ENGLISH_TEXTS)]
        embeddings = torch.stack([pool_states(output.last_hidden_state[0]) for output in outputs])
        return torch.cosine_similarity(embeddings[0], embeddings[1:]).numpy()

    scores = match_texts(directory, "money", cache_directory=tmp_path / "cache")
    assert scores.cosines == pytest.approx(compute_cosines("money", lambda states: states.mean(0)), abs=1e-5)

    write_cls_pooling_config(directory, query_prompt="q: ")
    scores = match_texts(directory, "money", cache_directory=tmp_path / "cache")
    assert scores.cosines == pytest.approx(compute_cosines("q: money", lambda states: states[0]), abs=1e-5)


def test_match_with_text_longer_than_window_includes_its_end(encoder):
    texts = ["ab " * 40 + letter * 60 for letter in "yz"]
    unrelated_cosine, matching_cosine = match_texts(encoder("bert"), "zzz", texts).cosines
    assert matching_cosine > unrelated_cosine + 0.01


def test_embed_with_overlapping_passages_and_duplicates_encodes_each_once(encoder, monkeypatch):
    encoded_texts = []

    def encode_lengths(self, texts, role):
        encoded_texts.extend(texts)
        return np.array([[len(text)] for text in texts], np.float32)

    monkeypatch.setattr(SentenceMatcher, "encode_texts", encode_lengths)
    cache = FeatureCache(False)
    texts = ["a", "bb", "c", "d", "title", "title"]
    passages = ["a bb", "a bb c", "bb c", "d", "title. one", "title. three"]
    mean_lengths = create_matcher(encoder("bert"), cache).embed(texts, passages, cache)[:, 0]
    passage_lengths = 2 * mean_lengths - [len(text) for text in texts]
    assert passage_lengths.tolist() == [6, 6, 6, 1, 10, 12]
    assert sorted(encoded_texts) == sorted([*set(texts), "a bb c", "d", "title. one", "title. three"])


def test_select_with_custom_matcher_without_extra_names_install_command(encoder, monkeypatch, tmp_path):
    monkeypatch.setitem(sys.modules, "sentence_transformers", None)
    memory = WorkingMemory.from_pretrained(encoder("siglip"), speech_matcher=encoder("bert"))
    video = write_video(tmp_path / "talk.mp4", [(0, 6)])
    write_subtitles(video.with_suffix(".srt"))
    with pytest.raises(ModuleNotFoundError, match=r"pip install .*\[sentence-transformers\]"):
        memory.select(video, "the oven", speech=True)


def test_match_with_default_model_without_extra_returns_scores(encoder, monkeypatch):
    monkeypatch.setitem(sys.modules, "sentence_transformers", None)
    monkeypatch.setitem(minilm.MAX_TOKENS_BY_MODEL, encoder("bert"), 256)
    assert match_texts(encoder("bert"), "money").z_scores.shape == (len(ENGLISH_TEXTS),)


@pytest.mark.slow
def test_match_with_other_language_uses_multilingual_encoder_if_it_loads(encoder, monkeypatch, tmp_path):
    english_path = encoder("bert")
    multilingual_path = shutil.copytree(english_path, tmp_path / "multilingual")
    model = AutoModel.from_pretrained(multilingual_path)
    torch.nn.init.normal_(model.embeddings.word_embeddings.weight)
    model.save_pretrained(multilingual_path)
    cases = [
        ("the price of money", ENGLISH_TEXTS[:1]),
        ("der Preis des Geldes", ENGLISH_TEXTS[:1]),
        ("the price of money", GERMAN_TEXTS[:1]),
    ]
    english_cosines = [match_texts(english_path, *case).cosines for case in cases]
    multilingual_cosines = [match_texts(multilingual_path, *case).cosines for case in cases]
    assert not np.isclose(english_cosines, multilingual_cosines).any()

    monkeypatch.setitem(MULTILINGUAL_FALLBACKS, english_path, str(multilingual_path))
    cosines = [match_texts(english_path, *case).cosines for case in cases]
    assert np.allclose(cosines, [english_cosines[0], *multilingual_cosines[1:]])

    (multilingual_path / "model.safetensors").unlink()
    scores = match_texts(english_path, *cases[1])
    assert np.allclose(scores.cosines, english_cosines[1])
    assert "English alone" in scores.warnings[0]


def test_select_without_disk_cache_stores_no_multilingual_embeddings(encoder, monkeypatch, tmp_path):
    english_path = encoder("bert")
    multilingual_path = shutil.copytree(english_path, tmp_path / "multilingual")
    monkeypatch.setitem(MULTILINGUAL_FALLBACKS, english_path, str(multilingual_path))
    memory = WorkingMemory.from_pretrained(encoder("siglip"), speech_matcher=english_path)
    entry_counts = []
    for index, line in enumerate(GERMAN_TEXTS[::2]):
        video = write_video(tmp_path / f"{index}.mp4", [(index, 6)])
        write_subtitles(video.with_suffix(".srt"), [(1, 3, line)])
        memory.select(memory.open(video, disk_cache=False), "der Preis des Geldes", speech=True)
        entry_counts.append(len(list(memory.cache.folder.iterdir())))
    assert entry_counts[0] == entry_counts[1]


def test_speech_models_with_hub_options_receive_all_options(memory, monkeypatch):
    access_options = {"token": "secret", "trust_remote_code": True, "local_files_only": True}
    memory = WorkingMemory(
        memory.model,
        memory.processor,
        hub_options=access_options | {"cache_dir": "models"},
        transcriber="a/whisper",
        speech_matcher="a/matcher",
    )
    load_mock = Mock()
    monkeypatch.setattr(whisper.AutoModelForSpeechSeq2Seq, "from_pretrained", load_mock)
    monkeypatch.setattr(loading.AutoProcessor, "from_pretrained", load_mock)
    monkeypatch.setattr("sentence_transformers.SentenceTransformer", load_mock)
    monkeypatch.setattr(whisper, "supports_int8", lambda: False)
    (speech_evidence,) = memory.plan_evidence("speech").required
    assert speech_evidence.transcriber.whisper
    assert speech_evidence.matcher.encoder

    received_options = [call.kwargs for call in load_mock.call_args_list]
    assert [options.get("cache_dir") or options["cache_folder"] for options in received_options] == ["models"] * 3
    assert all(options.items() >= access_options.items() for options in received_options)


@pytest.mark.real_weights
@pytest.mark.parametrize("name", [DEFAULT_AUXILIARY_MODELS["speech_matcher"], "intfloat/e5-small-v2"])
def test_match_with_different_encoders_uses_same_scale(name):
    z_scores, cosines, *_ = match_texts(name, "monetary policy and borrowing costs")
    assert z_scores[0] > 3
    assert np.abs(z_scores[1:]).max() < 2
    assert np.abs(cosines).max() <= 1


@pytest.mark.real_weights
@pytest.mark.parametrize(("query", "texts"), [("monetary policy", GERMAN_TEXTS), ("货币政策与借贷成本", ENGLISH_TEXTS)])
def test_match_with_default_model_matches_across_languages(query, texts):
    z_scores = match_texts(DEFAULT_AUXILIARY_MODELS["speech_matcher"], query, texts).z_scores
    assert z_scores[0] > 3
    assert z_scores.argmax() == 0
