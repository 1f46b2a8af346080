"""The schema of an evaluation's configuration file. docs/evaluation.md lists the keys."""

import re
from collections.abc import Collection
from dataclasses import asdict, dataclass, field
from typing import Any, cast

from omegaconf import MISSING

from ..data.official import load_cmd, load_msrvtt, load_msrvtt_1ka, load_music_avqa, load_music_avqa_v2
from ..data.official_moments import load_activitynet_captions, load_charades_sta, load_qvhighlights
from ..hosts.host import DEFAULT_HOST
from ..search.options import SearchOptions
from ..training.config import validate_training_section

TASK_NAMES = ("questions", "captioning", "retrieval", "moments")
MOMENT_DATASET_LOADERS = {
    "charades-sta": load_charades_sta,
    "activitynet-captions": load_activitynet_captions,
    "qvhighlights": load_qvhighlights,
}
DATASET_LOADERS = {
    "msrvtt": load_msrvtt,
    "msrvtt-1ka": load_msrvtt_1ka,
    "music-avqa": load_music_avqa,
    "music-avqa-v2": load_music_avqa_v2,
    "cmd": load_cmd,
    **MOMENT_DATASET_LOADERS,
}
# The value of `host` that trains a new `TWMAnswerModel` for each arm, instead of loading a generative model.
TRAINED_HOST = "trained"

_RETRIEVAL_STRATEGIES = ("uniform", "paper", "auto")
# The name of an arm is also the name of its predictions file.
_ARM_NAME_PATTERN = re.compile(r"\w[\w ,.+-]{0,99}")


@dataclass
class EvaluationDataConfig:
    """The `data` section: either a `manifest`, or the `name` of an official data set with its two directories.

    Attributes:
        manifest: The path of a manifest.
        text_column: The manifest's column of texts. By default it depends on the task.
        name: A key of `DATASET_LOADERS`.
        annotations: The directory of that data set's annotation files.
        videos: The directory of that data set's videos.
        split: The split to score. By default an official test set, or the whole manifest.
        train_split: The split on which the host "trained" is trained.
        limit: The maximum number of items to read from each split.
    """

    manifest: str | None = None
    text_column: str | None = None
    name: str | None = None
    annotations: str | None = None
    videos: str | None = None
    split: str | None = None
    train_split: str = "train"
    limit: int | None = None

    def __post_init__(self) -> None:
        if self.name is not None:
            _validate_choice("data.name", self.name, DATASET_LOADERS)
        has_single_source = bool(self.manifest) != bool(self.name)
        lacks_directories = self.name and not (self.annotations and self.videos)
        if not has_single_source or lacks_directories:
            raise ValueError(
                "Set either data.manifest, or data.name with data.annotations and data.videos. Got "
                f"manifest={self.manifest!r}, name={self.name!r}, annotations={self.annotations!r}, "
                f"videos={self.videos!r}."
            )
        if self.limit is not None and self.limit < 1:
            raise ValueError(f"data.limit must be at least 1, got {self.limit}.")


@dataclass
class SelectionConfig:
    """The `select` section: the options of `WorkingMemory.select` that all arms share.

    `SearchOptions` validates the values. The types are narrower than there, because OmegaConf cannot parse its unions.

    Attributes:
        num_frames: The number of frames to select.
        num_audio_segments: The number of audio segments to select. Unlike a search, an evaluation defaults to none.
        preset: The parameters of the strategy "paper". None means the model's preset.
        evidence: The kinds of evidence, separated by commas.
        speech: Whether to search the speech.
    """

    num_frames: int = SearchOptions.num_frames
    num_audio_segments: int = 0
    preset: str | None = None
    evidence: str = cast(str, SearchOptions.evidence)
    speech: bool = cast(bool, SearchOptions.speech)

    @property
    def evidence_names(self) -> list[str]:
        """`evidence` as a list."""
        return self.evidence.split(",")


@dataclass
class Arm:
    """One variant of an experiment, and one row of its results table.

    Attributes:
        strategy: The strategy that selects frames. "uniform" is the baseline without TWM.
        sound_strategy: The strategy that selects audio. By default `strategy`.
        num_frames: Overrides `select.num_frames`.
        sampled_frames: For "uniform" in retrieval, the number of frames to encode. The best `num_frames` are scored.
        effort: See `WorkingMemory.select`. None means the model's setting.
        diversity: See `WorkingMemory.select`. None means the model's setting.
        video: If False, the host gets only the question.
        index: For retrieval, rank with `VideoIndex.search`, which scores every frame and ignores `num_frames`.
        predictions: The path of an external model's predictions, which are scored without running any model.
        surest: Pass a generative host only the frames of `Selection.surest`, which may be fewer than `num_frames`.
        notes: Pass a generative host the text lines that this arm matched, and tell it if nothing was found.
        model: For moments and retrieval, overrides the experiment's `model`.
        find: For moments, predict with `WorkingMemory.find`, which returns no span if the query is not found.
    """

    strategy: str = SearchOptions.strategy
    sound_strategy: str | None = None
    num_frames: int | None = None
    sampled_frames: int | None = None
    effort: float | None = None
    diversity: float | None = None
    video: bool = True
    index: bool = False
    predictions: str | None = None
    surest: bool = False
    notes: bool = False
    model: str | None = None
    find: bool = False


