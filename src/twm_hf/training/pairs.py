"""Data sets for contrastive training of `TWMModel`: clips paired with texts, and frames paired with audio."""

from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch.utils.data import Dataset

from .._utils.time_indexing import build_segment_grid, compute_midpoints
from ..data.clips import Clip, Data, load_clips
from ..media import MediaError
from ..media.reader import MediaReader
from ..metrics.recall import compute_ranks
from ..model import TWMModel, TWMProcessor
from ..search.working_memory import WorkingMemory
from ..storage.feature_cache import Arrays
from ..types import Floats, Seconds, Span
from .extraction import ClipFeatureExtractor, compute_text_id

_AUDIO_CANDIDATE_COUNT = 12
# Segments overlap by half, so the next one that does not overlap a segment is two rows later.
_DISJOINT_SEGMENT_OFFSET = 2
# Two segments do not overlap if their starts differ by one segment length, less a tolerance for rounding.
_MIN_DISJOINT_START_DISTANCE = 0.99


class TextPairs(Dataset[dict[str, Any]]):
    """A data set with one item for each pair of a clip and a text.

    A text that exceeds the encoder's maximum length is split, and gives an item for each part. With frozen encoders,
    the constructor computes the features or reads them from the cache, and items contain features. Otherwise items
    contain pixels and tokens, and frames are decoded on access.

    Args:
        data: A manifest's path, or a `datasets.Dataset` with a video column, a text column and optionally "start"
            and "end". Videos are paths, bytes or a `datasets.Video` feature.
        memory: The model to train, its processor and its cache.
        frames_per_clip: The number of evenly spaced frames to sample from each clip.
        workers: The number of clips to decode concurrently.
        **columns: `video_column=` and `text_column=`, if they are not "video" and "text".

    Attributes:
        clips: The readable clips.
        unreadable: The skipped clips, each with the cause.

    Raises:
        ValueError: `frames_per_clip` is below 1, `data` is invalid, or no clip can be read.
    """

    def __init__(
        self,
        data: Data | list[Clip],
        memory: WorkingMemory,
        *,
        frames_per_clip: int = 8,
        workers: int = 4,
        **columns: str,
    ) -> None:
        if frames_per_clip < 1:
            raise ValueError(f"`frames_per_clip` must be at least 1, got {frames_per_clip}.")
        self.frames_per_clip = frames_per_clip
        self._processor = memory.processor
        encoder = memory.encoder
        extractor = ClipFeatureExtractor(memory, workers)
        self._cache = extractor.cache
        is_frozen = not any(weight.requires_grad for module in memory.model.encoders for weight in module.parameters())

        def compute_clip_arrays(reader: MediaReader, span: Span) -> Arrays:
            times = compute_midpoints(span, frames_per_clip)
            # Frames are decoded even if they are not encoded, to detect unreadable clips before training.
            frames = self._processor.read_encoder_inputs(reader, times, span)
            if not is_frozen:
                return {"times": times, "span": np.array(span)}
            with extractor.encoder_lock:
                return {"features": encoder.encode_frames(frames)}

        clips = data if isinstance(data, list) else load_clips(data, **columns)
        key = ("clip", frames_per_clip, encoder.identity if is_frozen else False)
        self.clips, self._clip_arrays, self.unreadable = extractor.extract_features(clips, key, compute_clip_arrays)
        self._texts, self._pairs = _index_text_pairs(self.clips, self._processor)
        self._text_features = extractor.embed_texts(self._texts) if is_frozen else None

    @property
    def has_negatives(self) -> bool:
        """Whether two items differ in both clip and text. Otherwise the contrastive loss is always 0."""
        clip_indices = {clip_index for clip_index, _ in self._pairs}
        text_ids = set(map(compute_text_id, self._texts))
        return len(clip_indices) > 1 and len(text_ids) > 1

    def __len__(self) -> int:
        return len(self._pairs)

    def __getitem__(self, index: int) -> dict[str, Any]:
        clip_index, text_index = self._pairs[index]
        clip_arrays = self._clip_arrays[clip_index]
        text = self._texts[text_index]
        # The loss does not count items with an equal id as negatives.
        ids = {"video_ids": clip_index, "text_ids": compute_text_id(text)}
        if self._text_features is not None:
            return ids | {"frame_features": clip_arrays["features"], "text_features": self._text_features[text_index]}
        reader = MediaReader(self.clips[clip_index].file, self._cache)
        frames = self._processor.read_encoder_inputs(reader, clip_arrays["times"], clip_arrays["span"])
        tokens = {name: tensor[0] for name, tensor in self._processor(text=text).items()}
        return ids | tokens | dict(self._processor(images=frames))


