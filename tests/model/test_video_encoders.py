"""Video encoders in a `TWMModel`, which embed a short clip in place of each frame."""

import av
import numpy as np
import pytest
import torch
from transformers import AutoModel, AutoProcessor, Trainer, TrainingArguments, VivitImageProcessor

from tests.tiny import CLIP_FRAME_COUNT
from tests.videos import render_scene, write_video
from twm_hf import (
    SAMPLE_VIDEO,
    MomentDataset,
    StreamingMemory,
    TextPairs,
    TWMCollator,
    TWMModel,
    TWMProcessor,
    VideoIndex,
    WorkingMemory,
)
from twm_hf.encoders.backend import ModelBackend
from twm_hf.model.image_processors import disable_crop
from twm_hf.runtime.int8 import supports_int8

FPS = 8
# A pan of one pixel per frame, for six seconds.
PAN_FRAMES = [np.roll(render_scene(1), shift, axis=1) for shift in range(6 * FPS)]


@pytest.fixture(params=["xclip", "videoprism"])
def video_memory(request, encoder):
    return WorkingMemory.from_pretrained(encoder(request.param), dtype="float32")


@pytest.fixture(scope="module")
def pan_video(tmp_path_factory):
    path = tmp_path_factory.mktemp("pan") / "pan.mp4"
    with av.open(str(path), "w") as container:
        stream = container.add_stream("libx264", FPS, width=96, height=64)
        for frame in PAN_FRAMES:
            container.mux(stream.encode(av.VideoFrame.from_ndarray(frame, "rgb24")))
        container.mux(stream.encode())
    return path


@pytest.fixture
def encoded_clips(monkeypatch):
    """The clips that are passed to a vision encoder."""
    clips = []
    encode_frames = ModelBackend.encode_frames

    def record_clips(backend, frames, **options):
        clips.extend(frames)
        return encode_frames(backend, frames, **options)

    monkeypatch.setattr(ModelBackend, "encode_frames", record_clips)
    return clips


def count_distinct_frames(clip):
    assert clip.shape[:-3] == (CLIP_FRAME_COUNT,)
    return len(np.unique(clip, axis=0))


def compute_cosine(first, second):
    return float(first @ second / np.linalg.norm(first) / np.linalg.norm(second))


def test_encode_frames_of_clip_equals_encoder_and_depends_on_frame_order(video_memory, encoder):
    clip = np.stack([render_scene(seed) for seed in range(CLIP_FRAME_COUNT)])
    features, reversed_features = video_memory.encoder.encode_frames([clip, clip[::-1]])
    original = AutoModel.from_pretrained(video_memory.model.origin.name)
    pixel_values = video_memory.processor(images=[clip]).pixel_values
    expected = original.get_video_features(pixel_values).pooler_output.detach().flatten()
    assert features == pytest.approx(expected.numpy(), abs=1e-5)
    assert np.abs(features - reversed_features).max() > 1e-3


@pytest.mark.skipif(not supports_int8(), reason="int8 is not supported on this CPU")
def test_encode_frames_with_xclip_in_int8_is_close_to_float32(encoder):
    clips = [np.stack(PAN_FRAMES[:CLIP_FRAME_COUNT])]
    memories = [WorkingMemory.from_pretrained(encoder("xclip"), dtype=dtype) for dtype in ("int8", "float32")]
    assert memories[0].encoder.precision == "int8"
    assert compute_cosine(*(memory.encoder.encode_frames(clips)[0] for memory in memories)) > 0.99


def test_encode_frames_of_still_images_equals_repeated_frames(video_memory):
    stills = [render_scene(seed) for seed in range(CLIP_FRAME_COUNT)]
    clips = [np.stack([still] * CLIP_FRAME_COUNT) for still in stills]
    assert video_memory.encoder.encode_frames(stills) == pytest.approx(video_memory.encoder.encode_frames(clips))


@pytest.mark.parametrize("strategy", ["auto", "paper"])
def test_select_in_moving_video_encodes_distinct_frames(video_memory, encoded_clips, pan_video, strategy):
    selection = video_memory.select(pan_video, "a pan", 2, strategy=strategy, evidence="picture")
    assert len(selection.seconds) == 2
    assert set(map(count_distinct_frames, encoded_clips)) == {CLIP_FRAME_COUNT}


def test_find_across_cuts_encodes_no_clip_of_two_scenes(video_memory, encoded_clips, tmp_path):
    video = write_video(tmp_path / "cuts.mp4", [(seed, 1.5) for seed in range(4)], fps=FPS)
    video_memory.find(video, "a scene", evidence="picture")
    assert len(encoded_clips) == 4
    assert all(np.ptp(clip, axis=0).mean() < 5 for clip in encoded_clips)


@pytest.mark.parametrize("method", ["push", "watch"])
def test_stream_of_moving_frames_encodes_distinct_frames(video_memory, encoded_clips, pan_video, method):
    video_memory.processor.clip_seconds = 0.5
    stream = StreamingMemory(video_memory, "a pan", 2, evidence="picture")
    if method == "watch":
        with pan_video.open("rb") as file:
            stream.watch(file)
    else:
        for index, frame in enumerate(PAN_FRAMES):
            stream.push(frame, index / FPS)
    assert len(stream.selection().seconds) == 2
    # The first shot may be a single frame.
    assert set(map(count_distinct_frames, encoded_clips[1:])) == {CLIP_FRAME_COUNT}


def test_index_with_video_encoder_reopens_and_agrees_with_file(video_memory, pan_video, tmp_path):
    VideoIndex(tmp_path / "videos.index", video_memory).add(pan_video, evidence="picture")
    index = VideoIndex(tmp_path / "videos.index", dtype="float32", cache_dir=False)
    (match,) = index.search("a pan", evidence="picture", found_only=False)
    expected = video_memory.select(pan_video, "a pan", evidence="picture")
    assert np.array(match.moments)[:, :2] == pytest.approx(np.array(expected.moments)[:, :2])


