"""Progress reporting, to a callback or a progress bar."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager

from tqdm.auto import tqdm

# Receives the completed fraction of the work, from 0 to 1.
ProgressCallback = Callable[[float], None]

_BAR_FORMAT = "{l_bar}{bar}| {elapsed}<{remaining}"
_MAX_DISPLAYED_FRACTION = 1 - 1e-9


@contextmanager
def report_progress(progress: bool | ProgressCallback, label: str) -> Iterator[ProgressCallback]:
    """Resolve a `progress` option to a callback.

    Args:
        progress: A callback, which is yielded as it is, or whether to show a bar. A bar is shown only in terminals and
            notebooks.
        label: The bar's description.

    Yields:
        The function to call with the completed fraction. A lower fraction than before restarts the bar.
    """
    if callable(progress):
        yield progress
        return
    # With `disable=None`, tqdm hides the bar unless the output is interactive.
    with tqdm(desc=label, total=1, bar_format=_BAR_FORMAT, leave=False, disable=None if progress else True) as bar:

        def update_bar(fraction: float) -> None:
            if fraction < bar.n:
                bar.reset()
            bar.update(min(fraction, _MAX_DISPLAYED_FRACTION) - bar.n)

        yield update_bar


def ignore_progress(fraction: float) -> None:
    """Do nothing. This is the default `ProgressCallback`."""
