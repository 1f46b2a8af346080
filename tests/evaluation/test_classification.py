import numpy as np
import pytest
import torch
from torch.nn.functional import normalize
from transformers import AutoModel

from twm_hf import TWMAnswerModel, WorkingMemory, answer_inputs, collate_answers

from ..data.official import build_avqa_question, write_json
from ..videos import generate_tone, render_scene, write_video

# A synthetic task whose answer is in one segment: which target scene is visible, and which tone plays during it.
QUESTION = "Which mark, and which tone?"
TARGET_SEEDS = (0, 1)
DISTRACTOR_SEEDS = (2, 3, 4, 5, 6)
FREQUENCIES = (300, 2000)
SEGMENT_COUNT = len(DISTRACTOR_SEEDS)
SEGMENT_SECONDS = 5


def save_aligned_model(memory, directory):
    """Simulate pretraining: project the target scenes onto the question's embedding, and the others away from it."""
    seeds = (*TARGET_SEEDS, *DISTRACTOR_SEEDS)
    features = normalize(torch.from_numpy(memory.encoder.encode_frames([render_scene(seed) for seed in seeds])))
    question_embedding = torch.from_numpy(memory.encoder.embed_texts([QUESTION]))
    targets = torch.cat([question_embedding if seed in TARGET_SEEDS else -question_embedding for seed in seeds])
    with torch.no_grad():
        memory.model.projection.weight.copy_((torch.linalg.pinv(features) @ targets).T)
    memory.save_pretrained(directory)


def write_single_segment_dataset(directory):
    """Write 64 videos, with 32 training questions and 32 test questions in the layout of MUSIC-AVQA v2."""
    generator = np.random.default_rng(0)
    questions = []
    for video_index in range(64):
        seeds = generator.permutation(DISTRACTOR_SEEDS)
        frequencies = generator.choice(FREQUENCIES, SEGMENT_COUNT)
        target_index = generator.integers(SEGMENT_COUNT)
        seeds[target_index] = TARGET_SEEDS[video_index % 2]
        frequencies[target_index] = FREQUENCIES[video_index // 2 % 2]
        audio = np.concatenate([generate_tone(frequency, SEGMENT_SECONDS) for frequency in frequencies])
        # Between pure tones, most Mel bins would differ only by rounding, which batch normalization amplifies.
        audio += np.random.default_rng(video_index).normal(0, 0.003, len(audio))
        write_video(directory / f"{video_index}.mp4", [(seed, SEGMENT_SECONDS) for seed in seeds], fps=1, sound=audio)
        answer = f"{seeds[target_index]} {frequencies[target_index]}"
        questions.append(build_avqa_question(str(video_index), answer, QUESTION, []))
    write_json(directory / "train_balance.json", questions[:32])
    write_json(directory / "test_balance.json", questions[32:])


@pytest.mark.slow
@pytest.mark.parametrize("config_name", ["table1_music_avqa", "ablation"])
def test_evaluate_command_on_music_avqa_scores_question_types(
    evaluate_command, dataset_overrides, tmp_path, config_name
):
    counting_fields = {"text": "How many?", "values": [], "kind": ["Audio", "Counting"]}
    write_json(
        tmp_path / "data/train_balance.json", [build_avqa_question(video, "yes") for video in ["a", "b", "deleted"]]
    )
    test_questions = [
        build_avqa_question("c", "yes"),
        build_avqa_question("d", "two", **counting_fields),
        build_avqa_question("absent", "no"),
    ]
    write_json(tmp_path / "data/test_balance.json", test_questions)

    results = evaluate_command(config_name, *dataset_overrides, "training.num_train_epochs=1")

    assert (results["items"], results["scored"], len(results["missing"])) == (3, 2, 1)
    for arm in results["arms"].values():
        means = {name: metric["mean"] for name, metric in arm["metrics"].items()}
        assert means == {"Accuracy": 50, "Audio": 0, "Audio/Counting": 0, "Visual": 100, "Visual/Location": 100}
        assert (arm["trained_on"], arm["training_missing"]) == (2, 1)
    assert "missing videos: 1" in (tmp_path / "out/results.md").read_text()


@pytest.mark.slow
def test_answer_model_with_answer_in_single_segment_needs_both_memories(evaluate_command, memory, tmp_path):
    save_aligned_model(memory, tmp_path / "model")
    write_single_segment_dataset(tmp_path)
    paths = [f"data.annotations={tmp_path}", f"data.videos={tmp_path}", f"model={tmp_path / 'model'}"]
    training = ["training.num_train_epochs=30", "training.learning_rate=3e-4"]

    results = evaluate_command("ablation", *paths, *training, "select.num_frames=1", "select.preset=cmd")

    accuracies = {name: arm["metrics"]["Accuracy"]["mean"] for name, arm in results["arms"].items()}
    assert accuracies.pop("both memories") >= 95
    assert accuracies.pop("uniform") <= 50
    assert all(40 <= accuracy <= 75 for accuracy in accuracies.values()), accuracies

    # The saved model gives the same answer alone and in a padded batch.
    memory = WorkingMemory.from_pretrained(tmp_path / "model")
    model = AutoModel.from_pretrained(tmp_path / "out/models/both memories")
    video = tmp_path / "63.mp4"
    selections = [
        memory.select(video, QUESTION, 1, strategy="paper", num_audio_segments=1),
        memory.select(video, QUESTION, 3),
        None,
    ]
    batch = [answer_inputs(memory, QUESTION, video, selection) for selection in selections]
    logits = model(**collate_answers(batch)).logits
    assert isinstance(model, TWMAnswerModel)
    assert model.config.id2label[int(logits[0].argmax())] == "1 2000"
    assert torch.allclose(logits[0], model(**collate_answers(batch[:1])).logits[0], atol=1e-4)
