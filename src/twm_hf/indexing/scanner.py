"""Scan a file or a stream: decode the sampled frames of each block, and group them into shots.

No block depends on another, so blocks can be scanned in any order and cached separately.
"""

import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing
from dataclasses import dataclass
from itertools import islice, pairwise

import numpy as np

from ..media import Frame, Timeline, Video
from ..search_settings import BLOCK_SECONDS, SamplingConfig
from ..types import Indices, Track
from .frame_source import Block, FrameSource
from .sampling import find_cut_time, sample_frames
from .shots import find_shots

# Subtracted before the budget is rounded up, so that a rounding error in a block's duration adds no shot.
_SHOT_BUDGET_TOLERANCE = 0.1


def list_settings(sampling: SamplingConfig) -> list[float]:
    """Return the values that decide a block's shot budget. They are part of a `VideoIndex` entry's key."""
    return [
        BLOCK_SECONDS,
        sampling.dense_seconds,
        sampling.dense_shots_per_second,
        sampling.sparse_shots_per_second,
        sampling.min_shots_per_block,
    ]


@dataclass(frozen=True)
class Scanner:
    """Samples frames, and groups them into shots.

    Attributes:
        compute_frame_size: Maps a video's width and height to the vision encoder's input size.
        effort: The sampling density.
        is_accelerated: Whether the encoder runs on an accelerator. All blocks then get the dense shot budget.
        sampling: The model's sampling settings.
    """

    compute_frame_size: Callable[[int, int], tuple[int, int]]
    effort: float
    is_accelerated: bool
    sampling: SamplingConfig

    def get_cache_key(self, width: int, height: int) -> tuple[object, ...]:
        """Return the settings that the shots of a video with this `width` and `height` depend on."""
        sampling_values = tuple(self.sampling.get_track_settings().items())
        return self.compute_frame_size(width, height), float(self.effort), self.is_accelerated, sampling_values

    def __call__(self, video: FrameSource, reader: Video, frame_ranges: Sequence[slice]) -> list[Block]:
        """Scan several blocks, with a single pass of the decoder.

        Args:
            video: The video that the returned blocks refer to.
            reader: Provides the timeline and decodes frames.
            frame_ranges: The frame indices of each block, in ascending order.

        Returns:
            One block per range. It ends at the time of the first frame after the range, or at the video's end.

        Raises:
            MediaError: A frame cannot be decoded.
        """
        timeline = reader.timeline
        samples = [sample_frames(timeline, frame_range, self.effort, self.sampling) for frame_range in frame_ranges]
        index_arrays = [sampled_indices for sampled_indices, _ in samples]
        distinct_indices = np.unique(np.concatenate([np.zeros(0, np.int64), *index_arrays]))
        frame_size = self.compute_frame_size(timeline.width, timeline.height)
        with closing(reader.read(distinct_indices, size=frame_size)) as pending_frames:
            return [
                self._build_block(video, timeline, frame_range, sampled_indices, step_counts, pending_frames)
                for frame_range, (sampled_indices, step_counts) in zip(frame_ranges, samples, strict=True)
            ]

    def _build_block(
        self,
        video: FrameSource,
        timeline: Timeline,
        frame_range: slice,
        sampled_indices: Indices,
        step_counts: Indices,
        pending_frames: Iterator[Frame],
    ) -> Block:
        """Take one frame from `pending_frames` for each distinct index in `sampled_indices`, and find their shots."""
        start = float(timeline.seconds[frame_range.start])
        is_last_block = frame_range.stop >= len(timeline.seconds)
        end = timeline.duration if is_last_block else float(timeline.seconds[frame_range.stop])

        distinct_indices, distinct_positions = np.unique(sampled_indices, return_inverse=True)
        distinct_frames = list(islice(pending_frames, len(distinct_indices)))
        frames = [distinct_frames[position] for position in distinct_positions]
        max_shots = self._compute_shot_budget(start, end)
        first_positions, representative_positions = find_shots(
            [frame.pixels for frame in frames], max_shots, self.sampling, self.effort, step_counts
        )

        cut_times = [
            find_cut_time(timeline, sampled_indices[position - 1], sampled_indices[position], self.sampling)
            for position in first_positions[1:]
        ]
        spans = np.array(list(pairwise([start, *cut_times, end])))
        representatives = [frames[position] for position in representative_positions]
        shots = Track(spans, seconds=[frame.seconds for frame in representatives])
        return Block(video, start, end, shots, tuple(frame.pixels for frame in representatives))

    def _compute_shot_budget(self, start: float, end: float) -> int:
        """Return the `max_shots` of `find_shots` for the block from `start` to `end`."""
        sampling = self.sampling
        is_dense = start < sampling.dense_seconds or self.is_accelerated
        shots_per_second = sampling.dense_shots_per_second if is_dense else sampling.sparse_shots_per_second
        shot_count = shots_per_second * min(end - start, BLOCK_SECONDS) - _SHOT_BUDGET_TOLERANCE
        return math.ceil(self.effort * max(shot_count, sampling.min_shots_per_block))
