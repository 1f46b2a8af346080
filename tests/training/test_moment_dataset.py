"""`MomentDataset` with a stock `Trainer`, and its agreement with search."""

import pickle
from pathlib import Path

import numpy as np
import pytest
import torch
from datasets import Dataset, Video
from transformers import Trainer, TrainingArguments

from twm_hf import MomentDataset, TWMCollator, TWMModel, TWMProcessor, WorkingMemory
from twm_hf.encoders.backend import ModelBackend
from twm_hf.training.moment_validation import decode_queries

from ..videos import write_video

pytestmark = pytest.mark.usefixtures("unpatched_visual_evidence")


def create_trainer(memory, dataset, output_directory, **options):
    arguments = TrainingArguments(output_directory, **{"use_cpu": True, "disable_tqdm": True} | options)
    return Trainer(memory.model, arguments, TWMCollator(memory.processor), dataset, eval_dataset=dataset)


def copy_state(module):
    return {name: tensor.clone() for name, tensor in module.state_dict().items()}


def list_changed_modules(model, initial_state):
    changed_names = [name for name, tensor in model.state_dict().items() if not tensor.equal(initial_state[name])]
    return sorted({name.partition(".")[0] for name in changed_names})


def list_labels(dataset):
    return [(example.text, example.spans) for example in dataset.examples]


def perturb_projection(model):
    with torch.no_grad():
        for weight in model.projection.parameters():
            weight.add_(0.05 * torch.randn(weight.shape, generator=torch.Generator().manual_seed(0)))


@pytest.mark.parametrize("text", ["abc", "Where is the abc?"])
def test_dataset_on_long_video_gives_the_result_of_search(encoder, video, text, monkeypatch):
    monkeypatch.setattr(ModelBackend, "supports_low_resolution", lambda _: True)
    memory = WorkingMemory.from_pretrained(encoder("siglip"), device="cpu", dtype="float32")
    perturb_projection(memory.model)
    dataset = MomentDataset([{"video": video, "text": text, "start": 12, "end": 18}], memory)
    assert len(dataset.examples[0].shots.reranked_rows)

    selection = memory.select(video, text, evidence="picture")
    output = memory.model(**TWMCollator(memory.processor)([dataset[0]]))
    (result,) = decode_queries(memory.model, dataset)
    assert dataset[0]["frame_spans"] == pytest.approx(np.array(selection.relevance)[:, :2])
    assert output.presence_logits.sigmoid().item() == pytest.approx(selection.confidence, abs=1e-3)
    assert result.moments[0] == pytest.approx(selection.moments[0], abs=1e-3)


def test_dataset_with_blank_shot_gives_the_confidence_of_search(memory, tmp_path):
    video = write_video(tmp_path / "blank.mp4", [(1, 4), (None, 4), (2, 4)])
    perturb_projection(memory.model)
    dataset = MomentDataset([{"video": video, "text": "abc", "spans": [[0, 4]]}], memory)
    assert dataset[0]["frame_features"].any(axis=1).tolist()[:3] == [True, False, True]
    output = memory.model(**TWMCollator(memory.processor)([dataset[0]]))
    expected_confidence = memory.select(video, "abc", evidence="picture").confidence
    assert output.presence_logits.sigmoid().item() == pytest.approx(expected_confidence, abs=1e-3)


def test_dataset_from_each_source_has_equal_items(memory, moment_rows, tmp_path):
    manifest_path = tmp_path / "rows.csv"
    lines = [f"{row['video']},{row['text']},{row['spans'][0][0]},{row['spans'][0][1]}" for row in moment_rows]
    manifest_path.write_text("\n".join(["video,text,start,end", *lines]))
    embedded_rows = [row | {"video": {"bytes": Path(row["video"]).read_bytes(), "path": None}} for row in moment_rows]
    embedded_dataset = Dataset.from_list(embedded_rows).cast_column("video", Video(decode=False))

    expected = MomentDataset(moment_rows, memory)
    for source in (manifest_path, Dataset.from_list(moment_rows), embedded_dataset):
        dataset = MomentDataset(source, memory)
        assert list_labels(dataset) == list_labels(expected)
        np.testing.assert_array_equal(dataset[3]["frame_features"], expected[3]["frame_features"])


