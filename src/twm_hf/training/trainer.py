"""A `Trainer` for `TWMModel`, with its validation metrics and its model card."""

import logging
import re
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from pathlib import Path
from typing import Any

import numpy as np
import torch
from huggingface_hub import ModelCard
from torch.utils.data import ConcatDataset, Subset
from transformers import EvalPrediction, TrainingArguments

from ..metrics.recall import compute_ranks, compute_recall_at_k, filter_cutoffs
from ..model import TWMModel, TWMProcessor
from ..model.card import build_model_card
from .collator import TWMCollator
from .config import DEFAULT_DATA_NAME
from .moment_dataset import MomentDataset
from .moment_validation import compute_moment_metrics
from .pairs import SoundPairs
from .uploads import StagedUploadTrainer

logger = logging.getLogger(__name__)

# Limits the size of the text-by-video score matrix in validation.
_TEXTS_PER_CHUNK = 4096
# The validation metrics that a model card reports.
_REPORTED_METRIC_PATTERN = re.compile("recall|own_sound|iou|_rate$|auroc$|mean_score$")


def compute_retrieval_metrics(prediction: EvalPrediction) -> dict[str, float]:
    """Compute text-to-video recall, for `Trainer(compute_metrics=...)`.

    Args:
        prediction: The video embedding, the text embedding and the video id of each validation item.

    Returns:
        Recall@1, 5 and 10, in percent. A cutoff that is not below the number of videos is omitted.

    Raises:
        ValueError: There is only one video.
    """
    video_embeddings, text_embeddings, video_ids = prediction.predictions
    _, first_rows, target_columns = np.unique(video_ids, return_index=True, return_inverse=True)
    distinct_video_embeddings = video_embeddings[first_rows]
    ranks = []
    for start in range(0, len(text_embeddings), _TEXTS_PER_CHUNK):
        chunk = slice(start, start + _TEXTS_PER_CHUNK)
        ranks.append(compute_ranks(text_embeddings[chunk] @ distinct_video_embeddings.T, target_columns[chunk]))
    return compute_recall_at_k(np.concatenate(ranks), filter_cutoffs(len(first_rows)))


