"""The processor, which converts frames and texts to the input tensors of a TWM model."""

import math
import os
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any

import torch
from numpy.typing import ArrayLike
from tokenizers import Tokenizer
from transformers import AutoConfig, AutoTokenizer, BatchFeature
from transformers.utils import PROCESSOR_NAME, cached_file

from ..types import Pixels, Seconds
from .audio_trunks import MEL, AudioPreparer, load_audio_settings
from .encoder_adapters import DEFAULT_ENCODER, LOCAL_NAME_PREFIX, get_clip_frame_count, is_audio_text_encoder
from .hub import OPTIONAL_FILE_OPTIONS, resolve_loading_options
from .image_processors import disable_crop, load_image_processor, process_clips
from .pretrained_processor import TWMPreTrainedProcessor, load_tokenizer
from .shim import SHIM_MODULE, InstalledCodeMixin, write_shim

if TYPE_CHECKING:
    from ..media.clip_sampling import FrameReader

_MAX_TEXT_WINDOW = 512
# The shorter side of decoded frames, if the image processor specifies no size: twice the usual input size.
_DEFAULT_SHORTEST_EDGE = 448


class TWMProcessor(InstalledCodeMixin, TWMPreTrainedProcessor):
    """An image processor and a tokenizer, each used the way its encoder was trained.

    Args:
        image_processor: The vision encoder's. One that crops is made to resize the whole frame instead.
        tokenizer: The text encoder's.
        text_window: The maximum number of tokens that the text encoder reads at once.
        siglip_text: Lower-case the text and pad it to the whole window, with no attention mask. SigLIP's
            similarities fall by half or more otherwise.
        audio_settings: The audio trunk's feature extractor, as a dictionary. None without an audio engine.
        segment_seconds: The duration of an audio segment.
        sound_vocabulary: The tokenizer of an audio-text encoder such as CLAP, as JSON.
        clip_frames: The number of frames in one input of a video encoder. None for an image encoder.
        clip_seconds: The duration of the clip that a video encoder reads around a frame.

    Raises:
        ValueError: `clip_seconds` is not a positive number.
    """

    def __init__(
        self,
        image_processor: Any,
        tokenizer: Any,
        text_window: int = 64,
        siglip_text: bool = False,
        audio_settings: dict[str, Any] | None = None,
        segment_seconds: float = 5.0,
        sound_vocabulary: str | None = None,
        clip_frames: int | None = None,
        clip_seconds: float = 2.0,
        **kwargs: Any,
    ) -> None:
        if not isinstance(clip_seconds, int | float) or not 0 < clip_seconds < math.inf:
            raise ValueError(f"`clip_seconds` must be a positive number, got {clip_seconds!r}.")
        self.text_window = text_window
        self.siglip_text = siglip_text
        self.audio_settings = audio_settings
        self.segment_seconds = segment_seconds
        self.sound_vocabulary = sound_vocabulary
        self.clip_frames = clip_frames
        self.clip_seconds = clip_seconds
        super().__init__(disable_crop(image_processor), tokenizer, **kwargs)

    @classmethod
    def from_encoders(
        cls, vision: str = DEFAULT_ENCODER, text: str | None = None, audio: str | None = None, **hub_options: Any
    ) -> TWMProcessor:
        """Create the processor that matches `TWMModel.from_encoders` with the same arguments."""
        text = text or vision
        text_options = resolve_loading_options(text, **hub_options)
        tokenizer = load_tokenizer(text, text_options)
        config = AutoConfig.from_pretrained(text, **text_options)
        vision_options = resolve_loading_options(vision, **hub_options)
        vision_config = config if vision == text else AutoConfig.from_pretrained(vision, **vision_options)
        image_processor = load_image_processor(vision, vision_config, vision_options)
        processor = cls.wrap(image_processor, tokenizer, config, vision_config)
        if audio is not None:
            processor.add_audio(audio, **hub_options)
        return processor

    @classmethod
    def from_model(cls, model: Any, **hub_options: Any) -> TWMProcessor:
        """Load the processor that was saved with `model`, or else create it from the model's encoders.

        Args:
            model: A `TWMModel`.
            **hub_options: The access options for the Hub.

        Returns:
            The processor.

        Raises:
            ValueError: No processor was saved, and the source of an encoder is unknown.
        """
        for name, revision in model.checkpoint_origins:
            options = resolve_loading_options(name, revision=revision, **hub_options)
            if cached_file(name, PROCESSOR_NAME, **options, **OPTIONAL_FILE_OPTIONS):
                return cls.from_pretrained(name, **options)
        origin_names = {role: origin.name for role, origin in model.encoder_origins.items()}
        names = (model.config.encoder_names or {}) | origin_names
        if not names or any(names.get(role, "").startswith(LOCAL_NAME_PREFIX) for role in ("vision", "audio")):
            raise ValueError("No processor was saved with this model. Use `WorkingMemory(model, processor)`.")
        text_name = None if model.text_encoder is None else names["text"]
        return cls.from_encoders(names["vision"], text_name, names.get("audio"), **hub_options)

    @classmethod
    def wrap(cls, image_processor: Any, tokenizer: Any, text_config: Any, vision_config: Any = None) -> TWMProcessor:
        """Create a processor from components that are already loaded.

        Args:
            image_processor: The vision encoder's image processor.
            tokenizer: The text encoder's tokenizer.
            text_config: The configuration of the text encoder, or of a dual encoder.
            vision_config: The configuration of a separate vision encoder. Only a video encoder requires it.
        """
        position_count = getattr(text_config.get_text_config(), "max_position_embeddings", _MAX_TEXT_WINDOW)
        return cls(
            image_processor,
            tokenizer,
            text_window=min(position_count, tokenizer.model_max_length, _MAX_TEXT_WINDOW),
            siglip_text=text_config.model_type.startswith("siglip"),
            clip_frames=get_clip_frame_count(vision_config or text_config),
        )

    @property
    def clip_settings(self) -> tuple[float, ...]:
        """`clip_frames` and `clip_seconds`, for cache keys. Empty for an image encoder."""
        return () if self.clip_frames is None else (self.clip_frames, float(self.clip_seconds))

    @property
    def clip_step_seconds(self) -> float:
        """The time between two frames of a clip. Infinite for an image encoder."""
        return math.inf if self.clip_frames is None else self.clip_seconds / self.clip_frames

    def describe_preprocessing(self) -> str:
        """Return a text that changes with any setting that affects the vision encoder's inputs."""
        return self.image_processor.to_json_string() + " ".join(map(str, self.clip_settings))

    def read_encoder_inputs(self, video: FrameReader, seconds: Seconds, spans: ArrayLike | None = None) -> list[Pixels]:
        """Read what the vision encoder embeds for each time: the displayed frame, or a clip around it.

        Args:
            video: The video to read.
            seconds: Ascending times.
            spans: The (start, end) that each clip must lie within, or one for all clips. By default the whole video.

        Returns:
            uint8 RGB arrays: [height, width, 3] for an image encoder, [frames, height, width, 3] for a video encoder.
        """
        from ..media.clip_sampling import read_clips  # noqa: PLC0415

        size = self.compute_frame_size(*video.size)
        if self.clip_frames is None:
            return list(video.read_pixels_at(seconds, size))
        return read_clips(
            video, seconds, spans, frame_count=self.clip_frames, clip_seconds=self.clip_seconds, size=size
        )

    def add_audio(self, audio: str, **hub_options: Any) -> None:
        """Load the settings of the trunk `audio`, and its tokenizer if it is an audio-text encoder."""
        hub_options = resolve_loading_options(audio, **hub_options)
        self.audio_settings = load_audio_settings(audio, **hub_options)
        self.sound_vocabulary = None
        if audio != MEL and is_audio_text_encoder(AutoConfig.from_pretrained(audio, **hub_options)):
            self.sound_vocabulary = AutoTokenizer.from_pretrained(audio, **hub_options).backend_tokenizer.to_str()

    def create_audio_preparer(self) -> AudioPreparer:
        """Return a callable that converts audio segments to the arguments of `TWMModel.get_audio_states`."""
        return AudioPreparer(self.audio_settings or load_audio_settings(MEL), self.segment_seconds)

    def tokenize_audio_query(self, text: str) -> torch.Tensor:
        """Tokenize a query for an audio-text encoder, as [1, tokens]."""
        if self.sound_vocabulary is None:
            raise ValueError("This processor has no audio-text encoder.")
        tokenizer = Tokenizer.from_str(self.sound_vocabulary)
        tokenizer.no_truncation()
        tokenizer.no_padding()
        tokenizer.encode_special_tokens = True
        return torch.tensor([tokenizer.encode(text).ids])

    def __call__(
        self,
        images: Any = None,
        text: str | Sequence[str] | None = None,
        videos: Any = None,
        audio: Any = None,
        *,
        return_tensors: str | None = "pt",
        num_frames: int = 8,
        **kwargs: Any,
    ) -> BatchFeature:
        """Convert images or videos, texts, or both to the inputs of `TWMModel.forward`.

        Args:
            images: One image or a list of images. For a video encoder, an item of the list may be a clip of
                `clip_frames` frames, and a still image is repeated.
            text: One text or a list of texts.
            videos: One input of `WorkingMemory.select`, or a list of them.
            audio: Not supported. See `create_audio_preparer`.
            return_tensors: The tensor type of the result.
            num_frames: The number of evenly spaced frames to read from each video. A video encoder gets a clip
                around each.
            **kwargs: For the tokenizer and the image processor, as for any processor.

        Returns:
            The tensors. For `videos`, "frame_seconds" has the time of each frame.

        Raises:
            ValueError: The combination of inputs is invalid, or a text exceeds `text_window` and `truncation` is
                not set. See `split_text`.
        """
        if audio is not None:
            raise ValueError("This processor takes no `audio`. Use `create_audio_preparer`.")
        options = self._merge_kwargs(**kwargs) if kwargs else {"text_kwargs": {}, "images_kwargs": {}}
        text_options = {"return_tensors": return_tensors} | options["text_kwargs"]
        image_options = {"return_tensors": return_tensors} | options["images_kwargs"]
        if images is not None and videos is not None:
            raise ValueError("Give `images` or `videos`, not both.")
        if images is None and text is None and videos is None:
            raise ValueError("Give `images`, `text` or both. `videos` can replace `images`.")
        inputs: dict[str, Any] = {}
        if videos is not None:
            inputs |= self._process_videos(videos, num_frames, image_options)
        if images is not None:
            inputs |= self._process_images(images, image_options)
        if text is not None:
            inputs |= self._process_texts([text] if isinstance(text, str) else list(text), text_options)
        return BatchFeature(inputs)

    def _process_images(self, images: Any, options: dict[str, Any]) -> Any:
        """Return the image processor's outputs, which for a video encoder are [items, frames, 3, height, width]."""
        if self.clip_frames is None:
            return self.image_processor(images, **options)
        return process_clips(self.image_processor, images, self.clip_frames, options)

    def _process_videos(self, videos: Any, frame_count: int, image_options: dict[str, Any]) -> dict[str, Any]:
        """Return the image processor's outputs, [videos, frames, ...], and "frame_seconds"."""
        from ..media.reader import sample_uniform_times  # noqa: PLC0415

        frame_options = image_options | {"return_tensors": "pt"}
        outputs = []
        frame_seconds = []
        for reader, times in sample_uniform_times(videos, frame_count):
            outputs.append(self._process_images(self.read_encoder_inputs(reader, times), frame_options))
            frame_seconds.append(times.tolist())
        tensors = {name: torch.stack([output[name] for output in outputs]) for name in outputs[0]}
        tensors["frame_seconds"] = torch.tensor(frame_seconds)
        if image_options["return_tensors"] == "pt":
            return tensors
        return {name: tensor.numpy() for name, tensor in tensors.items()}

    def _process_texts(self, texts: list[str], options: dict[str, Any]) -> Any:
        """Check the length of `texts`, and tokenize them with the padding that the text encoder requires."""
        should_truncate = options.get("truncation") not in (None, False, "do_not_truncate")
        for text in texts:
            if not should_truncate and not self._is_within_window(text):
                raise ValueError(
                    f"{text[:40]!r}... is longer than the text encoder's {self.text_window} tokens. "
                    "`split_text` splits it into chunks that fit."
                )
        options = {"padding": True} | options
        if self.siglip_text and options["padding"] in (True, "longest"):
            options["padding"] = "max_length"
        if should_truncate or options["padding"] == "max_length":
            options["max_length"] = options.get("max_length") or self.text_window
        return self._tokenize(texts, **options)

    def split_text(self, text: str) -> list[str]:
        """Split `text` into chunks of at most `text_window` tokens, at spaces if possible. No word is dropped."""
        return split_to_fit(text, self._is_within_window)

    def compute_frame_size(self, width: int, height: int) -> tuple[int, int]:
        """Return the (width, height) to decode frames at, so that the image processor has little left to resize."""
        size = getattr(self.image_processor, "size", None) or {}
        if size.get("height") and size.get("width"):
            return size["width"], size["height"]
        scale = (size.get("shortest_edge") or _DEFAULT_SHORTEST_EDGE) / min(width, height)
        return round(width * scale), round(height * scale)

    def save_pretrained(self, save_directory: str | os.PathLike[str], push_to_hub: bool = False, **kwargs: Any) -> Any:
        """Save the processor, with the `auto_map` and the shim by which `AutoProcessor` finds this package."""
        self.auto_map = {"AutoProcessor": f"{SHIM_MODULE}.TWMProcessor"}
        write_shim(save_directory)
        return super().save_pretrained(os.fspath(save_directory), push_to_hub, **kwargs)

    def _is_within_window(self, text: str) -> bool:
        return len(self._tokenize([text], verbose=False)["input_ids"][0]) <= self.text_window

    def _tokenize(self, texts: list[str], **options: Any) -> Any:
        defaults = {
            "return_attention_mask": not self.siglip_text,
            "return_token_type_ids": False,
            "split_special_tokens": True,
        }
        if self.siglip_text:
            texts = [text.lower() for text in texts]
        return self.tokenizer(texts, **defaults | options)


def split_to_fit(text: str, fits: Callable[[str], bool]) -> list[str]:
    """Bisect `text` recursively, at a space near the middle if there is one, until `fits` accepts every chunk."""
    text = text.strip()
    if len(text) < 2 or fits(text):
        return [text]
    middle = len(text) // 2
    space_index = text.rfind(" ", middle // 2, middle + 1)
    split_index = space_index if space_index > 0 else middle
    return split_to_fit(text[:split_index], fits) + split_to_fit(text[split_index:], fits)
