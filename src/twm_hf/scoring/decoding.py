"""The settings by which moments, matches and frames are read from the distribution over spans."""

from .weights import ScalarWeights, Weight


class Decoding(ScalarWeights):
    """The weights of `Ranking` and `select_covering_frames`. Decoding has no gradient, so training leaves them."""

    max_moment_count = Weight(8)
    # A moment is omitted if the probability mass that higher-ranked moments do not cover is at most this.
    min_remaining_probability = Weight(1e-3)
    # In logits: a moment on a plateau extends across matching cells that are at most this much weaker.
    max_plateau_drop = Weight(6)
    # In logits: a kind of evidence whose peak is this close to the best one supports the same moment.
    support_margin = Weight(3)
    # In logits: in an index, a video that is further below the best one does not count as found.
    max_video_logit_gap = Weight(4)

    # After the first, a span is a match if the log of its probability is within this margin of the first one's.
    match_log_probability_margin = Weight(5)
    # In logits. It also is if its peak is this close to the best score, however unlikely its duration is.
    match_peak_margin = Weight(1)
    # In either case, its peak must reach this.
    min_match_logit = Weight(-1)
    # Matches that are closer than this are one occurrence.
    min_match_gap_seconds = Weight(2)

    # The exponent of the discount for a frame that is closer to a selected one than uniform frames would be.
    proximity_exponent = Weight(0.25)
    # In logits. Scores with a higher standard deviation are more reliable, and are scaled up in proportion.
    reference_score_std = Weight(2)
    # Of the softmax by which the selected frames weigh the audio engine's scores.
    audio_inverse_temperature = Weight(4)
