"""Image processors that resize whole frames for any vision encoder, and their use on the clips of a video encoder."""

from copy import deepcopy
from typing import Any

import torch
from transformers import AutoImageProcessor, AutoVideoProcessor, BatchFeature, PreTrainedConfig, ViTImageProcessor

from .encoder_adapters import get_clip_frame_count

_PIXEL_SETTINGS = ("resample", "do_rescale", "rescale_factor", "do_normalize", "image_mean", "image_std")
# An array or tensor of one clip has the axes frames, height, width and channels, in one of two orders.
_CLIP_AXIS_COUNT = 4


def load_image_processor(name: str, config: PreTrainedConfig, hub_options: dict[str, Any]) -> Any:
    """Load the image processor of a vision encoder. For a video encoder, create one that processes single frames.

    Args:
        name: The encoder's Hub name or directory.
        config: The encoder's configuration.
        hub_options: Options for `from_pretrained`.
    """
    if get_clip_frame_count(config) is None:
        return AutoImageProcessor.from_pretrained(name, **hub_options)
    if config.model_type.startswith("videoprism"):
        # `VideoPrismProcessor` passes `do_normalize=False` on each call, whatever the saved settings are.
        saved_processor = AutoVideoProcessor.from_pretrained(name, do_normalize=False, **hub_options)
    else:
        saved_processor = AutoImageProcessor.from_pretrained(name, **hub_options)
    image_size = getattr(config, "vision_config", config).image_size
    height, width = (image_size, image_size) if isinstance(image_size, int) else image_size
    return _create_resizing_processor(saved_processor, height, width)


def disable_crop(image_processor: Any) -> Any:
    """Return an image processor that resizes the whole frame to the crop size, as SigLIP's does.

    A centre crop would remove 44% of a 16:9 frame.
    """
    if getattr(image_processor, "do_center_crop", False):
        # These process a list of images as one video.
        if type(image_processor).__name__.startswith(("VideoMAE", "Vivit")):
            crop_size = image_processor.crop_size
            return _create_resizing_processor(image_processor, crop_size["height"], crop_size["width"])
        resizing_processor = deepcopy(image_processor)
        resizing_processor.size = resizing_processor.crop_size
        resizing_processor.do_center_crop = False
        return resizing_processor
    # ConvNeXt's processor, which ResNet shares, crops as part of resizing.
    if getattr(image_processor, "crop_pct", None) and image_processor.size.get("shortest_edge"):
        edge_length = image_processor.size.get("shortest_edge")
        return _create_resizing_processor(image_processor, edge_length, edge_length)
    return image_processor


def process_clips(image_processor: Any, images: Any, frame_count: int, options: dict[str, Any]) -> BatchFeature:
    """Convert clips and still images to the input of a video encoder.

    Args:
        image_processor: Processes single frames.
        images: One item, or a list of items. An item is a clip (a list, array or tensor of frames) or a still image.
        frame_count: The number of frames of a clip. A still image is repeated this many times.
        options: For `image_processor`.

    Returns:
        "pixel_values", [items, frame_count, 3, height, width].

    Raises:
        ValueError: A clip does not have `frame_count` frames.
    """
    is_batch = isinstance(images, list | tuple) or getattr(images, "ndim", 0) > _CLIP_AXIS_COUNT
    clips = []
    for item in images if is_batch else [images]:
        is_clip = isinstance(item, list | tuple) or getattr(item, "ndim", 0) == _CLIP_AXIS_COUNT
        if is_clip and len(item) != frame_count:
            raise ValueError(f"A clip in `images` must have {frame_count} frames, got {len(item)}.")
        frames = list(item) if is_clip else [item]
        pixel_values = image_processor(frames, **options | {"return_tensors": "pt"})["pixel_values"]
        clips.append(pixel_values.expand(frame_count, -1, -1, -1))
    batch = torch.stack(clips)
    return BatchFeature({"pixel_values": batch if options["return_tensors"] == "pt" else batch.numpy()})


def _create_resizing_processor(source: Any, height: int, width: int) -> ViTImageProcessor:
    """Return an image processor that resizes to `height` and `width`, and scales pixel values as `source` does."""
    settings = {name: getattr(source, name) for name in _PIXEL_SETTINGS}
    if getattr(source, "offset", False):
        # ViViT's processor subtracts 1 from the rescaled values before it normalizes them.
        settings["image_mean"] = [mean + 1 for mean in settings["image_mean"]]
    return ViTImageProcessor(size={"height": height, "width": width}, **settings)
