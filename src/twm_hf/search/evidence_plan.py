"""The kinds of evidence that the `evidence` and `speech` options ask for, before any video is opened."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from pathlib import Path

from ..encoders.suite import EncoderSuite
from ..evidence.audio import AudioEvidence
from ..evidence.kind import EvidenceKind
from ..evidence.ocr import OcrEvidence
from ..evidence.speech import SpeechEvidence
from ..evidence.visual import VisualEvidence
from ..scoring.head import ScoringHead
from ..storage.feature_cache import FeatureCache
from ..types import AUDIO_KIND, OCR_KIND, SPEECH_KIND, VISUAL_KIND
from .options import EvidenceOption, SpeechOption

AUTO = "auto"
RESERVED_NAMES = (AUTO, VISUAL_KIND, OCR_KIND, SPEECH_KIND, AUDIO_KIND)


@dataclass(frozen=True)
class EvidencePlan:
    """The kinds of evidence that a search uses, and those that it may use.

    Attributes:
        head: The weights by which the evidence is scored.
        required: Kinds that are always used. A failure of one is an error.
        optional: Kinds that are used if the query or the video calls for them. A failure of one is reported.
        transcribes_talks: Whether to add optional speech for any video of slides and speakers, as for an overview.
    """

    head: ScoringHead
    required: list[EvidenceKind]
    optional: list[EvidenceKind]
    transcribes_talks: bool = False

    @property
    def kinds(self) -> list[EvidenceKind]:
        """The required kinds, followed by the optional ones."""
        return self.required + self.optional

    @property
    def optional_names(self) -> set[str]:
        """The names of the optional kinds."""
        return {kind.name for kind in self.optional}

    def with_cache(self, cache: FeatureCache) -> EvidencePlan:
        """Return a plan whose kinds use `cache` for what they derive from a video's text while scoring."""

        def bind_cache(kind: EvidenceKind) -> EvidenceKind:
            return replace(kind, cache=cache) if isinstance(kind, SpeechEvidence | OcrEvidence) else kind

        return replace(self, required=[*map(bind_cache, self.required)], optional=[*map(bind_cache, self.optional)])


def create_speech_evidence(
    head: ScoringHead, encoders: EncoderSuite, cache: FeatureCache, speech: SpeechOption
) -> SpeechEvidence:
    """Return the speech evidence for the `speech` option, which may be the path of a subtitle file."""
    subtitle_path = None if isinstance(speech, bool | None) else Path(speech)
    return SpeechEvidence(encoders.transcriber, encoders.sentence_matcher, cache, head.text, subtitle_path)


def build_evidence_plan(
    visual: VisualEvidence,
    added_kinds: Iterable[EvidenceKind],
    encoders: EncoderSuite,
    cache: FeatureCache,
    evidence: EvidenceOption,
    speech: SpeechOption,
) -> EvidencePlan:
    """Resolve the `evidence` and `speech` options of `WorkingMemory.select`.

    Args:
        visual: The visual evidence, for the model's current weights.
        added_kinds: The kinds that were registered with `WorkingMemory.add_evidence`.
        encoders: The models behind the other built-in kinds.
        cache: The cache for the text embeddings that scoring computes.
        evidence: One name or several. "auto" makes every kind that is not named optional, or required if it is cheap.
        speech: A true value makes speech required.

    Returns:
        The plan. Its kinds are in a fixed order, with the visual one first.

    Raises:
        ValueError: `evidence` is empty or has an unknown name.
    """
    head = visual.encoder.head
    kinds = [
        visual,
        *added_kinds,
        OcrEvidence(encoders.ocr_engine, encoders.sentence_matcher, cache, head.text),
        create_speech_evidence(head, encoders, cache, speech),
        AudioEvidence(visual.encoder, encoders.audio_text_encoder),
    ]
    kind_names = [kind.name for kind in kinds]
    required_names = {evidence} if isinstance(evidence, str) else set(evidence)
    unknown_names = sorted(required_names - {AUTO, *kind_names})
    if unknown_names or not required_names:
        problem = f"Unknown evidence {unknown_names!r}" if required_names else "`evidence` is empty"
        raise ValueError(f"{problem}. Choose from: {AUTO}, {', '.join(kind_names)}.")

    is_auto = AUTO in required_names
    if is_auto:
        on_demand_names = {OCR_KIND, SPEECH_KIND}
        # A model with its own audio-text encoder needs no download for audio.
        if not visual.encoder.processor.sound_vocabulary:
            on_demand_names.add(AUDIO_KIND)
        required_names |= set(kind_names) - on_demand_names
    if speech:
        required_names.add(SPEECH_KIND)
    required = [kind for kind in kinds if kind.name in required_names]
    optional = [kind for kind in kinds if is_auto and kind.name not in required_names]
    return EvidencePlan(head, required, optional)
