"""The TWM model: encoders, the projection that aligns frames with text, the scoring head, and the audio engine."""

import math
from dataclasses import dataclass
from typing import Any, Self

import torch
from torch import nn
from torch.nn.functional import normalize
from torch.nn.modules.batchnorm import _BatchNorm
from transformers import PreTrainedModel
from transformers import initialization as init
from transformers.utils import ModelOutput, can_return_tuple

from ..scoring.head import ScoringHead
from ..scoring.weights import ScalarWeights
from .adapter_model import TWMAdapterModel
from .adapter_storage import rebuild_adapters
from .audio_engine import AudioEngine
from .audio_trunks import MEL, compute_encoder_states, compute_mel_states, get_state_width
from .configuration_twm import TWMConfig
from .encoder_adapters import (
    DEFAULT_ENCODER,
    build_encoder,
    copy_encoder_config,
    get_clip_frame_count,
    get_feature_width,
    get_public_encoder_name,
    load_encoder,
    pool_frames,
    pool_texts,
)
from .hub import create_origin, resolve_loading_options, select_access_options
from .losses import compute_audio_loss, compute_text_loss
from .moment_batch import MomentBatch, forward_moments
from .moments import MomentLoss
from .search_mixin import SearchMixin

_AUDIO_ENGINE_WIDTH = 128
_PROJECTION_INIT_STD = 1e-3


@dataclass
class TWMOutput(ModelOutput):
    """The output of `TWMModel.forward`.

    Attributes:
        loss: Eq. 2 for frames with texts, Eq. 3 for frames with audio, and `MomentLoss` with `target_spans`.
        video_embeds: The mean of each item's frame embeddings, at unit length.
        text_embeds: Each item's text embedding.
        video_ids: The input of that name, so that metrics know which items share a video.
        audio_scores: The cosine of every frame to every audio segment.
        logits_per_image: [items, frames, texts], or [items, texts] for images. An untrained projection gives the dual
            encoder's own logits.
        logits_per_text: The same, with the texts first.
        frame_seconds: The input of that name.
        spans: [items, spans, 2]: the candidate spans of each whole video, in seconds, padded with NaN.
        span_logits: [items, spans], padded with `-inf`. Their softmax is the distribution over `spans`.
        presence_logits: [items]. Their sigmoid is the probability that the video has a match for the text.
        frame_logits: [items, frames]: the logit of each shot of a whole video, padded with `-inf`.
    """

    loss: torch.Tensor | None = None
    video_embeds: torch.Tensor | None = None
    text_embeds: torch.Tensor | None = None
    video_ids: torch.Tensor | None = None
    audio_scores: torch.Tensor | None = None
    logits_per_image: torch.Tensor | None = None
    logits_per_text: torch.Tensor | None = None
    frame_seconds: torch.Tensor | None = None
    spans: torch.Tensor | None = None
    span_logits: torch.Tensor | None = None
    presence_logits: torch.Tensor | None = None
    frame_logits: torch.Tensor | None = None


class Projection(nn.Linear):
    """The paper's linear map from the vision encoder's space to the text encoder's."""


