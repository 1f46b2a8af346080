"""Group sampled frames into shots, which are runs of similar frames. This uses thumbnails, not the vision encoder."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import ArrayLike, NDArray
from PIL import Image

from ..search_settings import SamplingConfig
from ..types import Floats, Indices, Pixels

# The side lengths, in pixels, of the thumbnails for detecting small changes and for comparing layouts.
_DETAIL_THUMBNAIL_SIDE = 56
_LAYOUT_THUMBNAIL_SIDE = 16
_HISTOGRAM_BINS_PER_CHANNEL = 6
# A frame is blank if each channel varies by less than this many of its 256 levels.
_BLANK_LEVEL_RANGE = 12
# A persistent change must exceed the motion within this distance of it.
_MOTION_RADIUS_PIXELS = 2
# A pixel is static if it changes by less than this many levels.
_STATIC_LEVELS = 3

# These are not among `list_settings`. After a change, increase the visual kind's version in `FEATURE_VERSIONS`.
_BLANK_PATCH_SIDE = 4
_BLANK_PATCH_STRIDE = 40
_MIN_STATIC_FRACTION = 0.5
# Added to a layout's contrast before normalization, so that the noise of a flat frame is not amplified.
_CONTRAST_FLOOR = 0.03


def list_settings(sampling: SamplingConfig) -> list[float]:
    """Return the thresholds that decide where shots begin. They are part of a `VideoIndex` entry's key."""
    return [
        _DETAIL_THUMBNAIL_SIDE,
        _LAYOUT_THUMBNAIL_SIDE,
        _HISTOGRAM_BINS_PER_CHANNEL,
        _BLANK_LEVEL_RANGE,
        sampling.noise_cost,
        sampling.cut_cost,
        sampling.min_changed_pixels,
        sampling.min_change_levels,
        sampling.motion_factor,
        _MOTION_RADIUS_PIXELS,
        _STATIC_LEVELS,
    ]


def is_blank(pixels: Pixels) -> bool:
    """Return whether the uint8 RGB frame `pixels` has a single colour, apart from noise."""
    side = _BLANK_PATCH_SIDE
    # The green channel of a few patches on the diagonal rejects nearly every frame, without averaging all patches.
    offsets = range(0, min(pixels.shape[:2]) - side + 1, _BLANK_PATCH_STRIDE)
    patch_means = [pixels[offset : offset + side, offset : offset + side, 1].mean() for offset in offsets]
    if max(patch_means, default=0) - min(patch_means, default=0) > _BLANK_LEVEL_RANGE + 1:
        return False
    channel_ranges = Image.fromarray(pixels).reduce(side).getextrema()
    return all(high - low < _BLANK_LEVEL_RANGE for low, high in channel_ranges)  # type: ignore[misc]


def find_shots(
    frames: Sequence[Pixels], max_shots: int, sampling: SamplingConfig, effort: float = 1, step_counts: ArrayLike = 1
) -> tuple[Indices, Indices]:
    """Divide `frames` into shots, by repeatedly merging the most similar pair of adjacent shots.

    Args:
        frames: uint8 RGB frames of one size, in time order.
        max_shots: Limits the shots that result from motion. Cuts and persistent changes separate shots beyond it.
        sampling: The model's sampling settings.
        effort: The sampling density, which divides the merge thresholds.
        step_counts: The number of sampling steps that each frame represents, used as its weight.

    Returns:
        For each shot, the index of its first frame, and the index of the frame that is closest to its mean.
    """
    thumbnails = _resize_frames(frames, _DETAIL_THUMBNAIL_SIDE)
    descriptors = _compute_descriptors(thumbnails)
    is_persistent_change = _detect_persistent_changes(thumbnails, sampling)
    # These lists have one item per shot. Initially each frame is a shot.
    first_indices = list(range(len(frames)))
    weights = np.broadcast_to(step_counts, len(frames)).tolist()
    descriptor_sums = [weight * descriptor for weight, descriptor in zip(weights, descriptors, strict=True)]

    def compute_merge_cost(shot: int) -> float:
        """Return Ward's criterion for `shot` and the next, with the root of its weight so that short shots survive."""
        weight, next_weight = weights[shot : shot + 2]
        difference = descriptor_sums[shot] / weight - descriptor_sums[shot + 1] / next_weight
        pair_weight = (weight * next_weight / (weight + next_weight)) ** 0.5
        # The penalty is a float64, and makes the sum one.
        change_penalty = np.float64(2 * sampling.cut_cost if is_persistent_change[first_indices[shot + 1] - 1] else 0)
        return float(difference @ difference * pair_weight + change_penalty)

    merge_costs = [compute_merge_cost(shot) for shot in range(len(first_indices) - 1)]
    while merge_costs:
        lowest_cost = min(merge_costs)
        cost_limit = sampling.cut_cost if len(first_indices) > max_shots else sampling.noise_cost
        if lowest_cost >= cost_limit / effort:
            break
        shot = merge_costs.index(lowest_cost)
        descriptor_sums[shot] = descriptor_sums[shot] + descriptor_sums.pop(shot + 1)
        weights[shot] += weights.pop(shot + 1)
        del first_indices[shot + 1]
        del merge_costs[shot]
        for affected_shot in range(max(shot - 1, 0), min(shot + 1, len(merge_costs))):
            merge_costs[affected_shot] = compute_merge_cost(affected_shot)

    stop_indices = [*first_indices[1:], len(frames)]
    representative_indices = []
    for first, stop, weight, descriptor_sum in zip(first_indices, stop_indices, weights, descriptor_sums, strict=True):
        squared_distances = np.square(descriptors[first:stop] - descriptor_sum / weight).sum(axis=1)
        representative_indices.append(first + squared_distances.argmin())
    return np.array(first_indices, np.int64), np.array(representative_indices, np.int64)


