"""Running an evaluation: load the cases, compute or read the predictions, score them, and write the results."""

import json
from collections.abc import Iterable, Iterator
from dataclasses import asdict
from functools import cache
from pathlib import Path
from typing import Any

from tqdm.auto import tqdm

from ..metrics.captions import load_spice_scorer
from ..search.working_memory import WorkingMemory
from ..storage.file_discovery import list_entry_names
from ..storage.file_record import RECORD_FILE_NAME
from ..storage.migrations import list_legacy_evaluation_files
from ..storage.output_directory import OutputDirectory
from ..storage.package_files import BASE_CHECKPOINT
from .classification import ClassificationTask
from .experiment import TRAINED_HOST, Experiment
from .external_predictions import add_ranks, read_predictions
from .generation import GenerationTask
from .items import Case, Item, Outcome, load_cases
from .moment_scores import MIN_RESAMPLED_VIDEOS, can_resample_videos
from .moments import MomentTask
from .report import format_report
from .result_cache import EvaluationJob, ResultCache
from .retrieval import RetrievalTask
from .scores import list_omitted_metrics, summarize_arms
from .task import EvaluationTask

FORMAT_VERSION = 1

# One outcome for each item, by arm name.
type _ArmOutcomes = dict[str, list[Outcome]]

_CACHE_DIRECTORY_NAME = "twm_work"
_ITEMS_FILE_NAME = "items.jsonl"
_RESULTS_FILE_NAME = "results.json"
_REPORT_FILE_NAME = "results.md"
_PREDICTIONS_FILE_TEMPLATE = "predictions/{}.jsonl"


def evaluate_experiment(
    experiment: Experiment, *, is_main: bool = True, **memory_options: Any
) -> dict[str, Any] | None:
    """Run `experiment`, and write its items, predictions and results to its `output_dir`.

    Batches that an earlier run or another process has cached there are not computed again.

    Args:
        experiment: The configuration.
        is_main: False for a worker process, which only computes batches.
        **memory_options: Keyword arguments of `WorkingMemory.from_pretrained`.

    Returns:
        The content of results.json, or None in a worker process.

    Raises:
        FileExistsError: `output_dir` is not an evaluation's, or the run would replace an input or an edited file.
        ValueError: The data or external predictions are invalid, no metric applies, or no video can be read.
    """
    output_directory = _open_output_directory(experiment, is_main)
    if experiment.spice:
        load_spice_scorer()  # Raises before any work if Java or CoreNLP is absent.
    cases = load_cases(experiment.task, experiment.data, experiment.data.split)
    list_omitted_metrics(experiment.task, cases)  # Raises before any work if no metric applies.
    items = [case.item for case in cases]
    Path(experiment.output_dir, _CACHE_DIRECTORY_NAME).mkdir(parents=True, exist_ok=True)
    if is_main:
        output_directory.write({_ITEMS_FILE_NAME: _format_json_lines(map(asdict, items))})

    external_outcomes = {
        name: read_predictions(Path(arm.predictions), items, experiment.data.text_column)
        for name, arm in experiment.enabled_arms.items()
        if arm.predictions
    }
    computed_outcomes = _compute_outcomes(experiment, items, is_main, memory_options)
    if not is_main:
        return None
    for name, outcomes in computed_outcomes.items():
        rows = ({"id": item.id} | outcome for item, outcome in zip(items, outcomes, strict=True))
        output_directory.write({_PREDICTIONS_FILE_TEMPLATE.format(name): _format_json_lines(rows)})

    results = _build_results(experiment, cases, computed_outcomes, external_outcomes)
    output_directory.write(
        {_RESULTS_FILE_NAME: json.dumps(results, indent=1), _REPORT_FILE_NAME: format_report(results)}
    )
    return results


def _open_output_directory(experiment: Experiment, is_main: bool) -> OutputDirectory:
    """Return `experiment.output_dir`, after checking that the run may write its files there."""
    path = Path(experiment.output_dir)
    has_files = bool(list_entry_names(path) - {RECORD_FILE_NAME})
    if has_files and not (path / _CACHE_DIRECTORY_NAME).is_dir():
        raise FileExistsError(f"{path} holds other files. Choose an empty output_dir.")
    input_paths = [experiment.data.manifest, *(arm.predictions for arm in experiment.enabled_arms.values())]
    output_directory = OutputDirectory(path, input_paths, list_legacy_evaluation_files)
    if is_main:
        prediction_files = map(_PREDICTIONS_FILE_TEMPLATE.format, _list_computed_arms(experiment))
        output_directory.check([_ITEMS_FILE_NAME, _RESULTS_FILE_NAME, _REPORT_FILE_NAME, *prediction_files])
    return output_directory


def _list_computed_arms(experiment: Experiment) -> list[str]:
    """Return the names of the arms that have no external predictions."""
    return [name for name, arm in experiment.enabled_arms.items() if not arm.predictions]


