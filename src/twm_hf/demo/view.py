"""Renders the player, the status and the results as HTML. Frames and audio are data URLs, so they need no files."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise
from pathlib import Path

import numpy as np
from jinja2 import Environment, PackageLoader

from .._utils.timecode import format_span, format_time
from ..evidence.visual import VisualEvidence
from ..hosts.messages import encode_jpeg_url, encode_wav_base64, scale_frames
from ..scoring.frame_scores import rescale_to_unit_range
from ..selection import Selection, describe_reading
from ..types import Moment

_THUMBNAIL_SIDE = 480
_TIMELINE_BAR_COUNT = 240
_DIRECTORY_PATTERN = re.compile(r"(?<![\w:/])(?:[A-Za-z]:)?[\\/]+(?:[^\\/'\"\s]+[\\/]+)+")

_templates = Environment(loader=PackageLoader(__package__, "."), autoescape=True, trim_blocks=True, lstrip_blocks=True)
_templates.filters |= {
    "format_time": format_time,
    "encode_jpeg_url": encode_jpeg_url,
    "encode_wav_base64": encode_wav_base64,
    "describe_parsed_query": describe_reading,
    # A user sees file names, and not the server's directories.
    "remove_directories": lambda text: _DIRECTORY_PATTERN.sub("", text),
}
_templates.globals |= {
    "zip": zip,
    "format_span": format_span,
    "create_thumbnails": lambda selection: scale_frames(selection, _THUMBNAIL_SIDE),
}


@dataclass
class ResultPanel:
    """One panel of the comparison between frame selection methods.

    Attributes:
        title: The method's name.
        selection: The frames that it selected.
        answer: The host's answer from those frames. None until it has been generated.
    """

    title: str
    selection: Selection
    answer: str | None = None


def render_player_html(video: Path) -> str:
    """Return the HTML of a player for the uploaded file `video`."""
    return _templates.get_template("player.html").render(path=str(video))


def render_status_html(text: str, fraction: float | None = None) -> str:
    """Return the HTML of the message `text`, with a progress bar unless `fraction` is None. Blank if `text` is."""
    return _templates.get_template("status.html").render(text=text, fraction=fraction)


def render_results_html(
    panels: list[ResultPanel], video_name: str, moments: Sequence[Moment] = (), download_token: str = ""
) -> str:
    """Render the moments, the timeline, the selected audio, and each panel's frames and answer.

    Args:
        panels: The methods to compare. The first provides the heading, the timeline and the audio.
        video_name: The file name for the heading.
        moments: The matching moments, best first.
        download_token: The secret in the download links.

    Returns:
        The HTML, with all text escaped.
    """
    selection = panels[0].selection
    # The relevance is visual, so it would be misleading beside a moment that only other evidence supports.
    is_relevance_useful = not moments or VisualEvidence.name in moments[0].evidence
    return _templates.get_template("results.html").render(
        panels=panels,
        selection=selection,
        video_name=video_name,
        moments=moments,
        download_token=download_token,
        bar_heights=_compute_bar_heights(selection) if is_relevance_useful else [],
        padding_seconds=_list_padding_seconds(selection, moments),
    )


def _list_padding_seconds(selection: Selection, moments: Sequence[Moment]) -> list[float]:
    """Return the times of the frames that lie outside all `moments`, and so only pad the selection to its size."""
    # An overview has no moments, and the frames for the parts of a compound query may lie outside its moments.
    if selection.found is not False and (not moments or "parts" in selection.reading):
        return []
    return [time for time in selection.seconds if not any(moment.start <= time < moment.end for moment in moments)]


def _compute_bar_heights(selection: Selection) -> list[float]:
    """Return the height of each timeline bar: the maximum relevance in its interval, rescaled to [0, 1]."""
    if len(selection.relevance) == 0:
        return []
    start_seconds, _, scores = selection.relevance.T
    bar_edges = np.linspace(0, selection.duration, _TIMELINE_BAR_COUNT + 1)
    row_indices = np.maximum(np.searchsorted(start_seconds, bar_edges, side="right") - 1, 0)
    max_scores = np.array([scores[first : last + 1].max() for first, last in pairwise(row_indices)])
    return list(rescale_to_unit_range(max_scores))
