"""Combining a caller's `processor_kwargs` with the defaults for selected frames."""

from collections.abc import Mapping
from typing import Any

_OPTION_GROUPS = ("text_kwargs", "images_kwargs", "videos_kwargs", "audio_kwargs", "common_kwargs")


def merge_processor_kwargs(defaults: Mapping[str, Any], overrides: Mapping[str, Any]) -> dict[str, Any]:
    """Return `defaults` updated with `overrides`, including inside groups such as `text_kwargs`.

    A processor rejects an option that is both inside a group and at the top level, so an override in either position
    removes the default in the other.

    Args:
        defaults: Keyword arguments for a processor's call.
        overrides: The caller's keyword arguments, which take precedence.

    Returns:
        A new dictionary of keyword arguments.
    """
    nested_names = {name for group in _OPTION_GROUPS for name in overrides.get(group, ())}
    merged = {name: value for name, value in defaults.items() if name not in nested_names} | dict(overrides)
    for group in _OPTION_GROUPS:
        if group in defaults:
            remaining = {name: value for name, value in defaults[group].items() if name not in overrides}
            merged[group] = remaining | dict(overrides.get(group, {}))
    return merged


def redirect_video_kwargs(
    processor_kwargs: Mapping[str, Any], image_processor: Any, *, has_other_images: bool
) -> dict[str, Any]:
    """Move `videos_kwargs` into `images_kwargs`, for a chat model that gets the selected frames as images.

    Args:
        processor_kwargs: The caller's keyword arguments for the processor.
        image_processor: The chat model's image processor.
        has_other_images: Whether the batch contains images that are not selected frames.

    Returns:
        A copy of `processor_kwargs` without `videos_kwargs`.

    Raises:
        ValueError: The image processor lacks an option, or the option would also change images that are not frames.
    """
    redirected = dict(processor_kwargs)
    video_options = redirected.pop("videos_kwargs", None)
    if not video_options:
        return redirected
    supported_names = () if has_other_images else image_processor.valid_kwargs.__annotations__
    unsupported_names = sorted(name for name in video_options if name not in supported_names)
    if unsupported_names:
        problem = "would also change the other images" if has_other_images else "the image processor does not take"
        raise ValueError(
            f"`videos_kwargs` has {unsupported_names}, which {problem}: the selected frames are passed as images. "
            "Use `images_kwargs` or `longest_side`."
        )
    redirected["images_kwargs"] = {**redirected.get("images_kwargs", {}), **video_options}
    return redirected
