"""The search methods, or arms, that the benchmarks compare. All share one encoder at one precision."""

from collections.abc import Callable
from functools import cached_property, partial
from itertools import batched
from pathlib import Path
from typing import NamedTuple

import numpy as np

from twm_hf import IndexedVideo, Query, WorkingMemory
from twm_hf._utils.time_indexing import sample_uniform_in_time
from twm_hf.search.options import SearchOptions
from twm_hf.search.pipeline import SearchResult, run_search
from twm_hf.search.strategies import baselines
from twm_hf.search.strategies.auto import select_auto_frames
from twm_hf.search.strategies.visual_only import run_visual_strategy
from twm_hf.search.track_sources import FileTrackSource
from twm_hf.types import Floats

BASELINE = "spaced top-k"
LESS_GENERIC_BASELINE = "spaced top-k, less generic"
# These arms share one scan at one frame per second. The first of them to run pays for it.
DENSE_SCAN_ARMS = {BASELINE, LESS_GENERIC_BASELINE, *baselines.DENSE_STRATEGIES}

# Spaced top-k keeps its frames this fraction of the duration apart, up to the maximum.
_GAP_FRACTION = 1 / 16
_MAX_GAP_SECONDS = 20
# Any two distinct frames are at least this far apart.
_MIN_GAP_SECONDS = 1e-6
# The less generic baseline subtracts this fraction of each frame's score for generic texts.
_GENERIC_WEIGHT = 0.7
_GENERIC_TEXTS = (
    "a video",
    "a person",
    "people talking",
    "a scene from a video",
    "a man is doing something",
    "a woman is doing something",
    "someone is showing something",
    "an object",
)
_FRAMES_PER_BATCH = 512


class ArmResult(NamedTuple):
    """The result of one arm for one query.

    Attributes:
        seconds: The times of the selected frames.
        moment: The (start, end) of the best moment. None if the arm predicts no moments.
        scanned_count: How many frames the arm encodes before any query.
    """

    seconds: list[float]
    moment: tuple[float, float] | None
    scanned_count: int


class Scan(NamedTuple):
    """The times of the sampled frames of a video, and their embeddings."""

    seconds: np.ndarray
    embeddings: np.ndarray


Arm = Callable[[str], ArmResult]


def select_spaced_top_k(seconds: np.ndarray, scores: np.ndarray, count: int, gap_seconds: float) -> list[int]:
    """Return the indices of the `count` best frames that are at least `gap_seconds` apart, best first.

    If there are too few such frames, the best of the remaining ones fill the budget.
    """
    selected: list[int] = []
    best_first = np.argsort(-scores, kind="stable").tolist()
    for min_gap in (gap_seconds, _MIN_GAP_SECONDS):
        for index in best_first:
            if len(selected) < count and all(abs(seconds[index] - seconds[other]) >= min_gap for other in selected):
                selected.append(index)
    return selected


