"""A builder for each model family. It returns a tiny random model and the family's real processor class."""

import torch
import transformers as tf

from ..tiny import SIZES, SQUARE, TEXT, TOKENS, VISION, build_letter_tokenizer

QWEN_TOKENS = {
    "image_token": "<|image_pad|>",
    "video_token": "<|video_pad|>",
    "audio_token": "<|AUDIO|>",
    "vision_start_token": "<|vision_start|>",
    "vision_end_token": "<|vision_end|>",
    "vision_bos_token": "<|vision_start|>",
    "vision_eos_token": "<|vision_end|>",
    "audio_bos_token": "<|audio_bos|>",
    "audio_eos_token": "<|audio_eos|>",
}
# Chat templates. In MESSAGE_LOOP, the word PARTS is replaced by a loop over the parts of one message.
MESSAGE_LOOP = """{% for turn in messages %}{{ "A:" if turn.role == "assistant" }}PARTS
{{- "</s>" if turn.role == "assistant" }}{% endfor %}{{ "A:" if add_generation_prompt }}"""
ORDERED_PART_LOOP = """{% for part in turn.content %}{{ {
    "image": "<|vision_start|><|image_pad|><|vision_end|>",
    "video": "<|vision_start|><|video_pad|><|vision_end|>",
    "audio": "<|audio_bos|><|AUDIO|><|audio_eos|>",
}.get(part.type, part.text) }}{% endfor %}"""
IMAGES_FIRST_PART_LOOP = """{% for part in turn.content if part.type == "image" %}<image>{% endfor -%}
{% for part in turn.content if part.type == "text" %}{{ "\n" + part.text }}{% endfor %}"""
ORDERED_TEMPLATE = MESSAGE_LOOP.replace("PARTS", ORDERED_PART_LOOP)
IMAGES_FIRST_TEMPLATE = MESSAGE_LOOP.replace("PARTS", IMAGES_FIRST_PART_LOOP)
QWEN_IMAGE_PLACEHOLDER = "<|vision_start|><|image_pad|><|vision_end|>"

LANGUAGE_CONFIG = {
    **SIZES,
    "num_key_value_heads": 2,
    "vocab_size": len(TOKENS) + 60,
    "pad_token_id": 0,
    "eos_token_id": 2,
    "bos_token_id": 1,
}
ROPE_CONFIG = {"rope_parameters": {"rope_type": "default", "rope_theta": 1e4, "mrope_section": [2, 1, 1]}}
QWEN_VISION_CONFIG = {
    "depth": 1,
    "hidden_size": 16,
    "intermediate_size": 16,
    "num_heads": 2,
    "out_hidden_size": 16,
    "patch_size": 14,
}
QWEN_SIZE = {"size": {"shortest_edge": 28 * 28, "longest_edge": 56 * 84 * 64}, "patch_size": 14}


def build_qwen_components():
    """Return the processor arguments and the config's token IDs that all Qwen families share."""
    tokenizer = build_letter_tokenizer(extra_special_tokens=QWEN_TOKENS)
    token_ids = {
        f"{name}_id": tokenizer.convert_tokens_to_ids(QWEN_TOKENS[name])
        for name in ("image_token", "video_token", "vision_start_token", "vision_end_token")
    }
    components = {
        "image_processor": tf.Qwen2VLImageProcessor(**QWEN_SIZE),
        "tokenizer": tokenizer,
        "chat_template": ORDERED_TEMPLATE,
    }
    return components, token_ids