class TWMModel(SearchMixin, TWMAdapterModel):
    """Embeds frames and texts so that their cosine is the relevance R(v, q) of the paper's Eq. 1.

    "Features" are the outputs of the encoders. "Embeddings" are features, projected and scaled to unit length.

    Args:
        config: The configuration.
        vision_encoder: A loaded image, video or dual encoder. By default, a randomly initialized one.
        text_encoder: A loaded text encoder. By default, a randomly initialized one, if `config` has `text_config`.

    Attributes:
        scoring_head: The weights that turn cosines and other evidence into moments and a presence probability.
        moment_loss: The weights of the loss terms for training on moments. They are not saved.
    """

    config: TWMConfig
    base_model_prefix = "twm"
    main_input_name = "pixel_values"
    input_modalities = ("image", "text")
    accepts_loss_kwargs = False
    supports_gradient_checkpointing = True
    _supports_sdpa = True
    _keep_in_fp32_modules_strict = ["scoring_head"]  # noqa: RUF012

    def __init__(
        self,
        config: TWMConfig,
        vision_encoder: PreTrainedModel | None = None,
        text_encoder: PreTrainedModel | None = None,
    ) -> None:
        super().__init__(config)
        self.vision_encoder = build_encoder(config.vision_config, "vision", vision_encoder)
        self.text_encoder = config.text_config and build_encoder(config.text_config, "text", text_encoder)
        self.projection = Projection(
            get_feature_width(config.vision_config, "vision"),
            get_feature_width(config.text_config or config.vision_config, "text"),
        )
        self.log_temperature = nn.Parameter(torch.empty(()))
        self.pairs_trained = nn.Buffer(torch.zeros((), dtype=torch.long))
        self.scoring_head = ScoringHead()
        self.moment_loss = MomentLoss()
        self._build_audio_modules()
        self.post_init()
        self.freeze_encoders(config.freeze_encoders)
        if config.adapters:
            rebuild_adapters(self, config.adapters)

    @classmethod
    def from_encoders(
        cls, vision: str = DEFAULT_ENCODER, text: str | None = None, audio: str | None = None, **hub_options: Any
    ) -> Self:
        """Create a model from pretrained encoders, each specified by a Hub name or a directory.

        Args:
            vision: An image or video encoder. A dual encoder (SigLIP, CLIP, X-CLIP, VideoPrism) needs no training.
            text: A separate text encoder. The projection must then be trained before use.
            audio: An audio trunk, as for `add_audio`.
            **hub_options: Options for the Hub, such as `revision` and `token`.

        Returns:
            The model, in evaluation mode.

        Raises:
            ValueError: `text` is None and `vision` is not a dual encoder.
        """
        vision_options = resolve_loading_options(vision, **hub_options)
        vision_encoder = load_encoder(vision, "vision", **vision_options)
        text_encoder = None if text in (None, vision) else load_encoder(str(text), "text", **hub_options)
        model = cls.wrap(vision_encoder, text_encoder)
        model.encoder_origins["vision"] = create_origin(vision_encoder.name_or_path, vision_options.get("revision"))
        model._hub_options = select_access_options(hub_options)
        if audio is not None:
            model.add_audio(audio, **hub_options)
        return model

    @classmethod
    def wrap(cls, vision_encoder: PreTrainedModel, text_encoder: PreTrainedModel | None = None) -> Self:
        """Create a model like `from_encoders`, from encoders that are already loaded."""
        names = {
            "vision": get_public_encoder_name(vision_encoder),
            "text": get_public_encoder_name(text_encoder or vision_encoder),
        }
        text_config = None if text_encoder is None else copy_encoder_config(text_encoder)
        config = TWMConfig(
            vision_config=copy_encoder_config(vision_encoder), text_config=text_config, encoder_names=names
        )
        model = cls(config, vision_encoder, text_encoder).to(vision_encoder.device).eval()
        if text_encoder is None and hasattr(vision_encoder, "logit_scale"):
            # Eq. 2 starts at the temperature of the dual encoder's pretraining.
            model.log_temperature.data.fill_(-vision_encoder.logit_scale.item())
        for role, encoder in (("vision", vision_encoder), ("text", text_encoder)):
            if encoder is not None and encoder.name_or_path:
                model.encoder_origins[role] = create_origin(encoder.name_or_path)
        return model

    def add_audio(self, audio: str, *, visual_query: bool | None = None, **hub_options: Any) -> None:
        """Add a new, untrained audio engine, which replaces any existing engine.

        Args:
            audio: The trunk: "mel", or a checkpoint of Whisper, EmbeddingGemma 2, AST, wav2vec2 or CLAP.
            visual_query: A new value for `config.audio_visual_query`.
            **hub_options: Options for the Hub, such as `revision` and `token`.
        """
        encoder = None if audio == MEL else load_encoder(audio, "audio", **hub_options)
        config = self.config
        config.audio_config = None if encoder is None else copy_encoder_config(encoder)
        config.audio_width = _AUDIO_ENGINE_WIDTH
        encoder_name = MEL if encoder is None else get_public_encoder_name(encoder)
        config.encoder_names = (config.encoder_names or {}) | {"audio": encoder_name}
        config.training_runs = [run for run in config.training_runs or [] if run["stage"] != "audio"]
        if visual_query is not None:
            config.audio_visual_query = visual_query
        self._build_audio_modules(encoder)
        self.encoder_origins["audio"] = create_origin(audio)
        self.to(self.projection.weight)
        self.scoring_head.float()
        if self.audio_encoder is not None:
            self.audio_encoder.requires_grad_(False)
        self.train(self.training)

    def _build_audio_modules(self, encoder: PreTrainedModel | None = None) -> None:
        """Create the audio encoder and the audio engine, if the configuration specifies them."""
        config = self.config
        self.audio_encoder = config.audio_config and build_encoder(config.audio_config, "audio", encoder)
        self.audio_engine: AudioEngine | None = None
        if config.audio_width:
            self.audio_engine = AudioEngine(
                state_width=get_state_width(config.audio_config),
                frame_width=self.projection.in_features,
                width=config.audio_width,
                dropout=config.audio_dropout,
                visual_query=config.audio_visual_query,
            )
            self.audio_log_temperature = nn.Parameter(torch.tensor(math.log(config.temperature)))
            self.segments_trained = nn.Buffer(torch.zeros((), dtype=torch.long))

    @property
    def has_trained_audio(self) -> bool:
        """Whether there is an audio engine that has been trained."""
        return self.audio_engine is not None and bool(self.segments_trained > 0)

    @property
    def is_aligned(self) -> bool:
        """Whether frames and texts share a space, from pretraining or from training here."""
        return self.text_encoder is None or bool(self.active_pairs_trained > 0)

    @property
    def pretrained_logit_terms(self) -> tuple[torch.Tensor | None, torch.Tensor | None]:
        """The dual encoder's own scale and bias for cosines. Both are None once the projection is trained."""
        encoder = self.vision_encoder
        if self.text_encoder is not None or self.active_pairs_trained or not hasattr(encoder, "logit_scale"):
            return None, None
        return encoder.logit_scale.exp(), getattr(encoder, "logit_bias", None)

    @property
    def encoders(self) -> list[PreTrainedModel]:
        """The vision, text and audio encoders, as far as the model has them."""
        encoders = (self.vision_encoder, self.text_encoder, self.audio_encoder)
        return [encoder for encoder in encoders if encoder is not None]

    def freeze_encoders(self, frozen: bool = True) -> None:
        """Set whether the vision and text encoders and their adapters are frozen. The audio encoder always is."""
        self.config.freeze_encoders = frozen
        for encoder in self.encoders:
            encoder.requires_grad_(not frozen and encoder is not self.audio_encoder)
        self.train(self.training)

    def train(self, mode: bool = True) -> Self:
        """Set the mode. Frozen encoders and frozen batch normalization layers stay in evaluation mode."""
        super().train(mode)
        for encoder in self.encoders:
            encoder.train(mode and _is_trainable(encoder))
            for module in encoder.modules():
                if isinstance(module, _BatchNorm) and module.affine and not _is_trainable(module):
                    module.eval()
        return self

    def get_frame_features(self, pixel_values: torch.Tensor, **image_inputs: torch.Tensor) -> torch.Tensor:
        """Return the features, [frames, width], of `pixel_values`, [frames, 3, height, width].

        For a video encoder, each frame is a clip: `pixel_values` is [frames, clip frames, 3, height, width].
        """
        return pool_frames(self.vision_encoder, pixel_values, **image_inputs)

    def get_query_features(self, input_ids: torch.Tensor, attention_mask: torch.Tensor | None = None) -> torch.Tensor:
        """Return the features, [texts, width], of `input_ids`, [texts, tokens]."""
        return pool_texts(self.text_encoder or self.vision_encoder, input_ids, attention_mask)

    def project(self, frame_features: torch.Tensor) -> torch.Tensor:
        """Convert `frame_features`, [..., width], to unit-length embeddings in the text encoder's space."""
        normalized_features = normalize(frame_features.to(self.projection.weight), dim=-1)
        return normalize(self.projection(normalized_features), dim=-1)

    def get_audio_states(self, audio_inputs: dict[str, torch.Tensor], audio_share: float) -> torch.Tensor:
        """Run the audio trunk on the output of the preparer from `TWMProcessor.create_audio_preparer`.

        Args:
            audio_inputs: The trunk's input tensors.
            audio_share: The fraction of the trunk's input window that a segment fills.

        Returns:
            The states, [segments, steps, width].
        """
        if self.audio_encoder is None:
            return compute_mel_states(**audio_inputs)
        return compute_encoder_states(self.audio_encoder, audio_inputs, audio_share)

    @can_return_tuple
    def forward(
        self,
        pixel_values: torch.Tensor | None = None,
        input_ids: torch.Tensor | None = None,
        attention_mask: torch.Tensor | None = None,
        frame_features: torch.Tensor | None = None,
        text_features: torch.Tensor | None = None,
        video_ids: torch.Tensor | None = None,
        text_ids: torch.Tensor | None = None,
        audio_states: torch.Tensor | None = None,
        audio_mask: torch.Tensor | None = None,
        audio_places: torch.Tensor | None = None,
        pixel_attention_mask: torch.Tensor | None = None,
        spatial_shapes: torch.Tensor | None = None,
        return_loss: bool = True,
        frame_seconds: torch.Tensor | None = None,
        frame_spans: torch.Tensor | None = None,
        frame_mask: torch.Tensor | None = None,
        reference_features: torch.Tensor | None = None,
        target_spans: torch.Tensor | None = None,
        train_projection: bool = False,
    ) -> TWMOutput:
        """Match each item's frames with its text, or with its audio if `audio_states` is given.

        With `frame_spans`, the frames are the shots of a whole video, and the scoring head locates the text in it.

        Args:
            pixel_values: [items, frames, ...] or, with one frame per item, [items, ...]. Or pass `frame_features`.
            input_ids: [items, tokens]. Or pass `text_features`.
            attention_mask: [items, tokens], if the processor returns one.
            frame_features: [items, frames, width], as `get_frame_features` computes them.
            text_features: [items, width], as `get_query_features` computes them.
            video_ids: Items with equal ids show the same video. By default all differ.
            text_ids: Items with equal ids have the same text. By default all differ.
            audio_states: [items, frames, steps, width]: the segment that goes with each frame.
            audio_mask: [items, frames, steps], false on padding. A segment that is all padding is left out.
            audio_places: [items, frames]: where each segment starts in its video, in segment lengths.
            pixel_attention_mask: For SigLIP 2 NaFlex encoders: false on padding patches.
            spatial_shapes: For SigLIP 2 NaFlex encoders: the height and width of each frame, in patches.
            return_loss: Whether to compute the loss. There is one only if each item has its own text.
            frame_seconds: [items, frames], the times that the processor gives for videos.
            frame_spans: [items, frames, 2]: the start and end of each frame's shot. A blank shot has zero features.
                With these, `text_features` may be [items, captions, width], for several wordings of each query.
            frame_mask: [items, frames], false on padding.
            reference_features: [texts, width]: the features of the fixed texts by which cosines are calibrated.
            target_spans: [items, labels, 2]: the true spans, padded with NaN. An absent query has only padding.
            train_projection: Whether the loss on `target_spans` includes Eq. 2 and trains the projection.

        Returns:
            The loss with the audio scores, or the loss with the embeddings and logits.

        Raises:
            ValueError: A required input or the audio engine is missing, or a training batch lacks a text for an item.
        """
        is_image_batch = False
        if frame_features is None:
            if pixel_values is None:
                raise ValueError("Give `pixel_values` or `frame_features`.")
            frame_features, is_image_batch = self._encode_items(pixel_values, pixel_attention_mask, spatial_shapes)
        if audio_states is not None and audio_mask is not None:
            return self._forward_audio(frame_features, audio_states, audio_mask, video_ids, audio_places)
        if text_features is None:
            if input_ids is None:
                raise ValueError("Give `input_ids`, `text_features`, or `audio_states` with `audio_mask`.")
            text_features = self.get_query_features(input_ids, attention_mask)

        if frame_spans is not None:
            batch = MomentBatch(
                frame_features,
                frame_spans,
                frame_mask,
                text_features,
                reference_features,
                target_spans,
                video_ids,
                text_ids,
                train_projection,
            )
            return TWMOutput(**forward_moments(self, batch)._asdict())

        frame_embeds = self.project(frame_features)
        text_embeds = normalize(text_features.to(frame_embeds), dim=-1)
        cosines = (frame_embeds[:, 0] if is_image_batch else frame_embeds) @ text_embeds.T
        logits = self._compute_logits(cosines)
        loss = self._compute_text_loss(frame_embeds, text_embeds, video_ids, text_ids) if return_loss else None
        return TWMOutput(
            loss=loss,
            video_embeds=normalize(frame_embeds.mean(dim=1), dim=-1),
            text_embeds=text_embeds,
            video_ids=video_ids,
            logits_per_image=logits,
            logits_per_text=logits.movedim(-1, 0),
            frame_seconds=frame_seconds,
        )

    def _encode_items(
        self, pixel_values: torch.Tensor, pixel_attention_mask: torch.Tensor | None, spatial_shapes: torch.Tensor | None
    ) -> tuple[torch.Tensor, bool]:
        """Return the frame features, [items, frames, width], and whether `pixel_values` has no frame axis."""
        # A batch of frames is [frames, 3, height, width], or [frames, patches, width] for NaFlex encoders.
        frame_batch_ndim = 4 if spatial_shapes is None else 3
        if get_clip_frame_count(self.vision_encoder.config) is not None:
            frame_batch_ndim += 1
        last_batch_axis = max(pixel_values.ndim - frame_batch_ndim, 0)
        inputs = {
            "pixel_values": pixel_values,
            "pixel_attention_mask": pixel_attention_mask,
            "spatial_shapes": spatial_shapes,
        }
        flat_inputs = {name: value.flatten(0, last_batch_axis) for name, value in inputs.items() if value is not None}
        features = self.get_frame_features(**flat_inputs)
        return features.unflatten(0, (len(pixel_values), -1)), last_batch_axis == 0

    def _forward_audio(
        self,
        frame_features: torch.Tensor,
        states: torch.Tensor,
        mask: torch.Tensor,
        video_ids: torch.Tensor | None,
        segment_offsets: torch.Tensor | None,
    ) -> TWMOutput:
        """Return the audio loss and scores. In training mode, add the segment count to `segments_trained`."""
        if self.audio_engine is None:
            raise ValueError("This model has no audio engine. Call `add_audio` first.")
        loss, scores = compute_audio_loss(
            self.audio_engine,
            frame_features,
            states,
            mask,
            video_ids,
            segment_offsets,
            self.audio_log_temperature,
            across_processes=self.training,
        )
        if self.training:
            self.segments_trained.add_(len(scores))
        return TWMOutput(loss=loss, audio_scores=scores)

    def _compute_text_loss(
        self, frames: torch.Tensor, texts: torch.Tensor, video_ids: torch.Tensor | None, text_ids: torch.Tensor | None
    ) -> torch.Tensor | None:
        """Return the loss of the embeddings, or None if they are not paired. Training updates `pairs_trained`."""
        if len(frames) != len(texts):
            if self.training:
                raise ValueError(f"Training needs a text for each of the {len(frames)} items, but got {len(texts)}.")
            return None
        loss, pair_count = compute_text_loss(
            frames, texts, (video_ids, text_ids), self.log_temperature, across_processes=self.training
        )
        if self.training:
            self.active_pairs_trained.add_(pair_count)
        return loss

    def _compute_logits(self, cosines: torch.Tensor) -> torch.Tensor:
        """Apply the pretrained scale and bias to `cosines` if they are valid, and otherwise the temperature."""
        scale, bias = self.pretrained_logit_terms
        if scale is None:
            return cosines / self.log_temperature.exp()
        return cosines * scale + (0 if bias is None else bias)

    def _init_weights(self, module: nn.Module) -> None:
        """Initialize `module`. A dual encoder's projection starts as the identity, to preserve its cosines."""
        if isinstance(module, Projection):
            if self.config.text_config is None:
                init.eye_(module.weight)
            else:
                init.normal_(module.weight, std=_PROJECTION_INIT_STD)
            init.zeros_(module.bias)
        elif isinstance(module, ScalarWeights):
            module.initialize()
        elif isinstance(module, TWMModel):
            init.constant_(module.log_temperature, math.log(self.config.temperature))
            init.zeros_(module.pairs_trained)
            if module.audio_engine is not None:
                init.constant_(module.audio_log_temperature, math.log(self.config.temperature))
                init.zeros_(module.segments_trained)
        else:
            super()._init_weights(module)


def _is_trainable(module: nn.Module) -> bool:
    return any(weight.requires_grad for weight in module.parameters())
