"""The conversion of the similarities and levels of audio segments to logits."""

import torch

from .weights import ScalarWeights, Weight

_EPSILON = 1e-9


class AudioCalibration(ScalarWeights):
    """Gives each audio segment the logit that it contains the sound that the query describes."""

    logits_per_z_score = Weight(5)
    z_score_threshold = Weight(2.2)
    # Per z-score by which a common sound fits the segment better than the query does.
    competing_sound_penalty = Weight(0.25)

    # The default encoder embeds speech by its words, which then match many queries. Such a segment has a low cosine to
    # the mean of the common sounds. Below the threshold, its penalty grows linearly over the range, up to the maximum.
    speech_cosine_threshold = Weight(0.63)
    speech_cosine_range = Weight(0.05)
    max_speech_penalty = Weight(2)

    # For a query that names no specific sound.
    logits_per_decibel = Weight(0.5)
    prominence_threshold_db = Weight(12)

    max_logit = Weight(10)

    def forward(
        self,
        segment_embeds: torch.Tensor,
        query_embed: torch.Tensor,
        sound_embeds: torch.Tensor,
        negative_embeds: torch.Tensor,
        *,
        penalizes_speech: bool,
    ) -> torch.Tensor:
        """Standardize each segment's cosine to the query, and subtract penalties for competing sounds and speech.

        Args:
            segment_embeds: [segments, width].
            query_embed: [width].
            sound_embeds: [texts, width]: descriptions of common sounds, which compete with the query.
            negative_embeds: [texts, width]: unrelated texts, against which cosines are standardized.
            penalizes_speech: Whether the encoder is one that embeds speech by its words.

        Returns:
            The logits, [segments].
        """
        negative_count = len(negative_embeds)
        # The component that all texts share dominates each embedding, and carries no information.
        mean_sound_embed = sound_embeds.mean(dim=0)
        text_embeds = torch.vstack([query_embed, sound_embeds, negative_embeds]) - mean_sound_embed
        cosines = text_embeds @ segment_embeds.T / text_embeds.norm(dim=1, keepdim=True).clamp_min(_EPSILON)

        deviations, means = torch.std_mean(cosines[-negative_count:], dim=0, correction=0)
        z_scores_by_text = (cosines - means) / deviations.clamp_min(_EPSILON)
        query_z_scores = z_scores_by_text[0]
        best_z_scores = z_scores_by_text[:-negative_count].amax(dim=0)
        z_scores = query_z_scores - self.competing_sound_penalty * (best_z_scores - query_z_scores)
        if penalizes_speech:
            shortfalls = self.speech_cosine_threshold - segment_embeds @ mean_sound_embed
            z_scores = z_scores - self.max_speech_penalty * (shortfalls / self.speech_cosine_range).clamp(0, 1)
        return self._limit_logits(self.logits_per_z_score * (z_scores - self.z_score_threshold))

    def convert_prominence(self, prominence_db: torch.Tensor) -> torch.Tensor:
        """Return the logit that each segment is a notable sound, from its level above the background."""
        return self._limit_logits(self.logits_per_decibel * (prominence_db - self.prominence_threshold_db))

    def _limit_logits(self, logits: torch.Tensor) -> torch.Tensor:
        return self.max_logit * torch.tanh(logits / self.max_logit)
