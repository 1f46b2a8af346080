"""The options of a search, validated on construction."""

import os
from collections.abc import Collection, Sequence
from dataclasses import asdict, dataclass
from typing import Any, NamedTuple

from ..search_settings import SelectionConfig
from ..types import Time
from .strategies.baselines import DENSE_STRATEGIES

EvidenceOption = str | Sequence[str]
SpeechOption = bool | str | os.PathLike[str]

STRATEGY_NAMES = ("auto", "paper", "uniform", *DENSE_STRATEGIES)
KEEP_CHOICES = ("both", "visual", "auditory")


class PaperPreset(NamedTuple):
    """The paper's k, m and alpha 1 for one data set."""

    frames_per_round: int
    rounds: int
    diversity: float


PAPER_PRESETS = {
    "music-avqa": PaperPreset(11, 6, 0.2),
    "msr-vtt": PaperPreset(3, 3, 0.5),
    "cmd": PaperPreset(5, 7, 0.6),
}


@dataclass(frozen=True, kw_only=True)
class SearchOptions(SelectionConfig):
    """Every option that can change the result of a search. `WorkingMemory.select` documents the fields.

    `start`, `end`, `evidence` and `audio_track` depend on the video or on the registered kinds of evidence, and are
    validated when the search starts.

    Raises:
        ValueError: A field has an invalid value.
    """

    strategy: str = "auto"
    preset: str = "music-avqa"
    keep: str = "both"
    start: Time = None
    end: Time = None
    evidence: EvidenceOption = "auto"
    speech: SpeechOption = False
    audio_track: int | str | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        _check_choice("keep", self.keep, KEEP_CHOICES)
        _check_choice("strategy", self.strategy, STRATEGY_NAMES)
        _check_choice("preset", self.preset, PAPER_PRESETS)


def resolve_search_options(defaults: SelectionConfig, **options: Any) -> SearchOptions:
    """Combine the arguments of a call with a checkpoint's `config.selection`.

    Args:
        defaults: The values for those of its fields that are missing from `options`, or None there.
        **options: Fields of `SearchOptions`.

    Returns:
        The options of the search.

    Raises:
        ValueError: An option is invalid.
    """
    default_values = asdict(defaults)
    if options.get("strategy", "auto") != "auto":  # The strategy "paper" takes the diversity of its preset.
        default_values["diversity"] = None
    applied_defaults = {name: value for name, value in default_values.items() if options.get(name) is None}
    return SearchOptions(**options | applied_defaults)


def _check_choice(parameter: str, value: str, choices: Collection[str]) -> None:
    if value not in choices:
        raise ValueError(f"Unknown {parameter} {value!r}. Choose from: {', '.join(choices)}.")
