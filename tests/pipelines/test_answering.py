"""The question answering and captioning pipelines, and their commands."""

import json

import pytest
import torch
from datasets import Dataset, Video
from transformers import pipeline

from twm_hf import SAMPLE_VIDEO, Host, openai_messages
from twm_hf.cli import main
from twm_hf.pipelines import CaptioningPipeline, QuestionAnsweringPipeline

from ..evidence.stubs import CUES, create_word_memory, write_subtitles
from ..hosts.samples import decode_prompts

NOT_FOUND_TEXT = "did not find what is asked about"


@pytest.fixture
def spy_host(host):
    """A host that appends each prompt to its list `prompts`, and generates only an end token."""
    spy = Host.from_pretrained(host)
    spy.prompts = []

    def generate(input_ids, **_):
        spy.prompts += decode_prompts(spy.processor, {"input_ids": input_ids})
        eos_column = torch.full((len(input_ids), 1), spy.processor.tokenizer.eos_token_id, device=input_ids.device)
        return torch.cat([input_ids, eos_column], dim=1)

    spy.model.generate = generate
    return spy


def get_last_openai_text(selection):
    (message,) = openai_messages(selection)
    return message["content"][-1]["text"]


def test_question_answering_with_absent_query_reports_it_in_prompt_and_result(stubbed_memory, spy_host, video):
    rows = [{"video": video, "question": f"What is in scene {seed}?"} for seed in (4, 400)]
    present, absent = QuestionAnsweringPipeline(stubbed_memory, host=spy_host)(rows, num_frames=2, batch_size=2)
    present_prompt, absent_prompt = spy_host.prompts

    assert present["found"] is True
    assert present["confidence"] >= 0.5
    assert NOT_FOUND_TEXT not in present_prompt
    assert NOT_FOUND_TEXT not in get_last_openai_text(present["selection"])

    assert absent["found"] is False
    assert absent["confidence"] < 0.5
    assert len(absent["seconds"]) == 2
    assert NOT_FOUND_TEXT in absent_prompt
    assert NOT_FOUND_TEXT in get_last_openai_text(absent["selection"])


def test_captioning_with_absent_query_omits_not_found_text(stubbed_memory, spy_host, video):
    result = CaptioningPipeline(stubbed_memory, host=spy_host)(video, num_frames=1)
    assert result["found"] is None
    assert result["confidence"] is None

    selection = stubbed_memory.select(video, "scene 400", 1)
    assert selection.found is False
    spy_host.prompts.clear()
    spy_host.answer([selection], None)
    (prompt,) = spy_host.prompts
    assert NOT_FOUND_TEXT not in prompt


def test_question_answering_with_summary_question_passes_transcript(encoder, spy_host, video, tmp_path, monkeypatch):
    ask = QuestionAnsweringPipeline(create_word_memory(encoder, monkeypatch), host=spy_host)
    ask(video, "What is this video about?", num_frames=1, speech=write_subtitles(tmp_path / "a.srt"))
    transcript = "".join(f"Said at {start:.1f} s: {text}\n" for start, _, text in CUES)
    (prompt,) = spy_host.prompts
    assert f"{transcript}What is" in prompt


def test_question_answering_with_batched_dataset_equals_individual_calls(encoder, host, memory, video):
    ask = pipeline("twm-question-answering", model=encoder("siglip"), host=host, max_new_tokens=3, num_frames=2)
    questions = ["Is there a cat?", "Where is the dog?", "Who wins?"]
    dataset = Dataset.from_dict({"video": [str(video)] * 3, "question": questions}).cast_column("video", Video())
    results = list(ask(dataset, batch_size=2))
    for result, question in zip(results, questions, strict=True):
        assert result["seconds"] == memory.select(video, question, 2).seconds
        assert result["answer"] == ask(video, question)["answer"]
    with pytest.raises(ValueError, match="question"):
        ask(video)


def test_question_answering_with_shared_question_uses_row_text_as_query(encoder, host, video, monkeypatch):
    ask = pipeline("twm-question-answering", model=encoder("siglip"), host=host, num_frames=1)
    monkeypatch.setattr(ask.host, "answer", lambda batch, questions, **_: questions)
    rows = [{"video": video, "text": "a cat"}, {"video": video, "text": "a cat", "question": "Who?"}]
    results = ask(rows, "Why?")
    assert [result["answer"] for result in results] == ["Why?", "Who?"]
    assert [result["selection"].query for result in results] == ["a cat", "Who?"]


def test_question_answering_with_device_map_and_dtype_applies_them_to_host(encoder, host, video, tmp_path):
    model_kwargs = {"max_memory": {"cpu": 20_000}, "offload_folder": tmp_path}
    options = {"device_map": "auto", "dtype": "float32", "model_kwargs": model_kwargs}
    ask = pipeline("twm-question-answering", model=encoder("siglip"), host=host, **options)
    assert "disk" in ask.host.model.hf_device_map.values()
    assert ask.host.model.dtype == torch.float32
    assert len(ask(video, "Who?", num_frames=1, max_new_tokens=1)["seconds"]) == 1


def test_captioning_with_reference_caption_does_not_use_it_as_query(encoder, host, memory, video):
    caption = pipeline("twm-captioning", model=encoder("siglip"), host=host, max_new_tokens=6)
    result = caption({"video": video, "query": "the reference", "text": "the reference"})
    assert result["seconds"] == memory.select(video).seconds
    assert caption(video, refine=True)["selection"].query == result["caption"]
    with pytest.raises(TypeError, match="query"):
        caption(video, query="the reference")


@pytest.mark.parametrize(
    ("command", "key"), [(["ask", str(SAMPLE_VIDEO), "Who?"], "answer"), (["caption", str(SAMPLE_VIDEO)], "caption")]
)
def test_command_with_json_option_prints_result_and_audio_warning(encoder, host, capsys, command, key):
    options = ["--model", encoder("siglip"), "--host", host, "-k", "2", "--max-new-tokens", "2", "--json"]
    assert main([*command, *options]) == 0
    output = capsys.readouterr()
    result = json.loads(output.out)
    assert isinstance(result[key], str)
    # `ask` drops the frames that are far less likely than the best one.
    assert len(result["seconds"]) == {"ask": 1, "caption": 2}[command[0]]
    assert result["heard"] is False
    assert "cannot hear" in output.err


@pytest.mark.real_weights
def test_question_answering_with_real_smolvlm_answers_from_selected_frame(real_memory, real_host):
    ask = QuestionAnsweringPipeline(real_memory, host=real_host)
    result = ask(SAMPLE_VIDEO, "What kind of animal is this?", num_frames=1, keep="visual", max_new_tokens=16)
    assert "cat" in result["answer"].lower()
    assert 38 <= result["seconds"][0] < 42
