"""A tiny random Whisper model that can predict timestamps."""

import torch
import transformers as tf

from ..tiny import TOKENS, build_letter_tokenizer

# The special tokens follow the text tokens, in the same order as in real checkpoints.
END, START, ENGLISH, GERMAN, TRANSLATE, TRANSCRIBE, NO_SPEECH, NO_TIMESTAMPS, FIRST_TIMESTAMP = range(
    len(TOKENS), len(TOKENS) + 9
)
TIMESTAMPS_PER_SECOND = 50
VOCABULARY_SIZE = FIRST_TIMESTAMP + TIMESTAMPS_PER_SECOND + 1
MULTILINGUAL_SETTINGS = {
    "is_multilingual": True,
    "lang_to_id": {"<|en|>": ENGLISH, "<|de|>": GERMAN},
    "task_to_id": {"translate": TRANSLATE, "transcribe": TRANSCRIBE},
    "forced_decoder_ids": [[1, None], [2, TRANSCRIBE]],
}

_FREQUENT_TOKEN_ID = 76


def build_whisper(init_std=0.5, **generation_settings):
    """Return a random Whisper model with one-second windows, and its processor."""
    torch.manual_seed(0)
    token_ids = {"pad_token_id": END, "bos_token_id": END, "eos_token_id": END, "decoder_start_token_id": START}
    sizes = {"layers": 2, "attention_heads": 2, "ffn_dim": 32}
    config = tf.WhisperConfig(
        vocab_size=VOCABULARY_SIZE,
        d_model=32,
        max_source_positions=50,
        init_std=init_std,
        begin_suppress_tokens=None,
        **token_ids,
        **{f"{module}_{name}": size for module in ("encoder", "decoder") for name, size in sizes.items()},
    )
    model = tf.WhisperForConditionalGeneration(config).eval()
    # With its random weights, the model would never choose the end token.
    model.proj_out.weight.data[END] = 1.05 * model.proj_out.weight.data[_FREQUENT_TOKEN_ID]
    model.generation_config = tf.GenerationConfig(
        no_timestamps_token_id=NO_TIMESTAMPS, suppress_tokens=[*range(20), *range(START, NO_TIMESTAMPS)], **token_ids
    )
    vars(model.generation_config).update(generation_settings)
    return model, tf.WhisperProcessor(tf.WhisperFeatureExtractor(chunk_length=1), build_letter_tokenizer())


def save_whisper(directory):
    """Save a multilingual model from `build_whisper` and its processor, and return `directory` as a string."""
    model, processor = build_whisper(**MULTILINGUAL_SETTINGS)
    model.save_pretrained(directory)
    processor.save_pretrained(directory)
    return str(directory)
