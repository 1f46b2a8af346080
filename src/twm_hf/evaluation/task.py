"""The base class of the evaluation tasks, which splits an arm's work into cacheable batches."""

import time
from abc import ABC, abstractmethod
from dataclasses import replace
from functools import cached_property, partial
from itertools import batched
from pathlib import Path

from ..media import MediaError, Source
from ..model.digests import hash_weights
from ..search.working_memory import WorkingMemory
from ..selection import Selection
from .experiment import Arm, Experiment
from .items import Item, Outcome
from .result_cache import EvaluationJob


class EvaluationTask(ABC):
    """Computes the predictions of the arms that have no external predictions.

    An arm runs in two phases. `process_batch` does the expensive work for each batch of `work_items`, and its results
    are cached. `finalize_outcomes` then converts all of those results to one outcome for each of `items`.

    Args:
        experiment: The configuration.
        items: The items to score.
        memory: Selects frames and audio.
    """

    def __init__(self, experiment: Experiment, items: list[Item], memory: WorkingMemory) -> None:
        self.experiment = experiment
        self.items = items
        self.memory = memory

    @property
    def work_items(self) -> list[Item]:
        """The inputs of `process_batch`. By default the items to score."""
        return self.items

    @abstractmethod
    def process_batch(self, arm: Arm, batch: list[Item]) -> list[Outcome]:
        """Return an outcome under `arm` for each work item in `batch`."""

    @abstractmethod
    def get_arm_cache_key(self, arm: Arm) -> object:
        """Return what `process_batch` depends on, other than the model, the `select` section and the batch."""

    def finalize_outcomes(self, arm_name: str, arm: Arm, outcomes: list[Outcome]) -> list[Outcome]:
        """Convert the `outcomes` of all work items to one outcome for each item. By default they are the same."""
        return outcomes

    def prepare_host_selection(self, arm: Arm, item: Item, selection: Selection) -> Selection:
        """Return the selection that the host gets for `item` under `arm`. By default `selection` is unchanged."""
        return selection

    def create_jobs(self, arm: Arm) -> list[EvaluationJob]:
        """Return one job for each batch of `work_items`. The batches do not depend on the number of processes."""
        shared_key = (type(self).__name__, self._model_key, self.experiment.select, self.get_arm_cache_key(arm))
        jobs = []
        for batch in batched(self.work_items, self.experiment.batch_size, strict=False):
            key = (shared_key, batch, [self._video_keys[item.video] for item in batch])
            jobs.append(EvaluationJob(key, partial(self.process_batch, arm, list(batch)), _has_all_evidence))
        return jobs

    def select_for_item(self, arm: Arm, item: Item) -> tuple[Selection | None, Outcome]:
        """Select frames and audio for `item` as `arm` specifies.

        Returns:
            The selection for the host, and an outcome with its times and costs. The selection is None if the arm uses
            no video, or if the video is unreadable. In the second case the outcome has the cause under "missing".
        """
        if not arm.video:
            return None, {}
        start_time = time.perf_counter()
        try:
            selection = self._select_with_strategy(arm, item, arm.strategy)
            encoded_frame_count = selection.cost.frames_encoded
            is_found = selection.found
            if arm.sound_strategy not in (None, arm.strategy):
                audio_selection = self._select_with_strategy(arm, item, str(arm.sound_strategy), keep="auditory")
                selection = _replace_audio(selection, audio_selection)
                encoded_frame_count += audio_selection.cost.frames_encoded
            if len(selection) == 0:
                return None, {"missing": "it has no video stream"}
            selection = self.prepare_host_selection(arm, item, selection)
        except MediaError as error:
            return None, {"missing": error.cause}
        return selection, {
            "seconds": selection.seconds,
            "audio_spans": selection.audio_spans,
            "found": is_found,
            "skipped_evidence": list(selection.skipped_evidence),
            "warnings": list(selection.warnings),
            "frames_encoded": encoded_frame_count,
            "select_seconds": time.perf_counter() - start_time,
        }

    def _select_with_strategy(self, arm: Arm, item: Item, strategy: str, keep: str = "both") -> Selection:
        query = None if strategy == "uniform" else item.text
        keywords = self.experiment.build_select_keywords(arm, strategy)
        return self.memory.select(
            item.video, query, start=item.start, end=item.end, keep=keep, progress=False, **keywords
        )

    @cached_property
    def _model_key(self) -> object:
        """The part of each cache key that identifies the selecting model."""
        model = self.memory.model
        weights_digest = hash_weights(model.state_dict().values())
        config = model.config
        settings = (config.preset, config.sampling, config.selection, self.memory.encoders.get_config_values())
        return weights_digest, self.memory.encoder.identity, self.memory.processor.to_json_string(), settings

    @cached_property
    def _video_keys(self) -> dict[str, object]:
        """The part of a cache key that identifies each video, by path."""
        return {video: self._compute_video_key(video) for video in {item.video for item in self.work_items}}

    def _compute_video_key(self, video: str) -> object:
        """Return a key that changes if `video` is replaced or becomes readable, or if its subtitles change."""
        config = self.experiment.select
        try:
            file_identity = Source(video).portable_identity
            evidence_digests = self.memory.compute_evidence_digests(Path(video), config.evidence_names, config.speech)
        except MediaError as error:
            return error.cause
        return file_identity, evidence_digests


def merge_diagnostics(selection: Selection, other: Selection) -> Selection:
    """Return `selection` with the skipped evidence and the warnings of `other` appended, without duplicates."""
    return replace(
        selection,
        skipped_evidence=list(dict.fromkeys([*selection.skipped_evidence, *other.skipped_evidence])),
        warnings=list(dict.fromkeys([*selection.warnings, *other.warnings])),
    )


def _replace_audio(selection: Selection, audio_selection: Selection) -> Selection:
    """Return `selection` with the audio of `audio_selection`, and the diagnostics of both."""
    selection = replace(
        selection,
        audio=audio_selection.audio,
        audio_spans=audio_selection.audio_spans,
        audio_method=audio_selection.audio_method,
    )
    return merge_diagnostics(selection, audio_selection)


def _has_all_evidence(outcomes: list[Outcome]) -> bool:
    return not any(outcome.get("skipped_evidence") for outcome in outcomes)
