"""The conversion of frame cosines to logits, for any encoder.

Cosines have another mean and range in each encoder, and change with training. So a query's cosines are converted to
z-scores among those of fixed *reference texts*, which the same encoder embeds. All weights apply to such unitless
values, and need no refit when the encoder changes.
"""

import torch

from .weights import ScalarWeights, Weight

# Lower bounds of divisors.
_MIN_VARIANCE = 1e-8
_MIN_SHOT_SECONDS = 1e-6


class VisualCalibration(ScalarWeights):
    """Gives each shot the logit that it shows the query.

    logit = logits_per_deviation * z-score - threshold, where the threshold depends on the video and on the query:

    - *Diversity* is the variance over time of the reference texts' z-scores: about 0.05 for one scene, and 0.3 for an
      edited programme. A diverse video has more chance matches.
    - *Specificity* is the query's distance from the mean reference text, where 1 is that of a typical reference text.
      A detailed description has about 1.1, and "a person" 0.8.
    """

    logits_per_deviation = Weight(4.8, scale=0.5)
    # Some shots score high for any text. A shot's baseline is its own mean reference cosine by this fraction, and the
    # video's by the rest.
    generic_fraction = Weight(0.5, scale=0.2)

    # The threshold for one minute of one scene, and a query with a specificity of 1.
    base_threshold = Weight(9.1, scale=0.3)
    # Added for each unit of log(minutes). `PresenceHead` sums over time, but a longer scene is no new evidence.
    duration_weight = Weight(0.5, scale=0.05)
    # Subtracted for each unit of log(minutes) beyond the longest videos that were fitted on. From there on, the same
    # short match has the same presence logit, however long the video is.
    long_video_weight = Weight(0.75)
    long_video_minutes = Weight(20)
    # The next four are multiplied by the diversity. This one is added as it is.
    diversity_weight = Weight(2.6, scale=1)
    # Added for each unit of mean z-score: in a diverse video, a match must stand out from the other shots.
    background_weight = Weight(10.6, scale=0.5)
    # In that mean, a higher z-score counts as this, so that a match that fills a video does not count against itself.
    max_background_z_score = Weight(2)
    # Added for each unit of (specificity - 1): the cosines of a specific query vary more by chance.
    specificity_weight = Weight(14.7, scale=1.5)
    # Subtracted in full at the limit of generic specificity, and not at all from 1 on. A broad query, such as "natural
    # hazards", matches many shots weakly, and so stands out less than a chance match of a detailed description.
    broad_query_weight = Weight(11.7, scale=1)
    # Subtracted in a single scene, for each unit of specificity below the limit: a generic query has a low cosine even
    # to a true match. It fades out with the diversity, as `broad_query_weight` takes over.
    generic_query_weight = Weight(20, scale=0.5)
    max_generic_specificity = Weight(0.9)
    # The highest diversity to which the weights were fitted. A higher one counts as this.
    max_diversity = Weight(0.35)
    blank_video_logit = Weight(-15)
    # In units of cosine similarity: the temperature of the softmax that pools a video's shots in an index search.
    video_pooling_temperature = Weight(0.02)

    # The calibration for an image as the query, whose cosines are far higher than those of a text.
    image_logit_scale = Weight(50)
    image_cosine_threshold = Weight(0.78)

    # The fraction of a video's time that makes it a slide show, and that of slides and speakers that makes it a talk.
    min_slide_fraction = Weight(0.5)
    min_talk_fraction = Weight(0.8)

    def forward(
        self,
        frame_embeds: torch.Tensor,
        frame_spans: torch.Tensor,
        text_embeds: torch.Tensor,
        reference_embeds: torch.Tensor,
    ) -> torch.Tensor:
        """Score the shots of one video for a text query.

        Args:
            frame_embeds: [shots, width]. A blank shot is all zeros. It gets the lowest logit, and at most 0.
            frame_spans: [shots, 2]: the start and end of each shot, in seconds.
            text_embeds: [captions, width]: the wordings of the query. The best one counts for each shot.
            reference_embeds: [texts, width]: the reference texts.

        Returns:
            The logits, [shots].
        """
        has_content = frame_embeds.any(dim=1)
        if not has_content.any():
            return frame_embeds.new_full(has_content.shape, self.blank_video_logit)
        durations = frame_spans.diff(dim=1)[:, 0].to(frame_embeds).clamp_min(_MIN_SHOT_SECONDS)
        time_fractions = durations * has_content / durations[has_content].sum()

        reference_cosines = frame_embeds @ reference_embeds.T
        reference_means = reference_cosines.mean(dim=1)
        deviation = _compute_deviation(reference_cosines, time_fractions)
        video_mean = time_fractions @ reference_means
        baselines = video_mean + self.generic_fraction * (reference_means - video_mean)
        z_scores = ((frame_embeds @ text_embeds.T).amax(dim=1) - baselines) / deviation
        threshold = self._compute_threshold(
            # Like `PresenceHead`, this counts a range under one second as one second.
            minutes=durations.sum().clamp_min(1) / 60,
            mean_z_score=time_fractions @ z_scores.clamp_max(self.max_background_z_score),
            diversity=_compute_diversity((reference_cosines - reference_means[:, None]) / deviation, time_fractions),
            specificity=_compute_specificity(text_embeds, reference_embeds),
        )
        logits = self.logits_per_deviation * z_scores - threshold
        return torch.where(has_content, logits, logits[has_content].min().clamp_max(0))

    def score_videos(
        self, video_embeds: torch.Tensor, text_embed: torch.Tensor, reference_embeds: torch.Tensor
    ) -> torch.Tensor:
        """Give the candidates of a search over many videos approximate logits, in the order of their cosines.

        Args:
            video_embeds: [videos, width]: one pooled embedding for each video.
            text_embed: [width]: the query.
            reference_embeds: [texts, width]: the reference texts.

        Returns:
            The logits, [videos].
        """
        reference_cosines = video_embeds @ reference_embeds.T
        fractions = video_embeds.new_ones(len(video_embeds)) / len(video_embeds)
        differences = video_embeds @ text_embed - reference_cosines.mean()
        z_scores = differences / _compute_deviation(reference_cosines, fractions)
        return self.logits_per_deviation * z_scores - self.base_threshold

    def convert_image_cosines(self, cosines: torch.Tensor) -> torch.Tensor:
        """Convert the cosines to an image to logits."""
        return self.image_logit_scale * (cosines - self.image_cosine_threshold)

    def _compute_threshold(
        self, *, minutes: torch.Tensor, mean_z_score: torch.Tensor, diversity: torch.Tensor, specificity: torch.Tensor
    ) -> torch.Tensor:
        breadth = ((1 - specificity) / (1 - self.max_generic_specificity)).clamp(0, 1)
        chance_level = (
            self.diversity_weight
            + self.background_weight * mean_z_score
            + self.specificity_weight * (specificity - 1)
            - self.broad_query_weight * breadth
        )
        diversity = diversity.clamp_max(self.max_diversity)
        genericity = (self.max_generic_specificity - specificity).relu() * (1 - diversity / self.max_diversity)
        return (
            self.base_threshold
            + self.duration_weight * minutes.log()
            - self.long_video_weight * (minutes / self.long_video_minutes).log().relu()
            + diversity * chance_level
            - self.generic_query_weight * genericity
        )


def _compute_deviation(reference_cosines: torch.Tensor, row_fractions: torch.Tensor) -> torch.Tensor:
    """Return the standard deviation within the rows of `reference_cosines`, pooled with weights `row_fractions`."""
    variance = row_fractions @ reference_cosines.var(dim=1, correction=0)
    return variance.clamp_min(_MIN_VARIANCE).sqrt()


def _compute_diversity(reference_z_scores: torch.Tensor, time_fractions: torch.Tensor) -> torch.Tensor:
    """Return the mean variance over time of `reference_z_scores`, [shots, texts]. It is between 0 and 1."""
    changes = reference_z_scores - time_fractions @ reference_z_scores
    return (time_fractions @ changes.square()).mean()


def _compute_specificity(text_embeds: torch.Tensor, reference_embeds: torch.Tensor) -> torch.Tensor:
    """Return the mean distance of `text_embeds` from the mean reference, in units of the references' RMS distance."""
    centroid = reference_embeds.mean(dim=0)
    radius = reference_embeds.var(dim=0, correction=0).sum().clamp_min(_MIN_VARIANCE).sqrt()
    return torch.linalg.vector_norm(text_embeds - centroid, dim=1).mean() / radius
