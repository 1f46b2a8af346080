"""Matching the ids and video names in an external file, which tools such as spreadsheets may have reformatted."""

import re
from collections import defaultdict
from collections.abc import Iterable
from pathlib import Path, PureWindowsPath

from ..storage.file_discovery import VIDEO_SUFFIXES, normalize_unicode

# An integer with optional leading zeros and an optional fraction of zeros, such as "007" or "7.0".
_PADDED_INTEGER_PATTERN = re.compile(r"0*(\d+)(?:[.,]0{1,2})?")


class NameResolver:
    """Maps names to targets, such as item ids or video paths.

    A name is compared exactly, then in Unicode normal form, and then by `to_canonical_name`. The first comparison that
    matches decides.

    Args:
        aliases: Pairs of a name and its target. A target may have several names.
    """

    def __init__(self, aliases: Iterable[tuple[str, str]]) -> None:
        self._targets_by_name: dict[str, set[str]] = defaultdict(set)
        self._targets_by_normalized_name: dict[str, set[str]] = defaultdict(set)
        self._targets_by_canonical_name: dict[str, set[str]] = defaultdict(set)
        for name, target in aliases:
            self._targets_by_name[name].add(target)
            self._targets_by_normalized_name[normalize_unicode(name)].add(target)
            self._targets_by_canonical_name[to_canonical_name(name)].add(target)

    def __contains__(self, name: str) -> bool:
        return name in self._targets_by_name or to_canonical_name(name) in self._targets_by_canonical_name

    def resolve_name(self, name: str) -> str | None:
        """Return the target of `name`, or None if it has none.

        Raises:
            ValueError: `name` matches several targets.
        """
        targets = (
            self._targets_by_name.get(name)
            or self._targets_by_normalized_name.get(normalize_unicode(name))
            or self._targets_by_canonical_name.get(to_canonical_name(name), set())
        )
        if len(targets) > 1:
            first, second = sorted(targets)[:2]
            raise ValueError(f"{name!r} is ambiguous: it matches {first} and {second}. Use the full name.")
        return next(iter(targets), None)


def to_canonical_name(name: str) -> str:
    """Normalize the Unicode form and the case of `name`, reduce a video path to its stem, and "007" or "7.0" to "7"."""
    name = normalize_unicode(normalize_unicode(name).casefold())
    suffix = "." + name.rpartition(".")[2]
    if suffix in VIDEO_SUFFIXES:
        name = PureWindowsPath(name).stem
    integer_match = _PADDED_INTEGER_PATTERN.fullmatch(name)
    return integer_match[1] if integer_match else name


def list_video_aliases(video: str) -> list[str]:
    """Return the path `video`, its stem, and its path relative to each ancestor directory, with either separator."""
    path = Path(video)
    relative_parts = [path.parts[start:] for start in range(1, len(path.parts))]
    return [video, path.stem, *map("/".join, relative_parts), *map("\\".join, relative_parts)]
