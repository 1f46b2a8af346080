"""The weights of relations in time, which `temporal_constraints` applies."""

import numpy as np

from ..types import Seconds
from .weights import ScalarWeights, Weight


class TemporalWeights(ScalarWeights):
    """How strongly "after", "before" and "then" shift the scores."""

    # The time constant of the exponential decay with which a span counts as adjacent to an event.
    adjacency_decay_seconds = Weight(3)
    # In logits. The penalty at a distance from an event is `distance_weight * log(1 + distance / scale)`.
    distance_weight = Weight(1.5)
    distance_scale_seconds = Weight(10)
    # In logits: the limit of the penalty for being out of order with one neighbouring clause.
    max_order_penalty = Weight(8)
    # "Ten seconds after X" covers this many seconds on either side of that time.
    gap_margin_seconds = Weight(2)

    # The score of every span when the query has no subject, as in "what happens at 2:15".
    unconditional_logit = Weight(10)
    # The presence logit of a time that is outside the video, or of an occurrence that does not exist.
    impossible_logit = Weight(-30)

    def compute_distance_penalties(self, distances: Seconds) -> Seconds:
        """Return the penalty in logits for `distances` in seconds. A negative distance counts as 0."""
        return self.distance_weight * np.log1p(distances.clip(0) / self.distance_scale_seconds)