def build_smolvlm():
    special_tokens = {
        "image_token": "<image>",
        "fake_image_token": "<fake_token_around_image>",
        "global_image_token": "<global-img>",
    }
    tokenizer = build_letter_tokenizer(extra_special_tokens=special_tokens)
    size = {"longest_edge": 56}
    image_processor = tf.SmolVLMImageProcessor(size=size, max_image_size=size)
    video_processor = tf.SmolVLMVideoProcessor(size=size, max_image_size=size)
    text_config = {**LANGUAGE_CONFIG, "model_type": "llama"}
    config = tf.SmolVLMConfig(
        text_config=text_config,
        vision_config=VISION,
        scale_factor=7,
        image_token_id=tokenizer.image_token_id,
        pad_token_id=0,
    )
    template = ORDERED_TEMPLATE.replace(QWEN_IMAGE_PLACEHOLDER, "<image>")
    processor = tf.SmolVLMProcessor(
        image_processor, tokenizer, video_processor, image_seq_len=1, chat_template=template
    )
    return tf.SmolVLMForConditionalGeneration(config), processor


def build_qwen3_vl():
    components, token_ids = build_qwen_components()
    vision_config = {**QWEN_VISION_CONFIG, "deepstack_visual_indexes": [0], "num_position_embeddings": 16}
    config = tf.Qwen3VLConfig(
        text_config={**LANGUAGE_CONFIG, **ROPE_CONFIG, "head_dim": 8}, vision_config=vision_config, **token_ids
    )
    processor = tf.Qwen3VLProcessor(**components, video_processor=tf.Qwen3VLVideoProcessor(**QWEN_SIZE))
    return tf.Qwen3VLForConditionalGeneration(config), processor


def build_qwen2_5_vl():
    components, token_ids = build_qwen_components()
    config = tf.Qwen2_5_VLConfig(
        text_config={**LANGUAGE_CONFIG, **ROPE_CONFIG}, vision_config=QWEN_VISION_CONFIG, **token_ids
    )
    processor = tf.Qwen2_5_VLProcessor(**components, video_processor=tf.Qwen2VLVideoProcessor())
    return tf.Qwen2_5_VLForConditionalGeneration(config), processor


def build_qwen_omni():
    components, token_ids = build_qwen_components()
    audio_config = {
        "encoder_layers": 1,
        "encoder_attention_heads": 2,
        "encoder_ffn_dim": 16,
        "d_model": 16,
        "output_dim": 16,
    }
    get_token_id = components["tokenizer"].convert_tokens_to_ids
    thinker_config = {
        "text_config": {**LANGUAGE_CONFIG, **ROPE_CONFIG},
        "vision_config": QWEN_VISION_CONFIG,
        "audio_config": audio_config,
        **token_ids,
    }
    thinker_config |= {
        "image_token_index": token_ids["image_token_id"],
        "video_token_index": token_ids["video_token_id"],
        "audio_token_index": get_token_id("<|AUDIO|>"),
    }
    thinker_config |= {
        "audio_start_token_id": get_token_id("<|audio_bos|>"),
        "audio_end_token_id": get_token_id("<|audio_eos|>"),
    }
    model = tf.Qwen2_5OmniForConditionalGeneration(
        tf.Qwen2_5OmniConfig(thinker_config=thinker_config, enable_audio_output=False)
    )
    processor = tf.Qwen2_5OmniProcessor(
        **components,
        video_processor=tf.Qwen2VLVideoProcessor(),
        feature_extractor=tf.WhisperFeatureExtractor(feature_size=128),
    )
    return model, processor


def build_llava_onevision():
    tokenizer = build_letter_tokenizer(extra_special_tokens={"image_token": "<image>", "video_token": "<video>"})
    grid_pinpoints = [[56, 56], [56, 112]]
    config = tf.LlavaOnevisionConfig(
        text_config={**LANGUAGE_CONFIG, "model_type": "qwen2"},
        vision_config={**VISION, "model_type": "siglip_vision_model"},
        image_token_index=tokenizer.image_token_id,
        video_token_index=tokenizer.video_token_id,
        image_grid_pinpoints=grid_pinpoints,
    )
    image_processor = tf.LlavaOnevisionImageProcessor(**SQUARE, image_grid_pinpoints=grid_pinpoints)
    options = {"num_image_tokens": 49, "vision_feature_select_strategy": "full", "chat_template": IMAGES_FIRST_TEMPLATE}
    processor = tf.LlavaOnevisionProcessor(image_processor, tokenizer, tf.LlavaOnevisionVideoProcessor(), **options)
    return tf.LlavaOnevisionForConditionalGeneration(config), processor


