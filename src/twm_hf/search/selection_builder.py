"""From a search result and the selected frame times to a `Selection`, with its pixels, audio and quoted lines."""

import numpy as np
from numpy.typing import NDArray

from .._utils.time_indexing import build_spans_around
from ..evidence.speech import sample_overview_lines
from ..evidence.text_scoring import find_matching_lines
from ..indexing.frame_source import FrameSource
from ..scoring.temporal_constraints import clip_track
from ..selection import Selection
from ..types import OCR_KIND, SAMPLE_RATE, SPEECH_KIND, VISUAL_KIND, Cost, Line, Moment, Span, Track
from .audio_selection import select_audio_spans
from .context import SelectionContext
from .pipeline import SearchResult


def build_selection(context: SelectionContext, result: SearchResult, selected_times: list[float]) -> Selection:
    """Read the selected frames and the audio that goes with them, and describe the result.

    Args:
        context: The video, the query and the options.
        result: The tracks and their ranking.
        selected_times: The times of the selected frames, best first.

    Returns:
        The selection. Its `cost` counts all work on `context.video` so far.

    Raises:
        MediaError: A frame or the audio cannot be read.
    """
    video = context.video
    options = context.options
    ranking = result.ranking
    evidence_list = ranking.evidence if ranking else []
    seconds, frames = _read_frames(video, [] if options.keep == "auditory" else sorted(selected_times))
    if ranking:
        moments = ranking.decode_moments()
    else:
        moments = _find_containing_shots(selected_times, result.get_track(VISUAL_KIND), context.span)

    audio_methods: dict[Span, str] = {}
    audio = []
    if options.num_audio_segments and options.keep != "visual" and video.audio:
        anchor_times = selected_times if ranking or options.strategy != "uniform" else []
        audio_methods = select_audio_spans(context, anchor_times, evidence_list, moments)
        audio = list(video.audio.read(sorted(audio_methods), SAMPLE_RATE))

    found, confidence = _predict_presence(context, result)
    cosines = context.compute_frame_cosines(np.array(seconds), evidence_list)
    return Selection(
        seconds=seconds,
        frames=frames,
        frame_indices=video.get_frame_indices(seconds),
        scores=cosines.tolist(),
        log_odds=ranking.get_scores_at(np.array(seconds)).tolist() if ranking else [],
        moments=moments,
        relevance=_build_relevance(result),
        found=found,
        confidence=confidence,
        lines=_select_spoken_lines(context, result, moments),
        written=_select_matching_lines(context, result, moments, OCR_KIND),
        audio_spans=sorted(audio_methods),
        audio=audio,
        audio_method=next(iter(audio_methods.values()), None),
        duration=video.duration,
        query=context.query_text,
        reading=context.query.describe(context.span),
        strategy=options.strategy,
        cost=Cost(video.frames_decoded, video.frames_encoded),
        source=video.source.path if video.source else None,
        skipped_evidence=result.skipped_evidence,
        warnings=result.warnings,
    )


def _read_frames(video: FrameSource, times: list[float]) -> tuple[list[float], NDArray[np.uint8]]:
    """Return the times and pixels of the distinct frames at ascending `times`. One may replace several damaged ones."""
    if not times:
        return [], np.empty((0, 0, 0, 3), np.uint8)
    width, height = video.size
    frames = np.empty((len(times), height, width, 3), np.uint8)
    seconds: list[float] = []
    for frame in video.read_frames_at(np.array(times)):
        if not seconds or frame.seconds != seconds[-1]:
            frames[len(seconds)] = frame.pixels
            seconds.append(frame.seconds)
    return seconds, frames[: len(seconds)]


def _find_containing_shots(times: list[float], shots: Track, span: Span) -> list[Moment]:
    """Return each shot that contains one of `times`, with score 0. Without shots, `span` is divided among `times`."""
    if not len(shots):
        shots = Track(build_spans_around(np.sort(times), span))
    rows = (shots.spans[:, 0].searchsorted(np.add(times, 1e-6)) - 1).clip(0)
    return [Moment(*shots.get_span(row), 0.0) for row in dict.fromkeys(rows.tolist())]


def _predict_presence(context: SelectionContext, result: SearchResult) -> tuple[bool | None, float | None]:
    """Return whether the query is present, and the probability of that. Both are None if that is unknown."""
    ranking = result.ranking
    if context.query.is_outside(context.span):
        return False, 0.0
    if ranking is None or ranking.confidence is None or context.options.strategy != "auto":
        return None, None
    if ranking.is_absent and result.skipped_evidence:
        return None, None
    return not ranking.is_absent, ranking.confidence


def _build_relevance(result: SearchResult) -> NDArray[np.float64]:
    """Return (start, end, cosine) for each span of the first kind of evidence. An overview's shots all get 0."""
    if result.ranking and result.ranking.evidence:
        evidence = result.ranking.evidence[0]
        values = evidence.scores if evidence.cosines is None else evidence.cosines
        return np.column_stack([evidence.track.spans, values])
    shots = result.get_track(VISUAL_KIND)
    return np.column_stack([shots.spans, np.zeros(len(shots))])


def _select_spoken_lines(context: SelectionContext, result: SearchResult, moments: list[Moment]) -> list[Line]:
    """Return the spoken lines that match the query. A request about the whole video gets a sample of all lines."""
    lines = _select_matching_lines(context, result, moments, SPEECH_KIND)
    is_overview = result.ranking is None or context.query.occurrence == "every"
    if lines or not is_overview:
        return lines
    ranges = context.query.get_ranges(context.span)
    return sample_overview_lines(clip_track(result.get_track(SPEECH_KIND), ranges))


def _select_matching_lines(
    context: SelectionContext, result: SearchResult, moments: list[Moment], kind_name: str
) -> list[Line]:
    """Return the lines of the kind `kind_name` that match the query, best first.

    In "what does he say at the door", the frames locate the moment, and the answer is whatever is said during it.
    With the option `speech`, the nearest line is returned even if it is too weak to be found.
    """
    evidence_list = result.ranking.evidence if result.ranking else []
    evidence = next((evidence for evidence in evidence_list if evidence.source == kind_name), None)
    if evidence is None:
        return []
    hints = context.query.hints
    asks_for_any_line = kind_name in hints.requested_kinds and not hints.literals
    fallback_span = moments[0][:2] if moments and asks_for_any_line else None
    calibration = result.head.text
    has_near_match = evidence.scores.max(initial=-np.inf) >= calibration.min_nearest_line_logit
    if fallback_span is None and kind_name == SPEECH_KIND and context.options.speech and has_near_match:
        fallback_span = evidence.track.get_span(evidence.scores.argmax())
    return find_matching_lines(calibration, evidence, context.query, context.options.num_frames, fallback_span)
