"""Make the package's sample video. Needs scikit-image for its photographs: see src/twm_hf/sample/CREDITS.md."""

import argparse
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

import av
import numpy as np
from PIL import Image
from skimage import data

from twm_hf.media.writing import AAC_OPTIONS

_WIDTH = 480
_HEIGHT = 270
_FPS = 12
_SAMPLE_RATE = 16_000
_AUDIO_BIT_RATE = 16_000
_X264_OPTIONS = {"crf": "27", "preset": "slow", "g": "60"}
# The fraction of a photograph's width that is cropped off by the end of its scene.
_ZOOM_FRACTION = 0.15


class Scene(NamedTuple):
    """One photograph of the video.

    Attributes:
        load_photo: Returns its pixels.
        seconds: How long it is on screen.
        subject_position: The vertical position of its subject, from 0 (top) to 1 (bottom).
        chime_hertz: The pitch of its audio.
    """

    load_photo: Callable[[], np.ndarray]
    seconds: int
    subject_position: float
    chime_hertz: float


_SCENES = (
    Scene(data.hubble_deep_field, 11, 0.5, 220.0),
    Scene(data.rocket, 9, 0.7, 261.6),
    Scene(data.astronaut, 8, 0.1, 293.7),
    Scene(data.coffee, 10, 0.4, 329.6),
    Scene(data.chelsea, 4, 0.5, 392.0),
    Scene(data.camera, 10, 0.25, 440.0),
    Scene(data.brick, 8, 0.5, 523.3),
)


def render_frame(photo: Image.Image, subject_position: float, progress: float) -> Image.Image:
    """Return the frame at `progress`, from 0 to 1, of a slow zoom into `photo`."""
    width = photo.width * (1 - _ZOOM_FRACTION * progress)
    height = width * _HEIGHT / _WIDTH
    left = (photo.width - width) / 2
    top = (photo.height - height) * subject_position
    return photo.resize((_WIDTH, _HEIGHT), Image.Resampling.BICUBIC, (left, top, left + width, top + height))


def synthesize_chime(seconds: int, hertz: float) -> np.ndarray:
    """Return `seconds` of a tone with its second harmonic, which starts every second and decays."""
    times = np.arange(seconds * _SAMPLE_RATE) / _SAMPLE_RATE
    envelope = 0.2 * np.exp(-5 * (times % 1))
    tone = np.sin(2 * np.pi * hertz * times) + 0.3 * np.sin(4 * np.pi * hertz * times)
    return envelope * tone


def build_audio_frame() -> av.AudioFrame:
    """Return the chimes of all scenes as one mono frame."""
    samples = np.concatenate([synthesize_chime(scene.seconds, scene.chime_hertz) for scene in _SCENES])
    frame = av.AudioFrame.from_ndarray(samples[None].astype(np.float32), "fltp", "mono")
    frame.sample_rate = _SAMPLE_RATE
    frame.pts = 0
    return frame


def main() -> None:
    """Write the video."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("out", type=Path)
    arguments = parser.parse_args()
    with av.open(arguments.out, "w", options={"movflags": "faststart"}) as container:
        video = container.add_stream("libx264", _FPS, _X264_OPTIONS, width=_WIDTH, height=_HEIGHT)
        audio = container.add_stream("aac", _SAMPLE_RATE, AAC_OPTIONS, layout="mono", bit_rate=_AUDIO_BIT_RATE)
        for scene in _SCENES:
            photo = Image.fromarray(scene.load_photo()).convert("RGB")
            for progress in np.linspace(0, 1, scene.seconds * _FPS):
                image = render_frame(photo, scene.subject_position, progress)
                container.mux(video.encode(av.VideoFrame.from_image(image)))
        # Without a frame, `encode` flushes the encoder.
        container.mux([*video.encode(), *audio.encode(build_audio_frame()), *audio.encode()])


if __name__ == "__main__":
    main()
