"""OCR evidence: the on-screen text of each shot."""

from dataclasses import dataclass, replace
from itertools import compress
from pathlib import Path

import numpy as np

from .._utils.timecode import format_time
from ..encoders.ocr_engine import RECOGNIZER_LANGUAGES, OcrEngine
from ..encoders.sentence_matcher import SentenceMatcher
from ..indexing.frame_source import Block
from ..query.parser import Query
from ..scoring.text_calibration import TextCalibration
from ..storage.feature_cache import FeatureCache
from ..types import OCR_KIND, Evidence, Track
from .kind import EvidenceKind
from .text_scoring import score_texts

_MAX_FRAME_SIDE = 1920
_MAX_QUOTED_LETTERS = 10
_RECOGNIZER_HINT = f"For another script, set text_recognizer to one of {', '.join(RECOGNIZER_LANGUAGES)}."


@dataclass(frozen=True, eq=False)
class OcrEvidence(EvidenceKind):
    """Finds shots by their on-screen text.

    A track has one row per shot with text. Its embedding is the mean for the top line, which is often a title, and for
    the whole text. In `texts`, an empty last line records that the shot has text that was not recognized.

    Attributes:
        ocr_engine: Reads the text in frames.
        matcher: Embeds the text, and compares it with a query.
        cache: Stores the multilingual embeddings that scoring may need.
        calibration: Converts matches to logits.
    """

    ocr_engine: OcrEngine
    matcher: SentenceMatcher
    cache: FeatureCache
    calibration: TextCalibration

    name = OCR_KIND

    def identity(self, path: Path | None) -> object:
        """Return the versions of both models. Stored indexes depend on this exact value."""
        return self.ocr_engine.identity, self.matcher.identity

    def track(self, block: Block) -> Track:
        """Recognize and embed the text in the representative frame of each shot of `block`."""
        frames = block.video.read_pixels_at(block.shots.seconds, _limit_frame_size(*block.video.size))
        lines_by_shot = list(self.ocr_engine.read(frames))
        has_text = [bool(lines) for lines in lines_by_shot]
        if not any(has_text):
            return Track([])
        shots = block.shots[has_text]
        lines_by_shot = list(compress(lines_by_shot, has_text))
        titles = [lines[0] for lines in lines_by_shot]
        passages = [". ".join(line for line in lines if line) for lines in lines_by_shot]
        embeddings = self.matcher.embed(titles, passages, block.video.cache)
        return Track(shots.spans, embeddings, shots.seconds, ["\n".join(lines) for lines in lines_by_shot])

    def score(self, track: Track, query: Query) -> Evidence:
        """Score each shot's text for `query`, with warnings about text and scripts that cannot be recognized."""
        return self._score_shots(track, query, finds_synonyms=True)

    def estimate_peak_logit(self, track: Track, query: Query) -> float:
        """Return the highest logit of `track`, without the search for synonyms."""
        return float(self._score_shots(track, query, finds_synonyms=False).scores.max())

    def _score_shots(self, track: Track, query: Query, *, finds_synonyms: bool) -> Evidence:
        has_text = track.texts != ""
        text_evidence = score_texts(
            self.name, track[has_text], query, self.matcher, self.cache, self.calibration, finds_synonyms=finds_synonyms
        )
        scores = np.full(len(track), self.calibration.no_text_logit)
        scores[has_text] = text_evidence.scores
        cosines = np.zeros(len(track), np.float32)
        cosines[has_text] = text_evidence.cosines
        warnings = text_evidence.warnings + _describe_unrecognized_text(track)
        evidence = Evidence(self.name, track, scores, cosines, text_evidence.is_calibrated, warnings=warnings)

        unsupported_letters = self.ocr_engine.find_unsupported_letters(query.text) if len(track) else ""
        if not unsupported_letters:
            return evidence
        warning = (
            f"The query has letters ({unsupported_letters[:_MAX_QUOTED_LETTERS]}) that "
            f"text_recognizer={self.ocr_engine.recognizer!r} cannot read, so on-screen text in that script was not "
            f"searched. {_RECOGNIZER_HINT}"
        )
        # Without a match, the scores do not show that the text is absent.
        return replace(evidence, is_calibrated=bool(scores.max() >= 0), warnings=(warning, *evidence.warnings))


def _limit_frame_size(width: int, height: int) -> tuple[int, int]:
    """Return (width, height), scaled down so that neither exceeds `_MAX_FRAME_SIDE`."""
    scale = min(1, _MAX_FRAME_SIDE / max(width, height))
    return max(1, round(width * scale)), max(1, round(height * scale))


def _describe_unrecognized_text(track: Track) -> tuple[str, ...]:
    """Return one warning if any text of `track` ends with an empty line, and otherwise none."""
    rows = [row for row, text in enumerate(track.texts) if not text or text.endswith("\n")]
    if not rows:
        return ()
    location = "1 shot, at" if len(rows) == 1 else f"{len(rows)} shots, first at"
    time = format_time(float(track.seconds[rows[0]]))
    return (f"Some on-screen text was detected but not recognized in {location} {time}. {_RECOGNIZER_HINT}",)
