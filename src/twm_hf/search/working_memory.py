"""The main entry point: a video and a query in, a `Selection` out."""

import math
import os
from collections.abc import Callable, Generator, Iterable
from dataclasses import replace
from functools import partial, wraps
from pathlib import Path
from typing import Any, Self, overload

import numpy as np
from PIL import Image

from .._utils.concurrency import get_thread_count, map_ahead
from .._utils.progress import ProgressCallback, report_progress
from ..encoders.backend import EmbeddingBackend
from ..encoders.suite import EncoderSuite
from ..encoders.vision_text_encoder import VisionTextEncoder
from ..evidence.kind import EvidenceKind
from ..evidence.visual import VisualEvidence
from ..hosts.conversations import (
    Conversation,
    Part,
    find_video_question,
    get_part_source,
    get_select_options,
    list_video_parts,
    replace_parts,
)
from ..hosts.wrapped import SelectingProcessor
from ..indexing.frame_source import Block
from ..indexing.indexed_video import IndexedVideo
from ..indexing.scanner import Scanner
from ..media.frame_list import FrameList, as_image
from ..media.reader import VideoInput
from ..media.subtitles import get_subtitle_file_stats, list_subtitle_files
from ..media.tracks import TrackChoice
from ..model import TWMModel, TWMProcessor
from ..model.digests import hash_module_state
from ..model.hub import select_access_options
from ..query.parser import Query
from ..runtime.loading import Device, load_model_and_processor
from ..runtime.precision import DType, normalize_dtype_name
from ..selection import Selection, check_selection_size
from ..storage.feature_cache import FeatureCache, InMemoryCache
from ..storage.fingerprint import hash_key
from ..storage.package_files import BASE_CHECKPOINT
from ..types import SPEECH_KIND, Cost, Line, Moments, Span, Time
from .context import SelectionContext
from .evidence_plan import RESERVED_NAMES, EvidencePlan, build_evidence_plan, create_speech_evidence
from .options import EvidenceOption, SearchOptions, SpeechOption, resolve_search_options
from .pipeline import run_search
from .query_ranking import rank_tracks
from .selection_builder import build_selection
from .strategies.auto import select_auto_frames
from .strategies.visual_only import run_visual_strategy
from .track_sources import FileTrackSource

CacheDir = str | os.PathLike[str] | bool | FeatureCache | None
QueryInput = str | Image.Image | np.ndarray | os.PathLike[str]
_Video = VideoInput | IndexedVideo

_THREADS_PER_VIDEO = 4
_MAX_CONCURRENT_VIDEOS = 4


def _accept_query_list(search: Callable[..., Any]) -> Callable[..., Any]:
    """Decorate a search method, so that a list of queries opens the video once and returns a list of results."""

    @wraps(search)
    def search_each_query(memory: Any, video: Any, query: Any = None, *args: Any, **options: Any) -> Any:
        if not isinstance(query, list | tuple):
            return search(memory, video, query, *args, **options)
        opened_video = memory.open(video, audio_track=options.pop("audio_track", None))
        return [search(memory, opened_video, item, *args, **options) for item in query]

    return search_each_query


