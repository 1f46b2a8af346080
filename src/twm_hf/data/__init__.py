"""Loaders for annotation files. Except for `load_moment_queries`, each returns a `Dataset` with a row per text."""

from .._utils.optional_dependencies import require_extra

require_extra("train")

from .manifest import load_manifest  # noqa: E402
from .moments import load_moment_queries  # noqa: E402
from .official import load_cmd, load_msrvtt, load_msrvtt_1ka, load_music_avqa, load_music_avqa_v2  # noqa: E402
from .official_moments import load_activitynet_captions, load_charades_sta, load_qvhighlights  # noqa: E402

__all__ = [
    "load_activitynet_captions",
    "load_charades_sta",
    "load_cmd",
    "load_manifest",
    "load_moment_queries",
    "load_msrvtt",
    "load_msrvtt_1ka",
    "load_music_avqa",
    "load_music_avqa_v2",
    "load_qvhighlights",
]