class TWMTrainer(StagedUploadTrainer):
    """A `Trainer` that adds the collator, validation metrics and a model card.

    It is optional: a plain `Trainer` with `TWMCollator` trains the same weights. Arguments that are not listed here are
    those of `Trainer`.

    Args:
        data_collator: By default a `TWMCollator`.
        processing_class: The model's processor, which is saved with it. By default `TWMProcessor.from_model`, unless
            `data_collator` is set.
        compute_metrics: By default Recall@K, for `TextPairs`. The other data sets' metrics need no such function.
        data_name: The name of the data on the model card.
    """

    def __init__(
        self,
        model: TWMModel | None = None,
        args: TrainingArguments | None = None,
        data_collator: Any = None,
        train_dataset: Any = None,
        eval_dataset: Any = None,
        processing_class: TWMProcessor | None = None,
        model_init: Any = None,
        compute_loss_func: Any = None,
        compute_metrics: Any = None,
        *other_args: Any,
        data_name: str = DEFAULT_DATA_NAME,
        **kwargs: Any,
    ) -> None:
        self._data_name = data_name
        self._stage = _detect_stage(train_dataset or eval_dataset)
        if compute_metrics is None and self._stage == "visual":
            compute_metrics = compute_retrieval_metrics
        super().__init__(
            model,
            args,
            data_collator,
            train_dataset,
            eval_dataset,
            processing_class,
            model_init,
            compute_loss_func,
            compute_metrics,
            *other_args,
            **kwargs,
        )
        if data_collator is None:
            self.processing_class = processing_class or TWMProcessor.from_model(self.model)
            self.data_collator = TWMCollator(self.processing_class)

    def train(self, *args: Any, **kwargs: Any) -> Any:
        """Train as `Trainer.train` does, and append a record of the run to `model.config.training_runs`.

        With `load_best_model_at_end`, the starting weights are restored unless a checkpoint is strictly better.
        If `metric_for_best_model` is a Recall@K that is 100 for every ranking, Recall@1 is used, with a warning.

        Raises:
            ValueError: The validation data has too few clips for any metric.
        """
        has_validation = self.eval_dataset is not None
        initial_metrics = {}
        if has_validation:
            initial_metrics = self._compute_validation_metrics()
            self._validate_checkpoint_metric(initial_metrics)
        is_pretrained = self.model.has_trained_audio if self._stage == "audio" else self.model.is_aligned
        may_restore = has_validation and self.args.load_best_model_at_end and is_pretrained
        initial_state = _copy_unfrozen_state(self.model) if may_restore else {}

        with nullcontext() if self._stage == "moments" else _freeze_parameters(self.model.scoring_head):
            output = super().train(*args, **kwargs)  # With `model_init`, this replaces `self.model`.

        final_metrics = self._compute_validation_metrics() if has_validation else {}
        weights_source = "best checkpoint" if self.args.load_best_model_at_end else "last step"
        if may_restore and not self._has_improved(initial_metrics, final_metrics):
            self.model.load_state_dict(initial_state, strict=False)
            final_metrics = initial_metrics
            weights_source = "starting weights, which no checkpoint beat"
            metric = self._checkpoint_metric
            logger.warning(
                "No checkpoint beat the starting weights' %s of %g, so they are kept.", metric, initial_metrics[metric]
            )
        record = self._build_run_record(initial_metrics, final_metrics, weights_source)
        self.model.config.training_runs = [*(self.model.config.training_runs or []), record]
        return output

    def evaluation_loop(
        self,
        dataloader: Any,
        description: str,
        prediction_loss_only: bool | None = None,
        ignore_keys: list[str] | None = None,
        metric_key_prefix: str = "eval",
    ) -> Any:
        """Run `Trainer.evaluation_loop`. Add moment metrics, or "own_sound_accuracy" with at least two clips."""
        output = super().evaluation_loop(dataloader, description, prediction_loss_only, ignore_keys, metric_key_prefix)
        dataset = dataloader.dataset
        if isinstance(dataset, SoundPairs) and len(dataset.clips) > 1:
            accuracy = dataset.compute_audio_accuracy(self.model)
            output.metrics[f"{metric_key_prefix}_own_sound_accuracy"] = 100 * float(accuracy.mean())
        if isinstance(dataset, MomentDataset):
            for name, value in compute_moment_metrics(self.model, dataset).items():
                output.metrics[f"{metric_key_prefix}_{name}"] = value
        return output

    def create_model_card(
        self,
        language: str | None = None,
        license: str | None = None,
        tags: str | list[str] | None = None,
        model_name: str | None = None,
        finetuned_from: str | None = None,
        tasks: str | list[str] | None = None,
        dataset_tags: str | list[str] | None = None,
        dataset: str | list[str] | None = None,
        dataset_args: str | list[str] | None = None,
    ) -> None:
        """Write README.md from the recorded runs, with the tags of the card that it replaces.

        Args:
            language: The language in the card's metadata.
            license: The license in the card's metadata.
            tags: Additional tags.
            model_name: The name on the card, unless the model is pushed.
            finetuned_from: The base model. By default the encoders.
            tasks: Additional tags, appended after `tags`.
            dataset_tags: The Hub ids of the data sets.
            dataset: The name of the data set in the evaluation results.
            dataset_args: The name of that data set's configuration.
        """
        if not self.is_world_process_zero():
            return
        path = Path(self.args.output_dir, "README.md")
        name = self.hub_model_id or model_name or Path(self.args.output_dir).name
        metadata = {"license": license, "language": language, "base_model": finetuned_from}
        card = build_model_card(self.model.config, name, datasets=_to_list(dataset_tags), **metadata)
        previous_tags = ModelCard.load(path).data.get("tags") if path.exists() else None
        all_tags = [tag for group in (card.data["tags"], previous_tags, tags, tasks) for tag in _to_list(group)]
        card.data["tags"] = list(dict.fromkeys(all_tags))
        for result in card.data.get("eval_results") or []:
            result.dataset_name = ", ".join(_to_list(dataset)) or result.dataset_name
            result.dataset_config = ", ".join(_to_list(dataset_args)) or None
        card.save(path)

    @property
    def _checkpoint_metric(self) -> str:
        """`args.metric_for_best_model` without its "eval_" prefix, or "" if it is not set."""
        return str(self.args.metric_for_best_model or "").removeprefix("eval_")

    def _validate_checkpoint_metric(self, metrics: dict[str, float]) -> None:
        """If `metrics` lacks the checkpoint metric because there are too few clips, switch to Recall@1 or raise."""
        metric = self._checkpoint_metric
        if metric in metrics:
            return
        if metric.endswith("own_sound_accuracy"):
            raise ValueError(f"{metric} needs validation data with at least 2 clips that have sound.")
        fallback = re.sub(r"recall_at_(?:5|10)$", "recall_at_1", metric)
        if fallback in metrics:
            logger.warning(
                "%s is always 100 on so few validation clips. Checkpoints are compared by %s.", metric, fallback
            )
            self.args.metric_for_best_model = fallback

    def _has_improved(self, initial_metrics: dict[str, float], final_metrics: dict[str, float]) -> bool:
        """Return whether the checkpoint metric is strictly better in `final_metrics`. NaN is not better."""
        change = final_metrics[self._checkpoint_metric] - initial_metrics[self._checkpoint_metric]
        return change > 0 if self.args.greater_is_better else change < 0

    def _save_checkpoint(self, *args: Any, **kwargs: Any) -> None:
        """Save a checkpoint without the frozen encoders, unless checkpoints are uploaded."""
        is_uploaded = self.args.push_to_hub and self.args.hub_strategy != "end"
        with nullcontext() if is_uploaded else self.model.use_interim_format():
            super()._save_checkpoint(*args, **kwargs)

    def _issue_warnings_after_load(self, load_result: Any) -> None:
        """Warn about missing weights only in trainable modules, since checkpoints omit frozen encoders."""
        trainable_modules = {
            name.partition(".")[0] for name, weight in self.model.named_parameters() if weight.requires_grad
        }
        missing_keys = [name for name in load_result.missing_keys if name.partition(".")[0] in trainable_modules]
        super()._issue_warnings_after_load(load_result._replace(missing_keys=missing_keys))

    def _compute_validation_metrics(self) -> dict[str, float]:
        """Return the metrics of all validation sets, without the "eval_" prefix.

        Unlike `evaluate`, this does not call `on_evaluate`, which callbacks would count as a step of the run.
        """
        prediction_loss_only = True if self.compute_metrics is None else None
        dataset_names = list(self.eval_dataset) if isinstance(self.eval_dataset, dict) else [None]
        metrics: dict[str, float] = {}
        for dataset_name in dataset_names:
            prefix = "eval" if dataset_name is None else f"eval_{dataset_name}"
            dataloader = self.get_eval_dataloader(dataset_name)
            output = self.evaluation_loop(dataloader, "Validation", prediction_loss_only, metric_key_prefix=prefix)
            self.callback_handler.on_predict(self.args, self.state, self.control, output.metrics)
            metrics |= output.metrics
        return {name.removeprefix("eval_"): value for name, value in metrics.items()}

    def _build_run_record(
        self, initial_metrics: dict[str, float], final_metrics: dict[str, float], weights_source: str
    ) -> dict[str, Any]:
        """Return the entry of `config.training_runs` from which the model card describes this run."""
        args = self.args
        settings = {
            "Training data": _describe_dataset_size(self.train_dataset),
            "Validation data": _describe_dataset_size(self.eval_dataset),
            "Encoders": _describe_encoder_training(self.model) if self._stage == "visual" else "frozen",
            "Epochs": round(self.state.epoch or 0, 2),
            "Batch size": args.train_batch_size * args.world_size,
            "Learning rate": args.learning_rate,
            "Weight decay": args.weight_decay,
            "Seed": args.seed,
            "Weights kept": weights_source,
        }
        if self._stage == "moments":
            settings |= _describe_moment_settings(self.model, self.train_dataset)
        if args.load_best_model_at_end:
            settings["Checkpoint metric"] = args.metric_for_best_model
        return {
            "stage": self._stage,
            "data": self._data_name,
            "settings": settings,
            "before": _filter_reported_metrics(initial_metrics),
            "results": _filter_reported_metrics(final_metrics),
        }


