"""Generate synthetic_scores.npz: shots, features, scores and labelled spans for test_accuracy.py.

Usage: python tests/scoring/generate_synthetic_scores.py

Everything is drawn from the distributions below. No video, model or dataset is involved. The arrays are stored because
NumPy does not guarantee the same random stream across versions. After regenerating, update the floors in the test.

A video is a sequence of scenes, each a sequence of shots with similar features. A query's score is the sum of a
background level, noise for each scene, autocorrelated noise, noise for each shot, distractors and the labelled events.

Arrays of video `<group>_<index>`:
    /edges: [shots + 1]: the shot boundaries in seconds.
    /features: [shots, FEATURE_SIZE]: unit vectors, multiplied by 127, as int8.
    /scores: [queries, shots]: logits.
    /labels: Rows of (query index, start, end). A query without a row is absent from the video.
"""

from pathlib import Path

import numpy as np

OUTPUT_PATH = Path(__file__).with_name("synthetic_scores.npz")
SEED = 0

# The video count, queries per video, range of durations in seconds, and median shot duration in seconds.
GROUPS = {"short": (30, 12, (30, 180), 3.0), "long": (10, 25, (600, 3600), 8.0)}
FEATURE_SIZE = 12
MEAN_SHOTS_PER_SCENE = 4
# Relative to the standard deviation of a scene's features.
SHOT_FEATURE_STD = 0.6

# The probabilities that a query has 0, 1, 2 and 3 occurrences.
OCCURRENCE_PROBABILITIES = (0.2, 0.6, 0.13, 0.07)
# The probability that an event is a whole scene. Otherwise it ignores the shot boundaries.
WHOLE_SCENE_PROBABILITY = 0.6
MEDIAN_EVENT_SECONDS = 14
# The probability that a shot of an event does not show the subject, as in a cutaway.
CUTAWAY_PROBABILITY = 0.15
LABEL_ERROR_STD_SECONDS = 1.0

# In logits.
BACKGROUND_MEAN = -7.0
BACKGROUND_STD = 1.5
SCENE_NOISE_STD = 1.5
AUTOCORRELATED_NOISE_STD = 1.5
SHOT_NOISE_STD = 1.2
EVENT_GAIN_MEAN = 8.0
EVENT_GAIN_STD = 3.0
DISTRACTOR_GAIN_RANGE = (2.0, 7.0)

NOISE_CORRELATION_SECONDS = 20
# Of scenes that resemble the query, and of isolated shots that do.
DISTRACTOR_SCENE_PROBABILITY = 0.05
DISTRACTOR_SHOT_PROBABILITY = 0.02


def generate_shot_edges(generator, duration, median_shot_seconds):
    """Return the boundaries of shots with log-normal durations that fill at most `duration`."""
    shot_durations = generator.lognormal(np.log(median_shot_seconds), 0.7, int(duration)).clip(min=0.5)
    edges = np.append(0, shot_durations.cumsum()).round(2)
    return edges[edges <= duration]


def generate_features(generator, scene_indices):
    """Return a unit vector for each shot, close to that of its scene."""
    scene_features = generator.normal(size=(scene_indices[-1] + 1, FEATURE_SIZE))
    features = generator.normal(scene_features[scene_indices], SHOT_FEATURE_STD)
    return features / np.linalg.norm(features, axis=1, keepdims=True)


def generate_autocorrelated_noise(generator, edges):
    """Sample a unit-variance Ornstein-Uhlenbeck process at the shots' midpoints."""
    midpoints = (edges[:-1] + edges[1:]) / 2
    noise = generator.normal(size=len(midpoints))
    for index, correlation in enumerate(np.exp(-np.diff(midpoints) / NOISE_CORRELATION_SECONDS), 1):
        noise[index] = correlation * noise[index - 1] + np.sqrt(1 - correlation**2) * noise[index]
    return noise


