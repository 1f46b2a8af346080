"""Generated videos."""

from itertools import count
from pathlib import Path

import av
import numpy as np

from twm_hf.media.writing import AAC_OPTIONS


def render_scene(seed, size=(96, 64)):
    """Return a frame of 4 by 4 coloured blocks that depend on `seed`, or a black frame for None."""
    if seed is None:
        return np.zeros((size[1], size[0], 3), np.uint8)
    blocks = np.random.default_rng(seed).integers(0, 256, (4, 4, 3), np.uint8)
    return blocks.repeat(size[1] // 4, axis=0).repeat(size[0] // 4, axis=1)


def generate_tone(pitch, seconds):
    return (0.3 * np.sin(2 * np.pi * pitch * np.arange(round(seconds * 16_000)) / 16_000)).astype(np.float32)


def write_video(path, scenes, *, fps=4, sound=None, aac=False):
    """Write (seed, seconds) scenes one after the other. `sound` is mono samples at 16 kHz.

    Without `aac`, an MP4 gets FLAC: encoding AAC takes longer than most tests. MPEG-TS cannot hold FLAC.
    """
    codec, options = ("aac", AAC_OPTIONS) if aac or Path(path).suffix != ".mp4" else ("flac", {})
    with av.open(str(path), "w", options={"max_interleave_delta": "0"}) as container:
        stream = container.add_stream(
            "libx264", fps, {"preset": "veryfast", "g": str(5 * fps), "sc_threshold": "0"}, width=96, height=64
        )
        stream.codec_context.thread_count = 1
        if sound is not None:
            track = container.add_stream(codec, 16_000, options, layout="mono")
            samples = av.AudioFrame.from_ndarray(np.asarray(sound, np.float32)[None], "fltp", "mono")
            samples.sample_rate, samples.pts = 16_000, 0
            container.mux([*track.encode(samples), *track.encode()])
        indices = count()
        for seed, seconds in scenes:
            frame = av.VideoFrame.from_ndarray(render_scene(seed), "rgb24").reformat(format="yuv420p")
            for _ in range(round(seconds * fps)):
                frame.pts = next(indices)
                container.mux(stream.encode(frame))
        container.mux(stream.encode())
    return path
