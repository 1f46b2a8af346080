"""Checks for the packages of the optional extras."""

from importlib.util import find_spec

_PACKAGES = {
    "train": ("accelerate", "datasets", "omegaconf"),
    "lora": ("peft",),
    "evaluate": ("evaluate",),
    "spice": ("pycocoevalcap",),
    "demo": ("gradio",),
    "serve": ("starlette", "uvicorn", "pybase64", "pydantic", "python_multipart"),
    "mcp": ("mcp",),
    "sentence-transformers": ("sentence_transformers",),
}


def require_extra(extra: str) -> None:
    """Raise `ModuleNotFoundError`, with the install command, if a package of `extra` is missing."""
    for package in _PACKAGES[extra]:
        if find_spec(package) is None:
            raise ModuleNotFoundError(f'This needs {package}. In a clone of twm_hf, run: pip install ".[{extra}]"')
