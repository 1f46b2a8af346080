"""The state of one question, which a worker thread writes and the page reads."""

import secrets
from dataclasses import dataclass, field
from pathlib import Path

from .._utils.cancellation import CancellationToken
from ..selection import Selection
from ..types import Moment


@dataclass(eq=False)
class QuestionJob:
    """One question about one video.

    Attributes:
        video: The uploaded file.
        question: The user's text. An empty one requests an overview.
        num_frames: The number of frames to select.
        download_token: The secret in the URLs of the job's downloads.
        status: The current step, or why the job ended early. Empty after a successful end.
        progress_fraction: The value of the progress bar, from 0 to 1. None hides the bar.
        results_html: The results so far.
        selection: The selection without its pixels, which a download reads again.
        moments: The matching moments, best first.
        cancellation: Is cancelled by `finish`, which stops any remaining work.
    """

    video: Path
    question: str
    num_frames: int
    download_token: str = field(default_factory=secrets.token_urlsafe)
    status: str = "Queued…"
    progress_fraction: float | None = 0.0
    results_html: str = ""
    selection: Selection | None = None
    moments: list[Moment] = field(default_factory=list)
    cancellation: CancellationToken = field(default_factory=CancellationToken)

    @property
    def is_finished(self) -> bool:
        """Whether the job has succeeded, failed or been stopped."""
        return self.cancellation.is_cancelled

    def report_progress(self, status: str, fraction: float) -> None:
        """Set the status and the progress bar, or raise `CancelledError` if the job is finished."""
        self.cancellation.raise_if_cancelled()
        self.status = status
        self.progress_fraction = fraction

    def finish(self, status: str = "") -> None:
        """Set the final `status`, hide the progress bar and cancel remaining work. Later calls have no effect."""
        if self.is_finished:
            return
        self.cancellation.cancel()
        self.status = status
        self.progress_fraction = None
