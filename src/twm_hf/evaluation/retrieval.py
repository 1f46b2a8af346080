"""Text-to-video retrieval, with the dual encoder as the host."""

import tempfile
import time
from collections import Counter
from functools import cached_property
from pathlib import Path
from typing import override

import numpy as np
import torch

from .._utils.time_indexing import sample_uniform_in_time
from ..indexing.index_store import IndexEntry, IndexStore
from ..indexing.indexed_video import IndexedVideo
from ..media import MediaError
from ..metrics.recall import CUTOFFS, compute_ranks
from ..scoring.video_pooling import score_top_frames
from ..search.options import SearchOptions
from ..search.strategies import paper
from ..search.video_index import VideoIndex
from ..types import VISUAL_KIND, Floats, Indices, Track
from .experiment import Arm
from .items import Item, Outcome
from .task import EvaluationTask

# A stored ranking has one video more than the largest cutoff, so that a tie at that cutoff is visible.
_RANKING_LENGTH = max(CUTOFFS) + 1


class RetrievalTask(EvaluationTask):
    """Ranks all videos for each query.

    Each video is encoded once, without any query, so that all candidates are treated alike. Its score is the cosine of
    the query and the mean of the best `num_frames` frames among those that the arm's strategy encoded.
    """

    @cached_property
    @override
    def work_items(self) -> list[Item]:
        """One item without text for each distinct video."""
        return [Item(video, video) for video in dict.fromkeys(item.video for item in self.items)]

    @override
    def get_arm_cache_key(self, arm: Arm) -> object:
        """Return the options that affect encoding, so that arms that differ only in `index` share their results."""
        return arm.strategy, arm.effort, arm.diversity, arm.num_frames, arm.sampled_frames

    @override
    def process_batch(self, arm: Arm, batch: list[Item]) -> list[Outcome]:
        return [self.encode_video(arm, item.video) for item in batch]

    @override
    def finalize_outcomes(self, arm_name: str, arm: Arm, outcomes: list[Outcome]) -> list[Outcome]:
        """Rank the readable videos for each query. The cost of a video is divided among its queries."""
        video_outcomes = {item.video: outcome for item, outcome in zip(self.work_items, outcomes, strict=True)}
        videos = [video for video, outcome in video_outcomes.items() if "missing" not in outcome]
        if not videos:
            return [video_outcomes[item.video] for item in self.items]
        gallery = [video_outcomes[video]["embeddings"].numpy() for video in videos]

        start_time = time.perf_counter()
        scores = self._score_with_index(gallery) if arm.index else self._score_with_top_frames(arm, gallery)
        columns = {video: column for column, video in enumerate(videos)}
        # A query whose video is unreadable gets a placeholder column. Its rank is discarded below.
        target_columns = np.array([columns.get(item.video, 0) for item in self.items])
        ranks = compute_ranks(scores, target_columns).tolist()
        seconds_per_query = (time.perf_counter() - start_time) / len(self.items)

        query_counts = Counter(item.video for item in self.items)
        query_outcomes = []
        for item, query_scores, rank in zip(self.items, scores, ranks, strict=True):
            video_outcome = video_outcomes[item.video]
            if "missing" in video_outcome:
                query_outcomes.append(video_outcome)
                continue
            top_columns = np.argsort(-query_scores)[:_RANKING_LENGTH]
            query_outcomes.append(
                {
                    "prediction": {videos[column]: float(query_scores[column]) for column in top_columns},
                    "rank": rank,
                    "host_seconds": seconds_per_query,
                    "warnings": video_outcome["warnings"],
                    "frames_encoded": video_outcome["frames_encoded"] / query_counts[item.video],
                    "select_seconds": video_outcome["select_seconds"] / query_counts[item.video],
                }
            )
        return query_outcomes

    def encode_video(self, arm: Arm, path: str) -> Outcome:
        """Return the "embeddings" of the frames that `arm` samples and their cost, or why the video is "missing"."""
        start_time = time.perf_counter()
        options = self.experiment.build_search_options(arm, arm.strategy, preset=self.memory.model.config.preset)
        try:
            video = self.memory.open(path)
            embeddings = self._embed_sampled_frames(arm, video, options)
        except MediaError as error:
            return {"missing": error.cause}
        return {
            "embeddings": torch.from_numpy(embeddings),
            "warnings": list(video.warnings),
            "frames_encoded": len(embeddings),
            "select_seconds": time.perf_counter() - start_time,
        }

    def _embed_sampled_frames(self, arm: Arm, video: IndexedVideo, options: SearchOptions) -> Floats:
        """Return the embeddings, [frames, width], of the frames that `arm.strategy` samples without a query."""
        evidence = self.memory.visual_evidence
        frame_times = video.required_video.timeline.seconds

        def embed_frames(frame_indices: Indices) -> Floats:
            return evidence.embed(video, frame_times[frame_indices])

        if arm.strategy == "auto":
            source = self.memory.create_source(video, (0, video.duration), arm.effort)
            return source.get_tracks([evidence])[evidence].features
        if arm.strategy == "paper":
            empty_query = np.zeros(self.memory.encoder.width, np.float32)
            *_, embeddings = paper.search_iteratively(embed_frames, len(frame_times), empty_query, options)
            return embeddings
        sample_count = arm.sampled_frames or options.num_frames
        return embed_frames(sample_uniform_in_time(frame_times, video.duration, sample_count))

    @cached_property
    def _query_embeddings(self) -> Floats:
        return self.memory.encoder.embed_texts([str(item.text) for item in self.items])

    def _score_with_top_frames(self, arm: Arm, gallery: list[Floats]) -> Floats:
        """Return scores, [queries, videos], from the best `num_frames` of each video's embeddings in `gallery`."""
        frame_count = self.experiment.build_search_options(arm, arm.strategy).num_frames
        columns = [score_top_frames(embeddings, self._query_embeddings, frame_count) for embeddings in gallery]
        return np.stack(columns, axis=1)

    def _score_with_index(self, gallery: list[Floats]) -> Floats:
        """Return scores, [queries, videos], from a temporary `VideoIndex`. Videos that it does not return score -1."""
        scores = np.full((len(self.items), len(gallery)), -1, np.float32)
        with tempfile.TemporaryDirectory() as directory:
            index = VideoIndex(Path(directory, "index"), self.memory)
            index.add([])  # Creates the empty index on disk.
            IndexStore(index.path).put(_build_index_entry(column, frames) for column, frames in enumerate(gallery))
            for row, item in enumerate(self.items):
                for match in index.search(str(item.text), _RANKING_LENGTH, evidence=VISUAL_KIND, found_only=False):
                    column = int(Path(match.video).name)
                    scores[row, column] = match.score
        return scores


def _build_index_entry(column: int, embeddings: Floats) -> IndexEntry:
    """Return an entry whose file name is `column`, and in which each of `embeddings` spans one second."""
    spans = np.arange(len(embeddings))[:, None] + [0, 1]
    return IndexEntry(b"%d" % column, "", {VISUAL_KIND: Track(spans, embeddings)})