class VideoArms:
    """The arms for one video. The video is opened and scanned on first use, so that the first query's time includes it.

    Args:
        memory: Provides the encoder and the feature cache.
        video_path: The video to search.
        num_frames: The frame budget of every arm.
        effort: The sampling density of "auto".
        evidence: The kinds of evidence that "auto" uses.
    """

    def __init__(
        self, memory: WorkingMemory, video_path: Path, num_frames: int, effort: float, evidence: list[str]
    ) -> None:
        self._memory = memory
        self._video_path = video_path
        self._num_frames = num_frames
        self._effort = effort
        self._evidence = evidence

    @property
    def by_name(self) -> dict[str, Arm]:
        """Each arm as a function from a query to its result, in the order of the report."""
        return {
            "auto": self._run_auto,
            BASELINE: self._run_spaced_top_k,
            LESS_GENERIC_BASELINE: partial(self._run_spaced_top_k, generic_weight=_GENERIC_WEIGHT),
            "spaced top-k at auto's cost": partial(self._run_spaced_top_k, is_sparse=True),
            **{name: partial(self._run_dense_baseline, name) for name in baselines.DENSE_STRATEGIES},
            "paper": self._run_paper,
            "uniform": self._run_uniform,
            "the whole video": self._run_whole_video,
        }

    @cached_property
    def _video(self) -> IndexedVideo:
        return self._memory.open(self._video_path)

    @cached_property
    def _source(self) -> FileTrackSource:
        return self._memory.create_source(self._video, (0, self._video.duration), self._effort)

    def _run_auto(self, text: str) -> ArmResult:
        """Run the search stages of `WorkingMemory.select`, without decoding the selected frames."""
        query = Query.parse(text)
        span = self._source.span
        options = SearchOptions(num_frames=self._num_frames, effort=self._effort)
        result = run_search(self._source, query, self._memory.plan_evidence(self._evidence), self._effort)
        selected_times = select_auto_frames(result, query, span, self._video.get_frame_times(span), options)
        return _to_arm_result(result, selected_times)

    def _run_paper(self, text: str) -> ArmResult:
        options = SearchOptions(num_frames=self._num_frames, strategy="paper", effort=self._effort)
        plan = self._memory.plan_evidence("picture")
        visual = self._memory.visual_evidence
        result, selected_times = run_visual_strategy(self._source, visual, Query.parse(text), plan, options)
        return _to_arm_result(result, selected_times)

    def _run_uniform(self, _text: str) -> ArmResult:
        timeline = self._video.required_video.timeline
        indices = sample_uniform_in_time(timeline.seconds, timeline.duration, self._num_frames)
        return ArmResult(timeline.seconds[indices].tolist(), None, 0)

    def _run_whole_video(self, _text: str) -> ArmResult:
        """Predict the whole video as the moment, which is the reference for the IoU."""
        return ArmResult([], (0, self._video.duration), 0)

    @cached_property
    def _generic_embedding(self) -> Floats:
        return self._memory.encoder.embed_fixed_texts(_GENERIC_TEXTS).mean(axis=0)

    def _run_spaced_top_k(self, text: str, *, generic_weight: float = 0, is_sparse: bool = False) -> ArmResult:
        scan = self._sparse_scan if is_sparse else self._dense_scan
        encoder = self._memory.encoder
        scores = scan.embeddings @ (encoder.embed_query(text) - generic_weight * self._generic_embedding)
        gap_seconds = min(_GAP_FRACTION * self._video.duration, _MAX_GAP_SECONDS)
        selected = select_spaced_top_k(scan.seconds, scores, self._num_frames, gap_seconds)
        return ArmResult(scan.seconds[selected].tolist(), None, len(scan.seconds))

    def _run_dense_baseline(self, name: str, text: str) -> ArmResult:
        scan = self._dense_scan
        scores = scan.embeddings @ self._memory.encoder.embed_query(text)
        selected = baselines.choose_frames(name, scores, self._num_frames)
        return ArmResult(scan.seconds[selected].tolist(), None, len(scan.seconds))

    @cached_property
    def _dense_scan(self) -> Scan:
        """One frame per second."""
        timeline = self._video.required_video.timeline
        return self._scan_frames(baselines.sample_every_second(timeline.seconds, timeline.duration, self._num_frames))

    @cached_property
    def _sparse_scan(self) -> Scan:
        """As many evenly spaced frames as "auto" encodes."""
        visual = self._memory.visual_evidence
        frame_count = len(self._source.get_tracks([visual])[visual])
        timeline = self._video.required_video.timeline
        return self._scan_frames(sample_uniform_in_time(timeline.seconds, timeline.duration, frame_count))

    def _scan_frames(self, indices: np.ndarray) -> Scan:
        """Embed the frames at `indices` at full resolution, through the feature cache."""
        encoder = self._memory.encoder
        key = "baseline", self._video.source.identity, encoder.identity, indices.tolist()
        entry = self._memory.cache.fetch(key, lambda: {"features": self._encode_frames(indices)})
        return Scan(self._video.required_video.timeline.seconds[indices], encoder.project(entry["features"]))

    def _encode_frames(self, indices: np.ndarray) -> np.ndarray:
        """Decode the frames at `indices`, and return their features.

        A decoder runs on each core, and skips the frames that nothing depends on. On a CPU, decoding and encoding
        alternate. An accelerator encodes while the decoders continue.
        """
        video = self._video.required_video
        encoder = self._memory.encoder
        size = encoder.processor.compute_frame_size(video.timeline.width, video.timeline.height)
        boundaries = [] if encoder.is_accelerated else range(_FRAMES_PER_BATCH, len(indices), _FRAMES_PER_BATCH)
        features = []
        for chunk in np.split(indices, boundaries):
            for batch in batched(video.read(chunk, size=size), _FRAMES_PER_BATCH, strict=False):
                features.append(encoder.encode_frames([frame.pixels for frame in batch]))
        return np.concatenate(features)


def _to_arm_result(result: SearchResult, selected_times: list[float]) -> ArmResult:
    best_moment = result.ranking.decode_moments()[0]
    return ArmResult(selected_times, best_moment[:2], len(result.ranking.evidence[0].track))