@dataclass
class Experiment:
    """The configuration of an evaluation: one task, one host (the downstream model), and the arms to compare.

    Attributes:
        task: One of `TASK_NAMES`.
        output_dir: The directory for predictions, results and cached work.
        data: The items to score.
        arms: The variants by name. The first is the baseline, and one that is None is disabled.
        select: The selection options that all arms share.
        model: The TWM model or encoder that selects. None means `twm_hf.BASE_CHECKPOINT`.
        host: The name of a generative model, or `TRAINED_HOST`.
        batch_size: The number of items in each cached batch.
        max_new_tokens: The maximum length of a generated answer.
        spice: Whether to compute SPICE for captions.
        training: Arguments of `transformers.TrainingArguments`, for `TRAINED_HOST`.

    Raises:
        ValueError: A value is invalid, or does not apply to the task or the host.
    """

    task: str = MISSING
    output_dir: str = MISSING
    data: EvaluationDataConfig = MISSING
    arms: dict[str, Arm | None] = MISSING
    select: SelectionConfig = field(default_factory=SelectionConfig)
    model: str | None = None
    host: str = DEFAULT_HOST
    batch_size: int = 4
    max_new_tokens: int = 48
    spice: bool = False
    training: dict[str, Any] = field(default_factory=dict)

    def __post_init__(self) -> None:
        _validate_choice("task", self.task, TASK_NAMES)
        validate_training_section(self.training)
        if self.host == TRAINED_HOST and self.task != "questions":
            raise ValueError(f"host={TRAINED_HOST!r} requires task='questions', got task={self.task!r}.")
        for key, value in (("batch_size", self.batch_size), ("max_new_tokens", self.max_new_tokens)):
            if value < 1:
                raise ValueError(f"{key} must be at least 1, got {value}.")
        self._validate_dataset_name()
        self._validate_arm_names()
        for name, arm in self.enabled_arms.items():
            self._validate_arm(name, arm)

    @property
    def enabled_arms(self) -> dict[str, Arm]:
        """The arms that are not None, by name."""
        return {name: arm for name, arm in self.arms.items() if arm is not None}

    def build_select_keywords(self, arm: Arm, strategy: str) -> dict[str, Any]:
        """Return keyword arguments of `WorkingMemory.select`: the `select` section, overridden by `arm`.

        `strategy` is the arm's `strategy` or its `sound_strategy`. Options that are None are omitted.
        """
        overrides = {
            "strategy": strategy,
            "num_frames": arm.num_frames,
            "effort": arm.effort,
            "diversity": arm.diversity,
            "evidence": self.select.evidence_names,
        }
        return _drop_none_values(asdict(self.select)) | _drop_none_values(overrides)

    def build_search_options(self, arm: Arm, strategy: str, **defaults: Any) -> SearchOptions:
        """Return `build_select_keywords` as validated `SearchOptions`, with `defaults` for the omitted options."""
        return SearchOptions(**defaults | self.build_select_keywords(arm, strategy))

    def _validate_dataset_name(self) -> None:
        name = self.data.name
        has_moments = self.task == "moments"
        if name is not None and (name in MOMENT_DATASET_LOADERS) != has_moments:
            names = [other for other in DATASET_LOADERS if (other in MOMENT_DATASET_LOADERS) == has_moments]
            raise ValueError(
                f"data.name={name!r} does not apply to task={self.task!r}. Choose from: {', '.join(names)}."
            )

    def _validate_arm_names(self) -> None:
        names = list(self.enabled_arms)
        if not names:
            raise ValueError("arms must contain at least one arm that is not null.")
        if len({name.casefold() for name in names}) < len(names):
            raise ValueError(f"The names in arms must differ in more than letter case, got {names}.")
        for name in names:
            if not _ARM_NAME_PATTERN.fullmatch(name):
                raise ValueError(f"The arm {name!r} cannot be a file name. Use letters, digits, spaces and ,.+-")

    def _validate_arm(self, name: str, arm: Arm) -> None:
        key = f"arms.{name}"
        is_retrieval = self.task == "retrieval"
        has_host = self.task in ("questions", "captioning")
        self.build_search_options(arm, arm.strategy)
        if arm.sound_strategy:
            self.build_search_options(arm, arm.sound_strategy)
        if is_retrieval:
            _validate_choice(f"{key}.strategy", arm.strategy, ["auto"] if arm.index else _RETRIEVAL_STRATEGIES)
        if arm.sampled_frames is not None:
            if arm.sampled_frames < 1:
                raise ValueError(f"{key}.sampled_frames must be at least 1, got {arm.sampled_frames}.")
            if not is_retrieval or arm.strategy != "uniform":
                raise ValueError(
                    f"{key}.sampled_frames requires task='retrieval' and strategy='uniform', "
                    f"got task={self.task!r} and strategy={arm.strategy!r}."
                )
        if arm.index and not is_retrieval:
            raise ValueError(f"{key}.index=true is for retrieval, got task={self.task!r}.")
        if not arm.video and self.task != "questions":
            raise ValueError(f"{key}.video=false is for questions, got task={self.task!r}.")
        if (arm.surest or arm.notes) and (not has_host or self.host == TRAINED_HOST):
            raise ValueError(
                f"{key}.surest and {key}.notes require a generative host, "
                f"got task={self.task!r} and host={self.host!r}."
            )
        if arm.model and has_host:
            raise ValueError(f"{key}.model is for moments and retrieval, got task={self.task!r}.")
        if arm.sound_strategy and self.task == "moments":
            raise ValueError(f"{key}.sound_strategy={arm.sound_strategy!r} has no effect on task='moments'.")
        if arm.find and (self.task != "moments" or arm.strategy != "auto"):
            raise ValueError(
                f"{key}.find=true requires task='moments' and strategy='auto', "
                f"got task={self.task!r} and strategy={arm.strategy!r}."
            )


def _drop_none_values(options: dict[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in options.items() if value is not None}


def _validate_choice(key: str, value: str, choices: Collection[str]) -> None:
    if value not in choices:
        raise ValueError(f"Unknown value {value!r} for {key}. Choose from: {', '.join(choices)}.")
