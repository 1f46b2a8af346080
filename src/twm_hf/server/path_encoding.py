"""Reversible encoding of file names that are not valid Unicode, so that JSON can represent them."""

import os
import re
import sys
from urllib.parse import quote, unquote

_SURROGATE = re.compile("[\ud800-\udfff]")
_SURROGATE_OR_PERCENT = re.compile("[\ud800-\udfff%]")


def encode_path(path: str | os.PathLike[str]) -> str:
    """Return `path` as valid Unicode. If it has undecodable bytes, those and its percent signs are percent-encoded."""
    name = os.fspath(path)
    if not _SURROGATE.search(name):
        return name
    return _SURROGATE_OR_PERCENT.sub(lambda match: quote(os.fsencode(match[0])), name)


def decode_path(name: str) -> str:
    """Return the path that `encode_path` encodes as `name`, or `name` if it encodes no undecodable byte."""
    try:
        decoded_name = unquote(name, errors=sys.getfilesystemencodeerrors())
    except UnicodeDecodeError:
        return name
    return decoded_name if _SURROGATE.search(decoded_name) else name