def test_dataset_after_projection_change_encodes_nothing_again(memory, moment_rows, monkeypatch):
    expected = MomentDataset(moment_rows, memory)
    perturb_projection(memory.model)
    monkeypatch.setattr(ModelBackend, "encode_frames", lambda *_, **__: pytest.fail("Frames were encoded again."))
    np.testing.assert_array_equal(
        MomentDataset(moment_rows, memory)[0]["frame_features"], expected[0]["frame_features"]
    )


def test_dataset_pickle_contains_no_model(memory, moment_rows):
    pickled = pickle.dumps(MomentDataset(moment_rows, memory))
    assert b"TWMModel" not in pickled
    assert len(pickle.loads(pickled)) == 12


def test_dataset_with_span_beyond_video_clips_it(memory, moment_rows):
    dataset = MomentDataset([moment_rows[0] | {"spans": [[20, 30]]}], memory)
    assert dataset.examples[0].spans == [(20, 24)]


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"spans": [[90, 95]]}, r"row 1: the span \[90, 95\] starts after the end .* 24 s"),
        ({"spans": [[5, 2]]}, "row 1: .*not after its start"),
        ({"text": " "}, "row 1: .*text"),
        ({"text": "a" * 10_001}, "row 1: The query has 10,001 characters"),
    ],
)
def test_dataset_with_invalid_row_names_it(memory, moment_rows, change, message):
    with pytest.raises(ValueError, match=message):
        MomentDataset([moment_rows[0], moment_rows[1] | change], memory)


def test_dataset_with_missing_video_skips_its_rows(memory, moment_rows, caplog):
    dataset = MomentDataset([*moment_rows, moment_rows[0] | {"video": "missing.mp4"}], memory, absent_ratio=0)
    assert len(dataset) == len(moment_rows)
    assert [clip.video for clip in dataset.unreadable] == ["missing.mp4"]
    assert "missing.mp4" in caplog.text


@pytest.mark.parametrize("text", ["what happens at 0:05", "abc " * 100 + "d"], ids=["no subject", "several chunks"])
def test_dataset_with_unusual_query_embeds_its_whole_text(memory, moment_rows, text):
    dataset = MomentDataset([moment_rows[0] | {"text": text}], memory)
    expected = memory.encoder.embed_query(text)
    assert dataset[0]["text_features"][0] == pytest.approx(expected, abs=1e-5)


def test_dataset_with_unusable_model_or_ratio_raises(memory, encoder, moment_rows):
    with pytest.raises(ValueError, match=r"`absent_ratio` .* got -1"):
        MomentDataset(moment_rows, memory, absent_ratio=-1)
    memory.model.freeze_encoders(False)
    with pytest.raises(ValueError, match="freeze_encoders"):
        MomentDataset(moment_rows, memory)
    encoders = encoder("dinov2"), encoder("bert")
    unaligned_memory = WorkingMemory(TWMModel.from_encoders(*encoders), TWMProcessor.from_encoders(*encoders))
    with pytest.raises(ValueError, match="not aligned"):
        MomentDataset(moment_rows, unaligned_memory)


def test_collator_padding_leaves_each_prediction_unchanged(memory, moment_rows):
    dataset = MomentDataset(moment_rows, memory)
    collator = TWMCollator(memory.processor)
    items = [dataset[0], dataset[7], dataset[11]]
    batch_output = memory.model(**collator(items))
    item_outputs = [memory.model(**collator([item])) for item in items]
    for index, output in enumerate(item_outputs):
        span_count = output.span_logits.shape[1]
        torch.testing.assert_close(batch_output.span_logits[index, :span_count], output.span_logits[0])
        torch.testing.assert_close(batch_output.presence_logits[index], output.presence_logits[0])
    torch.testing.assert_close(batch_output.loss, torch.stack([output.loss for output in item_outputs]).mean())


