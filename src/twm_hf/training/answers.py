"""Preparing the inputs of `TWMAnswerModel` from selections, and training that model."""

from collections.abc import Sequence

import numpy as np
import torch
from torch.nn.utils.rnn import pad_sequence
from transformers import Trainer, TrainingArguments, set_seed

from ..indexing.indexed_video import IndexedVideo
from ..media.reader import VideoInput
from ..model import TWMAnswerConfig, TWMAnswerModel
from ..model.audio_trunks import get_state_width, pool_steps
from ..search.working_memory import WorkingMemory
from ..selection import Selection
from ..types import Floats, Seconds

# Keyword arguments of `TWMAnswerModel.forward`.
AnswerInputs = dict[str, torch.Tensor]

_AUDIO_STEPS_PER_SEGMENT = 5
# `TWMAnswerModel` masks the frames and audio steps that have a negative position.
_PADDING_VALUE = -1


def answer_inputs(
    memory: WorkingMemory, question: str, video: VideoInput | IndexedVideo, kept: Selection | None
) -> AnswerInputs:
    """Encode a question and the frames and audio that were selected for it.

    Args:
        memory: Provides the encoders.
        question: The text of the question.
        video: The video of the selection. For a non-default audio track, pass the result of `memory.open`.
        kept: The selection, or None to encode only the question.

    Returns:
        Unbatched float16 inputs of `TWMAnswerModel`, for `collate_answers`. Positions are fractions of the duration.

    Raises:
        MediaError: The video cannot be read.
    """
    frame_features = torch.zeros(0, memory.model.projection.in_features)
    frame_times = np.zeros(0)
    audio_states = torch.zeros(0, get_state_width(memory.model.config.audio_config))
    audio_times = np.zeros(0)
    if kept is not None:
        indexed_video = memory.open(video)
        if len(kept) > 0:
            frame_times = np.array(kept.seconds)
            frame_features = torch.from_numpy(memory.visual_evidence.encode_frames(indexed_video, frame_times))
        if indexed_video.audio and kept.audio_spans:
            spans = np.array(kept.audio_spans)
            segment_states = memory.encoder.audio.encode_states(indexed_video.audio, spans)["states"]
            audio_states, audio_times = _pool_audio_states(segment_states, spans, memory.processor.segment_seconds)
    duration = 1 if kept is None else kept.duration
    inputs = {
        "question_features": memory.encoder.embed_texts([question])[0],
        "frame_features": frame_features,
        "frame_places": frame_times / duration,
        "audio_states": audio_states,
        "audio_places": audio_times / duration,
    }
    return {name: torch.as_tensor(values).half() for name, values in inputs.items()}


def _pool_audio_states(states: Floats, spans: Seconds, segment_seconds: float) -> tuple[torch.Tensor, Seconds]:
    """Pool `states`, [segments, steps, width], to `_AUDIO_STEPS_PER_SEGMENT` steps for each segment.

    Returns:
        The pooled steps that start inside their segment's row of `spans`, [steps, width], and their start times.
    """
    channels_first = torch.from_numpy(states).transpose(1, 2)
    steps = pool_steps(channels_first, _AUDIO_STEPS_PER_SEGMENT).transpose(1, 2)
    step_offsets = np.arange(_AUDIO_STEPS_PER_SEGMENT) / _AUDIO_STEPS_PER_SEGMENT * segment_seconds
    step_times = spans[:, :1] + step_offsets
    is_inside_span = step_times < spans[:, 1:]
    return steps[torch.from_numpy(is_inside_span)], step_times[is_inside_span]


def collate_answers(items: Sequence[AnswerInputs]) -> AnswerInputs:
    """Combine results of `answer_inputs` into a batch for `TWMAnswerModel`.

    Args:
        items: The inputs of each question, optionally with "labels".

    Returns:
        The same keys with a leading batch dimension. Frames and audio steps are padded on the right with -1.
    """
    batch = {}
    for name in items[0]:
        tensors = [item[name] for item in items]
        if name == "labels":
            batch[name] = torch.stack(tensors)
        else:
            batch[name] = pad_sequence(tensors, batch_first=True, padding_value=_PADDING_VALUE)
    return batch


def train_answer_model(inputs: Sequence[AnswerInputs], answers: Sequence[str], arguments: TrainingArguments) -> Trainer:
    """Train a new `TWMAnswerModel`, and save it in `arguments.output_dir`.

    Args:
        inputs: The result of `answer_inputs` for each training question.
        answers: The correct answer to each question. The distinct answers become the model's classes.
        arguments: The training arguments.

    Returns:
        The trainer, which contains the model.
    """
    label_ids = {answer: index for index, answer in enumerate(sorted(set(answers)))}
    set_seed(arguments.seed)
    config = TWMAnswerConfig(
        frame_width=inputs[0]["frame_features"].shape[-1],
        audio_width=inputs[0]["audio_states"].shape[-1],
        question_width=inputs[0]["question_features"].shape[-1],
        id2label=dict(enumerate(label_ids)),
        label2id=label_ids,
    )
    examples = [
        question_inputs | {"labels": torch.tensor(label_ids[answer])}
        for question_inputs, answer in zip(inputs, answers, strict=True)
    ]
    trainer = Trainer(TWMAnswerModel(config), arguments, data_collator=collate_answers, train_dataset=examples)
    trainer.train()
    trainer.save_model()
    return trainer