def _compute_outcomes(
    experiment: Experiment, items: list[Item], is_main: bool, memory_options: dict[str, Any]
) -> _ArmOutcomes:
    """Run the arms that have no external predictions. A worker process runs unclaimed jobs, and returns nothing."""
    arm_names = _list_computed_arms(experiment)
    if not arm_names:
        return {}
    result_cache = ResultCache(Path(experiment.output_dir, _CACHE_DIRECTORY_NAME))
    if is_main:
        result_cache.discard_incomplete_results()

    @cache
    def load_task(model: str) -> EvaluationTask:
        memory = WorkingMemory.from_pretrained(model, **memory_options)
        return _create_task(experiment, items, memory, result_cache)

    arms = experiment.enabled_arms
    tasks_by_arm = {name: load_task(arms[name].model or experiment.model or BASE_CHECKPOINT) for name in arm_names}
    jobs_by_arm = {name: task.create_jobs(arms[name]) for name, task in tasks_by_arm.items()}
    for name, jobs in jobs_by_arm.items():
        for job in tqdm(jobs, name, leave=False, disable=None if is_main else True):
            result_cache.try_run_job(job)
    if not is_main:
        return {}

    # A work item that one arm cannot read is dropped from all, so they have the same candidates and training questions.
    failures = {
        index: outcome
        for jobs in jobs_by_arm.values()
        for index, outcome in enumerate(_load_outcomes(result_cache, jobs))
        if "missing" in outcome
    }
    outcomes_by_arm = {}
    for name, jobs in jobs_by_arm.items():
        outcomes = [failures.get(index, outcome) for index, outcome in enumerate(_load_outcomes(result_cache, jobs))]
        outcomes_by_arm[name] = tasks_by_arm[name].finalize_outcomes(name, arms[name], outcomes)
    return outcomes_by_arm


def _create_task(
    experiment: Experiment, items: list[Item], memory: WorkingMemory, result_cache: ResultCache
) -> EvaluationTask:
    if experiment.host == TRAINED_HOST:
        return ClassificationTask(experiment, items, memory, result_cache)
    if experiment.task == "retrieval":
        return RetrievalTask(experiment, items, memory)
    if experiment.task == "moments":
        return MomentTask(experiment, items, memory)
    return GenerationTask(experiment, items, memory)


def _load_outcomes(result_cache: ResultCache, jobs: list[EvaluationJob]) -> Iterator[Outcome]:
    for job in jobs:
        yield from result_cache.get_result(job)


def _build_results(
    experiment: Experiment, cases: list[Case], computed_outcomes: _ArmOutcomes, external_outcomes: _ArmOutcomes
) -> dict[str, Any]:
    """Score all arms on the cases whose videos are readable, and return the content of results.json."""
    items = [case.item for case in cases]
    causes_by_unreadable_video = {
        item.video: outcome["missing"]
        for outcomes in computed_outcomes.values()
        for item, outcome in zip(items, outcomes, strict=True)
        if "missing" in outcome
    }
    readable_indices = [index for index, item in enumerate(items) if item.video not in causes_by_unreadable_video]
    if not readable_indices:
        first_video = items[0].video
        raise ValueError(f"None of the videos can be read. {first_video}: {causes_by_unreadable_video[first_video]}.")
    if experiment.task == "retrieval":
        unreadable_videos = set(causes_by_unreadable_video)
        external_outcomes = {
            name: add_ranks(outcomes, items, unreadable_videos) for name, outcomes in external_outcomes.items()
        }
    all_outcomes = computed_outcomes | external_outcomes
    scored_outcomes = {
        name: [all_outcomes[name][index] for index in readable_indices] for name in experiment.enabled_arms
    }
    scored_cases = [cases[index] for index in readable_indices]
    return {
        "format_version": FORMAT_VERSION,
        "experiment": asdict(experiment),
        "items": len(cases),
        "scored": len(scored_cases),
        "unreadable": len(cases) - len(scored_cases),
        "missing": causes_by_unreadable_video,
        "warnings": _list_warnings(experiment.task, scored_cases),
        "arms": summarize_arms(experiment, scored_cases, scored_outcomes),
    }


def _list_warnings(task: str, cases: list[Case]) -> list[str]:
    """Return a sentence for each omitted metric, for time ranges that retrieval ignored, and for too few videos."""
    warnings = [f"{metric} is omitted: {cause}." for metric, cause in list_omitted_metrics(task, cases).items()]
    range_count = sum(case.has_unused_range for case in cases)
    if range_count:
        warnings.append(f"The time ranges of {range_count:,} queries are not used: retrieval ranks whole files.")
    if task == "moments" and not can_resample_videos(cases):
        warnings.append(
            f"With fewer than {MIN_RESAMPLED_VIDEOS} videos, the intervals resample queries, "
            "and do not cover the variation between videos."
        )
    return warnings


def _format_json_lines(rows: Iterable[dict[str, Any]]) -> str:
    return "".join(json.dumps(row) + "\n" for row in rows)
