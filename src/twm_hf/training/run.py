"""`twm train`: running one stage of training from a configuration, up to a saved or published model."""

import json
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import asdict
from functools import cache, partial
from pathlib import Path
from typing import Any

import numpy as np
from datasets import Dataset
from safetensors import SafetensorError
from transformers import (
    AutoModelForMultimodalLM,
    PreTrainedModel,
    ProgressCallback,
    Trainer,
    TrainingArguments,
    set_seed,
)

from ..data.clips import Clip, load_clips, split_validation_clips
from ..data.manifest import load_manifest
from ..data.moments import load_moment_queries
from ..hosts.conversations import format_question
from ..model import DEFAULT_ENCODER
from ..model.hub import NO_HUB_KERNELS
from ..runtime.devices import choose_device
from ..runtime.loading import load_generator, load_model_and_processor
from ..search.working_memory import WorkingMemory
from ..storage.atomic_write import write_file_atomically
from ..storage.package_files import BASE_CHECKPOINT
from ..storage.run_directory import UNREADABLE_FILE_NAME, RunDirectory
from .chat import ChatCollator
from .config import TrainingConfig
from .extraction import ClipFeatureExtractor, UnreadableClip
from .moment_dataset import MomentDataset, list_query_clips
from .pairs import SoundPairs, TextPairs
from .trainer import TWMTrainer
from .uploads import StagedUploadTrainer

type _FeatureDataset = MomentDataset | TextPairs | SoundPairs

_DEFAULT_AUDIO_BACKBONE = "openai/whisper-tiny"
_MIN_VALIDATION_CLIPS = 2
# The subdirectory name that denotes the run directory itself.
_TOP_LEVEL = "."


class _RunDirectoryTrainer(StagedUploadTrainer):
    """A trainer that checks `run_directory` before each write, and records the files that it wrote."""

    run_directory: RunDirectory

    @contextmanager
    def record_writes(self, subdirectory: str) -> Iterator[None]:
        """Record what all processes write to `subdirectory` inside the block. Every process must enter it."""
        if self.args.should_save:
            self.run_directory.begin_write(subdirectory)
        self.accelerator.wait_for_everyone()
        try:
            yield
        except BaseException:
            # An unfinished write claims all files in its directory. The user may add top-level files before resuming.
            if self.args.should_save and subdirectory == _TOP_LEVEL:
                self.run_directory.finish_write()
            raise
        self.accelerator.wait_for_everyone()
        if self.args.should_save:
            self.run_directory.finish_write()

    def _save_checkpoint(self, *args: Any, **kwargs: Any) -> None:
        with self.record_writes(f"checkpoint-{self.state.global_step}"):
            super()._save_checkpoint(*args, **kwargs)


class _RunDirectoryTWMTrainer(_RunDirectoryTrainer, TWMTrainer):
    """A `TWMTrainer` that records its writes."""


def train_stage(config: TrainingConfig, *, resume: bool = False) -> Trainer:
    """Run one stage of training, save the model in `config.output_dir`, and push it if `push_to_hub` is configured.

    Args:
        config: The configuration.
        resume: Whether to continue from the last complete checkpoint in `config.output_dir`.

    Returns:
        The trainer, which contains the trained model.

    Raises:
        FileExistsError: `config.output_dir` contains files that this run must not replace.
        ValueError: The data is unreadable or has no negatives, or the run to resume has another stage or model.
        OSError: The weights cannot be written or read.
    """
    output_path = Path(config.output_dir)
    run_directory = RunDirectory(output_path, _build_run_settings(config))
    checkpoint = run_directory.find_resume_checkpoint(resume)
    trainer, unreadable_clips = _create_trainer(config)
    trainer.run_directory = run_directory
    with trainer.record_writes(_TOP_LEVEL):
        if trainer.is_world_process_zero():
            records = [clip._asdict() for clip in unreadable_clips]
            write_file_atomically(output_path / UNREADABLE_FILE_NAME, json.dumps(records, indent=1))
    try:
        trainer.train(resume_from_checkpoint=checkpoint)
        with trainer.record_writes(_TOP_LEVEL):
            trainer.save_model()
            trainer.create_model_card()
    except SafetensorError as error:
        raise OSError(
            f"Cannot use the weights in {output_path} ({error}). If the disk is full, free some space and --resume."
        ) from error
    finally:
        _close_progress_bar(trainer)
    return trainer


def freeze_vision_encoder(model: PreTrainedModel) -> None:
    """Freeze the vision encoder of the host `model`, if it has one. Encoder-free hosts project patches directly."""
    encoder = model.get_encoder("image")
    if encoder is not model:
        encoder.requires_grad_(False)
        return
    # `get_encoder` returns the model itself if it does not know the attribute's name, such as GIT's "image_encoder".
    for module in model.modules():
        if isinstance(module, PreTrainedModel) and module.config.base_config_key == "vision_config":
            module.requires_grad_(False)


