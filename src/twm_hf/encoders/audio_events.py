"""Segmentation and clustering of audio by its Mel-band levels, so that only a few segments need an encoder."""

from itertools import pairwise

import numpy as np
import torch
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import NDArray
from torchaudio.functional import melscale_fbanks

from .._utils.time_indexing import build_segment_grid
from ..media.audio import AudioSource
from ..storage.feature_cache import Arrays
from ..types import Floats, Indices, Span

_SAMPLE_RATE = 16_000
# Levels are measured in steps of 0.1 seconds.
_SAMPLES_PER_STEP = 1600
_BAND_COUNT = 24
_MIN_FREQUENCY_HZ = 50
_READ_CHUNK_SECONDS = 20

# A step is silent if no band reaches this level.
_SILENCE_DBFS = -75
_MIN_LEVEL_DBFS = -80
# The background of a band is this quantile of its levels.
_BACKGROUND_QUANTILE = 0.2
# A step is part of an event if some band exceeds its background by more than this.
_EVENT_THRESHOLD_DB = 10
# Each event is extended by the margin on both sides, and then gaps of up to twice the radius are closed.
_EVENT_MARGIN_STEPS = 2
_GAP_RADIUS_STEPS = 8
_TARGET_SEGMENT_STEPS = 50
_MIN_SEGMENT_STEPS = 3
# Segments whose levels differ by at most this root mean square count as the same sound.
_MAX_SAME_SOUND_DISTANCE_DB = 2.5


def find_audio_segments(audio: AudioSource, span: Span, max_cluster_count: int) -> Arrays:
    """Split audio at the boundaries of its events into segments of up to about 5 seconds, and cluster them.

    Args:
        audio: The audio to read.
        span: The (start, end) to analyze, in seconds.
        max_cluster_count: The maximum number of clusters of similar segments.

    Returns:
        Arrays with one row for each segment that is not silent. If there is none, only an empty `spans`.

        - `spans`: the start and end in seconds.
        - `prominence`: how many decibels its peak is above the median peak in `span`, in the band where that is most.
        - `typical`: the row of the segment that represents its cluster.
    """
    levels = _compute_band_levels(audio, span)
    if len(levels) < _MIN_SEGMENT_STEPS or levels.max() < _SILENCE_DBFS:
        return {"spans": np.zeros((0, 2))}
    background_levels = np.quantile(levels, _BACKGROUND_QUANTILE, axis=0)
    is_audible_step = _smooth_mask(levels.max(axis=1) >= _SILENCE_DBFS)
    is_event_step = _smooth_mask((levels - background_levels).max(axis=1) > _EVENT_THRESHOLD_DB)
    # 0 for silence, 1 for background and 2 for an event.
    step_labels = is_audible_step.astype(int) + is_event_step.astype(int)
    step_ranges = _split_into_segments(step_labels)

    peak_levels = np.array([levels[start:end].max(axis=0) for start, end in step_ranges])
    mean_levels = np.array([levels[start:end].mean(axis=0) for start, end in step_ranges])
    is_audible = peak_levels.max(axis=1) >= _SILENCE_DBFS
    if not is_audible.any():
        return {"spans": np.zeros((0, 2))}
    step_counts = step_ranges[:, 1] - step_ranges[:, 0]
    median_peak_levels = np.median(peak_levels.repeat(step_counts, axis=0), axis=0)
    prominence = (peak_levels - median_peak_levels).max(axis=1)
    # The offset keeps even a faint event out of the background's cluster.
    event_offsets = np.where(is_event_step[step_ranges[:, :1]], _EVENT_THRESHOLD_DB, 0)
    features = np.hstack([peak_levels, mean_levels]) + event_offsets
    spans = span[0] + step_ranges[is_audible] * _SAMPLES_PER_STEP / _SAMPLE_RATE
    return {
        "spans": np.minimum(spans, span[1]).round(6),
        "prominence": prominence[is_audible],
        "typical": _find_cluster_medoids(features[is_audible], max_cluster_count),
    }