@pytest.mark.parametrize("duration", [24.1, 24.2, 1257.23, 36000.7])
def test_loss_with_fractional_duration_has_finite_gradients(memory, moment_rows, duration):
    batch = TWMCollator(memory.processor)([MomentDataset(moment_rows[:1], memory)[0]])
    batch["frame_spans"][0, -1, 1] = duration
    memory.model(**batch).loss.backward()
    assert all(weight.grad.isfinite() for weight in memory.model.scoring_head.parameters())


def test_stock_trainer_with_defaults_changes_only_head_and_search_follows(memory, moment_rows, tmp_path):
    video = moment_rows[0]["video"]
    initial_confidence = memory.select(video, "aaaa", evidence="picture").confidence
    initial_state = copy_state(memory.model)
    dataset = MomentDataset(moment_rows, memory)
    trainer = create_trainer(memory, dataset, tmp_path / "run")
    initial_loss = trainer.evaluate()["eval_loss"]
    trainer.train()

    assert list_changed_modules(memory.model, initial_state) == ["scoring_head"]
    assert trainer.evaluate()["eval_loss"] < initial_loss
    _, span_logits, presence_logits, _ = trainer.predict(dataset).predictions
    assert len(span_logits) == len(presence_logits) == len(dataset)
    confidence = memory.select(video, "aaaa", evidence="picture").confidence
    assert confidence != initial_confidence
    assert confidence == pytest.approx(torch.tensor(presence_logits[0]).sigmoid().item(), abs=1e-4)


def test_stock_trainer_with_train_projection_changes_projection(memory, moment_rows, tmp_path):
    initial_state = copy_state(memory.model)
    dataset = MomentDataset(moment_rows, memory, train_projection=True)
    create_trainer(memory, dataset, tmp_path / "run", save_strategy="no").train()
    expected = ["log_temperature", "pairs_trained", "projection", "scoring_head"]
    assert list_changed_modules(memory.model, initial_state) == expected


def test_stock_trainer_with_only_absent_queries_lowers_confidence(memory, moment_rows, tmp_path):
    video = moment_rows[0]["video"]
    initial_confidence = memory.select(video, "aaaa", evidence="picture").confidence
    dataset = MomentDataset([moment_rows[0] | {"spans": []}], memory)
    create_trainer(memory, dataset, tmp_path / "run", save_strategy="no").train()
    assert memory.select(video, "aaaa", evidence="picture").confidence < initial_confidence


def test_stock_trainer_resumed_matches_uninterrupted_run(encoder, moment_rows, tmp_path):
    def train_head(checkpoint):
        memory = WorkingMemory.from_pretrained(encoder("siglip"))
        dataset = MomentDataset(moment_rows, memory)
        trainer = create_trainer(memory, dataset, tmp_path / "run", save_steps=3, learning_rate=3e-3)
        trainer.train(resume_from_checkpoint=checkpoint)
        return memory.model.scoring_head.state_dict()

    expected = train_head(None)
    torch.testing.assert_close(train_head(str(tmp_path / "run/checkpoint-3")), expected, atol=1e-7, rtol=0)


@pytest.mark.parametrize(
    "options", [{"bf16": True}, pytest.param({"dataloader_num_workers": 1}, marks=pytest.mark.slow)], ids=str
)
def test_stock_trainer_with_option_trains_the_same_head(encoder, moment_rows, tmp_path, options):
    def train_head(**arguments):
        memory = WorkingMemory.from_pretrained(encoder("siglip"))
        dataset = MomentDataset(moment_rows, memory)
        create_trainer(memory, dataset, tmp_path / "run", save_strategy="no", num_train_epochs=1, **arguments).train()
        return memory.model.scoring_head.state_dict()

    torch.testing.assert_close(train_head(**options), train_head(), atol=1e-7, rtol=0)
