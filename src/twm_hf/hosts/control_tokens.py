"""Escaping control tokens, so that a tokenizer encodes them as ordinary text."""

import re
from typing import Any

# A server's tokenizer is unknown, so its control tokens are recognised by their syntax. Each pattern matches the first
# character of a token.
_SQUARE_BRACKET_TOKEN = (
    r"\[(?=(?:/[A-Z]+|/?[A-Z]+_[A-Z_]+|INST|IMG|THINK|AUDIO|ARGS|[gs]?MASK|CLS|SEP|PAD|UNK|BOS|EOS|img-\d+)\])"
)
_DELIMITED_TOKEN = r"<(?=[|\uff5c]|[^\s<>]{1,64}[|\uff5c]>|/?\w{0,32}_\w{0,32}>)"
_NAMED_TOKEN = r"<(?=/?(?:image|img|video|audio|s|bos|eos|pad|unk|sop|eop)>)"
_TAG = r"<(?=[^\s<>]{1,64}>)|\u25c1(?=/?\w{1,32}\u25b7)"

_CONTROL_TOKEN = re.compile(f"{_SQUARE_BRACKET_TOKEN}|{_DELIMITED_TOKEN}|{_NAMED_TOKEN}")
_CONTROL_TOKEN_OR_TAG = re.compile(f"{_CONTROL_TOKEN.pattern}|{_TAG}")


def escape_common_tokens(text: str) -> str:
    """Insert a space into each control token of the common model families. Other tags, such as `<answer>`, remain."""
    return _CONTROL_TOKEN.sub(r"\g<0> ", text)


def escape_all_tags(text: str) -> str:
    """Insert a space into each common control token and each tag. This is for untrusted text, such as subtitles."""
    return _CONTROL_TOKEN_OR_TAG.sub(r"\g<0> ", text)


def escape_processor_tokens(text: str, processor: Any) -> str:
    """Insert a space into each added token and media placeholder of `processor`."""
    placeholders = (getattr(processor, f"{modality}_token", None) for modality in ("image", "video", "audio"))
    tokens = {*processor.tokenizer.get_added_vocab(), *(token for token in placeholders if isinstance(token, str))}
    for token in sorted(tokens):
        if len(token) > 2 and token[0] in "<[":
            text = text.replace(token, f"{token[0]} {token[1:]}")
    return text