class SoundPairs(Dataset[dict[str, Any]]):
    """A data set of audio segments that overlap by half, each paired with the frame at its midpoint.

    An item contains a segment and the next one that does not overlap it, so that every batch has negatives from the
    same video. Silent segments are skipped. The constructor computes the features or reads them from the cache.

    Args:
        data: As for `TextPairs`. No text column is needed.
        memory: The model to train, its processor and its cache.
        workers: The number of clips to decode concurrently.
        video_column: The name of the video column.

    Attributes:
        clips: The clips that are readable and not silent.
        unreadable: The skipped clips, each with the cause.
        entries: For each clip, arrays with one row per segment: the "frames" features, the audio "states", their
            "mask", and the "starts" in units of the segment length.

    Raises:
        ValueError: The model has no audio engine, `data` is invalid, or no clip can be used.
    """

    def __init__(
        self, data: Data | list[Clip], memory: WorkingMemory, *, workers: int = 4, video_column: str = "video"
    ) -> None:
        if memory.model.audio_engine is None:
            raise ValueError("`memory.model` has no audio engine. Call `add_audio` first.")
        encoder = memory.encoder
        extractor = ClipFeatureExtractor(memory, workers)
        segment_seconds = memory.processor.segment_seconds

        def build_segments(span: Span) -> Seconds:
            return build_segment_grid(*span, segment_seconds, segment_seconds / 2)

        def encode_audio(reader: MediaReader, span: Span) -> Arrays:
            if reader.audio is None:
                raise MediaError(reader.name, "it has no sound")
            segments = build_segments(span)
            with extractor.encoder_lock:
                arrays = encoder.audio.encode_states(reader.audio, segments)
            if arrays["is_silent"].all():
                raise MediaError(reader.name, "its sound is silent")
            return arrays | {"starts": (segments[:, 0] / segment_seconds).astype(np.float32)}

        def encode_frames(reader: MediaReader, span: Span) -> Arrays:
            frames = memory.processor.read_encoder_inputs(reader, build_segments(span).mean(axis=1), span)
            with extractor.encoder_lock:
                return {"frames": encoder.encode_frames(frames)}

        clips = data if isinstance(data, list) else load_clips(data, video_column=video_column, text_column=None)
        # Audio and frames are cached separately, so that changing the audio backbone does not encode the frames again.
        audio_result = extractor.extract_features(clips, ("segments", encoder.audio.identity), encode_audio)
        frame_key = ("segment frames", segment_seconds, encoder.identity)
        frame_result = extractor.extract_features(audio_result.clips, frame_key, encode_frames)
        self.clips = frame_result.clips
        self.unreadable = audio_result.unreadable + frame_result.unreadable

        audio_by_clip_id = dict(zip(map(id, audio_result.clips), audio_result.features, strict=True))
        self.entries = [
            _drop_silent_segments(audio_by_clip_id[id(clip)] | frame_arrays)
            for clip, frame_arrays in zip(self.clips, frame_result.features, strict=True)
        ]
        self._segment_indices = [
            (clip_index, row) for clip_index, entry in enumerate(self.entries) for row in range(len(entry["starts"]))
        ]

    @property
    def has_negatives(self) -> bool:
        """Whether there are two clips, or two segments that do not overlap. Otherwise the loss is always 0."""
        return len(self.entries) > 1 or bool(np.ptp(self.entries[0]["starts"]) >= _MIN_DISJOINT_START_DISTANCE)

    def __len__(self) -> int:
        return len(self._segment_indices)

    def __getitem__(self, index: int) -> dict[str, Any]:
        clip_index, row = self._segment_indices[index]
        entry = self.entries[clip_index]
        has_negative = row + _DISJOINT_SEGMENT_OFFSET < len(entry["starts"])
        # At the end of a clip, the second row repeats the first and is masked.
        rows = [row, row + _DISJOINT_SEGMENT_OFFSET if has_negative else row]
        return {
            "video_ids": clip_index,
            "frame_features": entry["frames"][rows],
            "audio_states": entry["states"][rows],
            "audio_mask": entry["mask"][rows] & np.array([[True], [has_negative]]),
            "audio_places": entry["starts"][rows],
        }

    @torch.inference_mode()
    def compute_audio_accuracy(self, model: TWMModel, rounds: int = 20) -> NDArray[np.float64]:
        """Measure how often a frame ranks its matching audio segment first among 12 candidates.

        The other 11 come from other clips. With fewer than 12 clips, there are fewer candidates.

        Args:
            model: The model whose audio engine scores the candidates.
            rounds: How often to resample the groups of clips and their segments. The seed is fixed.

        Returns:
            The accuracy of each clip, from 0 to 1.

        Raises:
            ValueError: There is only one clip, which would always score 1.
        """
        clip_count = len(self.entries)
        if clip_count < 2:
            raise ValueError(f"own_sound_accuracy needs at least 2 clips that have sound, got {clip_count}.")
        generator = np.random.default_rng(0)
        group_size = min(_AUDIO_CANDIDATE_COUNT, clip_count)
        hit_counts = np.zeros(clip_count)
        trial_counts = np.zeros(clip_count)
        for _ in range(rounds):
            order = generator.permutation(clip_count)
            for start in range(0, clip_count, _AUDIO_CANDIDATE_COUNT):
                # The last group wraps around, so that all groups have the same size.
                clip_indices = order.take(range(start, start + group_size), mode="wrap")
                scores = self._score_random_segments(model, [self.entries[index] for index in clip_indices], generator)
                hit_counts[clip_indices] += compute_ranks(scores, np.arange(group_size)) == 1
                trial_counts[clip_indices] += 1
        return hit_counts / trial_counts

    @staticmethod
    def _score_random_segments(model: TWMModel, entries: list[Arrays], generator: np.random.Generator) -> Floats:
        """Sample one segment from each of `entries`, and return the scores of all pairs, [frames, audio segments]."""
        rows = [generator.integers(len(entry["starts"])) for entry in entries]

        def stack_rows(name: str) -> torch.Tensor:
            stacked = np.stack([entry[name][row, None] for entry, row in zip(entries, rows, strict=True)])
            return torch.from_numpy(stacked).to(model.device)

        output = model(
            frame_features=stack_rows("frames"), audio_states=stack_rows("states"), audio_mask=stack_rows("mask")
        )
        return output.audio_scores.float().cpu().numpy()


def _index_text_pairs(clips: list[Clip], processor: TWMProcessor) -> tuple[list[str], list[tuple[int, int]]]:
    """Split the texts of `clips` to the encoder's length. Return the distinct parts, and (clip, part) index pairs."""
    text_indices: dict[str, int] = {}
    pairs = []
    for clip_index, clip in enumerate(clips):
        for text in clip.texts:
            for part in processor.split_text(text):
                text_index = text_indices.setdefault(part, len(text_indices))
                pairs.append((clip_index, text_index))
    return list(text_indices), pairs


def _drop_silent_segments(arrays: Arrays) -> Arrays:
    is_audible = ~arrays["is_silent"]
    return {name: rows[is_audible] for name, rows in arrays.items()}