def _compute_band_levels(audio: AudioSource, span: Span) -> Floats:
    """Return the levels of `audio` during `span` in dBFS, [steps, Mel bands]."""
    window = torch.hann_window(_SAMPLES_PER_STEP)
    frequency_count = _SAMPLES_PER_STEP // 2 + 1
    filters = melscale_fbanks(frequency_count, _MIN_FREQUENCY_HZ, _SAMPLE_RATE / 2, _BAND_COUNT, _SAMPLE_RATE)
    filters = filters * 2 / (_SAMPLES_PER_STEP * window.square().sum())
    # Windows overlap by half. Otherwise a click between two of them would be lost.
    hop_length = _SAMPLES_PER_STEP // 2
    step_powers = [torch.zeros(0, _BAND_COUNT)]
    for samples in audio.read(build_segment_grid(*span, _READ_CHUNK_SECONDS).tolist(), _SAMPLE_RATE):
        if len(samples) < _SAMPLES_PER_STEP:
            continue
        waveform = torch.from_numpy(samples)
        spectra = torch.stft(waveform, _SAMPLES_PER_STEP, hop_length, window=window, return_complex=True)
        window_powers = (spectra.real.square() + spectra.imag.square()).T @ filters
        step_count = len(window_powers) // 2
        step_powers.append(window_powers[: 2 * step_count].unflatten(0, (-1, 2)).mean(dim=1))
    powers = torch.cat(step_powers).clamp_min(10 ** (_MIN_LEVEL_DBFS / 10))
    return np.asarray(10 * powers.log10().numpy())


def _smooth_mask(mask: NDArray[np.bool_]) -> NDArray[np.bool_]:
    """Add a margin to each run of True in `mask`, and close the short gaps between runs."""
    dilated_mask = _dilate_mask(mask, _GAP_RADIUS_STEPS + _EVENT_MARGIN_STEPS)
    return ~_dilate_mask(~dilated_mask, _GAP_RADIUS_STEPS)


def _dilate_mask(mask: NDArray[np.bool_], radius: int) -> NDArray[np.bool_]:
    """Return True for each element within `radius` of a True element of `mask`."""
    return np.asarray(sliding_window_view(np.pad(mask, radius), 2 * radius + 1).any(axis=1))


def _split_into_segments(step_labels: NDArray[np.int_]) -> Indices:
    """Split each run of one label into equal segments, and return their (start, end) steps. Skip very short runs."""
    run_boundaries = [0, *np.flatnonzero(np.diff(step_labels)) + 1, len(step_labels)]
    step_ranges: list[tuple[int, int]] = []
    for start, end in pairwise(run_boundaries):
        if end - start >= _MIN_SEGMENT_STEPS:
            segment_count = max(1, round((end - start) / _TARGET_SEGMENT_STEPS))
            step_ranges += pairwise(np.linspace(start, end, segment_count + 1, dtype=int))
    return np.array(step_ranges)


def _find_cluster_medoids(features: Floats, max_cluster_count: int) -> Indices:
    """Cluster the rows of `features`, and return for each row the index of its cluster's most central row.

    The centres are chosen by farthest-point sampling, which gives a rare sound a cluster of its own.
    """
    distances = np.sqrt(np.square(features[:, None] - features).mean(axis=2))
    centre_rows = [distances.sum(axis=1).argmin()]
    while len(centre_rows) < max_cluster_count:
        nearest_centre_distances = distances[centre_rows].min(axis=0)
        if not nearest_centre_distances.max() > _MAX_SAME_SOUND_DISTANCE_DB:
            break
        centre_rows.append(nearest_centre_distances.argmax())
    cluster_indices = distances[centre_rows].argmin(axis=0)
    is_same_cluster = cluster_indices[:, None] == cluster_indices
    within_cluster_distances = np.where(is_same_cluster, distances, 0).sum(axis=1)
    return np.asarray(np.where(is_same_cluster, within_cluster_distances, np.inf).argmin(axis=1))
