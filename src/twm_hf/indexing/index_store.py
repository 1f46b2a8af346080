"""An index on disk: one SQLite file, to which any number of processes add videos, in one transaction each."""

import io
import sqlite3
from collections.abc import Iterable, Iterator
from contextlib import closing, contextmanager
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from ..scoring.video_pooling import compute_chapter_embeddings
from ..storage.migrations import upgrade_index
from ..types import VISUAL_KIND, Track

FORMAT_VERSION = 3
# The track key of a kind that could not be computed. Its row has no arrays.
SKIPPED = "skipped"

_APPLICATION_ID = int.from_bytes(b"TWMi")
_LOCK_TIMEOUT_SECONDS = 120
_TIME_DTYPE = np.dtype("<f8")
_EMBEDDING_DTYPE = np.dtype("<f2")
# The schema of format 1, to which `upgrade_index` adds the table `tracks`. The visual track's arrays are in `videos`,
# and its row in `tracks` has only a key. Chapters have their own table, because a search reads all of them, and the
# shots of only a few videos.
_INITIAL_SCHEMA = (
    "CREATE TABLE settings (name TEXT PRIMARY KEY, value TEXT)",
    "CREATE TABLE videos (id INTEGER PRIMARY KEY AUTOINCREMENT, path BLOB UNIQUE, identity TEXT,"
    " times BLOB, embeddings BLOB)",
    "CREATE TABLE chapters (id INTEGER PRIMARY KEY REFERENCES videos ON DELETE CASCADE, embeddings BLOB)",
    f"PRAGMA application_id = {_APPLICATION_ID}",
)


@dataclass
class IndexEntry:
    """One indexed video.

    Attributes:
        path: The video's path, relative to the index, in the file system's encoding.
        identity: The file's `Source.portable_identity`.
        tracks: The tracks, by the name of their kind. The visual one is always present.
        track_keys: For each kind, a digest of what else its track depends on, or `SKIPPED` if the track is missing.
        content: The file's `Source.content_identity`. None for an entry of format 1.
    """

    path: bytes
    identity: str
    tracks: dict[str, Track]
    track_keys: dict[str, str] = field(default_factory=dict)
    content: str | None = None


