"""Tiny random encoders, saved in the layout of a Hub repository."""

import string

import torch
import transformers as tf
from tokenizers import Tokenizer, models, pre_tokenizers, processors

# The seed of the scene that `SceneBackend` scores higher for every text.
BIASED_SCENE_SEED = 999
SIZES = {"hidden_size": 16, "intermediate_size": 16, "num_hidden_layers": 1, "num_attention_heads": 2}
TOKENS = ["<pad>", "<unk>", "</s>", *string.ascii_letters, *string.digits, *string.punctuation, " ", "\n"]
TEXT = {
    **SIZES,
    "vocab_size": len(TOKENS),
    "max_position_embeddings": 64,
    "pad_token_id": 0,
    "bos_token_id": None,
    "eos_token_id": 2,
}
VISION = {**SIZES, "image_size": 56, "patch_size": 8}
CLIP_FRAME_COUNT = 4
VIDEOPRISM_VISION = {
    "hidden_size": 16,
    "intermediate_size": 16,
    "num_attention_heads": 2,
    "num_spatial_layers": 1,
    "num_temporal_layers": 1,
    "num_auxiliary_layers": 1,
    "image_size": 32,
    "num_frames": CLIP_FRAME_COUNT,
    "tubelet_size": [1, 8, 8],
}
SQUARE = {"size": {"height": 56, "width": 56}}
CENTER_CROP_SIZES = {"size": {"shortest_edge": 56}, "crop_size": {"height": 56, "width": 56}}

# Each factory returns a model and its image processor or feature extractor, if it has one.
ENCODERS = {
    "siglip": lambda: (
        tf.SiglipModel(tf.SiglipConfig(text_config=TEXT, vision_config=VISION)),
        tf.SiglipImageProcessor(**SQUARE),
    ),
    "siglip2": lambda: (
        tf.Siglip2Model(
            tf.Siglip2Config(text_config=TEXT, vision_config={**SIZES, "patch_size": 8, "num_patches": 16})
        ),
        tf.Siglip2ImageProcessor(patch_size=8, max_num_patches=16),
    ),
    "clip": lambda: (
        tf.CLIPModel(tf.CLIPConfig(text_config=TEXT, vision_config=VISION, projection_dim=12)),
        tf.CLIPImageProcessor(**CENTER_CROP_SIZES),
    ),
    "xclip": lambda: (
        tf.XCLIPModel(
            tf.XCLIPConfig(
                text_config=TEXT,
                vision_config={
                    **VISION,
                    "num_frames": CLIP_FRAME_COUNT,
                    "mit_hidden_size": 8,
                    "mit_intermediate_size": 8,
                    "mit_num_attention_heads": 2,
                },
                projection_dim=8,
                prompt_num_attention_heads=2,
            )
        ),
        tf.VideoMAEImageProcessor(**CENTER_CROP_SIZES),
    ),
    "videoprism": lambda: (
        tf.VideoPrismClipModel(tf.VideoPrismConfig(text_config=TEXT, vision_config=VIDEOPRISM_VISION)),
        tf.LlavaOnevisionVideoProcessor(),
    ),
    "videomae": lambda: (
        tf.VideoMAEModel(tf.VideoMAEConfig(**VISION, num_frames=CLIP_FRAME_COUNT)),
        tf.VideoMAEImageProcessor(**CENTER_CROP_SIZES),
    ),
    "vit": lambda: (tf.ViTForImageClassification(tf.ViTConfig(**VISION)), tf.ViTImageProcessor(**SQUARE)),
    "dinov2": lambda: (
        tf.Dinov2Model(
            tf.Dinov2Config(hidden_size=16, num_hidden_layers=1, num_attention_heads=2, image_size=56, patch_size=8)
        ),
        tf.BitImageProcessor(**CENTER_CROP_SIZES),
    ),
    "resnet": lambda: (
        tf.ResNetModel(tf.ResNetConfig(embedding_size=8, hidden_sizes=[8, 24], depths=[1, 1])),
        tf.ConvNextImageProcessor(size={"shortest_edge": 56}),
    ),
    "whisper": lambda: (
        tf.WhisperForConditionalGeneration(
            tf.WhisperConfig(
                vocab_size=len(TOKENS),
                d_model=16,
                encoder_layers=2,
                decoder_layers=1,
                encoder_attention_heads=2,
                decoder_attention_heads=2,
                encoder_ffn_dim=16,
                decoder_ffn_dim=16,
                pad_token_id=0,
                bos_token_id=1,
                eos_token_id=2,
                decoder_start_token_id=1,
                begin_suppress_tokens=None,
            )
        ),
        tf.WhisperFeatureExtractor(),
    ),
    "ast": lambda: (tf.ASTModel(tf.ASTConfig(**SIZES, num_mel_bins=32)), tf.ASTFeatureExtractor(num_mel_bins=32)),
    "wav2vec2": lambda: (
        tf.Wav2Vec2Model(
            tf.Wav2Vec2Config(
                **SIZES, conv_dim=(8, 8), conv_stride=(20, 16), conv_kernel=(20, 16), num_conv_pos_embedding_groups=2
            )
        ),
        tf.Wav2Vec2FeatureExtractor(),
    ),
    "clap": lambda: (
        tf.ClapModel(
            tf.ClapConfig(
                text_config=TEXT,
                audio_config={
                    "hidden_size": 32,
                    "patch_embeds_hidden_size": 4,
                    "depths": [1] * 4,
                    "num_attention_heads": [1] * 4,
                },
                projection_dim=8,
            )
        ),
        tf.ClapFeatureExtractor(truncation="rand_trunc"),
    ),
    "bert": lambda: (tf.BertModel(tf.BertConfig(**TEXT)), None),
    "t5": lambda: (
        tf.T5Model(tf.T5Config(vocab_size=len(TOKENS), d_model=20, d_kv=4, d_ff=16, num_layers=1, num_heads=2)),
        None,
    ),
}


def build_letter_tokenizer(**options):
    """Return a tokenizer with one token per character."""
    tokenizer = Tokenizer(models.WordLevel({token: index for index, token in enumerate(TOKENS)}, unk_token="<unk>"))
    tokenizer.pre_tokenizer = pre_tokenizers.Split("", "isolated")
    tokenizer.post_processor = processors.TemplateProcessing(single="$A </s>", special_tokens=[("</s>", 2)])
    return tf.PreTrainedTokenizerFast(
        tokenizer_object=tokenizer, pad_token="<pad>", unk_token="<unk>", eos_token="</s>", **options
    )


def save_encoder(name, directory):
    """Save the model `name` of `ENCODERS` with its preprocessor and tokenizer. Return `directory` as a string."""
    torch.manual_seed(0)
    for component in (*ENCODERS[name](), build_letter_tokenizer()):
        if component is not None:
            component.save_pretrained(directory)
    return str(directory)
