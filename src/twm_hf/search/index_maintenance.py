"""Keep the entries of a `VideoIndex` consistent with files that were deleted, moved or renamed."""

import os
from dataclasses import dataclass, field
from pathlib import Path

from ..indexing.index_store import IndexStore
from ..storage.file_discovery import is_deleted, is_equivalent_path, is_readable, is_system_name, normalize_unicode
from .index_paths import IndexPaths


@dataclass
class IndexReport:
    """The outcome of `VideoIndex.add` or `VideoIndex.retain`.

    Attributes:
        added: The number of videos whose entry was created or updated.
        unchanged: The number of videos whose entry was up to date.
        removed: The number of removed entries.
        missing: The number of videos that are not at their stored path. Their entries remain until `prune=True`.
        skipped: The cause for each file or directory that could not be read.
        unreachable: The paths of the videos that `missing` counts.
        skipped_evidence: For each video, the kinds that could not be indexed. The next `add` retries them.
        warnings: The reason for each skipped kind, and the parts of newly indexed files that could not be read.
    """

    added: int = 0
    unchanged: int = 0
    removed: int = 0
    missing: int = 0
    skipped: dict[str, str] = field(default_factory=dict)
    unreachable: list[str] = field(default_factory=list)
    skipped_evidence: dict[str, list[str]] = field(default_factory=dict)
    warnings: list[str] = field(default_factory=list)


class EntryMaintainer:
    """Removes and renames index entries.

    A missing file is either deleted or unreachable, as on an unmounted volume. Indexing is expensive, so the entry of
    an unreachable file is only reported, unless `prune` is set.

    Args:
        store: The index.
        report: Receives the number of removed entries and the unreachable files.
        prune: Whether to remove the entries of unreachable and moved files too.
    """

    def __init__(self, store: IndexStore, report: IndexReport, *, prune: bool) -> None:
        self._store = store
        self._paths = IndexPaths(store.path)
        self._report = report
        self._prune = prune

    def update_path_normalization(self, files: set[Path]) -> None:
        """Rename each entry whose path differs from one of `files` only in Unicode normalization."""
        new_keys = {key: self._paths.to_key(file) for key, file in self._find_equivalent_keys(files).items()}
        self._store.rename_paths({key: new_key for key, new_key in new_keys.items() if key != new_key})

    def remove_deleted_entries(self, roots: list[Path]) -> list[Path]:
        """Remove the entries at or under `roots` whose files are deleted or in a recycle bin. Return their paths."""
        root_names = {normalize_unicode(str(root)) for root in roots}
        paths = {key: self._paths.to_path(key) for key in self._store.load_identities()}
        # Each directory is evaluated separately. Files that are named individually form one group, under None.
        keys_by_root: dict[Path | None, list[bytes]] = {}
        system_file_keys = []
        for key, path in paths.items():
            root = _find_nearest_root(path, root_names)
            if root is None:
                continue
            if any(map(is_system_name, path.relative_to(root).parts)):
                system_file_keys.append(key)
            else:
                keys_by_root.setdefault(None if root == path else root, []).append(key)

        stale_keys = list(system_file_keys)
        removable_keys = set(system_file_keys)
        for keys in keys_by_root.values():
            missing_keys = [key for key in keys if not os.path.exists(paths[key])]
            stale_keys += missing_keys
            removable_keys.update(missing_keys if self._prune else _select_deleted_keys(missing_keys, paths, len(keys)))
        self._remove_or_report(stale_keys, removable_keys)
        return [paths[key] for key in removable_keys]

    def remove_moved_entries(self, files: set[Path]) -> None:
        """Report, or with `prune` remove, the old entries of videos that were moved or renamed to one of `files`."""
        identities = {key: identity for key, (identity, _) in self._store.load_identities().items()}
        current_keys = {self._paths.to_key(file) for file in files if str(file) not in self._report.skipped}
        current_identities = {identities[key] for key in current_keys & identities.keys()}
        duplicate_keys = [
            key for key, identity in identities.items() if identity in current_identities and key not in current_keys
        ]
        reported_paths = set(self._report.unreachable)
        moved_keys = [
            key
            for key in duplicate_keys
            if str(self._paths.to_path(key)) not in reported_paths and is_deleted(self._paths.locate_file(key))
        ]
        self._remove_or_report(moved_keys, set(moved_keys) if self._prune else set())

    def remove_unlisted_entries(self, files: set[Path]) -> None:
        """Remove all entries except those of `files` and, unless `prune` is set, those of unreachable files."""
        listed_keys = {self._paths.to_key(file) for file in files} | self._find_equivalent_keys(files).keys()
        paths = {key: self._paths.locate_file(key) for key in self._store.load_identities()}
        unlisted_keys = [key for key in paths if key not in listed_keys]
        missing_keys = [key for key in unlisted_keys if not os.path.exists(paths[key])]
        removable_keys = _select_deleted_keys(missing_keys, paths, len(paths))
        removable_keys |= {key for key in unlisted_keys if self._prune or is_readable(paths[key])}
        self._remove_or_report(unlisted_keys, removable_keys)

    def _find_equivalent_keys(self, files: set[Path]) -> dict[bytes, Path]:
        """Map each entry key that differs from one of `files` only in Unicode normalization to that file."""
        files_by_name = {normalize_unicode(str(file)): file for file in sorted(files)}
        equivalent_keys = {}
        for key in self._store.load_identities():
            stored_path = self._paths.to_path(key)
            file = files_by_name.get(normalize_unicode(str(stored_path)))
            if file and stored_path not in files and is_equivalent_path(stored_path, file):
                equivalent_keys[key] = file
        return equivalent_keys

    def _remove_or_report(self, keys: list[bytes], removable_keys: set[bytes]) -> None:
        """Remove the entries of `removable_keys`, and report the rest of `keys` as unreachable."""
        self._store.remove(removable_keys)
        self._report.removed += len(removable_keys)
        self._report.unreachable += [str(self._paths.to_path(key)) for key in keys if key not in removable_keys]
        self._report.missing = len(self._report.unreachable)


def _find_nearest_root(path: Path, root_names: set[str]) -> Path | None:
    """Return `path` or its nearest ancestor whose Unicode-normalized form is in `root_names`, or else None."""
    for ancestor in (path, *path.parents):
        if normalize_unicode(str(ancestor)) in root_names:
            return ancestor
    return None


def _select_deleted_keys(missing_keys: list[bytes], paths: dict[bytes, Path], entry_count: int) -> set[bytes]:
    """Return the `missing_keys` whose files were deleted, as opposed to unreachable.

    If more than half of `entry_count` entries are missing, a volume is assumed to be unmounted and none is returned.
    """
    if 2 * len(missing_keys) > entry_count:
        return set()
    return {key for key in missing_keys if is_deleted(paths[key])}