def generate_distractor_gains(generator, count, probability):
    """Return `count` gains, each of which is non-zero with `probability`."""
    return np.where(generator.random(count) < probability, generator.uniform(*DISTRACTOR_GAIN_RANGE, count), 0)


def generate_background_scores(generator, edges, scene_indices):
    """Return each shot's score for a query that is absent."""
    scene_count = scene_indices[-1] + 1
    scene_scores = generator.normal(generator.normal(BACKGROUND_MEAN, BACKGROUND_STD), SCENE_NOISE_STD, scene_count)
    scene_scores += generate_distractor_gains(generator, scene_count, DISTRACTOR_SCENE_PROBABILITY)
    scores = generator.normal(scene_scores[scene_indices], SHOT_NOISE_STD)
    scores += AUTOCORRELATED_NOISE_STD * generate_autocorrelated_noise(generator, edges)
    return scores + generate_distractor_gains(generator, len(scores), DISTRACTOR_SHOT_PROBABILITY)


def generate_event_span(generator, edges, scene_indices):
    """Return the start and end of a random scene, or of a random interval."""
    if generator.random() < WHOLE_SCENE_PROBABILITY:
        shot_indices = np.flatnonzero(scene_indices == generator.integers(scene_indices[-1] + 1))
        return edges[shot_indices[0]], edges[shot_indices[-1] + 1]
    duration = min(generator.lognormal(np.log(MEDIAN_EVENT_SECONDS), 0.7), edges[-1] / 2)
    start = generator.uniform(0, edges[-1] - duration)
    return start, start + duration


def generate_query(generator, edges, scene_indices):
    """Return each shot's score for one query, and the labelled spans of its occurrences."""
    midpoints = (edges[:-1] + edges[1:]) / 2
    is_visible = np.zeros(len(midpoints), bool)
    labelled_spans = []
    for _ in range(generator.choice(len(OCCURRENCE_PROBABILITIES), p=OCCURRENCE_PROBABILITIES)):
        start, end = generate_event_span(generator, edges, scene_indices)
        # A shot is scored by one frame, so a short event can be missed entirely.
        is_visible |= (start <= midpoints) & (midpoints < end)
        max_error = (end - start) / 4
        errors = generator.normal(0, LABEL_ERROR_STD_SECONDS, 2).clip(-max_error, max_error)
        labelled_spans.append((np.array([start, end]) + errors).clip(0, edges[-1]))
    is_visible &= generator.random(len(midpoints)) >= CUTAWAY_PROBABILITY
    event_gain = max(0, generator.normal(EVENT_GAIN_MEAN, EVENT_GAIN_STD))
    scores = generate_background_scores(generator, edges, scene_indices) + np.where(is_visible, event_gain, 0)
    return scores, labelled_spans


def generate_video(generator, query_count, duration_range, median_shot_seconds):
    """Return the four arrays of one video, by name."""
    duration = np.exp(generator.uniform(*np.log(duration_range)))
    edges = generate_shot_edges(generator, duration, median_shot_seconds)
    is_scene_cut = generator.random(len(edges) - 2) < 1 / MEAN_SHOTS_PER_SCENE
    scene_indices = np.append(0, is_scene_cut.cumsum())
    score_rows = []
    labels = []
    for query_index in range(query_count):
        scores, labelled_spans = generate_query(generator, edges, scene_indices)
        score_rows.append(scores)
        labels += [(query_index, start, end) for start, end in labelled_spans]
    return {
        "edges": edges,
        "features": (127 * generate_features(generator, scene_indices)).round().astype(np.int8),
        "scores": np.array(score_rows, np.float16),
        "labels": np.array(labels, np.float32).reshape(-1, 3),
    }


def main():
    generator = np.random.default_rng(SEED)
    arrays = {}
    for group, (video_count, *video_parameters) in GROUPS.items():
        for video_index in range(video_count):
            for name, array in generate_video(generator, *video_parameters).items():
                arrays[f"{group}_{video_index}/{name}"] = array
    np.savez_compressed(OUTPUT_PATH, **arrays)


if __name__ == "__main__":
    main()
