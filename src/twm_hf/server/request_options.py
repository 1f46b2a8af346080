"""The schemas of the search options that an HTTP request may set.

They declare only the types that a client may send. The defaults and the valid ranges are those of `SearchOptions`.
"""

from typing import Any

from pydantic import BaseModel, ConfigDict, Field, field_validator, model_validator

from ..search.option_parsing import parse_audio_track, parse_evidence
from ..search.options import SearchOptions

# `SearchOptions` has no upper bound on these counts. A server needs one, to bound a response's size.
MAX_FRAMES = 64
MAX_AUDIO_SEGMENTS = 64


class FindOptions(BaseModel):
    """The arguments of `WorkingMemory.find` in a request. None means unset.

    The types exclude every value that would name a file, such as a path for `speech`.
    """

    model_config = ConfigDict(extra="forbid", allow_inf_nan=False)

    query: str | None = None
    start: float | str | None = None
    end: float | str | None = None
    effort: float | None = None
    evidence: list[str] | None = None
    speech: bool | None = None
    audio_track: int | str | None = None

    @model_validator(mode="before")
    @classmethod
    def _drop_empty_fields(cls, fields: dict[str, Any]) -> dict[str, Any]:
        """Treat a blank form field or an empty list as unset. An empty `query` is kept: it requests an overview."""
        return {name: value for name, value in fields.items() if name == "query" or not _is_empty(value)}

    @field_validator("evidence", mode="before")
    @classmethod
    def _parse_evidence(cls, value: Any) -> Any:
        return parse_evidence(value) if isinstance(value, str) else value

    @field_validator("audio_track")
    @classmethod
    def _parse_audio_track(cls, value: Any) -> Any:
        return parse_audio_track(value) if isinstance(value, str) else value

    def to_keywords(self, defaults: dict[str, Any]) -> dict[str, Any]:
        """Merge these options with the server's, and validate the result before any video is fetched.

        Args:
            defaults: The server's values for unset options. Names that this schema lacks are ignored.

        Returns:
            Keyword arguments for the search. An option that neither sets is omitted, and so has the library's default.

        Raises:
            ValueError: `SearchOptions` rejects a value.
        """
        applicable_defaults = {name: value for name, value in defaults.items() if name in type(self).model_fields}
        keywords = applicable_defaults | self.model_dump(exclude_none=True)
        SearchOptions(**{name: value for name, value in keywords.items() if name != "query"})
        return keywords


class SelectOptions(FindOptions):
    """The arguments of `WorkingMemory.select` in a request. None means unset."""

    num_frames: int | None = Field(None, le=MAX_FRAMES)
    num_audio_segments: int | None = Field(None, le=MAX_AUDIO_SEGMENTS)
    diversity: float | None = None


def _is_empty(value: Any) -> bool:
    return not value.strip() if isinstance(value, str) else value == []