def _resize_frames(frames: Sequence[Pixels] | Pixels, side: int) -> Pixels:
    """Resize `frames` of one size to [frames, side, side, 3].

    They are stacked into one image, because each of many small calls would wait for the decoder threads.
    """
    stacked_image = Image.fromarray(np.concatenate(frames))
    stacked_image = stacked_image.resize((side, stacked_image.height), Image.Resampling.BOX)
    stacked_image = stacked_image.resize((side, side * len(frames)), Image.Resampling.BOX)
    return np.asarray(stacked_image).reshape(-1, side, side, 3)


def _compute_descriptors(thumbnails: Pixels) -> Floats:
    """Return one vector per thumbnail: its colour histogram, which motion barely changes, and its spatial layout."""
    frame_count = len(thumbnails)
    # [frames, pixels, 3], from 0 to below 1.
    colours = _resize_frames(thumbnails, _LAYOUT_THUMBNAIL_SIDE).reshape(frame_count, -1, 3).astype(np.float32) / 256
    pixel_count = colours.shape[1]

    bin_count = _HISTOGRAM_BINS_PER_CHANNEL**3
    channel_bins = (colours * _HISTOGRAM_BINS_PER_CHANNEL).astype(np.int64)
    colour_bins = channel_bins @ _HISTOGRAM_BINS_PER_CHANNEL ** np.arange(3)
    # Each frame gets a separate range of bins, so that one call counts all frames.
    colour_bins += bin_count * np.arange(frame_count)[:, None]
    bin_sizes = np.bincount(colour_bins.ravel(), minlength=frame_count * bin_count).reshape(frame_count, bin_count)
    histograms = np.sqrt(bin_sizes / pixel_count)

    layouts = colours.reshape(frame_count, -1) - colours.mean(axis=(1, 2))[:, None]
    layouts /= 2 * (np.linalg.norm(layouts, axis=1, keepdims=True) + _CONTRAST_FLOOR * np.sqrt(layouts.shape[1]))
    return np.concatenate([histograms, layouts], axis=1, dtype=np.float32)


def _detect_persistent_changes(thumbnails: Pixels, sampling: SamplingConfig) -> NDArray[np.bool_]:
    """Return, for each pair of adjacent thumbnails, whether a region changes that is static before and after.

    This detects a new slide, or a new object in front of a fixed camera.
    """
    channel_changes = np.abs(np.diff(thumbnails.astype(np.int16), axis=0))
    changes = np.maximum(np.maximum(channel_changes[..., 0], channel_changes[..., 1]), channel_changes[..., 2])
    # A pixel's motion is the larger of its changes in the previous pair and in the next pair.
    padded_changes = np.pad(changes, [(1, 1), (0, 0), (0, 0)])
    motion = np.maximum(padded_changes[:-2], padded_changes[2:])
    is_static_view = (motion < _STATIC_LEVELS).mean(axis=(1, 2)) > _MIN_STATIC_FRACTION
    if not is_static_view.any():
        return is_static_view
    shifts = range(-_MOTION_RADIUS_PIXELS, _MOTION_RADIUS_PIXELS + 1)
    for axis in (1, 2):
        motion = np.max([np.roll(motion, shift, axis) for shift in shifts], axis=0)
    changed_pixel_counts = (changes > sampling.min_change_levels + sampling.motion_factor * motion).sum(axis=(1, 2))
    return is_static_view & (changed_pixel_counts >= sampling.min_changed_pixels)
