"""The settings of a search that a checkpoint stores: `TWMConfig.sampling` and `TWMConfig.selection`.

This module imports neither torch nor Transformers, so that a command can validate its arguments quickly.
"""

import math
from collections.abc import Mapping
from dataclasses import Field, dataclass, fields, replace
from numbers import Integral, Real
from typing import Any, Self

# A video is scanned and cached in blocks of about this duration.
BLOCK_SECONDS = 60
MAX_EFFORT = 16


@dataclass(frozen=True, kw_only=True)
class Settings:
    """The base class of an immutable group of settings."""

    def merge(self, values: Mapping[str, Any]) -> Self:
        """Return a copy in which the fields that `values` names are replaced.

        Raises:
            ValueError: A name is unknown, or a value is invalid.
        """
        field_names = [field.name for field in fields(self)]
        for name in values:
            if name not in field_names:
                raise ValueError(f"{type(self).__name__} has no field {name!r}. Choose from: {', '.join(field_names)}.")
        return replace(self, **values)

    def get_changed_values(self) -> dict[str, Any]:
        """Return the fields whose values differ from the defaults."""
        return {
            field.name: getattr(self, field.name)
            for field in fields(self)
            if getattr(self, field.name) != field.default
        }

    def _convert_field(self, field: Field[Any]) -> None:
        """Make the number in `field` a built-in int or float, which JSON can store and whose `repr` is a stable key."""
        value = getattr(self, field.name)
        object.__setattr__(self, field.name, int(value) if field.type is int else float(value))


@dataclass(frozen=True, kw_only=True)
class SamplingConfig(Settings):
    """Which frames of a video are decoded and encoded, at `effort=1`.

    Frames are sampled from packet sizes, grouped into shots by their thumbnails, and one frame per shot is encoded.

    Attributes:
        dense_seconds: The period at the start of a video that gets more samples and shots, encoded at full resolution.
            A multiple of 60.
        dense_shots_per_second: The budget for shots that result from motion, within that period or on an accelerator.
        sparse_shots_per_second: That budget elsewhere.
        min_shots_per_block: The minimum of that budget for each minute.
        rerank_count: How many of the best low-resolution shots are encoded again at full resolution for a query.
        change_fraction: A frame is decoded once the packets since the previous sample add up to this fraction of a
            keyframe's bytes.
        max_sample_gap_seconds: Even an apparently static scene is sampled at this interval.
        max_skipped_seconds: After `dense_seconds`, this much time before a keyframe is skipped unless its packets
            indicate an event. The default is slightly longer than x264's keyframe interval at 30 fps.
        min_shot_seconds: After `dense_seconds`, the minimum duration of a shot that is worth decoding up to.
        outlier_ratio: A cut that is not coded as a keyframe takes this multiple of the bytes of the packets around it.
        possible_cut_fraction: A packet is a possible cut if it is this fraction of a keyframe, and also
            `possible_cut_ratio` times the 80th percentile of its keyframe interval.
        possible_cut_ratio: See `possible_cut_fraction`.
        distinct_cut_fraction: A packet is a distinct cut if it is this fraction of a keyframe, and also
            `distinct_cut_ratio` times the 90th percentile of its keyframe interval.
        distinct_cut_ratio: See `distinct_cut_fraction`.
        burst_ratio: A second is a burst of motion if its packets are this multiple of those in the first and last
            second of its keyframe interval.
        noise_cost: Two shots with a lower merge cost differ by little more than compression noise, and are merged.
        cut_cost: Two shots with a higher merge cost are separated by a cut, and are never merged.
        min_changed_pixels: In a persistent change, such as a new slide, this many pixels of a 56 x 56 thumbnail change
            by more than `min_change_levels` plus `motion_factor` times the motion around them.
        min_change_levels: See `min_changed_pixels`. A channel has 256 levels.
        motion_factor: See `min_changed_pixels`.

    Raises:
        ValueError: A field has an invalid value.
    """

    dense_seconds: int = 240
    dense_shots_per_second: float = 0.3
    sparse_shots_per_second: float = 0.1
    min_shots_per_block: int = 4
    rerank_count: int = 12
    change_fraction: float = 0.25
    max_sample_gap_seconds: float = 5
    max_skipped_seconds: float = 8.5
    min_shot_seconds: float = 2
    outlier_ratio: float = 8
    possible_cut_fraction: float = 0.35
    possible_cut_ratio: float = 2
    distinct_cut_fraction: float = 0.5
    distinct_cut_ratio: float = 3
    burst_ratio: float = 3
    noise_cost: float = 0.01
    cut_cost: float = 0.5
    min_changed_pixels: int = 4
    min_change_levels: float = 12
    motion_factor: float = 3

    def __post_init__(self) -> None:
        for field in fields(self):
            value = getattr(self, field.name)
            if field.type is int:
                _check_integer(field.name, value, minimum=0 if field.name in ("dense_seconds", "rerank_count") else 1)
            elif not (_is_finite_number(value) and value > 0):
                raise ValueError(f"`{field.name}` must be a positive number, got {value!r}.")
            self._convert_field(field)
        if self.dense_seconds % BLOCK_SECONDS:
            raise ValueError(f"`dense_seconds` must be a multiple of {BLOCK_SECONDS}, got {self.dense_seconds}.")
        if self.noise_cost > self.cut_cost:
            raise ValueError(f"`noise_cost` must be at most `cut_cost`, got {self.noise_cost} and {self.cut_cost}.")

    def get_track_settings(self) -> dict[str, float]:
        """Return the non-default fields on which a stored track depends, for cache and index keys."""
        return {name: value for name, value in self.get_changed_values().items() if name != "rerank_count"}


@dataclass(frozen=True, kw_only=True)
class SelectionConfig(Settings):
    """The defaults of a search, which the arguments of a call override. `WorkingMemory.select` documents the fields.

    `diversity` applies to the strategy "auto" only. None selects a value that suits the query.

    Raises:
        ValueError: A field has an invalid value.
    """

    num_frames: int = 8
    num_audio_segments: int = 2
    diversity: float | None = None
    effort: float = 1.0

    def __post_init__(self) -> None:
        _check_integer("num_frames", self.num_frames, minimum=1)
        _check_integer("num_audio_segments", self.num_audio_segments, minimum=0)
        if self.diversity is not None and not (_is_finite_number(self.diversity) and 0 <= self.diversity <= 1):
            raise ValueError(f"`diversity` must be from 0 to 1, got {self.diversity!r}.")
        if not (_is_finite_number(self.effort) and 0 < self.effort <= MAX_EFFORT):
            raise ValueError(f"`effort` must be above 0 and at most {MAX_EFFORT}, got {self.effort!r}.")
        for field in fields(SelectionConfig):
            if getattr(self, field.name) is not None:
                self._convert_field(field)


def _check_integer(parameter: str, value: Any, *, minimum: int) -> None:
    if not isinstance(value, Integral) or int(value) < minimum:
        raise ValueError(f"`{parameter}` must be a whole number of at least {minimum}, got {value!r}.")


def _is_finite_number(value: Any) -> bool:
    return isinstance(value, Real) and math.isfinite(value)
