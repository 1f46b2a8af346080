"""Question answering with a `TWMAnswerModel` that is trained anew for each arm."""

import time
from functools import partial
from pathlib import Path
from typing import override

import torch
from transformers import TrainingArguments

from ..media import MediaError
from ..model.digests import hash_weights
from ..search.working_memory import WorkingMemory
from ..training.answers import AnswerInputs, answer_inputs, train_answer_model
from ..training.config import DEFAULT_TRAINING_ARGUMENTS
from .experiment import Arm, Experiment
from .items import Item, Outcome, load_cases
from .result_cache import EvaluationJob, ResultCache
from .task import EvaluationTask


class ClassificationTask(EvaluationTask):
    """Trains an answer classifier on an arm's selections for `data.train_split`, and answers `items` with it.

    Args:
        experiment: The configuration.
        items: The questions to score.
        memory: Selects and encodes frames and audio.
        result_cache: Stores each arm's predictions, so that a repeated run does not train again.

    Raises:
        ValueError: The training questions are among those to score.
    """

    def __init__(
        self, experiment: Experiment, items: list[Item], memory: WorkingMemory, result_cache: ResultCache
    ) -> None:
        super().__init__(experiment, items, memory)
        self._result_cache = result_cache
        data_config = experiment.data
        self._training_cases = load_cases(experiment.task, data_config, data_config.train_split)
        scores_whole_manifest = data_config.manifest and not data_config.split
        if scores_whole_manifest or data_config.split == data_config.train_split:
            raise ValueError(
                f"The training questions would be scored too: data.split={data_config.split!r} includes "
                f"data.train_split={data_config.train_split!r}. Set data.split to another split."
            )

    @property
    @override
    def work_items(self) -> list[Item]:
        """The questions to score, followed by the training questions."""
        return self.items + [case.item for case in self._training_cases]

    @override
    def get_arm_cache_key(self, arm: Arm) -> object:
        return arm

    @override
    def process_batch(self, arm: Arm, batch: list[Item]) -> list[Outcome]:
        """Select for each question, and store the classifier's inputs in its outcome under "inputs"."""
        return [self._encode_item(arm, item) for item in batch]

    @override
    def finalize_outcomes(self, arm_name: str, arm: Arm, outcomes: list[Outcome]) -> list[Outcome]:
        """Train the classifier, and return the outcomes of `items` with predictions instead of inputs."""
        test_outcomes = outcomes[: len(self.items)]
        training_outcomes = outcomes[len(self.items) :]
        training_inputs = []
        training_answers = []
        for outcome, case in zip(training_outcomes, self._training_cases, strict=True):
            if "inputs" in outcome:
                training_inputs.append(outcome["inputs"])
                training_answers.append(case.references[0])
        if not training_inputs:
            raise ValueError(f"None of the training videos can be read. The first: {training_outcomes[0]['missing']}.")
        readable_outcomes = [outcome for outcome in test_outcomes if "inputs" in outcome]
        if not readable_outcomes:
            return test_outcomes

        test_inputs = [outcome.pop("inputs") for outcome in readable_outcomes]
        inputs_digest = hash_weights(tensor for inputs in training_inputs + test_inputs for tensor in inputs.values())
        job = EvaluationJob(
            key=("answers", arm_name, inputs_digest, training_answers, self.experiment.training),
            compute=partial(self._train_and_predict, arm_name, training_inputs, training_answers, test_inputs),
        )
        for outcome, prediction in zip(readable_outcomes, self._result_cache.get_result(job), strict=True):
            outcome["prediction"] = prediction
            outcome["trained_on"] = len(training_inputs)
            outcome["training_missing"] = len(training_outcomes) - len(training_inputs)
        return test_outcomes

    def _encode_item(self, arm: Arm, item: Item) -> Outcome:
        selection, outcome = self.select_for_item(arm, item)
        if "missing" in outcome:
            return outcome
        start_time = time.perf_counter()
        try:
            inputs = answer_inputs(self.memory, str(item.text), item.video, selection)
        except MediaError as error:
            return {"missing": error.cause}
        return outcome | {"inputs": inputs, "host_seconds": time.perf_counter() - start_time}

    def _train_and_predict(
        self,
        arm_name: str,
        training_inputs: list[AnswerInputs],
        training_answers: list[str],
        test_inputs: list[AnswerInputs],
    ) -> list[str]:
        """Train a classifier, save it in `output_dir`/models/`arm_name`, and return its answers to `test_inputs`.

        The model is small, so it runs on one CPU thread. That makes it independent of how the evaluation is launched.
        """
        model_directory = Path(self.experiment.output_dir, "models", arm_name)
        keywords = DEFAULT_TRAINING_ARGUMENTS | {"save_strategy": "no", "use_cpu": True} | self.experiment.training
        arguments = TrainingArguments(str(model_directory), **keywords)
        original_thread_count = torch.get_num_threads()
        torch.set_num_threads(1)
        try:
            trainer = train_answer_model(training_inputs, training_answers, arguments)
            logits = trainer.predict(test_inputs).predictions
        finally:
            torch.set_num_threads(original_thread_count)
        return [trainer.model.config.id2label[index] for index in logits.argmax(axis=1).tolist()]
