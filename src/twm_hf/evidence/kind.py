"""The base class of all kinds of evidence."""

import sys
from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, ClassVar

from ..indexing.frame_source import Block, FrameSource
from ..query.parser import Query
from ..storage.fingerprint import PACKAGE_DIRECTORY, hash_code, hash_key
from ..types import Evidence, Track


class EvidenceKind(ABC):
    """A signal by which a video can be searched, such as its frames, its speech or its on-screen text.

    A search has two stages. First, `track` converts each block of the video to a `Track`: time spans with features or
    texts. This does not depend on the query, so it can be cached. Then `score` rates each span of the concatenated
    track for a query.

    To add a kind, set `name`, implement `track` and `score`, and pass an instance to `WorkingMemory.add_evidence`. It
    then works in files, streams and indexes. Optionally override `identity` to cache tracks on disk, `tracks` to
    process several blocks at once, and `rerank` to refine the best spans. Instances must be hashable.

    Attributes:
        name: The value that selects this kind in `evidence=`, and that `Moment.evidence` reports.
        needs_pictures: Whether `track` uses the shots and frames of a block. If False, it receives the whole searched
            range as one block without shots, and its result is not cached by block.

    Example:
        ```python
        class Darkness(EvidenceKind):
            name = "darkness"

            def track(self, block):
                brightness = [[frame.mean()] for frame in block.pictures]
                return Track(block.shots.spans, brightness, block.shots.seconds)

            def score(self, track, query):
                is_match = (track.features[:, 0] < 40) & ("lights out" in query.text)
                return Evidence(self.name, track, np.where(is_match, 5.0, -8.0))

        memory.add_evidence(Darkness())
        ```
    """

    name: ClassVar[str]
    needs_pictures: ClassVar[bool] = True

    @abstractmethod
    def track(self, block: Block) -> Track:
        """Build the query-independent track of one block.

        Args:
            block: An interval of the video, with its shots and one frame for each.

        Returns:
            Spans in seconds from the start of the video, in order of start, with features or texts. `Track([])` if
            the block has nothing of this kind.
        """

    def tracks(self, blocks: Sequence[Block]) -> Iterator[Track]:
        """Build the tracks of several blocks. Override this if large batches are faster than calls to `track`.

        Args:
            blocks: Blocks of one video.

        Returns:
            An iterator with one track for each block, in the same order.
        """
        return map(self.track, blocks)

    @abstractmethod
    def score(self, track: Track, query: Query) -> Evidence:
        """Rate how well each span of a track matches a query.

        Args:
            track: The concatenated results of `track` for one video. It may be empty.
            query: The parsed query. `query.text` is the subject to search for.

        Returns:
            `Evidence` with this kind's `name`, and one finite logit for each span: 0 for even odds, 5 for a clear
            match, and -8 for unrelated content.
        """

    def estimate_peak_logit(self, track: Track, query: Query) -> float:
        """Return the highest logit of a track that is not empty. An index shortlists its videos by this value.

        Override this if an estimate is much faster than `score`.
        """
        return float(self.score(track, query).scores.max())

    def identity(self, path: Path | None) -> Any:
        """Return everything that a track depends on, other than the video's content and this kind's code.

        Args:
            path: The video file, for a kind that also reads related files, such as subtitles. None if the video is
                not a file, or to request only the part that is the same for all videos.

        Returns:
            A value whose `repr` is the same in every process, such as a tuple of a model's version and settings.
            Stored tracks are rebuilt when it changes. With the default, None, tracks are not cached on disk, and an
            index rebuilds them each time.
        """
        return None

    def compute_digest(self, path: Path | None) -> str | None:
        """Compute the cache key of this kind's tracks. Override `identity` rather than this method.

        Args:
            path: Passed to `identity`.

        Returns:
            A hash of `identity` and, for a kind from outside this package, of the code in the file that defines it.
            None if `identity` is None or there is no such file, as in an interactive interpreter.
        """
        module = sys.modules.get(type(self).__module__)
        source_path = Path(getattr(module, "__file__", None) or "")
        identity = self.identity(path)
        if identity is None or not source_path.is_file():
            return None
        # Stored keys have True in this position for the built-in kinds.
        code_key = True if source_path.is_relative_to(PACKAGE_DIRECTORY) else hash_code([source_path.read_bytes()])
        return hash_key((identity, code_key))

    def rerank(self, track: Track, queries: Sequence[Query], video: FrameSource, effort: float) -> Track:
        """Refine the features of the best spans, with a computation that would be too slow for all spans.

        Args:
            track: The track to refine. It may be cached, so do not modify it in place.
            queries: The queries for which the result will be scored. The first is the main one.
            video: The video, to read frames or audio from.
            effort: The search's `effort`, a multiplier for the amount of work. 1 is normal.

        Returns:
            The track to score instead. By default, `track` itself.
        """
        return track
