"""The schema of a training configuration file. docs/training.md lists the keys."""

from dataclasses import dataclass, field, fields
from difflib import get_close_matches
from typing import Any

from omegaconf import MISSING
from transformers import TrainingArguments

from ..hosts.host import DEFAULT_HOST
from ..model.moments import MomentLoss
from ..search.options import SearchOptions
from .absent_queries import DEFAULT_ABSENT_RATIO

DEFAULT_DATA_NAME = "the trainer's own data"
# The paper's optimizer is Adam at 1e-4 for 10 epochs. With no weight decay, AdamW is Adam.
DEFAULT_TRAINING_ARGUMENTS = {
    "learning_rate": 1e-4,
    "lr_scheduler_type": "constant",
    "num_train_epochs": 10,
    "per_device_train_batch_size": 64,
    "per_device_eval_batch_size": 64,
    "logging_strategy": "epoch",
    "save_strategy": "epoch",
    "save_total_limit": 2,
    "report_to": "none",
    "hub_strategy": "end",
    "hub_private_repo": True,
}
# The scoring head has few weights and noisy gradients, so its learning rate is higher, and decays to 0.
_MOMENT_TRAINING_ARGUMENTS = {
    "learning_rate": 1e-3,
    "lr_scheduler_type": "linear",
    "per_device_train_batch_size": 16,
    "per_device_eval_batch_size": 16,
    # A batch of absent queries does not use the span weights.
    "ddp_find_unused_parameters": True,
}

# The validation metric that chooses the best checkpoint, by stage.
_CHECKPOINT_METRICS = {"visual": "recall_at_5", "audio": "own_sound_accuracy", "moments": "mean_score", "host": "loss"}
# With fewer validation clips, a random ranking has a Recall@5 above 50, and most checkpoints tie at 100.
_MIN_CLIPS_FOR_RECALL_AT_5 = 10


@dataclass
class TrainingModelConfig:
    """The `model` section: the TWM model to train or, in the stage "host", the one that selects frames.

    Attributes:
        checkpoint: A saved TWM model to start from. If set, `vision` and `text` are ignored.
        vision: The vision encoder or dual encoder of a new model. If `checkpoint`, `vision` and `text` are all unset,
            training starts from `BASE_CHECKPOINT`.
        text: The text encoder of a new model, if `vision` has none.
        audio: The audio backbone of a new audio engine.
        audio_visual_query: The `visual_query` argument of `TWMModel.add_audio`.
        freeze_encoders: Whether to freeze the encoders or, in the stage "host", the host's vision encoder.
        lora: Arguments of `peft.LoraConfig`, for adapters on the encoders in the stage "visual". {} uses the defaults.
        train_projection: Whether the stage "moments" trains the projection in addition to the scoring head.
        preset: The parameters of the strategy "paper" to save with the model.
        store_encoders: If False, unchanged encoders are saved as references to their base models.
        host: The generative model to fine-tune in the stage "host".
    """

    checkpoint: str | None = None
    vision: str | None = None
    text: str | None = None
    audio: str | None = None
    audio_visual_query: bool = False
    freeze_encoders: bool = True
    lora: dict[str, Any] | None = None
    train_projection: bool = False
    preset: str | None = None
    store_encoders: bool = True
    host: str = DEFAULT_HOST


@dataclass
class TrainingDataConfig:
    """The `data` section.

    Attributes:
        train: The path of the training manifest.
        validation: The path of the validation manifest.
        validation_share: Without `validation`, the fraction of the training videos to validate on.
        name: The name of the data on the model card.
        frames_per_clip: The number of frames to sample from a clip or, in the stage "host", to select.
        absent_ratio: In the stage "moments", the number of absent queries for each present one. See `MomentDataset`.
        workers: The number of clips to decode concurrently.
        cache_dir: The directory of the feature cache.
    """

    train: str = MISSING
    validation: str | None = None
    validation_share: float = 0.1
    name: str = DEFAULT_DATA_NAME
    frames_per_clip: int = 8
    absent_ratio: float = DEFAULT_ABSENT_RATIO
    workers: int = 4
    cache_dir: str | None = None


