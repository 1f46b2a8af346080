"""A tiny random model with the architecture of the default sound encoder."""

import torch
import transformers as tf

from .tiny import SIZES, TEXT, build_letter_tokenizer


def save_sound_encoder(directory) -> str:
    """Save the model, its feature extractor and its tokenizer, and return `directory` as a string."""
    torch.manual_seed(0)
    text_config = TEXT | {"bos_token_id": 1, "num_key_value_heads": 1, "head_dim": 8, "hidden_size_per_layer_input": 8}
    config = tf.EmbeddingGemma2Config(
        text_config=text_config | {"embedding_dim": 12},
        audio_config={
            **{key: size for key, size in SIZES.items() if key != "intermediate_size"},
            "subsampling_conv_channels": [128, 4],
            "output_proj_dims": 24,
        },
        vision_config=SIZES | {"num_key_value_heads": 2, "head_dim": 8, "position_embedding_size": 16},
        boa_token_id=3,
        eoa_token_index=4,
    )
    for component in (tf.EmbeddingGemma2Model(config), tf.Gemma4AudioFeatureExtractor(), build_letter_tokenizer()):
        component.save_pretrained(directory)
    return str(directory)