def _build_run_settings(config: TrainingConfig) -> dict[str, Any]:
    """Return the settings that must be unchanged for a run to be resumed."""
    model_settings = asdict(config.model)
    del model_settings["store_encoders"]  # It affects only the saved format.
    if config.stage != "host":
        del model_settings["host"]  # It is unused, and absent from older records.
    # Older records lack these keys, and name the default encoder.
    if config.model.lora is None:
        del model_settings["lora"]
    if config.stage != "moments":
        del model_settings["train_projection"]
    model_settings["vision"] = config.model.vision or DEFAULT_ENCODER
    return {"stage": config.stage, "model": model_settings}


def _close_progress_bar(trainer: Trainer) -> None:
    """Close the bar that `Trainer` leaves open after a failure, which would be redrawn over the error message."""
    for callback in trainer.callback_handler.callbacks:
        if isinstance(callback, ProgressCallback) and callback.training_bar is not None:
            callback.training_bar.close()


def _load_clip_splits(config: TrainingConfig, read_clips: Callable[[str], list[Clip]]) -> tuple[list[Clip], list[Clip]]:
    """Return the training clips and the validation clips. `read_clips` loads the manifest at a path."""
    data_config = config.data
    clips = read_clips(data_config.train)
    if data_config.validation:
        return clips, read_clips(data_config.validation)
    seed = config.training.get("seed", 0)
    training_clips, validation_clips = split_validation_clips(clips, data_config.validation_share, seed)
    if len(validation_clips) < _MIN_VALIDATION_CLIPS:
        return training_clips + validation_clips, []
    return training_clips, validation_clips


def _build_arguments(config: TrainingConfig, validation_clips: list[Clip]) -> TrainingArguments:
    use_cpu = choose_device().type == "cpu"
    return config.build_training_arguments(validation_clip_count=len(validation_clips), use_cpu=use_cpu)


def _create_trainer(config: TrainingConfig) -> tuple[_RunDirectoryTrainer, list[UnreadableClip]]:
    """Return the trainer of `config.stage`, and the clips that were skipped."""
    match config.stage:
        case "host":
            return _create_host_trainer(config)
        case "moments":
            return _create_moment_trainer(config)
    return _create_contrastive_trainer(config)


def _create_twm_trainer(
    config: TrainingConfig,
    arguments: TrainingArguments,
    memory: WorkingMemory,
    training_set: _FeatureDataset,
    validation_set: _FeatureDataset | None,
) -> tuple[_RunDirectoryTrainer, list[UnreadableClip]]:
    """Return a trainer of `memory.model`, and the clips that the data sets skipped."""
    trainer = _RunDirectoryTWMTrainer(
        memory.model,
        arguments,
        processing_class=memory.processor,
        train_dataset=training_set,
        eval_dataset=validation_set,
        data_name=config.data.name,
    )
    return trainer, training_set.unreadable + (validation_set.unreadable if validation_set else [])


def _create_moment_trainer(config: TrainingConfig) -> tuple[_RunDirectoryTrainer, list[UnreadableClip]]:
    """Return the trainer of the stage "moments", and the videos that were skipped."""
    data_config = config.data
    load_queries = cache(load_moment_queries)
    training_clips, validation_clips = _load_clip_splits(config, lambda path: list_query_clips(load_queries(path)))
    arguments = _build_arguments(config, validation_clips)
    memory = _create_memory(config, arguments)
    memory.model.moment_loss = config.build_moment_loss()

    def create_dataset(manifest_path: str, clips: list[Clip]) -> MomentDataset:
        names = {clip.name for clip in clips}
        return MomentDataset(
            [query for query in load_queries(manifest_path) if query.clip.name in names],
            memory,
            absent_ratio=data_config.absent_ratio,
            train_projection=config.model.train_projection,
            seed=arguments.seed,
        )

    training_set = create_dataset(data_config.train, training_clips)
    validation_path = data_config.validation or data_config.train
    validation_set = create_dataset(validation_path, validation_clips) if validation_clips else None
    return _create_twm_trainer(config, arguments, memory, training_set, validation_set)


def _create_contrastive_trainer(config: TrainingConfig) -> tuple[_RunDirectoryTrainer, list[UnreadableClip]]:
    """Return the trainer of the stage "visual" or "audio", and the clips that were skipped."""
    data_config = config.data
    is_audio_stage = config.stage == "audio"
    read_clips = partial(load_clips, text_column=None if is_audio_stage else "text")
    training_clips, validation_clips = _load_clip_splits(config, read_clips)
    arguments = _build_arguments(config, validation_clips)
    memory = _create_memory(config, arguments)

    def create_dataset(clips: list[Clip]) -> TextPairs | SoundPairs:
        if is_audio_stage:
            return SoundPairs(clips, memory, workers=data_config.workers)
        return TextPairs(clips, memory, frames_per_clip=data_config.frames_per_clip, workers=data_config.workers)

    training_set = create_dataset(training_clips)
    _require_negatives(training_set, data_config.train)
    validation_set = create_dataset(validation_clips) if validation_clips else None
    return _create_twm_trainer(config, arguments, memory, training_set, validation_set)


