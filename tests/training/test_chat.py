"""Fine-tuning a host on selected frames."""

import pytest
from datasets import Dataset, load_dataset
from transformers import AutoModelForMultimodalLM, AutoProcessor, Trainer, TrainingArguments
from trl import SFTConfig, SFTTrainer

from twm_hf import SAMPLE_VIDEO, ChatCollator, export

from ..hosts import tiny_hosts
from ..hosts.test_inputs import CHAT_FAMILIES

SMALL_HOST = "HuggingFaceTB/SmolVLM2-256M-Video-Instruct"
COMMON_ARGUMENTS = {"logging_steps": 1, "save_strategy": "no", "use_cpu": True, "report_to": "none"}


@pytest.mark.parametrize(
    "family",
    [
        pytest.param(family, marks=[] if family is tiny_hosts.build_smolvlm else pytest.mark.slow)
        for family in CHAT_FAMILIES
    ],
)
def test_chat_collator_for_each_host_family_labels_only_last_answer(memory, video, family):
    model, processor = tiny_hosts.build_seeded_host(family)
    messages = [
        {"role": "user", "content": [{"type": "video", "path": str(video)}, {"type": "text", "text": "who?"}]},
        {"role": "assistant", "content": "no"},
        {"role": "user", "content": "so?"},
        {"role": "assistant", "content": "me"},
    ]
    items = [
        {"video": video, "question": "what?", "answer": "a cat"},
        {"messages": messages},
        {"video": video, "text": "which?", "choices": ["x", "y"], "answer": "y"},
    ]
    batch = ChatCollator(memory.wrap(processor, num_frames=2))(items)
    answers = ["".join(processor.tokenizer.convert_ids_to_tokens(row[row >= 0])) for row in batch["labels"]]
    assert [answer.partition("<")[0].strip() for answer in answers] == ["a cat", "me", "B"]
    assert all(answer.endswith("</s>") for answer in answers)
    assert getattr(model, "thinker", model)(**batch).loss.isfinite()


def test_chat_collator_and_trl_export_with_answer_select_by_question_only(stubbed_memory, video, tmp_path, monkeypatch):
    select = stubbed_memory.select
    queries = []

    def record_query(video, query, **options):
        queries.append(query)
        return select(video, query, **options)

    monkeypatch.setattr(stubbed_memory, "select", record_query)
    row = {"video": video, "question": "3", "answer": "40"}
    _, processor = tiny_hosts.build_seeded_host(tiny_hosts.build_smolvlm)
    ChatCollator(stubbed_memory.wrap(processor, num_frames=1))([row])
    (item,) = export(stubbed_memory, [row], tmp_path / "out", "trl", num_frames=1)["items"]
    assert queries == ["3", "3"]
    assert item["frame_seconds"][0] // 6 == 3


def test_trl_export_without_answer_raises(stubbed_memory, video, tmp_path):
    with pytest.raises(ValueError, match="answer"):
        export(stubbed_memory, [{"video": video, "text": "a caption"}], tmp_path / "out", "trl")


def test_chat_collator_with_removed_columns_raises(stubbed_memory):
    _, processor = tiny_hosts.build_seeded_host(tiny_hosts.build_smolvlm)
    with pytest.raises(ValueError, match="remove_unused_columns"):
        ChatCollator(stubbed_memory.wrap(processor))([{}])


@pytest.mark.parametrize("library", ["transformers", "trl"])
@pytest.mark.parametrize(
    "uses_real_weights",
    [pytest.param(False, marks=pytest.mark.slow), pytest.param(True, marks=pytest.mark.real_weights)],
)
def test_fine_tuning_on_selected_frames_reduces_loss(request, host, tmp_path, library, uses_real_weights):
    if uses_real_weights:
        memory = request.getfixturevalue("real_memory")
        host_name = SMALL_HOST
        options = COMMON_ARGUMENTS | {"learning_rate": 3e-5, "max_steps": 2}
    else:
        memory = request.getfixturevalue("memory")
        host_name = host
        options = COMMON_ARGUMENTS | {"learning_rate": 1e-2, "max_steps": 3}
    model = AutoModelForMultimodalLM.from_pretrained(host_name, dtype="float32")
    processor = AutoProcessor.from_pretrained(host_name)
    model.requires_grad_(False)
    model.model.text_model.layers[-4:].requires_grad_(True)
    rows = [{"video": str(SAMPLE_VIDEO), "question": "What is the cat's name?", "answer": "Chelsea."}]
    if library == "trl":
        export(memory, rows, tmp_path / "frames", "trl", num_frames=1, evidence="picture")
        dataset = load_dataset("imagefolder", data_dir=tmp_path / "frames", split="train", cache_dir=tmp_path / "data")
        processor.image_processor.do_image_splitting = False
        arguments = SFTConfig(tmp_path / "run", max_length=None, bf16=False, gradient_checkpointing=False, **options)
        trainer = SFTTrainer(model, arguments, train_dataset=dataset, processing_class=processor)
    else:
        collator = ChatCollator(memory.wrap(processor, num_frames=1, evidence="picture"))
        arguments = TrainingArguments(tmp_path / "run", remove_unused_columns=False, **options)
        trainer = Trainer(model, arguments, collator, Dataset.from_list(rows))
    trainer.train()
    losses = [entry["loss"] for entry in trainer.state.log_history if "loss" in entry]
    assert losses[-1] < losses[0]