def _detect_stage(dataset: Any) -> str:
    """Return the stage that trains on `dataset`, which may be a wrapper or a dictionary of data sets."""
    match dataset:
        case MomentDataset():
            return "moments"
        case SoundPairs():
            return "audio"
        case Subset():
            return _detect_stage(dataset.dataset)
        case ConcatDataset():
            return _detect_stage(dataset.datasets[0])
        case dict():
            return _detect_stage(next(iter(dataset.values()), None))
    return "visual"


@contextmanager
def _freeze_parameters(module: torch.nn.Module) -> Iterator[None]:
    """Exclude the parameters of `module` from the optimizer and from gradient synchronization inside the block."""
    trainable_parameters = [weight for weight in module.parameters() if weight.requires_grad]
    module.requires_grad_(False)
    try:
        yield
    finally:
        for weight in trainable_parameters:
            weight.requires_grad_(True)


def _describe_encoder_training(model: TWMModel) -> str:
    if not any(weight.requires_grad for encoder in model.encoders for weight in encoder.parameters()):
        return "frozen"
    return "frozen, with trained adapters" if model.config.freeze_encoders else "trained"


def _describe_moment_settings(model: TWMModel, dataset: Any) -> dict[str, Any]:
    """Return the settings of the stage "moments" for the model card."""
    loss_weights = model.moment_loss.get_weights()
    settings = {"Loss weights": ", ".join(f"{name} {value:g}" for name, value in loss_weights.items())}
    if isinstance(dataset, MomentDataset):
        settings["Absent queries"] = f"{sum(not example.spans for example in dataset.examples):,} of the items"
        settings["Projection"] = "trained" if dataset.train_projection else "frozen"
    return settings


def _copy_unfrozen_state(model: TWMModel) -> dict[str, torch.Tensor]:
    """Return a copy on the CPU of the trainable parameters and the buffers of `model`."""
    frozen_names = {name for name, weight in model.named_parameters() if not weight.requires_grad}
    return {name: tensor.cpu().clone() for name, tensor in model.state_dict().items() if name not in frozen_names}


def _filter_reported_metrics(metrics: dict[str, float]) -> dict[str, float]:
    """Return the `metrics` that a model card reports, rounded to one decimal."""
    return {name: round(value, 1) for name, value in metrics.items() if _REPORTED_METRIC_PATTERN.search(name)}


def _to_list(value: str | list[str] | None) -> list[str]:
    return [value] if isinstance(value, str) else list(value or [])


def _describe_dataset_size(dataset: Any) -> str:
    if dataset is None:
        return "none"
    if not hasattr(dataset, "clips"):
        return "not counted"
    return (
        f"{len(dataset):,} items from {len(dataset.clips):,} clips; "
        f"{len(dataset.unreadable):,} unreadable clips left out"
    )
