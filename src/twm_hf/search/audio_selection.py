"""The paper's auditory memory: which spans of audio a selection keeps."""

from collections.abc import Iterator, Sequence

import numpy as np

from .._utils.time_indexing import build_segment_grid, sample_uniform_indices
from ..evidence.audio import is_generic_sound_query
from ..scoring.audio_segments import compute_weighted_match, sort_segments_by_distance
from ..types import AUDIO_KIND, Evidence, Indices, Moment, Seconds, Span
from .context import SelectionContext

# The audio engine scores at least this many segments, those nearest the selected frames, whatever the video's length.
_MIN_ENGINE_CANDIDATES = 16


def select_audio_spans(
    context: SelectionContext, frame_times: list[float], evidence_list: Sequence[Evidence], moments: list[Moment]
) -> dict[Span, str]:
    """Select up to `num_audio_segments` disjoint spans: matching speech and sounds, then the audio of the frames.

    Args:
        context: The video, the query and the options.
        frame_times: The times of the selected frames, best first. Without any, segments are evenly spaced.
        evidence_list: The scored evidence of each kind.
        moments: The likeliest moments, best first.

    Returns:
        The `Selection.audio_method` that selected each span, best first.
    """
    methods: dict[Span, str] = {}
    for method, (start, end) in _iterate_candidates(context, frame_times, evidence_list, moments):
        overlaps_selected = any(start < other_end and other_start < end for other_start, other_end in methods)
        if overlaps_selected or not context.video.has_audio_at(start):
            continue
        methods[start, end] = method
        if len(methods) == context.options.num_audio_segments:
            break
    return methods


def _iterate_candidates(
    context: SelectionContext, frame_times: list[float], evidence_list: Sequence[Evidence], moments: list[Moment]
) -> Iterator[tuple[str, Span]]:
    """Yield (method, span), best first. Later candidates are computed only if they are consumed."""
    supporting_names = moments[0].evidence if moments else ()
    for evidence in sorted(evidence_list, key=lambda evidence: evidence.source not in supporting_names):
        has_sounds = evidence.source == AUDIO_KIND and len(evidence.track) > 0
        is_exclusive = has_sounds and _should_keep_only_sounds(context, moments)
        # Calibrated evidence that does not support the best moment has shown that the query is not about it.
        is_relevant = evidence.source in supporting_names or has_sounds or not evidence.is_calibrated
        if evidence.audio_method and is_relevant:
            accepts_any_score = not evidence.is_calibrated or (is_exclusive and evidence.scores.max() < 0)
            for row in np.argsort(-evidence.scores, kind="stable"):
                if accepts_any_score or evidence.scores[row] >= 0:
                    yield evidence.audio_method, evidence.track.get_span(row)
        if is_exclusive:
            return

    encoder = context.visual.encoder
    segments = build_segment_grid(*context.span, encoder.processor.segment_seconds)
    if not frame_times:
        method = "uniform"
        rows = sample_uniform_indices(len(segments), context.options.num_audio_segments)
    elif encoder.has_trained_audio:
        method = "engine"
        rows = _rank_with_audio_engine(context, frame_times, evidence_list, segments)
    else:
        method = "frames"
        rows = sort_segments_by_distance(segments, np.array(frame_times))
    for start, end in segments[rows].tolist():
        yield method, (start, end)


def _should_keep_only_sounds(context: SelectionContext, moments: list[Moment]) -> bool:
    """Return whether to ignore the frames. Unless other evidence matches, their audio may well be silence."""
    if context.query.text and is_generic_sound_query(context.query.text):
        return True
    return not moments or moments[0].score < 0.5 or moments[0].evidence[:1] == (AUDIO_KIND,)


def _rank_with_audio_engine(
    context: SelectionContext, frame_times: list[float], evidence_list: Sequence[Evidence], segments: Seconds
) -> Indices:
    """Return the rows of the `segments` near the frames, by their relevance-weighted match. Silent ones come last."""
    assert context.video.audio
    audio_encoder = context.visual.encoder.audio
    candidate_count = max(_MIN_ENGINE_CANDIDATES, 2 * context.options.num_audio_segments)
    nearest_rows = sort_segments_by_distance(segments, np.array(frame_times))
    candidate_rows = np.sort(nearest_rows[:candidate_count])
    states = audio_encoder.encode_states(context.video.audio, segments[candidate_rows])

    seconds = np.sort(frame_times)
    frame_features = context.visual.encode_frames(context.video, seconds)
    cosines = audio_encoder.match_frames(frame_features, states)
    relevance = context.compute_frame_cosines(seconds, evidence_list)
    inverse_temperature = context.visual.encoder.head.decoding.audio_inverse_temperature
    scores = compute_weighted_match(cosines, relevance, inverse_temperature)
    sort_keys = np.where(states["is_silent"], np.inf, -scores)
    return candidate_rows[np.argsort(sort_keys, kind="stable")]
