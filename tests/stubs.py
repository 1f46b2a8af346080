"""Fake encoders, which make search results predictable without pretrained weights."""

import re
import zlib

import numpy as np
from PIL import Image

from twm_hf import TWMModel, TWMProcessor, WorkingMemory
from twm_hf.encoders.fixed_texts import REFERENCE_TEXTS

from .tiny import BIASED_SCENE_SEED
from .videos import render_scene

_COLOUR_GRID_SIZE = (4, 4)
_FEATURE_COUNT = 512
_RANDOM_PROJECTION = np.random.default_rng(0).normal(0, 0.004, (48, _FEATURE_COUNT))
# Directions in opposite pairs, so that the reference texts' cosines to any frame have a mean of 0.
_REFERENCE_DIRECTIONS = np.random.default_rng(1).normal(0, 0.043, (len(REFERENCE_TEXTS) // 2, _FEATURE_COUNT))


def embed_colour_blocks(frame):
    blocks = Image.fromarray(frame).resize(_COLOUR_GRID_SIZE, Image.Resampling.BOX)
    centered_blocks = np.asarray(blocks, np.float32).ravel() - 127.5
    features = np.sin(centered_blocks @ _RANDOM_PROJECTION)
    return (features / np.linalg.norm(features)).astype(np.float32)


class SceneBackend:
    """An `EmbeddingBackend` in which the query "scene 7" matches the frames of `render_scene(7)`.

    As with real encoders, a match has a cosine of about 0.15 and anything else about 0, the scene
    `BIASED_SCENE_SEED` scores higher for every text, and low resolution is noisier. The cosines of the reference texts
    have a standard deviation of about 0.04.
    """

    def __init__(self, *, is_accelerated=False):
        self.identity = "scenes"
        self.precision = "float32"
        self.width = _FEATURE_COUNT + 1
        self.batch_size = 16
        self.is_accelerated = is_accelerated

    def supports_low_resolution(self):
        return True

    def encode_frames(self, frames, *, low_resolution):
        features = np.stack([embed_colour_blocks(frame) for frame in frames])
        if low_resolution:
            features = features + 0.3 * np.roll(features, 7, axis=1)
        return np.pad(features, ((0, 0), (0, 1)))

    def project(self, features):
        return features / np.linalg.norm(features, axis=1, keepdims=True)

    def embed_texts(self, texts):
        bias = 0.01 * embed_colour_blocks(render_scene(BIASED_SCENE_SEED))
        if texts == REFERENCE_TEXTS:
            embeddings = np.concatenate([_REFERENCE_DIRECTIONS, -_REFERENCE_DIRECTIONS]).astype(np.float32)
            return np.pad(embeddings + bias, ((0, 0), (0, 1)))
        embeddings = []
        for text in texts:
            seeds = re.findall(r"\d+", text) or [zlib.crc32(text.encode())]
            embeddings.append(np.mean([embed_colour_blocks(render_scene(int(seed))) for seed in seeds], axis=0))
        return np.pad(0.15 * np.stack(embeddings) + bias, ((0, 0), (0, 1)), constant_values=0.98)

    def hash_token_embeddings(self, texts):
        return None


def create_stubbed_memory(encoder_path, backend=None, **options):
    """Return a `WorkingMemory` of the tiny encoder at `encoder_path`, whose embeddings come from a `SceneBackend`."""
    model = TWMModel.from_encoders(encoder_path)
    processor = TWMProcessor.from_encoders(encoder_path)
    return WorkingMemory(model, processor, backend=backend or SceneBackend(), **options)