class IndexStore:
    """Reads and writes an index file. Each call opens its own connection, so it is safe across threads and forks.

    Args:
        path: The SQLite file.
        new_settings: With None, an existing index is opened as it is. Otherwise a missing index is created with these
            settings, and one of an earlier format is upgraded.

    Attributes:
        settings: The model's name, revision and weights digest, as stored when the index was created.

    Raises:
        FileNotFoundError: There is no file at `path`, and `new_settings` is None.
        ValueError: The file is not an index, or has a newer format.
        OSError: SQLite cannot use the file.
    """

    def __init__(self, path: Path, new_settings: dict[str, str] | None = None) -> None:
        self.path = path
        if new_settings is None and not path.is_file():
            raise FileNotFoundError(f"There is no index at {path}. `twm index` makes one.")
        with self._connect() as database:
            if new_settings is not None:
                database.execute("BEGIN IMMEDIATE")
                _create_schema_if_empty(database, new_settings)
            version = self._read_format_version(database)
            if new_settings is not None and version < FORMAT_VERSION:
                upgrade_index(database, version)
                database.execute(f"PRAGMA user_version = {FORMAT_VERSION}")
                version = FORMAT_VERSION
            self._has_tracks_table = version > 1
            self.settings: dict[str, str] = dict(database.execute("SELECT name, value FROM settings"))

    def put(self, entries: Iterable[IndexEntry]) -> None:
        """Add `entries`, replacing any with the same paths. An unchanged file keeps its tracks of other kinds."""
        with self._connect() as database:
            for entry in entries:
                _replace_entry(database, entry)

    def remove(self, paths: Iterable[bytes]) -> None:
        """Delete the entries at `paths`."""
        with self._connect() as database:
            database.executemany("DELETE FROM videos WHERE path = ?", ((path,) for path in paths))

    def rename_paths(self, new_paths: dict[bytes, bytes]) -> None:
        """Change the paths of entries.

        Args:
            new_paths: The new path for each old one. If the new path has an entry, the old path's entry is deleted.
        """
        with self._connect() as database:
            for old_path, new_path in new_paths.items():
                database.execute("UPDATE OR IGNORE videos SET path = ? WHERE path = ?", (new_path, old_path))
                database.execute("DELETE FROM videos WHERE path = ?", (old_path,))

    def get_revision(self) -> tuple[int, int]:
        """Return the number of videos and the newest one's id. Ids are never reused, so every change alters this."""
        with self._connect() as database:
            query = "SELECT (SELECT count(*) FROM videos), (SELECT max(id) FROM videos)"
            return tuple(database.execute(query).fetchone())

    def count_skipped(self, kind: str) -> int:
        """Return the number of videos whose track of `kind` is marked as `SKIPPED`."""
        if not self._has_tracks_table:
            return 0
        with self._connect() as database:
            query = "SELECT count(*) FROM tracks WHERE kind = ? AND identity = ?"
            return int(database.execute(query, (kind, SKIPPED)).fetchone()[0])

    def load_identities(self) -> dict[bytes, tuple[str, dict[str, str]]]:
        """Return the `identity` and the `track_keys` of every entry, by path."""
        identities: dict[bytes, tuple[str, dict[str, str]]] = {}
        with self._connect() as database:
            query = "SELECT path, videos.identity, kind, tracks.identity FROM videos LEFT JOIN tracks USING (id)"
            for path, identity, kind, track_key in database.execute(query):
                _, track_keys = identities.setdefault(path, (identity, {}))
                if kind:
                    track_keys[kind] = track_key
        return identities

    def load_chapters(self, width: int) -> tuple[NDArray[np.int64], NDArray[np.float16]]:
        """Return the video id of every chapter, and all chapter embeddings as [chapters, `width`]."""
        video_ids = []
        chapter_counts = []
        data = bytearray()
        with self._connect() as database:
            for video_id, blob in database.execute("SELECT id, embeddings FROM chapters"):
                video_ids.append(video_id)
                chapter_counts.append(len(blob) // (_EMBEDDING_DTYPE.itemsize * width))
                data += blob
        embeddings = np.frombuffer(data, _EMBEDDING_DTYPE).reshape(-1, width)
        return np.array(video_ids, np.int64).repeat(chapter_counts), embeddings

    def load_tracks(self, kind: str) -> dict[int, tuple[str, Track]]:
        """Return (track key, track) by video id, for a `kind` other than the visual one."""
        if not self._has_tracks_table:
            return {}
        tracks = {}
        with self._connect() as database:
            query = "SELECT id, identity, arrays FROM tracks WHERE kind = ? AND identity != ?"
            for video_id, track_key, blob in database.execute(query, (kind, SKIPPED)):
                tracks[video_id] = track_key, Track.from_arrays(np.load(io.BytesIO(blob)))
        return tracks

    def load_entries(self, video_ids: Iterable[int]) -> Iterator[tuple[int, IndexEntry]]:
        """Yield (id, entry) for those of `video_ids` that exist. Each entry has only its visual track."""
        content_column = "content" if self._has_tracks_table else "NULL"
        query = f"SELECT path, identity, times, embeddings, {content_column} FROM videos WHERE id = ?"
        with self._connect() as database:
            for video_id in video_ids:
                for path, identity, times_blob, embeddings_blob, content in database.execute(query, (video_id,)):
                    times = np.frombuffer(times_blob, _TIME_DTYPE).reshape(-1, 3)
                    embeddings = np.frombuffer(embeddings_blob, _EMBEDDING_DTYPE).reshape(len(times), -1)
                    shots = Track(spans=times[:, :2], features=embeddings, seconds=times[:, 2])
                    yield video_id, IndexEntry(path, identity, {VISUAL_KIND: shots}, content=content)

    def load_picture_track(self, path: bytes) -> Track | None:
        """Return the visual track of the entry at `path`, or None if there is no such entry."""
        with self._connect() as database:
            video_ids = [row[0] for row in database.execute("SELECT id FROM videos WHERE path = ?", (path,))]
        return next((entry.tracks[VISUAL_KIND] for _, entry in self.load_entries(video_ids)), None)

    def _read_format_version(self, database: sqlite3.Connection) -> int:
        (application_id,) = database.execute("PRAGMA application_id").fetchone()
        if application_id != _APPLICATION_ID:
            raise ValueError(f"{self.path} is not a twm index.")
        (version,) = database.execute("PRAGMA user_version").fetchone()
        if version > FORMAT_VERSION:
            raise ValueError(f"{self.path} has index format {version}. Upgrade twm_hf to read it.")
        return int(version)

    @contextmanager
    def _connect(self) -> Iterator[sqlite3.Connection]:
        """Yield a connection whose transaction is committed if the block succeeds."""
        try:
            with closing(sqlite3.connect(self.path.absolute(), timeout=_LOCK_TIMEOUT_SECONDS)) as database, database:
                database.execute("PRAGMA foreign_keys = ON")
                database.execute("PRAGMA mmap_size = 2000000000")
                yield database
        except sqlite3.DatabaseError as error:
            raise OSError(f"Cannot use the index {self.path}: {error}.") from error


def _create_schema_if_empty(database: sqlite3.Connection, settings: dict[str, str]) -> None:
    if database.execute("SELECT 1 FROM sqlite_master").fetchone():
        return
    for statement in _INITIAL_SCHEMA:
        database.execute(statement)
    database.executemany("INSERT INTO settings VALUES (?, ?)", settings.items())


def _replace_entry(database: sqlite3.Connection, entry: IndexEntry) -> None:
    """Store `entry` under a new id. If its file is unchanged, the stored tracks that it lacks are carried over."""
    query = (
        "SELECT kind, tracks.identity, arrays FROM videos JOIN tracks USING (id)"
        " WHERE path = ? AND videos.identity = ? AND tracks.identity != ?"
    )
    track_rows = database.execute(query, (entry.path, entry.identity, SKIPPED)).fetchall()
    database.execute("DELETE FROM videos WHERE path = ?", (entry.path,))

    shots = entry.tracks[VISUAL_KIND]
    times = np.column_stack([shots.spans, shots.seconds]).astype(_TIME_DTYPE)
    embeddings = shots.features.astype(_EMBEDDING_DTYPE)
    video_row = entry.path, entry.identity, times.tobytes(), embeddings.tobytes(), entry.content
    video_id = database.execute("INSERT INTO videos VALUES (NULL, ?, ?, ?, ?, ?)", video_row).lastrowid
    chapters = compute_chapter_embeddings(embeddings.astype(np.float32)).astype(_EMBEDDING_DTYPE)
    database.execute("INSERT INTO chapters VALUES (?, ?)", (video_id, chapters.tobytes()))

    for kind, track_key in entry.track_keys.items():
        has_arrays = kind != VISUAL_KIND and track_key != SKIPPED
        arrays = entry.tracks[kind].to_arrays() if has_arrays else {}
        buffer = io.BytesIO()
        np.savez(buffer, allow_pickle=False, **arrays)
        track_rows.append((kind, track_key, buffer.getvalue()))
    database.executemany("REPLACE INTO tracks VALUES (?, ?, ?, ?)", ((video_id, *row) for row in track_rows))
