"""The work that the Find button starts: search the video, then have the host answer."""

import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import replace

from .._utils.cancellation import CancellationToken
from .._utils.progress import ProgressCallback
from ..hosts.host import Host
from ..hosts.remote import RemoteHost
from ..search.working_memory import WorkingMemory
from .job import QuestionJob
from .view import ResultPanel, render_results_html

# The fraction of the progress bar that the search fills. The answers fill the rest.
_SEARCH_FRACTION = 0.8


def answer_question(memory: WorkingMemory, host: Host | RemoteHost, job: QuestionJob) -> None:
    """Search the video of `job`, and answer its question from the selected frames and from uniform frames.

    Args:
        memory: Runs the search.
        host: Generates the answers. It is not called if the search finds no match.
        job: Its `results_html` is updated after the search and after each answer.

    Raises:
        CancelledError: `job` was stopped.
    """
    panels = _search_video(memory, job)
    _publish_results(job, panels)
    if panels[0].selection.found is False:
        return
    questions = [job.question] if job.question.strip() else None
    for index, panel in enumerate(panels):
        job.report_progress("Answering…", _SEARCH_FRACTION + (1 - _SEARCH_FRACTION) * index / len(panels))
        selection = panel.selection.surest()
        if not host.can_hear:
            selection = replace(selection, audio_spans=[], audio=[])
        with _install_cancellation_hooks(host, job.cancellation):
            (panel.answer,) = host.answer([selection], questions)
        _publish_results(job, panels)


def combine_progress_passes(report_progress: ProgressCallback) -> ProgressCallback:
    """Combine consecutive passes, which each run from 0 to 1, into one fraction that never decreases.

    The number of passes is not known in advance, so each fills half of what remains.

    Args:
        report_progress: Receives the combined fraction.

    Returns:
        The callback for all passes. A fraction below the previous one starts a new pass.
    """
    pass_start = 0.0
    previous_fraction = 0.0

    def report_pass_progress(fraction: float) -> None:
        nonlocal pass_start, previous_fraction
        if fraction < previous_fraction:
            pass_start += (1 - pass_start) * previous_fraction / 2
        previous_fraction = fraction
        report_progress(pass_start + (1 - pass_start) * fraction / 2)

    return report_pass_progress


def _search_video(memory: WorkingMemory, job: QuestionJob) -> list[ResultPanel]:
    """Store the selection and the moments in `job`, and return the panels for the search and for uniform sampling."""
    progress = combine_progress_passes(lambda fraction: job.report_progress("Searching…", _SEARCH_FRACTION * fraction))
    progress(0)
    # The cache identifies a file object by its content, so a video that is uploaded again is not scanned again.
    with job.video.open("rb") as file:
        video = memory.open(file, disk_cache=False)
        baseline = memory.select(video, None, job.num_frames, strategy="uniform", keep="visual", progress=progress)
        selection = memory.select(video, job.question, job.num_frames, progress=progress)
        if selection.found is not False and memory.parse(job.question).targets:
            # If a kind of evidence was skipped, the best moment may be no match, although `found` is not False.
            is_inconclusive = bool(selection.skipped_evidence) and not selection.found
            fallback_moments = [] if is_inconclusive else selection.moments[:1]
            moments = memory.find(video, job.question, progress=progress)
            job.moments = moments or fallback_moments
            warnings = list(dict.fromkeys(selection.warnings + moments.warnings))
            selection = replace(selection, warnings=warnings)
    # The copy releases the pixels, which an empty view would keep in memory.
    job.selection = replace(selection, frames=selection.frames[:0].copy())
    return [ResultPanel("Working memory", selection), ResultPanel("Uniform sampling", baseline)]


def _publish_results(job: QuestionJob, panels: list[ResultPanel]) -> None:
    """Render `panels` into `job.results_html`, unless `job` has been stopped."""
    results_html = render_results_html(panels, job.video.name, job.moments, job.download_token)
    job.cancellation.raise_if_cancelled()
    job.results_html = results_html


@contextmanager
def _install_cancellation_hooks(host: Host | RemoteHost, cancellation: CancellationToken) -> Iterator[None]:
    """Check `cancellation` before each module of a local host runs on this thread. A remote host has no hooks."""
    job_thread = threading.current_thread()

    def check_cancellation(*_: object) -> None:
        # The jobs of other sessions run the same modules on other threads.
        if threading.current_thread() is job_thread:
            cancellation.raise_if_cancelled()

    with ExitStack() as hooks:
        if isinstance(host, Host):
            for module in host.model.modules():
                hooks.enter_context(module.register_forward_pre_hook(check_cancellation))
        yield
