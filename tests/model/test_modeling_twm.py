import numpy as np
import pytest
import torch
from transformers import AutoModel, AutoProcessor

from twm_hf import TWMModel, TWMProcessor, WorkingMemory

from ..videos import render_scene

ENCODER_PAIRS = [
    ("siglip", None),
    ("siglip2", None),
    ("clip", None),
    ("vit", "bert"),
    ("dinov2", "t5"),
    ("resnet", "bert"),
    ("clip", "bert"),
]


def embed_samples(model, processor):
    with torch.no_grad():
        frames = model.project(model.get_frame_features(**processor(images=[render_scene(0), render_scene(1)])))
        return frames, model.get_query_features(**processor(text=["a cat", "two dogs"]))


@pytest.mark.parametrize(("vision", "text"), ENCODER_PAIRS)
def test_model_after_save_and_load_returns_same_embeddings(encoder, tmp_path, vision, text):
    names = encoder(vision), text and encoder(text)
    model = TWMModel.from_encoders(*names)
    processor = TWMProcessor.from_encoders(*names)
    frames, texts = embed_samples(model, processor)
    assert frames.shape == texts.shape
    model.save_pretrained(tmp_path)
    processor.save_pretrained(tmp_path)
    loaded, loading_info = AutoModel.from_pretrained(tmp_path, output_loading_info=True)
    assert not any(loading_info.values())
    torch.testing.assert_close(embed_samples(loaded, AutoProcessor.from_pretrained(tmp_path)), (frames, texts))
    assert loaded.is_aligned == (text is None)
    assert not any(weight.requires_grad for module in loaded.encoders for weight in module.parameters())
    assert len(WorkingMemory(loaded, processor).select([render_scene(seed) for seed in range(9)], None, 3)) == 3


@pytest.mark.parametrize("name", ["siglip", "siglip2", "clip"])
def test_project_with_untrained_dual_encoder_returns_its_image_embeddings(encoder, name):
    processor = TWMProcessor.from_encoders(encoder(name))
    reference_model = AutoModel.from_pretrained(encoder(name))
    frames, _ = embed_samples(TWMModel.from_encoders(encoder(name)), processor)
    torch.testing.assert_close(
        frames, reference_model(**processor(images=[render_scene(0), render_scene(1)], text="a")).image_embeds
    )


def test_get_frame_features_with_classifier_checkpoint_is_equal_across_loads(encoder):
    names = encoder("vit"), encoder("bert")
    pixels = TWMProcessor.from_encoders(*names)(images=[render_scene(0)])
    first, second = (TWMModel.from_encoders(*names).get_frame_features(**pixels) for _ in range(2))
    assert torch.equal(first, second)


def test_get_query_features_with_padding_returns_same_features(encoder):
    names = encoder("vit"), encoder("t5")
    model = TWMModel.from_encoders(*names)
    processor = TWMProcessor.from_encoders(*names)
    unpadded = model.get_query_features(**processor(text=["a"]))[0]
    padded = model.get_query_features(**processor(text=["a", "a longer one"]))[0]
    torch.testing.assert_close(unpadded, padded)


def test_select_with_untrained_separate_encoders_raises(encoder, video):
    names = encoder("dinov2"), encoder("bert")
    with pytest.raises(ValueError, match="not aligned"):
        WorkingMemory(TWMModel.from_encoders(*names), TWMProcessor.from_encoders(*names)).select(video, "a cat")


def test_forward_without_return_dict_returns_tuple(memory):
    inputs = memory.processor(images=np.zeros((8, 8, 3), np.uint8), text="a cat")
    assert type(memory.model(**inputs, return_dict=False)) is tuple


@pytest.mark.parametrize("name", ["siglip", "clip"])
def test_forward_with_dual_encoder_returns_its_logits(encoder, name):
    model = TWMModel.from_encoders(encoder(name))
    processor = TWMProcessor.from_encoders(encoder(name))
    inputs = processor(images=[render_scene(seed) for seed in range(3)], text=["a cat", "a dog"])
    output = model(**inputs)
    reference_output = AutoModel.from_pretrained(encoder(name))(**inputs)
    assert output.loss is None
    torch.testing.assert_close(output.logits_per_image, reference_output.logits_per_image)
    torch.testing.assert_close(output.logits_per_text, reference_output.logits_per_text)
    with pytest.raises(ValueError, match="a text for each"):
        model.train()(**inputs)


def test_forward_with_videos_returns_logits_and_time_of_each_frame(memory, video, manifest):
    model = memory.model.cpu()
    processor = memory.processor
    output = model(**processor(videos=[video, manifest.with_name("a.mp4")], text=["a", "b", "c"], num_frames=4))
    assert output.logits_per_image.shape == (2, 4, 3)
    assert output.logits_per_text.shape == (3, 2, 4)
    assert output.frame_seconds.tolist() == [[45, 135, 225, 315], [1, 4, 6.5, 9.5]]
    frames = [render_scene(seed) for seed in range(2)]
    video_output = model(**processor(text="a", videos=frames, num_frames=2))
    image_output = model(**processor(text="a", images=frames))
    torch.testing.assert_close(video_output.logits_per_image[0], image_output.logits_per_image, atol=0.05, rtol=0.05)