class WorkingMemory:
    """Finds the frames and the audio of a video that are relevant to a query. Safe across threads and processes.

    The four auxiliary models default to those that `model.config` names, and then to the package's.

    Args:
        model: The model, on the device to use.
        processor: The model's processor.
        cache_dir: The directory of the feature cache. By default `$TWM_CACHE`, or else the user's cache directory.
            False disables the cache. Pass a `FeatureCache` to set its size too.
        dtype: The vision encoder's precision. By default the fastest that is safe on the device.
        transcriber: The Whisper checkpoint for speech without subtitles.
        speech_matcher: The sentence encoder that matches queries with spoken and written text.
        sound_encoder: The model that matches queries with sounds, unless `model` has an audio-text encoder.
        text_recognizer: The model that reads on-screen text: "default", a script such as "cyrillic", or an ONNX file.
        hub_options: Options for loading the auxiliary models and a pipeline's host, such as `token`.
        backend: Computes frame and text embeddings in place of `model`, such as a fake encoder in a test.

    Attributes:
        cache: The feature cache.
        encoders: The inference wrappers of all models.
    """

    def __init__(
        self,
        model: TWMModel,
        processor: TWMProcessor,
        *,
        cache_dir: CacheDir = None,
        dtype: DType = None,
        transcriber: str | None = None,
        speech_matcher: str | None = None,
        sound_encoder: str | None = None,
        text_recognizer: str | os.PathLike[str] | None = None,
        hub_options: dict[str, Any] | None = None,
        backend: EmbeddingBackend | None = None,
    ) -> None:
        self.model = model
        self.processor = processor
        self.hub_options = select_access_options(hub_options or {})
        self.cache = cache_dir if isinstance(cache_dir, FeatureCache) else FeatureCache(cache_dir)
        auxiliary_models = {
            "transcriber": transcriber,
            "speech_matcher": speech_matcher,
            "sound_encoder": sound_encoder,
            "text_recognizer": text_recognizer,
        }
        self.encoders = EncoderSuite(model, processor, self.cache, dtype, auxiliary_models, self.hub_options, backend)
        self._visual_evidence = VisualEvidence(self.encoder)
        self._added_kinds: dict[str, EvidenceKind] = {}
        self._in_memory_cache = InMemoryCache()
        self._constructor_options: dict[str, Any] = {
            "cache_dir": self.cache,
            "dtype": dtype,
            "hub_options": self.hub_options,
            "backend": backend,
            **self.encoders.auxiliary_models,
        }

    def __reduce__(self) -> tuple[Any, ...]:
        """Pickle the constructor's arguments, so that a spawned process builds its own locks and packed weights."""
        constructor = partial(type(self), **self._constructor_options)
        return constructor, (self.model, self.processor), {"_added_kinds": self._added_kinds}

    @classmethod
    def from_pretrained(
        cls,
        name: str | os.PathLike[str] = BASE_CHECKPOINT,
        *,
        cache_dir: CacheDir = None,
        device: Device = None,
        dtype: DType = None,
        transcriber: str | None = None,
        speech_matcher: str | None = None,
        sound_encoder: str | None = None,
        text_recognizer: str | os.PathLike[str] | None = None,
        **hub_options: Any,
    ) -> Self:
        """Load a TWM checkpoint, or wrap a dual encoder such as SigLIP or CLIP.

        Args:
            name: A model on the Hub, or a directory. By default `twm_hf.BASE_CHECKPOINT`.
            cache_dir: See `WorkingMemory`.
            device: The device to run on. By default the accelerator, or else the CPU.
            dtype: See `WorkingMemory`.
            transcriber: See `WorkingMemory`.
            speech_matcher: See `WorkingMemory`.
            sound_encoder: See `WorkingMemory`.
            text_recognizer: See `WorkingMemory`.
            **hub_options: Options of Transformers' `from_pretrained`, such as `token` and `revision`.

        Returns:
            The memory.

        Raises:
            OSError: The model cannot be found or downloaded.
            ValueError: `dtype` is unknown, or the model does not encode both images and text.
        """
        dtype = normalize_dtype_name(dtype)
        model, processor = load_model_and_processor(name, device=device, **hub_options)
        memory = cls(
            model,
            processor,
            cache_dir=cache_dir,
            dtype=dtype,
            transcriber=transcriber,
            speech_matcher=speech_matcher,
            sound_encoder=sound_encoder,
            text_recognizer=text_recognizer,
            hub_options=hub_options,
        )
        # `Trainer` and `push_to_hub` save the model without the memory.
        model.config.update(memory.encoders.get_config_values())
        return memory

    def save_pretrained(self, folder: str | os.PathLike[str], **options: Any) -> None:
        """Save the model, the processor, and the names and commits of the auxiliary models.

        Args:
            folder: The output directory.
            **options: Options of `TWMModel.save_pretrained`. `store_encoders=False` applies to the tokenizer and the
                image processor too.
        """
        config = self.model.config
        values = self.encoders.get_config_values()
        original_values = {field: getattr(config, field) for field in (*values, "auxiliary_revisions")}
        config.update(values)
        try:
            self.model.save_pretrained(folder, **options)
        finally:
            config.update(original_values)
        self.model.save_processor(self.processor, folder, store_encoders=options.get("store_encoders"))

    def add_evidence(self, kind: EvidenceKind) -> None:
        """Use one more kind of evidence in all later searches of files, streams and indexes.

        Args:
            kind: The kind. It replaces an added kind of the same name.

        Raises:
            ValueError: `kind.name` is "auto" or the name of a built-in kind.
        """
        if kind.name in RESERVED_NAMES:
            raise ValueError(f"The evidence name {kind.name!r} is taken. Reserved names: {', '.join(RESERVED_NAMES)}.")
        self._added_kinds[kind.name] = kind

    def open(self, video: _Video, *, audio_track: TrackChoice = None, disk_cache: bool = True) -> IndexedVideo:
        """Open a video for several searches.

        Args:
            video: See `select`.
            audio_track: See `select`.
            disk_cache: False caches the video's features, transcript and on-screen text in this process only, so that
                deleting the video leaves nothing of it on disk.

        Returns:
            A handle that every method accepts in place of the video. It keeps its features in memory.

        Raises:
            MediaError: The file cannot be read, or has changed since it was opened.
            ValueError: `audio_track` is given for a video that is already open.
        """
        if not isinstance(video, IndexedVideo):
            cache = self.cache if disk_cache else self._in_memory_cache
            return IndexedVideo(video, cache, audio_track=audio_track)
        if audio_track is not None:
            raise ValueError(f"This video is already open. Pass audio_track={audio_track!r} to `open`.")
        if video.source:
            video.source.check_unchanged()
        return video

    @overload
    def select(
        self, video: _Video, query: QueryInput | None = None, num_frames: int | None = None, **options: Any
    ) -> Selection: ...
    @overload
    def select(
        self, video: _Video, query: list[Any], num_frames: int | None = None, **options: Any
    ) -> list[Selection]: ...
    @_accept_query_list
    def select(
        self,
        video: _Video,
        query: QueryInput | None = None,
        num_frames: int | None = None,
        *,
        strategy: str = "auto",
        diversity: float | None = None,
        effort: float | None = None,
        preset: str | None = None,
        start: Time = None,
        end: Time = None,
        num_audio_segments: int | None = None,
        evidence: EvidenceOption = "auto",
        speech: SpeechOption = False,
        audio_track: TrackChoice = None,
        keep: str = "both",
        progress: bool | ProgressCallback = True,
    ) -> Selection:
        """Select the frames and the audio that are relevant to a query.

        `num_frames`, `diversity`, `effort` and `num_audio_segments` default to the values of `model.config.selection`.

        Args:
            video: A path, a URL, bytes, a binary file, a `FrameList`, bare frames, which count as one per second, or
                the result of `open`. An audio file gives no frames.
            query: What to look for: a text, or an image as a PIL image, an array or a `Path`. None, or a text such as
                "summarise this video", gives an overview. A list gives a list of selections.
            num_frames: The frame budget, usually 8. A video with fewer frames gives each of them once.
            strategy: "auto", "paper", "uniform", or one of the dense baselines "topk", "aks" and "bolt".
            diversity: The weight of distinctiveness against relevance, from 0 to 1, for "auto" and "paper".
            effort: The sampling density of "auto": 2 encodes about twice as many frames, and 0.5 half as many.
            preset: The paper's settings for "paper": "music-avqa", "msr-vtt" or "cmd". By default the model's.
            start: Search from this time on, in seconds or as in "1:20". Returned times count from the video's start.
            end: Search up to this time.
            num_audio_segments: How many segments of audio to select.
            evidence: What to search by: "picture", "text", "speech", "sound", an added kind, or a list of those.
                "auto" uses the picture and added kinds, and the others where the query or the video calls for them.
            speech: Whether to always search the speech. True uses subtitles or else transcribes. A path names a
                subtitle file.
            audio_track: The audio track's zero-based index, or its language. By default the one a player would play.
            keep: "both", or for the paper's ablation only the "visual" or only the "auditory" memory.
            progress: Whether to show a progress bar, or a callback for the completed fraction of the current pass.

        Returns:
            The selection, or one for each query of a list.

        Raises:
            MediaError: The file cannot be read.
            ValueError: An option is invalid, or the selection would exceed the size limit.
        """
        options = resolve_search_options(
            self.model.config.selection,
            num_frames=num_frames,
            strategy=strategy,
            diversity=diversity,
            effort=effort,
            preset=preset or self.model.config.preset,
            num_audio_segments=num_audio_segments,
            keep=keep,
            start=start,
            end=end,
            evidence=evidence,
            speech=speech,
            audio_track=audio_track,
        )
        parsed_query = self.parse(query)
        query_text = query if isinstance(query, str) else None
        plan = self.plan_evidence(evidence, speech, parsed_query)
        parsed_query, source = self._open_source(video, parsed_query, options, progress)
        opened_video = source.video
        initial_cost = Cost(opened_video.frames_decoded, opened_video.frames_encoded)
        frame_times = opened_video.get_frame_times(source.span)
        self._check_budget(source, len(frame_times), options)

        # `plan_evidence` has just checked the weights, which takes as long as a search of a short video.
        visual = self._visual_evidence
        plan = _adjust_plan_for_overview(plan, visual, parsed_query, query_text).with_cache(opened_video.cache)
        context = SelectionContext(opened_video, visual, source.span, parsed_query, query_text, options)
        with opened_video.keep_open():
            if strategy == "auto" or not opened_video.video:
                result = run_search(source, parsed_query, plan, options.effort)
                selected_times = select_auto_frames(result, parsed_query, source.span, frame_times, options)
            else:
                result, selected_times = run_visual_strategy(source, visual, parsed_query, plan, options)
            selection = build_selection(context, result, selected_times)

        frames_decoded = selection.cost.frames_decoded - initial_cost.frames_decoded
        frames_encoded = selection.cost.frames_encoded - initial_cost.frames_encoded
        inputs = _list_input_files(opened_video, query, speech)
        return replace(selection, cost=Cost(frames_decoded, frames_encoded), inputs=inputs)

    @overload
    def find(self, video: _Video, query: QueryInput, **options: Any) -> Moments: ...
    @overload
    def find(self, video: _Video, query: list[Any], **options: Any) -> list[Moments]: ...
    @_accept_query_list
    def find(
        self,
        video: _Video,
        query: QueryInput,
        *,
        effort: float | None = None,
        start: Time = None,
        end: Time = None,
        evidence: EvidenceOption = "auto",
        speech: SpeechOption = False,
        audio_track: TrackChoice = None,
        progress: bool | ProgressCallback = True,
    ) -> Moments:
        """Find every moment that matches a query.

        Args:
            video: See `select`.
            query: What to look for: a text or an image. A list gives a list of results.
            effort: See `select`.
            start: See `select`.
            end: See `select`.
            evidence: See `select`.
            speech: See `select`.
            audio_track: See `select`.
            progress: See `select`.

        Returns:
            Each matching moment once, best first. The list is empty if nothing is found.

        Raises:
            MediaError: The file cannot be read.
            ValueError: An option is invalid, or the query names neither a subject nor a time.
        """
        options = resolve_search_options(
            self.model.config.selection,
            effort=effort,
            start=start,
            end=end,
            evidence=evidence,
            speech=speech,
            audio_track=audio_track,
        )
        parsed_query = self.parse(query)
        if not (parsed_query.targets or parsed_query.windows):
            raise ValueError(f"`query` must name something to look for, got {query!r}.")
        plan = self.plan_evidence(evidence, speech, parsed_query)
        parsed_query, source = self._open_source(video, parsed_query, options, progress)
        with source.video.keep_open():
            result = run_search(source, parsed_query, plan.with_cache(source.video.cache), options.effort)
        # A query that names only a time has no ranking. All of that time matches.
        ranking = result.ranking or rank_tracks(plan.head, result.tracks, parsed_query, source.span).ranking
        return Moments(ranking.find_matches(), result.skipped_evidence, result.warnings)

    def transcribe(
        self,
        video: _Video,
        *,
        start: Time = None,
        end: Time = None,
        speech: SpeechOption = True,
        progress: bool | ProgressCallback = False,
    ) -> list[Line]:
        """Return the transcript of a video, from its subtitles or else from Whisper.

        Args:
            video: See `select`.
            start: See `select`.
            end: See `select`.
            speech: True, or the path of a subtitle file.
            progress: See `select`.

        Returns:
            The spoken lines, in time order.

        Raises:
            MediaError: The video or its subtitles cannot be read.
        """
        opened_video = self.open(video)
        span = opened_video.resolve_span(start, end)
        speech_evidence = create_speech_evidence(self.encoder.head, self.encoders, opened_video.cache, speech)
        with report_progress(progress, "Transcribing") as update_progress:
            return speech_evidence.read_lines(Block(opened_video, *span, progress=update_progress))

    def select_in(self, conversation: Conversation, **options: Any) -> Conversation:
        """Select from each video in a list of chat messages, for the user's last question about it.

        Args:
            conversation: Messages in the format of Transformers' chat templates.
            **options: Options of `select`. A video part's own `start`, `end` and `query` take precedence.

        Returns:
            A copy of the messages, in which each video is replaced by its `Selection`.
        """

        def select_in_part(part: Part, turn_index: int) -> list[Part]:
            if part["type"] != "video":
                return [part]
            video = get_part_source(part)
            if isinstance(video, Selection):
                return [part]
            part_options = {"query": find_video_question(conversation, turn_index), **options}
            part_options |= get_select_options(part)
            return [{"type": "video", "video": self.select(video, **part_options)}]

        new_messages = replace_parts(conversation, select_in_part)
        return [
            new_message if list_video_parts([message]) else message
            for message, new_message in zip(conversation, new_messages, strict=True)
        ]

    def wrap(self, processor: Any, **options: Any) -> Any:
        """Wrap a chat model's processor, so that `apply_chat_template` selects the frames of each video.

        Args:
            processor: The processor of the downstream model.
            **options: Options of `select`, and `config` and `longest_side` as for `host_inputs`.

        Returns:
            An object that can be used in place of `processor`.
        """
        return SelectingProcessor(self, processor, **options)

    def parse(self, query: QueryInput | None) -> Query:
        """Parse a text query, or embed an image query, before any video is scanned.

        Raises:
            ValueError: The text is too long, or the model cannot rank frames by text.
        """
        visual = self.visual_evidence
        if isinstance(query, Image.Image | os.PathLike) or hasattr(query, "shape"):
            return visual.build_image_query(as_image(query))
        parsed_query = Query.parse(query)
        for target in parsed_query.targets:
            visual.embed_query(target)
        return parsed_query

    # The remaining members serve the package's other search interfaces, and are not part of the public API.

    @property
    def encoder(self) -> VisionTextEncoder:
        """The frame and text encoder, for the model's current weights."""
        return self.encoders.vision_text

    @property
    def visual_evidence(self) -> VisualEvidence:
        """The visual kind of evidence, for the model's current weights."""
        encoder = self.encoder
        if self._visual_evidence.encoder is not encoder:
            self._visual_evidence = VisualEvidence(encoder)
        return self._visual_evidence

    def plan_evidence(
        self, evidence: EvidenceOption = "auto", speech: SpeechOption = False, query: Query | None = None
    ) -> EvidencePlan:
        """Return the kinds that the `evidence` and `speech` options require or allow. An image `query` allows one.

        Raises:
            ValueError: `evidence` is invalid, or excludes the visual kind for an image query.
        """
        visual = self.visual_evidence
        plan = build_evidence_plan(visual, self._added_kinds.values(), self.encoders, self.cache, evidence, speech)
        if query is None or query.image is None:
            return plan
        if visual not in plan.required:
            raise ValueError(f'A picture as the query needs the evidence "picture", not only {evidence!r}.')
        return EvidencePlan(plan.head, [visual], [])

    def compute_evidence_digests(
        self, path: Path, evidence: EvidenceOption = "auto", speech: SpeechOption = False
    ) -> list[str | None]:
        """Hash what a search of the video at `path` depends on besides that file. None means no identity."""
        plan = self.plan_evidence(evidence, speech)
        digests = [kind.compute_digest(path) for kind in plan.required]
        if plan.optional:
            digests.append(hash_key((get_subtitle_file_stats(path), *self.encoders.get_local_identities())))
        return digests

    def compute_settings_digest(self) -> str:
        """Hash what a result depends on besides the embeddings: the scoring head and the model's search settings."""
        config = self.model.config
        return hash_key((hash_module_state(self.model.scoring_head), config.sampling, config.selection, config.preset))

    def create_scanner(self, effort: float) -> Scanner:
        """Return the scanner for the device of the latest `visual_evidence`, at the sampling density `effort`."""
        is_accelerated = self._visual_evidence.encoder.is_accelerated
        sampling = self.model.config.sampling
        return Scanner(self.processor.compute_frame_size, effort, is_accelerated, sampling)

    def create_source(
        self, video: IndexedVideo, span: Span, effort: float | None = None, progress: bool | ProgressCallback = False
    ) -> FileTrackSource:
        """Return the source that computes the tracks of `video` within `span`. `effort` is as for `select`."""
        effort = self.model.config.selection.effort if effort is None else effort
        return FileTrackSource(video, span, self.create_scanner(effort), progress)

    def map_videos[Item, Result](self, function: Callable[[Item], Result], items: Iterable[Item]) -> Generator[Result]:
        """Yield `function(item)` in order, for several videos at once if there are cores to spare."""
        worker_count = min(max(get_thread_count() // _THREADS_PER_VIDEO, 1), _MAX_CONCURRENT_VIDEOS)
        return map_ahead(function, items, worker_count)

    def _open_source(
        self, video: _Video, query: Query, options: SearchOptions, progress: bool | ProgressCallback
    ) -> tuple[Query, FileTrackSource]:
        """Return `query` with absolute time windows, and a source for only the part of `video` that they cover."""
        opened_video = self.open(video, audio_track=options.audio_track)
        span = opened_video.resolve_span(options.start, options.end)
        ranges = query.get_ranges(span)
        scanned_span = ranges[0][0], ranges[-1][1]
        return query.clip_to_span(span), self.create_source(opened_video, scanned_span, options.effort, progress)

    def _check_budget(self, source: FileTrackSource, frame_count: int, options: SearchOptions) -> None:
        """Refuse a selection that would exceed the size limit, before any frame is encoded."""
        start, end = source.span
        segment_count = math.ceil((end - start) / self.processor.segment_seconds)
        check_selection_size(min(options.num_audio_segments, segment_count))
        if source.video.video or options.keep == "visual":
            check_selection_size(min(options.num_frames, frame_count), *source.video.size)


def _adjust_plan_for_overview(
    plan: EvidencePlan, visual: VisualEvidence, query: Query, query_text: str | None
) -> EvidencePlan:
    """Return the plan for a query about the whole video. Any other query keeps `plan`."""
    if query.targets and query.occurrence != "every":
        return plan
    plan = replace(plan, transcribes_talks=bool(query_text))
    if query.targets:
        return plan
    # With nothing to look for, only the shots and the transcript are of use.
    speech_kinds = [kind for kind in plan.required if kind.name == SPEECH_KIND]
    return replace(plan, required=[visual, *speech_kinds])


def _list_input_files(video: IndexedVideo, query: QueryInput | None, speech: SpeechOption) -> tuple[Path, ...]:
    """Return the files besides the video file that a search reads: frames, the query image and subtitles."""
    files: list[Any] = [speech]
    if isinstance(video.video, FrameList):
        files += video.video.paths
    if not isinstance(query, str):
        files.append(getattr(query, "filename", query))
    if video.source and video.source.path:
        files += list_subtitle_files(video.source.path)
    return tuple(Path(file).absolute() for file in files if isinstance(file, str | os.PathLike) and file)