def test_select_after_clip_seconds_changes_encodes_again(video_memory, pan_video):
    relevance = video_memory.select(pan_video, "a pan", 2, evidence="picture").relevance
    video_memory.processor.clip_seconds = 0.5
    assert not np.array_equal(video_memory.select(pan_video, "a pan", 2, evidence="picture").relevance, relevance)


def test_saved_checkpoint_with_video_encoder_gives_equal_logits(video_memory, pan_video, tmp_path):
    video_memory.processor.clip_seconds = 3
    video_memory.save_pretrained(tmp_path)
    arguments = {"videos": pan_video, "text": ["a pan", "a cat"], "num_frames": 3}
    expected = video_memory.model(**video_memory.processor(**arguments)).logits_per_image
    assert expected.shape == (1, 3, 2)
    output = AutoModel.from_pretrained(tmp_path)(**AutoProcessor.from_pretrained(tmp_path)(**arguments))
    torch.testing.assert_close(output.logits_per_image, expected)


@pytest.mark.parametrize(
    ("vision", "text", "is_frozen"), [("xclip", None, True), ("videoprism", None, False), ("videomae", "bert", True)]
)
def test_trainer_with_video_encoder_updates_trainable_weights(encoder, manifest, tmp_path, vision, text, is_frozen):
    names = encoder(vision), text and encoder(text)
    memory = WorkingMemory(TWMModel.from_encoders(*names), TWMProcessor.from_encoders(*names))
    memory.model.freeze_encoders(is_frozen)
    frames = [render_scene(0)]
    initial_features = memory.encoder.encode_frames(frames)
    initial_projection = memory.model.projection.weight.detach().clone()
    arguments = TrainingArguments(tmp_path, max_steps=2, learning_rate=1e-2, save_strategy="no", use_cpu=True)
    dataset = TextPairs(manifest, memory, frames_per_clip=2, workers=1)
    Trainer(memory.model, arguments, data_collator=TWMCollator(memory.processor), train_dataset=dataset).train()
    assert not torch.equal(memory.model.projection.weight, initial_projection)
    assert np.array_equal(memory.encoder.encode_frames(frames), initial_features) == is_frozen


def test_moment_dataset_with_video_encoder_trains_head_on_clips(video_memory, encoded_clips, pan_video, tmp_path):
    dataset = MomentDataset([{"video": str(pan_video), "text": "a pan", "spans": [[2, 4]]}], video_memory)
    assert set(map(count_distinct_frames, encoded_clips)) == {CLIP_FRAME_COUNT}
    initial_values = video_memory.model.scoring_head.spans.get_values()
    arguments = TrainingArguments(tmp_path, max_steps=2, learning_rate=1e-3, save_strategy="no", use_cpu=True)
    collator = TWMCollator(video_memory.processor)
    Trainer(video_memory.model, arguments, data_collator=collator, train_dataset=dataset).train()
    assert video_memory.model.scoring_head.spans.get_values() != initial_values


def test_clip_of_wrong_length_raises(video_memory):
    with pytest.raises(ValueError, match=f"must have {CLIP_FRAME_COUNT} frames, got 3"):
        video_memory.processor(images=[PAN_FRAMES[:3]])
    with pytest.raises(ValueError, match=r"`pixel_values` must have the shape .* got \[2, 3, 56, 56\]"):
        video_memory.model(pixel_values=torch.zeros(2, 3, 56, 56), text_features=torch.ones(2, 8))


@pytest.mark.parametrize("clip_seconds", [0, -1, float("nan"), "2"])
def test_processor_with_invalid_clip_seconds_raises(memory, clip_seconds):
    with pytest.raises(ValueError, match="`clip_seconds`"):
        TWMProcessor(memory.processor.image_processor, memory.processor.tokenizer, clip_seconds=clip_seconds)


def test_videoprism_processor_rescales_without_normalizing(encoder):
    white_frame = np.full((32, 32, 3), 255, np.uint8)
    pixel_values = TWMProcessor.from_encoders(encoder("videoprism"))(images=white_frame).pixel_values
    torch.testing.assert_close(pixel_values, torch.ones(1, CLIP_FRAME_COUNT, 3, 32, 32))


def test_disable_crop_of_vivit_processor_keeps_pixel_values():
    original = VivitImageProcessor(size={"shortest_edge": 32}, crop_size={"height": 32, "width": 32})
    frame = render_scene(0, (32, 32))
    expected = original([frame], return_tensors="pt").pixel_values[0]
    torch.testing.assert_close(disable_crop(original)([frame], return_tensors="pt").pixel_values, expected)


@pytest.mark.real_weights
def test_pretrained_xclip_locates_sample_scenes_and_depends_on_frame_order(shared_directory):
    memory = WorkingMemory.from_pretrained(
        "microsoft/xclip-base-patch32", dtype="float32", cache_dir=shared_directory / "real_cache"
    )
    for query, (start, end) in {"a cup of coffee": (28, 38), "a cat": (38, 42), "a brick wall": (52, 60)}.items():
        (seconds,) = memory.select(SAMPLE_VIDEO, query, 1, evidence="picture").seconds
        assert start <= seconds < end
    (clip,) = memory.processor.read_encoder_inputs(memory.open(SAMPLE_VIDEO), np.array([38.0]))
    features, repeated_features, reversed_features = memory.encoder.encode_frames([clip, clip, clip[::-1]])
    assert np.array_equal(features, repeated_features)
    assert np.linalg.norm(features - reversed_features) > 1e-3 * np.linalg.norm(features)
