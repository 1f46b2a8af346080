import pytest
import torch
from datasets import Dataset
from transformers import Trainer, TrainingArguments

from twm_hf import TextPairs, TWMCollator, TWMModel, TWMProcessor, WorkingMemory
from twm_hf.encoders.vision_text_encoder import VisionTextEncoder

from ..videos import write_video


def create_memory(vision_path, text_path, **options):
    model = TWMModel.from_encoders(vision_path, text_path)
    return WorkingMemory(model, TWMProcessor.from_encoders(vision_path, text_path), **options)


def train_with_plain_trainer(memory, dataset, output_directory, **options):
    defaults = {"num_train_epochs": 1, "learning_rate": 0.01, "save_strategy": "no", "use_cpu": True}
    arguments = TrainingArguments(output_directory, **defaults | options)
    Trainer(memory.model, arguments, TWMCollator(memory.processor), dataset).train()


@pytest.fixture
def unaligned_memory(encoder):
    """A memory whose vision and text encoders were not trained together."""
    return create_memory(encoder("resnet"), encoder("bert"))


@pytest.mark.slow
def test_plain_trainer_on_text_pairs_aligns_encoders(encoder, manifest, tmp_path):
    encoder_paths = encoder("vit"), encoder("bert")
    torch.manual_seed(0)
    memory = create_memory(*encoder_paths)
    dataset = TextPairs(manifest, memory, frames_per_clip=1)
    train_with_plain_trainer(memory, dataset, tmp_path, num_train_epochs=400, per_device_train_batch_size=24)
    memory.save_pretrained(tmp_path / "model")

    loaded_memory = WorkingMemory.from_pretrained(tmp_path / "model")
    video = write_video(tmp_path / "all.mp4", [(seed, 3) for seed in range(12)])
    selections = [loaded_memory.select(video, letter * 4, 1, strategy="topk") for letter in "abcdefghijkl"]
    hit_count = sum(selection.seconds[0] // 3 == scene for scene, selection in enumerate(selections))
    assert hit_count >= 8


@pytest.mark.parametrize(
    ("is_frozen", "changed_encoders"), [(True, set()), (False, {"vision_encoder", "text_encoder"})]
)
def test_plain_trainer_on_pixels_changes_only_unfrozen_encoders(
    unaligned_memory, manifest, tmp_path, is_frozen, changed_encoders
):
    model = unaligned_memory.model
    model.freeze_encoders(False)
    dataset = TextPairs(manifest, unaligned_memory, frames_per_clip=1)
    model.freeze_encoders(is_frozen)
    initial_state = {name: tensor.clone() for name, tensor in model.state_dict().items()}
    train_with_plain_trainer(unaligned_memory, dataset, tmp_path)
    changed_modules = {
        name.split(".")[0] for name, tensor in model.state_dict().items() if not tensor.equal(initial_state[name])
    }
    assert changed_modules == {"projection", "log_temperature", "pairs_trained"} | changed_encoders


@pytest.mark.parametrize(("vision_name", "text_name"), [("siglip2", None), ("clip", None), ("resnet", "t5")])
def test_text_pairs_with_features_give_same_loss_as_with_pixels(encoder, manifest, vision_name, text_name):
    text_path = encoder(text_name) if text_name else None
    memory = create_memory(encoder(vision_name), text_path, dtype="float32", cache_dir=False)

    def compute_loss(is_frozen):
        memory.model.freeze_encoders(is_frozen)
        dataset = TextPairs(manifest, memory, frames_per_clip=2)
        batch = TWMCollator(memory.processor)([dataset[index] for index in range(6)])
        assert ("pixel_values" in batch) != is_frozen
        return memory.model(**batch).loss.item()

    assert compute_loss(is_frozen=True) == pytest.approx(compute_loss(is_frozen=False), abs=1e-3)


def test_text_pairs_on_second_construction_read_cached_features(unaligned_memory, manifest, monkeypatch):
    expected_features = TextPairs(manifest, unaligned_memory)[5]["frame_features"]
    monkeypatch.delattr(VisionTextEncoder, "encode_frames")
    monkeypatch.delattr(VisionTextEncoder, "embed_texts")
    assert (TextPairs(manifest, unaligned_memory)[5]["frame_features"] == expected_features).all()


def test_text_pairs_with_unreadable_clips_list_and_log_them(unaligned_memory, manifest, cases, caplog):
    valid_video = str(manifest.with_name("a.mp4"))
    videos = [valid_video, "absent.mp4", str(cases["partial.mp4"]["path"]), str(cases["song.mp3"]["path"]), valid_video]
    rows = {"video": videos, "text": ["x"] * 5, "start": [0, 0, 0, 0, 99]}
    dataset = TextPairs(Dataset.from_dict(rows), unaligned_memory)
    assert len(dataset) == 1
    assert [clip.video for clip in dataset.unreadable] == videos[1:]
    assert "4 of 5 clips" in caplog.text
    assert "truncated" in caplog.text


def test_text_pairs_without_readable_clip_raise(unaligned_memory):
    with pytest.raises(ValueError, match="None of the 1 clips"):
        TextPairs(Dataset.from_dict({"video": ["absent.mp4"], "text": ["x"]}), unaligned_memory)