def _require_negatives(dataset: TextPairs | SoundPairs, manifest_path: str) -> None:
    """Raise `ValueError` if the contrastive loss would mask every negative in `dataset`, and so learn nothing."""
    if dataset.has_negatives:
        return
    if isinstance(dataset, SoundPairs):
        requirement = "at least 2 clips with audio, or 2 segments of one clip that are audible and do not overlap"
    else:
        requirement = "at least 2 clips with different texts"
    raise ValueError(
        f"data.train={manifest_path!r} has no negatives, so the contrastive loss would always be 0. "
        f"Training needs {requirement}. Readable training clips: {len(dataset.clips)}."
    )


def _create_host_trainer(config: TrainingConfig) -> tuple[_RunDirectoryTrainer, list[UnreadableClip]]:
    """Return the trainer of the stage "host", and the clips that were skipped."""
    data_config = config.data
    load_questions = cache(partial(load_manifest, text_column=("question", "text")))
    training_clips, validation_clips = _load_clip_splits(config, lambda path: load_clips(load_questions(path)))
    arguments = _build_arguments(config, validation_clips)
    memory = _create_memory(config, arguments)

    extractor = ClipFeatureExtractor(memory, data_config.workers)
    training_questions = load_questions(data_config.train)
    training_rows, unreadable_clips = _filter_readable_rows(training_questions, training_clips, extractor)
    validation_rows = None
    if validation_clips:
        validation_questions = load_questions(data_config.validation or data_config.train)
        validation_rows, skipped_clips = _filter_readable_rows(validation_questions, validation_clips, extractor)
        unreadable_clips += skipped_clips

    model, processor = load_generator(
        AutoModelForMultimodalLM, config.model.host, device="cpu", dtype="float32", **NO_HUB_KERNELS
    )
    if config.model.freeze_encoders:
        freeze_vision_encoder(model)
    collator = ChatCollator(memory.wrap(processor, num_frames=data_config.frames_per_clip))
    trainer = _RunDirectoryTrainer(model, arguments, collator, training_rows, validation_rows, processor)
    return trainer, unreadable_clips


def _filter_readable_rows(
    questions: Dataset, clips: list[Clip], extractor: ClipFeatureExtractor
) -> tuple[list[dict[str, Any]], list[UnreadableClip]]:
    """Return the rows of `questions` that belong to a readable one of `clips`, and the unreadable clips."""
    rows = list(questions)
    for row in rows:
        format_question(row)  # Raises for an invalid row before training starts.
    # The frame size is not used. Reading it checks that the video can be opened.
    result = extractor.extract_features(clips, "readable", lambda reader, _span: {"size": np.array(reader.size)})
    readable_keys = {(clip.name, clip.start, clip.end) for clip in result.clips}
    return [row for row in rows if (row["video"], row["start"], row["end"]) in readable_keys], result.unreadable


def _create_memory(config: TrainingConfig, arguments: TrainingArguments) -> WorkingMemory:
    """Load or initialize the TWM model of the `model` section, with the seed and on the device of `arguments`."""
    model_config = config.model
    is_audio_stage = config.stage == "audio"
    set_seed(arguments.seed)
    if model_config.checkpoint or not (model_config.vision or model_config.text):
        checkpoint = model_config.checkpoint or BASE_CHECKPOINT
        model, processor = load_model_and_processor(checkpoint, None, device=arguments.device)
    else:
        vision = model_config.vision or DEFAULT_ENCODER
        model, processor = load_model_and_processor(vision, model_config.text, device=arguments.device)
    if model_config.audio or (is_audio_stage and model.audio_engine is None):
        audio_backbone = model_config.audio or _DEFAULT_AUDIO_BACKBONE
        model.add_audio(audio_backbone, visual_query=model_config.audio_visual_query)
        processor.add_audio(audio_backbone)
    model.freeze_encoders(model_config.freeze_encoders or is_audio_stage)
    if model_config.lora is not None:
        model.add_lora(**model_config.lora)
    model.config.store_encoders = model_config.store_encoders
    if not model_config.store_encoders:
        processor.encoder_origins = model.encoder_origins
    model.config.preset = model_config.preset or model.config.preset
    return WorkingMemory(model, processor, cache_dir=config.data.cache_dir)