@dataclass
class TrainingConfig:
    """The configuration of one stage of training.

    Attributes:
        output_dir: The directory for checkpoints and the final model.
        stage: What to train: "visual" (the projection), "moments" (the scoring head), "audio" (the audio engine) or
            "host".
        model: The model to start from.
        data: The manifests, and how to read them.
        loss: In the stage "moments", the weights of `MomentLoss` that differ from the defaults.
        training: Arguments of `transformers.TrainingArguments`.

    Raises:
        ValueError: A value is invalid.
    """

    output_dir: str = MISSING
    stage: str = "visual"
    model: TrainingModelConfig = field(default_factory=TrainingModelConfig)
    data: TrainingDataConfig = field(default_factory=TrainingDataConfig)
    loss: dict[str, float] = field(default_factory=dict)
    training: dict[str, Any] = field(default_factory=dict)

    def __post_init__(self) -> None:
        if self.stage not in _CHECKPOINT_METRICS:
            raise ValueError(f"Unknown stage {self.stage!r}. Choose from: {', '.join(_CHECKPOINT_METRICS)}.")
        if not 0 <= self.data.validation_share < 1:
            raise ValueError(f"data.validation_share must be from 0 to below 1, got {self.data.validation_share}.")
        if self.model.preset:
            SearchOptions(preset=self.model.preset)  # Validates the name.
        validate_training_section(self.training)
        self._validate_stage_options()
        self.build_moment_loss()  # Validates the section.

    def build_moment_loss(self) -> MomentLoss:
        """Return the loss of the stage "moments", with the weights of the `loss` section.

        Raises:
            ValueError: A key is unknown, or a weight is invalid.
        """
        weights: dict[str, Any] = MomentLoss().get_weights()
        if unknown_keys := sorted(self.loss.keys() - weights.keys()):
            raise ValueError(f"Unknown key loss.{unknown_keys[0]}. Choose from: {', '.join(weights)}.")
        weights.update(self.loss)
        return MomentLoss(**weights)

    def build_training_arguments(self, *, validation_clip_count: int, use_cpu: bool) -> TrainingArguments:
        """Return the default training arguments of the stage, overridden by the `training` section.

        Args:
            validation_clip_count: If above 0, each checkpoint is validated, and the best is loaded at the end.
            use_cpu: Whether to train on the CPU.
        """
        arguments = DEFAULT_TRAINING_ARGUMENTS | {"use_cpu": use_cpu}
        if self.stage == "host":
            arguments |= {"remove_unused_columns": False, "prediction_loss_only": True}
        if self.stage == "moments":
            arguments |= _MOMENT_TRAINING_ARGUMENTS
        if validation_clip_count:
            arguments |= {
                "eval_strategy": self.training.get("save_strategy", "epoch"),
                "eval_steps": self.training.get("save_steps"),
                "load_best_model_at_end": True,
                "metric_for_best_model": _CHECKPOINT_METRICS[self.stage],
            }
            if self.stage == "visual" and validation_clip_count < _MIN_CLIPS_FOR_RECALL_AT_5:
                arguments["metric_for_best_model"] = "recall_at_1"
        if self.training.get("save_strategy") == "no":
            arguments["load_best_model_at_end"] = False
        return TrainingArguments(self.output_dir, **arguments | self.training)

    def _validate_stage_options(self) -> None:
        """Raise `ValueError` for an option that would have no effect in `stage`."""
        if self.model.lora is not None and self.stage != "visual":
            raise ValueError(
                f"model.lora needs stage: visual, got stage: {self.stage}, which sends no gradient to the encoders. "
                "Train the adapters with stage: visual first, and give that run as model.checkpoint."
            )
        if self.model.lora is not None and not self.model.freeze_encoders:
            raise ValueError("model.lora trains adapters on frozen encoders. Remove model.freeze_encoders=false.")
        if self.stage == "moments" and not self.model.freeze_encoders:
            raise ValueError(
                "model.freeze_encoders=false has no effect with stage: moments, which computes features once. "
                "Train the encoders with stage: visual first, and give that run as model.checkpoint."
            )
        if self.stage != "moments" and (self.loss or self.model.train_projection):
            key = "loss" if self.loss else "model.train_projection"
            raise ValueError(f"{key} needs stage: moments, got stage: {self.stage}.")


def validate_training_section(section: dict[str, Any]) -> None:
    """Check the `training` section of a configuration against `TrainingArguments`, before any work is done.

    Raises:
        ValueError: A key is unknown or is "hub_token", or a numeric or boolean key has a value of another type.
    """
    if "hub_token" in section:
        raise ValueError("training.hub_token would be saved and uploaded with the model. Set HF_TOKEN instead.")
    defaults = {argument.name: argument.default for argument in fields(TrainingArguments) if argument.init}
    del defaults["output_dir"]  # It is a top-level key.
    for key, value in section.items():
        if key not in defaults:
            similar_keys = get_close_matches(key, defaults, n=1)
            hint = f" Did you mean {similar_keys[0]}?" if similar_keys else ""
            raise ValueError(f"Unknown key training.{key}.{hint}")
        if isinstance(defaults[key], int | float) and not isinstance(value, int | float):
            raise ValueError(f"training.{key} must have the type of its default, {defaults[key]!r}, got {value!r}.")