def build_internvl():
    special_tokens = {
        "start_image_token": "<img>",
        "end_image_token": "</img>",
        "context_image_token": "<image>",
        "video_token": "<video>",
    }
    tokenizer = build_letter_tokenizer(extra_special_tokens=special_tokens)
    config = tf.InternVLConfig(
        text_config={**LANGUAGE_CONFIG, "model_type": "qwen2"},
        vision_config={**VISION, "patch_size": 14},
        image_token_id=tokenizer.convert_tokens_to_ids("<image>"),
        image_seq_length=4,
    )
    template = ORDERED_TEMPLATE.replace(QWEN_IMAGE_PLACEHOLDER, "<image>")
    processor = tf.InternVLProcessor(
        tf.GotOcr2ImageProcessor(**SQUARE), tokenizer, tf.InternVLVideoProcessor(), 4, chat_template=template
    )
    return tf.InternVLForConditionalGeneration(config), processor


def build_gemma4_without_audio_tower():
    special_tokens = {"image_token": "<|image|>", "boi_token": "<|image>", "eoi_token": "<image|>"}
    special_tokens |= {"audio_token": "<|audio|>", "boa_token": "<|audio>", "eoa_token": "<audio|>"}
    template = ORDERED_TEMPLATE.replace(QWEN_IMAGE_PLACEHOLDER, "<|image|>")
    template = template.replace("<|audio_bos|><|AUDIO|><|audio_eos|>", "<|audio|>")
    processor = tf.Gemma4Processor(
        tf.Gemma4AudioFeatureExtractor(),
        tf.Gemma4ImageProcessor(max_soft_tokens=70),
        build_letter_tokenizer(extra_special_tokens=special_tokens),
        tf.Gemma4VideoProcessor(),
        chat_template=template,
    )
    text_config = {
        **LANGUAGE_CONFIG,
        "num_hidden_layers": 2,
        "head_dim": 8,
        "global_head_dim": 8,
        "hidden_size_per_layer_input": 0,
    }
    config = tf.Gemma4Config(
        text_config={**text_config, "layer_types": ["sliding_attention", "full_attention"]},
        vision_config={**SIZES, "num_key_value_heads": 2, "head_dim": 8},
        audio_config=None,
        **{f"{name}_token_id": getattr(processor, f"{name}_token_id") for name in ("image", "audio", "video")},
    )
    return tf.Gemma4ForConditionalGeneration(config), processor


def build_git():
    config = tf.GitConfig(
        vision_config=VISION, **TEXT | {"bos_token_id": 1, "max_position_embeddings": 512}, num_image_with_embedding=6
    )
    processor = tf.GitProcessor(
        tf.CLIPImageProcessor(**SQUARE, crop_size=SQUARE["size"]), build_letter_tokenizer(cls_token="<unk>")
    )
    return tf.GitForCausalLM(config), processor


def build_xclip():
    vision_config = {
        **VISION,
        "num_frames": 4,
        "mit_hidden_size": 16,
        "mit_intermediate_size": 16,
        "mit_num_attention_heads": 2,
    }
    config = tf.XCLIPConfig(
        text_config=TEXT, vision_config=vision_config, projection_dim=16, prompt_num_attention_heads=2
    )
    processor = tf.XCLIPProcessor(
        tf.VideoMAEImageProcessor(**SQUARE, crop_size=SQUARE["size"]), build_letter_tokenizer()
    )
    return tf.XCLIPModel(config), processor


def build_seeded_host(family):
    """Call the builder `family` with a fixed seed, and return its model in evaluation mode and its processor."""
    torch.manual_seed(0)
    model, processor = family()
    return model.eval(), processor
