"""The Gradio demo. Needs the `demo` extra."""

from .._utils.optional_dependencies import require_extra

require_extra("demo")

from .app import launch  # noqa: E402

__all__ = ["launch"]
