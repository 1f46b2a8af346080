"""Audio-visual question answering as classification of a question with the selected frames and audio."""

from typing import Any

import torch
from torch import nn
from torch.nn.functional import cross_entropy, layer_norm
from transformers import PreTrainedConfig, PreTrainedModel
from transformers.modeling_outputs import SequenceClassifierOutput

FORMAT_VERSION = 1

_HEAD_COUNT = 4


class TWMAnswerConfig(PreTrainedConfig):
    """The configuration of `TWMAnswerModel`. `id2label` lists the answers. The input widths are the encoders'."""

    model_type = "twm_answer"

    format_version: int = FORMAT_VERSION
    frame_width: int = 768
    audio_width: int = 192
    question_width: int = 768
    hidden_size: int = 256
    num_hidden_layers: int = 2
    dropout: float = 0.1
    initializer_range: float = 0.02

    def __post_init__(self, **kwargs: Any) -> None:
        if self.format_version > FORMAT_VERSION:
            raise ValueError(f"This answer model has format {self.format_version}. Upgrade twm_hf to read it.")
        super().__post_init__(**kwargs)


class TWMAnswerModel(PreTrainedModel):
    """A small Transformer over one token for the question, one per frame and one per audio step."""

    config: TWMAnswerConfig
    main_input_name = "question_features"
    accepts_loss_kwargs = False

    def __init__(self, config: TWMAnswerConfig) -> None:
        super().__init__(config)
        width = config.hidden_size
        self.question = nn.Linear(config.question_width, width)
        self.frames = _TokenEmbedding(config.frame_width, width)
        self.sounds = _TokenEmbedding(config.audio_width, width)
        self.layers = nn.ModuleList(
            nn.TransformerEncoderLayer(width, _HEAD_COUNT, 2 * width, config.dropout, batch_first=True, norm_first=True)
            for _ in range(config.num_hidden_layers)
        )
        self.classifier = nn.Sequential(nn.LayerNorm(width), nn.Linear(width, config.num_labels))
        self.post_init()

    def forward(
        self,
        question_features: torch.Tensor,
        frame_features: torch.Tensor,
        frame_places: torch.Tensor,
        audio_states: torch.Tensor,
        audio_places: torch.Tensor,
        labels: torch.Tensor | None = None,
    ) -> SequenceClassifierOutput:
        """Score the answers, for inputs from `answer_inputs`.

        Args:
            question_features: [items, width].
            frame_features: [items, frames, width].
            frame_places: [items, frames]: each frame's time as a fraction of the video, or -1 on padding.
            audio_states: [items, steps, width].
            audio_places: [items, steps], like `frame_places`.
            labels: [items]: the index of each correct answer.

        Returns:
            The logits, [items, answers], and the loss if there are `labels`.
        """
        normalized_question = layer_norm(question_features.to(self.dtype), question_features.shape[-1:])
        question_token = self.question(normalized_question)[:, None]
        frame_tokens = self.frames(frame_features, frame_places)
        audio_tokens = self.sounds(audio_states, audio_places)
        states = torch.cat([question_token, frame_tokens, audio_tokens], dim=1)
        question_position = frame_places.new_zeros(len(states), 1)
        is_padding = torch.cat([question_position, frame_places, audio_places], dim=1) < 0
        for layer in self.layers:
            states = layer(states, src_key_padding_mask=is_padding)
        logits = self.classifier(states[:, 0])
        loss = None if labels is None else cross_entropy(logits, labels)
        return SequenceClassifierOutput(loss=loss, logits=logits)


class _TokenEmbedding(nn.Module):
    """Standardises an encoder's features, which mostly share one direction, and adds their position in time."""

    def __init__(self, feature_width: int, width: int) -> None:
        super().__init__()
        self.norm = nn.BatchNorm1d(feature_width, affine=False)
        self.embed = nn.Linear(feature_width + 1, width)

    def forward(self, features: torch.Tensor, positions: torch.Tensor) -> torch.Tensor:
        """Return tokens, [items, tokens, width]. `positions` are fractions of the video, or -1 on padding."""
        features = features.to(self.embed.weight)
        mask = positions >= 0
        # A batch with a single token has no statistics.
        self.norm.train(self.training and int(mask.sum()) > 1)
        features = features.index_put((mask,), self.norm(features[mask]))
        centered_positions = 4 * positions[..., None].to(features) - 2  # From [0, 1] to [-2, 2].
        return self.embed(torch.cat([features, centered_positions], dim=-1))
