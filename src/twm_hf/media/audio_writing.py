"""Audio file output."""

from pathlib import Path

import av

from .audio import AudioFile
from .writing import mux_audio


def write_audio_clip(audio: AudioFile, start: float, end: float, path: Path) -> None:
    """Encode a time range as mono AAC.

    Args:
        audio: The source track.
        start: The start of the range in seconds.
        end: The end of the range in seconds.
        path: The output file, whose suffix selects the container.

    Raises:
        MediaError: If the source cannot be read.
    """
    with av.open(f"file:{path.absolute()}", "w", options={"movflags": "faststart"}) as container:
        mux_audio(container, audio, start, end)
