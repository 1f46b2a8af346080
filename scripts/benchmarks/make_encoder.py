"""Save a SigLIP with random weights, for timing only. A tiny one is as cheap on a CPU as the real one is on a GPU."""

import argparse

from tokenizers import Tokenizer, models, pre_tokenizers
from transformers import SiglipConfig, SiglipImageProcessor, SiglipModel, TokenizersBackend

_TINY_CONFIG = {"hidden_size": 32, "intermediate_size": 64, "num_hidden_layers": 1, "num_attention_heads": 1}
_PAD_TOKEN = "<pad>"


def build_byte_tokenizer() -> TokenizersBackend:
    """Return a tokenizer with one token for each byte."""
    tokens = [_PAD_TOKEN, *pre_tokenizers.ByteLevel.alphabet()]
    vocabulary = {token: token_id for token_id, token in enumerate(tokens)}
    tokenizer = Tokenizer(models.BPE(vocabulary, merges=[]))
    tokenizer.pre_tokenizer = pre_tokenizers.ByteLevel()
    return TokenizersBackend(tokenizer_object=tokenizer, pad_token=_PAD_TOKEN)


def main() -> None:
    """Save the model, its image processor and its tokenizer."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("output_directory")
    parser.add_argument("--base", action="store_true", help="use the layer sizes of the default encoder")
    arguments = parser.parse_args()
    layer_sizes = {} if arguments.base else _TINY_CONFIG
    config = SiglipConfig(text_config=layer_sizes, vision_config=layer_sizes)
    SiglipModel(config).save_pretrained(arguments.output_directory)
    SiglipImageProcessor().save_pretrained(arguments.output_directory)
    build_byte_tokenizer().save_pretrained(arguments.output_directory)


if __name__ == "__main__":
    main()
