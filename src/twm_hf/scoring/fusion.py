"""The weights of the kinds of evidence relative to each other, and their combination."""

import torch
from torch.nn.functional import logsigmoid

from .weights import ScalarWeights, Weight


class Fusion(ScalarWeights):
    """Combines the logits of all kinds of evidence. `priors` applies its penalties first. Values are in logits."""

    # The penalty of a kind when only another kind can answer the query.
    excluded_kind_penalty = Weight(6)
    # The penalty of a kind that the query does not request.
    unrequested_penalty = Weight(2)
    # Such a kind is also capped this far below a match by the requested kinds.
    unrequested_margin = Weight(4)
    # In an index, such a kind ranks a video no higher than a good visual match would.
    max_unrequested_video_logit = Weight(6)
    # The penalty of visual evidence on slides. It cannot resolve small text, and so matches many queries.
    slide_penalty = Weight(2)
    # The frames of slides match any query on their subject. This limits their presence logit if words can decide.
    max_slide_logit = Weight(-4)
    # The limit does not apply to a query that may name an object in a photo: one with at most this many keywords, and
    # with less than this cosine to every text on screen.
    max_object_keyword_count = Weight(2)
    min_slide_text_cosine = Weight(0.2)

    # The limit of the presence logit of sounds, for a query that is not about sound and could be seen.
    max_unrequested_sound_logit = Weight(-1.5)

    # The penalty for each logit by which a span's score for a negated phrase exceeds the threshold.
    negation_weight = Weight(1.5)
    negation_threshold = Weight(-1)

    # The highest score of a cell that no span covers.
    uncovered_logit = Weight(-10)
    # Spans of any kind but the first are ignored at or below this score, unless they are within the margin of the
    # best score. Otherwise unrelated speech would split the shots into many cells.
    min_secondary_logit = Weight(-2)
    secondary_margin = Weight(3)

    # Below this presence logit, a video of slides and speakers is transcribed.
    talk_fallback_logit = Weight(1.5)
    # Below this one, any video is transcribed, and then its sounds are searched.
    fallback_logit = Weight(-3)
    # If a transcript covers this fraction of the time, sounds are searched only for a query about sound.
    min_speech_fraction = Weight(0.5)

    def forward(self, logits_by_kind: torch.Tensor) -> torch.Tensor:
        """Add the odds of all kinds, so that a cell matches if any kind matches.

        Args:
            logits_by_kind: [kinds, cells], with `-inf` where a kind does not cover a cell.

        Returns:
            The fused logits, [cells]. An uncovered cell gets the lowest of them, and at most `uncovered_logit`.
        """
        is_covered = logits_by_kind.isfinite().any(dim=0)
        covered_logits = logits_by_kind[:, is_covered].logsumexp(dim=0)
        lowest_logit = torch.cat([covered_logits, covered_logits.new_tensor([self.uncovered_logit])]).min()
        return lowest_logit.expand(len(is_covered)).masked_scatter(is_covered, covered_logits)


def apply_soft_cap(logits: torch.Tensor, upper_bound: float) -> torch.Tensor:
    """Return `upper_bound - softplus(upper_bound - logits)`, which is monotonic and below `upper_bound`."""
    return upper_bound + logsigmoid(logits - upper_bound)
